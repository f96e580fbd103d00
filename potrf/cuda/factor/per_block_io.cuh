// The per-block kernel's way in from A and out to L, a register tile at a time.
#pragma once

#include "arch/global.cuh"
#include "core/transposed.cuh"
#include "core/unaligned.cuh"
#include "factor/operands.cuh"

namespace potrf {

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` shared fragment may be overwritten.
template <bool kAligned>
struct PerBlockView {
  Operands matrix;
  int n;
  Lane lane;

  // Gives what `arrange` takes. Nothing waits for the load until then.
  DEVICE auto load(int i, int j) const {
    if constexpr (kInputByColumns) {
      return load_by_columns(matrix.input, n, i * kRegTile, j * kRegTile, lane);
    } else if constexpr (!kAligned) {
      return StrungTile::load(matrix.input, n, i * kRegTile, j * kRegTile, lane);
    } else {
      const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
      RegTile tile;
#pragma unroll
      for (int h = 0; h < 2; ++h)
        unpack(tile.at[h], ld_l2_128b_if(r < n && c <= r, matrix.input + ((r + h) * n + c)));
      return tile;
    }
  }

  DEVICE RegTile arrange(const RegTile& loaded, SharedFragment&) const { return loaded; }

  DEVICE RegTile arrange(const StrungTile& loaded, SharedFragment& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const RegTile& tile, int i, int j, SharedFragment& spare) const {
    const int top = i * kRegTile, left = j * kRegTile;
    if constexpr (kOutputByColumns) {
      store_by_columns(tile, matrix.output, n, top, left, lane, kAligned);
    } else if constexpr (kAligned) {
      const int r = top + lane.row(), c = left + lane.column();
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float* x = tile.at[h];
        st_cs_if(max(r, c) < n, matrix.output + ((r + h) * n + c), {x[0], x[1], x[2], x[3]});
      }
    } else {
      StrungTile::from_patches(tile, spare, lane).store(matrix.output, n, top, left, lane);
    }
  }

  // Zeroes all of the i-th 16 rows, as they are stored, a line of 128 bytes at a time.
  DEVICE void fill_zeros(int i) const {
    float* const first = matrix.output + i * kRegTile * n;
    const int count = min(kRegTile, n - i * kRegTile) * n;
#pragma unroll 4
    for (int e = lane.index - int(uint64_t(first) / 4 % 32); e < count; e += 32)
      st_if(e >= 0, first + e, 0.0f);
  }

  // Zeroes the tiles above the diagonal in the i-th 16 rows, as they are stored.
  DEVICE void fill_zeros_above(int i) const {
    constexpr int kRun = kAligned ? 4 : 1;
    const int top = i * kRegTile, rows = min(kRegTile, n - top);
    const int first = kOutputByColumns ? 0 : top + kRegTile, end = kOutputByColumns ? top : n;
#pragma unroll 1
    for (int left = first; left < end; left += 32 * kRun) {
      const int c = left + kRun * lane.index;
      float* to = matrix.output + (top * n + c);
#pragma unroll
      for (int r = 0; r < kRegTile; ++r, to += n) {
        const bool is_wanted = c < end && (!kOutputByColumns || r < rows);
        if (kAligned) st_cs_if(is_wanted, to, {});
        if (!kAligned && is_wanted) *to = 0.0f;
      }
    }
  }
};

}  // namespace potrf
