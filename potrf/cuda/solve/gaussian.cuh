// A Gaussian's log-density and its gradient, from what the factorization and the solves have found.
//
// Layout. Some lanes of a warp take one point for the density, and a warp one row for the gradient.
//
// Waiting. Warps wait for nobody.
#pragma once

#include "solve/batch.cuh"
#include "solve/log_density.cuh"

namespace potrf {

constexpr int kGaussianWarps = 8;

struct DensityParams {
  Batch batch;     // L, Z and the results, which are one row
  int64_t points;  // in all the matrices
  int lanes_log2;  // of the group that takes one point
};

// Where it finds a failed pivot, it makes L's last one NaN, and with that all of the gradient.
__global__ void __launch_bounds__(32 * kGaussianWarps)
    density_kernel(const __grid_constant__ DensityParams params) {
  const int64_t own = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) >> params.lanes_log2;
  const int64_t point = min(own, params.points - 1);
  const int lanes = 1 << params.lanes_log2, lane = threadIdx.x % lanes;
  const int n = params.batch.first.a.rows, columns = params.batch.first.b.columns,
            column = point % columns;
  const Views views = params.batch[point / columns];
  double sum = 0;
  bool has_failed = false;
#pragma unroll 8
  for (int i = lane; i < n; i += lanes) {
    const Real root = views.a.at(i, i);
    sum += log_density_term(root, views.b.at(i, column)), has_failed |= !(root > 0);
  }
  sum = sum_across(sum, {int(threadIdx.x % 32)}, 1, lanes);
  if (lane == 0 && own == point) views.c.at(0, column) = sum;
  if (has_failed) views.a.at(n - 1, n - 1) = not_a_number();
}

struct DensityGradientParams {
  Batch batch;      // the results' gradients as one row, alpha, and A^-1 by rows, which becomes A's
                    // gradient
  Real* of_points;  // X's gradient, which is dense and by rows
  int64_t rows;     // in all the matrices
};

__global__ void __launch_bounds__(32 * kGaussianWarps)
    density_gradient_kernel(const __grid_constant__ DensityGradientParams params) {
  const int64_t own = int64_t(blockIdx.x) * kGaussianWarps + threadIdx.x / 32;
  if (own >= params.rows) return;
  const int n = params.batch.first.b.rows, points = params.batch.first.b.columns, r = own % n,
            lane = threadIdx.x % 32;
  const auto [weights, alpha, result] = params.batch[own / n];
  if (lane < points)
    params.of_points[own * points + lane] = -weights.at(0, lane) * alpha.at(r, lane);
#pragma unroll 4
  for (int c = lane; c < n; c += 32) {
    const Real inverse = result.at(r, c);
    Real sum = 0;
#pragma unroll 1
    for (int k = 0; k < points; ++k)
      sum += weights.at(0, k) * fma(alpha.at(r, k), alpha.at(c, k), -inverse);
    result.at(r, c) = sum / 2;
  }
}

}  // namespace potrf
