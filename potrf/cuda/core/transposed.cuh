// Register tiles of a matrix that is stored column by column.
//
// A lane's patch is four pairs of neighbours, and one access of a warp covers four whole columns.
// The tile's corner is entry (top, left) of a matrix of order n. Places past n are left out.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// Gives zeros above the diagonal.
DEVICE RegTile load_by_columns(const float* matrix, int n, int top, int left, Lane lane) {
  const int r = top + lane.row(), c = left + lane.column();
  const float* from = matrix + int64_t(c) * n + r;
  RegTile tile;
#pragma unroll
  for (int i = 0; i < 4; ++i, from += n)
#pragma unroll
    for (int h = 0; h < 2; ++h) tile.at[h][i] = r + h < n && c + i <= r + h ? from[h] : 0.0f;
  return tile;
}

DEVICE void store_by_columns(const RegTile& tile, float* matrix, int n, int top, int left,
                             Lane lane, bool aligned) {
  const int r = top + lane.row(), c = left + lane.column();
  float* to = matrix + int64_t(c) * n + r;
#pragma unroll
  for (int i = 0; i < 4; ++i, to += n) {
    if (max(r, c + i) >= n) continue;
    if (aligned) {
      *reinterpret_cast<float2*>(to) = {tile.at[0][i], tile.at[1][i]};
    } else {
      to[0] = tile.at[0][i];
      if (r + 1 < n) to[1] = tile.at[1][i];
    }
  }
}

}  // namespace potrf
