// Register tiles of a matrix whose rows do not start on 16-byte boundaries.
//
// A lane's patch would take eight accesses that each touch eight rows. So a tile goes through a
// shared fragment, and meets global memory *strung out*: an access is two whole
// rows of it.
#pragma once

#include "arch/global.cuh"
#include "core/fragment.cuh"

namespace potrf {

struct StrungTile {
  float at[8];

  DEVICE static int row(int access, Lane lane) {
    return access % 4 * 4 + access / 4 + lane.index / kRegTile * 2;
  }
  DEVICE static int column(Lane lane) { return lane.index % kRegTile; }

  DEVICE static StrungTile from_patches(const RegTile& tile, SharedFragment& shared_fragment,
                                        Lane lane) {
    StrungTile strung;
    shared_fragment.write_tile(tile, lane);
    __syncwarp();
#pragma unroll
    for (int a = 0; a < 8; ++a) strung.at[a] = shared_fragment.row(0)[32 * a + lane.index];
    __syncwarp();
    return strung;
  }

  DEVICE RegTile to_patches(SharedFragment& shared_fragment, Lane lane) const {
#pragma unroll
    for (int a = 0; a < 8; ++a) shared_fragment.row(0)[32 * a + lane.index] = at[a];
    __syncwarp();
    const RegTile tile = shared_fragment.read_tile(lane);
    __syncwarp();
    return tile;
  }

  // Calls body(access, is_inside, place) for the tile whose corner is entry (top, left) of a matrix
  // of order n.
  template <class Float, class Body>
  DEVICE static void for_places(Float* matrix, int n, int top, int left, Lane lane, Body body) {
    const int r = top + row(0, lane), c = left + column(lane), rows = c < n ? n - r : 0;
    Float* const first = settled(matrix + (int64_t(r) * n + c));
#pragma unroll
    for (int a = 0; a < 8; ++a) body(a, row(a, {0}) < rows, first + row(a, {0}) * n);
  }

  DEVICE static StrungTile load(const float* matrix, int n, int top, int left, Lane lane) {
    StrungTile strung;
    for_places(matrix, n, top, left, lane, [&](int a, bool is_inside, const float* from) {
      strung.at[a] = ld_one_l2_128b_if(is_inside, from);
    });
    return strung;
  }

  DEVICE void store(float* matrix, int n, int top, int left, Lane lane) const {
    for_places(matrix, n, top, left, lane,
               [&](int a, bool is_inside, float* to) { st_if(is_inside, to, at[a]); });
  }

  DEVICE void store_evict_first(float* matrix, int n, int top, int left, Lane lane) const {
    for_places(matrix, n, top, left, lane, [&](int a, bool is_inside, float* to) {
      if (is_inside) st_cs(to, at[a]);
    });
  }
};

}  // namespace potrf
