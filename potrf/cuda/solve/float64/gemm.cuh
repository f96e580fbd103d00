// GEMM in float64. See solve/gemm_task.cuh.
#pragma once

#include "pipeline/fp64_ring.cuh"
#include "solve/gemm_task.cuh"

namespace potrf::fp64 {

template <int kSide>
struct GemmShared {
  Stages<kSide> stages;
  Mbarrier filled;
};

template <int kSide>
__global__ void __launch_bounds__(kThreads<kSide>, kResidentBlocks<kSide>)
    gemm_kernel(const __grid_constant__ GemmParams params) {
  auto& shared = *reinterpret_cast<GemmShared<kSide>*>(pinned_shared_memory());
  Ring<kSide> ring(shared.stages, shared.filled);
  __syncthreads();
  const GemmTask task(params, kSide);
  const ThreadCoord coord = ThreadCoord::own();
  const int top = task.a.top, left = task.b.top, own_top = top + coord.warp_tile_top();
  WarpTile<kSide> warp_tile{};
  if (task.is_in_band) {
    const int last = min(own_top + 16, task.c.rows) - 1;
    const int wanted = own_top <= last ? task.c.span(last).end - left : 0;
    ring.subtract(warp_tile, task.a, task.b, task.first / kBlockDepth * kBlockDepth, task.end,
                  wanted, coord);
  } else if (params.mirrors) {
    return;
  }

  const ThreadCoord own = ThreadCoord::own();  // found anew, to leave the main loop its registers
  for_entries(warp_tile, own, [&](double& entry, int r, int c) {
    entry = task.c.span(top + r).holds(left + c) ? 0 - params.scale * entry : 0;
  });
  WarpTileInView<kSide>(task.output(params.mirrors), top, left, own).store(warp_tile);
  if (params.mirrors) WarpTileInView<kSide>(task.mirror(), top, left, own).store(warp_tile);
}

}  // namespace potrf::fp64
