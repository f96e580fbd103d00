// Signals of the tile kernel: flags between blocks, and broadcasts within one.
//
// Waiting. A few threads poll, and the rest of their block waits for them at a barrier.
#pragma once

#include "arch/sync.cuh"
#include "factor/tiled/strip.cuh"

namespace potrf {

// Hands the whole block words that its first threads work out side by side.
struct Broadcaster {
  using Words = uint32_t[4];

  Words* words;  // two sets, so that a slow reader of one is safe from the next post
  int turn = 0;

  // The words may be read after the block's next barrier.
  template <int kCount, class Function>
  DEVICE const Words& post(Function work_out) {
    turn ^= 1;
    if (threadIdx.x < kCount) words[turn][threadIdx.x] = work_out(threadIdx.x);
    return words[turn];
  }

  // One word, barrier included.
  template <class Function>
  DEVICE uint32_t operator()(Function work_out) {
    const Words& posted = post<1>([&](int) { return work_out(); });
    __syncthreads();
    return posted[0];
  }
};

DEVICE uint32_t await_flag(const uint32_t* flag, uint32_t minimum) {
  uint32_t seen;
  do seen = ld_acquire(flag);
  while (seen < minimum);
  return seen;
}

// Raises `flag`, if any, which publishes all that the block stored before its last barrier. The
// last thread fences, as it is needed last. A flag that has been raised further stays there.
DEVICE void raise_flag(uint32_t* flag, uint32_t value) {
  red_release_max_if(flag && threadIdx.x == kThreads - 1, flag, value);
}

}  // namespace potrf
