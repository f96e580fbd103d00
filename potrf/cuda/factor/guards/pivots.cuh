// The reasons to redo a matrix, and the guards on a diagonal tile's pivots.
#pragma once

#include "factor/tiled/diagonal.cuh"

namespace potrf {

enum GuardFailure : uint32_t {
  kSmallPivot = 1,
  kLargeInverse = 2,
  kRowErrors = 4,
  kColumnErrors = 8,
  kUnsettled = 16,
  kLargeEstimate = 32,  // of the condition number, at `highest`
  kLargeEntry = 64,
  kUnderflow = 128  // at `highest`, in some part; the whole matrix may still be sound
};

// For `high`: the least part of its diagonal entry that a pivot may keep, and the largest entry of
// a corner's inverse when rows have norm 1.
constexpr float kMinPivot = 1.0f / 64, kMaxInverse = 32.0f;

// This lane's guard failures in its warp's corner of L. NaN and infinity fail.
DEVICE uint32_t pivot_failures(const DiagonalWarp<High>& own, const RegTile& factor,
                               const Scales& scales) {
  const TileView& view = own.view;
  const RegTile inverse = widen(own.triangle.pivots(view.warp).part[0][view.lane.index]);
  float originals[4];
  read_four(originals, scales.diagonal + view.warp_tile_top() + view.lane.column());
  uint32_t failures = 0;
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int h = e / 4, i = e % 4, below = view.lane.row() + h - view.lane.column() - i;
    if (view.row() + h >= view.matrix.n || below < 0) continue;
    const float pivot = factor.at[h][i] * factor.at[h][i];
    if (below == 0 && !(pivot > kMinPivot * originals[i] && pivot <= kMaxFloat))
      failures |= kSmallPivot;
    if (inverse.at[h][i] * inverse.at[h][i] * originals[i] > kMaxInverse * kMaxInverse)
      failures |= kLargeInverse;
  }
  return failures;
}

DEVICE uint32_t pivot_failures(const DiagonalWarp<Highest>& own, float min_pivot) {
  const TileView& view = own.view;
  const bool is_real = view.top + view.warp_tile_top() + view.lane.index % kRegTile < view.matrix.n;
  return is_real && !own.pivots(view.warp).has_pivot_over(min_pivot) ? kSmallPivot : 0;
}

}  // namespace potrf
