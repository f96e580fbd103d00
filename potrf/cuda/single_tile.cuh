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
  const int64_t offset = int64_t(blockIdx.x) * job.n * job.n;
  const TileView view{job.operands.input + offset,
                      job.operands.output + offset,
                      job.n,
                      0,
                      0,
                      warp_index(),
                      rows_are_aligned(job.operands, job.n)};
  if (threadIdx.x < kRungs) shared.faults[threadIdx.x] = 0;

  uint32_t fault = 0;
#pragma unroll 1
  for (int rung = kAccurate; rung <= min(job.last_rung, int(kShifted)); ++rung) {
    Strip strip;
    const float diagonal = view.load_diagonal();
    view.load(strip);
    view.fill_scales<AccurateLevel>(shared.scales, diagonal);
    __syncthreads();
    view.apply_scales(strip, shared.scales);
    const int order =
        factor_diagonal<AccurateLevel>(strip, view, shared.scales, diagonal_shift(rung, job.n),
                                       shared.table, shared.scratch, {nullptr, view.warp});
    if (order && lane_index() == 0) record_fault(&shared.faults[rung], order);
    __syncthreads();
    fault = shared.faults[rung];
    if (!fault) break;
  }
  if (fault && job.last_rung == kAbandoned) view.fill(0, 0, 0, not_a_number());
  if (job.info && threadIdx.x == 0) job.info[blockIdx.x] = fault;
}
