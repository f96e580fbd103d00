// Where a launch factors one panel, a GEMM first multiplies all the columns left of it.
//
// Layout. The GEMM's operand is L without its first tile row and last tile column, row-major. Each
// 32 columns are in the order in which lanes hold them, which no product of two rows can tell. At
// `highest` their high parts come first, and then their low ones. The GEMM's result, the *update*,
// is row-major too. It has the shape of the panel, padded to whole tiles.
#pragma once

#include "factor/tiled/view.cuh"

namespace potrf {

DEVICE void subtract_panel_update(WarpTile& warp_tile, const TileParams& params, int matrix,
                                  const TileView& view) {
  const int corner = params.panel.first * kTile, width = params.panel.end * kTile - corner;
  const int64_t height = params.tiles() * kTile - corner;
  const float* from = params.workspace.update + (matrix * height + view.row() - corner) * width +
                      view.column() - corner;
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const float4 v = ld_cs_if(true, from + i % 2 * width + i / 2 * kRegTile);
    float* x = warp_tile[i / 2].at[i % 2];
    x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
  }
}

// Where the tile's first column lies in row h of this lane's patch.
DEVICE uint4* gemm_operand_row(const TileParams& params, int matrix, const TileView& view, int h,
                               int entry_bytes) {
  const int64_t side = (params.tiles() - 1) * kTile;
  const int64_t entry = (matrix * side + view.row() + h - kTile) * side + view.left;
  return reinterpret_cast<uint4*>(params.workspace.gemm_operand + entry * entry_bytes);
}

// Another format overloads this.
template <class Precision>
DEVICE void store_gemm_operand(Precision, const WarpTile& warp_tile, const TileParams& params,
                               int matrix, const TileView& view) {
  constexpr int kParts = Precision::kParts;
#pragma unroll
  for (int b = 0; b < kSteps; b += 2) {
    const SplitFragment<kParts> left = split<kParts>(warp_tile[b]),
                                right = split<kParts>(warp_tile[b + 1]);
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      const int h = i % 2, p = i / 2;
      const uint2 first = PackedStep<Precision>::row_of(left.part[p], h);
      const uint2 second = PackedStep<Precision>::row_of(right.part[p], h);
      uint4* const row = gemm_operand_row(params, matrix, view, h, 2 * kParts);
      row[2 * b * kParts + 4 * p + view.lane.index % 4] = {first.x, first.y, second.x, second.y};
    }
  }
}

}  // namespace potrf
