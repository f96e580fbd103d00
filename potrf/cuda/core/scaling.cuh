// Scales, which fit a matrix to FP16 without changing its factor.
//
// Between loading and storing, row and column i of a matrix are multiplied by a scale taken from
// A's diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "core/product.cuh"

namespace potrf {

constexpr float kHighestRowNorm = 1 << Highest::kRowNormLog2;

DEVICE uint32_t hash_of(uint32_t index, uint32_t seed) {
  uint32_t hash = (index + 1) * 0x9e3779b1u ^ seed;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  return (hash ^ hash >> 13) * 0xc2b2ae35u;
}

// A hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index, uint32_t seed) {
  return 1.0f - (hash_of(index, seed) >> 9) * 0x1p-24f;
}

// `high` scrambles its roundings by a factor for each row, so that equal rows do not err alike.
template <class Precision>
DEVICE float row_scale(float diagonal, int row, uint32_t seed) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Precision::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsHigh<Precision> ? power * dither(row, seed) : power;
}

}  // namespace potrf
