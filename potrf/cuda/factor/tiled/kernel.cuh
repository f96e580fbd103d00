// The tile kernel: one launch factors a panel of tile columns, or whole matrices, left-looking.
//
// Waiting. Blocks draw tasks from a ticket counter: group by group of matrices, then column by
// column, then row by row. But a diagonal tile, which all its column waits for, is drawn straight
// after the tile to its left. A task waits only for earlier tickets, so the launch cannot deadlock
// however few blocks are resident. When the tickets run out, blocks wait for every task's
// verdict. If a matrix faulted, they all draw again in the next attempt, for those matrices alone.
#pragma once

#include "factor/tiled/plain_task.cuh"

namespace potrf {

struct TaskOrder {
  const TileParams& params;

  DEVICE uint32_t per_matrix() const {
    const int columns = params.panel.end - params.panel.first;
    return columns * (params.workspace.tiles - params.panel.first) - columns * (columns - 1) / 2;
  }

  DEVICE uint32_t count() const { return per_matrix() * params.batch; }

  DEVICE TaskPlace place(uint32_t ticket) const {
    const uint32_t first = ticket / (per_matrix() * params.schedule.group) * params.schedule.group;
    const uint32_t size = min(uint32_t(params.schedule.group), uint32_t(params.batch) - first);
    ticket -= first * per_matrix();
    int tile = ticket / size, column = params.panel.first;
    const int matrix = first + ticket % size;
    if (tile-- == 0) return {matrix, column, column};
    for (int run = params.workspace.tiles - column; tile >= run; ++column) tile -= run--;
    if (tile == 0 || column + 1 == params.panel.end) return {matrix, column + tile + 1, column};
    return {matrix, column + tile, column + (tile == 1)};
  }
};

// Asks L2 for the tile that some block will load about half a task after this one has ended.
// The first warp is drawing a ticket and the last is raising a flag, so those between do it.
DEVICE void prefetch_tile(const TileParams& params, uint32_t ticket) {
  const TaskOrder order{params};
  const uint32_t line = fresh_thread_index() - 32, ahead = ticket + gridDim.x * 3 / 2;
  if (line >= kTile || ahead >= order.count()) return;
  prefetch_line(operands_of(params), params.n, order.place(ahead), line);
}

DEVICE uint32_t draw_ticket(const TileParams& params, int attempt) {
  const Control& control = params.workspace.control;
  const int first = params.panel.first;
  return atomicAdd(first > 0 ? control.panel_tickets + first : &control.tallies[attempt].tickets,
                   1u);
}

// Draws and runs tasks until there are none. Returns how many this block drew.
template <class Precision>
DEVICE uint32_t run_attempt(const TileParams& params, int attempt, TileShared& shared,
                            Broadcaster& broadcast) {
  const Control& control = params.workspace.control;
  const TaskOrder order{params};
  uint32_t drawn = 0;
  for (uint32_t ticket = 0; ticket + 1 < order.count() || drawn == 0; ++drawn) {
    ticket = broadcast([&] { return draw_ticket(params, attempt); });
    if (ticket >= order.count()) break;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const TileView view(operands_of(params), params.n, matrix, row, column);
    Task<Precision> task{params, shared, broadcast, attempt, matrix, row, column, view};
    // At the start all blocks would load at once. The first column gets the memory bus to itself.
    if (params.schedule.polls_data && attempt == params.attempts.base && drawn == 0 &&
        column > params.panel.first)
      broadcast([&] {
        return await_flag(&task.flags(params.panel.first).triangle_open, stamp(attempt) + 1);
      });

    if constexpr (!kIsHigh<Precision>) {
      if (attempt > params.attempts.base &&
          !broadcast([&] { return ld_acquire(control.faults[attempt - 1] + matrix); }))
        continue;
      if (attempt == kPlain) run_plain(task);
      if (attempt == kAbandoned) {
        view.fill(view.top, view.left, not_a_number());
        view.fill(view.left, view.top, not_a_number());
      }
      __syncwarp();
      if (attempt != kHighest) continue;
    }
    row == column ? task.run_on_diagonal() : task.run_below_diagonal();
    if (params.schedule.prefetch && attempt == params.attempts.base) prefetch_tile(params, ticket);
    __syncwarp();  // shows the compiler that the lanes go round together
  }
  return drawn;
}

// Whether any matrix faulted in this attempt. If so, returns only when the attempt's last store is
// visible, since the next attempt writes to the same places.
DEVICE bool must_retry(const TileParams& params, int attempt, uint32_t drawn,
                       Broadcaster& broadcast) {
  Tally& tally = params.workspace.control.tallies[attempt];
  __syncthreads();
  return broadcast([&] {
    uint32_t verdicts = atomicAdd(&tally.verdicts, drawn) + drawn;
    while (verdicts % kFaulted < TaskOrder{params}.count()) verdicts = ld_acquire(&tally.verdicts);
    if (verdicts < kFaulted) return false;
    __threadfence();
    atomicAdd(&tally.finished, drawn);
    await_flag(&tally.finished, TaskOrder{params}.count());
    return true;
  });
}

// `First` is the precision of the launch's first attempt. A kernel that makes no other, at `high`,
// needs few enough registers for two blocks to share a multiprocessor.
template <class First, bool kRetries, int kBlocksPerSm>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    tile_kernel(const __grid_constant__ TileParams params) {
  auto& shared = *reinterpret_cast<TileShared*>(pinned_shared_memory());
  Broadcaster broadcast{shared.agreed};
  clear(params.next_control);

  int attempt = params.attempts.first;
  if constexpr (kIsHigh<First>) {
    const uint32_t drawn = run_attempt<First>(params, kHigh, shared, broadcast);
    if (!kRetries || params.attempts.last == kHigh || !must_retry(params, kHigh, drawn, broadcast))
      return;
    ++attempt;
  } else if (attempt > params.attempts.base) {
    const Tally& earlier = params.workspace.control.tallies[attempt - 1];
    if (broadcast([&] { return ld_acquire(&earlier.verdicts); }) < kFaulted) return;
  }
  if constexpr (kRetries) {
#pragma unroll 1
    for (;; ++attempt) {
      const uint32_t drawn = run_attempt<Highest>(params, attempt, shared, broadcast);
      if (attempt == params.attempts.last || !must_retry(params, attempt, drawn, broadcast)) return;
    }
  }
}

}  // namespace potrf
