// GEMM in float64. See solve/gemm_task.cuh.
#pragma once

#include "pipeline/fp64_ring.cuh"
#include "solve/gemm_task.cuh"

namespace potrf::fp64 {

// A long sum of terms with one sign, such as an inverse has, errs several times less if it is made
// in blocks of so many columns. Their total is kept in C, as no registers are left for it.
template <int kSide>
constexpr int kSumDepth = kSide == kMaxSide ? 512 : 256;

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
  const GemmTask task(params, kSide);
  if (!task.is_in_band && params.mirrors) return;
  const int top = task.a.top, left = task.b.top, own_top = top + ThreadCoord::own().warp_tile_top();
  const int last = min(own_top + 16, task.c.rows) - 1;
  const int wanted = own_top <= last ? task.c.span(last).end - left : 0;
  const int first = task.first / kBlockDepth * kBlockDepth, end = task.is_in_band ? task.end : 0;
#pragma unroll 1
  for (int done = first;;) {
    __syncthreads();
    WarpTile<kSide> warp_tile{};
    const int next = min(done + kSumDepth<kSide>, end);
    ring.subtract(warp_tile, task.a, task.b, done, next, wanted, ThreadCoord::own());

    const ThreadCoord own = ThreadCoord::own();  // found anew, to leave the main loop its registers
    for_entries(warp_tile, own, [&](double& entry, int r, int c) {
      entry = task.c.span(top + r).holds(left + c) ? 0 - params.scale * entry : 0;
    });
    const WarpTileInView<kSide> output(task.output(params.mirrors), top, left, own);
    if (done > first) output.add_to(warp_tile);
    output.store(warp_tile);
    done = next;
    if (done < end) continue;
    if (params.mirrors) WarpTileInView<kSide>(task.mirror(), top, left, own).store(warp_tile);
    return;
  }
}

}  // namespace potrf::fp64
