// POTRF of a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. Finished register tiles go to the lower triangle of a slot table, with pivot slots on its
// diagonal.
//
// Waiting. At step k, warp k factors its pivots and the warps below wait for it. They solve, and
// wait for each other's results before they update. Warp k + 1 needs only its own result, so it
// goes straight on to the next pivots.
#pragma once

#include "core/pivot.cuh"
#include "core/trsm.cuh"
#include "factor/tiled/guards.cuh"
#include "factor/tiled/mail.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

constexpr int kPivotBarrier = 1, kColumnBarrier = 2;

struct DiagonalScratch {
  PivotScratch pivot;
  float stagger[kRegTile];  // puts a row of `columns` and a row of the table on different banks
  Slot columns[kSteps];
  Slot spares[kWarps];  // for each warp's StripWriter
};

// Returns the order of the first row of this warp that faulted, or zero. `high` notes the
// register tiles left of the pivots in `shares`.
template <class Precision>
DEVICE int factor_diagonal(Strip& strip, const TileView& view, const Scales& scales, float shift,
                           SlotTable& table, DiagonalScratch& scratch,
                           const Mail<Precision, true>& mail, Shares& shares) {
  constexpr int kParts = Precision::kParts;
  const int warp = view.warp, warps = view.live_strips();
  if (warp >= warps) return 0;
  const Lane lane = view.lane;
  const PivotTile<Precision> pivots{lane, scales.diagonal + warp * kRegTile, table[warp][warp],
                                    scratch.columns[warp]};

  StripWriter writer(view, scales);
  const auto finish = [&](const RegTile& x) {
    writer.append(x, scratch.spares[warp]);
    if constexpr (kIsHigh<Precision>) shares.note(x);
  };

  RegTile x{};
#pragma unroll 1
  for (int step = 0; step < warp; ++step) {
    const RightSolver<Precision> solver(strip[0]);
    const Rounder<Precision> round(scales.turns + step * kRegTile, lane);
    bar_sync<kPivotBarrier>(warps - step);
    x = solver.solve(table[step][step], lane);
    const SplitFragment<kParts> solved = round(x);
    table[step][warp].write(solved, lane);
    if (step + 1 == warp) {
      bar_arrive<kColumnBarrier>(warps - step - 1);
      strip[0] = subtract_product(strip[1], NegatedA<kParts>(solved), solved);
      mail.send(step, solved);
      break;
    }
    bar_sync<kColumnBarrier>(warps - step - 1);
    mail.send(step, solved);
    eliminate_step(strip, solved, step, warp + 1, table, lane);
    finish(x);
  }

  if (!kIsHigh<Precision> && shift != 0.0f) pivots.shift_diagonal(strip[0], shift);
  pivots.factor(strip[0], scratch.pivot);
  bar_arrive<kPivotBarrier>(warps - warp);
  mail.send_pivot(pivots.slot);

  if (warp > 0) finish(x);
  writer.append(pivots.result(), scratch.spares[warp]);
  view.fill(view.top, view.left, (warp + 1) * kRegTile, 0.0f);
  const int own_row = view.top + warp * kRegTile + lane.index % kRegTile;
  const uint32_t faults = __ballot_sync(kAllLanes, !pivots.is_sound() && own_row < view.n);
  return faults ? view.top + warp * kRegTile + (__ffs(faults) - 1) % kRegTile + 1 : 0;
}

}  // namespace potrf
