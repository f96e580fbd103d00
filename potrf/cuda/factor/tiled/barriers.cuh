// The named barriers of a block that factors tiles. Barrier 0 is __syncthreads's.
#pragma once

#include "arch/sync.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

enum Barriers : int {
  kConsumerBarrier = 1,
  kHandedBarrier,  // this and the next two are for a diagonal tile's steps
  kSolvedBarrier,
  kColumnBarrier,
  kSentinelBarrier,  // the receivers have written a tile's sentinels
  kStoredBarrier,    // the consumers have stored a tile that other tasks read
  kTradeBarrier,     // two warps exchange their warp tiles
  kVerdictBarrier,
  kEstimateBarriers  // one for each step of the condition estimate but the last
};

DEVICE void meet_consumers() { barrier_sync(kConsumerBarrier, kWarps); }

}  // namespace potrf
