// The tile kernel's part in factor/condition.cuh.
//
// Layout. Each row of tiles has its entries of y in the workspace, and the sums of its products
// with y so far.
//
// Waiting. A diagonal task's warps each solve for a step of y when they have ended their steps of
// POTRF, one after another. They hand y off to the tasks under them. Each of those adds to its
// row's sums, and hands them off to the next task in the row. It writes their sentinels before it
// raises the row's flag, and the sums only afterward, so the flag never waits for y.
#pragma once

#include "factor/guards/pivots.cuh"

namespace potrf {

constexpr int kSampleSegments = sizeof(TileSamples) / kSegmentBytes;

// A warp's copy of a tile's samples, on its way from another block.
struct PolledSamples {
  uint4 words[kSampleSegments] = {};

  DEVICE void ask(const TileSamples& from, Lane lane) {
#pragma unroll
    for (int s = 0; s < kSampleSegments; ++s)
      ld_relaxed_if(true, words[s], reinterpret_cast<const uint4*>(&from) + 32 * s + lane.index);
  }

  // Call after `ask`.
  DEVICE void take(TileSamples& to, const TileSamples& from, Lane lane) {
    while (any_sentinel(words)) ask(from, lane);
#pragma unroll
    for (int s = 0; s < kSampleSegments; ++s)
      reinterpret_cast<uint4*>(&to)[32 * s + lane.index] = words[s];
    __syncwarp();
  }
};

// One warp's part under the diagonal. Call its methods in their order, once the hand-off has begun.
struct RowProducts {
  const TileView& view;
  RowEstimate* rows;
  const int column = view.left / kTile;
  uint4 earlier[1] = {};  // the sums of a pair of lanes
  PolledSamples polled;

  DEVICE Samples& sums(int to_column) const {
    return rows[view.top / kTile].sums[to_column & 1][view.warp];
  }

  DEVICE void ask_for_earlier() {
    const uint2* const pair = sums(column - 1).of_lane + (view.lane.index % Samples::kLanes & ~1);
    ld_relaxed_if(column > 0, earlier[0], pair);
  }

  DEVICE void begin() {
    sums(column).send({kSentinel, kSentinel}, view.lane);
    ask_for_earlier();
  }

  DEVICE void ask_for_y() { polled.ask(rows[column].y, view.lane); }

  // The next task reuses the earlier sums' place once the row's flag has risen.
  DEVICE void prepare_for_flag() {
    while (any_sentinel(earlier)) ask_for_earlier();
  }

  DEVICE void add(const WarpTile& solved, SharedFragment& spare) {
    auto& y = reinterpret_cast<TileSamples&>(spare);
    polled.take(y, rows[column].y, view.lane);
    const auto [a, b, c, d] = earlier[0];
    RegTile sum = widen(view.lane.index % 2 ? uint2{c, d} : uint2{a, b});
#pragma unroll
    for (int s = 0; s < kSteps; ++s)
      sum = plus_product(sum, y[s].read(view.lane), round_to_halves(solved[s]));
    sums(column).send(halves_of(sum), view.lane);
    __syncwarp();
  }
};

// One live warp's part on the diagonal. `samples` has the row's sums, which turn into y.
//
// A follower takes the step before its own, and the pivot warp the last. But the first follower
// would slow the pivot warp, whose scheduler it shares, and so leaves its step to the next warp.
struct DiagonalEstimate {
  const DiagonalWarp<Highest>& own;
  const Scales& scales;
  RowEstimate& row;
  TileSamples& samples;
  const TileView& view = own.view;
  const Lane lane = view.lane;

  // The warp that needs the sums, and so must first wait for the row's flag.
  DEVICE static int first_warp(int live_warps) { return live_warps > 2 ? 2 : 0; }

  DEVICE void take_sums() const {
    const TileSamples& sums = row.sums[view.left / kTile - 1 & 1];
    PolledSamples polled;
    if (view.left > 0) polled.ask(sums, lane);
    polled.take(samples, sums, lane);
  }

  // Returns whether y is too large.
  DEVICE bool solve(int step) const {
    const PivotInverse inverse(own.pivots(step));
    RegTile sum = widen(samples[step].read(lane));
#pragma unroll
    for (int s = 0; s + 1 < kSteps; ++s)
      if (s < step)
        sum = plus_product(sum, samples[s].read(lane),
                           own.triangle.under(s, step).part[0][lane.index]);
    uint2 y;
    EstimateStep rows{view.top + step * kRegTile, view.matrix.n, lane};
    read_four(rows.diagonal, scales.diagonal + step * kRegTile + lane.column());
    const bool grows = rows.solve(sum, inverse, y);
    __syncwarp();
    samples[step].write(y, lane), row.y[step].send(y, lane, own.is_published);
    __syncwarp();
    return grows;
  }

  // Returns its guard failures.
  DEVICE uint32_t run() const {
    if (view.warp == 1) return 0;
    const int last = (view.warp ? view.warp : own.warps) - 1;
    const bool is_first = view.warp == first_warp(own.warps);
    is_first ? take_sums() : barrier_sync(kEstimateBarriers + last - 1, 2);
    bool grows = false;
#pragma unroll 1
    for (int step = is_first ? 0 : last; step <= last; ++step) grows |= solve(step);
    if (view.warp > 0) barrier_arrive(kEstimateBarriers + last, 2);
    return grows ? kLargeEstimate : 0;
  }
};

}  // namespace potrf
