// The guards of `high` for a call that must keep the residual under 20 n eps ||A||.
//
// `high` rounds each solved register tile X to FP16, and the rounded tile is both what it subtracts
// and what it stores. So a rounding error E spoils one register tile of the residual, and no other:
// that is E D^T, where D is the register tile of L on the diagonal above X.
//
// The guards measure E. Call the largest absolute row or column sum of D its norm. The *allowance*
// of a column of tiles is kMaxResidual eps ||A|| over the largest such norm in it. If the mean of
// |E| is within the allowance along each row of a warp tile, and down each column of a register
// tile, then no column of the residual sums to more than kMaxResidual n eps ||A||.
//
// Newton's iteration spoils the register tile on the diagonal, and no other. That part of the
// residual is worked out, and held to kMaxUnsettled n eps ||A||.
#pragma once

#include "factor/guards/pivots.cuh"

namespace potrf {

// The rest of the 20 is for FP32's own errors.
constexpr float kMaxResidual = 17.5f, kMaxUnsettled = 0.5f;

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE explicit NormSample(const TileView& view, bool wanted = true) {
    const int row = view.matrix.n - 1 - view.warp, last = row - view.lane.index;
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && 32 * i <= last ? view.matrix.a(row, last - 32 * i) : 0.0f;
  }

  DEVICE float sum(Lane lane) const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return fminf(sum_across(sum, lane, 1, 32), kMaxFloat);
  }
};

// Absolute sums over some register tiles of a warp tile, with the rows' scales undone. Rows past n
// must be zeros, as they are left of the diagonal.
struct WarpTileSums {
  Lane lane;
  float unscale[2];
  float rows[2] = {};
  float column = 0.0f;  // the largest that this lane has seen, of one register tile's column

  DEVICE WarpTileSums(const TileView& view, const Scales& scales) : lane(view.lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
  }

  // Of two columns, one lane of a pair goes on to sum the first, and the other the second.
  DEVICE float share(float first, float second, int distance) const {
    const bool odd = lane.index & distance;
    return (odd ? second : first) +
           __shfl_sync(kAllLanes, odd ? first : second, lane.index ^ distance);
  }

  DEVICE void add(const RegTile& x) {
    float columns[4] = {};
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int h = e / 4, i = e % 4;
      rows[h] += fabsf(x.at[h][i]);
      columns[i] = fmaf(fabsf(x.at[h][i]), unscale[h], columns[i]);
    }
    const float half = share(share(columns[0], columns[1], 4), share(columns[2], columns[3], 4), 8);
    column = fmaxf(column, sum_across(half, lane, 16, 32));
  }

  DEVICE float row(int h) const { return sum_across(rows[h], lane, 1, 4) * unscale[h]; }

  // The larger of this lane's two.
  DEVICE float row() const { return fmaxf(row(0), row(1)); }

  // The largest sum in the whole warp.
  DEVICE float norm() const {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(row(), column))));
  }
};

// The rounding errors of a warp tile's register tiles left of the diagonal.
struct RoundingErrors : WarpTileSums {
  using WarpTileSums::WarpTileSums;

  // Returns the register tile as packed L has it.
  DEVICE RegTile round(const RegTile& x) { return add(x - rounded(x)), rounded(x); }

  DEVICE uint32_t failures(float allowance, int reg_tiles) const {
    return (row() <= allowance * (kRegTile * reg_tiles) ? 0 : kRowErrors) |
           (column <= allowance * kRegTile ? 0 : kColumnErrors);
  }
};

// Sets the tolerance at which Newton's iteration should stay within its limit, in this warp's rows.
// `norm` is a lower bound on ||A||, or huge if the residual has no limit.
template <class Precision>
DEVICE void put_tolerance(const DiagonalWarp<Precision>& own, float norm, const Scales& scales) {
  const TileView& view = own.view;
  const float scale = scales.row[view.local_row()];
  const float room =
      fmaxf(1.0f, norm * scale * scale * rcp_approx(scales.diagonal[view.local_row()]));
  const float tolerance = room * view.matrix.n * (kMaxUnsettled * 0x1p-23f / 8);
  own.scratch.starts[view.warp].put_tolerance(fminf(tolerance, kMaxNewtonTolerance), view.lane);
}

// Whether the residual of a corner is over its limit. Each diagonal entry is a lower bound on ||A||
// too.
DEVICE bool is_unsettled(const RegTile& corner, const RegTile& factor, float norm,
                         const TileView& view, const Scales& scales) {
  const RegTile residual =
      subtract_product(corner, NegatedA<2>(split<2>(factor)), split<2>(factor));
  float columns[4];
  read_four(columns, &scales.row[view.warp_tile_top() + view.lane.column()]);
  bool is_over = false;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = fmaf(fabsf(residual.at[h][i]), rcp_approx(columns[i]), sum);
    const float unscale = rcp_approx(scales.row[view.local_row() + h]);
    const float own = scales.diagonal[view.local_row() + h] * unscale * unscale;
    is_over |= sum_across(sum, view.lane, 1, 4) * unscale >
               fmaxf(norm, own) * (view.matrix.n * kMaxUnsettled * 0x1p-23f);
  }
  return is_over;
}

// The largest of a number that each warp gives. It may be read once the consumers have met.
struct LargestOfWarps {
  alignas(16) float of_warp[kWarps];

  DEVICE void give(float x, ThreadCoord coord) {
    if (coord.lane.index == 0) of_warp[coord.warp] = x;
  }

  DEVICE float get() const {
    float largest = 0.0f;
#pragma unroll
    for (const float each : of_warp) largest = fmaxf(largest, each);
    return largest;
  }
};

// What the warps of a diagonal task pool.
struct Norms {
  LargestOfWarps input, pivots;

  // The column's allowance, which is never zero, from each warp's corner of L. The consumers meet.
  DEVICE float allowance(RegTile factor, const TileView& view, const Scales& scales) {
#pragma unroll
    for (int e = 0; e < 8; ++e)
      if (view.row() + e / 4 >= view.matrix.n) factor.at[e / 4][e % 4] = 0.0f;
    WarpTileSums sums(view, scales);
    sums.add(factor);
    pivots.give(sums.norm(), view);
    meet_consumers();
    const float found = input.get() * rcp_approx(pivots.get()) * (kMaxResidual * 0x1p-23f);
    return __uint_as_float(__float_as_uint(found) | 1);
  }
};

// This lane's guard failures in a live warp's corner at `high`, as it was updated and as it is
// factored.
template <bool kGuardsResidual>
DEVICE uint32_t corner_failures(const DiagonalWarp<High>& own, const RegTile& corner,
                                const RegTile& factor, const Scales& scales, const Norms& norms) {
  const bool is_over = kGuardsResidual && own.has_settled() &&
                       is_unsettled(corner, factor, norms.input.get(), own.view, scales);
  return pivot_failures(own, factor, scales) | is_over * kUnsettled;
}

}  // namespace potrf
