// The per-block kernel: one block factors a whole matrix, 16 columns a step, left-looking. A tile
// here is a register tile, and a warp tile is a row of them.
//
// Layout. Finished tiles lie warp tile after warp tile in shared memory, as `l_shared`, with packed
// pivots on the diagonal. A is read, and L written, a tile at a time as the steps reach it, so
// memory traffic runs beside the arithmetic. In between, rows and columns are scaled. It has no
// attempt at `high`.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. The other warps, the workers,
// take the warp tiles in turn, each from left to right. Tile (i, k) waits for warp tile k to be
// updated, and for pivots k to be solved. A worker hands its warp tile's last two tiles to warp 0,
// which solves the first for itself and factors the second. What warp 0 shares comes in pairs, by
// the step's parity. That worker then takes a step of the condition estimate, after the step before
// it. Blocks wait for nobody.
#pragma once

#include "arch/mbarrier.cuh"
#include "arch/sync.cuh"
#include "core/operand.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"
#include "factor/condition.cuh"
#include "factor/per_block_io.cuh"
#include "factor/per_block_plain.cuh"
#include "factor/underflow.cuh"

namespace potrf {

constexpr int kMaxPerBlockWarps = 20;
constexpr int kMaxPerBlockOrder = 368;
constexpr int kPerBlockFixedBytes = 14 * 1024;
// Where warps rest, the first two warp tiles' loads get this much of a start on the many others.
constexpr int kHeadStartNs = 300;

// Warps are dealt to four schedulers in turn. In a kernel compiled with this macro, the others on
// warp 0's take no warp tiles.
#ifndef POTRF_RESTS
#define POTRF_RESTS false
#endif
constexpr bool kRests = POTRF_RESTS;

// In a kernel compiled with this macro, the warp tiles above the middle one lie in the ends of
// those under it. So those all meet at the middle step, and each needs a worker of its own.
#ifndef POTRF_FOLDS
#define POTRF_FOLDS false
#endif
constexpr bool kFolds = POTRF_FOLDS;

DEVICE int fragments_above(int warp_tile) { return warp_tile * (warp_tile + 1) >> 1; }

DEVICE int workers_up_to(int warp) { return kRests ? warp - warp / 4 : warp; }

struct PerBlockParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int n;
  int last_attempt;
  Margins margins;
  int warps;
  // Unaligned rows of a tile end inside sectors, and L2 reads such a sector from memory unless it
  // has it. So for a large batch, L's rows are first zeroed in whole lines.
  int fills_first;
};

// Each is complete when that part of step k is.
struct StepBarriers {
  Mbarrier warp_tile;  // warp tile k is in l_shared, but for its pivots, and so are its scales and
                       // is_far
  Mbarrier pivots;     // are packed
  Mbarrier handed;     // warp tile k + 1 has been handed over, and pivots k - 1 are no longer read
  Mbarrier estimate;   // the condition estimate has this step's y
};

// `l_shared` follows this in shared memory, and then the condition estimate's y.
struct PerBlockShared {
  // The card may write an mbarrier back long after its last use. So the attempt in plain FP32,
  // which takes over all the rest, must leave these alone.
  StepBarriers steps[kMaxPerBlockOrder / kRegTile];
  alignas(128) SharedFragment pivots[2];
  RightSolver<Highest>::Stored handed[2];  // a warp tile's last tile left of the diagonal, updated
  PivotScratch scratch;
  float stagger[kRegTile];  // puts a pivot fragment's row and its companion's on different banks
  SharedFragment companions[2];
  float scales[kMaxPerBlockOrder];
  uint32_t is_doubtful;  // whether the matrix may be singular
  Underflow underflow;
  uint32_t is_far[kMaxPerBlockOrder /
                  kRegTile];  // whether a warp tile has a row that is far from the first
};
static_assert(sizeof(PerBlockShared) <= kPerBlockFixedBytes);

template <bool kAligned>
struct PerBlockMatrix {
  using Loaded = decltype(PerBlockView<kAligned>{}.load(0, 0));
  // With unaligned rows, the code that several blocks run at once outgrows the instruction cache.
  static constexpr bool kRolled = !kAligned && !kFolds;

  PerBlockShared& shared;
  SharedFragment* l_shared;
  PerBlockView<kAligned> view;
  int steps, workers;
  Margins margins;
  bool fills_first;

  DEVICE int middle() const { return (steps - 1) / 2; }

  DEVICE SharedFragment* warp_tile(int i) const {
    if (!kFolds) return l_shared + fragments_above(i);
    const int start =
        i < middle() ? fragments_above(i + middle() + 1) + middle() + 1 : fragments_above(i);
    return l_shared + (start - fragments_above(middle()));
  }

