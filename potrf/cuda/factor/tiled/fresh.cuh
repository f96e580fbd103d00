// A *fresh* tile of the history, at `high`: one that the task to its right reads as it is written.
//
// Waiting. The flag that vouches for a tile comes two trips to L2 after its last word. So the task
// that makes a fresh tile blanks it first, and says that it is *coming* a few steps before its end.
// The next tasks of its row, and of the column that its row starts, then poll it until no word is
// blank. Later tasks go by the flag.
#pragma once

#include "factor/tiled/blanks.cuh"
#include "factor/tiled/history.cuh"

namespace potrf {

constexpr int kComingStep = 5;

// The block meets here. Whatever its last thread says later vouches for the blanks.
template <class Precision>
DEVICE void blank_tile(const History<Precision>& history, const TileView& view) {
  constexpr int kRowChunks = History<Precision>::kTileBytes / 16;
  const int top = view.top + view.thread / kRowChunks;
  char* const to = history.at(top, view) + view.thread % kRowChunks * 16;
#pragma unroll
  for (int r = 0; r < kTile; r += kThreads / kRowChunks)
    st_relaxed_if(history.keeps(top + r), to + r * int64_t(history.pitch), blanks());
  __syncthreads();
  fence_acq_rel_if(view.thread == kThreads - 1);
}

// One thread's share of a stage, on its way through registers.
struct FreshStage {
  static constexpr int kChunks = 2 * HistoryRows::kChunks;

  const HistoryRows (&rows)[2];
  uint4 chunks[kChunks];

  // Starts loading them all, or only those that have come with blanks.
  DEVICE void ask(int slab, bool all = true) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      ld_relaxed_if(all || largest_word(chunks[i]) == kBlank, chunks[i],
                    rows[i % 2].chunk(i / 2, slab));
  }

  // Returns once the slabs that it has asked for are in the stage.
  DEVICE void take(Slab* stage, int slab) {
    while (any_blank(chunks, kChunks)) ask(slab, false);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) rows[i % 2].staged(i / 2, stage[i % 2]) = chunks[i];
  }
};

// As subtract_columns, to the same bits, for one column whose two tiles are coming.
template <class Meanwhile>
DEVICE void subtract_fresh_column(Strip& strip, const HistoryRows (&rows)[2], const TileView& view,
                                  int column, Slab* slabs, Meanwhile meanwhile) {
  FreshStage fresh{rows};
  fresh.ask(2 * column);
#pragma unroll(kMayOverlap<High> ? 2 : 1)  // the portable product would spill
  for (int half = 0; half < 2; ++half) {
    Slab* const stage = slabs + kStagedSlabs - 4 + 2 * half;
    fresh.take(stage, 2 * column + half);
    publish_slabs();
    __syncthreads();
    subtract_slab<High>(&strip, stage[0], stage + 1, view, kSteps,
                        [&] { half ? meanwhile() : fresh.ask(2 * column + 1); });
  }
}

}  // namespace potrf
