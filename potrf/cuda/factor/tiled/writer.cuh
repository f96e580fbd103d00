// A tile's way out to L: each warp stores its strip, undoing the rows' scales.
//
// Rows that are not aligned go through shared memory, so that an access is a run of one row.
#pragma once

#include "core/unaligned.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

struct StripWriter {
  const TileView& view;
  float* to[2];
  float unscale[2];
  int room;  // columns of the matrix from this lane's next on; none in a row past n
  int left;

  DEVICE StripWriter(const TileView& view, const Scales& scales, int step = 0)
      : view(view),
        room(view.row() < view.n ? view.n - view.column() - step * kRegTile : 0),
        left(view.left + step * kRegTile) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      to[h] = view.output + int64_t(view.row() + h) * view.n + view.column() + step * kRegTile;
      unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
    }
  }

  DEVICE float4 unscaled(const RegTile& x, int h) const {
    const float *row = x.at[h], s = unscale[h];
    return {row[0] * s, row[1] * s, row[2] * s, row[3] * s};
  }

  // Stores the strip's next register tile, from left to right.
  DEVICE void append(const RegTile& x, Slot& spare) {
    const int top = view.top + view.warp * kRegTile;
    RegTile entries;
#pragma unroll
    for (int h = 0; h < 2; ++h) unpack(entries.at[h], unscaled(x, h));
    if (kOutputByColumns) {
      store_by_columns(entries, view.output, stored_order(view.n), top, left, view.lane,
                       view.aligned);
    } else if (view.aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h) st_cs_if(room > 0, to[h], unscaled(x, h));
    } else {
      StrungTile::from_patches(entries, spare, view.lane)
          .store_evict_first(view.output, view.n, top, left, view.lane);
    }
    to[0] += kRegTile, to[1] += kRegTile, room -= kRegTile, left += kRegTile;
  }

  // Stores a whole strip under the diagonal. It may overwrite this warp's rows of `staging`.
  DEVICE void store(const Strip& strip, SlotTable& staging) {
    if (kOutputByColumns) {
#pragma unroll
      for (const RegTile& x : strip) append(x, staging[0][0]);
    } else if (view.aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h)
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          st_cs_if(room > 0, to[h] + b * kRegTile, unscaled(strip[b], h));
    } else {
      store_staged(strip, staging_rows(staging, view.warp));
    }
  }

  DEVICE void store_staged(const Strip& strip, float* rows) const {
    const Lane lane = view.lane;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      write_four(rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column(),
                 unscaled(strip[i / 2], i % 2));
    __syncwarp();
    const int first = view.top + view.warp * kRegTile;
    float* row = view.output + int64_t(first) * view.n + view.left + lane.index;
#pragma unroll 2
    for (int r = 0; r < min(kRegTile, view.n - first); ++r, row += view.n) {
      float entries[kTile / 32];
#pragma unroll
      for (int i = 0; i < kTile / 32; ++i) entries[i] = rows[r * kTile + 32 * i + lane.index];
#pragma unroll
      for (int i = 0; i < kTile / 32; ++i) st_cs(row + 32 * i, entries[i]);
    }
  }
};

}  // namespace potrf
