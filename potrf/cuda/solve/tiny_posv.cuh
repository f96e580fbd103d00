// POSV for a matrix so small that one lane holds it. The arithmetic is the small kernel's.
//
// Layout. A warp copies 32 matrices as they lie, to an odd pitch in shared memory, so that its
// lanes then read on different banks. Each lane takes its block's share of the right-hand sides,
// one at a time.
//
// Waiting. A block is one warp, and waits for nobody.
#pragma once

#include "solve/posv.cuh"

namespace potrf {

template <int N>
struct TinyFactor {
  static constexpr int kEntries = N * N, kPitch = kEntries | 1;
  static constexpr int kSharedBytes = 32 * kPitch * sizeof(Real);

  Real at[N][N];
  Divisor<Real> diagonal[N];
  int fault = 0;

  DEVICE explicit TinyFactor(const Real* matrix) {
#pragma unroll
    for (int e = 0; e < kEntries; ++e)
      if (e % N <= e / N) at[e / N][e % N] = matrix[kInputByColumns ? e % N * N + e / N : e];
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const auto root = Root<Real>::of(at[k][k] < least_pivot(matrix[k * (N + 1)]) ? 0 : at[k][k]);
#pragma unroll
      for (int i = k; i < N; ++i) {
        at[i][k] = root.divide(at[i][k]);
#pragma unroll
        for (int j = k + 1; j <= i; ++j) at[i][j] = fma(-at[i][k], at[j][k], at[i][j]);
      }
      if (!fault && !(at[k][k] > 0)) fault = k + 1;
      diagonal[k] = Divisor<Real>::of(at[k][k]);
    }
  }

  // By L, or with kUpper by its transpose.
  template <bool kUpper>
  DEVICE void substitute(Real (&x)[N]) const {
#pragma unroll
    for (int done = 0; done < N; ++done) {
      const int i = in_order<kUpper>(done, N);
      x[i] = diagonal[i].template divide<false>(x[i]);
#pragma unroll
      for (int j = 0; j < N; ++j)
        if (kUpper ? j < i : j > i) x[j] = fma(-x[i], kUpper ? at[i][j] : at[j][i], x[j]);
    }
  }

  DEVICE void solve(Real (&x)[N]) const { substitute<false>(x), substitute<true>(x); }

  // As SmallFactor's.
  DEVICE bool correct(Real (&x)[N], Operands own, Real limit) const {
    Real change[N] = {}, room = 0;
#pragma unroll
    for (int e = 0; e < kEntries; ++e)
      if (const int r = e / N, c = e % N; r < c)
        change[r] += (own.a(c, r, N) - own.a(r, c, N)) * x[c];
    solve(change);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      room += (limit * fabs(x[i]) - fabs(change[i])) * sqrt(own.a(i, i, N));
      x[i] += change[i];
    }
    return room >= 0;
  }
};

template <int N, bool kCorrects>
__global__ void __launch_bounds__(32) tiny_posv_kernel(const __grid_constant__ PosvParams params) {
  using Tiny = TinyFactor<N>;
  Real* const staged = reinterpret_cast<Real*>(shared_memory());
  const PosvShare share(params);
  const int64_t first = int64_t(share.block) * 32;
  const uint32_t lane = threadIdx.x % 32, count = min(params.factoring.batch - first, int64_t(32));
  const Real* input = params.factoring.operands.input + first * Tiny::kEntries + lane;
  Real loaded[Tiny::kEntries] = {};
#pragma unroll
  for (int i = 0; i < Tiny::kEntries; ++i)
    if (32 * i < int(count * Tiny::kEntries - lane)) loaded[i] = input[32 * i];
  const Views views = params.batch[first + min(lane, count - 1)];
  if (views.b.rows) prefetch_l2(&views.b.at(share.first, 0));
#pragma unroll
  for (uint32_t i = 0, e = lane; i < Tiny::kEntries; ++i, e += 32)
    staged[e + e / Tiny::kEntries * (Tiny::kPitch - Tiny::kEntries)] = loaded[i];
  __syncwarp();

  const Real* const own = staged + min(lane, count - 1) * Tiny::kPitch;
  const Tiny factor(own);
  bool is_clear = true;
#pragma unroll
  for (int k = 0; k < N; ++k)
    if (params.verdict.mark) is_clear &= Verdict::is_clear(factor.at[k][k], own[k * (N + 1)]);
  if (lane < count && share.first == 0) params.factoring.info[first + lane] = factor.fault;
#pragma unroll 1
  for (int side = share.first; lane < count && side < share.end; ++side) {
    Real x[N];
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = views.b.at(side, i);
    factor.solve(x);
    if (kCorrects && params.max_correction)
      is_clear &= factor.correct(x, {own, nullptr}, params.max_correction);
#pragma unroll
    for (int i = 0; i < N; ++i) views.c.at(side, i) = x[i];
  }
  if (params.verdict.mark) params.verdict.report(is_clear);
}

}  // namespace potrf
