// The per-block kernel, for the matrices whose `info` is set. See kJitters in factor/operands.cuh.
#pragma once

#include "factor/per_block.cuh"

namespace potrf {

struct PerBlockJitterParams {
  PerBlockParams factoring;
  float* taken;
  double jitter;
};

__global__ void __launch_bounds__(32 * kMaxPerBlockWarps, 1)
    per_block_jitter_kernel(const PerBlockJitterParams params) {
  if (!params.factoring.info[blockIdx.x]) return;
  if (threadIdx.x == 0) params.taken[blockIdx.x] = params.jitter;
  PerBlockParams factoring = params.factoring;
  factoring.margins.shift = params.jitter;
  factor_per_block(factoring);
}

}  // namespace potrf
