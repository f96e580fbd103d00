// Products of register tiles on the tensor cores, at each precision.
#pragma once

#include "arch/mma.cuh"
#include "core/fragment.cuh"

namespace potrf {

// The two ways to run the tensor cores. Rows are scaled to a norm just under 2^kRowNormLog2.
struct High {
  static constexpr int kParts = 1;
  // The solve rounds entries of A itself to FP16, so the norm's square must fit as well.
  static constexpr int kRowNormLog2 = 6;
};

struct Highest {
  static constexpr int kParts = 2;
  static constexpr int kRowNormLog2 = 12;
};

template <class Precision>
constexpr bool kIsHigh = Precision::kParts == 1;

// A left operand in the tensor cores' order of registers, and negated, so that adding a product
// subtracts it.
template <int kParts>
struct NegatedA {
  uint4 part[kParts];

  DEVICE explicit NegatedA(const SplitFragment<kParts>& a) {
    constexpr uint32_t kSigns = 0x80008000u;
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      part[p] = {a.part[p].x ^ kSigns, a.part[p].z ^ kSigns, a.part[p].y ^ kSigns,
                 a.part[p].w ^ kSigns};
  }
};

// sum += a b^T, for an `a` in the tensor cores' order.
DEVICE void add_product(RegTile& sum, uint4 a, Fragment b) {
  mma_m16n8k16(sum.at[0][0], sum.at[0][2], sum.at[1][0], sum.at[1][2], a, {b.x, b.y});
  mma_m16n8k16(sum.at[0][1], sum.at[0][3], sum.at[1][1], sum.at[1][3], a, {b.z, b.w});
}

// c - a b^T
DEVICE RegTile subtract_product(RegTile c, const NegatedA<1>& a, const SplitFragment<1>& b) {
  add_product(c, a.part[0], b.part[0]);
  return c;
}

// c minus the sum of a[i] b[i]^T, by three products each. Tensor cores truncate as they add, so c
// stays out of them, and the small terms go first.
template <int kCount>
DEVICE RegTile subtract_products(const RegTile& c, const NegatedA<2>* a,
                                 const SplitFragment<2>* b) {
  RegTile sum{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    add_product(sum, a[i].part[1], b[i].part[0]);
    add_product(sum, a[i].part[0], b[i].part[1]);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) add_product(sum, a[i].part[0], b[i].part[0]);
  return c + sum;
}

DEVICE RegTile subtract_product(const RegTile& c, const NegatedA<2>& a, const SplitFragment<2>& b) {
  return subtract_products<1>(c, &a, &b);
}

}  // namespace potrf
