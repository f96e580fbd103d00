// Products of register tiles to FP32's accuracy and over FP32's range, by three TF32 products each.
//
// They cost twice what three FP16 products do, but need no scales. A solve could not choose any:
// the size of its result is not known beforehand, and may change by any factor from row to row.
//
// An operand is split into a high part, which TF32 can hold, and the rest. That low part is kept
// times kLowScale, or it would underflow long before the operand does.
//
// Tensor cores truncate their sums toward zero. Where terms have one sign, as in a Laplacian's
// factor, those losses add up. So the left operand is split in a way that enlarges it by as much on
// average. A number that TF32 can hold has no low part, and stays as it is.
#pragma once

#include "arch/tf32.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

// A patch's row in two parts.
struct Tf32Row {
  uint4 part[2];

  // Of x times `scale`. The high part is what TF32 keeps of offset(x). Rounding toward zero, here
  // and in each offset, keeps the largest numbers from overflowing.
  template <class Offset>
  DEVICE static Tf32Row split(const float (&x)[4], float scale, float low_scale, Offset offset) {
    uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = __float_as_uint(offset(x[i])) & 0xffffe000u;
      const float rest = fmaf(x[i], scale, -__uint_as_float(high[i]));
      low[i] = __float_as_uint(fma_rz(rest, low_scale, 0.0f));
    }
    return {{{high[0], high[1], high[2], high[3]}, {low[0], low[1], low[2], low[3]}}};
  }
};

// How a lone product splits its operands. Its small terms cannot overflow before its sum does.
struct ForProduct {
  static constexpr float kLowScale = 0x1p9f;

  bool is_tiny = true;  // whether all of this warp's left operand has been, so far

  // Tensor cores would truncate a subnormal sum, so a tiny left operand is scaled up. Returns the
  // factor that undoes any scaling.
  template <int kCount>
  DEVICE float prepare(RegTile (&left)[kCount]) {
    if (!is_tiny) return 1.0f;
    is_tiny = !__any_sync(kAllLanes, largest_in(left) > 0x1p-32f);
#pragma unroll
    for (RegTile& tile : left) tile = tile * (is_tiny ? 0x1p24f : 1.0f);
    return is_tiny ? 0x1p-24f : 1.0f;
  }

  // Adds this part of TF32's last place.
  DEVICE static Tf32Row rounded(const float (&x)[4], float part) {
    return Tf32Row::split(x, 1.0f, kLowScale, [=](float entry) {
      return fma_rz(__uint_as_float(__float_as_uint(entry) & 0xff800000u), part * 0x1p-10f, entry);
    });
  }

  // A high part that is rounded away from zero leaves a low part of the other sign. Truncating that
  // enlarges the operand by 0.6 eps on average, which is about what one sum loses.
  DEVICE Tf32Row left(const float (&x)[4]) const { return rounded(x, 1.0f - 0x1p-13f); }
  DEVICE Tf32Row right(const float (&x)[4]) const { return rounded(x, 0.5f); }
};

// How a solve splits them. Its errors add up from task to task, so it fits the card more closely.
struct ForSolve {
  static constexpr float kLowScale = 0x1p11f;
  // On average a truncated operand's low part is 2^-11.5 of it. Enlarging that by 2^-11.5 makes up
  // for the truncation of the part itself, and each further 2^-11.5 for a loss of one eps.
  static constexpr float kEnlargement = 1.0f + (kSumBits == 25 ? 2.4f : 2.9f) * 0x1p-12f;

  float scale;  // a power of two, for the right operand, which keeps it from the range's ends
  float unscale = 1 / scale;

  template <int kCount>
  DEVICE float prepare(RegTile (&)[kCount]) const {
    return unscale;
  }

  DEVICE Tf32Row left(const float (&x)[4]) const {
    return Tf32Row::split(x, 1.0f, kLowScale * kEnlargement, [](float entry) { return entry; });
  }

  // Adds a third to two thirds of the last place, so that the low parts have either sign.
  DEVICE Tf32Row right(const float (&x)[4]) const {
    const float factor = scale * (1.0f + 0x1.6p-12f);
    return Tf32Row::split(x, scale, kLowScale,
                          [=](float entry) { return fma_rz(entry, factor, 0.0f); });
  }
};

// A left operand in the tensor cores' order. One product takes half of each lane's columns.
struct Tf32Left {
  uint4 part[2][2];  // by part, then by half

  DEVICE Tf32Left(const Tf32Row& upper, const Tf32Row& lower) {
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const uint4 u = upper.part[p], l = lower.part[p];
      part[p][0] = {u.x, l.x, u.y, l.y}, part[p][1] = {u.z, l.z, u.w, l.w};
    }
  }
};

// Calls product(t, p, q) for part p of the left operand and part q of the right one, for each of
// kCount pairs of tiles. Those with a low part go first, and `unscale` then divides their sum by
// kLowScale.
template <int kCount, class Product, class Unscale>
DEVICE void for_tf32_products(Product product, Unscale unscale) {
#pragma unroll
  for (int t = 0; t < kCount; ++t) product(t, 1, 0), product(t, 0, 1);
  unscale();
#pragma unroll
  for (int t = 0; t < kCount; ++t) product(t, 0, 0);
}

// The sum of a[t] b[t]^T, where right(t, h) is row h of b[t]'s patch.
template <int kCount, class Split, class Right>
DEVICE RegTile tf32_products(const Tf32Left* a, Right right) {
  RegTile sum{};
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    Tf32Row b[kCount];
#pragma unroll
    for (int t = 0; t < kCount; ++t) b[t] = right(t, h);
    float *x = sum.at[0], *y = sum.at[1];
    const auto product = [&](int t, int p, int q) {
      const uint4 row = b[t].part[q];
      mma_m16n8k8(x[h], x[2 + h], y[h], y[2 + h], a[t].part[p][0], {row.x, row.y});
      mma_m16n8k8(x[h], x[2 + h], y[h], y[2 + h], a[t].part[p][1], {row.z, row.w});
    };
    for_tf32_products<kCount>(product, [&] {
#pragma unroll
      for (int i = h; i < 4; i += 2) x[i] *= 1 / Split::kLowScale, y[i] *= 1 / Split::kLowScale;
    });
  }
  return sum;
}

}  // namespace potrf
