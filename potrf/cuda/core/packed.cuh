// A pivot slot packed for many solves: what each of them would work out from it is done once.
//
// Layout. At `high` it is the slot's inverse, split for the tensor cores.
//
// At `highest` the slot stands for L = M S, where M is unit lower triangular and S is diagonal. A
// product with M's inverse takes a quarter of a substitution's instructions, but multiplies its own
// rounding errors by M's condition number. So only a well-conditioned M is inverted, and any other
// slot stays as it is. The first word tells which: a zero, or a pivot.
//
// The inverse is split too, without its diagonal of ones, which thus stays exact. Four lanes whose
// patches lie above that diagonal carry the inverse of S in their high parts:
//
//     lane  0   1   2   3*       * lane 4 q + 3 has entries 4 q to 4 q + 3, in FP32
//           4   5   6   7*
//           8   9  10  11*
//          12  13  14  15*
//          ...
#pragma once

#include "core/trsm.cuh"

namespace potrf {

// Solves X L^T = tile for the L of a packed slot. Building one does the work that needs no slot.
template <class Precision>
struct PackedSolver {
  SplitA tile;

  DEVICE explicit PackedSolver(const RegTile& b) : tile(b) {}

  // This lane's words of the packed slot. It may overwrite `spare`, which is free again after the
  // warp's next barrier. An urgent slot gets only such work as would delay its solves anyway.
  DEVICE static SplitFragment<2> pack(Slot& slot, Slot& /* spare */, Lane lane,
                                      bool /* is_urgent */) {
    return split<2>(slot.read_tile(lane));
  }

  DEVICE RegTile solve(Slot& packed, Lane lane) const {
    return tile.times<Precision>(packed.read<2>(lane));
  }
};

template <>
struct PackedSolver<Highest> {
  // The most that a column of M, or of its inverse, may add up to under the diagonal.
  static constexpr float kMaxColumnSum = 3.0f;
  // Entries of A are under 2^24. This factor moves from them to the inverse, so both suit FP16.
  static constexpr float kMoved = 512.0f;

  RegTile tile;

  DEVICE explicit PackedSolver(const RegTile& b) : tile(b) {}

  DEVICE static bool carries_scales(Lane lane) { return lane.index % 4 == 3 && lane.index < 16; }

  // The sum of one of M's columns, which are the slot's rows.
  DEVICE static float sum_of_multipliers(const RegTile& patch, Lane lane) {
    float sums[2] = {};
#pragma unroll
    for (int e = 0; e < 8; ++e)
      if (lane.column() + e % 4 > lane.row() + e / 4) sums[e / 4] += fabsf(patch.at[e / 4][e % 4]);
    const bool odd = lane.index & 1;
    const float own = odd ? sums[1] : sums[0], other = odd ? sums[0] : sums[1];
    const float half = own + __shfl_sync(kAllLanes, other, lane.index ^ 1);
    return half + __shfl_sync(kAllLanes, half, lane.index ^ 2);
  }

  // Lane c finds column c of the inverse, stores it times kMoved, and returns its sum.
  DEVICE static float invert(Slot& slot, Slot& inverse, Lane lane) {
    const int c = lane.index % kRegTile;
    float column[kRegTile], sum = 0.0f;
#pragma unroll
    for (int k = 0; k < kRegTile; ++k) column[k] = k == c ? kMoved : 0.0f;
#pragma unroll
    for (int k = 0; k < kRegTile; ++k) {
#pragma unroll
      for (int j = 0; j < kRegTile; j += 4) {
        float multipliers[4];
        read_four(multipliers, slot.row(k) + j);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          if (j + i > k) column[j + i] = fmaf(-column[k], multipliers[i], column[j + i]);
      }
      if (k == c) column[k] = 0.0f;
      sum += fabsf(column[k]);
    }
#pragma unroll
    for (int k = 0; k < kRegTile; ++k)
      if (lane.index < kRegTile) inverse.row(k)[c] = column[k];
    return sum * (1 / kMoved);
  }

  DEVICE static SplitFragment<2> pack(Slot& slot, Slot& spare, Lane lane, bool is_urgent) {
    const auto any_over = [](float sum) { return __any_sync(kAllLanes, !(sum <= kMaxColumnSum)); };
    if (is_urgent || any_over(sum_of_multipliers(slot.read_tile(lane), lane)) ||
        any_over(invert(slot, spare, lane)))
      return slot.read<2>(lane);
    __syncwarp();
    SplitFragment<2> words = split<2>(spare.read_tile(lane));
    const auto scale = [&](int i) {
      const int k = lane.index % kRegTile / 4 * 4 + i;
      return __float_as_uint(rsqrt_refined(slot.row(k)[k]));
    };
    const uint4 scales{scale(0), scale(1), scale(2), scale(3)};
    if (carries_scales(lane)) words.part[0] = scales;
    return words;
  }

  DEVICE RegTile solve(Slot& packed, Lane lane) const {
    const SplitFragment<2> inverse = packed.read<2>(carries_scales(lane) ? Lane{1} : lane);
    float scales[4];
    read_four(scales, reinterpret_cast<float*>(&packed.part[0][lane.column() + 3]));
    if (packed.part[0][0].x) return RightSolver<Highest>(tile).solve(packed, lane);
    RegTile x = tile + SplitA(tile * (1 / kMoved)).times<Highest>(inverse);
#pragma unroll
    for (int e = 0; e < 8; ++e) x.at[e / 4][e % 4] *= scales[e % 4];
    return x;
  }
};

}  // namespace potrf
