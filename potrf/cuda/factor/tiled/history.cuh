// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of 128-byte slabs:
// 64 columns at `high`; at `highest` 32 high parts, then their 32 low parts.
// Each 32 columns are in the order in which lanes hold them, which no product of two rows can tell.
// An output that is stored by columns leaves just this triangle free. If it holds the history, it
// gets no zeros there, and rows past n are not kept.
//
// In shared memory a stage holds one slab of 128 rows for each operand. Within a strip even rows
// come first, as the tensor cores number them, and 16-byte chunks are swizzled across the banks.
#pragma once

#include "arch/wgmma.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

constexpr int kSlabBytes = 128;
constexpr int kStages = POTRF_STAGES;  // which Python chooses for the card

struct Stage {
  char rows[kTile * kSlabBytes];
  char columns[kTile * kSlabBytes];
};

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
    for (int p = 0; p < Precision::kParts; ++p, to += kSlabBytes / 2) {
      const Fragment a = earlier.part[p], b = later.part[p];
      *reinterpret_cast<uint4*>(to) = {a.x, a.y, b.x, b.y};
      *reinterpret_cast<uint4*>(to + pitch) = {a.z, a.w, b.z, b.w};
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

// subtract_slab waits for the whole block's copies of one slab, calls `refill`, and subtracts the
// slab's product from at least the strip's first `count` register tiles. It has two twins.
#ifdef POTRF_HAS_WGMMA

template <class Precision, class Refill>
DEVICE void subtract_slab(Strip& strip, const char* rows, const char* columns, const TileView& view,
                          int /* count */, Refill refill) {
  fence_proxy_async();
  __syncthreads();
  rows += view.warp / 4 * 64 * kSlabBytes;
  Strip apart{};  // the sum at `highest`, which must stay out of the strip
  Strip& sum = kIsHigh<Precision> ? strip : apart;
  wgmma_fence(sum);
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int q = 0; q < 4; ++q) wgmma(sum, rows, q, columns, q);
  } else {
#pragma unroll
    for (int q = 0; q < 4; ++q) wgmma(sum, rows, q ^ 2, columns, q);
#pragma unroll
    for (int q = 0; q < 2; ++q) wgmma(sum, rows, q, columns, q);
  }
  wgmma_commit();
  refill();
  wgmma_wait(sum);
  if constexpr (!kIsHigh<Precision>) {
#pragma unroll
    for (int b = 0; b < kSteps; ++b) strip[b] = strip[b] + sum[b];
  }
}

#else

// The 16 x 16 fragment of a staged slab at this strip and quarter.
DEVICE Fragment staged_fragment(const char* slab, int strip, int quarter, int lane) {
  const int place = lane / 16 * 8 + lane % 8, chunk = 2 * quarter + lane / 8 % 2;
  return ldmatrix_x4(slab + (strip * kRegTile + place) * kSlabBytes + (chunk ^ lane % 8) * 16);
}

template <class Precision, class Refill>
DEVICE void subtract_slab(Strip& strip, const char* rows, const char* columns, const TileView& view,
                          int count, Refill refill) {
  __syncthreads();
  refill();
  const int warp = view.warp, lane = view.lane.index;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const NegatedA<1> a(SplitFragment<1>{staged_fragment(rows, warp, quarter, lane)});
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        if (b < count)
          strip[b] = subtract_product(strip[b], a, {staged_fragment(columns, b, quarter, lane)});
    }
  } else {
    const auto read = [lane](SplitFragment<2>(&pair)[2], const char* slab, int which) {
#pragma unroll
      for (int i = 0; i < 4; ++i) pair[i % 2].part[i / 2] = staged_fragment(slab, which, i, lane);
    };
    SplitFragment<2> pair[2];
    read(pair, rows, warp);
    const NegatedA<2> left[2] = {NegatedA<2>(pair[0]), NegatedA<2>(pair[1])};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      if (b >= count) continue;
      read(pair, columns, b);
      strip[b] = subtract_products<2>(strip[b], left, pair);
    }
  }
}

#endif

// Subtracts the products of tile columns [first, end). The stages must be free on entry, and are
// free again after the block's next barrier. All but the last are free when it calls `meanwhile`.
template <class Precision, bool kDiagonal, class Meanwhile>
DEVICE void subtract_columns(Strip& strip, const HistoryRows& own, const HistoryRows& others,
                             const TileView& view, int first, int end, Stage* stages,
                             Meanwhile meanwhile) {
  constexpr int kSlabs = History<Precision>::kTileSlabs;
  const int first_slab = first * kSlabs, slabs = (end - first) * kSlabs;
  const auto fetch = [&](int slab, int stage) {
    if (slab < slabs) {
      own.fetch(stages[stage].rows, first_slab + slab);
      if (!kDiagonal) others.fetch(stages[stage].columns, first_slab + slab);
    }
    cp_async_commit();
  };
  const auto after = [](int stage) { return stage + 1 == kStages ? 0 : stage + 1; };
  int stage = kStages - 1 - (slabs - 1) % kStages, spare = stage;
#pragma unroll
  for (int slab = 0; slab < kStages - 1; ++slab) fetch(slab, spare), spare = after(spare);
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab) {
    cp_async_wait<kStages - 2>();
    const char* rows = stages[stage].rows;
    const char* columns = kDiagonal ? rows : stages[stage].columns;
    subtract_slab<Precision>(strip, rows, columns, view, kDiagonal ? view.warp + 1 : kSteps, [&] {
      slab + 1 < slabs ? fetch(slab + kStages - 1, spare) : meanwhile();
    });
    spare = stage, stage = after(stage);
  }
}

}  // namespace potrf
