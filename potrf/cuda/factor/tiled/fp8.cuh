// `medium`: the tile kernel at `high`, which also keeps an FP8 copy of its history for the GEMMs.
//
// Layout. The copy has the shape of the history at `high`, at one byte an entry.
#pragma once

#include "arch/fp8.cuh"
#include "factor/tiled/kernel.cuh"

namespace potrf {

// Scales a row at `high` to the top of FP8's range.
constexpr int kFp8Scale = 4;

struct Medium : High {};

DEVICE void copy_for_gemms(Medium, const Workspace& workspace, int64_t index, const TileView& view,
                           const Strip& strip) {
  const int64_t side = (workspace.tiles - 1) * kTile;
  char* to = workspace.gemm_history + (index * side + view.row() - kTile) * side + view.left +
             view.lane.column() * 8;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    uint32_t words[kSteps];
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      const float* four = strip[b].at[h];
      words[b] = cvt_e4m3x2(kFp8Scale * four[0], kFp8Scale * four[1]) |
                 cvt_e4m3x2(kFp8Scale * four[2], kFp8Scale * four[3]) << 16;
    }
    uint4* quads = reinterpret_cast<uint4*>(to + h * side);
    quads[0] = {words[0], words[1], words[2], words[3]};
    quads[1] = {words[4], words[5], words[6], words[7]};
  }
}

}  // namespace potrf
