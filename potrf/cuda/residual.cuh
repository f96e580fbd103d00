// The fast level's guards for a job that must keep the residual under 20 n eps ||A||.
//
// With scrambled roundings, row j's share of the residual has a 1-norm of about
// 2.3e-4 sqrt(n m ||A||) at most, where m is the part of A[j][j] that its pivot lost. So ||A|| must
// be large next to m. That is an average, on which a row of L with a few large entries cannot rely.
// docs/accuracy.md has the argument.
#pragma once

#include "pivot.cuh"
#include "tile.cuh"

constexpr float kLeastAllowance = 14 * 512;  // n ||A|| / m
constexpr float kLargestShare = 1.0f / 9;    // of a diagonal entry, in the square of one entry of L
constexpr float kLargestUnevenness = 2.0f;   // between any diagonal entry and the first

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE NormSample(const TileView& view, bool wanted) {
    const int row = view.n - 1 - view.warp;
    const float* last = view.input + row * (view.n + int64_t(1)) - view.lane.index;
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && view.lane.index + 32 * i <= row ? last[-32 * i] : 0.0f;
  }

  DEVICE float lane_sum() const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return sum;
  }
};

DEVICE float warp_sum(float x, Lane lane) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

// Whether this lane's row of a factored diagonal tile lost too much for a matrix of this norm.
DEVICE bool lost_too_much(const TileView& view, const Scales& scales, Slot& factor_columns,
                          const float (&row_sums)[kWarps]) {
  float norm = 0.0f;
#pragma unroll
  for (const float sum : row_sums) norm = fmaxf(norm, sum);
  const int r = view.lane.index % kBlock, local = view.warp * kBlock + r;
  const float root = factor_columns.row(r)[r], scale = scales.row[local];
  const float lost = scales.diagonal[local] - root * root;
  return view.top + local < view.n && lost * kLeastAllowance > norm * scale * scale * view.n;
}

DEVICE bool is_uneven(const TileView& view, float diagonal) {
  const float first = view.input[0];
  return view.scaled_index() < view.n &&
         (diagonal > kLargestUnevenness * first || kLargestUnevenness * diagonal < first);
}

// The largest entries of L that this lane has rounded, in each of its two rows.
struct Peaks {
  float largest[2] = {};

  DEVICE void note(const Block& x) {
#pragma unroll
    for (int i = 0; i < 8; ++i) largest[i / 4] = fmaxf(largest[i / 4], fabsf(x.at[i / 4][i % 4]));
  }

  DEVICE bool are_too_large(const TileView& view, const Scales& scales) const {
    bool found = false;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      found |= view.row() + h < view.n &&
               largest[h] * largest[h] > kLargestShare * scales.diagonal[view.local_row() + h];
    return found;
  }
};
