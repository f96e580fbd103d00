// The resident kernel: the attempt kHigh for a large batch, with a whole matrix to each block. The
// tile kernel makes the later attempts.
//
// Layout. A block takes a matrix's tiles column by column, and then its next matrix's.
// While it works on one tile, the next is on its way to registers, and the one after that to L2.
// The history stays in shared memory, where a tile takes the home of one that is no longer
// read:
//
//     .
//     0 .
//     1 3 .
//     2 0 1 .
//
// Loads on their way need room in L1, which is what shared memory leaves. So a diagonal tile takes
// its scratch from the last home. Where that is in use, the workspace holds its contents meanwhile.
//
// Waiting. The block meets before each tile, and before it gives a home away. Blocks wait for
// nobody.
#pragma once

#include "factor/tiled/diagonal.cuh"
#include "factor/tiled/faults.cuh"
#include "factor/tiled/params.cuh"
#include "factor/tiled/slab.cuh"

namespace potrf {

constexpr int kMaxResidentTiles = 4;
constexpr int kHomes = 4;
// A block clears so many matrices' mirror tiles in the time that it takes to factor one.
constexpr int kClearedPerMatrix = 12;

struct ResidentShared {
  Slab history[kHomes][2];
  SlotTable table;   // the column's diagonal tile
  Scales scales[2];  // a tile's are filled while the last one's are still read
  Norms norms;
};

// The work on one tile. Each part returns this lane's Doubts.
struct ResidentTask {
  const TileParams& params;
  ResidentShared& shared;
  const Scales& scales;
  TaskPlace place;
  TileView view;

  // Counts the tiles under the diagonal, column by column.
  DEVICE static int rank(int row, int column) { return column * (5 - column) / 2 + row - 1; }

  DEVICE auto& home(int row, int column) const {
    return shared.history[rank(row, column) % kHomes];
  }

  DEVICE void subtract_history(Strip& strip) const {
    const int count = place.row == place.column ? view.warp + 1 : kSteps;
#pragma unroll 1
    for (int slab = 0; slab < 2 * place.column; ++slab)
      subtract_slab<High>(&strip, home(place.row, slab / 2)[slab % 2],
                          &home(place.column, slab / 2)[slab % 2], view, count, [] {});
  }

  DEVICE DiagonalScratch& scratch() const {
    return reinterpret_cast<DiagonalScratch&>(shared.history[kHomes - 1]);
  }

  // Calls move(home, kept) for this thread's words of the scratch, and their places in the
  // workspace.
  template <class Move>
  DEVICE void for_scratch(Move move) const {
    constexpr int kWords = (sizeof(DiagonalScratch) / 16 + kThreads - 1) / kThreads * kThreads;
    uint4* const kept = reinterpret_cast<uint4*>(params.workspace.history) + blockIdx.x * kWords;
#pragma unroll
    for (int first = 0; first < kWords; first += kThreads)
      move(reinterpret_cast<uint4*>(&scratch())[first + view.thread], kept[first + view.thread]);
  }

  // A warp that has led its step clears its rows of the mirror tiles, while the others go on.
  DEVICE uint32_t factor(Strip& strip, float& allowance, bool clears_mirrors) const {
    const bool samples = kGuardsResidual && place.column == 0;
    const NormSample sample(view, samples);
    // The last home has tile (2, 1), which tile (2, 2) has just read and tile (3, 2) still needs.
    const bool borrows = place.column == 2 && params.workspace.tiles > 3;
    if (borrows) for_scratch([](uint4& home, uint4& kept) { kept = home; });
    if (place.column == 2) __syncthreads();
    const Mail<High, true> no_mail(nullptr, view);
    const float norm = !kGuardsResidual ? kMaxFloat
                       : samples        ? 0.0f
                                        : shared.norms.of_input[view.warp];
    Findings found = DiagonalWarp<High>(strip, view, scales, shared.table, scratch(), no_mail, norm)
                         .factor(strip, 0.0f, [](RegTile&) {});
    view.clear_mirrors_beside(clears_mirrors);
    if (samples) shared.norms.note_input(sample, view);
    if (kGuardsResidual) allowance = shared.norms.judge(found, view, scales, shared.table);
    if (borrows) {
      __syncthreads();
      for_scratch([](uint4& home, uint4& kept) { cp_async_16(&home, &kept); });
      cp_async_commit(), cp_async_wait<0>(), publish_slabs();
    }
    return found.doubts;
  }

