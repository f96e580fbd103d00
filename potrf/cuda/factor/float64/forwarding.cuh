// Tiles that are forwarded along the critical path, a slice at a time; see schedule/sentinel.cuh.
//
// Layout. Each column of tiles but the last forwards two tiles. The one on the diagonal goes to all
// the tasks under it. The one just under that goes to the next task on the diagonal. A thread
// receives the entries that the same thread of the sender had.
//
// Waiting. A block meets once for each slice that it receives.
#pragma once

#include "core/fp64_steps.cuh"
#include "schedule/sentinel.cuh"

namespace potrf::fp64 {

template <int kSide>
struct Forwarded {
  static constexpr int kSlices = kSide / kSlice;
  using SliceHandOff = HandOff<double, 2 * kThreads<kSide>>;

  double* own;  // this thread's entries of the first slice
  ThreadCoord coord;
  SliceHandOff next[2] = {};  // by the slice's parity

  DEVICE Forwarded(double* tiles, int64_t index, ThreadCoord coord)
      : own(tiles + index * kSide * kSide + 2 * coord.thread()), coord(coord) {}

  DEVICE double* place(int s) const { return own + s * kSlice * kSide; }

  DEVICE void send(const Slice& slice, int s) const {
    SliceHandOff::send(place(s), &slice.at[0][0]);
  }

  DEVICE void ask_for_first() { next[0].ask(place(0)), next[1].ask(place(1)); }

  // Of the first `count` slices, in their order. A trip to L2 takes longer than a step, so each is
  // asked for two steps ahead.
  DEVICE Slice receive(int s, int count) {
    while (!next[s % 2].has_arrived()) {
      next[s % 2].ask(place(s));
      if (s + 1 < count) next[1 - s % 2].ask(place(s + 1));
    }
    Slice slice;
    next[s % 2].take(&slice.at[0][0], place(s));
    if (s + 2 < count) next[s % 2].ask(place(s + 2));
    return slice;
  }

  // Receives one column of a tile on the diagonal.
  DEVICE void fill(Triangle<kSide>& triangle, int step) {
    if (const int count = 2 * coord.warp + 2; step < count) {
      const Slice slice = receive(step, count);
#pragma unroll
      for (int h = 0; h < 2; ++h)
        if (const int block = 2 * coord.warp + h; block >= step)
          triangle.column(step)[block].pair(coord.lane) = chunk_of(slice.at[h]);
    }
    __syncthreads();
  }

  // Receives a whole tile, and subtracts its product with its own transpose from a tile on the
  // diagonal.
  DEVICE void subtract_square(WarpTile<kSide>& warp_tile, StepColumns<kSide>& columns) {
#pragma unroll 2
    for (int step = 0; step < kSlices; ++step) {
      Block* const column = columns.solved[step % 2];
      write_slice(column, receive(step, kSlices), coord);
      __syncthreads();
      const Slice left = read_left_operand(column, coord);
#pragma unroll
      for (int s = 0; s < kSlices; ++s)
        subtract_product(warp_tile[s], left, column[s].pair(coord.lane));
    }
  }
};

}  // namespace potrf::fp64
