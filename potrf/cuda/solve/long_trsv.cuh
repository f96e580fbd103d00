// TRSV in float32 for a few long chains, whose time is all in their critical path.
//
// Substitution in a tile is 128 dependent steps. So a task inverts its tile on the diagonal while
// it waits. It then finds an estimate x = W b, its residual r, and the solution x + W r. If r is
// not small beside the terms that it is made of, the task substitutes after all. So the result is
// backward stable for any T.
//
// The estimate does not wait for the solution of the position before, but starts from that one's
// estimate. So there are two critical paths side by side, each with half of the products.
//
// Layout. A task has one right-hand side. One block cannot read a row of tiles in
// time, so each position has kHelpers more, which take its tiles in turn and forward their sums.
// The solver takes the last tile itself.
//
//     position 5:   helper 0   helper 1   helper 0   helper 1   solver   solver, on the diagonal
//
// Waiting. All hand-offs are polled; see schedule/sentinel.cuh. A position's helpers draw their
// tickets before its solver. A second solve's tickets follow the first's.
#pragma once

#include "solve/diagonal_tile.cuh"
#include "solve/trsv.cuh"

namespace potrf {

constexpr int kHelpers = 2, kLongWidth = kMaxSteps * kRegTile;
// What a position forwards, after each helper's sum.
constexpr int kSolution = kHelpers, kEstimate = kHelpers + 1;
// The first positions of a launch substitute, which is sooner done than an inverse.
constexpr int kFirstInverted = 6;
// Of a residual, over the sum of its terms' magnitudes. The correction leaves about its square.
constexpr float kMaxResidual = 0x1p-15f;

using LongWarpTile = RegTile[kMaxSteps];

DEVICE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }

struct LongTrsvShared {
  PlainTile<kMaxSteps> triangle;
  Divisor<float> diagonal[kLongWidth];
  // What the helpers, the position before and B give.
  alignas(16) float given[kHelpers + 2][kLongWidth];
  alignas(16) float side[kLongWidth], estimate[kLongWidth], residual[kLongWidth];
  uint32_t ticket;
};

template <bool kUpper>
struct LongTask {
  const SolveParams& params;
  const SolveTask<kMaxSteps, kUpper>& task;
  LongTrsvShared& shared;
  bool is_second;  // solve
  ThreadCoord coord = task.coord;
  int row = coord.warp_tile_top() + coord.lane.row();  // the first of this lane's two

  DEVICE float* forwarded(bool of_second, int position, int what) const {
    const int64_t place =
        (int64_t(task.chain) * (1 + params.returns) + of_second) * task.tiles + position;
    return reinterpret_cast<float*>(params.control + kTicketWords) +
           (place * (kEstimate + 1) + what) * kLongWidth;
  }

  // By one warp.
  DEVICE void receive(float* to, const float* from, HandOff<float> asked = {}) const {
    float x[4];
    asked.take(x, from + 4 * coord.lane.index);
    write_four(to + 4 * coord.lane.index, {x[0], x[1], x[2], x[3]});
  }

  // The numbers for this lane's rows and for the next two, which go together.
  DEVICE bool gather(float (&four)[4], float2 own) const {
    const auto next = [&](float x) { return __shfl_sync(kAllLanes, x, coord.lane.index + 4); };
    unpack(four, {own.x, own.y, next(own.x), next(own.y)});
    return coord.lane.index % 8 == 0;
  }

  DEVICE float2 total(const float (&sums)[2]) const {
    return {sum_across(sums[0], coord.lane, 1, 4), sum_across(sums[1], coord.lane, 1, 4)};
  }

  DEVICE float2 times(const LongWarpTile& warp_tile, const float* vector) const {
    float sums[2] = {};
    add_row_products(sums, warp_tile, vector, coord.lane);
    return total(sums);
  }

  DEVICE void share(float* vector, float2 own) const {
    if (coord.lane.column() == 0) reinterpret_cast<float2&>(vector[row]) = own;
  }

  DEVICE void help(int role) const {
    float sums[2] = {}, four[4];
#pragma unroll 1
    for (int position = role, turn = 0; position + 1 < task.position;
         position += kHelpers, turn ^= 1) {
      const auto fetched = task.fetch_of_t(task.left_at(position));
      if (coord.warp == 0) receive(shared.given[turn], forwarded(is_second, position, kSolution));
      LongWarpTile warp_tile;
      fetched.arrange(warp_tile);
      __syncthreads();
      add_row_products(sums, warp_tile, shared.given[turn], coord.lane);
    }
    if (gather(four, total(sums)))
      HandOff<float>::send(forwarded(is_second, task.position, role) + row, four);
  }

