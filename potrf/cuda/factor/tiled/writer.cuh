// A tile's way out to L, and the zeros across the diagonal from it.
#pragma once

#include "factor/tiled/view.cuh"

namespace potrf {

// Stores a warp's warp tile, undoing the rows' scales. Rows that are not aligned pass through
// `spare`.
struct WarpTileWriter {
  const TileView& view;
  SharedFragment& spare;
  float unscale[2];

  DEVICE WarpTileWriter(const TileView& view, const Scales& scales, SharedFragment& spare)
      : view(view), spare(spare) {
#pragma unroll
    for (int h = 0; h < 2; ++h) unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
  }

  // From the warp tile's register tile `first` on.
  template <int kCount>
  DEVICE void store(const RegTile (&tiles)[kCount], int first = 0) const {
    const Matrix& matrix = view.matrix;
    const int n = matrix.n, top = view.top + view.warp_tile_top(),
              left = view.left + first * kRegTile;
    const auto for_unscaled = [&](auto body) {
#pragma unroll
      for (int b = 0; b < kCount; ++b) {
        RegTile x = tiles[b];
#pragma unroll
        for (int e = 0; e < 8; ++e) x.at[e / 4][e % 4] *= unscale[e / 4];
        body(x, b);
      }
    };
    if (matrix.has(kOutputIsByColumns)) {
      for_unscaled([&](const RegTile& x, int b) {
        store_by_columns(x, matrix.output, matrix.pitch(), top, left + b * kRegTile, view.lane,
                         view.aligned);
      });
    } else if (view.aligned) {
      const int c = left + view.lane.column();
      const bool is_inside = view.row() < n && c < n;
      float* const to = matrix.output + int64_t(view.row()) * n + c;
      for_unscaled([&](const RegTile& x, int b) {
#pragma unroll
        for (int h = 0; h < 2; ++h)
          st_cs_if(is_inside, to + h * n + b * kRegTile, chunk_of(x.at[h]));
      });
    } else {
      for_unscaled([&](const RegTile& x, int b) {
        StrungTile::from_patches(x, spare, view.lane)
            .store_evict_first(matrix.output, n, top, left + b * kRegTile, view.lane);
      });
    }
  }

  DEVICE void store(const RegTile& tile, int step) const {
    const RegTile one[1] = {tile};
    store(one, step);
  }
};

// A warp fills the columns [first, end) of the 16 rows from `top`, all as they are stored. There
// are at most 128 of them.
DEVICE void fill_rows(const Matrix& matrix, int top, int first, int end, float value, Lane lane) {
  const int n = matrix.pitch(), rows = min(kRegTile, n - top), width = min(end, n) - first;
  float* to = matrix.output + int64_t(top) * n + first;
  if (matrix.has_aligned_rows()) {
    const int c = 4 * lane.index;
#pragma unroll
    for (int r = 0; r < kRegTile; ++r, to += n)
      st_cs_if(r < rows && c < width, to + c, {value, value, value, value});
  } else {
#pragma unroll 1
    for (int r = 0; r < rows; ++r, to += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (c + lane.index < width) st_cs(to + c + lane.index, value);
  }
}

// One warp tile's share of a tile's zero fill: that of the tile across the diagonal, or for a
// diagonal tile that of its own register tiles above the diagonal.
DEVICE void fill_zeros(const Matrix& matrices, TilePlace place, int warp_tile, Lane lane) {
  if (matrices.has(kOutputHoldsPackedL)) return;
  const bool by_columns = matrices.has(kOutputIsByColumns);
  const int top = (by_columns ? place.row : place.column) * kTile + warp_tile * kRegTile;
  const int left = (by_columns ? place.column : place.row) * kTile;
  fill_rows(matrices[place.matrix], top, by_columns ? left : max(left, top + kRegTile),
            by_columns ? min(left + kTile, top) : left + kTile, 0.0f, lane);
}

}  // namespace potrf
