// TRSV: a triangular solve with few right-hand sides, by plain FMAs. See solve/task.cuh.
//
// Layout. A right-hand-side block has as many right-hand sides as the block has warps. To subtract
// what the chain has found, warp w takes the w-th warp tile of each tile of T, for all of them. To
// substitute, it takes the w-th right-hand side, and each lane four of its entries.
//
// Waiting. One block runs all of a short chain, and keeps its solutions in shared memory. A longer
// chain has a block for each task. They forward their solutions, a tile's width for each position;
// see schedule/sentinel.cuh. A task polls those with the tile of T that they will multiply already
// in its registers.
#pragma once

#include "schedule/sentinel.cuh"
#include "solve/task.cuh"

namespace potrf {

constexpr int kMaxShortChain = 5;

template <int kSteps, int kPositions = kSteps == kMaxSteps ? kMaxShortChain : 1>
struct TrsvShared {
  static constexpr int kWidth = kSteps * kRegTile;

  QuadMatrix<kWidth> triangle;
  Divisor<Real> diagonal[kWidth];
  alignas(16)
      Real known[kPositions][kSteps][kWidth];  // by position, or its parity, and by right-hand side
  uint32_t ticket;
};

// Adds a lane's part of the product of a warp tile and a vector in shared memory, for each of its
// rows.
template <int kSteps, class Term>
DEVICE void add_row_products(Real (&sums)[2], const RegTile (&warp_tile)[kSteps],
                             const Real* vector, Lane lane, Term term) {
  Real parts[2][2] = {};
#pragma unroll
  for (int b = 0; b < kSteps; ++b) {
    Real x[4];
    read_four(x, vector + b * kRegTile + lane.column());
#pragma unroll
    for (int e = 0; e < 8; ++e)
      parts[e / 4][b % 2] =
          fma(term(warp_tile[b].at[e / 4][e % 4]), term(x[e % 4]), parts[e / 4][b % 2]);
  }
#pragma unroll
  for (int h = 0; h < 2; ++h) sums[h] += parts[h][0] + parts[h][1];
}

template <int kSteps>
DEVICE void add_row_products(Real (&sums)[2], const RegTile (&warp_tile)[kSteps],
                             const Real* vector, Lane lane) {
  add_row_products(sums, warp_tile, vector, lane, [](Real x) { return x; });
}

// Turns one warp's right-hand side into its solution, where T's tile on the diagonal has this
// order.
template <bool kUpper, int kWidth>
DEVICE void substitute_in_tile(Real (&x)[1][4], int q, int order,
                               const QuadMatrix<kWidth>& triangle, const Divisor<Real>* diagonal) {
  // The triangle from this lane's row of quads on. Unless that address is pinned, the compiler
  // reads a slow special register for it at every turn.
  const auto& below = shared_at<QuadMatrix<kWidth>>(pinned(shared_address(triangle.rows[0][0][q])));
  substitute_in_any_range<kUpper>(x, Neighbours<32>{q}, (min(kWidth, order) + 3) / 4, diagonal,
                                  [&](int, int column) { return below(0, column); });
}

// A lane's four entries of a right-hand side, from column `first`.
DEVICE void load_four(Real (&x)[4], const View& view, int side, int first) {
  const Span span = view.span(side).from(first);
#pragma unroll
  for (int i = 0; i < 4; ++i) x[i] = span.holds(i) ? view.at(side, first + i) : 0;
}

DEVICE void store_four(const Real (&x)[4], const View& view, int side, int first) {
  const Span span = view.span(side).from(first);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (span.holds(i)) view.at(side, first + i) = x[i];
}

// Leaves, for each of `count` right-hand sides, the product of the chain's solutions with this
// task's rows of T. It lies in `known`, at the task's own position.
template <bool kForwards, bool kUpper, int kPositions>
DEVICE void multiply_chain(const SolveTask<kMaxSteps, kUpper>& task, int count,
                           const Real* forwarded, TrsvShared<kMaxSteps, kPositions>& shared) {
  const ThreadCoord coord = task.coord;
  Real sums[kMaxSteps][2] = {};
#pragma unroll 1
  for (int position = 0; position < task.position; ++position) {
    auto& known = shared.known[uint32_t(position) % kPositions];
    const auto fetched = task.fetch_of_t(task.left_at(position));
    if (kForwards && coord.warp < count && 4 * coord.lane.index < task.kWidth) {
      Real x[4];
      HandOff<Real>{}.take(x, forwarded + position * task.kWidth);
      write_four(known[coord.warp] + 4 * coord.lane.index, {x[0], x[1], x[2], x[3]});
    }
    if (kForwards) __syncthreads();
    RegTile warp_tile[kMaxSteps];
    fetched.arrange(warp_tile);
#pragma unroll
    for (int s = 0; s < kMaxSteps; ++s) {
      if (s >= count) break;
      add_row_products(sums[s], warp_tile, known[s], coord.lane);
    }
  }
#pragma unroll
  for (int s = 0; s < kMaxSteps; ++s) {
    if (s >= count) break;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Real sum = sum_across(sums[s][h], coord.lane, 1, 4);
      if (coord.lane.column() == 0)
        shared.known[uint32_t(task.position) % kPositions][s]
                    [coord.warp_tile_top() + coord.lane.row() + h] = sum;
    }
  }
}

