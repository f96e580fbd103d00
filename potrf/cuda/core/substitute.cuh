// Substitution by plain FMAs, for any triangular matrix T: nothing of T is scaled or inverted.
//
// Layout. A group of lanes shares each right-hand side, and lane q of the group holds entries 4 q
// to 4 q + 3. T is read in quads of 4 x 4 entries.
//
// Waiting. The lanes take turns: each finishes its four entries and passes them on. The whole warp
// makes the call.
#pragma once

#include "core/divisor.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

struct Quad {
  Real at[4][4];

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
  // By quad's column, row within it, quad's row, and column within it.
  alignas(16) Real rows[kOrder / 4][4][kOrder / 4 + 1][4];

  DEVICE void put(const RegTile& tile, int top, int left, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int r = top + lane.row() + h;
      const Real* x = tile.at[h];
      write_four(rows[(left + lane.column()) / 4][r % 4][r / 4], {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE RegTile get(int top, int left, Lane lane) const {
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int r = top + lane.row() + h;
      read_four(tile.at[h], rows[(left + lane.column()) / 4][r % 4][r / 4]);
    }
    return tile;
  }

  DEVICE Real* four(int r, int c) { return rows[c / 4][r % 4][r / 4]; }
  DEVICE Real at(int r, int c) const { return rows[c / 4][r % 4][r / 4][c % 4]; }

  DEVICE Quad operator()(int row, int column) const {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) read_four(quad.at[i], rows[column][i][row]);
    return quad;
  }
};

// The i-th of `count` things, in the order in which a solve takes them.
template <bool kUpper>
DEVICE int in_order(int i, int count) {
  return kUpper ? count - 1 - i : i;
}

// Finishes a lane's four entries, from which all earlier ones have been taken.
template <bool kUpper, bool kScales>
DEVICE void substitute_in_quad(Real (&x)[4], const Quad& quad, const Divisor<Real> (&divisors)[4]) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int i = in_order<kUpper>(k, 4);
    x[i] = divisors[i].template divide<kScales>(x[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      if (kUpper ? j < i : j > i) x[j] = fma(-x[i], quad.at[j][i], x[j]);
  }
}

// A lane's place in a group of kLanes neighbours.
template <int kLanes>
struct Neighbours {
  static constexpr int kSize = kLanes;

  int q;

  DEVICE Real from(int other, Real x) const { return __shfl_sync(kAllLanes, x, other, kLanes); }
};

// Turns kCount right-hand sides into their solutions. T has `turns` quads on a side, which
// quad_at(row, column) reads, and its diagonal is in `diagonal`. The quads' own diagonals and T's
// other triangle may hold anything.
template <bool kUpper, bool kScales, int kCount, class Group, class QuadAt>
DEVICE void substitute(Real (&x)[kCount][4], Group group, int turns, const Divisor<Real>* diagonal,
                       const QuadAt& quad_at) {
  const int q = group.q;
  const Quad own = quad_at(q, q);
  const Divisor<Real> divisors[4] = {diagonal[4 * q], diagonal[4 * q + 1], diagonal[4 * q + 2],
                                     diagonal[4 * q + 3]};
#pragma unroll(Group::kSize <= 4 ? 3 : 1)
  for (int done = 0; done + 1 < turns; ++done) {
    const int turn = in_order<kUpper>(done, turns);
    const Quad beside = quad_at(q, turn);
#pragma unroll
    for (auto& rest : x) {
      Real finished[4] = {rest[0], rest[1], rest[2], rest[3]};
      substitute_in_quad<kUpper, kScales>(finished, own, divisors);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = in_order<kUpper>(k, 4);
        const Real passed = group.from(turn, finished[i]);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (kUpper ? q < turn : q > turn) rest[j] = fma(-passed, beside.at[j][i], rest[j]);
      }
    }
  }
#pragma unroll
  for (auto& rest : x) substitute_in_quad<kUpper, kScales>(rest, own, divisors);
}

// The same for a diagonal of any size.
template <bool kUpper, int kCount, class Group, class QuadAt>
DEVICE void substitute_in_any_range(Real (&x)[kCount][4], Group group, int turns,
                                    const Divisor<Real>* diagonal, const QuadAt& quad_at) {
  bool is_scaled = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) is_scaled |= diagonal[4 * group.q + i].scale != 1;
  __any_sync(kAllLanes, is_scaled) ? substitute<kUpper, true>(x, group, turns, diagonal, quad_at)
                                   : substitute<kUpper, false>(x, group, turns, diagonal, quad_at);
}

}  // namespace potrf
