// The attempt kPlain alone, for a caller that cannot have the tensor cores' bias. It writes no
// zeros above the diagonal.
#pragma once

#include "factor/attempts/plain_task.cuh"

namespace potrf {

__global__ void __launch_bounds__(kThreads, 1)
    plain_kernel(const __grid_constant__ TileParams params) {
  griddepcontrol_wait();
  run_plain_attempts<PlainUse::kAlone>(params,
                                       *reinterpret_cast<PlainShared*>(pinned_shared_memory()));
}

}  // namespace potrf
