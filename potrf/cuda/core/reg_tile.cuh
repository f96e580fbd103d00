// 16 x 16 blocks spread over a warp, and their products on the tensor cores.
//
// Layout. Lane 4 g + q holds the 2 x 4 patch at row 2 g, column 4 q. The tensor cores number rows
// and columns otherwise, but a product does not mind as long as both operands agree. This order
// makes a lane's share of a row one 16-byte access, and lets one fragment serve on either side.
#pragma once

#include "factor/job.cuh"

constexpr int kRegTile = 16;

// A lane, and where its patch starts.
struct Lane {
  int index;

  DEVICE int row() const { return index / 4 * 2; }
  DEVICE int column() const { return index % 4 * 4; }
};

struct RegTile {
  float at[2][4];
};

// A block in FP16: x and y are the patch's first row, z and w its second.
using Fragment = uint4;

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

// A block as a sum of FP16 parts: the rounded value, then what the rounding lost.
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

template <int kParts>
DEVICE SplitFragment<kParts> split(RegTile b) {
  SplitFragment<kParts> result;
  result.part[0] = round_to_halves(b);
  if constexpr (kParts == 2) {
    const RegTile kept = widen(result.part[0]);
#pragma unroll
    for (int i = 0; i < 8; ++i) b.at[i / 4][i % 4] -= kept.at[i / 4][i % 4];
    result.part[1] = round_to_halves(b);
  }
  return result;
}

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

DEVICE RegTile operator+(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] += b.at[i / 4][i % 4];
  return a;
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

// One block's worth of shared or global memory: two parts of 16 bytes for each lane.
struct Slot {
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
    RegTile block;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      read_four(block.at[h], reinterpret_cast<const float*>(&part[h][lane.index]));
    return block;
  }

  DEVICE void write_tile(const RegTile& block, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = block.at[h];
      write_four(reinterpret_cast<float*>(&part[h][lane.index]), {x[0], x[1], x[2], x[3]});
    }
  }

  // The slot as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};
