// Barriers in shared memory, which count the warps that arrive and not those that wait.
//
// Each serves once. Whole warps make the calls, but for the first.
#pragma once

#include "arch/base.cuh"

namespace potrf {

using Mbarrier = uint64_t;

// The block must meet before any other call.
DEVICE void mbarrier_init(Mbarrier& barrier, int warps) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(warps)
               : "memory");
}

DEVICE void mbarrier_arrive(Mbarrier& barrier, int lane) {
  __syncwarp();
  asm volatile("{.reg .pred p; setp.eq.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" ::"r"(
                   shared_address(&barrier)),
               "r"(lane)
               : "memory");
}

#if __CUDA_ARCH__ >= 900
#define MBARRIER_WAIT "mbarrier.try_wait.parity.shared.b64"  // which sleeps meanwhile
#else
#define MBARRIER_WAIT "mbarrier.test_wait.parity.shared.b64"
#endif

DEVICE void mbarrier_wait(Mbarrier& barrier) {
  asm volatile("{.reg .pred p; again: " MBARRIER_WAIT
               " p, [%0], 0; @!p bra again;}" ::"r"(shared_address(&barrier))
               : "memory");
}

}  // namespace potrf
