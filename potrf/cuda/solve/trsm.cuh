// TRSM: a triangular solve with many right-hand sides. See solve/task.cuh.
//
// Layout. A bundle is as tall as a tile is wide, and warp w holds the w-th strip of 16 rows. A task
// subtracts what the chain has found so far, which it reads back from X, on the tensor cores. It
// then solves against T's tile on the diagonal. That is in plain FP32, as the tensor cores'
// truncation would add up over its many steps, each of which may pass most of its solutions on to
// the next.
//
// Waiting. Each chain has a flag, which counts its finished tasks.
#pragma once

#include "core/gemm.cuh"
#include "core/plain_tile.cuh"
#include "schedule/progress.cuh"
#include "solve/task.cuh"

namespace potrf {

template <int kSteps>
struct TrsmShared {
  PlainTile<kSteps> triangle;  // until the chain has been subtracted, its stages
  Divisor<float> diagonal[kSteps * kRegTile];
  uint32_t ticket, polled[2];
};

template <int kSteps, bool kUpper>
DEVICE void load_right_sides(RegTile (&strip)[kSteps], const SolveTask<kSteps, kUpper>& task,
                             const SolveParams& params) {
  const int top = task.top + task.seat.strip_top();
  // A task with nothing to subtract has no use for the tensor cores' order of lanes.
  const Lane lane = task.position > 0 ? task.seat.lane : PairedLane(task.seat.lane).patch;
  if (params.known == kInverse) {
    const int one = top + lane.row() - task.left - lane.column();  // its column, in the first row
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e)
      strip[e / 8].at[e / 4 % 2][e % 4] = one + e / 4 % 2 == e / 8 * kRegTile + e % 4;
  } else {
    const auto loaded = ViewStrip(task.b_or_x(params.known != kUpperPart), top, task.left, lane)
                            .fetch_run<kSteps>();
#pragma unroll
    for (int b = 0; b < kSteps; ++b) strip[b] = loaded[b] * params.scale;
  }
}

// What a task multiplies T by for its products. Their small terms may be three times their sum, and
// so could overflow beside the largest right-hand sides. The parts of a subnormal number would lose
// its last two bits. The block meets here.
DEVICE float scale_for(const RegTile (&right_sides)[kMaxSteps], float diagonal) {
  const bool is_huge = __syncthreads_or(largest_in(right_sides) > 0x1p120f);
  const bool is_tiny = !__syncthreads_or(fabsf(diagonal) > 0x1p-100f);
  return is_huge ? 0.25f : is_tiny ? 0x1p16f : 1.0f;
}

// Subtracts the chain's tasks, as many at a time as have finished. Those before `start` are given
// if T is upper, and otherwise zero. Slabs go in the chain's order, so that timing changes no
// rounding. `diagonal` is this thread's entry of T's.
template <bool kUpper>
DEVICE void subtract_chain(RegTile (&strip)[kMaxSteps], const SolveTask<kMaxSteps, kUpper>& task,
                           int start, float diagonal, const uint32_t* flag,
                           TrsmShared<kMaxSteps>& shared) {
  using Stages = SlabStage<kMaxSteps>[2];
  static_assert(sizeof(Stages) <= sizeof shared.triangle);
  auto& stages = reinterpret_cast<Stages&>(shared.triangle);
  if (task.position == 0) return;
  const ForSolve split{scale_for(strip, diagonal)};
#pragma unroll 1
  for (int done = kUpper ? 0 : start; done < task.position;) {
    const int seen = done < start ? start : await_progress(flag, flag, done + 1, shared.polled);
    const int finished = min(seen, task.position);
    const int one = task.left_at(done), other = task.left_at(finished - 1);
    subtract_gemm<kUpper>(strip, {task.b_or_x(kUpper && done < start), task.top},
                          {task.t, task.left}, min(one, other),
                          min(max(one, other) + task.kWidth, task.t.columns), stages, task.seat,
                          split);
    done = finished;
  }
}

template <int kSteps, bool kUpper>
__global__ void __launch_bounds__(32 * kSteps, kSteps == kMaxSteps ? 1 : 16 / kSteps)
    trsm_kernel(const __grid_constant__ SolveParams params) {
  using Task = SolveTask<kSteps, kUpper>;
  auto& shared = *reinterpret_cast<TrsmShared<kSteps>*>(pinned_shared_memory());
  const Task task(params, Task::kWidth, shared.ticket);
  const Seat seat = task.seat;
  // The position of the chain's first task that has any work.
  const int on_diagonal = in_order<kUpper>(task.top / Task::kWidth, task.tiles);
  const int start = params.known == (kUpper ? kUpperPart : kInverse) ? on_diagonal : 0;
  const bool mirrors = kUpper && params.known == kSymmetry;
  if (task.position < start || (mirrors && task.position > on_diagonal)) return;
  uint32_t* const flag = params.control + kTicketWords + task.chain;

  RegTile strip[kSteps];
  load_right_sides(strip, task, params);
  const float diagonal = task.put_diagonal(shared.diagonal, params.unit_diagonal);
  if constexpr (Task::kHasChains) subtract_chain(strip, task, start, diagonal, flag, shared);
  const auto triangle = task.fetch_of_t(task.left);
  if (task.position > 0) __syncthreads();
#pragma unroll
  for (int b = 0; b < kSteps; ++b)
    if (kUpper ? b >= seat.warp : b <= seat.warp)
      shared.triangle.put(triangle[b], seat.warp, b, seat.lane);
  __syncthreads();

  if (const int top = task.top + seat.strip_top(); top < task.x.rows) {
    const int steps = min((task.t.rows - task.left + kRegTile - 1) / kRegTile, kSteps);
    const PairedLane lane(seat.lane);
    if (task.position > 0) {
#pragma unroll
      for (RegTile& tile : strip) tile = lane.trade(tile);
    }
    const ViewStrip x(task.x, top, task.left, lane.patch);
    const ViewStrip mirror(task.x.transposed(), top, task.left, lane.patch);
    const auto store = [&](const RegTile& tile, int column) {
      x.store(tile, column);
      if (Task::kHasChains && mirrors && task.left > task.top) mirror.store(tile, column);
    };
    shared.triangle.template solve<kUpper>(strip, steps, shared.diagonal, Summing::kInBlocks, lane,
                                           store);
  }
  if (task.position + 1 < task.tiles) publish_progress(flag, task.position + 1);
}

}  // namespace potrf
