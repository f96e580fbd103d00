// 128 x 128 tiles spread over a block of eight warps, and their way in from A.
//
// Layout. Warp w holds rows [16 w, 16 w + 16) of the tile as a strip of eight blocks. Between
// loading and storing, row and column i of the matrix are multiplied by a scale taken from A's
// diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "core/reg_tile.cuh"

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kTile = kRegTile * kWarps;

using Strip = RegTile[kWarps];

// Calls body(b) for kFirst <= b < end, with `end` rounded up to even: a branch for each block would
// stop their loads and products from overlapping. The spare call only turns junk into other junk.
template <int kFirst, int kEnd = kWarps, class Body>
DEVICE void for_reg_tiles(int end, Body body) {
  if (kEnd == 2 || end > kEnd - 2) {
#pragma unroll
    for (int b = kFirst; b < kEnd; ++b) body(b);
  } else if constexpr (kEnd > 2) {
    for_reg_tiles<kFirst, kEnd - 2>(end, body);
  }
}

// The finished blocks of a tile in shared memory, by 16-column step and then by strip.
using SlotTable = Slot[kWarps][kWarps];

// Takes a step's solved block out of the blocks to its right, up to `end`, and shifts them left.
// The step's block is thus always strip[0], and one short loop serves all steps.
template <int kParts>
DEVICE void eliminate_step(Strip& strip, const SplitFragment<kParts>& solved, int step, int end,
                           const SlotTable& table, Lane lane) {
  const NegatedA<kParts> left(solved);
  const Slot* below = reinterpret_cast<const Slot*>(table) + step * (kWarps + 1);
  for_reg_tiles<1>(end - step, [&](int b) {
    strip[b - 1] = subtract_product(strip[b], left, below[b].template read<kParts>(lane));
  });
}

struct Scales {
  float row[kTile];
  float column[kTile];
  float diagonal[kTile];  // the rows' diagonal entries, scaled
  float turns[kTile];     // a cosine and a sine for each pair of columns
};

// The fast level scrambles its roundings, so that equal entries do not all err the same way. It
// multiplies each row by a factor and turns each pair of columns by an angle, which no product of
// two rows can tell. Both come from this fixed hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index) {
  uint32_t hash = (index + 1) * 0x9e3779b1u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return 1.0f - (hash >> 9) * 0x1p-24f;
}

// The cosine for an even column, the sine for an odd one.
DEVICE float turn(int column) {
  const float t = 2.0f * dither(~(column | 1)) - 1.0f;
  return (column % 2 ? 2.0f * t : 1.0f - t * t) * rcp_approx(1.0f + t * t);
}

// Makes a step's solved block an operand of the tensor cores.
template <class Precision>
struct Rounder {
  float turns[4];

  DEVICE Rounder(const Scales& scales, int step, Lane lane) {
    if constexpr (kIsHigh<Precision>)
      read_four(turns, &scales.turns[step * kRegTile + lane.column()]);
  }

  DEVICE SplitFragment<Precision::kParts> operator()(const RegTile& x) const {
    RegTile turned = x;
    if constexpr (kIsHigh<Precision>) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const float *pair = &x.at[i / 4][i % 4], cosine = turns[i % 4], sine = turns[i % 4 + 1];
        turned.at[i / 4][i % 4] = fmaf(cosine, pair[0], -sine * pair[1]);
        turned.at[i / 4][i % 4 + 1] = fmaf(cosine, pair[1], sine * pair[0]);
      }
    }
    return split<Precision::kParts>(turned);
  }
};

template <class Precision>
DEVICE float row_scale(float diagonal, int row) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Precision::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsHigh<Precision> ? power * dither(row) : power;
}

// One tile of one matrix, as one thread sees it.
struct TileView {
  const float* input;  // the matrix
  float* output;
  int n;
  int top, left;  // the tile's first row and column
  bool aligned;
  int thread, warp;
  Lane lane;

  // The shuffle shows the compiler that `warp` is the same in every lane.
  DEVICE TileView(Operands operands, int n, int64_t matrix, int row, int column)
      : input(operands.input + matrix * n * n),
        output(operands.output + matrix * n * n),
        n(n),
        top(row * kTile),
        left(column * kTile),
        aligned(rows_are_aligned(operands, n)),
        thread(fresh_thread_index()),
        warp(__shfl_sync(kAllLanes, thread / 32, 0)),
        lane{thread % 32} {}

  DEVICE int live_warps() const { return min(kWarps, (n - top + kRegTile - 1) / kRegTile); }
  DEVICE int local_row() const { return warp * kRegTile + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return thread < kTile ? top + thread : left + thread - kTile; }

  DEVICE float load_diagonal() const {
    return scaled_index() < n ? input[scaled_index() * (n + int64_t(1))] : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float diagonal) const {
    const float scale = row_scale<Precision>(diagonal, scaled_index());
    if (thread < kTile) {
      scales.row[thread] = scale;
      scales.diagonal[thread] = diagonal * scale * scale;
    } else {
      scales.column[thread - kTile] = scale;
      if constexpr (kIsHigh<Precision>) scales.turns[thread - kTile] = turn(scaled_index());
    }
  }

  // Places above the diagonal or past n get junk, which never reaches a real entry. Rows that are
  // not aligned come in through `staging`, which is free again after the block's next barrier.
  DEVICE void load(Strip& strip, SlotTable& staging) const {
    if (!aligned) return load_staged(strip, staging[warp][0].row(0));
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + int64_t(row() + h) * n + column();
      const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        unpack(strip[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
    }
  }

  DEVICE void load_staged(Strip& strip, float* rows) const {
    const int first = top + warp * kRegTile;
    const float* from = input + int64_t(first) * n + left + lane.index;
#pragma unroll 1
    for (int r = 0; r < min(kRegTile, n - first); ++r, from += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (left + c + lane.index <= first + r)
          cp_async_4_evict_first(rows + r * kTile + c + lane.index, from + c);
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kWarps; ++i)
      read_four(strip[i / 2].at[i % 2],
                rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column());
  }

  DEVICE void apply_scales(Strip& strip, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      float columns[4];
      read_four(columns, &scales.column[b * kRegTile + lane.column()]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = strip[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }

  // Fills this warp's 16 rows of the tile at (first_row, first_column), from `skip` columns in.
  DEVICE void fill(int first_row, int first_column, int skip, float value) const {
    const int rows = min(kRegTile, n - first_row - warp * kRegTile),
              end = min(kTile, n - first_column);
    float* to = output + int64_t(first_row + warp * kRegTile) * n + first_column;
    if (aligned) {
      const int c = 4 * lane.index;
#pragma unroll
      for (int r = 0; r < kRegTile; ++r, to += n)
        st_cs_if(r < rows && c >= skip && c < end, to + c, {value, value, value, value});
    } else {
#pragma unroll 1
      for (int r = 0; r < rows; ++r, to += n)
#pragma unroll
        for (int first = 0; first < kTile; first += 32)
          if (const int c = first + lane.index; c >= skip && c < end) st_cs(to + c, value);
    }
  }
};
