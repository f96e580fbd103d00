// GEMM in float32, by three TF32 products. See solve/gemm_task.cuh.
#pragma once

#include "core/gemm.cuh"
#include "solve/gemm_task.cuh"

namespace potrf {

template <int kSteps>
__global__ void __launch_bounds__(32 * kSteps, kSteps == 8 ? 1 : 12 / kSteps)
    gemm_kernel(const __grid_constant__ GemmParams params) {
  auto& stages = *reinterpret_cast<SlabStage<kSteps>(*)[2]>(pinned_shared_memory());
  const GemmTask task(params, kSteps * kRegTile);
  RegTile strip[kSteps]{};
  if (task.is_in_band)
    subtract_gemm<false>(strip, task.a, task.b, task.first / kSlab * kSlab, task.end, stages,
                         Seat::own(), ForProduct{});
  else if (params.mirrors)
    return;

  const Seat seat = Seat::own();  // found anew, to leave the product its registers
  const auto strip_of = [&](const View& view) {
    return ViewStrip(view, task.a.top + seat.strip_top(), task.b.top, seat.lane);
  };
  const ViewStrip kept = strip_of(task.c);
#pragma unroll
  for (int e = 0; e < 8 * kSteps; ++e) {
    float& entry = strip[e / 8].at[e / 4 % 2][e % 4];
    entry =
        kept.own[e / 4 % 2].holds(e / 8 * kRegTile + e % 4) ? 0.0f - params.scale * entry : 0.0f;
  }
  strip_of(task.output(params.mirrors)).store_run(strip);
  if (params.mirrors) strip_of(task.mirror()).store_run(strip);
}

}  // namespace potrf
