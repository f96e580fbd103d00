// Views: matrices in global memory with any strides, read and written a register tile at a time.
//
// A view may hold only a band of diagonals, such as a triangle. Entries outside its band or its
// edges are never touched, and are read as zeros.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

constexpr int kUnbounded = 0x7fffffff;

// The entries (r, c) with lowest <= c - r <= highest.
struct Band {
  int lowest, highest;

  DEVICE static Band whole() { return {-kUnbounded, kUnbounded}; }
  DEVICE bool holds(int r, int c) const { return lowest <= c - r && c - r <= highest; }

  // Whether it has any entry of the square of this side at (top, left).
  DEVICE bool meets(int top, int left, int side) const {
    return left - top + side > lowest && left - top - side < highest;
  }
};

// A patch whose loads may be in flight. Nothing waits for them until it is arranged.
struct Fetched {
  float raw[8];
  bool by_columns;

  DEVICE RegTile arrange() const {
    RegTile tile;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = by_columns ? raw[e % 4 * 2 + e / 4] : raw[e];
    return tile;
  }
};

struct View {
  float* data;
  int64_t down, across;  // the strides, in entries
  int rows, columns;
  Band band;

  DEVICE float& at(int r, int c) const { return data[r * down + c * across]; }
  DEVICE bool holds(int r, int c) const { return r < rows && c < columns && band.holds(r, c); }

  DEVICE View transposed() const {
    return {data, across, down, columns, rows, {-band.highest, -band.lowest}};
  }

  // Whether a patch is two runs of 16 bytes, or four of 8.
  DEVICE bool has_aligned_rows() const {
    return across == 1 && (uintptr_t(data) | down * 4) % 16 == 0;
  }
  DEVICE bool has_aligned_columns() const {
    return down == 1 && (uintptr_t(data) | across * 4) % 8 == 0;
  }

  DEVICE bool holds_tile(int top, int left) const {
    return holds(top + kRegTile - 1, left) && holds(top, left + kRegTile - 1);
  }

  // The register tile whose corner is (top, left).
  DEVICE Fetched fetch(int top, int left, Lane lane) const {
    const int r = top + lane.row(), c = left + lane.column();
    const float* from = &at(r, c);
    const bool is_whole = holds_tile(top, left);
    Fetched patch{{}, is_whole && has_aligned_columns()};
    if (patch.by_columns) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = *reinterpret_cast<const float2*>(from + i * across);
        patch.raw[2 * i] = pair.x, patch.raw[2 * i + 1] = pair.y;
      }
    } else if (is_whole && has_aligned_rows()) {
      read_four(patch.raw, from), read_four(patch.raw + 4, from + down);
    } else if (top < rows && left < columns && band.meets(top, left, kRegTile)) {
#pragma unroll
      for (int e = 0; e < 8; ++e)
        if (holds(r + e / 4, c + e % 4)) patch.raw[e] = from[e / 4 * down + e % 4 * across];
    }
    return patch;
  }

  DEVICE void store(const RegTile& tile, int top, int left, Lane lane) const {
    const int r = top + lane.row(), c = left + lane.column();
    float* to = &at(r, c);
    const auto& [x, y] = tile.at;
    const bool is_whole = holds_tile(top, left);
    if (is_whole && has_aligned_columns()) {
#pragma unroll
      for (int i = 0; i < 4; ++i) *reinterpret_cast<float2*>(to + i * across) = {x[i], y[i]};
    } else if (is_whole && has_aligned_rows()) {
      write_four(to, {x[0], x[1], x[2], x[3]}), write_four(to + down, {y[0], y[1], y[2], y[3]});
    } else {
#pragma unroll
      for (int e = 0; e < 8; ++e)
        if (holds(r + e / 4, c + e % 4)) to[e / 4 * down + e % 4 * across] = tile.at[e / 4][e % 4];
    }
  }
};

// Register tiles side by side, all of whose loads are in flight together.
template <int kCount>
struct FetchedRun {
  Fetched tiles[kCount];

  DEVICE FetchedRun(const View& view, int top, int left, Lane lane) {
#pragma unroll
    for (int b = 0; b < kCount; ++b) tiles[b] = view.fetch(top, left + b * kRegTile, lane);
  }

  DEVICE RegTile operator[](int b) const { return tiles[b].arrange(); }
};

}  // namespace potrf
