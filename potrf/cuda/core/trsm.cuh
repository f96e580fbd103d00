// TRSM of one register tile against a pivot fragment; see core/pivot.cuh.
#pragma once

#include "core/product.cuh"

namespace potrf {

// A left operand in two parts, in the tensor cores' order of registers.
struct SplitA {
  uint4 high, low;

  DEVICE SplitA(const SharedFragment& from, Lane lane)
      : high(from.part[0][lane.index]), low(from.part[1][lane.index]) {}

  DEVICE void store(SharedFragment& to, Lane lane) const { to.write<2>({high, low}, lane); }

  DEVICE explicit SplitA(const RegTile& a) {
    const auto [h, l] = split<2>(a).part;
    high = {h.x, h.z, h.y, h.w}, low = {l.x, l.z, l.y, l.w};
  }

  // a b^T. Tensor cores truncate as they add, so `highest` has both small terms go first. `high`
  // has no time for a chain of three.
  template <class Precision>
  DEVICE RegTile times(const SplitFragment<2>& b) const {
    RegTile x{}, apart{};
    add_product(kIsHigh<Precision> ? apart : x, low, b.part[0]);
    add_product(x, high, b.part[!kIsHigh<Precision>]);
    add_product(x, high, b.part[kIsHigh<Precision>]);
    return kIsHigh<Precision> ? x + apart : x;
  }
};

// Solves X L^T = tile for the L of a pivot fragment at `highest`.
// The four lanes of a row take turns: each finishes its four columns and passes them on.
// A copy in each caller would make the tile kernel outgrow the instruction cache. With kRolled the
// turns share their code too, which is slower unless that cache is too small.
template <bool kRolled>
OUT_OF_LINE RegTile substitute_right_at(RegTile tile, uint32_t own_word, Lane lane) {
  SharedFragment& shared_fragment =
      shared_at<SharedFragment>(own_word - sizeof(uint4) * lane.index);
  const int first = lane.column();
  const auto read_row = [&](float* four, int top, int i) {
    read_four(four,
              shared_fragment.row(top) + first + (shared_fragment.row(i) - shared_fragment.row(0)));
  };
  float own[4][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) read_row(own[i], first, i);
  RegTile rest = tile, x;
#pragma unroll(kRolled ? 1 : 4)
  for (int turn = 0; turn < 4; ++turn) {
    const bool passes = kRolled || turn < 3;
    x = rest;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float multipliers[4];
      if (passes) read_row(multipliers, 4 * turn, i);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
#pragma unroll
        for (int j = i + 1; j < 4; ++j) x.at[h][j] = fmaf(-x.at[h][i], own[i][j], x.at[h][j]);
        if (!passes) continue;
        const float passed = __shfl_sync(kAllLanes, x.at[h][i], turn, 4);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (first > 4 * turn) rest.at[h][j] = fmaf(-passed, multipliers[j], rest.at[h][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float scale = rsqrt_refined(own[i][i]);
    x.at[0][i] *= scale, x.at[1][i] *= scale;
  }
  return x;
}

// It passes the address of the lane's own word. The shared fragment's is the same in every task, so
// the compiler would keep each step's in a register all through the tile kernel.
template <bool kRolled = false>
DEVICE RegTile substitute_right(const RegTile& tile, SharedFragment& shared_fragment, Lane lane) {
  return substitute_right_at<kRolled>(tile, shared_address(&shared_fragment.part[0][lane.index]),
                                      lane);
}

}  // namespace potrf
