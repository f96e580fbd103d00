// A small Gaussian's log-density at one point, or its gradient, each in one launch from A.
//
// Layout. As in solve/posv.cuh. For the gradient, a matrix's lanes find A^-1 four columns at a
// time.
//
// Waiting. A block is one warp, and waits for nobody.
#pragma once

#include "solve/log_density.cuh"
#include "solve/posv.cuh"

namespace potrf {

struct SmallGaussianParams {
  SmallParams factoring;  // its output takes A's gradient
  Batch batch;            // the result or its gradient, x as a row, and x's gradient as a row
};

template <int N, int kLanes>
struct SmallGaussian {
  const SmallFactor<N, kLanes>& factor;
  Views views;
  int q;      // this lane's quad of entries
  int count;  // of those that are real, and this lane's to store

  DEVICE void find_density(Real (&x)[1][4]) const {
    factor.solve_forward(x, q);
    double sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < count) sum += log_density_term(factor.column(4 * q + i)[4 * q + i], x[0][i]);
    sum = sum_across(sum, {int(threadIdx.x % 32)}, 1, kLanes);
    if (count > 0 && q == 0) views.a.at(0, 0) = sum;
  }

  DEVICE void find_gradient(Real (&x)[1][4], Real* of_a, bool has_failed) const {
    const int n = factor.matrix.n;
    const Real weight = has_failed ? not_a_number() : views.a.at(0, 0);
    factor.solve(x, q);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < count) views.c.at(0, 4 * q + i) = -weight * x[0][i];
#pragma unroll 1
    for (int turn = 0; turn < factor.turns; ++turn) {
      Real inverse[4][4];
#pragma unroll
      for (int e = 0; e < 16; ++e) inverse[e / 4][e % 4] = q == turn && e / 4 == e % 4;
      factor.solve(inverse, q);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const Real alpha = __shfl_sync(kAllLanes, x[0][k], turn, kLanes);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (const int r = 4 * turn + k; i < count && r < n)
            of_a[r * n + 4 * q + i] = weight / 2 * fma(alpha, x[0][i], -inverse[k][i]);
      }
    }
  }
};

template <int N, int kLanes, bool kIsGradient>
__global__ void __launch_bounds__(32, kResidentWarps<N>*(kIsGradient ? 2 : 3) / 3)
    small_gaussian_kernel(const __grid_constant__ SmallGaussianParams params) {
  int64_t index;
  const auto first = own_matrix<N, kLanes, false>(params.factoring, index);
  first.stage(0.0f);
  first.factor();

  // Its addresses are found anew, to leave the factoring its registers.
  const auto matrix = own_matrix<N, kLanes, false>(params.factoring, index);
  const bool has_failed = matrix.fault();
  const SmallFactor<N, kLanes> factor(matrix);
  const int q = min(matrix.lane, factor.turns - 1),
            count = matrix.end && q == matrix.lane ? matrix.n - 4 * q : 0;
  const SmallGaussian<N, kLanes> gaussian{factor, params.batch[matrix.end ? index : 0], q, count};
  Real x[1][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) x[0][i] = i < count ? gaussian.views.b.at(0, 4 * q + i) : 0;
  if constexpr (kIsGradient)
    gaussian.find_gradient(x, params.factoring.operands.matrix(index, matrix.n).output, has_failed);
  else
    gaussian.find_density(x);
}

}  // namespace potrf
