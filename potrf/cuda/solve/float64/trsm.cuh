// TRSM in float64: a triangular solve with many right-hand sides. See solve/task.cuh.
//
// Layout. A right-hand-side block is as high as a tile is wide. A task sums the products of what
// the chain has found so far, which it reads back from X, and takes that sum from B's tile. It then
// solves against T's tile on the diagonal. An upper T is taken as a lower one, by reversing all
// three views.
//
// Waiting. Each chain has a flag, which counts its finished tasks.
#pragma once

#include "core/fp64_steps.cuh"
#include "pipeline/fp64_ring.cuh"
#include "schedule/progress.cuh"
#include "solve/task.cuh"

namespace potrf::fp64 {

// A launch whose T is one tile has no room for the stages.
template <int kSide>
struct TrsmShared {
  Divisor<double> diagonal[kSide];
  Mbarrier filled;
  uint32_t ticket, polled[2];
  alignas(128) Triangle<kSide> early_triangle;  // which comes while the task waits
  union {
    StepColumns<kSide> step_columns;
    Stages<kSide> stages;
  };

  DEVICE Triangle<kSide>& triangle() { return early_triangle; }
  DEVICE StepColumns<kSide>& columns() { return step_columns; }
};

// The largest tile has no room for both at once.
template <>
struct TrsmShared<kMaxSide> {
  Divisor<double> diagonal[kMaxSide];
  Mbarrier filled;
  uint32_t ticket, polled[2];
  union {
    Stages<kMaxSide> stages;
    StepsShared<kMaxSide> steps;
  };

  DEVICE Triangle<kMaxSide>& triangle() { return steps.triangle; }
  DEVICE StepColumns<kMaxSide>& columns() { return steps.columns; }
};

template <int kSide>
__global__ void __launch_bounds__(kThreads<kSide>, kResidentBlocks<kSide>)
    trsm_kernel(const __grid_constant__ SolveParams params) {
  constexpr bool kIsLargest = kSide == kMaxSide;
  auto& shared = *reinterpret_cast<TrsmShared<kSide>*>(pinned_shared_memory());
  Ring<kSide> ring(shared.stages, shared.filled);
  SolveTask<kSide / kRegTile, false> task(params, kSide, shared.ticket);
  if (is_upper(params))
    task.t = task.t.reversed(), task.b = task.b.reversed(), task.x = task.x.reversed();
  const ThreadCoord coord = task.coord;
  const int top = task.top, left = task.left, position = task.position;
  const bool is_given = params.known == kUpperPart, mirrors = params.known == kSymmetry;
  // The position of the chain's first task that has any work.
  const int start = is_given || params.known == kInverse ? top / kSide : 0;
  if (position < start || (mirrors && left > top)) return;
  if (!kIsLargest) shared.triangle().fetch(task.t, left, coord);
  task.put_diagonal(shared.diagonal, params.unit_diagonal);

  // As in factor/float64/potrf.cuh, B's entries come late. Their addresses are found anew, or
  // they would take registers throughout.
  uint32_t* const flag = params.control + kTicketWords + task.chain;
  const int adds_at = max(position - !kIsLargest, start);
  const int wanted = top + coord.warp_tile_top() < task.x.rows ? task.t.rows - left : 0;
  WarpTile<kSide> warp_tile{};
#pragma unroll 1
  for (int done = is_given ? 0 : start;;) {
    if (kIsLargest && done == position)
      __syncthreads(), shared.triangle().fetch(task.t, left, ThreadCoord::own());
    if (done == adds_at && params.known == kInverse)
      for_entries(warp_tile, ThreadCoord::own(),
                  [&](double& entry, int r, int c) { entry += top + r == left + c; });
    else if (done == adds_at)
      WarpTileInView<kSide>(task.b_or_x(!is_given), top, left, ThreadCoord::own())
          .add_to(warp_tile, params.scale);
    if (!task.kHasChains || done == position) break;
    const int seen = done < start ? start : await_progress(flag, flag, done + 1, shared.polled);
    const int ready = min(seen, done < adds_at ? adds_at : position);
    ring.subtract(warp_tile, {task.b_or_x(done < start), top}, {task.t, left}, done * kSide,
                  ready * kSide, wanted, coord);
    done = ready;
  }
  cp_async_wait<0>();
  __syncthreads();

  const WarpTileInView<kSide> output(task.x, top, left, coord),
      mirror(task.x.transposed(), top, left, coord);
  const auto store = [&](const Slice& slice, int s) {
    output.store(slice, s);
    if (task.kHasChains && mirrors && left < top) mirror.store(slice, s);
  };
  const auto divide = [&](double x, int c, double) {
    return shared.diagonal[c].template divide<true>(x);
  };
  solve_tile<kSide>(
      warp_tile, wanted, shared.triangle(), shared.columns(), coord, [](int) {}, divide, store);
  if (position + 1 < task.tiles) publish_progress(flag, position + 1);
}

}  // namespace potrf::fp64
