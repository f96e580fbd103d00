// The solo kernel: one block factors a whole matrix, 16 columns a step, left-looking. A tile here
// is a register tile.
//
// Layout. Finished tiles lie row after row in shared memory, as `l_shared`. A is read, and L
// written, a tile at a time as the steps reach it, so memory traffic runs beside the arithmetic. In
// between, rows and columns are scaled. It has no attempt at `high`.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. While it factors tile (k, k),
// the other warps, the workers, each update a tile under it or tile (k + 1, k + 1). Then all
// warps meet. The workers finish the column and wait for each other; warp 0 solves tile (k + 1, k)
// for itself and goes on. So it can be a step ahead, and what it shares comes in pairs, by the
// step's parity. Blocks wait for nobody.
#pragma once

#include "arch/sync.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"
#include "factor/plain.cuh"
#include "factor/probe.cuh"
#include "factor/solo_io.cuh"

namespace potrf {

constexpr int kMaxSoloWarps = 24;
constexpr int kMaxSoloOrder = 368;
constexpr int kSoloFixedBytes = 13 * 1024;

struct SoloParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int n;
  int last_attempt;
  Margins margins;
  int warps;
};

// The worst that an attempt has seen of its pivots. Suspect ones call for the probe: an exact
// start, or up to kMaxWaryOrder any that keeps under 1/32 to 1/128 of its diagonal entry.
enum Pivots : uint32_t { kFair, kSuspect, kFaulty };
constexpr float kMinFairPivot = 0x1p17f;
constexpr int kMaxWaryOrder = 192;

// `l_shared` follows this in shared memory.
struct SoloShared {
  Slot pivots[2];
  Slot handed[2][2];  // tiles (k + 1, k + 1) and (k + 1, k) in FP32, for warp 0
  PivotScratch scratch;
  float stagger[kRegTile];  // puts a slot's row and its companion's on different banks
  Slot companions[2];
  float scales[kMaxSoloOrder + kRegTile];
  uint32_t worst;  // of Pivots
};
static_assert(sizeof(SoloShared) <= kSoloFixedBytes);
static_assert(Probe::kRowBytes * kMaxSoloOrder <= kSoloFixedBytes);

// The tiles left of the diagonal in the rows above row i.
DEVICE int slots_above(int i) { return i * (i - 1) >> 1; }

template <bool kAligned>
struct SoloMatrix {
  static constexpr int kPivotBarrier = 1, kColumnBarrier = 2;
  using Loaded = decltype(SoloView<kAligned>{}.load(0, 0));

  SoloShared& shared;
  Slot* l_shared;
  SoloView<kAligned> view;
  int steps, warps;
  Margins margins;

  // Row i is last read at step i. So a row of the upper half can lie in the end of row
  // i + half, which is written later.
  DEVICE Slot* l_row(int i) const {
    const int half = steps / 2;
    return l_shared + (slots_above(i) + (i < half ? (i + 1) * half : -slots_above(half)));
  }

  DEVICE float scale(int i, int h) const {
    return shared.scales[i * kRegTile + view.lane.row() + h];
  }

  DEVICE PivotTile<Highest> pivots(int step) const {
    return {view.lane, shared.pivots[step & 1], shared.companions[step & 1]};
  }

  // Tile (i, j) of A, ready for its update.
  DEVICE RegTile prepare(const Loaded& loaded, int i, int j, Slot& spare) const {
    RegTile tile = view.arrange(loaded, spare);
    if (kJitters && i == j) jitter_diagonal(tile, margins.shift, view.lane);
    float columns[4];
    read_four(columns, &shared.scales[j * kRegTile + view.lane.column()]);
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = tile.at[e / 4][e % 4] * scale(i, e / 4) * columns[e % 4];
    return tile;
  }

