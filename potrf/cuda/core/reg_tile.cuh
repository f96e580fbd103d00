// Register tiles: 16 x 16 numbers spread over a warp, and their form in memory.
//
// Layout. Lane 4 g + q holds the 2 x 4 patch at row 2 g, column 4 q. The tensor cores number rows
// and columns otherwise, but a product does not mind as long as both operands agree. This order
// makes a lane's share of a row one 16-byte access, and lets one fragment serve on either side.
//
//     column   0..3   4..7   8..11  12..15
//     row 0, 1  lane 0    1      2      3
//     row 2, 3       4    5      6      7
//     ...
//     row 14, 15    28   29     30     31
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr int kRegTile = 16;

// A lane, and where its patch starts.
struct Lane {
  int index;

  DEVICE int row() const { return index / 4 * 2; }
  DEVICE int column() const { return index % 4 * 4; }
};

DEVICE float sum_across(float x, Lane lane, int first_distance, int end_distance) {
#pragma unroll
  for (int distance = first_distance; distance < end_distance; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

struct RegTile {
  float at[2][4];
};

// A register tile in FP16: x and y are the patch's first row, z and w its second.
using Fragment = uint4;

DEVICE RegTile operator+(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] += b.at[i / 4][i % 4];
  return a;
}

DEVICE RegTile operator-(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] -= b.at[i / 4][i % 4];
  return a;
}

DEVICE RegTile operator*(RegTile a, float factor) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] *= factor;
  return a;
}

// The largest magnitude in this lane's patches.
template <int kCount>
DEVICE float largest_in(const RegTile (&tiles)[kCount]) {
  float largest = 0.0f;
#pragma unroll
  for (int e = 0; e < 8 * kCount; ++e)
    largest = fmaxf(largest, fabsf(tiles[e / 8].at[e / 4 % 2][e % 4]));
  return largest;
}

// Calls body(b) for kFirst <= b < end, with `end` rounded up to even: a branch for each b would
// stop their loads and products from overlapping. The spare call only turns junk into other junk.
template <int kFirst, int kEnd, class Body>
DEVICE void for_reg_tiles(int end, Body body) {
  if (kEnd <= 2 || end > kEnd - 2) {
#pragma unroll
    for (int b = kFirst; b < kEnd; ++b) body(b);
  } else if constexpr (kEnd > 2) {
    for_reg_tiles<kFirst, kEnd - 2>(end, body);
  }
}

// A register tile as a sum of FP16 parts: the rounded value, then what the rounding lost.
template <int kParts>
struct SplitFragment {
  Fragment part[kParts];
};

DEVICE Fragment round_to_halves(const RegTile& b) {
  return {cvt_f16x2(b.at[0][0], b.at[0][1]), cvt_f16x2(b.at[0][2], b.at[0][3]),
          cvt_f16x2(b.at[1][0], b.at[1][1]), cvt_f16x2(b.at[1][2], b.at[1][3])};
}

DEVICE RegTile widen(Fragment f) {
  const float2 a = cvt_f32x2(f.x), b = cvt_f32x2(f.y);
  const float2 c = cvt_f32x2(f.z), d = cvt_f32x2(f.w);
  return {{{a.x, a.y, b.x, b.y}, {c.x, c.y, d.x, d.y}}};
}

// widen(round_to_halves(b)), with each pair swapped, so that the compiler keeps no earlier
// fragment for it. Pairs from two rows would make paired blocks spill.
DEVICE RegTile rounded(RegTile b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float* const two = &b.at[i / 2][i % 2 * 2];
    const float2 pair = cvt_f32x2(cvt_f16x2(two[1], two[0]));
    two[1] = pair.x, two[0] = pair.y;
  }
  return b;
}

template <int kParts>
DEVICE SplitFragment<kParts> split(const RegTile& b) {
  SplitFragment<kParts> result;
  result.part[0] = round_to_halves(b);
  if constexpr (kParts == 2) result.part[1] = round_to_halves(b - widen(result.part[0]));
  return result;
}

// One register tile's worth of shared or global memory: two parts of 16 bytes for each lane.
struct Slot {
  uint4 part[2][32];

  template <int kParts>
  DEVICE SplitFragment<kParts> read(Lane lane) const {
    SplitFragment<kParts> f;
#pragma unroll
    for (int p = 0; p < kParts; ++p) f.part[p] = part[p][lane.index];
    return f;
  }

  template <int kParts>
  DEVICE void write(const SplitFragment<kParts>& f, Lane lane) {
#pragma unroll
    for (int p = 0; p < kParts; ++p) part[p][lane.index] = f.part[p];
  }

  DEVICE RegTile read_tile(Lane lane) const {
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      read_four(tile.at[h], reinterpret_cast<const float*>(&part[h][lane.index]));
    return tile;
  }

  DEVICE void write_tile(const RegTile& tile, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = tile.at[h];
      write_four(reinterpret_cast<float*>(&part[h][lane.index]), {x[0], x[1], x[2], x[3]});
    }
  }

  // The slot as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};

}  // namespace potrf
