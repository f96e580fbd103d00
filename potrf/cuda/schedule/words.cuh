// A run of control words in global memory.
#pragma once

#include "arch/sync.cuh"

namespace potrf {

struct Words {
  uint32_t* start;
  int64_t count;

  // The whole grid shares the work.
  DEVICE void fill(uint32_t value) const {
#pragma unroll 1
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
      start[i] = value;
  }
};

}  // namespace potrf
