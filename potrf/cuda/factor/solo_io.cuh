// The solo kernel's way in from A and out to L, a register tile at a time.
#pragma once

#include "arch/global.cuh"
#include "core/unaligned.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` slot may be overwritten.
template <bool kAligned>
struct SoloView;

template <>
struct SoloView<true> {
  using Loaded = RegTile;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      unpack(tile.at[h], ld_l2_128b_if(r < n && c <= r + h, matrix.input + ((r + h) * n + c)));
    return tile;
  }

  DEVICE RegTile arrange(const Loaded& loaded, Slot&) const { return loaded; }

  DEVICE void store(const RegTile& tile, int i, int j, Slot&) const {
    const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = tile.at[h];
      st_cs_if(max(r, c) < n, matrix.output + ((r + h) * n + c), {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE void clear(int i, int j, Slot& spare) const { store({}, i, j, spare); }
};

template <>
struct SoloView<false> {
  using Loaded = StrungTile;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    return StrungTile::load(matrix.input, n, i * kRegTile, j * kRegTile, lane);
  }

  DEVICE RegTile arrange(const Loaded& loaded, Slot& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const RegTile& tile, int i, int j, Slot& spare) const {
    StrungTile::from_patches(tile, spare, lane)
        .store(matrix.output, n, i * kRegTile, j * kRegTile, lane);
  }

  DEVICE void clear(int i, int j, Slot&) const {
    StrungTile{}.store(matrix.output, n, i * kRegTile, j * kRegTile, lane);
  }
};

}  // namespace potrf
