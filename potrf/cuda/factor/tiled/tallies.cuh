// The counts that all blocks keep of an attempt: its tickets, and what has become of them.
#pragma once

#include "factor/tiled/order.cuh"
#include "factor/tiled/signals.cuh"

namespace potrf {

DEVICE uint32_t draw_ticket(const TileParams& params, int attempt) {
  const Control& control = params.workspace.control;
  const int first = first_column(params);
  return atomicAdd(first > 0 ? control.panel_tickets + first : &control.tallies[attempt].tickets,
                   1u);
}

// Up to so many of an attempt's last tasks leave their mirror tiles to the idle blocks.
DEVICE uint32_t late_mirrors(const TileParams& params, int attempt) {
  return attempt <= kHighest ? params.schedule.late_mirrors : 0;
}

DEVICE uint32_t draw_mirror(const TileParams& params, int attempt) {
  return atomicAdd(&params.workspace.control.tallies[attempt].mirrors, 1u);
}

// How many of an attempt's tasks and late mirror tiles there are to finish.
DEVICE uint32_t all_stores(const TileParams& params, int attempt) {
  const uint32_t tasks = TaskOrder<false>{params}.count();
  return tasks + min(late_mirrors(params, attempt), tasks);
}

// Waits until all the stores of an attempt that has faulted are visible.
DEVICE uint32_t await_stores(const TileParams& params, int attempt) {
  return await_flag(&params.workspace.control.tallies[attempt].finished,
                    all_stores(params, attempt));
}

// Whether this attempt's first tasks load their tiles while the one before it ends. In a batch they
// could not yet tell which matrices to redo.
DEVICE bool starts_early(const TileParams& params, int attempt) {
  return attempt == kHighest && params.attempts.first == kHigh && params.batch == 1;
}

}  // namespace potrf
