// The solo kernel's way in from A and out to L, a 16 x 16 block at a time.
#pragma once

#include "core/unaligned.cuh"

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` slot may be overwritten.
template <bool kAligned>
struct SoloView;

template <>
struct SoloView<true> {
  using Loaded = Block;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    const int r = i * kBlock + lane.row(), c = j * kBlock + lane.column();
    Block block;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      unpack(block.at[h], load_with_line_if(r < n && c <= r + h, matrix.input + ((r + h) * n + c)));
    return block;
  }

  DEVICE Block arrange(const Loaded& loaded, Slot&) const { return loaded; }

  DEVICE void store(const Block& block, int i, int j, Slot&) const {
    const int r = i * kBlock + lane.row(), c = j * kBlock + lane.column();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = block.at[h];
      store_once_if(max(r, c) < n, matrix.output + ((r + h) * n + c), {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE void clear(int i, int j, Slot& spare) const { store({}, i, j, spare); }
};

template <>
struct SoloView<false> {
  using Loaded = StrungBlock;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    return StrungBlock::load(matrix.input, n, i * kBlock, j * kBlock, lane);
  }

  DEVICE Block arrange(const Loaded& loaded, Slot& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const Block& block, int i, int j, Slot& spare) const {
    StrungBlock::from_patches(block, spare, lane)
        .store(matrix.output, n, i * kBlock, j * kBlock, lane);
  }

  DEVICE void clear(int i, int j, Slot&) const {
    StrungBlock{}.store(matrix.output, n, i * kBlock, j * kBlock, lane);
  }
};
