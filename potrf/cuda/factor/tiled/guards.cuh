// The guards of `high` for a call that must keep the residual under 20 n eps ||A||.
//
// `high` rounds each solved register tile X to FP16, and the rounded tile is both what it subtracts
// and what it stores. So a rounding error E spoils one register tile of the residual, and no other:
// that is E D^T, where D is the register tile of L on the diagonal above X.
//
// The guards measure E. Call the largest absolute row or column sum of D its norm. The *allowance*
// of a column of tiles is kMaxResidual eps ||A|| over the largest such norm in it. If the mean of
// |E| is within the allowance along each row of a strip, and down each column of a register tile,
// then no column of the residual sums to more than kMaxResidual n eps ||A||.
//
// Newton's iteration spoils the register tile on the diagonal, and no other. That part of the
// residual is worked out, and held to kMaxUnsettled n eps ||A||.
#pragma once

#include "core/newton.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

// The rest of the 20 is for FP32's own errors.
constexpr float kMaxResidual = 17.5f, kMaxUnsettled = 0.5f;

// The reasons to redo a matrix.
enum Doubts : uint32_t {
  kSmallPivot = 1,
  kLargeInverse = 2,
  kRowErrors = 4,
  kColumnErrors = 8,
  kUnsettled = 16,
  kExactStart = 32,  // at `highest`; on its own it only calls for the probe
  kLargeEntry = 64,
  kUnderflow = 128  // at `highest`, in some part; the whole matrix may still be sound
};

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE NormSample(const TileView& view, bool wanted) {
    const int row = view.n - 1 - view.warp, last = row - view.lane.index;
    const Operands matrix{view.input, nullptr};
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && 32 * i <= last ? matrix.a(row, last - 32 * i, view.n) : 0.0f;
  }

  DEVICE float sum(Lane lane) const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return fminf(sum_across(sum, lane, 1, 32), kMaxFloat);
  }
};

// Absolute sums over some register tiles of a strip, with the rows' scales undone.
struct StripSums {
  Lane lane;
  bool is_real[2];  // a row past n may hold anything
  float unscale[2];
  float rows[2] = {};
  float column = 0.0f;  // the largest that this lane has seen, of one register tile's column

  DEVICE StripSums(const TileView& view, const Scales& scales) : lane(view.lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      is_real[h] = view.row() + h < view.n;
      unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
    }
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
      if (is_real[h]) columns[i] = fmaf(fabsf(x.at[h][i]), unscale[h], columns[i]);
    }
    const float half = share(share(columns[0], columns[1], 4), share(columns[2], columns[3], 4), 8);
    column = fmaxf(column, sum_across(half, lane, 16, 32));
  }

  DEVICE float row(int h) const {
    const float sum = sum_across(rows[h], lane, 1, 4);
    return is_real[h] ? sum * unscale[h] : 0.0f;
  }

  // The larger of this lane's two.
  DEVICE float row() const { return fmaxf(row(0), row(1)); }

  // The largest sum in the whole warp.
  DEVICE float norm() const {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(row(), column))));
  }
};

// Sums of rounding errors: along a row of so many register tiles, and down a column of one.
struct Errors {
  float row, column;
  int reg_tiles;

  DEVICE uint32_t doubts(float allowance) const {
    return (row <= allowance * (kRegTile * reg_tiles) ? 0 : kRowErrors) |
           (column <= allowance * kRegTile ? 0 : kColumnErrors);
  }
};

// Rounds a solved strip as the history has it.
DEVICE Errors round_strip(Strip& solved, const TileView& view, const Scales& scales) {
  StripSums errors(view, scales);
#pragma unroll
  for (RegTile& x : solved) errors.add(x - rounded(x)), x = rounded(x);
  return {errors.row(), errors.column, kSteps};
}

