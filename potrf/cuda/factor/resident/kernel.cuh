// The resident kernel: the attempt kHigh for a large batch, with a whole matrix to each block. The
// tile kernel makes the later attempts.
//
// Layout. A block takes a matrix's tiles column by column, and then its next matrix's. While it
// works on one tile, the next is on its way to registers, and the one after that to L2. Packed L
// stays in shared memory, where a tile takes the home of one that is no longer read:
//
//     .
//     0 .
//     1 3 .
//     2 0 1 .
//
// Waiting. The block meets before each tile, and before it gives a home away. Blocks wait for
// nobody.
#pragma once

#include "factor/attempts/faults.cuh"
#include "factor/guards/residual.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

constexpr int kMaxResidentTiles = 4;
constexpr int kHomes = 4;
// A block writes so many matrices' zeros in the time that it takes to factor one.
constexpr int kFillsPerMatrix = 12;

struct ResidentShared {
  PackedStep<High> homes[kHomes][kSteps];
  Triangle<High> triangle;  // the column's diagonal tile
  SharedFragment spares[kWarps];
  DiagonalScratch scratch;
  alignas(16) Scales scales[2];  // a tile's are filled while the last one's are still read
  Norms norms;
};

// The work on one tile. Each part returns this lane's guard failures.
template <bool kGuardsResidual>
struct ResidentTask {
  const TileParams& params;
  ResidentShared& shared;
  const Scales& scales;
  TilePlace place;
  TileView view;

  // Counts the tiles under the diagonal, column by column.
  DEVICE static int rank(int row, int column) { return column * (5 - column) / 2 + row - 1; }

  DEVICE PackedStep<High>* home(int row, int column) const {
    return shared.homes[rank(row, column) % kHomes];
  }

  DEVICE void update(WarpTile& warp_tile) const {
#pragma unroll 1
    for (int step = 0; step < place.column * kSteps; step += PackedStep<High>::kInBlock) {
      start_products<1>(&warp_tile, home(place.row, step / kSteps) + step % kSteps,
                        home(place.column, step / kSteps) + step % kSteps,
                        place.is_diagonal() ? view.warp + 1 : kSteps, view);
      finish_products<High, 1>(&warp_tile);
    }
  }

  // A follower that has ended its steps writes its share of the column's zeros.
  DEVICE uint32_t factor(WarpTile& warp_tile, float& allowance, bool fills_zeros) const {
    const bool samples = kGuardsResidual && place.column == 0;
    const NormSample sample(view, samples);
    const DiagonalWarp<High> own{view, shared.triangle, shared.triangle, false, shared.scratch};
    put_tolerance(own,
                  !kGuardsResidual ? kMaxFloat
                  : samples        ? 0.0f
                                   : shared.norms.input.get(),
                  scales);
    const bool is_live = view.warp < own.warps;
    const WarpTileWriter writer(view, scales, shared.spares[view.warp]);
    RoundingErrors errors(view, scales);
    RegTile corner = symmetric(corner_of(warp_tile, view.warp), writer.spare, view.lane), factor{};
    if (view.warp == 0)
      own.iterate_pivots(corner, [](RegTile&, auto near_end) { near_end(); });
    else if (is_live)
      own.follow(warp_tile, corner,
                 [&](int step, const RegTile& x) { writer.store(errors.round(x), step); });
#pragma unroll 1
    for (int row = place.row; fills_zeros && row < params.tiles(); ++row)
      fill_zeros(matrices_of<kGuardsResidual>(params), {place.matrix, row, place.column}, view.warp,
                 view.lane);
    if (samples) shared.norms.input.give(sample.sum(view.lane), view);
    __syncwarp();
    meet_consumers();
    uint32_t failures = 0;
    if (is_live) {
      factor = own.factor_of(corner);
      failures = corner_failures<kGuardsResidual>(own, corner, factor, scales, shared.norms);
      writer.store(factor, view.warp);
    }
    if (!kGuardsResidual) return failures;
    allowance = shared.norms.allowance(factor, view, scales);
    return failures | errors.failures(allowance, view.warp);
  }

