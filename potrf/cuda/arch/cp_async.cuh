// Asynchronous copies from global to shared memory.
#pragma once

#include "arch/base.cuh"

namespace potrf {

DEVICE void cp_async_16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

// Masking the address changes nothing. Without it ptxas may move a part of the address to a uniform
// register, and with a cache hint that makes an illegal instruction.
#define CP_ASYNC_EVICT_FIRST(level, bytes)                                            \
  asm volatile(                                                                       \
      "{.reg .b32 to; .reg .b64 policy; and.b32 to, %0, -4;"                          \
      "createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"                      \
      "cp.async." #level ".shared.global.L2::cache_hint [to], [%1], " #bytes ", policy;}" :: \
          "r"(shared_address(to)), "l"(from)                                          \
      : "memory")

DEVICE void cp_async_16_evict_first(void* to, const void* from) { CP_ASYNC_EVICT_FIRST(cg, 16); }
DEVICE void cp_async_4_evict_first(void* to, const void* from) { CP_ASYNC_EVICT_FIRST(ca, 4); }

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace potrf
