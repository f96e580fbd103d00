// A task of the tile kernel in the attempt kPlain; see factor/plain.cuh.
//
// Waiting. As any task's, but by flags alone: the output is its history and its mail. No task but
// a matrix's first writes before it has waited, so that one may still keep kHighest's factor.
#pragma once

#include "factor/plain.cuh"
#include "factor/probe.cuh"
#include "factor/tiled/task.cuh"

namespace potrf {

// Whether kHighest's factor stands after all. If so, this attempt is called off.
DEVICE bool passes_probe(Task<Highest>& task) {
  static_assert(Probe::kRowBytes * kMaxProbedOrder <= sizeof(TileShared::slabs));
  const TileView& view = task.view;
  const float shift = task.params.attempts.margins.shift;
  const Probe probe{{view.input, view.output}, view.n, shift, view.warp, kWarps, view.lane};
  uint32_t* const doubts = Faults{task.params.workspace, kHighest, task.matrix}.word();
  if (task.broadcast([&] { return ld_acquire(doubts); }) != kExactStart || probe.grows())
    return false;
  if (view.thread == 0) st_relaxed(doubts, 0);
  if (view.warp == 0) task.faults().call_off(view.lane);
  return true;
}

DEVICE void run_plain(Task<Highest>& task) {
  if (task.row == 0 && passes_probe(task)) return;
  const TileView& view = task.view;
  const PlainMatrix<4> plain{
      {view.input, view.output}, view.n, task.params.attempts.margins.shift, view.warp, kWarps};
  const Region tile{view.top, min(view.top + kTile, view.n), view.left,
                    min(view.left + kTile, view.n)};
  const uint32_t zero = stamp(kPlain);
  // After a fault only the flags matter, and they must still rise in their order.
  const bool is_moot = task.broadcast([&] { return ld_acquire(task.faults().word()); });

  for (int done = 0; done < task.column;) {
    task.await({zero + done + 1, 0});
    if (task.seen.columns == zero + kCalledOff) return;
    const int next = min(int(task.seen.columns - zero), task.column);
    if (!is_moot) plain.subtract(tile, done * kTile, next * kTile);
    done = next;
  }
  const bool is_diagonal = task.row == task.column;
  if (!is_diagonal) task.await_mailbox();
  if (task.seen.mailbox == zero + kCalledOff) return;
  const int order = is_moot ? 0 : plain.finish(tile);
  if (order && view.thread == 0) task.faults().report_breakdown(order);
  RowFlags& flags = task.flags(task.row);
  __syncthreads();
  is_diagonal ? raise_flag(&flags.triangle_open, zero + 1)
              : raise_flag(&flags.columns, zero + task.column + 1);
}

}  // namespace potrf