// One warp's right-hand side in a task.
template <int kSteps, bool kUpper>
struct TrsvWarp {
  static constexpr int kWidth = kSteps * kRegTile;

  const SolveTask<kSteps, kUpper>& task;
  ThreadCoord coord = task.coord;
  int count = min(kSteps, task.x.rows - task.top), own = task.top + coord.warp;
  int q = coord.lane.index % (kWidth / 4), first = task.left + 4 * q;  // a lane's first column

  template <class Shared>
  DEVICE void put_triangle(Shared& shared, bool is_unit) const {
    const auto triangle = task.fetch_of_t(task.left);
    task.put_diagonal(shared.diagonal, is_unit);
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      shared.triangle.put(triangle[b], coord.warp_tile_top(), b * kRegTile, coord.lane);
  }

  // Turns B's entries into X's, and returns whether this lane is to store them. The block meets
  // here.
  template <int kPositions>
  DEVICE bool solve(Real (&x)[1][4], TrsvShared<kSteps, kPositions>& shared) const {
    __syncthreads();
    if (coord.warp >= count) return false;
    if constexpr (kSteps == kMaxSteps) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        x[0][i] -= shared.known[uint32_t(task.position) % kPositions][coord.warp][4 * q + i];
    }
    substitute_in_tile<kUpper>(x, q, task.t.rows - task.left, shared.triangle, shared.diagonal);
    __syncwarp();
    return q == coord.lane.index;
  }
};

template <int kSteps>
constexpr int kResidentTrsvBlocks = (8 + 2 * kPerChunk) / kSteps;

// Each part of a task finds its addresses anew, or they would take registers throughout.
template <int kSteps, bool kUpper>
DEVICE SolveTask<kSteps, kUpper> task_anew(const SolveParams& params, Ticket ticket) {
  SolveTask<kSteps, kUpper> task(params, kSteps, {made_now(ticket.item), made_now(ticket.step)});
  if (kUpper && params.returns) task.turn_back();
  return task;
}

template <int kSteps, bool kUpper>
DEVICE void run_whole_chain(const SolveParams& params, TrsvShared<kSteps>& shared) {
  using Task = SolveTask<kSteps, kUpper>;
#pragma unroll 1
  for (uint32_t position = 0; position < Task::tiles_of(params); ++position) {
    const auto make_task = [&] {
      return task_anew<kSteps, kUpper>(params, {blockIdx.x, position});
    };
    const Task early = make_task();
    const TrsvWarp<kSteps, kUpper> multiplying{early};
    Real x[1][4];
    if constexpr (kSteps < kMaxSteps) load_four(x[0], early.b, multiplying.own, multiplying.first);
    multiplying.put_triangle(shared, params.unit_diagonal);
    if constexpr (kSteps == kMaxSteps)
      multiply_chain<false>(make_task(), multiplying.count, nullptr, shared);
    const Task task = kSteps == kMaxSteps ? make_task() : early;
    const TrsvWarp<kSteps, kUpper> warp{task};
    if constexpr (kSteps == kMaxSteps) load_four(x[0], task.b, warp.own, warp.first);
    if (warp.solve(x, shared)) {
      write_four(shared.known[position][warp.coord.warp] + 4 * warp.q,
                 {x[0][0], x[0][1], x[0][2], x[0][3]});
      store_four(x[0], task.x, warp.own, warp.first);
    }
    __syncthreads();
  }
}

