// POTRF of a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. The result goes to a Triangle in shared memory, and to one in global memory if later
// tasks need it. A warp tile's *corner* is its register tile on the diagonal.
//
// Waiting. Warp tile 0 is only a corner, so warp 0 is free to be the *pivot warp*, which runs the
// whole critical path in its registers. The others are *followers*, which take the steps left of
// their corners. A step before its last, a follower hands its last two register tiles to the pivot
// warp, which looks ahead by making that last step itself.
//
//     pivot warp   factor k | handed | solved   solve (k + 1, k), update, factor k + 1 | handed
//                                        |                                                |
//     followers                       solved | solve | column | update; k + 2 hands over -+
//
// The pivot warp's time is that of its instructions, issued one after another. Few blocks run this
// code, and mostly from a cold instruction cache, so its loops stay rolled.
#pragma once

#include "core/newton.cuh"
#include "factor/tiled/barriers.cuh"
#include "factor/tiled/triangle.cuh"
#include "factor/tiled/view.cuh"
#include "schedule/sentinel.cuh"

namespace potrf {

// The arrays go by warp tile.
struct DiagonalScratch {
  PivotScratch pivot;
  SharedFragment pivots[kWarps];
  float stagger[kRegTile];  // puts a pivot fragment's row and its companion's on different banks
  SharedFragment companions[kWarps];  // each first carries its corner to the pivot warp
  RightSolver<Highest>::Stored handed;
  Newton::Start starts[kWarps];
  uint32_t has_settled[kWarps];  // at `high`, whether Newton's iteration found the pivots
};

// Where Newton's iteration gives up. Returns the inverse of the tile's factor. Inlined, its
// preparations would be hoisted onto the critical path.
OUT_OF_LINE RegTile invert_by_pivots(RegTile tile, uint32_t scratch_address, int step, Lane lane) {
  DiagonalScratch& scratch = shared_at<DiagonalScratch>(scratch_address);
  PivotTile<High>{lane, scratch.pivots[step], scratch.companions[step]}.factor(tile, scratch.pivot);
  if (lane.index == 0) scratch.has_settled[step] = false;
  return scratch.pivots[step].read_tile(lane);
}

// A branch on `b` would become an index, and put the warp tile in local memory.
DEVICE RegTile corner_of(const WarpTile& warp_tile, int warp) {
  RegTile corner = warp_tile[0];
#pragma unroll
  for (int e = 8; e < 8 * kSteps; ++e) {
    const float entry = made_now(warp_tile[e / 8].at[e / 4 % 2][e % 4]);
    if (e / 8 == warp) corner.at[e / 4 % 2][e % 4] = entry;
  }
  return corner;
}

// Copies a register tile's lower triangle to its upper one.
DEVICE RegTile symmetric(RegTile tile, SharedFragment& spare, Lane lane) {
  spare.write_tile(tile, lane);
  __syncwarp();
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int r = lane.row() + e / 4, c = lane.column() + e % 4;
    tile.at[e / 4][e % 4] = spare.row(max(r, c))[min(r, c)];
  }
  __syncwarp();
  return tile;
}

// Warps are dealt to four schedulers in turn, and whatever warp 4 does slows warp 0. So it trades
// its warp tile for warp 1's, which has only one step to take. Returns the thread's new place.
DEVICE ThreadCoord trade_warp_tiles(WarpTile& warp_tile, ThreadCoord coord,
                                    DiagonalScratch& scratch) {
  constexpr int kShort = 1, kLong = 4;
  if (coord.warp != kShort && coord.warp != kLong) return coord;
  const auto place = [&](int warp) {
    return (warp == kShort ? scratch.pivots : scratch.companions) + 3;
  };
  const int other = kShort + kLong - coord.warp;
#pragma unroll
  for (int b = 0; b <= kLong; ++b) place(coord.warp)[b].write_sums(warp_tile[b], coord.lane);
  barrier_sync(kTradeBarrier, 2);
#pragma unroll
  for (int b = 0; b <= kLong; ++b) warp_tile[b] = place(other)[b].read_sums(coord.lane);
  return {other, coord.lane};
}

// One warp's part of the work.
template <class Precision>
struct DiagonalWarp {
  static constexpr int kParts = Precision::kParts;
  using Split = SplitFragment<kParts>;

  const TileView& view;
  Triangle<Precision>& triangle;
  Triangle<Precision>& published;
  bool is_published;
  DiagonalScratch& scratch;
  const int warps = view.live_warp_tiles();
  const Lane lane = view.lane;

  DEVICE PivotTile<Precision> pivots(int step) const {
    return {lane, scratch.pivots[step], scratch.companions[step]};
  }

  template <int kCount>
  DEVICE void publish(SharedFragment& to, const SplitFragment<kCount>& x) const {
#pragma unroll
    for (int p = 0; p < kCount; ++p)
      st_relaxed_if(is_published, &to.part[p][lane.index], x.part[p]);
  }

  DEVICE void publish_pivots(int step) const {
    const auto [first, second] = triangle.pivots(step).template read<2>(lane).part;
    publish<2>(published.pivots(step), {without_sentinels(first), without_sentinels(second)});
  }

  DEVICE auto& handed() const {
    return reinterpret_cast<typename RightSolver<Precision>::Stored&>(scratch.handed);
  }

