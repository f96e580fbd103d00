// The attempt kPlain alone, for a caller that cannot have the tensor cores' bias. It is apart from
// kernel.cuh, so that the other kernels do not compile it. It writes no zeros above the diagonal.
#pragma once

#include "factor/tiled/kernel.cuh"

namespace potrf {

__global__ void __launch_bounds__(kThreads, 1)
    plain_kernel(const __grid_constant__ TileParams params) {
  TileShared& shared = start_block(params);
  Broadcaster broadcast{shared.agreed};
  run_late_attempt<true>(params, kPlain, shared, broadcast);
}

}  // namespace potrf
