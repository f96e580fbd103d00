// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of 128-byte slabs:
// 64 columns at the fast level; at the accurate level 32 high parts, then their 32 low parts.
//
// In shared memory a stage holds one slab of 128 rows for each operand. Within a strip even rows
// come first, as the tensor cores number them, and 16-byte chunks are swizzled across the banks.
#pragma once

#include "tile.cuh"

constexpr int kSlabBytes = 128;
constexpr int kStages = 3;

// Scales a fast-level row to the top of FP8's range.
constexpr float kCoarseScale = 4.0f;

struct Stage {
  char rows[kTile * kSlabBytes];
  char columns[kTile * kSlabBytes];
};

template <class Level>
struct History {
  static constexpr int kTileBytes = kTile * 2 * Level::kParts;
  static constexpr int kTileSlabs = kTileBytes / kSlabBytes;

  char* matrix;
  int pitch;

  DEVICE History(char* all, int64_t index, int tiles) : pitch((tiles - 1) * kTileBytes) {
    matrix = all + index * (tiles - 1) * kTile * pitch;
  }

  DEVICE char* row(int r) const { return matrix + int64_t(r - kTile) * pitch; }

  DEVICE void store(const TileView& view, int step, const SplitFragment<Level::kParts>& f) const {
    const int c = view.column() + step * kBlock;
    char* to = row(view.row()) + (kIsFast<Level> ? 2 * c : c / 32 * kSlabBytes + c % 32 * 2);
#pragma unroll
    for (int p = 0; p < Level::kParts; ++p) {
      *reinterpret_cast<uint2*>(to + p * kSlabBytes / 2) = {f.part[p].x, f.part[p].y};
      *reinterpret_cast<uint2*>(to + p * kSlabBytes / 2 + pitch) = {f.part[p].z, f.part[p].w};
    }
  }

  // Starts copying one slab of the 128 rows from `top`.
  DEVICE void fetch(char* to, int top, int slab) const {
    const int place = threadIdx.x / 8, chunk = threadIdx.x % 8;
    const int r = place / kBlock * kBlock + place % 8 * 2 + place / 8 % 2;
    const char* from = row(top + r) + slab * kSlabBytes + chunk * 16;
    to += place * kSlabBytes + (chunk ^ place % 8) * 16;
#pragma unroll
    for (int i = 0; i < kTile; i += kThreads / 8)
      copy_16_bytes(to + i * kSlabBytes, from + int64_t(i) * pitch);
  }
};

// The FP8 copy has the fast level's layout, at one byte an entry.
DEVICE void store_coarse(char* all, int64_t index, int tiles, const TileView& view, int step,
                         const Block& block) {
  const int64_t side = (tiles - 1) * kTile;
  char* to = all + (index * side + view.row() - kTile) * side + view.column() + step * kBlock;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float* four = block.at[h];
    *reinterpret_cast<uint32_t*>(to + h * side) =
        pack_e4m3(kCoarseScale * four[0], kCoarseScale * four[1]) |
        pack_e4m3(kCoarseScale * four[2], kCoarseScale * four[3]) << 16;
  }
}

// The 16 x 16 fragment of a staged slab at this strip and quarter.
DEVICE Fragment staged_fragment(const char* slab, int strip, int quarter) {
  const int lane = lane_index();
  const int place = lane / 16 * 8 + lane % 8, chunk = 2 * quarter + lane / 8 % 2;
  return load_matrices(slab + (strip * kBlock + place) * kSlabBytes + (chunk ^ lane % 8) * 16);
}

// Subtracts one slab's product from the strip's first `blocks` blocks.
template <class Level>
DEVICE void subtract_slab(Strip& strip, const char* rows, const char* columns, int warp,
                          int blocks) {
  if constexpr (kIsFast<Level>) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const SplitFragment<1> a{staged_fragment(rows, warp, quarter)};
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        if (b < blocks)
          strip[b] = subtract_product(strip[b], a, {staged_fragment(columns, b, quarter)});
    }
  } else {
    const auto read = [](SplitFragment<2>(&pair)[2], const char* slab, int which) {
#pragma unroll
      for (int i = 0; i < 4; ++i) pair[i % 2].part[i / 2] = staged_fragment(slab, which, i);
    };
    SplitFragment<2> left[2], right[2];
    read(left, rows, warp);
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      if (b >= blocks) continue;
      read(right, columns, b);
      strip[b] = strip[b] - accurate_product<2>(left, right);
    }
  }
}

// Subtracts the products of tile columns [first, end). The stages must be free on entry, and are
// free again after the block's next barrier.
template <class Level, bool kDiagonal>
DEVICE void subtract_columns(Strip& strip, const History<Level>& history, const TileView& view,
                             int first, int end, Stage* stages) {
  const int first_slab = first * history.kTileSlabs, slabs = (end - first) * history.kTileSlabs;
  const auto fetch = [&](int slab, int stage) {
    if (slab < slabs) {
      history.fetch(stages[stage].rows, view.top, first_slab + slab);
      if (!kDiagonal) history.fetch(stages[stage].columns, view.left, first_slab + slab);
    }
    commit_copies();
  };
#pragma unroll
  for (int slab = 0; slab < kStages - 1; ++slab) fetch(slab, slab);
  int stage = 0, spare = kStages - 1;
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab) {
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(slab + kStages - 1, spare);
    const Stage& ready = stages[stage];
    subtract_slab<Level>(strip, ready.rows, kDiagonal ? ready.rows : ready.columns, view.warp,
                         kDiagonal ? view.warp + 1 : kWarps);
    spare = stage, stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}