  // The shared fragment under tile (i, j)'s.
  DEVICE SharedFragment* under(SharedFragment* shared_fragment, int i, int j) const {
    return kFolds ? warp_tile(i + 1) + j : shared_fragment + i + 1;
  }

  DEVICE float2 row_scales(int i) const {
    return reinterpret_cast<const float2&>(shared.scales[i * kRegTile + view.lane.row()]);
  }

  DEVICE PivotTile<Highest> pivots(int step) const {
    return {view.lane, shared.pivots[step & 1], shared.companions[step & 1]};
  }

  DEVICE RegTile scaled(RegTile tile, float2 rows, int j) const {
    float columns[4];
    read_four(columns, &shared.scales[j * kRegTile + view.lane.column()]);
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = tile.at[e / 4][e % 4] * (e / 4 ? rows.y : rows.x) * columns[e % 4];
    return tile;
  }

  // Finds a warp tile's scales from its tile on the diagonal, and returns that one, scaled.
  DEVICE RegTile begin_warp_tile(const Loaded& loaded, int i) const {
    const Lane lane = view.lane;
    if (fills_first) view.fill_zeros(i);  // any other warp that stores there waits for this one
    RegTile corner = view.arrange(loaded, *warp_tile(i));
    if (kJitters) jitter_diagonal(corner, margins.shift, lane);
    const bool is_near = lane.row() == lane.column();
    if (is_near || lane.row() == lane.column() + 2)
      reinterpret_cast<float2&>(shared.scales[i * kRegTile + lane.row()]) = {
          row_scale<Highest>(is_near ? corner.at[0][0] : corner.at[0][2], 0, 0),
          row_scale<Highest>(is_near ? corner.at[1][1] : corner.at[1][3], 0, 0)};
    __syncwarp();
    return scaled(corner, row_scales(i), i);
  }

  DEVICE void store(RegTile tile, float2 rows, int i, int j, SharedFragment& spare) const {
    const float unscale[2] = {rcp_approx(rows.x), rcp_approx(rows.y)};
#pragma unroll
    for (int e = 0; e < 8; ++e) tile.at[e / 4][e % 4] *= unscale[e / 4];
    view.store(tile, i, j, spare);
  }

  // Call once the first warp tile has its scales.
  DEVICE bool note_if_far(int i) const {
    const int row = min(i * kRegTile + view.lane.index % kRegTile, view.n - 1);
    const bool is_far = __any_sync(
        kAllLanes, are_far_apart(exponent_of(shared.scales[row]), exponent_of(shared.scales[0])));
    if (view.lane.index == 0) shared.is_far[i] = is_far;
    return is_far;
  }

  DEVICE void weigh(Underflow& seen, const RegTile& x, int i, int j, bool is_corner) const {
    const float2 rows = row_scales(i);
    float scales[4];
    read_four(scales, &shared.scales[j * kRegTile + view.lane.column()]);
    const int columns[4] = {exponent_of(scales[0]), exponent_of(scales[1]), exponent_of(scales[2]),
                            exponent_of(scales[3])};
#pragma unroll
    for (int h = 0; h < 2; ++h)
      if (i * kRegTile + view.lane.row() + h < view.n)
        seen.weigh(x.at[h], exponent_of(h ? rows.y : rows.x), columns,
                   count_left_of_diagonal(is_corner, h, view.lane));
  }

  DEVICE Unscaled unscaled() const { return {view.matrix.first(view.n, margins.shift)}; }