  // Of the tile on the diagonal, by solving W T = I. It leaves the triangle free after a barrier.
  DEVICE void invert(LongWarpTile& inverse) const {
    const auto fetched =
        WarpTileView(task.t.transposed(), task.left + coord.warp_tile_top(), task.left, coord.lane)
            .fetch_run<kMaxSteps>();
#pragma unroll
    for (int b = 0; b < kMaxSteps; ++b) shared.triangle.put(fetched[b], coord.warp, b, coord.lane);
    __syncthreads();
    const PairedLane lane(coord.lane);
    const int one = coord.warp_tile_top() + lane.patch.row() - lane.patch.column();
#pragma unroll
    for (int e = 0; e < 8 * kMaxSteps; ++e)
      inverse[e / 8].at[e / 4 % 2][e % 4] = one + e / 4 % 2 == e / 8 * kRegTile + e % 4;
    const auto keep = [&](const RegTile& tile, int column) {
      const RegTile traded = lane.trade(tile);
#pragma unroll
      for (int e = 0; e < 8 * kMaxSteps; ++e) {
        float& entry = inverse[e / 8].at[e / 4 % 2][e % 4];
        entry = column == e / 8 * kRegTile ? traded.at[e / 4 % 2][e % 4] : entry;
      }
    };
    solve_against<!kUpper>(shared.triangle, shared.diagonal, inverse, kMaxSteps, Summing::kInTurn,
                           lane, keep);
  }

