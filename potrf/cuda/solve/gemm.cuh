// GEMM in float32, by three TF32 products. See solve/gemm_task.cuh.
#pragma once

#include "arch/setmaxnreg.cuh"
#include "pipeline/tf32.cuh"
#include "solve/gemm_task.cuh"

namespace potrf {

template <int kSteps>
struct GemmShared {
  Tf32Stage<kSteps> stages[2];
};

template <>
struct GemmShared<8> {
  ProducedStages::Stages stages;
  RingBarriers<kTf32Stages> ring;
};

template <int kSteps>
__global__ void __launch_bounds__(kTf32Threads<kSteps>, kSteps == 8 ? 1 : 12 / kSteps)
    gemm_kernel(const __grid_constant__ GemmParams params) {
  auto& shared = *reinterpret_cast<GemmShared<kSteps>*>(pinned_shared_memory());
  const GemmTask task(params, kSteps * kRegTile);
  if (!task.is_in_band && params.mirrors) return;
  const Depth<false> depth{task.first / kTf32BlockDepth * kTf32BlockDepth,
                           task.is_in_band ? task.end : 0};
  const ThreadCoord own = ThreadCoord::own();
  RegTile warp_tile[kSteps]{};
  ForProduct split;
  if constexpr (kSteps == 8) {
    ProducedStages stages{shared.stages, {shared.ring}};
    if (threadIdx.x == 0) shared.ring.init(kTf32Producers, kSteps);
    __syncthreads();
    if (own.warp >= kSteps) {
      setmaxnreg_dec<kTf32ProducerRegisters>();
      return stages.produce(task.b, depth, own, split);
    }
    setmaxnreg_inc<kTf32ConsumerRegisters>();
    subtract_gemm(warp_tile, task.a, depth, stages, own, split);
  } else {
    OwnStages<kSteps, false, ForProduct> stages{shared.stages, {task.b, depth, own}, own};
    subtract_gemm(warp_tile, task.a, depth, stages, own, split);
  }

  const ThreadCoord coord = ThreadCoord::own();  // found anew, to leave the product its registers
  const auto warp_tile_of = [&](const View& view) {
    return WarpTileView(view, task.a.top + coord.warp_tile_top(), task.b.top, coord.lane);
  };
  const WarpTileView kept = warp_tile_of(task.c);
#pragma unroll
  for (int e = 0; e < 8 * kSteps; ++e) {
    float& entry = warp_tile[e / 8].at[e / 4 % 2][e % 4];
    entry =
        kept.own[e / 4 % 2].holds(e / 8 * kRegTile + e % 4) ? 0.0f - params.scale * entry : 0.0f;
  }
  warp_tile_of(task.output(params.mirrors)).store_run(warp_tile);
  if (params.mirrors) warp_tile_of(task.mirror()).store_run(warp_tile);
}

}  // namespace potrf
