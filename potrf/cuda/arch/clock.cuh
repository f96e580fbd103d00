// The clock that all multiprocessors share.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// Raises *latest to the present time in nanoseconds, without waiting for memory.
DEVICE void red_max_globaltimer(uint64_t* latest) {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(latest), "l"(now) : "memory");
}

}  // namespace potrf