template <int kSteps>
__global__ void __launch_bounds__(32 * kSteps, kResidentTrsvBlocks<kSteps>)
    trsv_kernel(const __grid_constant__ SolveParams params) {
  auto& shared = *reinterpret_cast<TrsvShared<kSteps>*>(pinned_shared_memory());
  if (!is_upper(params)) run_whole_chain<kSteps, false>(params, shared);
  if (is_upper(params) || params.returns) run_whole_chain<kSteps, true>(params, shared);
}

struct ChainedTrsvShared : TrsvShared<kMaxSteps, 2> {
  alignas(16) Real sides[kMaxSteps][kWidth];  // B's entries, for which the products leave no room
};

// A right-hand side has a hand-off for each task of its one or two solves. The second solve takes B
// from the first one's hand-offs, and alone stores X.
template <bool kUpper>
DEVICE void run_chained_task(const SolveParams& params, ChainedTrsvShared& shared, Ticket ticket) {
  using Warp = TrsvWarp<kMaxSteps, kUpper>;
  const bool is_second = kUpper && params.returns;
  const auto make_task = [&] { return task_anew<kMaxSteps, kUpper>(params, ticket); };
  // A lane's entries of this solve's hand-off at a position.
  const auto forwarded = [&](const Warp& warp, int position) {
    const int64_t solution = int64_t(warp.task.matrix) * warp.task.x.rows + warp.own;
    const int64_t first = (solution * (1 + params.returns) + is_second) * warp.task.tiles;
    return reinterpret_cast<Real*>(params.control + kTicketWords) +
           (first + position) * warp.kWidth + 4 * warp.q;
  };
  Real x[1][4] = {};
  const auto early = make_task();
  const Warp loading{early};
  loading.put_triangle(shared, params.unit_diagonal);
  if (!is_second)
    load_four(x[0], early.b, loading.own, loading.first);
  else if (early.coord.warp < loading.count)
    HandOff<Real>{}.take(x[0], forwarded(loading, -1 - early.position));
  if (loading.q == early.coord.lane.index)
    write_four(shared.sides[early.coord.warp] + 4 * loading.q,
               {x[0][0], x[0][1], x[0][2], x[0][3]});
  __syncwarp();
  multiply_chain<true>(early, loading.count, forwarded(loading, 0), shared);
  const auto task = make_task();
  const Warp warp{task};
  read_four(x[0], shared.sides[task.coord.warp] + 4 * warp.q);
  if (!warp.solve(x, shared)) return;
  HandOff<Real>::send(forwarded(warp, task.position), x[0]);
  if (kUpper || !params.returns) store_four(x[0], task.x, warp.own, warp.first);
}

__global__ void __launch_bounds__(32 * kMaxSteps, kResidentTrsvBlocks<kMaxSteps>)
    chained_trsv_kernel(const __grid_constant__ SolveParams params) {
  auto& shared = *reinterpret_cast<ChainedTrsvShared*>(pinned_shared_memory());
  const uint32_t tiles = tiles_along(params, shared.kWidth);
  const Ticket ticket =
      params.chains.draw(params.control, (1 + params.returns) * tiles, shared.ticket);
  const bool is_second = ticket.step >= tiles;
  const Ticket place{ticket.item, ticket.step - is_second * tiles};
  is_second || is_upper(params) ? run_chained_task<true>(params, shared, place)
                                : run_chained_task<false>(params, shared, place);
}

}  // namespace potrf
