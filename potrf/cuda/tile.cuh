// 128 x 128 tiles spread over a block of eight warps, and their way in from A and out to L.
//
// Layout. Warp w holds rows [16 w, 16 w + 16) of the tile as a strip of eight blocks. Between
// loading and storing, row and column i of the matrix are multiplied by a scale taken from A's
// diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "block.cuh"

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kTile = kBlock * kWarps;

using Strip = Block[kWarps];

// Calls body(b) for kFirst <= b < end, with `end` rounded up to even: a branch for each block would
// stop their loads and products from overlapping. The spare call only turns junk into other junk.
template <int kFirst, int kEnd = kWarps, class Body>
DEVICE void for_blocks(int end, Body body) {
  if (end > kEnd - 2 && end > kFirst) {
#pragma unroll
    for (int b = kFirst; b < kEnd; ++b) body(b);
  } else if constexpr (kEnd > 2) {
    for_blocks<kFirst, kEnd - 2>(end, body);
  }
}

// The finished blocks of a tile in shared memory, by 16-column step and then by strip.
using SlotTable = Slot[kWarps][kWarps];

// Takes a step's solved block out of the blocks to its right, up to `end`, and shifts them left.
// The step's block is thus always strip[0], and one short loop serves all steps.
template <int kParts>
DEVICE void eliminate_step(Strip& strip, const SplitFragment<kParts>& solved, int step, int end,
                           const SlotTable& table) {
  const Slot* below = &table[0][0] + step * (kWarps + 1);
  for_blocks<1>(end - step, [&](int b) {
    strip[b - 1] = subtract_product(strip[b], solved, below[b].template read<kParts>());
  });
}

struct Scales {
  float row[kTile];
  float column[kTile];
  float diagonal[kTile];  // the rows' diagonal entries, scaled
};

// A fixed factor in (0.5, 1] for each row. It stops the fast level's roundings from lining up.
DEVICE float dither(uint32_t row) {
  uint32_t hash = (row + 1) * 0x9e3779b1u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return 1.0f - (hash >> 9) * 0x1p-24f;
}

template <class Level>
DEVICE float row_scale(float diagonal, int row) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Level::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsFast<Level> ? power * dither(row) : power;
}

// One tile of one matrix, as one thread sees it.
struct TileView {
  const float* input;  // the matrix
  float* output;
  int n;
  int top, left;  // the tile's first row and column
  int warp;
  bool aligned;

  DEVICE int live_warps() const { return min(kWarps, (n - top + kBlock - 1) / kBlock); }
  DEVICE int local_row() const { return warp * kBlock + patch_row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + patch_column(); }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const {
    return threadIdx.x < kTile ? top + threadIdx.x : left + threadIdx.x - kTile;
  }

  DEVICE float load_diagonal() const {
    return scaled_index() < n ? input[scaled_index() * (n + int64_t(1))] : 1.0f;
  }

  template <class Level>
  DEVICE void fill_scales(Scales& scales, float diagonal) const {
    const float scale = row_scale<Level>(diagonal, scaled_index());
    if (threadIdx.x < kTile) {
      scales.row[threadIdx.x] = scale;
      scales.diagonal[threadIdx.x] = diagonal * scale * scale;
    } else {
      scales.column[threadIdx.x - kTile] = scale;
    }
  }

  // Places past n are zero. Those above the diagonal hold junk, which never reaches a real entry.
  DEVICE void load(Strip& strip) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + int64_t(row() + h) * n + column();
      const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
      for (int c = 0; c < kTile; ++c)
        if (c % kBlock < 4) strip[c / kBlock].at[h][c % kBlock] = 0.0f;
      if (aligned) {
#pragma unroll
        for (int c = 0; c < kTile; c += kBlock)
          if (c < room)
            unpack(strip[c / kBlock].at[h], load_once(reinterpret_cast<const float4*>(from + c)));
      } else {
#pragma unroll
        for (int c = 0; c < kTile; ++c)
          if (c % kBlock < 4 && c < room) strip[c / kBlock].at[h][c % kBlock] = from[c];
      }
    }
  }

  DEVICE void apply_scales(Strip& strip, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      float columns[4];
      read_four(columns, &scales.column[b * kBlock + patch_column()]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = strip[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }

  // Fills this warp's 16 rows of the tile at (first_row, first_column), from `skip` columns in.
  DEVICE void fill(int first_row, int first_column, int skip, float value) const {
    const int r = first_row + warp * kBlock, rows = min(kBlock, n - r);
    const int end = min(kTile, n - first_column);
    float* to = output + int64_t(r) * n + first_column;
    if (aligned) {
      const int c = 4 * lane_index();
#pragma unroll
      for (int i = 0; i < kBlock; ++i, to += n)
        store_once_if(i < rows && c >= skip && c < end, to + c, {value, value, value, value});
    } else {
#pragma unroll 1
      for (int i = 0; i < rows; ++i)
#pragma unroll 1
        for (int c = skip + lane_index(); c < end; c += 32) to[int64_t(i) * n + c] = value;
    }
  }
};

// Stores a strip's finished blocks from left to right, undoing the rows' scales.
struct StripWriter {
  float* to;
  float unscale[2];
  int n, rows, room;
  bool aligned;

  DEVICE StripWriter(const TileView& view, const Scales& scales)
      : to(view.output + int64_t(view.row()) * view.n + view.column()),
        unscale{quick_reciprocal(scales.row[view.local_row()]),
                quick_reciprocal(scales.row[view.local_row() + 1])},
        n(view.n),
        rows(view.n - view.row()),
        room(view.n - view.column()),
        aligned(view.aligned) {}

  DEVICE void append(const Block& block) {
    float fours[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) fours[i / 4][i % 4] = block.at[i / 4][i % 4] * unscale[i / 4];
    store_rows(to, n, fours, rows, room, aligned);
    to += kBlock, room -= kBlock;
  }
};
