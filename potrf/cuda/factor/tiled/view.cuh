// A tile's way in from A, and the scales that it is given there.
//
// Layout. Warp w holds warp tile w of a tile: 16 rows, as a register tile for each step of 16
// columns.
#pragma once

#include "core/scaling.cuh"
#include "core/transposed.cuh"
#include "core/unaligned.cuh"
#include "factor/tiled/params.cuh"

namespace potrf {

struct Scales {
  union {
    float column[kTile];    // for a tile under the diagonal
    float diagonal[kTile];  // for one on it: its diagonal entries, scaled
  };
  float row[kTile];
};

// Asks L2 for one of a tile's 128 rows, as it is stored.
DEVICE void prefetch_line(const Matrix& matrices, TilePlace place, int line) {
  const bool by_columns = matrices.has(kInputIsByColumns);
  const int n = matrices.n, row = (by_columns ? place.column : place.row) * kTile + line;
  const int left = (by_columns ? place.row : place.column) * kTile;
  const float* from = matrices.input + (int64_t(place.matrix) * n + row) * n;
#pragma unroll
  for (int c = left; c < left + kTile; c += 32)
    if (by_columns ? c < n && row < min(n, c + 32) : row < n && c <= row) prefetch_l2(from + c);
}

// One tile of one matrix, as one thread sees it.
struct TileView : ThreadCoord {
  Matrix matrix;
  int top, left;  // the tile's first row and column
  bool aligned;

  DEVICE TileView(const Matrix& matrices, TilePlace place, ThreadCoord coord = ThreadCoord::own())
      : ThreadCoord(coord),
        matrix(matrices[place.matrix]),
        top(place.row * kTile),
        left(place.column * kTile),
        aligned(matrices.has_aligned_rows()) {}

  DEVICE int live_warp_tiles() const {
    return min(kWarps, (matrix.n - top + kRegTile - 1) / kRegTile);
  }
  DEVICE int local_row() const { return warp_tile_top() + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  DEVICE const float* column_scales(const Scales& scales) const {
    return top == left ? scales.row : scales.column;
  }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return (warp < kWarps / 2 ? top : left - kTile) + thread(); }

  DEVICE float load_diagonal() const {
    return scaled_index() < matrix.n ? matrix.input[scaled_index() * (matrix.n + int64_t(1))]
                                     : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float loaded, uint32_t seed) const {
    const float diagonal = loaded + matrix.jitter;
    const float scale = row_scale<Precision>(diagonal, scaled_index(), seed);
    if (warp < kWarps / 2)
      scales.row[thread()] = scale;
    else
      scales.column[thread() - kTile] = top == left ? diagonal * scale * scale : scale;
  }

  // Starts the loads that `arrange` takes. Places above the diagonal or past n get junk, which
  // never reaches a real entry.
  DEVICE void load(WarpTile& warp_tile) const {
    const int n = matrix.n, first_row = top + warp_tile_top();
    if (matrix.has(kInputIsByColumns)) {
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        warp_tile[b] = load_by_columns(matrix.input, n, first_row, left + b * kRegTile, lane);
    } else if (aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float* from = matrix.input + int64_t(row() + h) * n + column();
        const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          unpack(warp_tile[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
      }
    } else {
      const int c = left + StrungTile::column(lane);
#pragma unroll
      for (int a = 0; a < 8; ++a) {
        const int r = first_row + StrungTile::row(a, lane), room = r < n ? r + 1 - c : 0;
        const float* from = matrix.input + int64_t(r) * n + c;
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          warp_tile[b].at[a / 4][a % 4] =
              ld_one_l2_128b_if(b * kRegTile < room, from + b * kRegTile);
      }
    }
  }

  // Makes a loaded warp tile ready for its updates. Rows that are not aligned pass through `spare`.
  DEVICE void arrange(WarpTile& warp_tile, SharedFragment& spare) const {
    if (aligned || matrix.has(kInputIsByColumns)) return;
#pragma unroll
    for (RegTile& tile : warp_tile) {
      StrungTile strung;
#pragma unroll
      for (int a = 0; a < 8; ++a) strung.at[a] = tile.at[a / 4][a % 4];
      tile = strung.to_patches(spare, lane);
    }
  }

  // A branch on `b` would become an index, and put the warp tile in local memory.
  DEVICE void jitter(WarpTile& warp_tile) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      jitter_diagonal(warp_tile[b], b == warp ? matrix.jitter : 0.0f, lane);
  }

  DEVICE void apply_scales(WarpTile& warp_tile, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      float columns[4];
      read_four(columns, column_scales(scales) + b * kRegTile + lane.column());
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = warp_tile[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }
};

}  // namespace potrf
