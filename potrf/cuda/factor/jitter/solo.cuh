// The solo kernel, for the matrices whose `info` is set. See kJitters in factor/operands.cuh.
#pragma once

#include "factor/solo.cuh"

namespace potrf {

struct SoloJitterParams {
  SoloParams factoring;
  float* taken;
  double jitter;
};

__global__ void __launch_bounds__(32 * kMaxSoloWarps, 1)
    solo_jitter_kernel(const SoloJitterParams params) {
  if (!params.factoring.info[blockIdx.x]) return;
  if (threadIdx.x == 0) params.taken[blockIdx.x] = params.jitter;
  SoloParams factoring = params.factoring;
  factoring.margins.shift = params.jitter;
  factor_solo(factoring);
}

}  // namespace potrf