  DEVICE uint32_t solve(Strip& strip, float allowance) const {
    if (rank(place.row, place.column) >= kHomes) __syncthreads();
    Strip results;
    Fragment earlier{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      results[step] = RightSolver<High>(strip[0]).solve(shared.table[step][step], view.lane);
      const SplitFragment<1> solved = split<1>(results[step]);
      if (step % 2) stage_steps(home(place.row, place.column), view, step, earlier, solved.part[0]);
      earlier = solved.part[0];
      if (step + 1 < kSteps) eliminate_step(strip, solved, step, kSteps, shared.table, view.lane);
    }
    publish_slabs();
    const uint32_t doubts = round_strip(results, view, scales).doubts(allowance);
    StripWriter writer(view, scales);
    // No solve reads these slots.
    Slot& spare = shared.table[kSteps - 1 - view.warp / 4][1 + view.warp % 4];
#pragma unroll
    for (const RegTile& x : results) writer.append(x, spare);
    return kGuardsResidual ? doubts : 0;
  }
};

// The places that one block takes in turn. Those past the batch repeat its last matrix.
struct ResidentOrder {
  const TileParams& params;

  DEVICE static TaskPlace next_matrix(TaskPlace place) {
    return {place.matrix + int(gridDim.x), 0, 0};
  }

  DEVICE TaskPlace after(TaskPlace place) const {
    const auto [matrix, row, column] = place;
    if (row + 1 < params.workspace.tiles) return {matrix, row + 1, column};
    return column < row ? TaskPlace{matrix, column + 1, column + 1} : next_matrix(place);
  }

  DEVICE TileView view(Operands operands, TaskPlace place) const {
    return {operands, params.n, min(place.matrix, params.batch - 1), place.row, place.column};
  }
};

__global__ void __launch_bounds__(kThreads, 1)
    resident_kernel(const __grid_constant__ TileParams params) {
  auto& shared = *reinterpret_cast<ResidentShared*>(pinned_shared_memory());
  griddepcontrol_wait();
  clear(params.next_control);
  const Operands operands = params.operands;
  const ResidentOrder order{params};

  // In the last round, the idle blocks clear the others' mirror tiles.
  const int busy = params.batch % gridDim.x, idle = busy ? gridDim.x - busy : 0;
  const int first_late = params.batch - min(busy, idle * kClearedPerMatrix);
  Strip coming;
  float diagonal, allowance = 0.0f;
  const auto fetch = [&](TaskPlace place) {
    const TileView view = order.view(operands, place);
    diagonal = view.load_diagonal();
    view.load_unstaged(coming);
  };
  TaskPlace place{int(blockIdx.x), 0, 0};
  fetch(place);
  uint32_t doubts = 0;
#pragma unroll 1
  for (int turn = 0; place.matrix < params.batch; turn ^= 1) {
    const ResidentTask task{params, shared, shared.scales[turn], place,
                            order.view(operands, place)};
    task.view.fill_scales<High>(shared.scales[turn], diagonal, params.attempts.seed);
    // The vote shows the compiler that all lanes agree.
    const bool is_moot = __any_sync(kAllLanes, __syncthreads_or(doubts)) && place.row > 0;
    Strip strip;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) strip[b] = coming[b];
    task.view.apply_scales(strip, task.scales);

    place = is_moot ? order.next_matrix(place) : order.after(place);
    fetch(place);
    if (const TaskPlace later = order.after(place);
        later.matrix < params.batch && task.view.thread < kTile)
      prefetch_line(operands, params.n, later, task.view.thread);
    __syncwarp();
    if (is_moot) continue;

    const bool is_diagonal = task.place.row == task.place.column;
    task.subtract_history(strip);
    doubts = is_diagonal ? task.factor(strip, allowance, task.place.matrix < first_late)
                         : task.solve(strip, allowance);
    Faults{params.workspace, kHigh, task.place.matrix}.report_doubts<High>(doubts, task.view.lane);
  }
  if (blockIdx.x < busy) return;
#pragma unroll 1
  for (int matrix = first_late + blockIdx.x - busy; matrix < params.batch; matrix += idle)
#pragma unroll 1
    for (place = {matrix, 0, 0}; place.matrix == matrix; place = order.after(place))
      if (place.row != place.column) order.view(operands, place).clear_mirror();
}

}  // namespace potrf
