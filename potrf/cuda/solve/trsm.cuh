// TRSM: a triangular solve with many right-hand sides. See solve/task.cuh.
//
// Layout. A right-hand-side block is as tall as a tile is wide, and warp w holds the w-th warp tile
// of 16 rows. A task subtracts what the chain has found so far, which it reads back from X, on the
// tensor cores. It then solves against T's tile on the diagonal. That is in plain FP32, as the
// tensor cores' truncation would add up over its many steps, each of which may pass most of its
// solutions on to the next.
//
// Waiting. Each chain has a flag, which counts its finished tasks. T is known from the start, so
// only the consumers wait for that. The producers end when they have brought T's last k-block.
#pragma once

#include "arch/setmaxnreg.cuh"
#include "pipeline/tf32.cuh"
#include "schedule/progress.cuh"
#include "solve/diagonal_tile.cuh"
#include "solve/task.cuh"

namespace potrf {

template <int kSteps, bool kHasChain>
struct TrsmShared {
  union {
    PlainTile<kSteps> triangle;
    char stages[kHasChain ? sizeof(ProducedStages::Stages) : 1];  // until it is needed
  };
  Divisor<float> diagonal[kSteps * kRegTile];
  RingBarriers<kTf32Stages> ring;
  uint32_t ticket;
  uint32_t ranges[kMaxSteps];  // what each consumer has found, for `scale_for`
};

template <int kSteps, bool kUpper>
DEVICE void load_right_sides(RegTile (&warp_tile)[kSteps], const SolveTask<kSteps, kUpper>& task,
                             const SolveParams& params) {
  const int top = task.top + task.coord.warp_tile_top();
  // A task with nothing to subtract has no use for the tensor cores' order of lanes.
  const Lane lane = task.position > 0 ? task.coord.lane : PairedLane(task.coord.lane).patch;
  if (kUpper && params.known == kInverse) {
    const int one = top + lane.row() - task.left - lane.column();  // its column, in the first row
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e)
      warp_tile[e / 8].at[e / 4 % 2][e % 4] = one + e / 4 % 2 == e / 8 * kRegTile + e % 4;
  } else {
    const auto loaded = WarpTileView(task.b_or_x(params.known != kUpperPart), top, task.left, lane)
                            .fetch_run<kSteps>();
#pragma unroll
    for (int b = 0; b < kSteps; ++b) warp_tile[b] = loaded[b] * params.scale;
  }
}

// What a task multiplies T by for its products. Their small terms may be three times their sum, and
// so could overflow beside the largest right-hand sides. The parts of a subnormal number would lose
// its last two bits. The block meets here, and the producers' arguments do not count.
DEVICE float scale_for(float largest_right_side, float diagonal, ThreadCoord coord,
                       uint32_t (&found)[kMaxSteps]) {
  constexpr int kBarrier = 1, kHugeRightSide = 1, kFairDiagonal = 2;
  const int own = __reduce_or_sync(kAllLanes, (largest_right_side > 0x1p120f) * kHugeRightSide |
                                                  (fabsf(diagonal) > 0x1p-100f) * kFairDiagonal);
  if (coord.warp < kMaxSteps && coord.lane.index == 0) found[coord.warp] = own;
  barrier_sync(kBarrier, kMaxSteps + kTf32Producers);
  const int all = __reduce_or_sync(kAllLanes, found[coord.lane.index % kMaxSteps]);
  return all & kHugeRightSide ? 0.25f : all & kFairDiagonal ? 1.0f : 0x1p16f;
}

// The columns that the chain's positions [first, end) have found.
template <bool kUpper>
DEVICE Depth<kUpper> depth_of(const SolveTask<kMaxSteps, kUpper>& task, int first, int end) {
  const int one = task.left_at(first), other = task.left_at(end - 1);
  return {min(one, other), min(max(one, other) + task.kWidth, task.t.columns)};
}

DEVICE ProducedStages stages_in(TrsmShared<kMaxSteps, true>& shared) {
  return {reinterpret_cast<ProducedStages::Stages&>(shared.stages), {shared.ring}};
}

// The positions at which a chain's X begins to be nonzero, and to be unknown.
struct ChainStart {
  int nonzero, unknown;
};

template <bool kUpper>
DEVICE void produce_t(const SolveTask<kMaxSteps, kUpper>& task, int first,
                      TrsmShared<kMaxSteps, true>& shared) {
  if (first == task.position) return;
  if (task.coord.thread() == 32 * kMaxSteps) shared.ring.init(kTf32Producers, kMaxSteps);
  const ForSolve split{scale_for(0.0f, 0.0f, task.coord, shared.ranges)};
  stages_in(shared).produce({task.t, task.left}, depth_of(task, first, task.position), task.coord,
                            split);
}

