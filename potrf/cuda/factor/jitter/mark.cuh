// The kernel that has the tile kernel take only the matrices whose `info` is set.
#pragma once

#include "factor/tiled/params.cuh"

namespace potrf {

struct MarkParams {
  Words words;  // all of `control`
  Control control;
  float* taken;
  float jitter;
  int batch;
};

// Readies the tile kernel's workspace as if the failed matrices had faulted at kHigh, so that a
// launch from kHighest on takes those alone. It is one block.
__global__ void __launch_bounds__(kThreads) mark_kernel(const MarkParams params) {
  const Control& control = params.control;
  params.words.fill(0);
  __syncthreads();
  for (int matrix = threadIdx.x; matrix < params.batch; matrix += kThreads) {
    if (!control.faults[kPlain][matrix]) continue;
    control.faults[kPlain][matrix] = 0;
    control.faults[kHigh][matrix] = 1;
    params.taken[matrix] = params.jitter;
    atomicOr(&control.tallies[kHigh].verdicts, kFaulted);
  }
}

}  // namespace potrf
