// A task of the tile kernel in the attempt kPlain.
//
// Waiting. A block has no producer here, and waits by progress flags alone: updates read the output
// itself. The flags count steps, and a task takes as many at a time as are ready. So on the
// critical path POTRF, TRSM and SYRK overlap, as in the earlier attempts.
//
// No task but a matrix's first writes before it has waited, so that one may still keep kHighest's
// factor.
#pragma once

#include "factor/attempts/plain_warp.cuh"
#include "factor/condition.cuh"
#include "factor/guards/pivots.cuh"
#include "factor/tiled/order.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

static_assert(ConditionEstimate::kRowBytes * kMaxEstimatedOrder <= sizeof(PlainShared::tile));

// Gives the whole block a word that its first thread works out.
template <class Function>
DEVICE uint32_t agree_on(PlainShared& shared, Function work_out) {
  __syncthreads();
  if (threadIdx.x == 0) shared.agreed = work_out();
  __syncthreads();
  return __shfl_sync(kAllLanes, shared.agreed, 0);
}

struct PlainTask {
  const TileParams& params;
  PlainShared& shared;
  TilePlace place;

  DEVICE Faults faults(int attempt) const { return {params.workspace, attempt, place.matrix}; }
  DEVICE uint32_t* progress(int row) const {
    return &params.workspace.flags(place.matrix, row).progress;
  }

  // kHighest's guard failures, less any that the whole matrix's record of underflow dispels.
  DEVICE uint32_t remaining_failures() const {
    const uint32_t failures = ld_acquire(faults(kHighest).word());
    const Underflow& record = params.workspace.control.underflows[place.matrix];
    const Underflow all{ld_relaxed(&record.loss),      ld_relaxed(&record.largest),
                        ld_relaxed(&record.weak_rows), ld_relaxed(&record.empty_rows),
                        ld_relaxed(&record.excess),    ld_relaxed(&record.fading)};
    return all.matters(params.matrices.n) ? failures : failures & ~kUnderflow;
  }

  // Whether kHighest's factor stands after all. If so, this attempt is aborted.
  DEVICE bool stands(uint32_t failures) const {
    const TileView view(params.matrices, place);
    const ConditionEstimate estimate{view.matrix, reinterpret_cast<float*>(&shared.tile), view.warp,
                                     kWarps, view.lane};
    if (failures && (failures != kExactStart || estimate.grows())) return false;
    if (view.thread() == 0) st_relaxed(faults(kHighest).word(), 0);
    if (view.warp == 0) faults(kPlain).abort_attempt(view.lane);
    return true;
  }

  // Returns the lesser progress of this row and of its column's diagonal tile's, once that is at
  // least `count`.
  DEVICE int await(int row, int count) const {
    __syncthreads();
    return await_progress(progress(row), progress(place.column), stamp(kPlain) + count,
                          shared.polled) -
           stamp(kPlain);
  }

  template <bool kIsFirst>
  DEVICE void run() const {
    const uint32_t failures = kIsFirst ? 0 : agree_on(shared, [&] { return remaining_failures(); });
    if (!kIsFirst && place.row == 0 && stands(failures)) return;
    const bool may_be_singular = !kIsFirst && failures != kUnderflow;
    // Each use finds its addresses anew, or they would all take registers throughout.
    const auto plain = [&] {
      return PlainWarp({params.matrices, place}, shared,
                       may_be_singular ? Summing::kInTurn : Summing::kInBlocks);
    };
    // After a fault only the flags matter, and they must still rise in their order.
    const bool is_moot = agree_on(shared, [&] { return ld_acquire(faults(kPlain).word()); });

    // Sums in blocks take A's entry last, or it would absorb many small terms.
    const int before = place.column * kSteps;
    WarpTile warp_tile{};
#pragma unroll 1
    for (int done = 0, seen = 0;;) {
      if (done == (may_be_singular ? 0 : before))
        plain().add_input(warp_tile, params.attempts.margins.shift);
      if (done == before) break;
      if (done + kSteps == before && threadIdx.x < kTile)
        prefetch_line(params.matrices, place, threadIdx.x);
      if (seen <= done) seen = await(place.row, done + 1);
      if (seen == kAborted) return;
      const int column = done / kSteps, first = done % kSteps;
      const int end = min(seen - column * kSteps, kSteps);
      done += end - first;
      if (is_moot) continue;
      plain().subtract(warp_tile, column * kTile, first, end);
      if (!may_be_singular && end == kSteps) plain().accumulate(warp_tile, column);
    }
    const auto publish = [&](int steps) {
      publish_progress(progress(place.row), stamp(kPlain) + before + steps);
    };
    if (place.is_diagonal()) {
      const int order = is_moot ? (publish(kSteps), 0) : plain().factor(warp_tile, publish);
      if (order && threadIdx.x % 32 == 0) faults(kPlain).report_breakdown(order);
      return;
    }
#pragma unroll 1
    for (int first = 0, end; first < kSteps; first = end) {
      const int seen = await(place.column, before + first + 1);
      if (seen == kAborted) return;
      end = seen - before;
      is_moot ? publish(end) : plain().solve(warp_tile, first, end, [&] { publish(end); });
    }
  }

  // For kAbandoned: the tile, and the one across the diagonal.
  DEVICE void fill_with_nan() const {
    const TileView view(params.matrices, place);
    const auto fill = [&](int top, int left) {
      fill_rows(view.matrix, top + view.warp_tile_top(), left, left + kTile, not_a_number(),
                view.lane);
    };
    fill(view.top, view.left), fill(view.left, view.top);
  }
};

// Runs kPlain and any attempt after it, in a block of consumers alone.
template <bool kIsFirst>
DEVICE void run_plain_attempts(const TileParams& params, PlainShared& shared) {
  const TaskOrder<false> order{params};
#pragma unroll 1
  for (int attempt = kPlain;; ++attempt) {
    uint32_t drawn = 0;
#pragma unroll 1
    for (;; ++drawn) {
      const uint32_t ticket = agree_on(shared, [&] { return draw_ticket(params, attempt); });
      if (ticket >= order.count()) break;
      const PlainTask task{params, shared, order.place(ticket)};
      if (!agree_on(shared, [&] { return is_redone(params, attempt, task.place.matrix); }))
        continue;
      attempt == kPlain ? task.run<kIsFirst>() : task.fill_with_nan();
      __syncwarp();
    }
    if (threadIdx.x == 0) shared.drawn.by_block = drawn, shared.drawn.in_all = order.count();
    if (!needs_next_attempt(params, attempt, kWarps, shared.drawn)) return;
  }
}

}  // namespace potrf
