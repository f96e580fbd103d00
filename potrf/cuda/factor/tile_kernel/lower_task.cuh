// The end of a task under the diagonal: TRSM against its column's triangle, as that is handed off.
#pragma once

#include "factor/tile_kernel/task.cuh"
#include "factor/tiled/panels.cuh"

namespace potrf {

// `packed` is made before the updates, and so off the critical path.
template <class Traits, class Precision>
DEVICE void finish_under_diagonal(const TileTask<Traits>& task, Strip* strips,
                                  const PackedWriter<Precision>& packed) {
  const TileView& view = task.view;
  Strip& strip = strips[0];
  // At `highest` the solve needs the registers of a wide task's right tile.
  constexpr int kParked = Traits::kTiles > 1 && !kIsHigh<Precision> ? kSteps - 1 : 0;
  Slot* const parked = task.area().own.parked + view.warp * kParked;
  if (kParked > 0) task.await_step(0);
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    parked[b - 1].write_tile(strips[Traits::kTiles - 1][b], view.lane);
  const auto await_step = [&](int step) {
    task.await_step(step);
    if (step > 0) return;
    task.mark(kFirstStep);
    // From here on it waits for little, so the producer may draw the next task.
    if (!task.work.is_wide) task.ports.assignments.pop();
  };
  solve_strip(strip, task.area().own.triangle, view.lane, await_step,
              [&](int step, const auto& x) { packed.store(step, x); });
  task.mark(kSolved);
  task.publish();
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    strips[Traits::kTiles - 1][b] = parked[b - 1].read_tile(view.lane);
  task.release_area();

  RoundingErrors errors(view, task.scales);
#pragma unroll
  for (RegTile& x : strip) x = task.round(x, errors);
  uint32_t allowance = task.kGuardsResidual ? ld_relaxed(task.allowance()) : 0;
  task.writer().store(strip);
  if (Traits::kTakesPanels && task.place.row >= task.params.panel.end)
    store_gemm_operand(typename Traits::GemmFormat{}, strip, task.params, task.place.matrix, view);

  if (task.guards_underflow()) task.report(task.underflow_guard().under_diagonal(strip));
  if (task.kGuardsResidual) {
    while (!__any_sync(kAllLanes, allowance)) allowance = ld_relaxed(task.allowance());
    task.report(errors.doubts(__uint_as_float(__reduce_max_sync(kAllLanes, allowance)), kSteps));
  }
}

}  // namespace potrf
