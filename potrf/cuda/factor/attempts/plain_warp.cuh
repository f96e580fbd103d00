// A warp's arithmetic in a task of the attempt kPlain; see factor/plain.cuh.
//
// Layout. Warp w holds warp tile w of the tile, unscaled. The right operand of each product, or the
// triangle of a solve, is a tile of L in shared memory. The zeros are an earlier attempt's.
//
// Waiting. The whole block makes each call, and meets in it.
#pragma once

#include "factor/attempts/verdict.cuh"
#include "factor/plain.cuh"
#include "factor/tiled/view.cuh"

namespace potrf {

struct PlainShared {
  PlainTile<kSteps> tile;
  Divisor<float> diagonal[kTile];
  uint32_t polled[2], agreed;
  Drawn drawn;
};

DEVICE void add_input(WarpTile& warp_tile, const TileView& view, float shift) {
  const int top = view.top + view.warp_tile_top();
  const auto fetched =
      WarpTileView(view.matrix.a_view(), top, view.left, view.lane).fetch_run<kSteps>();
#pragma unroll
  for (int b = 0; b < kSteps; ++b) {
    const int below = top - view.left - b * kRegTile;
    warp_tile[b] = warp_tile[b] + with_shift(fetched[b], below, view.matrix, shift, view.lane);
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

  // Copies steps [first, end) of a tile in the row of this task's diagonal tile to shared memory.
  // The block must meet before they are read.
  DEVICE void stage(int left, int first, int end) const {
    const WarpTileView from = of_l(view.left, left);
    Fetched<1> fetched[kSteps] = {};
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      if (first <= b && b < end) fetched[b] = from.fetch<1>(b * kRegTile);
    __syncthreads();
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      if (first <= b && b < end) shared.tile.put(fetched[b][0], view.warp, b, view.lane);
  }

  // Subtracts the products of steps [first, end) of the tile column that starts at `left`.
  DEVICE void subtract(WarpTile& warp_tile, int left, int first, int end) const {
    const WarpTileView own = of_l(view.top, left);
    const bool needs_all = view.top != view.left || view.warp >= kSteps / 2;
    auto next = own.fetch<1>(first * kRegTile);
    stage(left, first, end);
    __syncthreads();
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      const WholeRows rows(next[0], lane);
      next = own.fetch<1>(min(step + 1, end - 1) * kRegTile);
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

  // Steps [first, end) of TRSM. Each shifts the warp tile left. It calls on_stored() when all that
  // is left is to take the last of them out of the later ones.
  template <class OnStored>
  DEVICE void solve(WarpTile& warp_tile, int first, int end, OnStored on_stored) const {
    stage(view.left, first, end);
    __syncwarp();
    if (first <= view.warp && view.warp < end) put_divisors();
    __syncthreads();
    const WarpTileView own = of_l(view.top, view.left);
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      shared.tile.solve_step<false>(warp_tile[0], step, shared.diagonal, lane);
      own.store(warp_tile[0], step * kRegTile);
      if (step + 1 == end) on_stored();
      shared.tile.eliminate<false>(warp_tile, step, kSteps - 1 - step, summing, lane);
    }
  }

  // At step k, warp k factors its register tile on the diagonal. The warps below solve against
  // that, and then subtract what they all have found. In between it calls on_stored(k + 1), where
  // the block must meet. Returns the order of the first leading minor that ends in this warp's rows
  // and is not positive definite, or zero.
  template <class OnStored>
  DEVICE int factor(WarpTile& warp_tile, OnStored on_stored) const {
    const WarpTileView own = of_l(view.top, view.left);
    const int top = view.top + view.warp * kRegTile;
    const int own_row = top + reread_thread_index() % kRegTile;
    const float least = least_pivot(view.matrix.diagonal(min(own_row, view.matrix.n - 1)));
    uint32_t faults = 0;
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < view.live_warp_tiles(); ++step) {
      if (view.warp == step) {
        warp_tile[0] = factor_plainly(warp_tile[0], shared.tile, step, least, lane);
        faults = __ballot_sync(kAllLanes, !(put_divisors() > 0.0f) && own_row < view.matrix.n);
      }
      __syncthreads();
      if (view.warp > step) {
        shared.tile.solve_step<false>(warp_tile[0], step, shared.diagonal, lane);
        shared.tile.put(warp_tile[0], view.warp, step, view.lane);
      }
      if (view.warp >= step) own.store(warp_tile[0], step * kRegTile);
      on_stored(step + 1);
      if (view.warp > step)
        shared.tile.eliminate<false>(warp_tile, step, view.warp - step, summing, lane);
    }
    return faults ? top + __ffs(faults) : 0;
  }
};

}  // namespace potrf
