// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of slabs.
// An output that is stored by columns leaves just this triangle free. If it holds the history, it
// gets no zeros there, and rows past n are not kept.
#pragma once

#include "factor/tiled/slab.cuh"

namespace potrf {

constexpr int kStagedSlabs = POTRF_SLABS;  // which Python chooses for the card

template <class Precision>
struct History {
  static constexpr int kTileBytes = kTile * 2 * Precision::kParts;
  static constexpr int kTileSlabs = kTileBytes / kSlabBytes;

  char* matrix;
  int pitch, n;

  DEVICE History(char* all, int64_t index, int tiles, const TileView& view) : n(view.n) {
    pitch = kOutputHoldsHistory ? 4 * stored_order(n) : (tiles - 1) * kTileBytes;
    matrix = kOutputHoldsHistory ? reinterpret_cast<char*>(view.output) + int64_t(kTile) * pitch
                                 : all + index * (tiles - 1) * kTile * pitch;
  }

  DEVICE char* row(int r) const {
    return matrix + int64_t((kOutputHoldsHistory ? min(r, n - 1) : r) - kTile) * pitch;
  }

  // Stores the register tiles of an odd step and the step before it.
  DEVICE void store(const TileView& view, int step, const SplitFragment<Precision::kParts>& earlier,
                    const SplitFragment<Precision::kParts>& later) const {
    if (kOutputHoldsHistory && view.row() >= n) return;
    char* to = row(view.row()) + (view.left + (step - 1) * kRegTile) * 2 * Precision::kParts +
               view.lane.column() * 4;
#pragma unroll
    for (int p = 0; p < Precision::kParts; ++p, to += kSlabBytes / 2)
      store_chunks(to, pitch, earlier.part[p], later.part[p]);
  }

  // Frees its room in L2, once nobody reads it. A block's threads share the work.
  DEVICE void discard(int tiles, int thread) const {
#pragma unroll 1
    for (int i = 1; i < tiles; ++i) {
      char* const own = row(i * kTile + thread / 2) + thread % 2 * kLineBytes;
#pragma unroll 1
      for (int at = 0; at < i * kTileBytes; at += 2 * kLineBytes) discard_l2(own + at);
    }
  }
};

// One thread's share of the 128 rows of history from `top`. Their addresses are ready before the
// task waits.
struct HistoryRows {
  static constexpr int kChunks = kTile * kSlabBytes / 16 / kThreads;

  const char* first;
  uint32_t steps[kChunks];  // from there to each of its rows
  int place;                // in a stage

  template <class Precision>
  DEVICE HistoryRows(const History<Precision>& history, int top, int thread) {
    const int line = thread / 8, r = top + line / kRegTile * kRegTile + line % 8 * 2 + line / 8 % 2;
    first = history.row(r) + thread % 8 * 16, place = (thread ^ line % 8) * 16;
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      steps[i] = kOutputHoldsHistory ? history.row(r + i * kTile / kChunks) - history.row(r)
                                     : i * kTile / kChunks * history.pitch;
    first = reinterpret_cast<const char*>(pinned(uintptr_t(first))), place = pinned(place);
  }

  // Starts copying one slab.
  DEVICE void fetch(char* stage, uint32_t slab) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      cp_async_16(stage + place + i * kThreads * 16, first + (steps[i] + slab * kSlabBytes));
  }
};

// Subtracts the products of tile columns [first, end): of rows[0] by each of the others, from a
// strip each, or by itself if it is alone. A *stage* is a slab of each. `slabs` must be free on
// entry, and are free again after the block's next barrier. A slot table's worth are when it calls
// `meanwhile`.
template <class Precision, int kRows, class Meanwhile>
DEVICE void subtract_columns(Strip* strips, const HistoryRows (&rows)[kRows], const TileView& view,
                             int first, int end, Slab* slabs, Meanwhile meanwhile) {
  constexpr int kCount = kRows > 1 ? kRows - 1 : 1, kStages = kStagedSlabs / (kCount + 1);
  using Stage = Slab[kCount + 1];
  static_assert(sizeof(SlotTable) <= (kStages - 1) * sizeof(Stage));
  Stage* const stages = reinterpret_cast<Stage*>(slabs);
  constexpr int kSlabs = History<Precision>::kTileSlabs;
  const int first_slab = first * kSlabs, count = (end - first) * kSlabs;
  const auto fetch = [&](int slab, int stage) {
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      if (slab < count) rows[r].fetch(stages[stage][r], first_slab + slab);
    cp_async_commit();
  };
  const auto after = [](int stage) { return stage + 1 == kStages ? 0 : stage + 1; };
  int stage = kStages - 1 - (count - 1) % kStages, spare = stage;
#pragma unroll 1
  for (int slab = 0; slab < kStages - 1; ++slab) fetch(slab, spare), spare = after(spare);
#pragma unroll 1
  for (int slab = 0; slab < count; ++slab) {
    cp_async_wait<kStages - 2>();
    publish_slabs();
    __syncthreads();
    subtract_slab<Precision, kCount>(
        strips, stages[stage][0], &stages[stage][kRows > 1], view,
        kRows > 1 ? kSteps : view.warp + 1,
        [&] { slab + 1 < count ? fetch(slab + kStages - 1, spare) : meanwhile(); });
    spare = stage, stage = after(stage);
  }
}

}  // namespace potrf
