// A warpgroup gives up registers, or takes those that others have given up. On other cards than
// Hopper and the B200, all warps keep the same number.
#pragma once

#include "arch/base.cuh"

#if __CUDA_ARCH__ >= 900 && \
    (defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FEAT_SM100_ALL))
#define SETMAXNREG(way, count) asm volatile("setmaxnreg." way ".sync.aligned.u32 %0;" ::"n"(count))
#else
#define SETMAXNREG(way, count)
#endif

namespace potrf {

template <int kRegisters>
DEVICE void setmaxnreg_dec() {
  SETMAXNREG("dec", kRegisters);
}

template <int kRegisters>
DEVICE void setmaxnreg_inc() {
  SETMAXNREG("inc", kRegisters);
}

}  // namespace potrf
