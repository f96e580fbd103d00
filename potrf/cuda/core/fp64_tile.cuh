// Square tiles in float64, as a block holds them for the FP64 tensor cores.
//
// Layout. Warp w holds the w-th warp tile of 16 rows, as slices of 8 columns. In a slice, lane 4 g
// + q has columns 2 q and 2 q + 1 of rows g and g + 8.
//
//     column       0, 1   2, 3   4, 5   6, 7
//     rows 0, 8   lane 0     1      2      3
//     rows 1, 9        4     5      6      7
//     ...
//     rows 7, 15      28    29     30     31
#pragma once

#include "core/doubles.cuh"
#include "core/view.cuh"

namespace potrf::fp64 {

constexpr int kSlice = 8;
// The largest tile has a multiprocessor to itself. It reads half as much for a product as the next,
// which is bound by L2.
constexpr int kMaxSide = 128;

template <int kSide>
constexpr int kThreads = 2 * kSide;
template <int kSide>
constexpr int kResidentBlocks = kSide == kMaxSide ? 1
                                : kSide == 16     ? 8
                                                  : 192 / kSide;

struct Slice {
  double at[2][2];  // by row and by column
};

template <int kSide>
using WarpTile = Slice[kSide / kSlice];

// c -= a b^T, where b is 8 x 8 and a lane has two entries of its row g. A product does not mind the
// order of its operands' columns, so those may be any two, as long as they are a's.
DEVICE void subtract_product(Slice& c, const Slice& a, double2 b) {
  mma_m16n8k8(c.at, {-a.at[0][0], -a.at[1][0], -a.at[0][1], -a.at[1][1]}, b);
}

// Calls body(entry, r, c) for a thread's entries of slice s, with their places in the tile.
template <class Body>
DEVICE void for_entries(Slice& slice, int s, ThreadCoord coord, Body body) {
  const int r = coord.warp_tile_top() + coord.lane.index / 4,
            c = s * kSlice + coord.lane.index % 4 * 2;
#pragma unroll
  for (int e = 0; e < 4; ++e) body(slice.at[e / 2][e % 2], r + e / 2 * 8, c + e % 2);
}

template <int kSlices, class Body>
DEVICE void for_entries(Slice (&warp_tile)[kSlices], ThreadCoord coord, Body body) {
#pragma unroll
  for (int s = 0; s < kSlices; ++s) for_entries(warp_tile[s], s, coord, body);
}

// A warp's warp tile of the tile at (top, left) of a view.
template <int kSide>
struct WarpTileInView {
  double* first;  // the lane's first entry
  int64_t down, across;
  Span own[2];    // the lane's rows, counted from its first column
  bool is_whole;  // whether all of the warp tile is there, with aligned rows

  DEVICE WarpTileInView(const View& view, int top, int left, ThreadCoord coord)
      : down(8 * view.down), across(view.across) {
    top += coord.warp_tile_top();
    const int r = top + coord.lane.index / 4, c = left + coord.lane.index % 4 * 2;
    first = &view.at(r, c);
    own[0] = view.span(r).from(c), own[1] = view.span(r + 8).from(c);
    is_whole = view.has_aligned_rows() && view.span(top).holds(left, kSide) &&
               view.span(top + 15).holds(left, kSide);
  }

  DEVICE double2* pair(int h, int s) const {
    return reinterpret_cast<double2*>(first + h * down + s * kSlice);
  }

  // Calls body(h, i, place, is_in_view) for a lane's entries at[h][i] of slice s.
  template <class Body>
  DEVICE void for_places(int s, Body body) const {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int h = e / 2, c = s * kSlice + e % 2;
      body(h, e % 2, first + h * down + c * across, own[h].holds(c));
    }
  }

  // warp tile += factor times the view. The loads go half a warp tile at a time.
  DEVICE void add_to(WarpTile<kSide>& warp_tile, double factor = 1) const {
    constexpr int kSlices = kSide / kSlice, kAtOnce = kSlices < 8 ? kSlices : 8;
#pragma unroll
    for (int start = 0; start < kSlices; start += kAtOnce) {
      Slice loaded[kAtOnce] = {};
      if (is_whole) {
#pragma unroll
        for (int i = 0; i < 2 * kAtOnce; ++i) {
          const double2 x = ld_cs(pair(i / kAtOnce, start + i % kAtOnce));
          loaded[i % kAtOnce].at[i / kAtOnce][0] = x.x,
                                     loaded[i % kAtOnce].at[i / kAtOnce][1] = x.y;
        }
      } else {
#pragma unroll
        for (int s = 0; s < kAtOnce; ++s)
          for_places(start + s, [&](int h, int i, const double* place, bool is_in_view) {
            loaded[s].at[h][i] = is_in_view ? *place : 0;
          });
      }
#pragma unroll
      for (int e = 0; e < 4 * kAtOnce; ++e) {
        double& entry = warp_tile[start + e / 4].at[e / 2 % 2][e % 2];
        entry = fma(factor, loaded[e / 4].at[e / 2 % 2][e % 2], entry);
      }
    }
  }

  DEVICE void store(const Slice& slice, int s) const {
    if (is_whole)
      *pair(0, s) = chunk_of(slice.at[0]), *pair(1, s) = chunk_of(slice.at[1]);
    else
      for_places(s, [&](int h, int i, double* place, bool is_in_view) {
        st_if(is_in_view, place, slice.at[h][i]);
      });
  }

  DEVICE void store(const WarpTile<kSide>& warp_tile) const {
#pragma unroll
    for (int s = 0; s < kSide / kSlice; ++s) store(warp_tile[s], s);
  }
};

}  // namespace potrf::fp64
