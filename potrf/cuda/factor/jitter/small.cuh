// The small kernel, for the matrices whose `info` is set. See kJitters in factor/operands.cuh.
#pragma once

#include "factor/small.cuh"

namespace potrf {

struct SmallJitterParams {
  SmallParams factoring;
  Real* taken;  // each matrix's latest jitter
  double jitter;
};

// The warp goes round together. A sound matrix is redone as it was last done, to the same bits.
template <int N, int kLanes>
__global__ void __launch_bounds__(32, kResidentWarps<N>)
    small_jitter_kernel(const SmallJitterParams params) {
  int64_t index;
  const auto matrix = own_matrix<N, kLanes>(params.factoring, index);
  const bool has_failed = matrix.end && params.factoring.info[index];
  if (!__any_sync(kAllLanes, has_failed)) return;
  const Real jitter = has_failed ? Real(params.jitter) : matrix.end ? params.taken[index] : 0;
  matrix.stage(jitter);
  matrix.factor();

  // Its addresses are found anew, to leave the factoring its registers.
  const auto factored = own_matrix<N, kLanes>(params.factoring, index);
  const int fault = factored.fault();
  if (has_failed && factored.lane == 0)
    params.factoring.info[index] = fault, params.taken[index] = jitter;
}

}  // namespace potrf
