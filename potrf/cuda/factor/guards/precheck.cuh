// The pre-check: a search for entries of A whose rounding errors at `high` would alone be likely to
// pass a column's allowance; see residual.cuh. Finding one only ends that attempt sooner.
#pragma once

#include "factor/guards/residual.cuh"

namespace potrf {

constexpr float kMaxEntry = 0.125f;  // of the lower bound on ||A||
// The first diagonal tile that has time to spare for a look at the rest of the diagonal.
constexpr int kSamplingColumn = 2;

// In this lane's part of a diagonal tile that is not yet scaled.
DEVICE float largest_left_of_corner(const WarpTile& warp_tile, const TileView& view) {
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * (kSteps - 1); ++i) {
    const float* x = warp_tile[i / 2].at[i % 2];
    const float own = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
    if (i / 2 < view.warp && view.row() + i % 2 < view.matrix.n) largest = fmaxf(largest, own);
  }
  return largest;
}

// In this lane's part of the ends of 64 rows from all along the diagonal, each the first of a
// warp tile.
DEVICE float largest_sampled(const TileView& view) {
  constexpr int kRows = 64;
  const int n = view.matrix.n, warp_tiles = (n - 1) / kRegTile;
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < kRows; i += kWarps) {
    const int row = (1 + (i + view.warp) * warp_tiles / kRows) * kRegTile;
    const int column = row - 1 - view.lane.index;
    largest = fmaxf(largest, fabsf(row < n && column >= 0 ? view.matrix.a(row, column) : 0.0f));
  }
  return largest;
}

// This lane's guard failures. `norm` is a lower bound on ||A||.
DEVICE uint32_t precheck(const WarpTile& warp_tile, const TileView& view, float norm) {
  float largest = largest_left_of_corner(warp_tile, view);
  if (view.left == kSamplingColumn * kTile) largest = fmaxf(largest, largest_sampled(view));
  return largest > kMaxEntry * norm ? kLargeEntry : 0;
}

}  // namespace potrf
