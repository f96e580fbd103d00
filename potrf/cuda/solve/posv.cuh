// POSV: factors a small matrix and solves with it, in one launch that writes no factor.
//
// Layout. The small kernel's, whose buffer is left holding L's columns. The divisors lie after
// all the buffers. The lanes that have factored a matrix then form one group or two, as
// core/substitute.cuh has them. A group takes right-hand sides one at a time, or four if it
// corrects. If the batch leaves the card room, several blocks factor the same matrices, and each
// takes a share of the right-hand sides.
//
// Waiting. A block is one warp, and waits for nobody.
#pragma once

#include "core/substitute.cuh"
#include "factor/small.cuh"
#include "solve/batch.cuh"
#include "solve/verdict.cuh"

namespace potrf {

struct PosvParams {
  SmallParams factoring;
  Batch batch;  // B and X, with a right-hand side in each row. Its first view is not used
  Verdict verdict;
  // If this is set, for a kernel that corrects, A's upper triangle counts too: each solution is
  // corrected for it, to first order. The verdict is then also against any correction that is over
  // this part of its solution.
  float max_correction;
  uint32_t shares, sides_in_share;
};

// A block's part of the work.
struct PosvShare {
  uint32_t block;  // the small kernel's block that has these matrices
  int first, end;  // right-hand sides

  DEVICE explicit PosvShare(const PosvParams& params)
      : block(made_now(uint32_t(blockIdx.x)) / params.shares),
        first((blockIdx.x - block * params.shares) * params.sides_in_share),
        end(min(first + int(params.sides_in_share), params.batch.first.b.rows)) {}
};

template <int N, int kLanes>
struct SmallFactor {
  using Matrix = SmallMatrix<N, kLanes, false>;
  static constexpr int kSharedBytes =
      Matrix::kSharedBytes + Matrix::kPerWarp * N * sizeof(Divisor<Real>);
  static constexpr int kGroups = 4 * kLanes / N;
  using Group = Neighbours<kLanes / kGroups>;

  const Matrix& matrix;
  Divisor<Real>* diagonal;
  int turns;

  DEVICE Real* column(int c) const { return matrix.column(matrix.skip + c) + matrix.skip; }

  // Continues L by the identity, to a whole number of quads.
  DEVICE explicit SmallFactor(const Matrix& factored)
      : matrix(factored), turns((matrix.n + 3) / 4) {
    diagonal = reinterpret_cast<Divisor<Real>*>(shared_memory() + Matrix::kSharedBytes) +
               threadIdx.x / kLanes * N;
#pragma unroll
    for (int s = 0; s < Matrix::kRows; ++s) {
      const int c = s * kLanes + matrix.lane;
      if (c >= 4 * turns) break;
      diagonal[c] = Divisor<Real>::of(c < matrix.n ? column(c)[c] : 1);
#pragma unroll
      for (int i = 1; i < 4; ++i)
        if (4 * turns - i >= matrix.n) column(c)[4 * turns - i] = 0;
    }
    __syncwarp();
  }

  DEVICE Quad quad_of_transpose(int row, int column_of_quads) const {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) read_four(quad.at[i], column(4 * row + i) + 4 * column_of_quads);
    return quad;
  }

  template <int kSides>
  DEVICE void solve_forward(Real (&x)[kSides][4], int q) const {
    substitute<false, false>(x, Group{q}, turns, diagonal,
                             [&](int r, int c) { return quad_of_transpose(c, r).transposed(); });
  }

  template <int kSides>
  DEVICE void solve(Real (&x)[kSides][4], int q) const {
    solve_forward(x, q);
    substitute<true, false>(x, Group{q}, turns, diagonal,
                            [&](int r, int c) { return quad_of_transpose(r, c); });
  }

