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
  const Seat seat = Seat::own();
  const int top = task.a.top, left = task.b.top, own_top = top + seat.strip_top();
  Strip<kSide> strip{};
  if (task.is_in_band) {
    const int last = min(own_top + 16, task.c.rows) - 1;
    const int wanted = own_top <= last ? task.c.span(last).end - left : 0;
    ring.subtract(strip, task.a, task.b, task.first / kBlockDepth * kBlockDepth, task.end, wanted,
                  seat);
  } else if (params.mirrors) {
    return;
  }

  for_entries(strip, seat, [&](double& entry, int r, int c) {
    entry = task.c.span(top + r).holds(left + c) ? 0 - params.scale * entry : 0;
  });
  StripInView<kSide>(task.output(params.mirrors), top, left, seat).store(strip);
  if (params.mirrors) StripInView<kSide>(task.mirror(), top, left, seat).store(strip);
}

}  // namespace potrf::fp64
