// Progress flags: counts in global memory that only rise, each of which publishes some stores.
//
// A flag may start as a sentinel, which counts as -1.
#pragma once

#include "arch/sync.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

// This bit is above every count. So setting it ends every wait for the flag.
constexpr uint32_t kAborted = 1 << 15;

// ---- For a warp that waits on behalf of others. One trip to L2 reads all of its flags.

// Gives every lane a word that the first works out.
template <class Function>
DEVICE uint32_t in_first_lane(Lane lane, Function work_out) {
  return __shfl_sync(kAllLanes, lane.index == 0 ? work_out() : 0, 0);
}

// Returns the least of the flags that the first `lanes` lanes name, once that is at least `count`.
DEVICE int await_all(const uint32_t* flag, int lanes, int count, Lane lane) {
  int least;
  do least = __reduce_min_sync(kAllLanes, lane.index < lanes ? int(ld_acquire(flag)) : 0x7fffffff);
  while (least < count);
  __syncwarp();
  return least;
}

// Returns the first of two flags, once either has reached its count.
DEVICE uint32_t await_either(const uint32_t* first, uint32_t first_count, const uint32_t* second,
                             uint32_t second_count, Lane lane) {
  const uint32_t count = lane.index ? second_count : first_count;
  uint32_t seen = 0;
  do
    if (lane.index < 2) seen = ld_acquire(lane.index ? second : first);
  while (!__any_sync(kAllLanes, seen >= count));
  __syncwarp();
  return __shfl_sync(kAllLanes, seen, 0);
}

// ---- For a whole block, which meets in each call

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
