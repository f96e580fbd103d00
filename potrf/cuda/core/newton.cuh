// POTRF of one register tile at `high` by Newton's iteration, which has no chain of 16 pivots.
//
// It looks for the inverse W of the tile's factor. Let W D W^T = I + E, and let G be minus E's
// lower triangle, with half of its diagonal. Then (I + G) W leaves an E of second order. E is kept
// in FP16 and W in FP32, so the errors that stay are about 2^-11 of the first E.
//
// Layout. One warp works, with each matrix in a register tile.
#pragma once

#include "core/product.cuh"

namespace potrf {

// The size of E is the largest sum of squares in a 2 x 2 part of it. A last round from that size
// leaves errors of about that size. Past these limits the iteration would be slower than pivots, or
// might not settle at all.
constexpr float kMaxNewtonTolerance = 0x1p-13f, kMaxNewtonSize = 0.25f;
// A test after fewer rounds would cost more than it spares.
constexpr int kMinNewtonRounds = 3, kMaxNewtonRounds = 5;

// A register tile in FP16, paired as the tensor cores leave their sums: x has columns 0 and 2 of
// the patch's first row, and y columns 1 and 3. A product does not mind, as both operands agree.
struct HalfTile {
  uint32_t x, y, z, w;

  DEVICE static HalfTile of(const RegTile& tile) {
    const auto& [upper, lower] = tile.at;
    return {cvt_f16x2(upper[0], upper[2]), cvt_f16x2(upper[1], upper[3]),
            cvt_f16x2(lower[0], lower[2]), cvt_f16x2(lower[1], lower[3])};
  }

  DEVICE HalfTile pin() const { return {pinned(x), pinned(y), pinned(z), pinned(w)}; }

  // Entry by entry.
  DEVICE HalfTile operator*(HalfTile b) const {
    return {mul_f16x2(x, b.x), mul_f16x2(y, b.y), mul_f16x2(z, b.z), mul_f16x2(w, b.w)};
  }

  // Of each half of the patch.
  DEVICE uint32_t squares() const {
    return fma_f16x2(x, x, fma_f16x2(y, y, fma_f16x2(z, z, mul_f16x2(w, w))));
  }
};

// Entry by entry.
DEVICE HalfTile multiply_add(HalfTile a, HalfTile b, HalfTile c) {
  return {fma_f16x2(a.x, b.x, c.x), fma_f16x2(a.y, b.y, c.y), fma_f16x2(a.z, b.z, c.z),
          fma_f16x2(a.w, b.w, c.w)};
}

// c + a b^T
DEVICE RegTile plus_product(RegTile c, HalfTile a, HalfTile b) {
  add_product(c, {a.x, a.z, a.y, a.w}, {b.x, b.y, b.z, b.w});
  return c;
}

DEVICE HalfTile plus_product(HalfTile c, HalfTile a, HalfTile b) {
  mma_m16n8k16_f16(c.x, c.z, {a.x, a.z, a.y, a.w}, {b.x, b.y});
  mma_m16n8k16_f16(c.y, c.w, {a.x, a.z, a.y, a.w}, {b.z, b.w});
  return c;
}

// Added to two sizes in FP16, this carries into the sign of any that is over the limit, or NaN.
DEVICE uint32_t headroom(float limit) { return 0x7fff7fffu - cvt_f16x2(limit, limit); }

DEVICE uint32_t overflows(uint32_t sizes, uint32_t headroom) {
  return (sizes + headroom) & 0x80008000u;
}

// The factor whose inverse the iteration has found, to FP32's accuracy. With L = D W^T, which is
// off by what is left unsettled, one step of refinement gives L + L (I - W L).
DEVICE RegTile factor_from_inverse(const RegTile& tile, const SplitFragment<2>& inverse,
                                   Lane lane) {
  const SplitFragment<2> d = split<2>(tile);
  const RegTile minus_l = subtract_product({}, NegatedA<2>(d), inverse);
  const RegTile minus_transpose = subtract_product({}, NegatedA<2>(inverse), d);
  RegTile minus_one;
#pragma unroll
  for (int e = 0; e < 8; ++e)
    minus_one.at[e / 4][e % 4] = lane.row() + e / 4 == lane.column() + e % 4 ? -1.0f : 0.0f;
  const RegTile error =
      subtract_product(minus_one, NegatedA<2>(split<2>(minus_transpose)), inverse);
  RegTile factor = subtract_product(minus_l, NegatedA<1>(split<1>(minus_l)), split<1>(error));
#pragma unroll
  for (int e = 0; e < 8; ++e)
    factor.at[e / 4][e % 4] =
        lane.row() + e / 4 < lane.column() + e % 4 ? 0.0f : -factor.at[e / 4][e % 4];
  return factor;
}

// What all of a warp's iterations have in common.
struct Newton {
  // What an iteration needs beside its tile. One warp may prepare it in shared memory for another.
  struct alignas(8) Start {
    uint32_t scales[kRegTile / 2];      // the first W, a diagonal in FP16
    uint32_t tolerances[kRegTile / 2];  // for each pair of rows

