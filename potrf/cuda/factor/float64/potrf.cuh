// POTRF in float64: left-looking, by tiles. Updates read L itself, so there is no other copy of it.
//
// Layout. A block makes one tile of L. It sums the products of the columns to its left, and takes
// that sum from A's tile. It then factors the tile, or solves it against the one on the diagonal
// and fills the tile across the diagonal with zeros.
//
// Waiting. A matrix's tasks go panel by panel, and in each row by row from the diagonal down. So in
// a panel of several columns, the tasks that read one row run together, and share it in L2. Each
// row of tiles has a flag, which counts its finished tiles. Where the critical path sets the time,
// it does without the flags; see forwarding.cuh.
#pragma once

#include "factor/float64/forwarding.cuh"
#include "factor/operands.cuh"
#include "pipeline/fp64_ring.cuh"
#include "schedule/progress.cuh"
#include "schedule/tickets.cuh"

namespace potrf {

struct PotrfParams {
  Operands operands;
  int* info;
  uint32_t* control;  // sentinels, if a matrix has several tiles: the tickets, then the flags
  double* forwarded;  // sentinels too, or null if no tiles are
  // If set, only the matrices whose `info` is set are factored, with the jitter, and this notes it.
  double* taken;
  double jitter;
  Tickets matrices;
  int n;
  int panel;  // its width in tiles
  int input_by_columns, output_by_columns;
};

namespace fp64 {

struct TilePlace {
  int row, column;
};

//      0
//      1   2              The steps of five tiles on a side, in panels of two.
//      3   4   9
//      5   6  10  11
//      7   8  12  13  14
DEVICE TilePlace place_in_triangle(int step, int tiles, int panel) {
  int corner = 0, row = 0;
  for (int count = panel * tiles - panel * (panel - 1) / 2; corner + panel < tiles && step >= count;
       count -= panel * panel)
    step -= count, corner += panel;
  for (; row < panel && step > row; ++row) step -= row + 1;
  return {corner + row + step / panel, corner + step % panel};
}

template <int kSide>
struct PotrfShared {
  union {
    Stages<kSide> stages;
    StepsShared<kSide> steps;
  };
  Mbarrier filled;
  uint32_t ticket, polled[2];
};

template <int kSide>
struct PotrfTask {
  static constexpr bool kIsLargest = kSide == kMaxSide;

  const PotrfParams& params;
  PotrfShared<kSide>& shared;
  ThreadCoord coord;
  int64_t matrix;
  int tiles, row, column;

  DEVICE int top() const { return row * kSide; }
  DEVICE int left() const { return column * kSide; }
  DEVICE bool forwards() const { return !kIsLargest && params.forwarded; }
  DEVICE uint32_t* flag(int of_row) const {
    return params.control + kTicketWords + matrix * tiles + of_row;
  }

  DEVICE View l() const {
    const double* const output = params.operands.matrix(matrix, params.n).output;
    return lower_triangle(output, params.n, params.n, params.output_by_columns)
        .within(Band::whole());
  }

  DEVICE Forwarded<kSide> forwarded(int of_row, int of_column) const {
    return {params.forwarded, matrix * (tiles - 1) * 2 + of_row + of_column, coord};
  }

  // Zeros may go there in any order, so they go along the lines as those are stored.
  DEVICE WarpTileInView<kSide> across_diagonal() const {
    const bool flips = params.output_by_columns;
    return {flips ? l().transposed() : l(), flips ? top() : left(), flips ? left() : top(), coord};
  }

  DEVICE void await(int of_row, int count) const {
    await_progress(flag(of_row), flag(of_row), count, shared.polled);
  }

  // Its addresses are found anew, or they would take registers throughout.
  DEVICE void add_input(WarpTile<kSide>& warp_tile) const {
    const double* const input = params.operands.matrix(matrix, params.n).input;
    const View a = lower_triangle(input, params.n, params.n, params.input_by_columns);
    const ThreadCoord own = ThreadCoord::own();
    WarpTileInView<kSide>(a, top(), left(), own).add_to(warp_tile);
    if (params.taken && row == column)
      for_entries(warp_tile, own,
                  [&](double& entry, int r, int c) { entry += r == c ? params.jitter : 0; });
  }

  // Subtracts the first `end` columns of tiles, as many at a time as are ready. A's entries come
  // late, or they would absorb many small terms. The smaller tiles take them here, before the wait
  // that is on the critical path.
  DEVICE void subtract_columns(WarpTile<kSide>& warp_tile, int end, Ring<kSide>& ring) const {
    const int adds_at = kIsLargest ? -1 : max(column - 1, 0),
              own_top = top() + coord.warp_tile_top();
    const int wanted = own_top < params.n ? min(own_top + 16, params.n) - left() : 0;
#pragma unroll 1
    for (int done = 0;;) {
      if (done == adds_at) add_input(warp_tile);
      if (done == end) return;
      const int seen = await_progress(flag(row), flag(column), done + 1, shared.polled);
      const int ready = min(seen, done < adds_at ? adds_at : end);
      ring.subtract(warp_tile, {l(), top()}, {l(), left()}, done * kSide, ready * kSide, wanted,
                    coord);
      done = ready;
    }
  }