// Subtracts the chain's tasks, as many at a time as have finished. K-blocks go in the chain's
// order, so that timing changes no rounding. `diagonal` is this thread's entry of T's.
template <bool kUpper>
DEVICE void subtract_chain(RegTile (&warp_tile)[kMaxSteps],
                           const SolveTask<kMaxSteps, kUpper>& task, ChainStart start,
                           float diagonal, const uint32_t* flag,
                           TrsmShared<kMaxSteps, true>& shared) {
  if (start.nonzero == task.position) return;
  ProducedStages stages = stages_in(shared);
  const ForSolve split{scale_for(largest_in(warp_tile), diagonal, task.coord, shared.ranges)};
#pragma unroll 1
  for (int done = start.nonzero; done < task.position;) {
    const bool is_given = kUpper && done < start.unknown;
    const int seen = is_given ? start.unknown : await_all(flag, 1, done + 1, task.coord.lane);
    const int finished = min(seen, task.position);
    subtract_gemm(warp_tile, {task.b_or_x(is_given), task.top}, depth_of(task, done, finished),
                  stages, task.coord, split);
    done = finished;
  }
}

// Without kHasChain, T is one tile.
template <int kSteps, bool kUpper, bool kHasChain>
__global__ void __launch_bounds__(kHasChain ? kTf32Threads<kSteps> : 32 * kSteps,
                                  kSteps == kMaxSteps ? 1 : 16 / kSteps)
    trsm_kernel(const __grid_constant__ SolveParams params) {
  using Task = SolveTask<kSteps, kUpper>;
  auto& shared = *reinterpret_cast<TrsmShared<kSteps, kHasChain>*>(pinned_shared_memory());
  const Task task(params, Task::kWidth, shared.ticket);
  const ThreadCoord coord = task.coord;
  const int on_diagonal = in_order<kUpper>(task.top / Task::kWidth, task.tiles);
  const int known = kUpper ? params.known : kNothing;
  const ChainStart start{known == kInverse ? on_diagonal : 0,
                         known == kInverse || known == kUpperPart ? on_diagonal : 0};
  const bool mirrors = known == kSymmetry;
  if (task.position < start.unknown || (mirrors && task.position > on_diagonal)) return;
  uint32_t* const flag = params.control + kTicketWords + task.chain;

  if constexpr (kHasChain) {
    if (coord.warp >= kSteps)
      return setmaxnreg_dec<kTf32ProducerRegisters>(), produce_t(task, start.nonzero, shared);
    setmaxnreg_inc<kTf32ConsumerRegisters>();
  }

  RegTile warp_tile[kSteps];
  load_right_sides(warp_tile, task, params);
  const float diagonal = task.put_diagonal(shared.diagonal, params.unit_diagonal);
  if constexpr (kHasChain) subtract_chain(warp_tile, task, start, diagonal, flag, shared);
  const auto triangle = task.fetch_of_t(task.left);
  if (task.position > 0) __syncthreads();
#pragma unroll
  for (int b = 0; b < kSteps; ++b)
    if (kUpper ? b >= coord.warp : b <= coord.warp)
      shared.triangle.put(triangle[b], coord.warp, b, coord.lane);
  __syncthreads();

  if (const int top = task.top + coord.warp_tile_top(); top < task.x.rows) {
    const int end = known == kInverse ? top + 1 : task.t.rows;  // of the columns that are not zero
    const int steps = min((end - task.left + kRegTile - 1) / kRegTile, kSteps);
    const PairedLane lane(coord.lane);
    if (task.position > 0) {
#pragma unroll
      for (RegTile& tile : warp_tile) tile = lane.trade(tile);
    }
    const WarpTileView x(task.x, top, task.left, lane.patch);
    const WarpTileView mirror(task.x.transposed(), top, task.left, lane.patch);
    const auto store = [&](const RegTile& tile, int column) {
      x.store(tile, column);
      if (kHasChain && mirrors && task.left > task.top) mirror.store(tile, column);
    };
    solve_against<kUpper>(shared.triangle, shared.diagonal, warp_tile, steps, Summing::kInBlocks,
                          lane, store);
  }
  if (kHasChain && task.position + 1 < task.tiles) publish_progress(flag, task.position + 1);
}

}  // namespace potrf
