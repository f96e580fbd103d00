// Register tiles in FP16, and their form in memory.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// A register tile in FP16: x and y are the patch's first row, z and w its second.
using Fragment = uint4;

// A register tile as a sum of FP16 parts: the rounded value, then what the rounding lost.
template <int kParts>
struct SplitFragment {
  Fragment part[kParts];
};

DEVICE Fragment round_to_halves(const RegTile& b) {
  return {cvt_f16x2(b.at[0][0], b.at[0][1]), cvt_f16x2(b.at[0][2], b.at[0][3]),
          cvt_f16x2(b.at[1][0], b.at[1][1]), cvt_f16x2(b.at[1][2], b.at[1][3])};
}

DEVICE RegTile widen(Fragment f) {
  const float2 a = cvt_f32x2(f.x), b = cvt_f32x2(f.y);
  const float2 c = cvt_f32x2(f.z), d = cvt_f32x2(f.w);
  return {{{a.x, a.y, b.x, b.y}, {c.x, c.y, d.x, d.y}}};
}

// widen(round_to_halves(b)), with each pair swapped, so that the compiler keeps no earlier
// fragment for it.
DEVICE RegTile rounded(RegTile b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float* const two = &b.at[i / 2][i % 2 * 2];
    const float2 pair = cvt_f32x2(cvt_f16x2(two[1], two[0]));
    two[1] = pair.x, two[0] = pair.y;
  }
  return b;
}

template <int kParts>
DEVICE SplitFragment<kParts> split(const RegTile& b) {
  SplitFragment<kParts> result;
  result.part[0] = round_to_halves(b);
  if constexpr (kParts == 2) result.part[1] = round_to_halves(b - widen(result.part[0]));
  return result;
}

// One register tile's worth of shared or global memory: two parts of 16 bytes for each lane.
struct SharedFragment {
  uint4 part[2][32];

  template <int kParts>
  DEVICE SplitFragment<kParts> read(Lane lane) const {
    SplitFragment<kParts> f;
#pragma unroll
    for (int p = 0; p < kParts; ++p) f.part[p] = part[p][lane.index];
    return f;
  }

  template <int kParts>
  DEVICE void write(const SplitFragment<kParts>& f, Lane lane) {
#pragma unroll
    for (int p = 0; p < kParts; ++p) part[p][lane.index] = f.part[p];
  }

  DEVICE RegTile read_tile(Lane lane) const {
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      read_four(tile.at[h], reinterpret_cast<const float*>(&part[h][lane.index]));
    return tile;
  }

  DEVICE void write_tile(const RegTile& tile, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = tile.at[h];
      write_four(reinterpret_cast<float*>(&part[h][lane.index]), {x[0], x[1], x[2], x[3]});
    }
  }

  // The same in the order of the tensor cores' sums, which spares moving them between registers.
  DEVICE RegTile read_sums(Lane lane) const {
    const RegTile sums = read_tile(lane);
    const auto& [even, odd] = sums.at;
    return {{{even[0], odd[0], even[1], odd[1]}, {even[2], odd[2], even[3], odd[3]}}};
  }

  DEVICE void write_sums(const RegTile& tile, Lane lane) {
    const auto& [upper, lower] = tile.at;
    write_tile(
        {{{upper[0], upper[2], lower[0], lower[2]}, {upper[1], upper[3], lower[1], lower[3]}}},
        lane);
  }

  // The shared fragment as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};

}  // namespace potrf
