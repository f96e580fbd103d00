// A task of the tile kernel in the attempt kPlain; see factor/plain.cuh for its arithmetic.
//
// Layout. Warp w holds warp tile w of the tile, unscaled. The right operand of each product, or the
// triangle of a solve, is a tile of L in shared memory. The zeros are an earlier attempt's.
//
// Waiting. A block has no producer here, and waits by progress flags alone: updates read the output
// itself. No task but a matrix's first writes before it has waited, so that one may still keep
// kHighest's factor.
#pragma once

#include "core/plain_tile.cuh"
#include "factor/attempts/verdict.cuh"
#include "factor/condition.cuh"
#include "factor/guards/pivots.cuh"
#include "factor/tiled/order.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

struct PlainShared {
  PlainTile<kSteps> tile;
  Divisor<float> diagonal[kTile];
  uint32_t polled[2], agreed;
  Drawn drawn;
};
static_assert(ConditionEstimate::kRowBytes * kMaxEstimatedOrder <= sizeof(PlainShared::tile));

// POTRF of a register tile, with `rows` real rows. Its upper triangle may hold anything, before
// and after. Lane k has row k's least pivot.
DEVICE void factor_plainly(RegTile& x, int rows, float least, PairedLane lane) {
  const int top = lane.patch.row(), left = lane.patch.column();
#pragma unroll
  for (int k = 0; k < kRegTile; ++k) {
    const int q = k / 4, i = k % 4;
    const float found = lane.from_patch(k / 2 * 4 + q, x.at[k % 2][i]);
    const float pivot = found < __shfl_sync(kAllLanes, least, k) ? 0.0f : found;
    const auto root = Root<float>::of(k < rows ? pivot : 1.0f);
    float own[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      own[h] = root.divide(lane.from(q, x.at[h][i]));
      if (lane.q == q) x.at[h][i] = top + h == k ? root.root : own[h];
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float other = lane.from_patch((left + j) / 2 * 4, own[j % 2]);
#pragma unroll
      for (int h = 0; h < 2; ++h)
        if (left + j > k) x.at[h][j] = fmaf(-own[h], other, x.at[h][j]);
    }
  }
}

// One warp's part of the work.
struct PlainWarp {
  PairedLane lane;
  TileView view;  // as seen from that lane's patch
  PlainShared& shared;
  Summing summing;

  DEVICE PlainWarp(const TileView& own, PlainShared& shared, Summing summing)
      : lane(own.lane), view(own), shared(shared), summing(summing) {
    view.lane = lane.patch;
  }

  // This warp's warp tile of the tile of L at (top, left).
  DEVICE WarpTileView of_l(int top, int left) const {
    return {view.matrix.l_view(), top + view.warp * kRegTile, left, view.lane};
  }