  // Ends a worker's look for underflow, in a warp tile and in the register tile above its last.
  DEVICE void guard_step(Underflow seen, int step, const RegTile& corner, float2 diagonal) const {
    const int top = step * kRegTile;
    const float scale = shared.scales[top];
    if (!__any_sync(kAllLanes, seen.loss | shared.is_far[step]) &&
        is_plainly_strong(corner, diagonal.x * scale * scale, top, view.n, view.lane))
      return;
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, row_scales(step), top, view.n, view.lane);
    if (shared.is_far[step]) weigh(seen, corner, step, step, true);
    const int fading = unscaled().fading_of(corner, diagonal, top, view.lane);
    if (fading && view.lane.index == 0) atomicAdd(&shared.underflow.fading, fading);
    if (!__any_sync(kAllLanes, seen.loss | unlinked)) return;
    if (unlinked)
      seen.count_excess(unscaled(), top, seen.search<2>(unscaled(), top, unlinked, view.lane),
                        view.lane);
    seen.add_to(shared.underflow, view.lane);
  }

  // `entries` are the lane's two of A's diagonal.
  DEVICE void estimate_condition(int step, const PivotInverse& inverse, float2 entries) const {
    const Lane lane = view.lane;
    Samples* const solved = reinterpret_cast<Samples*>(warp_tile(steps - 1) + steps);
    SharedFragment* const of_l = warp_tile(step);
    if (step > 0) mbarrier_wait(shared.steps[step - 1].estimate);
    RegTile sum{};
#pragma unroll 1
    for (int k = 0; k < step; ++k)
      sum = plus_product(sum, solved[k].read(lane), read_high_part(of_l[k], lane));
    uint2 y;
    const float2 scales = row_scales(step);
    const float of_rows[2] = {entries.x * scales.x * scales.x, entries.y * scales.y * scales.y};
    EstimateStep rows{step * kRegTile, view.n, lane};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      rows.diagonal[i] = __shfl_sync(kAllLanes, of_rows[i % 2], (lane.column() + i) / 2 * 4);
    if (rows.solve(sum, inverse, y)) atomicOr(&shared.is_doubtful, 1u);
    solved[step].write(y, lane);
    mbarrier_arrive(shared.steps[step].estimate);
    if (kFolds && step + 1 == middle()) mbarrier_arrive(shared.steps[middle()].warp_tile);
  }

  DEVICE void run_pivots(const Loaded& corner) const {
    RegTile tile = begin_warp_tile(corner, 0);
    if (is_strict(margins)) note_if_far(0);
    mbarrier_arrive(shared.steps[0].warp_tile);
    SharedFragment* place = warp_tile(0);
#pragma unroll 1
    for (int step = 0;; ++step) {
      const PivotTile<Highest> own = pivots(step);
      own.factor(tile, shared.scratch);
      if (step + 1 == steps) return mbarrier_arrive(shared.steps[step].pivots);
      const PivotInverse inverse(own);
      inverse.pack_into(*place);
      mbarrier_arrive(shared.steps[step].pivots);
      place = under(place, step, step) + 1;
      mbarrier_wait(shared.steps[step].handed);
      const SplitFragment<2> x = split<2>(
          RightSolver<Highest>(shared.handed[step & 1], view.lane).solve<kRolled>(inverse));
      tile = subtract_product(place->read_tile(view.lane), NegatedA<2>(x), x);
    }
  }

  // Stores a step's tile on the diagonal, and judges its pivots.
  DEVICE void finish_pivots(int step, const RegTile& corner) const {
    store(corner, row_scales(step), step, step, shared.companions[step & 1]);
    const bool is_real = step * kRegTile + view.lane.index % kRegTile < view.n;
    if (is_real && !pivots(step).has_pivot_over(margins.min_pivot))
      atomicOr(&shared.is_doubtful, 1u);
    __syncwarp();
  }

  // Takes a warp tile's tiles left of the diagonal from A to L. Rows that are not aligned pass
  // through a tile's place before it is filled.
  DEVICE void make_warp_tile(int i, RegTile corner, Loaded loaded, Underflow& seen) const {
    const Lane lane = view.lane;
    const float2 rows = row_scales(i);
    SharedFragment *const own = warp_tile(i), *above = warp_tile(0);
    bool is_far = false;
#pragma unroll 1
    for (int k = 0; k < i; above = under(above, k++, 0)) {
      StepBarriers& barriers = shared.steps[k];
      if (kFolds && k == middle()) mbarrier_arrive(barriers.warp_tile);
      mbarrier_wait(barriers.warp_tile);
      if (k == 0 && is_strict(margins)) is_far = note_if_far(i);
      const RegTile tile = scaled(view.arrange(loaded, own[k]), rows, k);
      if (!kRolled || k + 1 < i) loaded = view.load(i, k + 1);
      const RightSolver<Highest> solver(subtract_operands(tile, own, above, k, lane));
      if (k + 1 == i) {
        solver.store(shared.handed[k & 1], lane), own[i].write_tile(corner, lane);
        mbarrier_arrive(barriers.handed);
      }
      mbarrier_wait(barriers.pivots);
      const RegTile x = solver.solve<kRolled>(above[k], lane);
      const SplitFragment<2> parts = split<2>(x);
      if (!kAligned) store(x, rows, i, k, own[k]);
      write_operand(own[k], parts, lane);
      __syncwarp();
      if (k + 1 == i) mbarrier_arrive(shared.steps[i].warp_tile);
      if (kAligned) store(x, rows, i, k, own[k]);
      corner = subtract_product(corner, NegatedA<2>(parts), parts);
      if (is_strict(margins) && (is_far || shared.is_far[k])) weigh(seen, x, i, k, false);
    }
  }

  // Whoever has warp tile i finishes step i - 1. For the last step, that is a warp tile of nothing.
  DEVICE void run_worker(int i, Loaded corner, Loaded first) const {
#pragma unroll 1
    for (; i <= steps; i += workers) {
      Underflow seen{};
      if (i < steps) make_warp_tile(i, begin_warp_tile(corner, i), first, seen);
      corner = view.load(i + workers, i + workers), first = view.load(i + workers, 0);
      float2 entries{};
      if (is_strict(margins))
        entries = unscaled().diagonal_pair((i - 1) * kRegTile + view.lane.row());
      if (i == steps) mbarrier_wait(shared.steps[i - 1].pivots);
      const RegTile finished = pivots(i - 1).result();
      const PivotInverse inverse(pivots(i - 1));
      if (!kAligned) __syncwarp();
      finish_pivots(i - 1, finished);
      if (i < steps) mbarrier_arrive(shared.steps[i].handed);
      if (is_strict(margins)) estimate_condition(i - 1, inverse, entries);
      if (is_strict(margins)) guard_step(seen, i - 1, finished, entries);
      if (!fills_first) view.fill_zeros_above(kOutputByColumns ? steps - i : i - 1);
    }
  }
};

