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
#pragma once

#include "factor/tiled/io.cuh"

namespace potrf {

constexpr float kMaxResidual = 18.0f;  // the rest of the 20 is for FP32's own errors

// The reasons to redo a matrix.
enum Doubts : uint32_t { kSmallPivot = 1, kLargeInverse = 2, kRowErrors = 4, kColumnErrors = 8 };

DEVICE float sum_across(float x, Lane lane, int first_distance, int end_distance) {
#pragma unroll
  for (int distance = first_distance; distance < end_distance; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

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

  // The larger of this lane's two.
  DEVICE float row() const {
    float largest = 0.0f;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float sum = sum_across(rows[h], lane, 1, 4);
      if (is_real[h]) largest = fmaxf(largest, sum * unscale[h]);
    }
    return largest;
  }

  // The largest sum in the whole warp.
  DEVICE float norm() const {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(row(), column))));
  }

  // If these are the sums of the errors in so many register tiles.
  DEVICE uint32_t doubts(float allowance, int reg_tiles) const {
    return (row() <= allowance * (kRegTile * reg_tiles) ? 0 : kRowErrors) |
           (column <= allowance * kRegTile ? 0 : kColumnErrors);
  }
};

// Rounds a solved strip as the history has it, and returns the sums of the errors.
DEVICE StripSums round_strip(Strip& solved, const TileView& view, const Scales& scales) {
  StripSums errors(view, scales);
#pragma unroll
  for (RegTile& x : solved) errors.add(x - rounded(x)), x = rounded(x);
  return errors;
}

// What each warp of a diagonal task finds.
struct Norms {
  float of_input[kWarps];
  float of_pivots[kWarps];

  DEVICE void note_input(const NormSample& sample, const TileView& view) {
    const float sum = sample.sum(view.lane);
    if (view.lane.index == 0) of_input[view.warp] = sum;
  }

  // As a word that is never zero. The whole block meets here, each warp with its register tile of L
  // on the diagonal.
  DEVICE uint32_t allowance(const RegTile& corner, const TileView& view, const Scales& scales) {
    StripSums sums(view, scales);
    sums.add(corner);
    const float norm = sums.norm();
    if (view.lane.index == 0) of_pivots[view.warp] = norm;
    __syncthreads();
    float input = 0.0f, pivots = 0.0f;
#pragma unroll
    for (int w = 0; w < kWarps; ++w)
      input = fmaxf(input, of_input[w]), pivots = fmaxf(pivots, of_pivots[w]);
    return __float_as_uint(input * rcp_approx(pivots) * (kMaxResidual * 0x1p-23f)) | 1;
  }
};

}  // namespace potrf
