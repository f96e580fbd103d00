// The solo kernel: one block factors a whole matrix, 16 columns a step, left-looking.
//
// Layout. Finished blocks lie on a shelf in shared memory. A is read, and L written, a block at a
// time as the steps reach it, so memory traffic runs beside the arithmetic. There is no fast level.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. While it factors block (k, k),
// the other warps, the workers, update the blocks under it and block (k + 1, k + 1). All meet at
// the pivot barrier. The workers then solve their blocks, and meet again before the next step.
// Warp 0 does not wait for that: it solves block (k + 1, k) for itself. Blocks wait for nobody.
#pragma once

#include "diagonal.cuh"
#include "solo_memory.cuh"

// solver/solo.py has the same three numbers.
constexpr int kMostSoloWarps = 20;
constexpr int kMostSoloOrder = 1024;
constexpr int kSoloFixedBytes = 15 * 1024;

// The shelf follows this in shared memory.
struct SoloShared {
  Slot pivots[2];     // by the step's parity, as is the next
  Slot handed[2][2];  // blocks (k + 1, k + 1) and (k + 1, k) in FP32, for warp 0
  PivotScratch scratch;
  float stagger[kBlock];  // puts a row of `unread` and a row of `pivots` on different banks
  Slot unread;
  float scales[kMostSoloOrder];
  uint32_t fault;
};
static_assert(sizeof(SoloShared) <= kSoloFixedBytes);

template <bool kSpills>
struct SoloMatrix {
  SoloShared& shared;
  SoloView view;
  Shelf<kSpills> shelf;
  int steps, warps;

  DEVICE PivotBlock<AccurateLevel> pivots(int step) const {
    return {view.lane, nullptr, shared.pivots[step & 1], shared.unread};
  }

  DEVICE Block solve(const Block& block, int step) const {
    return RightSolver<AccurateLevel>(block).solve(shared.pivots[step & 1], view.lane);
  }

  DEVICE void run_pivots(const Block& corner) const {
    Block block = view.scaled(corner, 0, 0);
#pragma unroll 1
    for (int step = 0;; ++step) {
      pivots(step).factor(block, shared.scratch);
      barrier_wait<kPivotBarrier>(warps);
      if (step + 1 == steps) return;
      const Slot* handed = shared.handed[step & 1];
      const SplitFragment<2> x = split<2>(solve(handed[1].read_block(view.lane), step));
      block = subtract_product(handed[0].read_block(view.lane), Subtrahend<2>(x), x);
    }
  }

  // Subtracts the products of the first `depth` blocks of rows i and j. Only the small terms stay
  // in the tensor cores from one to the next.
  DEVICE Block subtract_shelved(Block block, int i, int j, int depth) const {
    Block small{};
#pragma unroll 2
    for (int k = 0; k < depth; ++k) {
      const Subtrahend<2> a(shelf(i, k).template read<2>(view.lane));
      const SplitFragment<2> b = shelf(j, k).template read<2>(view.lane);
      Block large{};
      add_product(small, a.part[1], b.part[0]);
      add_product(large, a.part[0], b.part[0]);
      add_product(small, a.part[0], b.part[1]);
      block = block + large;
    }
    return block + small;
  }

  DEVICE void finish_pivots(int step) const {
    view.store(pivots(step).result(), step, step);
    const bool is_real = step * kBlock + view.lane.index % kBlock < view.n;
    const uint32_t faults = __ballot_sync(kAllLanes, is_real && !pivots(step).is_sound());
    if (faults && view.lane.index == 0 && !shared.fault)
      shared.fault = step * kBlock + __ffs(faults);
  }

  // A step's chore 0 is the next block on the diagonal, and chore t is block (step + t, step).
  DEVICE static int row_of(int step, int chore) { return step + max(chore, 1); }
  DEVICE static int column_of(int step, int chore) { return step + (chore == 0); }

  DEVICE void run_worker(int worker, Block loaded) const {
    const int workers = warps - 1;
#pragma unroll 1
    for (int step = 0, chore = worker; step < steps;) {
      const int i = row_of(step, chore), j = column_of(step, chore);
      const bool is_last = step + chore + workers >= steps;
      const int next_step = step + is_last, next_chore = is_last ? worker : chore + workers;
      Block block{};
      if (i < steps) {
        block = view.scaled(loaded, i, j);
        loaded = view.load(row_of(next_step, next_chore), column_of(next_step, next_chore));
        block = subtract_shelved(block, i, j, step);
        if (chore < 2) shared.handed[step & 1][chore].write_block(block, view.lane);
      }
      if (chore == worker) barrier_wait<kPivotBarrier>(warps);
      if (chore == 0) {
        finish_pivots(step);
      } else if (i < steps) {
        block = solve(block, step);
        shelf(i, j).write(split<2>(block), view.lane);
        view.store(block, i, j);
        view.clear(j, i);
      }
      if (is_last) barrier_wait<kColumnBarrier>(workers);
      step = next_step, chore = next_chore;
    }
  }
};

// Returns the order of the first leading minor that is not positive definite, or zero.
template <bool kSpills>
DEVICE uint32_t attempt_solo(const Job& job, int64_t matrix, int rung) {
  auto& shared = *reinterpret_cast<SoloShared*>(shared_memory());
  const int n = job.n, steps = (n + kBlock - 1) / kBlock;
  const int thread = fresh_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const SoloView view{job.operands.input + matrix * n * n,
                      job.operands.output + matrix * n * n,
                      shared.scales,
                      n,
                      rows_are_aligned(job.operands, n),
                      diagonal_shift(rung, n),
                      {thread % 32}};
  const Shelf<kSpills> shelf(reinterpret_cast<Slot*>(shared_memory() + kSoloFixedBytes),
                             reinterpret_cast<Slot*>(job.history), job.kept_slots, steps);
  const SoloMatrix<kSpills> solo{shared, view, shelf, steps, job.solo_warps};

  const int worker = warp - 1;
  const Block first = view.load(warp ? solo.row_of(0, worker) : 0, worker == 0);
#pragma unroll 1
  for (int i = thread; i < steps * kBlock; i += 32 * job.solo_warps)
    shared.scales[i] = row_scale<AccurateLevel>(i < n ? view.input[i * (n + 1)] : 1.0f, i);
  __syncthreads();
  if (thread == 32) shared.fault = 0;
  warp ? solo.run_worker(worker, first) : solo.run_pivots(first);
  __syncthreads();
  return shared.fault;
}

template <bool kSpills>
__global__ void __launch_bounds__(32 * kMostSoloWarps, 1) solo_kernel(const Job job) {
#pragma unroll 1
  for (int64_t matrix = blockIdx.x; matrix < job.batch; matrix += gridDim.x) {
    uint32_t fault = 1;
#pragma unroll 1
    for (int rung = kAccurate; fault && rung <= min(job.last_rung, int(kShifted)); ++rung)
      fault = attempt_solo<kSpills>(job, matrix, rung);
    if (fault && job.last_rung == kAbandoned)
#pragma unroll 1
      for (int i = threadIdx.x; i < job.n * job.n; i += 32 * job.solo_warps)
        job.operands.output[matrix * job.n * job.n + i] = not_a_number();
    if (job.info && threadIdx.x == 0) job.info[matrix] = fault;
  }
}