    // The tile may take a small update afterward. The iteration will refuse one that is not whole.
    DEVICE void put_scales(const RegTile& tile, bool is_whole, Lane lane) {
      const int g = lane.index / 4;
      const uint32_t own = cvt_f16x2(rsqrt_approx(g % 2 ? tile.at[0][2] : tile.at[0][0]),
                                     rsqrt_approx(g % 2 ? tile.at[1][3] : tile.at[1][1]));
      if (lane.index % 4 == g / 2) scales[g] = is_whole ? own : 0;
    }

    DEVICE void put_tolerance(float tolerated, Lane lane) {
      if (lane.index % 4 == 0) tolerances[lane.index / 4] = headroom(tolerated);
    }
  };

  // A lane's share of that.
  struct Guess {
    float2 rows;
    RegTile scales;  // of each entry: its row's times its column's
    uint32_t tolerance;

    Guess() = default;

    DEVICE Guess(const Start& start, Lane lane)
        : rows(cvt_f32x2(start.scales[lane.index / 4])),
          tolerance(start.tolerances[lane.index / 4]) {
      const uint2 pairs = reinterpret_cast<const uint2*>(start.scales)[lane.index % 4];
      const float2 near = cvt_f32x2(pairs.x), far = cvt_f32x2(pairs.y);
      const float columns[4] = {near.x, near.y, far.x, far.y};
#pragma unroll
      for (int k = 0; k < 8; ++k)
        scales.at[k / 4][k % 4] = (k / 4 ? rows.y : rows.x) * columns[k % 4];
    }
  };

  float minus_one[2];      // -I, in the first row's columns 0 and 2. The second has it in 1 and 3
  HalfTile to_g, to_rest;  // E times these is G, and E + G

  DEVICE explicit Newton(Lane lane) {
    RegTile factors, rest;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int below = lane.row() + e / 4 - lane.column() - e % 4;
      factors.at[e / 4][e % 4] = below > 0 ? -1.0f : below ? 0.0f : -0.5f;
      rest.at[e / 4][e % 4] = 1.0f + factors.at[e / 4][e % 4];
    }
    to_g = HalfTile::of(factors).pin(), to_rest = HalfTile::of(rest).pin();
#pragma unroll
    for (int i = 0; i < 2; ++i)
      minus_one[i] = pinned(lane.row() == lane.column() + 2 * i ? -1.0f : 0.0f);
  }

  DEVICE RegTile diagonal(float upper, float lower) const {
    const float near = -minus_one[0], far = -minus_one[1];
    return {{{near * upper, 0.0f, far * upper, 0.0f}, {0.0f, near * lower, 0.0f, far * lower}}};
  }

  // Returns whether `w` is the inverse. It reads both of the tile's triangles.
  DEVICE bool invert(const RegTile& tile, const Guess& guess, RegTile& w) const {
    w = diagonal(guess.rows.x, guess.rows.y);
    HalfTile transpose = HalfTile::of(w);
    RegTile first = diagonal(-1.0f, -1.0f);
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int h = k / 4, i = k % 4;
      first.at[h][i] = fmaf(tile.at[h][i], guess.scales.at[h][i], first.at[h][i]);
    }
    HalfTile e = HalfTile::of(first);
    const uint32_t is_hopeless = overflows(e.squares(), headroom(kMaxNewtonSize));
#pragma unroll
    for (int round = 1; round <= kMaxNewtonRounds; ++round) {
      // As E + G + G^T is zero, the next E is G E + (E + G + G E) G^T.
      const HalfTile g = e * to_g, product = plus_product(HalfTile{}, g, e);
      w = plus_product(w, g, transpose);
      if (round >= kMinNewtonRounds) {
        const uint32_t is_over = overflows(e.squares(), guess.tolerance) | is_hopeless;
        if (__builtin_expect(!__any_sync(kAllLanes, is_over), true)) return true;
        if (round == kMinNewtonRounds && __any_sync(kAllLanes, is_hopeless)) break;
      }
      e = plus_product(product, multiply_add(e, to_rest, product), g);
      transpose = plus_product(transpose, transpose, g);
    }
    return false;
  }
};

}  // namespace potrf
