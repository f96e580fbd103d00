// The receiver warps do all of a task's dealings with the critical path, and write its zeros.
//
// Waiting. They take each task through the same stages:
//
//     sentinels, `open` | zeros | the hand-off | await the consumers' stores, `progress`
#pragma once

#include "factor/guards/condition.cuh"
#include "factor/tile_kernel/shared.cuh"
#include "factor/tiled/barriers.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

template <class Traits>
struct Receiver {
  using Precision = typename Traits::Precision;
  const TileParams& params;
  TileShared<Traits>& shared;
  int index;
  Lane lane;
  Channel<Assignment, 1>::End assignments{shared.assignments};
  int hand_offs = 0;  // that it has brought

  DEVICE RowFlags& flags(int matrix, int row) const { return params.workspace.flags(matrix, row); }

  // Lets the next task on the critical path poll for this tile. The consumers store it only after
  // the first step of their own hand-off, and so after its sentinels.
  DEVICE void open(TilePlace place) const {
    const PackedLOf<Traits> packed{params};
    const PackedTile tile = packed.tile(place);
    if (place.is_diagonal())
      fill_with_sentinels({reinterpret_cast<char*>(packed.triangle(place.matrix, place.column))},
                          Triangle<Precision>::kSegments, index, lane);
    else
      fill_with_sentinels(tile, kSteps * tile.step_segments, index, lane);
    if (Traits::kEstimates && place.is_diagonal()) {
      TileSamples& y = params.workspace.estimates_of(place.matrix)[place.row].y;
      fill_with_sentinels({reinterpret_cast<char*>(y)}, kSampleSegments, index, lane);
    }
    barrier_sync(kSentinelBarrier, kReceivers);
    red_release_max_if(index == kReceivers - 1 && lane.index == 0,
                       &flags(place.matrix, place.row).open[place.row - place.column],
                       stamp(Traits::kAttempt) + 1);
  }

  // It pauses before each warp tile, so that the block's loads never queue behind many stores.
  DEVICE void write_zeros(const Assignment& given) const {
    constexpr int kPauseNanoseconds = 1000;
#pragma unroll 1
    for (int i = index; i < given.tiles() * kWarps; i += kReceivers) {
      nanosleep(kPauseNanoseconds);
      fill_zeros(Traits::matrices(params), given.tile(i / kWarps), i % kWarps, lane);
      __syncwarp();
    }
  }

  // Of the column's triangle or, for a diagonal tile, of the tile to its left. The panel's first
  // tile has an empty one.
  DEVICE HandOffPlan plan_for(const TileWork& work) const {
    const TilePlace place = work.place;
    const PackedLOf<Traits> packed{params};
    const RowFlags& of = flags(place.matrix, place.column);
    const uint32_t zero = stamp(Traits::kAttempt);
    if (!place.is_diagonal())
      return {{reinterpret_cast<char*>(packed.triangle(place.matrix, place.column))},
              &of.open[0],
              &of.progress,
              zero + 1,
              zero + place.column + 1,
              Triangle<Precision>::kFirstRun,
              Precision::kParts,
              0};
    if (!work.has_left_tile()) return {};
    const PackedTile left = packed.tile({place.matrix, place.row, place.column - 1});
    return {left,
            &of.open[1],
            &of.progress,
            zero + 1,
            zero + place.column,
            left.step_segments,
            0,
            packed.kStepSegments - left.step_segments};
  }

  // The flag waits for the consumers' stores to land, and they go on meanwhile.
  DEVICE void publish(TilePlace place) const {
    uint32_t* const flag = pinned(&flags(place.matrix, place.row).progress);
    const uint32_t count = pinned(stamp(Traits::kAttempt) + place.column + 1);
    barrier_sync(kStoredBarrier, kWarps + 1);
    red_release_max_if(lane.index == 0, flag, count);
  }

  DEVICE void run() {
#pragma unroll 1
    for (;;) {
      const Assignment given = assignments.front().agreed();
      assignments.pop();
      if (given.work == Assignment::kNone) return;
      if (!(given.work & Assignment::kTask)) continue;
      TileWork work{params, given, Traits::kTiles > 1}, last = work;
      if (last.is_wide) last.move_right();
      if (last.is_read(params) && last.place.row <= last.place.column + 1) open(last.place);
      if (given.work & Assignment::kZeroFill) write_zeros(given);
#pragma unroll 1
      for (;; work.move_right()) {
        receive<Precision::kParts, Traits::kPollDepth>(
            plan_for(work), shared.stages()->k_blocks[0], shared.arrived, index, lane,
            [&] { mbarrier_wait(shared.has_room, hand_offs++ % 2); });
        if (index == 0 && work.is_read(params)) publish(work.place);
        __syncwarp();
        if (!work.is_wide) break;
      }
    }
  }
};

}  // namespace potrf
