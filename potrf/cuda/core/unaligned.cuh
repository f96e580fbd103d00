// Register tiles of a matrix whose rows do not start on 16-byte boundaries.
//
// A lane's patch would take eight accesses that each touch eight rows. So a tile goes through a
// slot in shared memory, and meets global memory *strung out*: an access is two whole rows of it.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

struct StrungTile {
  float at[8];

  DEVICE static int row(int access, Lane lane) {
    return access % 4 * 4 + access / 4 + lane.index / kRegTile * 2;
  }
  DEVICE static int column(Lane lane) { return lane.index % kRegTile; }

  DEVICE static StrungTile from_patches(const RegTile& tile, Slot& slot, Lane lane) {
    StrungTile strung;
    slot.write_tile(tile, lane);
    __syncwarp();
#pragma unroll
    for (int a = 0; a < 8; ++a) strung.at[a] = slot.row(0)[32 * a + lane.index];
    __syncwarp();
    return strung;
  }

  DEVICE RegTile to_patches(Slot& slot, Lane lane) const {
#pragma unroll
    for (int a = 0; a < 8; ++a) slot.row(0)[32 * a + lane.index] = at[a];
    __syncwarp();
    const RegTile tile = slot.read_tile(lane);
    __syncwarp();
    return tile;
  }

  // The tile's corner is entry (top, left) of a matrix of order n. Places past n, and on the way
  // in above the diagonal, are left out.
  DEVICE static StrungTile load(const float* matrix, int n, int top, int left, Lane lane) {
    StrungTile strung;
    const int r = top + row(0, lane), c = left + column(lane);
    const float* from = matrix + (r * n + c);
    const uint32_t first = max(c - r, 0), count = max(n - max(r, c), 0);
#pragma unroll
    for (int a = 0; a < 8; ++a)
      strung.at[a] = row(a, {0}) - first < count ? from[row(a, {0}) * n] : 0.0f;
    return strung;
  }

  DEVICE void store(float* matrix, int n, int top, int left, Lane lane) const {
    float* to = matrix + int64_t(top + row(0, lane)) * n + left + column(lane);
    const int rows = left + column(lane) < n ? n - top - row(0, lane) : 0;
#pragma unroll
    for (int a = 0; a < 8; ++a)
      if (row(a, {0}) < rows) to[row(a, {0}) * n] = at[a];
  }
};

}  // namespace potrf
