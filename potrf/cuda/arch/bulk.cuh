// Bulk copies from global to shared memory, which a warp starts and an mbarrier counts.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

// GeForce cards have the instruction from sm_120 on, but only as a slow call.
constexpr bool kHasBulkCopies = __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200;

// The barrier's present phase also waits for these bytes. The whole warp makes the call, and then
// arrives there.
DEVICE void cp_async_bulk(void* to, const void* from, int bytes, Mbarrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
      "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
      "[%3];}" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
#endif
}

// Bulk copies and warpgroup products reach memory by the async proxy. These fences order them after
// the ordinary accesses that this thread has made or has waited for.
DEVICE void fence_proxy_async() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

DEVICE void fence_proxy_async_global() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

}  // namespace potrf
