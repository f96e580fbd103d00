// `medium`: the tile kernel at `high`, whose panels' GEMMs take their operand in FP8.
#pragma once

#include "arch/fp8.cuh"
#include "factor/tile_kernel/kernel.cuh"

namespace potrf {

// Scales a row at `high` to the top of FP8's range.
constexpr int kFp8Scale = 4;

struct Fp8 {};

struct MediumTraits : TileTraits<High, 0> {
  using GemmFormat = Fp8;
};

DEVICE void store_gemm_operand(Fp8, const WarpTile& warp_tile, const TileParams& params, int matrix,
                               const TileView& view) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    uint32_t words[kSteps];
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      const float* four = warp_tile[b].at[h];
      words[b] = cvt_e4m3x2(kFp8Scale * four[0], kFp8Scale * four[1]) |
                 cvt_e4m3x2(kFp8Scale * four[2], kFp8Scale * four[3]) << 16;
    }
    uint4* const to = gemm_operand_row(params, matrix, view, h, 1) + view.lane.index % 4 * 2;
    to[0] = {words[0], words[1], words[2], words[3]};
    to[1] = {words[4], words[5], words[6], words[7]};
  }
}

}  // namespace potrf
