// The end of a task under the diagonal: TRSM against its column's triangle, as that is handed off.
#pragma once

#include "factor/tile_kernel/task.cuh"
#include "factor/tiled/panels.cuh"

namespace potrf {

// `packed` is made before the updates, and so off the critical path.
template <class Traits, class Precision>
DEVICE void finish_under_diagonal(const TileTask<Traits>& task, WarpTile* warp_tiles,
                                  const PackedWriter<Precision>& packed) {
  const TileView& view = task.view;
  WarpTile& warp_tile = warp_tiles[0];
  // At `highest` the solve needs the registers of a wide task's right tile.
  constexpr int kParked = Traits::kTiles > 1 && !kIsHigh<Precision> ? kSteps - 1 : 0;
  SharedFragment* const parked = task.area().own.parked + view.warp * kParked;
  if (kParked > 0) task.await_step(0);
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    parked[b - 1].write_tile(warp_tiles[Traits::kTiles - 1][b], view.lane);
  RowProducts estimate{view, task.estimates()};
  const auto await_step = [&](int step) {
    task.await_step(step);
    if (step == 1 && task.guards_condition()) estimate.begin();
    if (step == kSteps - 1 && task.guards_condition()) estimate.ask_for_y();
    if (step > 0) return;
    task.mark(kFirstStep);
    // From here on it waits for little, so the producer may draw the next task.
    if (!task.work.is_wide) task.ports.assignments.pop();
  };
  solve_warp_tile(warp_tile, task.area().own.triangle, view.lane, await_step,
                  [&](int step, const auto& x) { packed.store(step, x); });
  task.mark(kSolved);
  if (task.guards_condition()) estimate.prepare_for_flag();
  task.publish();
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    warp_tiles[Traits::kTiles - 1][b] = parked[b - 1].read_tile(view.lane);
  task.release_area();
  if (task.guards_condition()) estimate.add(warp_tile, task.spare());

  RoundingErrors errors(view, task.scales);
#pragma unroll
  for (RegTile& x : warp_tile) x = task.round(x, errors);
  uint32_t allowance = task.kGuardsResidual ? ld_relaxed(task.allowance()) : 0;
  task.writer().store(warp_tile);
  if (Traits::kTakesPanels && task.place.row >= task.params.panel.end)
    store_gemm_operand(typename Traits::GemmFormat{}, warp_tile, task.params, task.place.matrix,
                       view);

  if (task.is_strict()) task.report(task.underflow_guard().under_diagonal(warp_tile));
  if (task.kGuardsResidual) {
    while (!__any_sync(kAllLanes, allowance)) allowance = ld_relaxed(task.allowance());
    task.report(errors.failures(__uint_as_float(__reduce_max_sync(kAllLanes, allowance)), kSteps));
  }
}

}  // namespace potrf