  // What the helpers and B give. It may be read after a barrier.
  DEVICE void receive_sums() const {
    float* const of_b = shared.given[kHelpers + 1];
    if (coord.warp < kHelpers) {
      receive(shared.given[coord.warp], forwarded(is_second, task.position, coord.warp));
    } else if (coord.warp == kHelpers + 1 && is_second) {
      receive(of_b, forwarded(false, task.tiles - 1 - task.position, kSolution));
    } else if (coord.warp == kHelpers + 1) {
      float x[4];
      load_four(x, task.b, task.top, task.left + 4 * coord.lane.index);
      write_four(of_b + 4 * coord.lane.index, {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE bool receives_before() const { return coord.warp == kHelpers && task.position > 0; }
  DEVICE bool inverts(int position) const { return is_second || position >= kFirstInverted; }

  // This lane's rows of B, less the helpers' sums.
  DEVICE float2 side_so_far() const {
    float2 sum{};
#pragma unroll
    for (int helper = 0; helper < kHelpers; ++helper)
      sum.x += shared.given[helper][row], sum.y += shared.given[helper][row + 1];
    const float* const of_b = shared.given[kHelpers + 1];
    return {of_b[row] - sum.x, of_b[row + 1] - sum.y};
  }

  // The product with `what` the position before forwards. The block meets here.
  DEVICE float2 last_product(const LongWarpTile& before, int what, bool is_real,
                             HandOff<float> asked = {}) const {
    if (receives_before() && is_real)
      receive(shared.given[kHelpers], forwarded(is_second, task.position - 1, what), asked);
    __syncthreads();
    return task.position > 0 ? times(before, shared.given[kHelpers]) : float2{};
  }

  // The first solve's result is only forwarded.
  DEVICE void finish(const float (&x)[4], int first) const {
    HandOff<float>::send(forwarded(is_second, task.position, kSolution) + first, x);
    if (is_second == params.returns) store_four(x, task.x, task.top, task.left + first);
  }

  DEVICE float diagonal_at(int r) const {
    return params.unit_diagonal || task.left + r >= task.t.rows
               ? 1.0f
               : task.t.at(task.left + r, task.left + r);
  }

  // The estimate times the triangle without its diagonal, and the sums of those terms' magnitudes.
  DEVICE void multiply_estimate(float2& sum, float2& size) const {
    float sums[2] = {}, sizes[2] = {};
#pragma unroll
    for (int b = 0; b < kMaxSteps; ++b) {
      if (kUpper ? b < coord.warp : b > coord.warp) continue;
      const RegTile tile[] = {
          shared.triangle.quads.get(coord.warp_tile_top(), b * kRegTile, coord.lane)};
      const float* const x = shared.estimate + b * kRegTile;
      add_row_products(sums, tile, x, coord.lane);
      add_row_products(sizes, tile, x, coord.lane, [](float term) { return fabsf(term); });
    }
    sum = total(sums), size = total(sizes);
  }

  // Returns whether that has served. If not, `side` is ready for substitution. A run that is not
  // real takes and gives nothing: it only brings the code into the instruction cache.
  DEVICE bool solve_by_inverse(const LongWarpTile& inverse, const LongWarpTile& before,
                               float2 diagonal, bool is_real) const {
    const int first = inverts(task.position - 1) ? kEstimate : kSolution;
    const float2 estimated = last_product(before, first, is_real), so_far = side_so_far();
    share(shared.side, so_far - estimated);
    __syncthreads();
    const float2 x = times(inverse, shared.side);
    float four[4];
    if (gather(four, x) && is_real)
      HandOff<float>::send(forwarded(is_second, task.position, kEstimate) + row, four);
    HandOff<float> asked;
    if (receives_before())
      asked.ask(forwarded(is_second, task.position - 1, kSolution) + 4 * coord.lane.index);
    share(shared.estimate, x);
    __syncthreads();
    float2 sum, size;
    multiply_estimate(sum, size);
    const float2 side = so_far - last_product(before, kSolution, is_real, asked);
    const float2 r = float2{fmaf(-diagonal.x, x.x, side.x), fmaf(-diagonal.y, x.y, side.y)} - sum;
    const auto is_small = [](float residual, float terms) {
      return fabsf(residual) <= kMaxResidual * terms && terms <= kMaxFloat;
    };
    share(shared.side, side), share(shared.residual, r);
    if (__syncthreads_or(is_real && !(is_small(r.x, size.x + fabsf(diagonal.x * x.x)) &&
                                      is_small(r.y, size.y + fabsf(diagonal.y * x.y)))))
      return false;
    const float2 correction = times(inverse, shared.residual);
    if (gather(four, {x.x + correction.x, x.y + correction.y}) && is_real) finish(four, row);
    return true;
  }

  DEVICE void solve() const {
    task.put_diagonal(shared.diagonal, params.unit_diagonal);
    LongWarpTile inverse, before;
    if (inverts(task.position)) invert(inverse), __syncthreads();
    const auto triangle = task.fetch_of_t(task.left);
#pragma unroll
    for (int b = 0; b < kMaxSteps; ++b) shared.triangle.put(triangle[b], coord.warp, b, coord.lane);
    task.fetch_of_t(task.left_at(max(task.position - 1, 0))).arrange(before);
    const float2 diagonal{diagonal_at(row), diagonal_at(row + 1)};
    if (inverts(task.position)) {
#pragma unroll 1
      for (uint32_t is_real = made_now(uint32_t(!inverts(task.position - 1)));; is_real = true) {
        if (is_real) receive_sums();
        if (!solve_by_inverse(inverse, before, diagonal, is_real)) break;
        if (is_real) return;
      }
    } else {
      receive_sums();
      const float2 product = last_product(before, kSolution, true);
      share(shared.side, side_so_far() - product);
      __syncthreads();
    }
    if (coord.warp > 0) return;
    float x[1][4];
    read_four(x[0], shared.side + 4 * coord.lane.index);
    substitute_in_tile<kUpper>(x, coord.lane.index, task.t.rows - task.left, shared.triangle.quads,
                               shared.diagonal);
    finish(x[0], 4 * coord.lane.index);
  }
};

template <bool kUpper>
DEVICE void run_long_task(const SolveParams& params, LongTrsvShared& shared, Ticket ticket,
                          int role, bool is_second) {
  SolveTask<kMaxSteps, kUpper> task(params, 1, ticket);
  if (is_second) task.turn_back();
  const LongTask<kUpper> own{params, task, shared, is_second};
  role < kHelpers ? own.help(role) : own.solve();
}

__global__ void __launch_bounds__(32 * kMaxSteps, 1)
    long_trsv_kernel(const __grid_constant__ SolveParams params) {
  auto& shared = *reinterpret_cast<LongTrsvShared*>(pinned_shared_memory());
  const uint32_t tiles = tiles_along(params, kLongWidth), roles = kHelpers + 1;
  const Ticket ticket =
      params.chains.draw(params.control, (1 + params.returns) * tiles * roles, shared.ticket);
  const bool is_second = ticket.step / roles >= tiles;
  const Ticket place{ticket.item, ticket.step / roles % tiles};
  is_second || is_upper(params)
      ? run_long_task<true>(params, shared, place, ticket.step % roles, is_second)
      : run_long_task<false>(params, shared, place, ticket.step % roles, false);
}

}  // namespace potrf
