// The consumer warps: they take assignments from the producer, and hold a task's tiles throughout.
#pragma once

#include "factor/guards/precheck.cuh"
#include "factor/tile_kernel/diagonal_task.cuh"
#include "factor/tile_kernel/lower_task.cuh"

namespace potrf {

template <class Traits>
struct Consumer {
  using Precision = typename Traits::Precision;
  static constexpr int kTiles = Traits::kTiles;

  const TileParams& params;
  TileShared<Traits>& shared;
  ConsumerPorts<Traits> ports{params, shared};
  int tasks = 0;

  // Loads the task's tiles and scales them. The consumers meet here.
  DEVICE void load(WarpTile (&warp_tiles)[kTiles], const TileWork& work, Scales* scales,
                   Norms& norms) {
    const TileTask<Traits> task{ports, work, scales[0], norms};
    const auto for_tiles = [&](auto body) {
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        TileView view = task.view;
        view.left += t * kTile;
        if (t == 0 || work.is_wide) body(t, view);
      }
    };
    const bool samples = task.kGuardsResidual && work.place.is_diagonal();
    float diagonals[kTiles] = {};
    for_tiles([&](int t, const TileView& view) {
      diagonals[t] = view.load_diagonal();
      view.load(warp_tiles[t]);
    });
    if (samples) norms.input.give(NormSample(task.view).sum(task.view.lane), task.view);
    for_tiles([&](int t, const TileView& view) {
      view.template fill_scales<Precision>(scales[t], diagonals[t], params.attempts.seed);
      view.arrange(warp_tiles[t], shared.spares[view.warp]);
    });
    meet_consumers();
    // The first tile has no time to spare for this.
    if (samples && work.place.column > 0)
      task.report(precheck(warp_tiles[0], task.view, norms.input.get()));
    if (!kIsHigh<Precision> && params.matrices.jitter && work.place.is_diagonal())
      task.view.jitter(warp_tiles[0]);
    for_tiles([&](int t, const TileView& view) { view.apply_scales(warp_tiles[t], scales[t]); });
    if (Traits::kTakesPanels && params.panel.first > 0)
      subtract_panel_update(warp_tiles[0], params, work.place.matrix, task.view);
  }

  DEVICE void update(WarpTile* warp_tiles, const TileWork& work) {
    const KBlocks blocks{work.k_blocks<Precision>(), work.place.is_diagonal(),
                         Traits::kPacksInOutput};
    ports.ring.end_round_after(blocks.count);
    if (kTiles > 1 && work.is_wide)
      subtract_k_blocks<Precision, kTiles>(warp_tiles, blocks, ports.ring, shared.stages(),
                                           ThreadCoord::own());
    else
      subtract_k_blocks<Precision, 1>(warp_tiles, blocks, ports.ring, shared.stages(),
                                      ThreadCoord::own());
  }

  DEVICE void run_task(TileWork work) {
    auto& own = shared.of_task[++tasks % 2];
    WarpTile warp_tiles[kTiles] = {};
    Traits::mark(params, work.place, kAssigned);
    load(warp_tiles, work, own.scales, own.norms);
#pragma unroll 1
    for (const Scales* scales = own.scales;; ++scales) {
      Traits::mark(params, work.place, kLoaded);
      const PackedWriter<Precision> packed(PackedLOf<Traits>{params}.tile(work.place),
                                           ThreadCoord::own(), work.is_read(params));
      update(warp_tiles, work);
      Traits::mark(params, work.place, kUpdated);
      ThreadCoord coord = ThreadCoord::own();
      if (work.place.is_diagonal()) coord = trade_warp_tiles(warp_tiles[0], coord, shared.scratch);
      const TileTask<Traits> task{ports, work, *scales, own.norms, coord};
      if (work.place.is_diagonal())
        DiagonalTask<Traits>{task}.finish(warp_tiles[0]);
      else
        finish_under_diagonal(task, warp_tiles, packed);
      Traits::mark(params, work.place, kStored);
      if (!work.is_wide) return;
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tiles[0][b] = warp_tiles[kTiles - 1][b];
      work.move_right();
      Traits::mark(params, work.place, kAssigned);
    }
  }

  DEVICE void run() {
#pragma unroll 1
    for (;;) {
      const Assignment given = ports.assignments.front().agreed();
      if (given.work & Assignment::kTask) {
        run_task({params, given, kTiles > 1});
        continue;
      }
      ports.assignments.pop();
      if (given.work == Assignment::kNone) return;
      const ThreadCoord coord = ThreadCoord::own();
#pragma unroll 1
      for (int t = 0; t < given.tiles(); ++t)
        fill_zeros(Traits::matrices(params), given.tile(t), coord.warp, coord.lane);
      __syncwarp();
    }
  }
};

}  // namespace potrf