  DEVICE uint32_t solve(WarpTile& warp_tile, float allowance) const {
    if (rank(place.row, place.column) >= kHomes) __syncthreads();
    PackedStep<High>* const packed = home(place.row, place.column);
    solve_warp_tile(
        warp_tile, shared.triangle, view.lane, [](int) {},
        [&](int step, const SplitFragment<1>& x) { packed[step].write(view.warp, x, view.lane); });
    fence_proxy_async();
    RoundingErrors errors(view, scales);
#pragma unroll
    for (RegTile& x : warp_tile) x = errors.round(x);
    WarpTileWriter(view, scales, shared.spares[view.warp]).store(warp_tile);
    return kGuardsResidual ? errors.failures(allowance, kSteps) : 0;
  }
};

// The places that one block takes in turn.
struct ResidentOrder {
  const TileParams& params;

  DEVICE static TilePlace next_matrix(TilePlace place) {
    return {place.matrix + int(gridDim.x), 0, 0};
  }

  DEVICE TilePlace after(TilePlace place) const {
    const auto [matrix, row, column] = place;
    if (row + 1 < params.tiles()) return {matrix, row + 1, column};
    return column < row ? TilePlace{matrix, column + 1, column + 1} : next_matrix(place);
  }
};

template <bool kGuardsResidual>
__global__ void __launch_bounds__(kThreads, 1)
    resident_kernel(const __grid_constant__ TileParams params) {
  auto& shared = *reinterpret_cast<ResidentShared*>(pinned_shared_memory());
  griddepcontrol_wait();
  params.next_control.fill(0);
  const ResidentOrder order{params};
  const Matrix matrices = matrices_of<kGuardsResidual>(params);
  const int batch = params.batch();

  // In the last round, the idle blocks write the others' zeros.
  const int busy = batch % gridDim.x, idle = busy ? gridDim.x - busy : 0;
  const int first_late = batch - min(busy, idle * kFillsPerMatrix);
  WarpTile coming;
  float diagonal, allowance = 0.0f;
  // A place past the batch repeats its last matrix.
  const auto fetch = [&](TilePlace place) {
    const TileView view(matrices, {min(place.matrix, batch - 1), place.row, place.column});
    diagonal = view.load_diagonal();
    view.load(coming);
  };
  TilePlace place{int(blockIdx.x), 0, 0};
  fetch(place);
  uint32_t failures = 0;
#pragma unroll 1
  for (int turn = 0; place.matrix < batch; turn ^= 1) {
    const ResidentTask<kGuardsResidual> task{
        params, shared, shared.scales[turn], place, {matrices, place}};
    const TileView& view = task.view;
    view.fill_scales<High>(shared.scales[turn], diagonal, params.attempts.seed);
    // The vote shows the compiler that all lanes agree.
    const bool is_moot = __any_sync(kAllLanes, __syncthreads_or(failures)) && place.row > 0;
    WarpTile warp_tile;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) warp_tile[b] = coming[b];
    view.arrange(warp_tile, shared.spares[view.warp]);
    view.apply_scales(warp_tile, task.scales);

    place = is_moot ? order.next_matrix(place) : order.after(place);
    fetch(place);
    if (const TilePlace later = order.after(place); later.matrix < batch && view.thread() < kTile)
      prefetch_line(matrices, later, view.thread());
    __syncwarp();
    if (is_moot) continue;

    task.update(warp_tile);
    failures = task.place.is_diagonal()
                   ? task.factor(warp_tile, allowance, task.place.matrix < first_late)
                   : task.solve(warp_tile, allowance);
    Faults{params.workspace, kHigh, task.place.matrix}.report_failures<High>(failures, view.lane);
  }
  if (blockIdx.x < busy) return;
  const ThreadCoord coord = ThreadCoord::own();
#pragma unroll 1
  for (int matrix = first_late + blockIdx.x - busy; matrix < batch; matrix += idle)
#pragma unroll 1
    for (place = {matrix, 0, 0}; place.matrix == matrix; place = order.after(place))
      fill_zeros(matrices, place, coord.warp, coord.lane);
}

}  // namespace potrf
