// The single-tile kernel: a matrix of order n <= 128 is one diagonal tile, in one block.
//
// Blocks wait for nobody and need no workspace. There is no fast level here: with no history to
// read, the pivots take all the time.
#pragma once

#include "diagonal.cuh"

struct SingleTileShared {
  SlotTable table;
  DiagonalScratch scratch;
  Scales scales;
  uint32_t faults[kRungs];
};

__global__ void __launch_bounds__(kThreads, 2) single_tile_kernel(const Job job) {
  auto& shared = *reinterpret_cast<SingleTileShared*>(shared_memory());
  if (threadIdx.x < kRungs) shared.faults[threadIdx.x] = 0;

  uint32_t fault = 0;
#pragma unroll 1
  for (int rung = kAccurate; rung <= min(job.last_rung, int(kShifted)); ++rung) {
    const TileView view(job.operands, job.n, blockIdx.x, 0, 0);
    Strip strip;
    const float diagonal = view.load_diagonal();
    view.load(strip, shared.table);
    view.fill_scales<AccurateLevel>(shared.scales, diagonal);
    __syncthreads();
    view.apply_scales(strip, shared.scales);
    Peaks unused;
    const int order =
        factor_diagonal<AccurateLevel>(strip, view, shared.scales, diagonal_shift(rung, job.n),
                                       shared.table, shared.scratch, {nullptr, view}, unused);
    if (order && view.lane.index == 0) record_fault(&shared.faults[rung], order);
    __syncthreads();
    fault = shared.faults[rung];
    if (!fault) break;
  }
  if (fault && job.last_rung == kAbandoned)
    TileView(job.operands, job.n, blockIdx.x, 0, 0).fill(0, 0, 0, not_a_number());
  if (job.info && threadIdx.x == 0) job.info[blockIdx.x] = fault;
}