  // For the iteration at `high`. The corner may yet take one step's update.
  DEVICE void put_first_guess(const RegTile& corner) const {
    if (!kIsHigh<Precision>) return;
    const bool is_whole = view.top + view.warp_tile_top() + kRegTile <= view.matrix.n;
    scratch.starts[view.warp].put_scales(corner, is_whole, lane);
    if (lane.index == 0) scratch.has_settled[view.warp] = true;
  }

  // At the first step this waits for every warp, so the triangle may overwrite what they have read.
  DEVICE void await_handed(int step) const { barrier_sync(kHandedBarrier, step ? 2 : warps); }

  // For the pivot warp at `high`. It first calls last_update(corner, near_end), which must call
  // near_end() before it takes its last step's product off the corner.
  template <class LastUpdate>
  DEVICE void iterate_pivots(RegTile tile, LastUpdate last_update) const {
    const Newton newton(lane);
    Newton::Guess guess;
    last_update(tile, [&] {
      put_first_guess(tile);
      __syncwarp();
      guess = Newton::Guess(scratch.starts[0], lane);
    });
#pragma unroll 1
    for (int step = 0;; ++step) {
      RegTile inverse;
      if (!newton.invert(tile, guess, inverse))
        inverse = invert_by_pivots(tile, shared_address(&scratch), step, lane);
      if (step + 1 == warps) {
        publish(published.pivots(step), split<2>(inverse));
        return triangle.pivots(step).write(split<2>(inverse), lane);
      }
      await_handed(step);
      const RightSolver<High> solver(handed(), lane);
      const SplitFragment<2> packed = split<2>(inverse);
      triangle.pivots(step).write(packed, lane);
      barrier_arrive(kSolvedBarrier, warps - step);
      tile = scratch.companions[step + 1].read_sums(lane);
      guess = Newton::Guess(scratch.starts[step + 1], lane);
      const Split x = split<1>(solver.tile.times<High>(packed));
      tile = subtract_product(tile, NegatedA<1>(x), x);
    }
  }

  // The same at `highest`. Its loop is long, so step -1 rehearses it while there is nothing else to
  // do, which brings it to the instruction cache.
  template <class LastUpdate>
  DEVICE void eliminate_pivots(RegTile tile, bool rehearses, LastUpdate last_update) const {
#pragma unroll 1
    for (int step = -1;; ++step) {
      if (step >= 0 || rehearses) pivots(max(step, 0)).factor(tile, scratch.pivot);
      if (step < 0) {
        last_update(tile, [] {});
        continue;
      }
      if (step + 1 < warps) await_handed(step);
      const RightSolver<Highest> solver(handed(), lane);
      tile = scratch.companions[min(step + 1, warps - 1)].read_sums(lane);
      const PivotInverse inverse(pivots(step));
      inverse.pack_into(triangle.pivots(step));
      if (step + 1 == warps) return __syncwarp(), publish_pivots(step);
      barrier_arrive(kSolvedBarrier, warps - step);
      const Split x = split<2>(solver.solve(inverse));
      tile = subtract_product(tile, NegatedA<2>(x), x);
    }
  }

  DEVICE void hand_off(const RightSolver<Precision>& solver, const RegTile& corner) const {
    put_first_guess(corner);
    solver.store(handed(), lane);
    scratch.companions[view.warp].write_sums(corner, lane);
  }

  // For a follower. It calls on_solved(step, x) for each register tile left of its corner. Each
  // step shifts the warp tile left, so that one loop serves them all.
  template <class OnSolved>
  DEVICE void follow(WarpTile& warp_tile, RegTile& corner, OnSolved on_solved) const {
    const int own = view.warp;
    RightSolver<Precision> solver(warp_tile[0]);
    if (own == 1) hand_off(solver, corner);
    barrier_arrive(kHandedBarrier, warps);
#pragma unroll 1
    for (int step = 0;; ++step) {
      barrier_sync(kSolvedBarrier, warps - step);
      const RegTile x = solver.solve(triangle.pivots(step), lane);
      const Split solved = split<kParts>(x);
      const NegatedA<kParts> left(solved);
      triangle.under(step, own).write(solved, lane);
      corner = subtract_product(corner, left, solved);
      if (step + 1 == own) {
        barrier_arrive(kColumnBarrier, warps - step - 1);
        publish(published.under(step, own), solved), publish_pivots(step);
        return on_solved(step, x);
      }
      barrier_sync(kColumnBarrier, warps - step - 1);
      const auto updated = [&](int b) {
        return subtract_product(warp_tile[b], left,
                                triangle.under(step, step + b).template read<kParts>(lane));
      };
      solver = RightSolver<Precision>(updated(1));
      publish(published.under(step, own), solved);
      if (step + 2 == own) {
        hand_off(solver, corner);
        barrier_arrive(kHandedBarrier, 2);
      } else {
        for_reg_tiles<1, kSteps - 2>(own - step - 1, [&](int b) { warp_tile[b] = updated(b + 1); });
      }
      on_solved(step, x);
    }
  }

  // This warp's corner's factor, once the consumers have met. At `high`, `corner` is symmetric.
  DEVICE RegTile factor_of(const RegTile& corner) const {
    if (!kIsHigh<Precision> || !has_settled()) return pivots(view.warp).result();
    return factor_from_inverse(corner, triangle.pivots(view.warp).template read<2>(lane), lane);
  }

  // The vote shows the compiler that all lanes agree.
  DEVICE bool has_settled() const { return __any_sync(kAllLanes, scratch.has_settled[view.warp]); }
};

}  // namespace potrf
