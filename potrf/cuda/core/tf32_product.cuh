// Products of register tiles to FP32's accuracy and over FP32's range, by three TF32 products each.
//
// They cost twice what three FP16 products do, but need no scales. A solve could not choose any:
// the size of its result is not known beforehand, and may change by any factor from row to row.
//
// Tensor cores truncate their sums toward zero. Where terms have one sign, as in a Laplacian's
// factor, those losses add up all along a solve. They truncate their operands too, and that is
// turned against it: a high part that is rounded away from zero leaves a low part of the other
// sign, whose truncation adds to the operand. A number that TF32 can hold still stays as it is.
#pragma once

#include "arch/tf32.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

// What is added to the 13 bits that TF32 drops. On average these enlarge an operand by 0, 0.27 and
// 0.63 eps, which is about what a sum of a few terms loses in none, two and four instructions.
enum Rounding : uint32_t { kNearest = 0x1000, kForOneTile = 0x1600, kForTwoTiles = 0x1fff };

// A patch's row as a sum of two parts: its numbers rounded to TF32, then what the rounding lost.
struct Tf32Row {
  uint4 part[2];

  DEVICE static Tf32Row split(const float (&x)[4], Rounding rounding = kNearest) {
    uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = (__float_as_uint(x[i]) + rounding) & 0xffffe000u;
      low[i] = __float_as_uint(x[i] - __uint_as_float(high[i]));
    }
    return {{{high[0], high[1], high[2], high[3]}, {low[0], low[1], low[2], low[3]}}};
  }
};

// A left operand in the tensor cores' order. One product takes half of each lane's columns.
struct Tf32Left {
  uint4 part[2][2];  // by part, then by half

  DEVICE Tf32Left(const RegTile& tile, Rounding rounding) {
    const Tf32Row upper = Tf32Row::split(tile.at[0], rounding);
    const Tf32Row lower = Tf32Row::split(tile.at[1], rounding);
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const uint4 u = upper.part[p], l = lower.part[p];
      part[p][0] = {u.x, l.x, u.y, l.y}, part[p][1] = {u.z, l.z, u.w, l.w};
    }
  }
};

// Calls product(t, p, q) for part p of the left operand and part q of the right one, for each of
// kCount pairs of tiles. Tensor cores truncate as they add, so the small terms go first.
template <int kCount, class Product>
DEVICE void for_tf32_products(Product product) {
#pragma unroll
  for (int t = 0; t < kCount; ++t) product(t, 1, 0), product(t, 0, 1);
#pragma unroll
  for (int t = 0; t < kCount; ++t) product(t, 0, 0);
}

// The sum of a[t] b[t]^T, where right(t, h) is row h of b[t]'s patch.
template <int kCount, class Right>
DEVICE RegTile tf32_products(const Tf32Left* a, Right right) {
  RegTile sum{};
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    Tf32Row b[kCount];
#pragma unroll
    for (int t = 0; t < kCount; ++t) b[t] = right(t, h);
    float *x = sum.at[0], *y = sum.at[1];
    for_tf32_products<kCount>([&](int t, int p, int q) {
      const uint4 row = b[t].part[q];
      mma_m16n8k8(x[h], x[2 + h], y[h], y[2 + h], a[t].part[p][0], {row.x, row.y});
      mma_m16n8k8(x[h], x[2 + h], y[h], y[2 + h], a[t].part[p][1], {row.z, row.w});
    });
  }
  return sum;
}

}  // namespace potrf
