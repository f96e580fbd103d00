// The tile kernel: one launch factors a panel of tile columns, or whole matrices, left-looking.
//
// Waiting. Blocks draw tasks from a ticket counter: group by group of matrices, then column by
// column, then row by row. A task waits only for earlier tickets, so the launch cannot deadlock
// however few blocks are resident. When the tickets run out, blocks wait for every task's
// verdict. If a matrix faulted, they all climb a rung and draw again, for those matrices alone.
#pragma once

#include "factor/tiled/task.cuh"

struct TaskPlace {
  int matrix, row, column;
};

struct TaskOrder {
  const Job& job;

  DEVICE uint32_t per_matrix() const {
    const int columns = job.end_column - job.first_column;
    return columns * (Workspace{job}.tiles() - job.first_column) - columns * (columns - 1) / 2;
  }

  DEVICE uint32_t count() const { return per_matrix() * job.batch; }

  DEVICE TaskPlace place(uint32_t ticket) const {
    const uint32_t first = ticket / (per_matrix() * job.group) * job.group;
    const uint32_t size = min(uint32_t(job.group), uint32_t(job.batch) - first);
    ticket -= first * per_matrix();
    int tile = ticket / size, column = job.first_column;
    for (int height = Workspace{job}.tiles() - column; tile >= height; ++column) tile -= height--;
    return {int(first + ticket % size), column + tile, column};
  }
};

DEVICE Operands operands_of(const Job& job) { return job.replayed ? *job.replayed : job.operands; }

// Asks L2 for the tile that some block will load about half a task after this one has ended.
// The first warp is drawing a ticket and the last is raising a flag, so those between do it.
DEVICE void prefetch_tile(const Job& job, uint32_t ticket) {
  const TaskOrder order{job};
  const uint32_t line = fresh_thread_index() - 32, ahead = ticket + gridDim.x * 3 / 2;
  if (line >= kTile || ahead >= order.count()) return;
  const TaskPlace place = order.place(ahead);
  const int row = place.row * kTile + line, left = place.column * kTile;
  const float* from = operands_of(job).input + (int64_t(place.matrix) * job.n + row) * job.n;
#pragma unroll
  for (int c = 0; c < kTile; c += 32)
    if (row < job.n && left + c <= row) prefetch_l2(from + left + c);
}

// Draws and runs tasks until there are none. Returns how many this block drew.
template <class Precision>
DEVICE uint32_t run_attempt(const Job& job, int attempt, TileShared& shared,
                            Broadcaster& broadcast) {
  const Workspace workspace{job};
  const TaskOrder order{job};
  uint32_t drawn = 0;
  for (uint32_t ticket = 0; ticket + 1 < order.count() || drawn == 0; ++drawn) {
    ticket = broadcast([&] { return atomicAdd(workspace.tickets(attempt), 1u); });
    if (ticket >= order.count()) break;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const TileView view(operands_of(job), job.n, matrix, row, column);
    Task<Precision> task{job, shared, broadcast, attempt, matrix, row, column, view};
    // At the start all blocks would load at once. The first column gets the memory bus to itself.
    if (job.polls_data && attempt == job.base_attempt && drawn == 0 && column > job.first_column)
      broadcast([&] {
        return await_flag(&task.flags(job.first_column).triangle_open, stamp(attempt) + 1);
      });

    if (!kIsHigh<Precision> && attempt > job.base_attempt &&
        !broadcast([&] { return ld_acquire(workspace.faults(attempt - 1) + matrix); }))
      continue;
    if (!kIsHigh<Precision> && attempt == kAbandoned) {
      view.fill(view.top, view.left, 0, not_a_number());
      view.fill(view.left, view.top, 0, not_a_number());
    } else if (row == column) {
      task.run_on_diagonal();
    } else {
      task.run_below_diagonal();
    }
    if (job.prefetch && attempt == job.base_attempt) prefetch_tile(job, ticket);
  }
  return drawn;
}

// Whether any matrix faulted on this rung. If so, returns only when the rung's last store is
// visible, since the next rung writes to the same places.
DEVICE bool must_climb(const Job& job, int attempt, uint32_t drawn, Broadcaster& broadcast) {
  Tally& tally = Workspace{job}.tally(attempt);
  __syncthreads();
  return broadcast([&] {
    uint32_t verdicts = atomicAdd(&tally.verdicts, drawn) + drawn;
    while (verdicts % kFaulted < TaskOrder{job}.count()) verdicts = ld_acquire(&tally.verdicts);
    if (verdicts < kFaulted) return false;
    __threadfence();
    atomicAdd(&tally.finished, drawn);
    await_flag(&tally.finished, TaskOrder{job}.count());
    return true;
  });
}

// The fast rung alone needs few enough registers for two blocks to share a multiprocessor.
__global__ void __launch_bounds__(kThreads, 2) paired_tile_kernel(const __grid_constant__ Job job) {
  auto& shared = *reinterpret_cast<TileShared*>(shared_memory());
  Broadcaster broadcast{shared.agreed};
  run_attempt<High>(job, kHigh, shared, broadcast);
}

__global__ void __launch_bounds__(kThreads, 1) tile_kernel(const __grid_constant__ Job job) {
  auto& shared = *reinterpret_cast<TileShared*>(shared_memory());
  Broadcaster broadcast{shared.agreed};
  if (job.next_control)
#pragma unroll 1
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < job.control_words;
         i += gridDim.x * kThreads)
      job.next_control[i] = 0;

  int attempt = job.first_attempt;
  if (attempt > job.base_attempt &&
      broadcast([&] { return ld_acquire(&Workspace{job}.tally(attempt - 1).verdicts); }) < kFaulted)
    return;
  if (attempt == kHigh) {
    const uint32_t drawn = run_attempt<High>(job, kHigh, shared, broadcast);
    if (job.last_attempt == kHigh || !must_climb(job, kHigh, drawn, broadcast)) return;
    ++attempt;
  }
#pragma unroll 1
  for (;; ++attempt) {
    const uint32_t drawn = run_attempt<Highest>(job, attempt, shared, broadcast);
    if (attempt == job.last_attempt || !must_climb(job, attempt, drawn, broadcast)) return;
  }
}
