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
#include "factor/guards/pivots.cuh"
#include "factor/tiled/order.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

// Gives the whole block a word that its first thread works out.
template <class Function>
DEVICE uint32_t agree_on(PlainShared& shared, Function work_out) {
  __syncthreads();
  if (threadIdx.x == 0) shared.agreed = work_out();
  __syncthreads();
  return __shfl_sync(kAllLanes, shared.agreed, 0);
}

// Whether kPlain is a call's only attempt and, if not, whose call it is.
enum class PlainUse { kAlone, kInLibrary, kOnLeaderboard };

struct PlainTask;

// See tf32_update.cuh. As a template, it needs no definition in a build that does not call it.
template <PlainUse>
DEVICE bool update_in_tf32(WarpTile&, const PlainTask&);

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

  // Lets kHighest's factor stand after all, and aborts this attempt.
  DEVICE void keep_factor() const {
    const ThreadCoord coord = ThreadCoord::own();
    if (coord.thread() == 0) st_relaxed(faults(kHighest).word(), 0);
    if (coord.warp == 0) faults(kPlain).abort_attempt(coord.lane);
  }

  // Returns the lesser progress of this row and of its column's diagonal tile's, once that is at
  // least `count`.
  DEVICE int await(int row, int count) const {
    __syncthreads();
    return await_progress(progress(row), progress(place.column), stamp(kPlain) + count,
                          shared.polled) -
           stamp(kPlain);
  }

  // Each use finds its addresses anew, or they would all take registers throughout.
  DEVICE PlainWarp plain(Summing summing) const {
    return {{params.matrices, place}, shared, summing};
  }

  // Takes the tile from A, less its updates. Returns false if the attempt is aborted. Sums in
  // blocks take A's entry last, or it would absorb many small terms.
  DEVICE bool update(WarpTile& warp_tile, Summing summing, bool is_moot) const {
    const bool in_turn = summing == Summing::kInTurn;
    const int before = place.column * kSteps;
#pragma unroll 1
    for (int done = 0, seen = 0;;) {
      if (done == (in_turn ? 0 : before))
        add_input(warp_tile, plain(summing).view, params.attempts.margins.shift);
      if (done == before) return true;
      if (done + kSteps == before && threadIdx.x < kTile)
        prefetch_line(params.matrices, place, threadIdx.x);
      if (seen <= done) seen = await(place.row, done + 1);
      if (seen == kAborted) return false;
      const int column = done / kSteps, first = done % kSteps;
      const int end = min(seen - column * kSteps, kSteps);
      done += end - first;
      if (is_moot) continue;
      plain(summing).subtract(warp_tile, column * kTile, first, end);
      if (!in_turn && end == kSteps) plain(summing).accumulate(warp_tile, column);
    }
  }

  template <PlainUse kUse>
  DEVICE void run() const {
    constexpr bool kIsFirst = kUse == PlainUse::kAlone;
    // After a fault only the flags matter, and they must still rise in their order.
    const uint32_t fault = ld_relaxed(faults(kPlain).word());
    const float entry = plain(Summing::kInTurn).own_diagonal();
    const uint32_t failures = kIsFirst ? 0 : agree_on(shared, [&] { return remaining_failures(); });
    if (!kIsFirst && place.row == 0 && !failures) return keep_factor();
    const bool lacks_range = kUse == PlainUse::kInLibrary && failures == kUnderflow;
    const Summing summing = kIsFirst || lacks_range ? Summing::kInBlocks : Summing::kInTurn;
    const bool is_moot = agree_on(shared, [&] { return fault; });

    WarpTile warp_tile{};
    if constexpr (kUse == PlainUse::kInLibrary)
      if (lacks_range && !update_in_tf32<kUse>(warp_tile, *this)) return;
    if (!lacks_range && !update(warp_tile, kIsFirst ? summing : Summing::kInTurn, is_moot)) return;
    const int before = place.column * kSteps;
    const auto publish = [&](int steps) {
      publish_progress(progress(place.row), stamp(kPlain) + before + steps);
    };
    if (place.is_diagonal()) {
      const int order =
          is_moot ? (publish(kSteps), 0) : plain(summing).factor(warp_tile, entry, publish);
      if (order && threadIdx.x % 32 == 0) faults(kPlain).report_breakdown(order);
      return;
    }
#pragma unroll 1
    for (int first = 0, end; first < kSteps; first = end) {
      const int seen = await(place.column, before + first + 1);
      if (seen == kAborted) return;
      end = seen - before;
      is_moot ? publish(end) : plain(summing).solve(warp_tile, first, end, publish);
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
template <PlainUse kUse>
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
      attempt == kPlain ? task.run<kUse>() : task.fill_with_nan();
      __syncwarp();
    }
    if (threadIdx.x == 0) shared.drawn.by_block = drawn, shared.drawn.in_all = order.count();
    if (!needs_next_attempt(params, attempt, kWarps, shared.drawn)) return;
  }
}

}  // namespace potrf
