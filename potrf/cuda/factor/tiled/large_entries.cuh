// Entries of A that `high` would round, and whose rounding errors alone are likely to be over a
// column's allowance; see guards.cuh. Finding one only spares an attempt that the guards would end.
//
// Waiting. The whole block meets in each search.
#pragma once

#include "factor/tiled/guards.cuh"

namespace potrf {

constexpr float kMaxEntry = 0.125f;  // of the lower bound on ||A||

// `largest` is what this thread has seen. The block's warps have noted their norms.
DEVICE bool any_is_large(float largest, const Norms& norms) {
  __syncthreads();
  return __any_sync(kAllLanes, __syncthreads_or(largest > kMaxEntry * norms.input()));
}

// Searches a diagonal tile that is not yet scaled.
DEVICE bool has_large_entry(const Strip& strip, const TileView& view, const Norms& norms) {
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * (kSteps - 1); ++i) {
    const float* x = strip[i / 2].at[i % 2];
    const float own = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
    if (i / 2 < view.warp && view.row() + i % 2 < view.n) largest = fmaxf(largest, own);
  }
  return any_is_large(largest, norms);
}

// Searches the ends of 64 rows from all along the diagonal, each the first of a strip. That is so
// little that every block can do it, and they all agree without a word.
DEVICE bool glimpses_large_entry(const TileView& view, Norms& norms) {
  constexpr int kRows = 64;
  const NormSample sample(view, true);
  const Operands matrix{view.input, nullptr};
  const int strips = (view.n - 1) / kRegTile;
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < kRows; i += kWarps) {
    const int row = (1 + (i + view.warp) * strips / kRows) * kRegTile;
    const int column = row - 1 - view.lane.index;
    const float entry = row < view.n && column >= 0 ? matrix.a(row, column, view.n) : 0.0f;
    largest = fmaxf(largest, fabsf(entry));
  }
  norms.note_input(sample, view);
  return any_is_large(largest, norms);
}

}  // namespace potrf
