// Whether a matrix that has factored is singular to working precision, though no pivot was tiny.
//
// A pivot's relative error is about eps times the squared norm of its row of L's inverse, when L's
// rows have norm 1. That can be huge while every pivot is fair. So a block solves L y = b for a few
// random b, and looks at the size of each row of y.
//
// Layout. Shared memory has a row's entries of every b side by side, and they turn into y's. One
// warp substitutes against a square on the diagonal, and then all take the squares under it.
//
// Waiting. The whole block meets before and after each substitution.
#pragma once

#include "core/scaling.cuh"
#include "factor/plain.cuh"

namespace potrf {

constexpr int kMaxEstimatedOrder = 4096;
constexpr int kSamples = 4;
// For a row's root mean square. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxGrowth = 400.0f;

// Whether L's first register tile, as `highest` scales it, is FP16 numbers but for rounding errors,
// and not nearly diagonal. Then kPlain may make no error at all, and is worth a condition estimate
// at any order.
DEVICE bool starts_exact(const RegTile& corner, Lane lane) {
  const RegTile errors = corner - rounded(corner);
  bool is_inexact = false, is_linked = false;
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int h = e / 4, i = e % 4;
    is_inexact |= !(fabsf(errors.at[h][i]) <= kHighestRowNorm * 0x1p-16f);
    is_linked |=
        lane.row() + h > lane.column() + i && fabsf(corner.at[h][i]) >= kHighestRowNorm / 64;
  }
  return !__any_sync(kAllLanes, is_inexact) && __any_sync(kAllLanes, is_linked);
}

struct ConditionEstimate {
  static constexpr int kRowBytes = kSamples * sizeof(float);

  Matrix matrix;
  float* rows;  // in shared memory: kRowBytes for each
  int warp, warps;
  Lane lane;
  int n = matrix.n;

  DEVICE float* row(int r) const { return rows + kSamples * r; }

  // Entries have a variance of 1, times their row's squared norm.
  DEVICE void draw() const {
#pragma unroll 1
    for (int top = kSquare * warp; top < n; top += kSquare * warps) {
      const int r = top + lane.index, real = min(r, n - 1);
      const float scale = sqrtf(48.0f) * rcp_approx(rsqrtf(matrix.diagonal(real)));
#pragma unroll
      for (int p = 0; p < kSamples; ++p) row(r)[p] = (dither(kSamples * r + p, 0) - 0.75f) * scale;
    }
  }

  // A lane takes a row. Returns whether that is too large.
  DEVICE bool substitute(int left) const {
    const int r = min(left + lane.index, n - 1);
    const float reciprocal = rcp_approx(matrix.l(r, r));
    float y[kSamples], multipliers[kSquare], squares = 0.0f;
#pragma unroll
    for (int k = 0; k < kSquare; ++k)
      multipliers[k] = left + k < r ? matrix.l(r, left + k) * reciprocal : 0.0f;
#pragma unroll
    for (int p = 0; p < kSamples; ++p) y[p] = row(r)[p] * reciprocal;
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kSquare; ++k)
#pragma unroll
      for (float& entry : y) entry = fmaf(-multipliers[k], __shfl_sync(kAllLanes, entry, k), entry);
#pragma unroll
    for (int p = 0; p < kSamples; ++p) {
      if (left + lane.index < n) row(r)[p] = y[p];
      squares = fmaf(y[p], y[p], squares);
    }
    return !(squares <= kSamples * kMaxGrowth * kMaxGrowth);
  }

  // So many lanes share a row that their loads lie side by side.
  template <int kLanes>
  DEVICE void subtract(int top, int left) const {
#pragma unroll
    for (int pass = 0; pass < kLanes; ++pass) {
      const int r = top + pass * (32 / kLanes) + lane.index / kLanes;
      float sums[kSamples] = {};
#pragma unroll
      for (int k = 0; k < kSquare; k += kLanes) {
        const int c = left + k + lane.index % kLanes;
        const float entry = matrix.l(min(r, n - 1), c);
#pragma unroll
        for (int p = 0; p < kSamples; ++p) sums[p] = fmaf(entry, row(c)[p], sums[p]);
      }
#pragma unroll
      for (int p = 0; p < kSamples; ++p) {
        const float sum = sum_across(sums[p], lane, 1, kLanes);
        if (r < n && lane.index % kLanes == 0) row(r)[p] -= sum;
      }
    }
  }

  DEVICE bool grows() const {
    __syncthreads();
    draw();
#pragma unroll 1
    for (int left = 0; left < n; left += kSquare) {
      __syncthreads();
      // The vote shows the compiler that all lanes agree.
      if (__any_sync(kAllLanes, __syncthreads_or(warp == 0 && substitute(left)))) return true;
#pragma unroll 1
      for (int top = left + (warp + 1) * kSquare; top < n; top += warps * kSquare)
        matrix.has(kOutputIsByColumns) ? subtract<1>(top, left) : subtract<8>(top, left);
    }
    return false;
  }
};

}  // namespace potrf
