// Scales and turns, which fit a matrix to FP16 without changing L L^T.
//
// Between loading and storing, row and column i of a matrix are multiplied by a scale taken from
// A's diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "core/product.cuh"

namespace potrf {

// `high` scrambles its roundings, so that equal entries do not all err the same way. It
// multiplies each row by a factor and turns each pair of columns by an angle, which no product of
// two rows can tell. Both come from this fixed hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index) {
  uint32_t hash = (index + 1) * 0x9e3779b1u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return 1.0f - (hash >> 9) * 0x1p-24f;
}

// The cosine for an even column, the sine for an odd one.
DEVICE float turn(int column) {
  const float t = 2.0f * dither(~(column | 1)) - 1.0f;
  return (column % 2 ? 2.0f * t : 1.0f - t * t) * rcp_approx(1.0f + t * t);
}

template <class Precision>
DEVICE float row_scale(float diagonal, int row) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Precision::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsHigh<Precision> ? power * dither(row) : power;
}

// Makes a solved register tile an operand of the tensor cores.
template <class Precision>
struct Rounder {
  float turns[4];

  // `column_turns` holds turn() of each of the tile's columns.
  DEVICE Rounder(const float* column_turns, Lane lane) {
    if constexpr (kIsHigh<Precision>) read_four(turns, column_turns + lane.column());
  }

  DEVICE SplitFragment<Precision::kParts> operator()(const RegTile& x) const {
    RegTile turned = x;
    if constexpr (kIsHigh<Precision>) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const float *pair = &x.at[i / 4][i % 4], cosine = turns[i % 4], sine = turns[i % 4 + 1];
        turned.at[i / 4][i % 4] = fmaf(cosine, pair[0], -sine * pair[1]);
        turned.at[i / 4][i % 4 + 1] = fmaf(cosine, pair[1], sine * pair[0]);
      }
    }
    return split<Precision::kParts>(turned);
  }
};

}  // namespace potrf