  // Returns whether this thread has the matrix's last pivot, and that has failed.
  DEVICE bool factor(WarpTile<kSide>& warp_tile) const {
    if (kIsLargest) add_input(warp_tile);
    const WarpTileInView<kSide> output(l(), top(), left(), coord);
    const Forwarded<kSide> outgoing = forwarded(row, column);
    const int width = params.n - left();
    __syncthreads();
    if (forwards() && column > 0)
      forwarded(row, column - 1).subtract_square(warp_tile, shared.steps.columns);
    factor_tile<kSide>(warp_tile, width, shared.steps.columns, coord, [&](const Slice& x, int s) {
      if (forwards() && width > kSide && s / 2 <= coord.warp) outgoing.send(x, s);
      kIsLargest ? output.store(x, s) : void(warp_tile[s] = x);
    });
    if (!kIsLargest)
      output.store(warp_tile);  // last, as stores hold up the steps' reads of shared memory
    const int last = width - 1;
    if (coord.thread() != last || last >= kSide) return false;
    return !(shared.steps.columns.solved[last / kSlice % 2][last / kSlice].at(last % kSlice,
                                                                              last % kSlice) > 0);
  }

  DEVICE void solve(WarpTile<kSide>& warp_tile) const {
    Forwarded<kSide> incoming = forwarded(column, column);
    if (forwards()) incoming.ask_for_first();
    if (!forwards()) await(column, column + 1), shared.steps.triangle.fetch(l(), left(), coord);
    if (kIsLargest) add_input(warp_tile);
    const WarpTileInView<kSide> output(l(), top(), left(), coord);
    const WarpTileInView<kSide> zeros = across_diagonal();
    const Forwarded<kSide> outgoing = forwarded(row, column);
    cp_async_wait<0>();
    __syncthreads();
    const auto prepare = [&](int step) {
      if (forwards()) incoming.fill(shared.steps.triangle, step);
    };
    const auto divide = [](double x, int, double root) {
      return Root<double>::from(root).divide(x);
    };
    const auto store = [&](const Slice& x, int s) {
      if (forwards() && row == column + 1) outgoing.send(x, s);
      output.store(x, s);
      if (kIsLargest) zeros.store({}, s);
    };
    solve_tile<kSide>(warp_tile, kSide, shared.steps.triangle, shared.steps.columns, coord, prepare,
                      divide, store);
  }

  // The order of the first leading minor that is not positive definite, of which there is one.
  DEVICE int first_fault() const {
#pragma unroll 1
    for (int i = 0; i < column; ++i) await(i, i + 1), __syncthreads();
    for (int first = 0;; first += 32) {
      const int r = min(first + coord.lane.index, params.n - 1);
      if (const uint32_t faults = __ballot_sync(kAllLanes, !(l().at(r, r) > 0)))
        return first + __ffs(faults);
    }
  }

  DEVICE void run(Ring<kSide>& ring) const {
    WarpTile<kSide> warp_tile{};
    if (!kIsLargest && row > column) across_diagonal().store(warp_tile);
    const bool follows = forwards() && row == column && column > 0;
    subtract_columns(warp_tile, column - follows, ring);
    if (row > column) return solve(warp_tile), publish_progress(flag(row), column + 1);
    const bool has_failed = factor(warp_tile);
    if (column + 1 < tiles) {
      if (follows) await(row, column);  // the tile that was forwarded may not be stored yet
      return publish_progress(flag(row), column + 1);
    }
    // A fault in any task has made the last pivot NaN.
    const int fault = __syncthreads_or(has_failed) ? first_fault() : 0;
    if (threadIdx.x == 0) params.info[matrix] = fault;
    if (threadIdx.x == 0 && params.taken) params.taken[matrix] = params.jitter;
  }
};

template <int kSide>
__global__ void __launch_bounds__(kThreads<kSide>, kMaxSide / kSide)
    potrf_kernel(const __grid_constant__ PotrfParams params) {
  auto& shared = *reinterpret_cast<PotrfShared<kSide>*>(pinned_shared_memory());
  Ring<kSide> ring(shared.stages, shared.filled);
  const int tiles = (params.n + kSide - 1) / kSide;
  griddepcontrol_wait();
  const Ticket ticket =
      params.matrices.draw(params.control, tiles * (tiles + 1) / 2, shared.ticket);
  if (params.taken && !params.info[ticket.item]) return;
  const auto [row, column] = place_in_triangle(ticket.step, tiles, params.panel);
  PotrfTask<kSide>{params, shared, ThreadCoord::own(), ticket.item, tiles, row, column}.run(ring);
}

}  // namespace fp64
}  // namespace potrf
