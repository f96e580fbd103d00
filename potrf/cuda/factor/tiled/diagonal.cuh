// POTRF of a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. Finished register tiles go to the lower triangle of a slot table, with pivot slots on its
// diagonal, which are packed at `high`. Each also waits in FP32 in its mirror's slot, to be stored.
//
// Waiting. At step k, warp k leads: it factors its pivots, and the warps below wait for it. They
// solve, and wait for each other's results before they update. Warp k + 1 needs only its own
// result, so it goes straight on to lead. Warp k waits for the results too, to store them.
#pragma once

#include "factor/tiled/guards.cuh"
#include "factor/tiled/mail.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

constexpr int kPivotBarrier = 1, kColumnBarrier = 2;

struct DiagonalScratch {
  PivotScratch pivot;
  Slot spares[kWarps];      // one for each warp
  float stagger[kRegTile];  // puts a slot's row and its companion's on different banks
  Slot companions[kSteps];
};

// One warp's part of the work. Building one does what need not wait for the tile.
template <class Precision>
struct DiagonalWarp {
  static constexpr int kParts = Precision::kParts;

  const TileView& view;
  const Scales& scales;
  SlotTable& table;
  DiagonalScratch& scratch;
  const Mail<Precision, true>& mail;
  const int warps = view.live_strips();
  Newton newton;

  // `norm` is a lower bound on ||A||, or huge if the residual has no limit.
  DEVICE DiagonalWarp(Strip& strip, const TileView& view, const Scales& scales, SlotTable& table,
                      DiagonalScratch& scratch, const Mail<Precision, true>& mail, float norm)
      : view(view), scales(scales), table(table), scratch(scratch), mail(mail) {
    if constexpr (kIsHigh<Precision>) {
      newton = Newton(view.lane, newton_tolerance(norm, view, scales));
      mirror_corner(strip);
    }
  }

