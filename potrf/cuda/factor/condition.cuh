// The condition estimate: whether a matrix is singular to working precision, though no pivot is
// tiny.
//
// A pivot's relative error is about eps times the squared norm of its row of L's inverse, when L's
// rows have norm 1. That can be huge while every pivot is fair. So `highest` solves L y = b for a
// few random b as it makes L, and looks at the size of each row of y. Only that size matters, so
// FP16 serves for y and for its products.
//
// Layout. The solve goes a step of 16 entries at a time. There are four right-hand sides, which the
// even rows of a register tile repeat. Its odd rows are unused.
#pragma once

#include "arch/sync.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"

namespace potrf {

constexpr int kSamples = 4;
// For a row's root mean square. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxGrowth = 400.0f;

// A lane's four entries of a right-hand side, or of a solution.
DEVICE uint2 halves_of(const RegTile& tile) {
  const Fragment both = round_to_halves(tile);
  return {both.x, both.y};
}

DEVICE RegTile widen(uint2 halves) { return widen(Fragment{halves.x, halves.y, 0, 0}); }

// sum + sides l^T
DEVICE RegTile plus_product(RegTile sum, uint2 sides, Fragment l) {
  add_product(sum, {sides.x, 0, sides.y, 0}, l);
  return sum;
}

// One step of each right-hand side, or of each solution.
struct alignas(16) Samples {
  static constexpr int kLanes = 4 * kSamples;

  uint2 of_lane[kLanes];

  DEVICE uint2 read(Lane lane) const { return of_lane[lane.index % kLanes]; }

  DEVICE void write(uint2 halves, Lane lane) {
    if (lane.index < kLanes) of_lane[lane.index] = halves;
  }

  // The same for another block, which polls.
  DEVICE void send(uint2 halves, Lane lane, bool is_wanted = true) {
    st_relaxed_if(is_wanted && lane.index < kLanes, of_lane + lane.index % kLanes, halves);
  }
};

// Sixteen rows of L y = b, from `top`. Each b is drawn with its row's norm over kHighestRowNorm as
// its deviation, which fits y to FP16.
struct EstimateStep {
  int top, n;
  Lane lane;
  float diagonal[4];  // A's scaled entries in the lane's columns, which are those norms' squares

  // `products` has their sums with the earlier steps of y. Returns whether some row of y is too
  // large. Even an inverse that is unfit for TRSM serves here.
  DEVICE bool solve(const RegTile& products, const PivotInverse& inverse, uint2& y) const {
    constexpr float kByteDeviation = 74.0f, kLimit = kMaxGrowth / kHighestRowNorm;
    const uint32_t random = hash_of(top + lane.index % Samples::kLanes, 0);
    const int real = n - top - lane.column();
    RegTile x{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float unit =
          diagonal[i] * rsqrt_approx(diagonal[i]) * (1 / (kByteDeviation * kHighestRowNorm));
      if (i < real) x.at[0][i] = ((random >> 8 * i & 0xff) - 127.5f) * unit - products.at[0][i];
    }
    const RegTile moved = plus_product({}, halves_of(x), inverse.words.part[0]);
    float scales[4];
    unpack(scales, inverse.scales);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      x.at[0][i] = fmaf(moved.at[0][i], 1 / kMoved, x.at[0][i]) * scales[i];
    y = halves_of(x);
    bool grows = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float squares = sum_across(x.at[0][i] * x.at[0][i], lane, 4, Samples::kLanes);
      grows |= i < real && !(squares <= kSamples * kLimit * kLimit);
    }
    return __any_sync(kAllLanes, grows);
  }
};

}  // namespace potrf
