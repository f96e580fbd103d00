// A task of the tile kernel in the attempt kPlain; see factor/plain.cuh for its arithmetic.
//
// Layout. Warp w holds strip w of the tile, unscaled. The right operand of each product, or the
// triangle of a solve, is a tile of L in shared memory. The zeros are an earlier attempt's.
//
// Waiting. As any task's, but by flags alone: the output is its history and its mail. No task but
// a matrix's first writes before it has waited, so that one may still keep kHighest's factor.
#pragma once

#include "core/plain_tile.cuh"
#include "core/view.cuh"
#include "factor/probe.cuh"
#include "factor/tiled/task.cuh"

namespace potrf {

struct PlainShared {
  PlainTile<kSteps> tile;
  Divisor<float> diagonal[kTile];
};
static_assert(sizeof(PlainShared) <= sizeof(TileShared::slabs));

// POTRF of a register tile, with `rows` real rows. Its upper triangle may hold anything, before
// and after.
DEVICE void factor_plainly(RegTile& x, int rows, PairedLane lane) {
  const int top = lane.patch.row(), left = lane.patch.column();
#pragma unroll
  for (int k = 0; k < kRegTile; ++k) {
    const int q = k / 4, i = k % 4;
    const float found = lane.from_patch(k / 2 * 4 + q, x.at[k % 2][i]);
    const float pivot = k < rows ? found : 1.0f;
    const auto root = Root<float>::of(pivot);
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

  // This warp's strip of the tile of L at (top, left).
  DEVICE ViewStrip of_l(int top, int left) const {
    const View l = lower_triangle(view.output, view.n, stored_order(view.n), kOutputByColumns);
    return {l, top + view.warp * kRegTile, left, view.lane};
  }

  DEVICE void add_input(Strip& strip, float shift) const {
    Strip input;
    view.load_unstaged(input);
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e) {
      const float entry = input[e / 8].at[e / 4 % 2][e % 4];
      const bool is_diagonal = view.row() + e / 4 % 2 == view.column() + e / 8 * kRegTile + e % 4;
      strip[e / 8].at[e / 4 % 2][e % 4] += is_diagonal ? shifted(entry, shift) : entry;
    }
  }

  // For sums in blocks: adds the earlier tile columns' sum, which waits in this tile's place in L,
  // to that of column `done`. Unless that is the last, the total goes there, and the strip is
  // zeroed.
  DEVICE void accumulate(Strip& strip, int done) const {
    const ViewStrip own = of_l(view.top, view.left);
    if (done > 0) {
      const auto earlier = own.fetch_run<kSteps>();
#pragma unroll
      for (int b = 0; b < kSteps; ++b) strip[b] = strip[b] + earlier[b];
    }
    if ((done + 1) * kTile == view.left) return;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) own.store(strip[b], b * kRegTile), strip[b] = {};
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
  DEVICE void subtract(Strip& strip, int left) const {
    stage(left);
    const ViewStrip own = of_l(view.top, left);
    const bool needs_all = view.top != view.left || view.warp >= kSteps / 2;
    auto next = own.fetch<1>(0);
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const WholeRows rows(next[0], lane);
      next = own.fetch<1>(min(step + 1, kSteps - 1) * kRegTile);
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        if (b < kSteps / 2 || needs_all)
          strip[b] = shared.tile.subtract(strip[b], rows, b, step, summing, lane);
    }
  }

  // Call with this warp's register tile on the diagonal in shared memory. Returns entry i to lane
  // i.
  DEVICE float put_divisors() const {
    const int r = view.warp * kRegTile + view.thread % kRegTile;
    const float root = shared.tile.quads.at(r, r);
    if (view.thread % 32 < kRegTile) shared.diagonal[r] = Divisor<float>::of(root);
    return root;
  }

  DEVICE void solve(const Strip& strip) const {
    stage(view.left);
    put_divisors();
    __syncthreads();
    const ViewStrip own = of_l(view.top, view.left);
    shared.tile.solve<false>(strip, kSteps, shared.diagonal, summing, lane,
                             [&](const RegTile& x, int column) { own.store(x, column); });
  }

