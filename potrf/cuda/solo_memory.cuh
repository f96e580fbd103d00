// Where the solo kernel finds a matrix's 16 x 16 blocks: in A, in L, and on its shelf.
#pragma once

#include "block.cuh"

// One matrix, as one lane sees it. Between loading and storing, row and column i are multiplied by
// scales[i]. Places above the diagonal or past n get junk, which never reaches a real entry.
struct SoloView {
  const float* input;
  float* output;
  const float* scales;
  int n;
  bool aligned;
  float shift;
  Lane lane;

  DEVICE int row(int i) const { return i * kBlock + lane.row(); }
  DEVICE int column(int j) const { return j * kBlock + lane.column(); }

  DEVICE Block load(int i, int j) const {
    Block block;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + ((row(i) + h) * n + column(j));
      const int room = row(i) + h < n ? row(i) + h + 1 - column(j) : 0;
      if (aligned) {
        unpack(block.at[h], load_with_line_if(room > 0, from));
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c) block.at[h][c] = c < room ? from[c] : 0.0f;
      }
    }
    return block;
  }

  DEVICE Block scaled(Block block, int i, int j) const {
    float columns[4];
    read_four(columns, scales + column(j));
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      float& entry = block.at[e / 4][e % 4];
      entry = entry * scales[row(i) + e / 4] * columns[e % 4];
    }
    if (shift != 0.0f) {
#pragma unroll
      for (int e = 0; e < 8; ++e)
        if (row(i) + e / 4 == column(j) + e % 4) block.at[e / 4][e % 4] *= 1.0f + shift;
    }
    return block;
  }

  DEVICE void put(int r, int c, float4 v) const {
    const int room = r < n ? n - c : 0;
    aligned ? store_four<true>(output + (r * n + c), v, room)
            : store_four<false>(output + (r * n + c), v, room);
  }

  DEVICE void store(const Block& block, int i, int j) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float *x = block.at[h], s = quick_reciprocal(scales[row(i) + h]);
      put(row(i) + h, column(j), {x[0] * s, x[1] * s, x[2] * s, x[3] * s});
    }
  }

  DEVICE void clear(int i, int j) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) put(row(i) + h, column(j), {});
  }
};

// The finished blocks that later steps need. Block (i, j) is written at step j and last read at
// step i, so at most a quarter of the matrix is live: the rectangle of rows from `half` on and
// columns before it. The triangle above borrows that rectangle's columns before they are written,
// and the triangle to its right borrows its rows once they are dead.
//
// With kSpills, only the first `kept` slots are in shared memory, and the rest in global memory.
template <bool kSpills>
struct Shelf {
  Slot* shared;
  Slot* spilled;
  int kept;
  int half, height;

  DEVICE Shelf(Slot* shared, Slot* all_spilled, int kept, int steps)
      : shared(shared), kept(kept), half((steps + 1) / 2), height(steps / 2 + 1) {
    spilled = all_spilled + int64_t(blockIdx.x) * ((half + 1) * height - kept);
  }

  DEVICE Slot& operator()(int i, int j) const {
    const int index = i < half   ? (i + 1) * height + j
                      : j < half ? j * height + i - half + 1
                                 : (i - half - 1) * height + j - half;
    return kSpills && index >= kept ? spilled[index - kept] : shared[index];
  }
};
