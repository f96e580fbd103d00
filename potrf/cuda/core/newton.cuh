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

// What all of a warp's iterations have in common.
struct Newton {
  // The first W: a diagonal, in numbers that FP16 holds. A tile may take a small update after it.
  struct Guess {
    float rows[2];
    RegTile scales;  // of each entry: its row's times its column's

    // The iteration will refuse a tile that is not whole.
    DEVICE Guess(const RegTile& tile, bool is_whole, Lane lane) {
      const int g = lane.index / 4, q = lane.index % 4;
      const uint32_t own = cvt_f16x2(rsqrt_approx(g % 2 ? tile.at[0][2] : tile.at[0][0]),
                                     rsqrt_approx(g % 2 ? tile.at[1][3] : tile.at[1][1]));
      const auto fill = [&](float* pair, int from) {
        const float2 both = cvt_f32x2(__shfl_sync(kAllLanes, is_whole ? own : 0, from));
        pair[0] = both.x, pair[1] = both.y;
      };
      float columns[4];
      fill(rows, 4 * g + g / 2), fill(columns, 9 * q), fill(columns + 2, 9 * q + 4);
#pragma unroll
      for (int k = 0; k < 8; ++k) scales.at[k / 4][k % 4] = made_now(rows[k / 4] * columns[k % 4]);
    }
  };

  float minus_one[2];      // -I, in the first row's columns 0 and 2. The second has it in 1 and 3
  HalfTile to_g, to_rest;  // E times these is G, and E + G
  uint32_t tolerance;

  Newton() = default;

  DEVICE Newton(Lane lane, float tolerated) : tolerance(pinned(headroom(tolerated))) {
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

  // Whether it has found the inverse, which is then the last W that it has offered. An offer comes
  // before its test, and so hides that. It reads both of the tile's triangles.
  template <class Offer>
  DEVICE bool invert(const RegTile& tile, const Guess& guess, Offer offer) const {
    RegTile w = diagonal(guess.rows[0], guess.rows[1]);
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
        offer(w);
        if (!__any_sync(kAllLanes, overflows(e.squares(), tolerance) | is_hopeless)) return true;
        if (round == kMinNewtonRounds && __any_sync(kAllLanes, is_hopeless)) break;
      }
      e = plus_product(product, multiply_add(e, to_rest, product), g);
      transpose = plus_product(transpose, transpose, g);
    }
    return false;
  }
};

}  // namespace potrf
