// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of slabs.
// An output that is stored by columns leaves just this triangle free. If it holds the history, it
// gets no zeros there, and rows past n are not kept.
#pragma once

#include "arch/sync.cuh"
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

  // Of a tile's first entry in this row.
  DEVICE char* at(int r, const TileView& view) const {
    return row(r) + view.left * 2 * Precision::kParts;
  }

  DEVICE bool keeps(int r) const { return !kOutputHoldsHistory || r < n; }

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

// Stores one lane's share of a tile, two steps at a time.
template <class Precision>
struct HistoryWriter {
  using Step = SplitFragment<Precision::kParts>;

  char* first;
  int pitch;
  bool is_read;

  HistoryWriter() = default;

  DEVICE HistoryWriter(const History<Precision>& history, const TileView& view, bool has_readers)
      : first(pinned(history.at(view.row(), view) + view.lane.column() * 4)),
        pitch(history.pitch),
        is_read(has_readers && history.keeps(view.row())) {}

  // Of an odd step and the step before it.
  DEVICE void store(int step, const Step& earlier, const Step& later) const {
    char* to = first + (step - 1) * kRegTile * 2 * Precision::kParts;
#pragma unroll
    for (int p = 0; p < Precision::kParts; ++p, to += kSlabBytes / 2)
#pragma unroll
      for (int h = 0; h < 2; ++h)
        st_relaxed_if(is_read, to + h * pitch, chunk_of(h, earlier.part[p], later.part[p]));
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
    first = pinned(first), place = pinned(place);
  }

  DEVICE const char* chunk(int i, uint32_t slab) const {
    return first + (steps[i] + slab * kSlabBytes);
  }

  DEVICE uint4& staged(int i, char* stage) const {
    return reinterpret_cast<uint4*>(stage + place)[i * kThreads];
  }

  // Starts copying one slab.
  DEVICE void fetch(char* stage, uint32_t slab) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) cp_async_16(&staged(i, stage), chunk(i, slab));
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
  // With stages to spare, a product runs on through the next barrier, which hides that.
  constexpr bool kOverlaps = kMayOverlap<Precision> && kStages > 3;
  constexpr int kAhead = kStages - 1 - kOverlaps;
  using Stage = Slab[kCount + 1];
  static_assert(sizeof(SlotTable) <= kAhead * sizeof(Stage));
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
  for (int slab = 0; slab < kAhead; ++slab) fetch(slab, spare), spare = after(spare);
  assume(count > 0);  // or ptxas would make each product wait for the last
#pragma unroll 1
  for (int slab = 0; slab < count; ++slab) {
    cp_async_wait<kAhead - 1>();
    publish_slabs();
    __syncthreads();
    subtract_slab<Precision, kCount, kOverlaps>(
        strips, stages[stage][0], &stages[stage][kRows > 1], view,
        kRows > 1 ? kSteps : view.warp + 1,
        [&] { slab + 1 < count ? fetch(slab + kAhead, spare) : meanwhile(); });
    spare = after(spare), stage = after(stage);
  }
  if constexpr (kOverlaps) finish_products<kCount>(strips);
}

}  // namespace potrf
