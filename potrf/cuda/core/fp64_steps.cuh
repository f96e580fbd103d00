// TRSM and POTRF of one tile in float64, a slice of 8 columns at a step.
//
// Layout. A step's slices go through shared memory, so that a thread gets whole rows of them. It
// substitutes against the 8 x 8 block on the diagonal, with no shuffle. The tensor cores then
// subtract the solved slices from those to their right.
//
//     warp tiles --> `updated` --> rows in threads --> `solved` --> warp tiles, and the caller's
//     store
//
// Waiting. In a solve each warp keeps to its own rows. In POTRF the block meets twice in a step.
// The first half of its warps, whose warp tiles are soonest done, take all the rows there. Each of
// their threads factors the block on the diagonal for itself.
#pragma once

#include "arch/cp_async.cuh"
#include "core/fp64_tile.cuh"

namespace potrf::fp64 {

// 8 x 8 entries. Pairs are swizzled, so that neither rows nor slices meet on a bank.
struct Block {
  double2 pairs[kSlice][kSlice / 2];

  DEVICE double2& pair(int r, int q) { return pairs[r][q ^ r / 2]; }
  DEVICE double2& pair(Lane lane) { return pair(lane.index / 4, lane.index % 4); }
  DEVICE double& at(int r, int c) { return (&pair(r, c / 2).x)[c % 2]; }

  DEVICE void read_row(double (&x)[kSlice], int r) {
#pragma unroll
    for (int q = 0; q < kSlice / 2; ++q) read_chunk(x + 2 * q, &pair(r, q).x);
  }

  DEVICE void write_row(const double (&x)[kSlice], int r, bool is_wanted = true) {
#pragma unroll
    for (int q = 0; q < kSlice / 2; ++q)
      if (is_wanted) pair(r, q) = chunk_of(x + 2 * q);
  }
};

// A column of blocks holds one slice of each warp.

DEVICE Slice read_slice(Block* column, ThreadCoord coord) {
  Slice slice;
#pragma unroll
  for (int h = 0; h < 2; ++h)
    read_chunk(slice.at[h], &column[2 * coord.warp + h].pair(coord.lane).x);
  return slice;
}

// The same, an entry at a time. ptxas would put pairs in the tensor cores' order anew for each
// product.
DEVICE Slice read_left_operand(Block* column, ThreadCoord coord) {
  Slice slice;
#pragma unroll
  for (int e = 0; e < 4; ++e)
    slice.at[e / 2][e % 2] =
        static_cast<volatile double*>(&column[2 * coord.warp + e / 2].pair(coord.lane).x)[e % 2];
  return slice;
}

DEVICE void write_slice(Block* column, const Slice& slice, ThreadCoord coord) {
#pragma unroll
  for (int h = 0; h < 2; ++h) column[2 * coord.warp + h].pair(coord.lane) = chunk_of(slice.at[h]);
}

template <int kSide>
struct StepColumns {
  Block updated[kSide / kSlice], solved[2][kSide / kSlice];  // the latter by the step's parity
};

// ---- X T^T = warp tile, for a lower triangular T

template <int kSide>
struct Triangle {
  static constexpr int kSlices = kSide / kSlice;

  Block blocks[kSlices * (kSlices + 1) / 2];

  // Only its blocks from the diagonal down are there.
  DEVICE Block* column(int step) { return blocks + step * (2 * kSlices - 1 - step) / 2; }

