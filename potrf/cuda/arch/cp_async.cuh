// Asynchronous copies from global to shared memory.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

DEVICE void cp_async_16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

DEVICE void cp_async_4(float* to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

// One number, which should be the first to leave L2.
//
// Masking the address changes nothing. Without it ptxas may move a part of the address to a uniform
// register, and with a cache hint that makes an illegal instruction.
DEVICE void cp_async_once(float* to, const float* from) {
  uint32_t address;
  asm("and.b32 %0, %1, -4;" : "=r"(address) : "r"(shared_address(to)));
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 4, %2;" ::"r"(address),
               "l"(from), "l"(policy)
               : "memory");
}

// The thread arrives once its copies so far have landed. That orders none of its other accesses.
// compute-sanitizer takes the form without `noinc` for an arrival too, which it is not.
DEVICE void cp_async_mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace potrf
