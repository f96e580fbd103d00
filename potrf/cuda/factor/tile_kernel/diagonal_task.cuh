// The end of a task on the diagonal: SYRK by the tile to its left, as that is handed off, and
// POTRF.
#pragma once

#include "factor/tile_kernel/task.cuh"

namespace potrf {

// In a large batch, finished matrices' packed L would crowd the others' out of L2. With more tiles
// than this, discarding it takes longer than it saves.
constexpr int kMaxDiscardedTiles = 5;

template <class Traits>
struct DiagonalTask {
  using Precision = typename Traits::Precision;
  static constexpr bool kGuardsResidual = TileTask<Traits>::kGuardsResidual;
  static constexpr int kParts = Precision::kParts;

  const TileTask<Traits>& task;
  const TileParams& params = task.params;
  const TileView& view = task.view;
  const TilePlace place = task.place;
  const DiagonalWarp<Precision> own{view, task.area().own.triangle,
                                    *task.packed_l().triangle(place.matrix, place.column),
                                    task.is_read(), task.shared.scratch};
  const int left_steps = task.work.has_left_tile() ? kSteps : 0;

  // A warp tile's register tiles left of its corner.
  DEVICE SharedFragment* solved(int warp_tile) const {
    return task.area().own.parked + (warp_tile * (warp_tile - 1) >> 1);
  }

  // Steps [first, end) of the last update, for the corner and the warp tile's first kCount register
  // tiles.
  template <int kCount>
  DEVICE void subtract_left_tile(RegTile* warp_tile, RegTile& corner, int first, int end) const {
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      const PackedStep<Precision>& left = task.area().left_tile[step];
      task.await_step(step);
      const SplitFragment<kParts> rows = left.read(view.warp, view.lane);
      corner = subtract_product(corner, NegatedA<kParts>(rows), rows);
#pragma unroll
      for (int b = 0; b < kCount; ++b)
        warp_tile[b] =
            subtract_product(warp_tile[b], NegatedA<kParts>(rows), left.read(b, view.lane));
    }
  }

  DEVICE void run_pivots(RegTile& corner) const {
    const auto last_update = [&](RegTile& tile, auto near_end) {
      subtract_left_tile<0>(nullptr, tile, 0, left_steps - 1);
      near_end();
      subtract_left_tile<0>(nullptr, tile, kSteps - 1, left_steps);
      corner = tile;
      task.mark(kFirstStep);
    };
    if constexpr (kIsHigh<Precision>)
      own.iterate_pivots(corner, last_update);
    else
      own.eliminate_pivots(corner, left_steps > 0, last_update);
    // Even an empty hand-off must be taken, or the receivers could fall a whole one behind.
#pragma unroll 1
    for (int step = 1; left_steps == 0 && step < kSteps; ++step) task.await_step(step);
  }

  DEVICE void follow(WarpTile& warp_tile, RegTile& corner) const {
    view.warp < kWarps / 2 ? subtract_left_tile<kSteps / 2 - 1>(warp_tile, corner, 0, left_steps)
                           : subtract_left_tile<kSteps - 1>(warp_tile, corner, 0, left_steps);
    own.follow(warp_tile, corner, [&](int step, const RegTile& x) {
      solved(view.warp)[step].write_sums(x, view.lane);
    });
  }

  // Stores one register tile left of the diagonal. Its sums along the rows take its place.
  DEVICE void store_solved(int warp_tile, int step, RoundingErrors& errors) const {
    TileView of = view;
    of.warp = warp_tile;
    SharedFragment& shared_fragment = solved(warp_tile)[step];
    RoundingErrors found(of, task.scales);
    WarpTileWriter(of, task.scales, task.spare())
        .store(task.round(shared_fragment.read_sums(view.lane), found), step);
    if (!kGuardsResidual) return;
    errors.column = fmaxf(errors.column, found.column);
    reinterpret_cast<float2&>(shared_fragment.part[0][view.lane.index]) = {found.rows[0],
                                                                           found.rows[1]};
  }

