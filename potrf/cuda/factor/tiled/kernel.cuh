// The tile kernel: one launch factors a panel of tile columns, or whole matrices, left-looking.
//
// Waiting. Blocks draw tasks from a ticket counter, in the order of order.cuh. A task waits only
// for earlier tickets, so the launch cannot deadlock however few blocks are resident. When the
// tickets run out, blocks clear the last tasks' mirror tiles and wait for every task's verdict. If
// a matrix faulted, they all draw again in the next attempt, for those matrices alone.
#pragma once

#include "factor/tiled/diagonal_task.cuh"
#include "factor/tiled/lower_task.cuh"
#include "factor/tiled/plain_task.cuh"

namespace potrf {

// Asks L2 for the tile that some block will load about half a task after this one has ended.
// The first warp is drawing a ticket and the last is raising a flag, so those between do it.
DEVICE void prefetch_tile(const TileParams& params, uint32_t ticket) {
  const TaskOrder<false> order{params};
  const uint32_t line = fresh_thread_index() - 32, ahead = ticket + gridDim.x * 3 / 2;
  if (line >= kTile || ahead >= order.count()) return;
  prefetch_line(params.operands, params.n, order.place(ahead), line);
}

// Asks L2 for the first two tiles of each matrix while the first tickets are being drawn.
DEVICE void prefetch_first_column(const TileParams& params) {
  const int line = threadIdx.x - kTile, group = params.schedule.group, row = blockIdx.x / group;
  if (line >= 0 && row < 2 && first_column(params) == 0)
    prefetch_line(params.operands, params.n, {int(blockIdx.x) % group, row, 0}, line);
}

// Clears late mirror tiles, from a ticket that has been drawn until there are none. Returns how
// many.
template <bool kMayBeWide>
DEVICE uint32_t clear_late_mirrors(const TileParams& params, int attempt, uint32_t ticket,
                                   Broadcaster& broadcast) {
  const TaskOrder<kMayBeWide> order{params};
  uint32_t cleared = 0;
#pragma unroll 1
  for (; ticket < min(late_mirrors(params, attempt), order.count()); ++cleared) {
    const TaskPlace place = order.place(order.count() - 1 - ticket);
    const TileView view(params.operands, params.n, place.matrix, place.row, place.column);
    if (place.row != place.column) view.clear_mirror();
    if (order.is_wide(place)) view.to_the_right().clear_mirror();
    __syncwarp();
    ticket = broadcast([&] { return draw_mirror(params, attempt); });
  }
  return cleared;
}

// Draws and runs tasks until there are none. Returns how many this block drew.
template <class Precision, bool kMayBeWide = false>
DEVICE uint32_t run_attempt(const TileParams& params, TileShared& shared, Broadcaster& broadcast) {
  constexpr int attempt = kIsHigh<Precision> ? kHigh : kHighest;
  const Control& control = params.workspace.control;
  const TaskOrder<kMayBeWide> order{params};
  uint32_t drawn = 0;
  bool is_wary = false;  // a block that has met a matrix that is called off looks before it loads
  for (uint32_t ticket = 0; ticket + 1 < order.count() || drawn == 0; ++drawn) {
    ticket = broadcast([&] { return draw_ticket(params, attempt); });
    if (ticket >= order.count()) break;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const TileView view(params.operands, params.n, matrix, row, column);
    const bool clears_mirror = ticket + late_mirrors(params, attempt) < order.count();
    Task<Precision, kMayBeWide> task{params,
                                     shared,
                                     broadcast,
                                     attempt,
                                     matrix,
                                     row,
                                     column,
                                     view,
                                     order.is_wide(place),
                                     clears_mirror,
                                     drawn == 0 && starts_early(params, attempt)};
    // At the start all blocks would load at once. The first column gets the memory bus to itself.
    if (kPollsData && attempt == params.attempts.base && drawn == 0 &&
        column > first_column(params) && row != column)
      is_wary =
          kCalledOff & broadcast([&] {
            return await_flag(&task.flags(first_column(params)).triangle_open, stamp(attempt) + 1);
          });
    const auto has_faulted = [&] {
      return broadcast([&] { return ld_acquire(control.faults[kHigh] + matrix); });
    };
    if constexpr (kIsHigh<Precision> && !kMayBeWide)
      if (is_wary && has_faulted()) continue;
    if constexpr (!kIsHigh<Precision> && !kMayBeWide)
      if (attempt > params.attempts.base && params.batch > 1 && !has_faulted()) continue;
    row == column ? run_on_diagonal(task) : run_under_diagonal(task);
    is_wary = task.is_called_off();
    if (!kMayBeWide && !kPollsData && params.schedule.prefetch && attempt == params.attempts.base)
      prefetch_tile(params, ticket);
    __syncwarp();  // shows the compiler that the lanes go round together
  }
  return drawn;
}

// The same for kPlain and kAbandoned. In the loop above they would cost kHighest registers.
template <bool kIsFirst = false>
DEVICE uint32_t run_late_attempt(const TileParams& params, int attempt, TileShared& shared,
                                 Broadcaster& broadcast) {
  const TaskOrder<false> order{params};
  uint32_t drawn = 0;
#pragma unroll 1
  for (;; ++drawn) {
    const uint32_t ticket = broadcast([&] { return draw_ticket(params, attempt); });
    if (ticket >= order.count()) return drawn;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const uint32_t* const faults = params.workspace.control.faults[attempt - 1] + matrix;
    if (!kIsFirst && params.batch > 1 && !broadcast([&] { return ld_acquire(faults); })) continue;
    const TileView view(params.operands, params.n, matrix, row, column);
    if (attempt == kPlain) {
      Task<Highest> task{params, shared, broadcast, attempt, matrix, row, column, view};
      run_plain<kIsFirst>(task);
    } else {
      view.fill(view.top, view.left, not_a_number());
      view.fill(view.left, view.top, not_a_number());
    }
    __syncwarp();
  }
}

// Returns whether another attempt must follow. That one writes to the same places, so unless it
// starts early, this returns only when this one's last store is visible.
template <class Precision>
DEVICE bool end_attempt(const TileParams& params, int attempt, uint32_t drawn,
                        Broadcaster& broadcast) {
  Tally& tally = params.workspace.control.tallies[attempt];
  const TaskOrder<false> order{params};
  __syncthreads();
  // The launch ends when the last block has made this one trip to L2.
  const auto& before = broadcast.post<2>([&](int which) {
    return atomicAdd(which ? &tally.verdicts : &tally.mirrors, which ? drawn : 1u);
  });
  __syncthreads();
  uint32_t verdicts = before[1] + drawn, finished = drawn;
  const uint32_t ticket = before[0], late = min(late_mirrors(params, attempt), order.count());
  const bool is_last = attempt == params.attempts.last;
  // An attempt at `highest` will clear the same mirror tiles, so those that are left are given up.
  const bool gives_up = kIsHigh<Precision> && !is_last && verdicts >= kFaulted;
  if (!gives_up) finished += clear_late_mirrors<false>(params, attempt, ticket, broadcast);
  if (is_last) return false;
  return broadcast([&] {
    if (gives_up && ticket < late)
      finished += 1 + late - min(atomicAdd(&tally.mirrors, late), late);
    while (verdicts < order.count()) verdicts = ld_acquire(&tally.verdicts);
    if (verdicts < kFaulted) return false;
    __threadfence();
    atomicAdd(&tally.finished, finished);
    if (!starts_early(params, attempt + 1)) await_stores(params, attempt);
    return true;
  });
}

// Whether a lone matrix goes straight to its second attempt. The first then counts as finished,
// and every block says so, as none can count on another's being resident.
DEVICE bool skips_high(const TileParams& params, TileShared& shared) {
  if (!kGuardsResidual || params.batch > 1 || params.attempts.last == kHigh) return false;
  if (!glimpses_large_entry({params.operands, params.n, 0, 0, 0}, shared.norms)) return false;
  if (threadIdx.x == 0) {
    st_relaxed(params.workspace.control.faults[kHigh], kLargeEntry);
    st_relaxed(&params.workspace.control.tallies[kHigh].finished, all_stores(params, kHigh));
  }
  __syncwarp();
  return true;
}

// Readies a block for its first task.
DEVICE TileShared& start_block(const TileParams& params) {
  griddepcontrol_wait();
  clear(params.next_control);
  return *reinterpret_cast<TileShared*>(pinned_shared_memory());
}

// `First` is the precision of the launch's first attempt.
template <class First, bool kRetries>
__global__ void __launch_bounds__(kThreads, 1)
    tile_kernel(const __grid_constant__ TileParams params) {
  TileShared& shared = start_block(params);
  Broadcaster broadcast{shared.agreed};
  int attempt = params.attempts.first;
  if (attempt == params.attempts.base) prefetch_first_column(params);
  if constexpr (kIsHigh<First>) {
    if (!kRetries || !skips_high(params, shared)) {
      const uint32_t drawn = run_attempt<First>(params, shared, broadcast);
      if (!kRetries || !end_attempt<First>(params, kHigh, drawn, broadcast)) return;
    }
    ++attempt;
  } else if (attempt > params.attempts.base) {
    const Tally& earlier = params.workspace.control.tallies[attempt - 1];
    if (broadcast([&] { return ld_acquire(&earlier.verdicts); }) < kFaulted) return;
  }
  if constexpr (kRetries) {
    if (attempt == kHighest) {
      const uint32_t drawn = run_attempt<Highest>(params, shared, broadcast);
      if (!end_attempt<Highest>(params, attempt++, drawn, broadcast)) return;
    }
#pragma unroll 1
    for (;; ++attempt) {
      const uint32_t drawn = run_late_attempt(params, attempt, shared, broadcast);
      if (!end_attempt<Highest>(params, attempt, drawn, broadcast)) return;
    }
  }
}

// A call's first attempt alone, for a launch that has no registers to spare for the later ones.
template <class Precision, bool kMayBeWide>
DEVICE void run_first_attempt(const TileParams& params) {
  TileShared& shared = start_block(params);
  Broadcaster broadcast{shared.agreed};
  constexpr int kAttempt = kIsHigh<Precision> ? kHigh : kHighest;
  run_attempt<Precision, kMayBeWide>(params, shared, broadcast);
  const uint32_t ticket = broadcast([&] { return draw_mirror(params, kAttempt); });
  clear_late_mirrors<kMayBeWide>(params, kAttempt, ticket, broadcast);
}

template <class Precision>
__global__ void __launch_bounds__(kThreads, 1)
    wide_kernel(const __grid_constant__ TileParams params) {
  run_first_attempt<Precision, true>(params);
}

// Two blocks share a multiprocessor, so that one can compute while the other loads or stores.
template <class Precision>
__global__ void __launch_bounds__(kThreads, 2)
    paired_kernel(const __grid_constant__ TileParams params) {
  run_first_attempt<Precision, false>(params);
}

}  // namespace potrf