  // Copies the lower triangle of the strip's register tile on the diagonal to its upper one. A
  // branch on `b` would become an index, and put the strip in local memory.
  DEVICE void mirror_corner(Strip& strip) const {
    Slot& spare = scratch.spares[view.warp];
    RegTile corner = strip[0];
#pragma unroll
    for (int e = 8; e < 8 * kSteps; ++e) {
#if __CUDA_ARCH__ >= 1000  // for which a choice between references becomes one too
      const float entry = strip[e / 8].at[e / 4 % 2][e % 4];
      if (e / 8 == view.warp) corner.at[e / 4 % 2][e % 4] = entry;
#else
      corner.at[e / 4 % 2][e % 4] =
          e / 8 == view.warp ? strip[e / 8].at[e / 4 % 2][e % 4] : corner.at[e / 4 % 2][e % 4];
#endif
    }
    spare.write_tile(corner, view.lane);
    __syncwarp();
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int r = view.lane.row() + e / 4, c = view.lane.column() + e % 4;
      const float entry = spare.row(max(r, c))[min(r, c)];
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        strip[b].at[e / 4][e % 4] = b == view.warp ? entry : strip[b].at[e / 4][e % 4];
    }
    __syncwarp();
  }

  DEVICE PivotTile<Precision> pivots(int step) const {
    Slot& slot = kIsHigh<Precision> ? scratch.spares[step] : table[step][step];
    return {view.lane, slot, scratch.companions[step]};
  }

  DEVICE RegTile solve(const RightSolver<Precision>& solver, int step) const {
    barrier_sync<kPivotBarrier>(warps - step);
    if constexpr (kIsHigh<Precision>)
      return solver.solve(table[step][step], view.lane);
    else
      return solver.solve(PivotInverse(pivots(step)));
  }

  DEVICE void share(const RegTile& x, int step) const {
    table[step][view.warp].write(split<kParts>(x), view.lane);
    table[view.warp][step].write_tile(x, view.lane);
  }

  // Takes every step before this warp's own but the last.
  DEVICE void follow(Strip& strip) const {
#pragma unroll 1
    for (int step = 0; step + 1 < view.warp; ++step) {
      const RegTile x = solve(RightSolver<Precision>(strip[0]), step);
      share(x, step);
      barrier_sync<kColumnBarrier>(warps - step);
      mail.send(step, split<kParts>(x));
      eliminate_step(strip, split<kParts>(x), step, view.warp + 1, table, view.lane);
    }
  }

  // Takes that last step, if any, out of the register tile on the diagonal.
  DEVICE void take_over(const RightSolver<Precision>& left, RegTile& tile) const {
    const int step = view.warp - 1;
    if (step < 0) return;
    const RegTile x = solve(left, step);
    tile = subtract_product(tile, NegatedA<kParts>(split<kParts>(x)), split<kParts>(x));
    share(x, step);
    bar_arrive<kColumnBarrier>(warps - step);
    mail.send(step, split<kParts>(x));
  }

  // The last step has none, and its barrier may still be gathering for the step before.
  DEVICE void await_results() const {
    if (view.warp + 1 < warps) barrier_sync<kColumnBarrier>(warps - view.warp);
  }

  // Takes this warp's own step.
  template <class Update>
  DEVICE void lead(const RegTile& left, RegTile tile, Update last_update, float min_pivot,
                   Findings& found) const {
    const PivotTile<Precision> own = pivots(view.warp);
    const int rows = view.n - view.top - view.warp * kRegTile;
    const bool is_real = view.lane.index % kRegTile < rows;
    if constexpr (kIsHigh<Precision>) {
      const Newton::Guess guess(tile, rows >= kRegTile, view.lane);
      RightSolver<Precision> solver(left);
      uint4& low = solver.tile.low;
      low = {made_now(low.x), made_now(low.y), made_now(low.z), made_now(low.w)};
      last_update(tile);
      take_over(solver, tile);
      RegTile inverse;
      SplitFragment<2> packed;
      const auto offer = [&](const RegTile& w) {
        inverse = w, packed = split<2>(w);
        table[view.warp][view.warp].write(packed, view.lane);
      };
      const bool has_settled = newton.invert(tile, guess, offer);
      if (!has_settled) own.factor(tile, scratch.pivot), offer(own.slot.read_tile(view.lane));
      barrier_sync<kPivotBarrier>(warps - view.warp);
      mail.send_pivot(packed);
      await_results();

      if (has_settled) own.recover(inverse);
      found.corner = own.result();
      const SplitFragment<2> factor = split<2>(found.corner);
      if (has_settled) found.unsettled = subtract_product(tile, NegatedA<2>(factor), factor);
      const float* originals = scales.diagonal + view.warp * kRegTile;
      if (is_real)
        found.doubts = own.has_small_pivot(originals) * kSmallPivot |
                       own.has_large_inverse(originals) * kLargeInverse;
    } else {
      last_update(tile);
      take_over(RightSolver<Precision>(left), tile);
      own.factor(tile, scratch.pivot);
      barrier_sync<kPivotBarrier>(warps - view.warp);
      if (mail.is_read) mail.send_pivot(PivotInverse(own).packed());
      await_results();
      found.corner = own.result();
      if (is_real && !own.has_pivot_over(min_pivot)) found.doubts = kSmallPivot;
    }
  }

  // Stores the step that this warp has led.
  DEVICE void store(Findings& found) const {
    const int step = view.warp;
    Slot& spare = scratch.spares[step];
    __syncwarp();  // at `high` that has been the pivot slot
    StripWriter(view, scales, step).append(found.corner, spare);
#pragma unroll 1
    for (TileView below = view; ++below.warp < warps;) {
      Slot& parked = table[below.warp][step];
      const RegTile x = parked.read_tile(view.lane);
      StripWriter(below, scales, step).append(kIsHigh<Precision> ? rounded(x) : x, spare);
      if constexpr (kIsHigh<Precision>) found.note_errors(x - rounded(x), below, scales, parked);
    }
    view.clear_above_diagonal();
  }

  // `last_update` may take a little more off the first register tile, once all else is ready.
  template <class Update>
  DEVICE Findings factor(Strip& strip, float min_pivot, Update last_update) const {
    Findings found;
    if (view.warp >= warps) return found;
    follow(strip);
    if (view.warp == 0) strip[1] = strip[0];
    lead(strip[0], strip[1], last_update, min_pivot, found);
    store(found);
    mail.announce();
    return found;
  }
};

}  // namespace potrf
