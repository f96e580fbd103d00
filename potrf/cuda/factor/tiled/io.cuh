// A tile's way in from A, and the scales that it is given there.
#pragma once

#include "arch/cp_async.cuh"
#include "arch/global.cuh"
#include "core/scaling.cuh"
#include "core/transposed.cuh"
#include "factor/attempt.cuh"
#include "factor/tiled/strip.cuh"

namespace potrf {

struct Scales {
  union {
    float column[kTile];    // for a tile under the diagonal, until it is scaled
    float diagonal[kTile];  // for one on it: its diagonal entries, scaled
  };
  float row[kTile];
};

struct TaskPlace {
  int matrix, row, column;
};

// Asks L2 for one of a tile's 128 rows, as it is stored.
DEVICE void prefetch_line(Operands operands, int n, TaskPlace place, int line) {
  const int row = (kInputByColumns ? place.column : place.row) * kTile + line;
  const int left = (kInputByColumns ? place.row : place.column) * kTile;
  const float* from = operands.input + (int64_t(place.matrix) * n + row) * n;
#pragma unroll
  for (int c = left; c < left + kTile; c += 32)
    if (kInputByColumns ? c < n && row < min(n, c + 32) : row < n && c <= row)
      prefetch_l2(from + c);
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
      : input(operands.matrix(matrix, n).input),
        output(operands.matrix(matrix, n).output),
        n(n),
        top(row * kTile),
        left(column * kTile),
        aligned(rows_are_aligned(operands, n)),
        thread(fresh_thread_index()),
        warp(__shfl_sync(kAllLanes, thread / 32, 0)),
        lane{thread % 32} {}

  DEVICE TileView to_the_right() const {
    TileView next = *this;
    next.left += kTile;
    return next;
  }

  DEVICE int live_strips() const { return min(kStrips, (n - top + kRegTile - 1) / kRegTile); }
  DEVICE int local_row() const { return warp * kRegTile + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return thread < kTile ? top + thread : left + thread - kTile; }

  DEVICE float load_diagonal() const {
    return scaled_index() < n ? input[scaled_index() * (n + int64_t(1))] : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float diagonal, uint32_t seed) const {
    const float scale = row_scale<Precision>(diagonal, scaled_index(), seed);
    if (thread < kTile)
      scales.row[thread] = scale;
    else
      scales.column[thread - kTile] = top == left ? diagonal * scale * scale : scale;
  }

  // Places above the diagonal or past n get junk, which never reaches a real entry. Rows that are
  // not aligned come in through `staging`, which is free again after the block's next barrier.
  DEVICE void load(Strip& strip, SlotTable& staging) const {
    if (kInputByColumns) return load_transposed(strip);
    aligned ? load_aligned(strip) : load_staged(strip, staging_rows(staging, warp));
  }

  // The same, with no wait and no shared memory. Rows that are not aligned are slow.
  DEVICE void load_unstaged(Strip& strip) const {
    if (kInputByColumns) return load_transposed(strip);
    if (aligned) return load_aligned(strip);
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e) {
      const int r = row() + e / 4 % 2, c = column() + e / 8 * kRegTile + e % 4;
      strip[e / 8].at[e / 4 % 2][e % 4] = r < n && c <= r ? input[int64_t(r) * n + c] : 0.0f;
    }
  }

  DEVICE void load_aligned(Strip& strip) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + int64_t(row() + h) * n + column();
      const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        unpack(strip[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
    }
  }

  DEVICE void load_transposed(Strip& strip) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      strip[b] = load_by_columns(input, n, top + warp * kRegTile, left + b * kRegTile, lane);
  }

  DEVICE void load_staged(Strip& strip, float* rows) const {
    const int first = top + warp * kRegTile;
    const float* from = input + int64_t(first) * n + left + lane.index;
#pragma unroll 1
    for (int r = 0; r < min(kRegTile, n - first); ++r, from += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (left + c + lane.index <= first + r)
          cp_async_once(rows + r * kTile + c + lane.index, from + c);
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      read_four(strip[i / 2].at[i % 2],
                rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column());
  }

  // A branch on `b` would become an index, and put the strip in local memory.
  DEVICE void jitter(Strip& strip, float shift) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b) jitter_diagonal(strip[b], b == warp ? shift : 0.0f, lane);
  }

  DEVICE void apply_scales(Strip& strip, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
    const float* across = top == left ? scales.row : scales.column;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      float columns[4];
      read_four(columns, across + b * kRegTile + lane.column());
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = strip[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }

  // Clears what lies above the diagonal: the mirror of this tile, or the rest of a diagonal one.
  DEVICE void clear_mirror() const {
    if (kOutputHoldsHistory) return;
    kOutputByColumns ? fill(top, left, 0.0f) : fill(left, top, 0.0f);
  }

  // The mirror tiles that share a diagonal tile's rows, as they are stored.
  DEVICE void clear_mirrors_beside(bool wanted) const {
    if (kOutputHoldsHistory) return;
    const int end = kOutputByColumns ? left : n;
#pragma unroll 1
    for (int first = kOutputByColumns ? 0 : left + kTile; wanted && first < end; first += kTile)
      fill(top, first, 0.0f);
  }

  DEVICE void clear_above_diagonal() const {
    kOutputByColumns ? fill(top, left, 0.0f, 0, warp * kRegTile)
                     : fill(top, left, 0.0f, (warp + 1) * kRegTile);
  }

  // Fills columns [skip, end) of this warp's 16 rows of a tile, all as they are stored.
  DEVICE void fill(int first_row, int first_column, float value, int skip = 0,
                   int end = kTile) const {
    const int n = stored_order(this->n), rows = min(kRegTile, n - first_row - warp * kRegTile);
    end = min(end, n - first_column);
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

}  // namespace potrf
