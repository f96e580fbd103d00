// POSV: factors a small matrix and solves with it, in one launch that writes no factor.
//
// Layout. The small kernel's, whose buffer is left holding L's columns. The lanes that have
// factored a matrix then take its right-hand sides one at a time. The divisors lie after all the
// buffers.
//
// Waiting. A block is one warp, and waits for nobody.
#pragma once

#include "core/substitute.cuh"
#include "factor/small.cuh"
#include "solve/batch.cuh"

namespace potrf {

struct PosvParams {
  SmallParams factoring;
  Batch batch;  // B and X, with a right-hand side in each row. Its first view is not used
};

template <int N, int kLanes>
struct SmallFactor {
  using Matrix = SmallMatrix<N, kLanes, false>;
  static constexpr int kSharedBytes = Matrix::kSharedBytes + Matrix::kPerWarp * N * sizeof(Divisor);

  const Matrix& matrix;
  Divisor* diagonal;
  int turns;

  DEVICE float* column(int c) const { return matrix.column(matrix.skip + c) + matrix.skip; }

  // Continues L by the identity, to a whole number of quads.
  DEVICE explicit SmallFactor(const Matrix& factored)
      : matrix(factored), turns((matrix.n + 3) / 4) {
    diagonal = reinterpret_cast<Divisor*>(shared_memory() + Matrix::kSharedBytes) +
               threadIdx.x / kLanes * N;
#pragma unroll
    for (int s = 0; s < Matrix::kRows; ++s) {
      const int c = s * kLanes + matrix.lane;
      if (c >= 4 * turns) break;
      diagonal[c] = Divisor::of(c < matrix.n ? column(c)[c] : 1.0f);
#pragma unroll
      for (int i = 1; i < 4; ++i)
        if (4 * turns - i >= matrix.n) column(c)[4 * turns - i] = 0.0f;
    }
    __syncwarp();
  }

  DEVICE Quad quad_of_transpose(int row, int column_of_quads) const {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) read_four(quad.at[i], column(4 * row + i) + 4 * column_of_quads);
    return quad;
  }

  DEVICE void solve(float (&x)[1][4], int q) const {
    substitute<false, false>(x, Neighbours<kLanes>{q}, turns, diagonal,
                             [&](int r, int c) { return quad_of_transpose(c, r).transposed(); });
    substitute<true, false>(x, Neighbours<kLanes>{q}, turns, diagonal,
                            [&](int r, int c) { return quad_of_transpose(r, c); });
  }
};

template <int N, int kLanes>
__global__ void __launch_bounds__(32, kResidentWarps<N>)
    posv_kernel(const __grid_constant__ PosvParams params) {
  int64_t index;
  const auto matrix = own_matrix<N, kLanes, false>(params.factoring, index);
  const int q = min(matrix.lane, (matrix.n - 1) / 4);
  const bool is_real = matrix.end && q == matrix.lane;
  const Views views = params.batch[matrix.end ? index : 0];
  if (is_real && views.b.rows) prefetch_l2(&views.b.at(0, 4 * q));

  matrix.stage(0.0f);
  matrix.factor();
  const int fault = matrix.fault();
  if (matrix.end && matrix.lane == 0) params.factoring.info[index] = fault;

  const SmallFactor<N, kLanes> factor(matrix);
#pragma unroll 1
  for (int side = 0; side < params.batch.first.b.rows; ++side) {
    const float* from = &views.b.at(side, 4 * q);
    float* to = &views.c.at(side, 4 * q);
    const int count = is_real ? matrix.n - 4 * q : 0;
    float x[1][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) x[0][i] = i < count ? from[i * views.b.across] : 0.0f;
    factor.solve(x, q);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < count) to[i * views.c.across] = x[0][i];
  }
}

}  // namespace potrf
