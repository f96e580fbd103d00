// Register tiles: 16 x 16 numbers spread over a warp.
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

// A thread, by its warp and its lane.
struct ThreadCoord {
  int warp;
  Lane lane;

  // The shuffle shows the compiler that `warp` is the same in every lane.
  DEVICE static ThreadCoord own() {
    const int thread = reread_thread_index();
    return {__shfl_sync(kAllLanes, thread / 32, 0), {thread % 32}};
  }

  DEVICE int thread() const { return 32 * warp + lane.index; }
  DEVICE int warp_tile_top() const { return warp * kRegTile; }
};

template <class Scalar>
DEVICE Scalar sum_across(Scalar x, Lane lane, int first_distance, int end_distance) {
#pragma unroll
  for (int distance = first_distance; distance < end_distance; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

struct RegTile {
  Real at[2][4];
};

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

DEVICE RegTile operator*(RegTile a, Real factor) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] *= factor;
  return a;
}

// The largest magnitude in this lane's patches.
template <int kCount>
DEVICE Real largest_in(const RegTile (&tiles)[kCount]) {
  Real largest = 0;
#pragma unroll
  for (int e = 0; e < 8 * kCount; ++e)
    largest = fmax(largest, fabs(tiles[e / 8].at[e / 4 % 2][e % 4]));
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

}  // namespace potrf