// The tolerance at which Newton's iteration should stay within its limit, in this lane's rows.
// `norm` is a lower bound on ||A||.
DEVICE float newton_tolerance(float norm, const TileView& view, const Scales& scales) {
  const float scale = scales.row[view.local_row()];
  const float room =
      fmaxf(1.0f, norm * scale * scale * rcp_approx(scales.diagonal[view.local_row()]));
  return fminf(room * view.n * (kMaxUnsettled * 0x1p-23f / 8), kMaxNewtonTolerance);
}

// What one warp of a diagonal task finds. Only `high` needs more than the doubts.
struct Findings {
  uint32_t doubts = 0;         // this lane's
  RegTile corner{};            // the register tile of L on the diagonal
  RegTile unsettled{};         // the residual there, if Newton's iteration made it
  float column_errors = 0.0f;  // the largest sum in the register tiles under it

  // For one of those, whose rows are in this view. Their sums go to the half of `slot` that no
  // update reads.
  DEVICE void note_errors(const RegTile& errors, const TileView& view, const Scales& scales,
                          Slot& slot) {
    StripSums sums(view, scales);
    sums.add(errors);
    column_errors = fmaxf(column_errors, sums.column);
    reinterpret_cast<float2&>(slot.part[1][view.lane.index]) = {sums.row(0), sums.row(1)};
  }

  // Once the block has met. `slots` are those of this warp's strip.
  DEVICE Errors errors(const TileView& view, const Slot* slots) const {
    float2 rows{};
#pragma unroll
    for (int step = 0; step + 1 < kSteps; ++step) {
      if (step >= view.warp || view.warp >= view.live_strips()) continue;
      const float2 sums = reinterpret_cast<const float2&>(slots[step].part[1][view.lane.index]);
      rows.x += sums.x, rows.y += sums.y;
    }
    return {fmaxf(rows.x, rows.y), column_errors, view.warp};
  }

  // Whether the unsettled part is over its limit. Each diagonal entry is a lower bound on ||A||
  // too.
  DEVICE bool is_unsettled(float norm, const TileView& view, const Scales& scales) const {
    float columns[4];
    read_four(columns, &scales.row[view.warp * kRegTile + view.lane.column()]);
    bool is_over = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum = fmaf(fabsf(unsettled.at[h][i]), rcp_approx(columns[i]), sum);
      const float unscale = rcp_approx(scales.row[view.local_row() + h]);
      const float own = scales.diagonal[view.local_row() + h] * unscale * unscale;
      is_over |= sum_across(sum, view.lane, 1, 4) * unscale >
                 fmaxf(norm, own) * (view.n * kMaxUnsettled * 0x1p-23f);
    }
    return is_over;
  }
};

// What the warps of a diagonal task pool.
struct Norms {
  float of_input[kWarps];
  float of_pivots[kWarps];

  // Returns this warp's bound.
  DEVICE float note_input(const NormSample& sample, const TileView& view) {
    const float sum = sample.sum(view.lane);
    if (view.lane.index == 0) of_input[view.warp] = sum;
    return sum;
  }

  DEVICE float input() const {
    float largest = 0.0f;
#pragma unroll
    for (const float each : of_input) largest = fmaxf(largest, each);
    return largest;
  }

  // Adds the guards' doubts to the findings, and returns the column's allowance, which is never
  // zero. The whole block meets here.
  DEVICE float judge(Findings& found, const TileView& view, const Scales& scales,
                     const SlotTable& table) {
    StripSums sums(view, scales);
    sums.add(found.corner);
    const float norm = sums.norm();
    if (view.lane.index == 0) of_pivots[view.warp] = norm;
    __syncthreads();
    const float input = this->input();
    float pivots = 0.0f;
#pragma unroll
    for (const float each : of_pivots) pivots = fmaxf(pivots, each);
    const float allowance = __uint_as_float(
        __float_as_uint(input * rcp_approx(pivots) * (kMaxResidual * 0x1p-23f)) | 1);
    found.doubts |= found.errors(view, table[view.warp]).doubts(allowance) |
                    found.is_unsettled(input, view, scales) * kUnsettled;
    return allowance;
  }
};

}  // namespace potrf
