// The guards of `high` for a call that must keep the residual under 20 n eps ||A||.
//
// With scrambled roundings, row j's share of the residual has a 1-norm of about
// 2.3e-4 sqrt(n m c) at most, where m is the part of A[j][j] that its pivot lost and c is the
// largest squared norm of a column of L. So ||A|| must be large next to m, and c must be small;
// only at large orders is it enough that c <= ||A||. That is an average, on which a row of L with a
// few large entries cannot rely. docs/accuracy.md has the argument.
#pragma once

#include "factor/tiled/io.cuh"

namespace potrf {

constexpr int kLargeOrder = 3200;
constexpr float kMinNorm = 317;         // ||A|| sqrt(n) / m, up to kLargeOrder
constexpr float kMaxUnevenness = 2.0f;  // between any diagonal entry and the first

// A pair of columns of L, squared, as a part of its row's diagonal entry.
constexpr float kMaxShare = 1.0f / 9;  // in one row
constexpr float kMaxStripShare = 120;  // times n, summed over 16 rows, up to kLargeOrder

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
  const int r = view.lane.index % kRegTile, local = view.warp * kRegTile + r;
  const float root = factor_columns.row(r)[r], scale = scales.row[local];
  const float lost = scales.diagonal[local] - root * root;
  const float order = min(view.n, kLargeOrder), allowance = kMinNorm * order * rsqrt_approx(order);
  return view.top + local < view.n && lost * allowance > norm * scale * scale * view.n;
}

DEVICE bool is_uneven(const TileView& view, float diagonal, float first) {
  return view.scaled_index() < view.n &&
         (diagonal > kMaxUnevenness * first || kMaxUnevenness * diagonal < first);
}

// How much of a strip's weight lies in one pair of columns. Turning the pairs leaves that alone.
struct Shares {
  const TileView& view;
  float weights[2];
  float in_row = 0.0f, in_strip = 0.0f;

  DEVICE Shares(const TileView& view, const Scales& scales) : view(view) {
#pragma unroll
    for (int h = 0; h < 2; ++h)
      weights[h] =
          view.row() + h < view.n ? rcp_approx(scales.diagonal[view.local_row() + h]) : 0.0f;
  }

  DEVICE void note(const RegTile& x) {
    float pairs[2] = {};
#pragma unroll
    for (int e = 0; e < 8; e += 2) {
      const float* two = &x.at[e / 4][e % 4];
      // A row past n may hold NaN, which fmaxf drops.
      const float share = fmaxf(fmaf(two[0], two[0], two[1] * two[1]) * weights[e / 4], 0.0f);
      in_row = fmaxf(in_row, share);
      pairs[e / 2 % 2] += share;
    }
    // Half of the lanes sum each pair.
    const bool odd = view.lane.index & 4;
    float sum = (odd ? pairs[1] : pairs[0]) +
                __shfl_sync(kAllLanes, odd ? pairs[0] : pairs[1], view.lane.index ^ 4);
    sum += __shfl_sync(kAllLanes, sum, view.lane.index ^ 8);
    in_strip = fmaxf(in_strip, sum + __shfl_sync(kAllLanes, sum, view.lane.index ^ 16));
  }

  DEVICE bool are_too_large() const {
    return in_row > kMaxShare || (view.n < kLargeOrder && in_strip * view.n > kMaxStripShare);
  }
};

DEVICE bool has_large_shares(const TileView& view, const Scales& scales, const Strip& strip) {
  Shares shares(view, scales);
#pragma unroll
  for (const RegTile& x : strip) shares.note(x);
  return shares.are_too_large();
}

}  // namespace potrf
