// Barriers in shared memory, which count the warps that arrive and not those that wait.
//
// A phase ends when all its warps have arrived, and the next then begins. Whole warps make the
// calls, but for the first.
#pragma once

#include "arch/base.cuh"

namespace potrf {

using Mbarrier = uint64_t;

// The block must meet before any other call.
DEVICE void mbarrier_init(Mbarrier& barrier, int warps) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(32 * warps)
               : "memory");
}

// Each lane arrives for itself: compute-sanitizer does not see that one could speak for the rest.
DEVICE void mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define MBARRIER_WAIT "mbarrier.try_wait.parity.shared.b64"  // which sleeps meanwhile
#else
#define MBARRIER_WAIT "mbarrier.test_wait.parity.shared.b64"
#endif

// For the end of a phase of this parity, which must be the present one or the one before. Without
// the vote, ptxas moves the loop to the kernel's end, where it misses the instruction cache.
DEVICE void mbarrier_wait(Mbarrier& barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: " MBARRIER_WAIT
      " p, [%0], %1; vote.sync.all.pred p, p, -1; @!p bra again;}" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

// For the first phase. With the parity in a register, the per-block kernel would spill.
DEVICE void mbarrier_wait(Mbarrier& barrier) {
  asm volatile("{.reg .pred p; again: " MBARRIER_WAIT
               " p, [%0], 0; @!p bra again;}" ::"r"(shared_address(&barrier))
               : "memory");
}

}  // namespace potrf
