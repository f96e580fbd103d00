// The factor of L L^T + V V^T, or of L L^T - V V^T, by rotations; see core/rotation.cuh.
//
// Layout. A thread takes one row of L and of V, and so a warp 32 rows and a block up to 128. A warp
// goes along its rows a square of 32 columns at a time, which passes through shared memory. In its
// square on the diagonal it finds the rotations for those columns, which all later rows apply.
//
// Waiting. A block meets once for each column of squares and column of V, which is a round. It
// forwards its rotations to the later blocks of its matrix; see schedule/sentinel.cuh. A matrix is
// the item of a ticket, and its blocks are the steps.
#pragma once

#include "arch/cp_async.cuh"
#include "core/rotation.cuh"
#include "schedule/sentinel.cuh"
#include "schedule/tickets.cuh"
#include "solve/batch.cuh"

namespace potrf {

constexpr int kUpdateWarps = 4;  // one for each scheduler, or they would slow the critical path

struct UpdateParams {
  Batch batch;  // L's lower triangle, V, and the new factor, which may be L itself
  // Zeros, if a matrix has several blocks: the tickets, each matrix's fault, and then its
  // rotations.
  uint32_t* control;
  int* info;
  Tickets matrices;
  int warps;
};

// A block has the rotations of two rounds, then one of these for each warp, and then V.
struct UpdateWarpShared {
  Real squares[2][32][33];  // by parity
};

DEVICE bool is_sound(Real root) { return root > 0 && root - root == 0; }

template <bool kDowndates>
struct UpdateTask {
  using Turn = Rotation<kDowndates>;

  Views views;
  ThreadCoord coord;
  int own;  // the column of this warp's square on the diagonal
  UpdateWarpShared& shared;
  Real* v;  // this thread's entry of each column of V, 32 apart
  int n = views.a.rows;

  // Calls body(entry, place, is_lower) for this lane's part of a square, so that the lanes' places
  // lie side by side.
  template <class Body>
  DEVICE void for_square(const View& view, int column, Body body) const {
    const int top = 32 * own, left = 32 * column, lane = coord.lane.index;
    const bool by_columns = view.down == 1;
    const int lines = min(32, n - (by_columns ? left : top));
    auto& square = shared.squares[column % 2];
    Real* const entry = by_columns ? square[lane] : square[0] + lane;
    Real* place = by_columns ? &view.at(top + lane, left) : &view.at(top, left + lane);
    const int64_t pitch = by_columns ? view.across : view.down;
    if ((by_columns ? top : left) + lane >= n) return;
    if (column < own && lines == 32) {
#pragma unroll
      for (int i = 0; i < 32; ++i, place += pitch)
        body(entry + i * (by_columns ? 1 : 33), place, true);
      return;
    }
#pragma unroll 8
    for (int i = 0; i < lines; ++i, place += pitch)
      body(entry + i * (by_columns ? 1 : 33), place,
           column < own || (by_columns ? i <= lane : lane <= i));
  }

  DEVICE void fetch(int column) const {
    if (column <= own)
      for_square(views.a, column, [](Real* entry, const Real* place, bool is_lower) {
        if (is_lower) cp_async_once(entry, place);
      });
    cp_async_commit();
  }

  DEVICE void store(int column) const {
    __syncwarp();
    for_square(views.c, column, [](const Real* entry, Real* place, bool is_lower) {
      *place = is_lower ? *entry : 0;
    });
    __syncwarp();
  }

  DEVICE void fill_with_zeros() const {
    const int top = 32 * own, end = min(n, top + 32);
#pragma unroll 1
    for (int r = top; r < end; ++r)
      for (int c = end + coord.lane.index; c < n; c += 32) views.c.at(r, c) = 0;
  }

  DEVICE void read_row(Real (&l)[32], int column) const {
#pragma unroll
    for (int c = 0; c < 32; ++c) l[c] = shared.squares[column % 2][coord.lane.index][c];
  }

  // Finds this lane's rotation from p = L^-1 v, as substitution has a shorter chain than rotating
  // has. Returns whether all is in range, and a downdate far enough from its limit that rounding
  // errors cannot grow. Then no pivot fails either.
  DEVICE bool find_by_substitution(Turn& turn, int k) const {
    const int lane = coord.lane.index;
    const Real diagonal = shared.squares[own % 2][lane][lane], reciprocal = 1 / diagonal;
    Real l[32], rest = v[32 * k], squares = 0;  // of p's earlier entries
    read_row(l, own);
#pragma unroll
    for (int c = 0; c < 31; ++c) {
      const Real p = __shfl_sync(kAllLanes, rest * reciprocal, c);
      if (lane > c) rest = fma(-p, l[c], rest), squares = fma(p, p, squares);
    }
    const Real p = rest * reciprocal;
    turn = Turn::of(1, p * rsqrt_refined(kDowndates ? 1 - squares : 1 + squares));
    const bool serves =
        is_sound(diagonal * 0x1p31f) && fma(p, p, squares) < (kDowndates ? 0.75f : 0x1p60f);
    return !__any_sync(kAllLanes, !serves && 32 * own + lane < n);
  }