  // See PosvParams. Returns whether the corrections are small enough.
  template <int kSides>
  DEVICE bool correct(Real (&x)[kSides][4], int q, Operands own, Real limit) const {
    const int n = matrix.n;
    Real change[kSides][4] = {};
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      Quad rest;
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int r = 4 * q + e / 4, c = 4 * turn + e % 4;
        rest.at[e / 4][e % 4] = r < c && c < n ? own.a(r, c, n) - own.a(c, r, n) : 0;
      }
#pragma unroll
      for (int e = 0; e < 4 * kSides; ++e) {
        const Real known = Group{q}.from(turn, x[e / 4][e % 4]);
#pragma unroll
        for (int i = 0; i < 4; ++i) change[e / 4][i] -= rest.at[i][e % 4] * known;
      }
    }
    solve(change, q);
    Real roots[4];
#pragma unroll
    for (int i = 0, r = 4 * q; i < 4; ++i, ++r)
      roots[i] = r < n && q == matrix.lane % Group::kSize ? sqrt(own.a(r, r, n)) : 0;
    bool are_small = true;
#pragma unroll
    for (int s = 0; s < kSides; ++s) {
      Real room = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        room += (limit * fabs(x[s][i]) - fabs(change[s][i])) * roots[i];
        x[s][i] += change[s][i];
      }
      are_small &= sum_across(room, {int(threadIdx.x % 32)}, 1, Group::kSize) >= 0;
    }
    return are_small;
  }

  // Takes a range of right-hand sides from B to X, kSides at a time. Returns as `correct` does.
  template <int kSides, bool kCorrects>
  DEVICE bool take(const Views& views, int begin, int end, Operands own, Real limit) const {
    const int lane = matrix.lane % Group::kSize, q = min(lane, turns - 1);
    bool is_trusted = true;
#pragma unroll 1
    for (; begin < end; begin += kGroups * kSides) {
      const int first = begin + matrix.lane / Group::kSize * kSides;
      const int count = matrix.end && q == lane && first < end ? matrix.n - 4 * q : 0;
      Real x[kSides][4];
#pragma unroll
      for (int e = 0; e < 4 * kSides; ++e)
        x[e / 4][e % 4] = e % 4 < count ? views.b.at(first + e / 4, 4 * q + e % 4) : 0;
      solve(x, q);
      if (kCorrects && limit) is_trusted &= correct(x, q, own, limit);
#pragma unroll
      for (int e = 0; e < 4 * kSides; ++e)
        if (e % 4 < count) views.c.at(first + e / 4, 4 * q + e % 4) = x[e / 4][e % 4];
    }
    return is_trusted;
  }
};

// Correcting takes more registers, and so a kernel of its own.
template <int N, int kLanes, bool kCorrects>
__global__ void __launch_bounds__(32, kResidentWarps<N>*(kCorrects ? 8 / sizeof(Real) : 3) / 3)
    posv_kernel(const __grid_constant__ PosvParams params) {
  int64_t index;
  const auto first = own_matrix<N, kLanes, false>(params.factoring, index, PosvShare(params).block);
  if (first.end && 4 * first.lane < first.n && params.batch.first.b.rows)
    prefetch_l2(&params.batch[index].b.at(0, 4 * first.lane));
  first.stage(0);
  first.factor();

  // Its addresses are found anew, to leave the factoring its registers.
  const PosvShare share(params);
  const auto matrix = own_matrix<N, kLanes, false>(params.factoring, index, share.block);
  const int fault = matrix.fault();
  if (matrix.end && matrix.lane == 0 && share.first == 0) params.factoring.info[index] = fault;

  const SmallFactor<N, kLanes> factor(matrix);
  const Operands own = params.factoring.operands.matrix(matrix.end ? index : 0, matrix.n);
  bool is_clear = true;
#pragma unroll 1
  for (int c = matrix.lane; params.verdict.mark && c < matrix.n; c += kLanes)
    is_clear &= Verdict::is_clear(factor.column(c)[c], own.a(c, c, matrix.n));
  const Views views = params.batch[matrix.end ? index : 0];
  const int rest = kCorrects ? share.end - (share.end - share.first) % 4 : share.first;
  is_clear &=
      factor.template take<4, kCorrects>(views, share.first, rest, own, params.max_correction);
  is_clear &=
      factor.template take<1, kCorrects>(views, rest, share.end, own, params.max_correction);
  if (params.verdict.mark) params.verdict.report(is_clear || !matrix.end);
}

}  // namespace potrf
