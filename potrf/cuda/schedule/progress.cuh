// Progress flags: counts in global memory that only rise, each of which publishes some stores.
//
// Waiting. The whole block makes each call, and meets there.
#pragma once

#include "arch/sync.cuh"
#include "core/scalars.cuh"

namespace potrf {

// Publishes all that the block has stored.
DEVICE void publish_progress(uint32_t* flag, int count) {
  __syncthreads();
  if (threadIdx.x == 0) st_release(flag, count);
}

// Returns the lesser of two flags, once that is at least `count`. They may be the same flag. The
// block must meet again before the next call with these words of its shared memory.
DEVICE int await_progress(const uint32_t* first, const uint32_t* second, int count,
                          uint32_t (&shared)[2]) {
  if (threadIdx.x < 2) {
    int seen;
    do seen = ld_acquire(threadIdx.x ? second : first);
    while (seen < count);
    shared[threadIdx.x] = seen;
  }
  __syncthreads();
  return __shfl_sync(kAllLanes, min(shared[0], shared[1]), 0);
}

}  // namespace potrf