  // The same for any L and v. Returns the order of this warp's first leading minor that is not
  // positive definite afterwards, or zero.
  DEVICE int find_by_rotating(Turn& turn, int k) const {
    const auto& square = shared.squares[own % 2];
    Real rest = v[32 * k];
    bool fails = false;
#pragma unroll 1
    for (int c = 0; c < min(32, n - 32 * own); ++c) {
      const Turn next = Turn::of(square[c][c], __shfl_sync(kAllLanes, rest, c));
      Real l = square[coord.lane.index][c];
      next.apply(l, rest);
      if (coord.lane.index == c) turn = next, fails = !is_sound(l);
    }
    const uint32_t faults = __ballot_sync(kAllLanes, fails);
    return faults ? 32 * own + __ffs(faults) : 0;
  }

  // What is above the diagonal becomes junk.
  DEVICE void apply(const Turn* turns, int column, int k) const {
    Real l[32], rest = v[32 * k];
    read_row(l, column);
#pragma unroll
    for (int c = 0; c < 32; ++c) turns[c].apply(l[c], rest);
#pragma unroll
    for (int c = 0; c < 32; ++c) shared.squares[column % 2][coord.lane.index][c] = l[c];
    v[32 * k] = rest;
    __syncwarp();
  }
};

template <bool kDowndates>
__global__ void __launch_bounds__(32 * kUpdateWarps)
    update_kernel(const __grid_constant__ UpdateParams params) {
  using Task = UpdateTask<kDowndates>;
  using Turn = typename Task::Turn;
  const ThreadCoord coord = ThreadCoord::own();
  const int n = params.batch.first.a.rows, rank = max(params.batch.first.b.columns, 1);
  const int warps = params.warps, squares = (n + 31) / 32, blocks = (squares + warps - 1) / warps;
  // The ticket, and the block's first fault. A sentinel is past every fault.
  auto* const words = reinterpret_cast<uint32_t*>(pinned_shared_memory());
  auto* const rotations = reinterpret_cast<Turn*>(words + 4);
  auto* const of_warps = reinterpret_cast<UpdateWarpShared*>(rotations + 2 * 32);
  Real* const v =
      reinterpret_cast<Real*>(of_warps + warps) + coord.warp * rank * 32 + coord.lane.index;
  if (threadIdx.x == 0) words[1] = kSentinel;
  const auto [matrix, block] = params.matrices.draw(params.control, blocks, words[0]);
  uint32_t* const matrix_fault = params.control + kTicketWords + matrix;
  Real* forwarded =
      reinterpret_cast<Real*>(params.control + kTicketWords + (params.matrices.items + 3) / 4 * 4) +
      int64_t(matrix) * squares * rank * 128 + 4 * coord.lane.index;
  const int first = block * warps, end = min(first + warps, squares), own = first + coord.warp;
  const Task task{params.batch[matrix], coord, own, of_warps[coord.warp], v};
  const bool is_real = own < squares;
  if (is_real) task.fetch(0), task.fetch(1);
  for (int k = 0, r = 32 * own + coord.lane.index; k < rank; ++k)
    v[32 * k] = r < n && k < task.views.b.columns ? task.views.b.at(r, k) : 0;
  __syncthreads();

  HandOff<Real> incoming;
#pragma unroll 1
  for (int column = 0, round = 0; column < end; ++column) {
    column == own ? cp_async_wait<0>() : cp_async_wait<1>();
    __syncwarp();
#pragma unroll 1
    for (int k = 0; k < rank; ++k, ++round, forwarded += 128) {
      Turn* const turns = rotations + round % 2 * 32;
      if (column < first && coord.warp == 0) {
        Real four[4];
        incoming.take(four, forwarded);
        turns[coord.lane.index] = {four[0], four[1], four[2], four[3]};
        if (round + 1 < first * rank) incoming.ask(forwarded + 128);
      } else if (column == own) {
        Turn turn;
        const int fault = task.find_by_substitution(turn, k) ? 0 : task.find_by_rotating(turn, k);
        if (fault && k + 1 == rank && coord.lane.index == 0) {
          atomicMin(words + 1, fault);
          if (end < squares) atomicMin(matrix_fault, fault), __threadfence();
        }
        __syncwarp();
        turns[coord.lane.index] = turn;
        const auto [a, b, c, d] = turn;
        const Real four[] = {a, b, c, d};
        if (end < squares) HandOff<Real>::send(forwarded, four);
      }
      __syncthreads();
      if (is_real && column <= own) task.apply(turns, column, k);
    }
    if (!is_real || column > own) continue;
    // The square next to the diagonal is stored late, as all later rows wait for this warp.
    if (column == own && own > 0) task.store(column - 1);
    if (column + 1 != own) task.store(column), task.fetch(column + 2);
  }
  if (is_real) task.fill_with_zeros();
  if (end < squares || threadIdx.x > 0) return;
  __threadfence();
  const uint32_t fault = min(words[1], blocks > 1 ? ld_relaxed(matrix_fault) : kSentinel);
  params.info[matrix] = fault == kSentinel ? 0 : fault;
}

}  // namespace potrf