  DEVICE void add_input(WarpTile& warp_tile, float shift) const {
    const WarpTileView a(view.matrix.a_view(), view.top + view.warp_tile_top(), view.left,
                         view.lane);
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      const RegTile input = a.fetch<1>(b * kRegTile)[0];
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const float entry = input.at[e / 4][e % 4];
        const bool is_diagonal = view.row() + e / 4 == view.column() + b * kRegTile + e % 4;
        warp_tile[b].at[e / 4][e % 4] += is_diagonal ? view.matrix.shifted(entry, shift) : entry;
      }
    }
  }

  // For sums in blocks: adds the earlier tile columns' sum, which waits in this tile's place in L,
  // to that of column `done`. Unless that is the last, the total goes there, and the warp tile is
  // zeroed.
  DEVICE void accumulate(WarpTile& warp_tile, int done) const {
    const WarpTileView own = of_l(view.top, view.left);
    if (done > 0) {
      const auto earlier = own.fetch_run<kSteps>();
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tile[b] = warp_tile[b] + earlier[b];
    }
    if ((done + 1) * kTile == view.left) return;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) own.store(warp_tile[b], b * kRegTile), warp_tile[b] = {};
  }

  // Copies a tile from the row of this task's diagonal tile to shared memory.
  DEVICE void stage(int left) const {
    const auto fetched = of_l(view.left, left).fetch_run<kSteps>();
    __syncthreads();
#pragma unroll
    for (int b = 0; b < kSteps; ++b) shared.tile.put(fetched[b], view.warp, b, view.lane);
    __syncthreads();
  }

  // Subtracts the products of the tile column that starts at `left`.
  DEVICE void subtract(WarpTile& warp_tile, int left) const {
    stage(left);
    const WarpTileView own = of_l(view.top, left);
    const bool needs_all = view.top != view.left || view.warp >= kSteps / 2;
    auto next = own.fetch<1>(0);
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const WholeRows rows(next[0], lane);
      next = own.fetch<1>(min(step + 1, kSteps - 1) * kRegTile);
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        if (b < kSteps / 2 || needs_all)
          warp_tile[b] = shared.tile.subtract(warp_tile[b], rows, b, step, summing, lane);
    }
  }

  // Call with this warp's register tile on the diagonal in shared memory. Returns entry i to lane
  // i.
  DEVICE float put_divisors() const {
    const int r = view.warp * kRegTile + reread_thread_index() % kRegTile;
    const float root = shared.tile.quads.at(r, r);
    if (reread_thread_index() % 32 < kRegTile) shared.diagonal[r] = Divisor<float>::of(root);
    return root;
  }

  DEVICE void solve(const WarpTile& warp_tile) const {
    stage(view.left);
    put_divisors();
    __syncthreads();
    const WarpTileView own = of_l(view.top, view.left);
    shared.tile.solve<false>(warp_tile, kSteps, shared.diagonal, summing, lane,
                             [&](const RegTile& x, int column) { own.store(x, column); });
  }

  // At step k, warp k factors its register tile on the diagonal. The warps below solve against
  // that, and then subtract what they all have found. Returns the order of the first leading minor
  // that ends in this warp's rows and is not positive definite, or zero.
  DEVICE int factor(WarpTile& warp_tile) const {
    const WarpTileView own = of_l(view.top, view.left);
    const int top = view.top + view.warp * kRegTile;
    const int own_row = min(top + reread_thread_index() % kRegTile, view.matrix.n - 1);
    const float least = least_pivot(view.matrix.diagonal(own_row));
    uint32_t faults = 0;
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < view.live_warp_tiles(); ++step) {
      if (view.warp == step) {
        factor_plainly(warp_tile[0], view.matrix.n - top, least, lane);
        shared.tile.put(warp_tile[0], step, step, view.lane);
        __syncwarp();
        faults = __ballot_sync(kAllLanes, !(put_divisors() > 0.0f));
      }
      __syncthreads();
      if (view.warp > step) {
        shared.tile.solve_step<false>(warp_tile[0], step, shared.diagonal, lane);
        shared.tile.put(warp_tile[0], view.warp, step, view.lane);
      }
      __syncthreads();
      if (view.warp >= step) own.store(warp_tile[0], step * kRegTile);
      if (view.warp > step)
        shared.tile.eliminate<false>(warp_tile, step, view.warp - step, summing, lane);
    }
    return faults ? top + __ffs(faults) : 0;
  }
};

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
    WarpTile warp_tile{};
#pragma unroll 1
    for (int done = 0, seen = 0;; ++done) {
      if (done == (may_be_singular ? 0 : place.column))
        plain().add_input(warp_tile, params.attempts.margins.shift);
      if (done == place.column) break;
      if (seen <= done) seen = await(place.row, done + 1);
      if (seen == kAborted) return;
      if (is_moot) continue;
      plain().subtract(warp_tile, done * kTile);
      if (!may_be_singular) plain().accumulate(warp_tile, done);
    }
    if (!place.is_diagonal() && await(place.column, place.column + 1) == kAborted) return;
    if (!is_moot && !place.is_diagonal()) plain().solve(warp_tile);
    const int order = !is_moot && place.is_diagonal() ? plain().factor(warp_tile) : 0;
    if (order && threadIdx.x % 32 == 0) faults(kPlain).report_breakdown(order);
    publish_progress(progress(place.row), stamp(kPlain) + place.column + 1);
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