  // Starts copying T's square at (corner, corner). It may be read after a wait for the copies, and
  // then a barrier.
  DEVICE void fetch(const View& t, int corner, ThreadCoord coord) {
    const WarpTileInView<kSide> warp_tile(t, corner, corner, coord);
#pragma unroll
    for (int s = 0; s < kSlices; ++s) {
      if (s / 2 > coord.warp) break;
      warp_tile.for_places(s, [&](int h, int i, const double* place, bool is_in_view) {
        if (const int block = 2 * coord.warp + h; h == 1 || s % 2 == 0 || block >= s)
          cp_async_or_zero(is_in_view, &column(s)[block].pair(coord.lane).x + i, place);
      });
    }
    cp_async_commit();
  }
};

template <int kSide>
struct StepsShared {
  StepColumns<kSide> columns;
  Triangle<kSide> triangle;
};

// For a tile with so many real columns. Each step starts with prepare(step), after which that
// column of the triangle must be there, and gives its slice to store(slice, step). divide(x, c,
// entry) divides by T's diagonal in column c, where the triangle has that entry.
template <int kSide, class Prepare, class Divide, class Store>
DEVICE void solve_tile(WarpTile<kSide>& warp_tile, int width, Triangle<kSide>& triangle,
                       StepColumns<kSide>& columns, ThreadCoord coord, Prepare prepare,
                       Divide divide, Store store) {
  const int block = 2 * coord.warp + coord.lane.index / 8 % 2, row = coord.lane.index % 8;
  write_slice(columns.updated, warp_tile[0], coord);
#pragma unroll
  for (int step = 0; step < kSide / kSlice; ++step) {
    if (step * kSlice >= width) break;
    prepare(step);
    __syncwarp();
    Block *const multipliers = triangle.column(step), *const solved = columns.solved[step % 2];
    double x[kSlice], t[kSlice];
    columns.updated[block].read_row(x, row);
#pragma unroll
    for (int c = 0; c < kSlice; ++c) {
      multipliers[step].read_row(t, c);
#pragma unroll
      for (int k = 0; k < c; ++k) x[c] = fma(-x[k], t[k], x[c]);
      x[c] = divide(x[c], step * kSlice + c, t[c]);
    }
    solved[block].write_row(x, row, coord.lane.index < 16);
    __syncwarp();
    const Slice left = read_left_operand(solved, coord);
#pragma unroll
    for (int s = 1; s < kSide / kSlice; ++s) {  // from step + 1, sm_100 would not unroll it
      if (s <= step) continue;
      subtract_product(warp_tile[s], left, multipliers[s].pair(coord.lane));
      if (s == step + 1) write_slice(columns.updated, warp_tile[s], coord);
    }
    store(read_slice(solved, coord), step);
  }
}

// ---- L L^T = warp tile

// Scaling a column, and its row of the block, changes nothing in a thread's own row of L.
DEVICE void avoid_subnormal_pivots(double (&a)[kSlice + 1][kSlice]) {
  constexpr int kTiny = 128 << 20;
  int least = kTiny;
#pragma unroll
  for (int k = 0; k < kSlice; ++k) least = min(least, __double2hiint(a[k][k]));
  if (least == kTiny) return;
#pragma unroll
  for (int k = 0; k < kSlice; ++k) {
    const double scale = __double2hiint(a[k][k]) < kTiny ? 0x1p128 : 1;
#pragma unroll
    for (int r = k; r <= kSlice; ++r) a[r][k] *= scale;
#pragma unroll
    for (int c = 0; c <= k; ++c) a[k][c] *= scale;
  }
}

// Factors the block on the diagonal, and with it one row of a block that is not above it. They are
// given by their addresses in shared memory, as is the result's. One copy of this serves all steps.
OUT_OF_LINE void factor_row(uint32_t on_diagonal, uint32_t own, uint32_t solved, int row) {
  double a[kSlice + 1][kSlice];
#pragma unroll
  for (int r = 0; r < kSlice; ++r) shared_at<Block>(on_diagonal).read_row(a[r], r);
  shared_at<Block>(own).read_row(a[kSlice], row);
  avoid_subnormal_pivots(a);
#pragma unroll
  for (int k = 0; k < kSlice; ++k) {
    const auto root = Root<double>::refined(a[k][k], rsqrt_approx(a[k][k]));
#pragma unroll
    for (int r = k + 1; r <= kSlice; ++r) {
      a[r][k] = root.divide(a[r][k]);
#pragma unroll
      for (int c = k + 1; c < kSlice; ++c)
        if (c <= r) a[r][c] = fma(-a[r][k], a[c][k], a[r][c]);
    }
  }
  shared_at<Block>(solved).write_row(a[kSlice], row);
}

// `store` gets all of each warp tile that is real, with zeros above the diagonal. From a pivot that
// is not positive and finite on, the diagonal is NaN.
template <int kSide, class Store>
DEVICE void factor_tile(WarpTile<kSide>& warp_tile, int width, StepColumns<kSide>& columns,
                        ThreadCoord coord, Store store) {
  const int block = coord.thread() / kSlice, own_slices = 2 * coord.warp + 2;
  write_slice(columns.updated, warp_tile[0], coord);
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kSide / kSlice; ++step) {
    if (step * kSlice >= width) break;
    Block* const solved = columns.solved[step % 2];
    if (32 * coord.warp < kSide && 4 * coord.warp + 4 > step)
      factor_row(shared_address(columns.updated + step), shared_address(columns.updated + block),
                 shared_address(solved + block), coord.lane.index % kSlice);
    __syncthreads();
    Slice left;
    const auto update = [&](int s) {
      subtract_product(warp_tile[s], left, solved[s].pair(coord.lane));
    };
    // The next step needs only the next slice, so the others are updated while it goes on.
    if (step + 1 < kSide / kSlice && step + 1 < own_slices) {
      left = read_left_operand(solved, coord);
      update(step + 1), write_slice(columns.updated, warp_tile[step + 1], coord);
    }
    __syncthreads();
    Slice x = read_slice(solved, coord);
    for_entries(x, step, coord, [](double& entry, int r, int c) { entry = c > r ? 0 : entry; });
    store(x, step);
#pragma unroll
    for (int s = 2; s < kSide / kSlice; ++s) {
      if (s < step + 2) continue;
      if (s / 2 > coord.warp) break;
      update(s);
    }
  }
}

}  // namespace potrf::fp64