  // A follower that has ended stores the last column that it knows to be whole, from its own warp
  // tile down, and then its own last register tile. So the last follower has little left to do.
  DEVICE void store_column(RoundingErrors& errors) const {
#pragma unroll 1
    for (int i = view.warp > 1 ? view.warp : own.warps; i <= own.warps; ++i)
      store_solved(i < own.warps ? i : view.warp, view.warp - 1 - (i < own.warps), errors);
  }

  // Call once the consumers have met.
  DEVICE void gather_row_sums(RoundingErrors& errors) const {
#pragma unroll
    for (int step = 0; step + 1 < kSteps; ++step) {
      if (step >= view.warp) continue;
      const float2 sums =
          reinterpret_cast<float2&>(solved(view.warp)[step].part[0][view.lane.index]);
      errors.rows[0] += sums.x, errors.rows[1] += sums.y;
    }
  }

  // Stores a live warp's corner, and returns its factor. It adds this lane's guard failures.
  DEVICE RegTile store_corner(const RegTile& corner, uint32_t& failures) const {
    const RegTile factor = own.factor_of(corner);
    task.writer().store(factor, view.warp);
    if constexpr (kIsHigh<Precision>)
      failures |= corner_failures<kGuardsResidual>(own, corner, factor, task.scales, task.norms);
    else
      failures |= pivot_failures(own, params.attempts.margins.min_pivot);
    if (task.is_strict()) failures |= task.underflow_guard().on_diagonal(factor, solved(view.warp));
    return factor;
  }

  // For the condition estimate's sums. Call before this task can raise the same flag.
  DEVICE void await_left_tile() const {
    await_all(&params.workspace.flags(place.matrix, place.row).progress, left_steps > 0,
              stamp(Traits::kAttempt) + place.column, view.lane);
  }

  // A matrix's last task has waited, at first hand or not, until every other has done its reading.
  DEVICE void discard_packed_l() const {
    const bool is_crowded = params.batch() > params.schedule.matrices.group;
    if (place.row + 1 == params.tiles() && is_crowded && params.panel.first == 0 &&
        params.tiles() <= kMaxDiscardedTiles && !Traits::kPacksInOutput)
      task.packed_l().discard(place.matrix, view.thread());
  }

  DEVICE void finish(WarpTile& warp_tile) const {
    const bool is_live = view.warp < own.warps;
    RegTile corner = corner_of(warp_tile, view.warp), factor{};
    if (kIsHigh<Precision>) {
      corner = symmetric(corner, task.spare(), view.lane);
      put_tolerance(own, kGuardsResidual ? task.norms.input.get() : kMaxFloat, task.scales);
    }
    task.await_step(0);
    if (view.warp == 0)
      run_pivots(corner);
    else if (is_live)
      follow(warp_tile, corner);
    task.mark(kSolved);
    if (task.guards_condition() && view.warp == DiagonalEstimate::first_warp(own.warps))
      await_left_tile();
    task.publish();
    task.ports.assignments.pop();
    if (task.work.is_rehearsal) return task.release_area();

    uint32_t failures = 0;
    if constexpr (Traits::kEstimates)
      if (is_live && task.guards_condition())
        failures =
            DiagonalEstimate{own, task.scales, task.estimates()[place.row], task.shared.samples}
                .run();
    RoundingErrors errors(view, task.scales);
    if (is_live && view.warp > 0) store_column(errors);
    meet_consumers();
    if (is_live && kGuardsResidual) gather_row_sums(errors);
    if (is_live) factor = store_corner(corner, failures);
    task.release_area();
    if (kGuardsResidual) {
      const float allowance = task.norms.allowance(factor, view, task.scales);
      if (view.thread() == 0) atomicMax(task.allowance(), __float_as_uint(allowance));
      failures |= errors.failures(allowance, view.warp);
    }
    task.report(failures);
    discard_packed_l();
  }
};

}  // namespace potrf