  // At step k, warp k factors its register tile on the diagonal. The warps below solve against
  // that, and then subtract what they all have found. Returns the order of the first leading minor
  // that ends in this warp's rows and is not positive definite, or zero.
  DEVICE int factor(Strip& strip) const {
    const ViewStrip own = of_l(view.top, view.left);
    const int top = view.top + view.warp * kRegTile;
    uint32_t faults = 0;
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < view.live_strips(); ++step) {
      if (view.warp == step) {
        factor_plainly(strip[0], view.n - top, lane);
        shared.tile.put(strip[0], step, step, view.lane);
        __syncwarp();
        faults = __ballot_sync(kAllLanes, !(put_divisors() > 0.0f));
      }
      __syncthreads();
      if (view.warp > step) {
        shared.tile.solve_step<false>(strip[0], step, shared.diagonal, lane);
        shared.tile.put(strip[0], view.warp, step, view.lane);
      }
      __syncthreads();
      if (view.warp >= step) own.store(strip[0], step * kRegTile);
      if (view.warp > step)
        shared.tile.eliminate<false>(strip, step, view.warp - step, summing, lane);
    }
    return faults ? top + __ffs(faults) : 0;
  }
};

// kHighest's doubts, less any that the whole matrix's record of underflow dispels.
DEVICE uint32_t remaining_doubts(const Task<Highest>& task) {
  const Workspace& workspace = task.params.workspace;
  const uint32_t doubts = ld_acquire(Faults{workspace, kHighest, task.matrix}.word());
  const Underflow& record = workspace.control.underflows[task.matrix];
  const Underflow all{ld_relaxed(&record.loss),      ld_relaxed(&record.largest),
                      ld_relaxed(&record.weak_rows), ld_relaxed(&record.empty_rows),
                      ld_relaxed(&record.excess),    ld_relaxed(&record.fading)};
  return all.matters(task.view.n) ? doubts : doubts & ~kUnderflow;
}

// Whether kHighest's factor stands after all. If so, this attempt is called off.
DEVICE bool stands(Task<Highest>& task, uint32_t doubts) {
  static_assert(Probe::kRowBytes * kMaxProbedOrder <= sizeof(TileShared::slabs));
  const TileView& view = task.view;
  const float shift = task.params.attempts.margins.shift;
  const Probe probe{{view.input, view.output}, view.n, shift, view.warp, kWarps, view.lane};
  if (doubts && (doubts != kExactStart || probe.grows())) return false;
  if (view.thread == 0) st_relaxed(Faults{task.params.workspace, kHighest, task.matrix}.word(), 0);
  if (view.warp == 0) task.faults().call_off(view.lane);
  return true;
}

template <bool kIsFirst>
DEVICE void run_plain(Task<Highest>& task) {
  const TileView& view = task.view;
  const uint32_t doubts = kIsFirst ? 0 : task.broadcast([&] { return remaining_doubts(task); });
  if (!kIsFirst && task.row == 0 && stands(task, doubts)) return;
  // The votes show the compiler that all lanes agree.
  const bool may_be_singular = !kIsFirst && __any_sync(kAllLanes, doubts != kUnderflow);
  // Each use finds its addresses anew, or they would all take registers throughout.
  const auto plain = [&] {
    task.renew_view();
    return PlainWarp(view, reinterpret_cast<PlainShared&>(task.shared.slabs),
                     may_be_singular ? Summing::kInTurn : Summing::kInBlocks);
  };
  // After a fault only the flags matter, and they must still rise in their order.
  const bool is_moot =
      __any_sync(kAllLanes, task.broadcast([&] { return ld_acquire(task.faults().word()); }));
  const bool is_diagonal = task.row == task.column;
  const uint32_t zero = stamp(kPlain);
  const auto is_called_off = [&] {
    return __any_sync(kAllLanes, max(task.seen.columns, task.seen.mailbox) == zero + kCalledOff);
  };

  // Sums in blocks take A's entry last, or it would absorb many small terms.
  Strip strip{};
#pragma unroll 1
  for (int done = 0;; ++done) {
    if (done == (may_be_singular ? 0 : task.column))
      plain().add_input(strip, task.params.attempts.margins.shift);
    if (done == task.column) break;
    task.await({zero + done + 1, 0});
    if (is_called_off()) return;
    if (is_moot) continue;
    plain().subtract(strip, done * kTile);
    if (!may_be_singular) plain().accumulate(strip, done);
  }
  if (!is_diagonal) task.await_mailbox();
  if (is_called_off()) return;
  if (!is_moot && !is_diagonal) plain().solve(strip);
  const int order = !is_moot && is_diagonal ? plain().factor(strip) : 0;
  if (order && view.lane.index == 0) task.faults().report_breakdown(order);
  RowFlags& flags = task.flags(task.row);
  __syncthreads();
  is_diagonal ? raise_flag(&flags.triangle_open, zero + 1)
              : raise_flag(&flags.columns, zero + task.column + 1);
}

}  // namespace potrf