// Returns whether the matrix may be singular.
template <bool kAligned>
DEVICE bool attempt_per_block(Operands matrix, const PerBlockParams& params) {
  const int n = params.n, warps = params.warps;
  const Margins margins = params.margins;
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<PerBlockShared*>(memory);
  const int thread = reread_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const PerBlockView<kAligned> view{
      {pinned_global(matrix.input), pinned_global(matrix.output)}, n, {thread % 32}};
  const PerBlockMatrix<kAligned> per_block{
      shared,
      reinterpret_cast<SharedFragment*>(memory + kPerBlockFixedBytes),
      view,
      (n + kRegTile - 1) / kRegTile,
      workers_up_to(warps - 1),
      margins,
      !kAligned && params.fills_first};
  const int i = kRests && warp > 0 && warp % 4 == 0 ? per_block.steps + 1 : workers_up_to(warp);
  if (kRests && i > 1) nanosleep(kHeadStartNs);
  const auto corner = view.load(i, i), first = view.load(i, 0);
  // A warp's lanes would take turns at this.
#pragma unroll 1
  for (int step = warp; step < per_block.steps; step += warps) {
    if (view.lane.index > 0) continue;
    // A fold must also wait until the condition estimate has left the upper warp tiles.
    const int meeting = per_block.steps - step + (step > 0 && is_strict(margins));
    mbarrier_init(shared.steps[step].warp_tile, kFolds && step == per_block.middle() ? meeting : 1);
    mbarrier_init(shared.steps[step].pivots, 1);
    mbarrier_init(shared.steps[step].handed, step ? 2 : 1);
    if (is_strict(margins)) mbarrier_init(shared.steps[step].estimate, 1);
  }
  if (thread == 0) shared.is_doubtful = false;
  if (is_strict(margins) && thread == 0) shared.underflow = {};
  __syncthreads();
  warp ? per_block.run_worker(i, corner, first) : per_block.run_pivots(corner);
  __syncthreads();
  // The vote shows the compiler that all lanes agree.
  return __any_sync(kAllLanes, shared.is_doubtful);
}

DEVICE void factor_per_block(const PerBlockParams& params) {
  const int n = params.n, warps = params.warps;
  const Operands matrix = params.operands.matrix(blockIdx.x, n);
  const Margins margins = params.margins;
  const bool is_doubtful = rows_are_aligned(params.operands, n)
                               ? attempt_per_block<true>(matrix, params)
                               : attempt_per_block<false>(matrix, params);

  const int thread = reread_thread_index(), warp = ThreadCoord::own().warp;
  // Found anew, or its addresses would be spilled on the way to the first attempt.
  const Matrix own =
      params.operands.matrix(made_now(uint32_t(blockIdx.x)), n).first(n, margins.shift);
  auto& shared = *reinterpret_cast<PerBlockShared*>(shared_memory());
  const bool underflows = is_strict(margins) && __any_sync(kAllLanes, shared.underflow.matters(n));
  const Summing summing = is_doubtful ? Summing::kInTurn : Summing::kInBlocks;
  auto& rows = reinterpret_cast<PlainRows&>(shared.pivots);
  int fault = 0;
  if (is_doubtful || underflows)
    fault = PlainMatrix{own, kJitters ? 0 : margins.shift, summing, warp, warps, rows}.factor();
  if (fault && params.last_attempt == kAbandoned) {
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < n * n; i += 32 * warps) own.output[i] = not_a_number();
  }
  if (params.info && thread == 0) params.info[blockIdx.x] = fault;
}

}  // namespace potrf