  DEVICE void store(RegTile tile, int i, int j, Slot& spare) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float unscale = rcp_approx(scale(i, h));
#pragma unroll
      for (float& entry : tile.at[h]) entry *= unscale;
    }
    view.store(tile, i, j, spare);
  }

  template <int kCount>
  DEVICE RegTile subtract_run(const RegTile& tile, const Slot* left, const Slot* right) const {
    RegTile sum{}, small{};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const NegatedA<2> a(left[k].read<2>(view.lane));
      const SplitFragment<2> b = right[k].read<2>(view.lane);
      add_product(small, a.part[1], b.part[0]);
      add_product(sum, a.part[0], b.part[0]);
      add_product(small, a.part[0], b.part[1]);
    }
    return tile + (sum + small);
  }

  // Subtracts the products of the first `depth` tiles of rows i and j.
  DEVICE RegTile subtract_finished(RegTile tile, int i, int j, int depth) const {
    const Slot *left = l_row(i), *right = l_row(j);
#pragma unroll 1
    for (; depth >= 4; depth -= 4, left += 4, right += 4) tile = subtract_run<4>(tile, left, right);
    if (depth & 2) tile = subtract_run<2>(tile, left, right), left += 2, right += 2;
    return depth & 1 ? subtract_run<1>(tile, left, right) : tile;
  }

  DEVICE RegTile solve(const RegTile& tile, int step) const {
    return RightSolver<Highest>(tile).solve(pivots(step));
  }

  DEVICE void run_pivots(const Loaded& corner) const {
    RegTile tile = prepare(corner, 0, 0, shared.companions[1]);
#pragma unroll 1
    for (int step = 0;; ++step) {
      pivots(step).factor(tile, shared.scratch);
      barrier_sync<kPivotBarrier>(warps);
      if (step + 1 == steps) return;
      const Slot* handed = shared.handed[step & 1];
      const SplitFragment<2> x = split<2>(solve(handed[1].read_tile(view.lane), step));
      tile = subtract_product(handed[0].read_tile(view.lane), NegatedA<2>(x), x);
    }
  }

  DEVICE void finish_pivots(int step) const {
    const RegTile corner = pivots(step).result();
    store(corner, step, step, shared.handed[~step & 1][0]);
    const bool is_real = step * kRegTile + view.lane.index % kRegTile < view.n;
    const auto any_under = [&](float floor) {
      return __any_sync(kAllLanes, is_real && !pivots(step).has_pivot_over(floor));
    };
    const bool is_exact = step == 0 && margins.min_pivot > 0.0f && starts_exact(corner, view.lane);
    if (!is_exact && !any_under(kMinFairPivot)) return;
    const bool is_suspect = is_exact || (margins.min_pivot > 0.0f && view.n <= kMaxWaryOrder);
    const uint32_t worst = any_under(margins.min_pivot) ? kFaulty : is_suspect ? kSuspect : kFair;
    if (view.lane.index == 0) shared.worst = max(shared.worst, worst);
  }

  // A step's item 0 is the next tile on the diagonal, and item t is tile (step + t, step).
  DEVICE static int row_of(int step, int item) { return step + max(item, 1); }
  DEVICE static int column_of(int step, int item) { return step + (item == 0); }

  DEVICE void run_worker(int worker, Loaded loaded) const {
    const int workers = warps - 1;
#pragma unroll 1
    for (int step = 0, item = worker; step < steps;) {
      const int i = row_of(step, item), j = column_of(step, item);
      const bool is_last = step + item + workers >= steps;
      const int next_step = step + is_last, next_item = is_last ? worker : item + workers;
      Slot& place = item ? l_row(i)[j] : shared.handed[step & 1][0];
      RegTile tile{};
      if (i < steps) {
        tile = prepare(loaded, i, j, place);
        loaded = view.load(row_of(next_step, next_item), column_of(next_step, next_item));
        tile = subtract_finished(tile, i, j, step);
        if (item < 2) shared.handed[step & 1][item].write_tile(tile, view.lane);
      }
      if (item == worker) barrier_sync<kPivotBarrier>(warps);
      if (item == 0) {
        finish_pivots(step);
      } else if (i < steps) {
        tile = solve(tile, step);
        store(tile, i, j, place);
        place.write(split<2>(tile), view.lane);
        view.clear(j, i, place);
      }
      if (is_last) bar_sync<kColumnBarrier>(workers);
      step = next_step, item = next_item;
    }
  }
};

// Returns one of Pivots.
template <bool kAligned>
DEVICE uint32_t attempt_solo(Operands matrix, int n, int warps, Margins margins) {
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<SoloShared*>(memory);
  const int thread = fresh_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const SoloView<kAligned> view{matrix, n, {thread % 32}};
  const SoloMatrix<kAligned> solo{shared, reinterpret_cast<Slot*>(memory + kSoloFixedBytes),
                                  view,   (n + kRegTile - 1) / kRegTile,
                                  warps,  margins};

  const int worker = warp - 1;
  const auto first = view.load(warp ? solo.row_of(0, worker) : 0, worker == 0);
#pragma unroll 1
  for (int top = 32 * warp; top < n; top += 32 * warps) {
    const int i = top + view.lane.index;
    const float diagonal = matrix.input[min(i, n - 1) * (n + 1)];
    shared.scales[i] = row_scale<Highest>(jittered(diagonal, margins.shift), i, 0);
  }
  __syncthreads();
  if (thread == 32) shared.worst = kFair;
  warp ? solo.run_worker(worker, first) : solo.run_pivots(first);
  __syncthreads();
  return __shfl_sync(kAllLanes, shared.worst, 0);  // shows the compiler that all lanes agree
}

DEVICE void factor_solo(const SoloParams& params) {
  const int n = params.n, warps = params.warps;
  const Operands matrix = params.operands.matrix(blockIdx.x, n);
  const Margins margins = params.margins;
  const uint32_t worst = rows_are_aligned(params.operands, n)
                             ? attempt_solo<true>(matrix, n, warps, margins)
                             : attempt_solo<false>(matrix, n, warps, margins);

  const int thread = fresh_thread_index(), warp = thread / 32;
  const Probe probe{matrix, n, margins.shift, warp, warps, {thread % 32}};
  int fault = 0;
  if (worst == kFaulty || (worst == kSuspect && probe.grows()))
    fault = PlainMatrix<1>{matrix, n, margins.shift, warp, warps}.finish({0, n, 0, n});
  if (fault && params.last_attempt == kAbandoned) {
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < n * n; i += 32 * warps) matrix.output[i] = not_a_number();
  }
  if (params.info && thread == 0) params.info[blockIdx.x] = fault;
}

}  // namespace potrf
