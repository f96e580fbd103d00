// Substitution in plain FP32, for any triangular matrix T: nothing of T is scaled or inverted.
//
// Layout. A group of lanes shares each right-hand side, and lane q of the group holds entries 4 q
// to 4 q + 3. T is read in quads of 4 x 4 entries.
//
// Waiting. The lanes take turns: each finishes its four entries and passes them on. The whole warp
// makes the call.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// An entry of T's diagonal, as its reciprocal to twice FP32's precision. A quotient then takes two
// instructions, and one that FP32 can hold exactly comes out exactly.
struct alignas(8) Divisor {
  float high, low;

  DEVICE static Divisor of(float entry) {
    const float high = 1.0f / entry, low = fmaf(-entry, high, 1.0f) * high;
    return {high, fabsf(low) <= kMaxFloat ? low : 0.0f};
  }

  DEVICE float divide(float x) const { return fmaf(x, high, x * low); }
};

struct Quad {
  float at[4][4];

  DEVICE Quad transposed() const {
    Quad other;
#pragma unroll
    for (int e = 0; e < 16; ++e) other.at[e / 4][e % 4] = at[e % 4][e / 4];
    return other;
  }
};

// A square of T in shared memory, in which the lanes read a column of quads on different banks.
template <int kOrder>
struct QuadMatrix {
  float4 rows[kOrder / 4][4][kOrder / 4 + 1];  // by quad's column, row within it, and quad's row

  DEVICE void put(const RegTile& tile, int top, int left, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int r = top + lane.row() + h;
      const float* x = tile.at[h];
      rows[(left + lane.column()) / 4][r % 4][r / 4] = {x[0], x[1], x[2], x[3]};
    }
  }

  DEVICE Quad operator()(int row, int column) const {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) unpack(quad.at[i], rows[column][i][row]);
    return quad;
  }
};

// The i-th of `count` things, in the order in which a solve takes them.
template <bool kUpper>
DEVICE int in_order(int i, int count) {
  return kUpper ? count - 1 - i : i;
}

// Finishes a lane's four entries, from which all earlier ones have been taken.
template <bool kUpper>
DEVICE void substitute_in_quad(float (&x)[4], const Quad& quad, const Divisor (&divisors)[4]) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int i = in_order<kUpper>(k, 4);
    x[i] = divisors[i].divide(x[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      if (kUpper ? j < i : j > i) x[j] = fmaf(-x[i], quad.at[j][i], x[j]);
  }
}

// Turns kCount right-hand sides into their solutions, as lane q of a group of kLanes. T has `turns`
// quads on a side, which quad_at(row, column) reads, and its diagonal is in `diagonal`. The quads'
// own diagonals and T's other triangle may hold anything.
template <bool kUpper, int kLanes, int kCount, class QuadAt>
DEVICE void substitute(float (&x)[kCount][4], int q, int turns, const Divisor* diagonal,
                       const QuadAt& quad_at) {
  const Quad own = quad_at(q, q);
  const Divisor divisors[4] = {diagonal[4 * q], diagonal[4 * q + 1], diagonal[4 * q + 2],
                               diagonal[4 * q + 3]};
#pragma unroll(kLanes <= 4 ? 3 : 1)
  for (int done = 0; done + 1 < turns; ++done) {
    const int turn = in_order<kUpper>(done, turns);
    const Quad beside = quad_at(q, turn);
#pragma unroll
    for (auto& rest : x) {
      float finished[4] = {rest[0], rest[1], rest[2], rest[3]};
      substitute_in_quad<kUpper>(finished, own, divisors);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = in_order<kUpper>(k, 4);
        const float passed = __shfl_sync(kAllLanes, finished[i], turn, kLanes);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (kUpper ? q < turn : q > turn) rest[j] = fmaf(-passed, beside.at[j][i], rest[j]);
      }
    }
  }
#pragma unroll
  for (auto& rest : x) substitute_in_quad<kUpper>(rest, own, divisors);
}

}  // namespace potrf
