// Tickets, which decide the task that a block runs.
//
// A launch has some items, such as matrices, and each item has the same number of steps. A task is
// one step of one item, and may wait for that item's earlier steps. A block draws its ticket when
// it starts, so all earlier tickets belong to blocks that are running or done. Thus a launch cannot
// deadlock, whichever blocks the card holds.
//
// Items go group by group, and those of a group take turns. A larger group has fewer waits, and a
// smaller one keeps more of its data in L2.
//
//     item      0   1   2     3   4
//     step 0    0   1   2     6   7         Five items of two steps, in groups of three.
//     step 1    3   4   5     8   9
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr int kTicketWords = 4;  // the counter and its padding, which start the control words

struct Ticket {
  uint32_t item, step;
};

struct Tickets {
  uint32_t items, group;

  DEVICE Ticket decode(uint32_t number, uint32_t steps) const {
    const uint32_t first = number / steps / group * group;
    const uint32_t size = min(group, items - first), rest = number - first * steps;
    return {first + rest % size, rest / size};
  }

  // The whole block makes the call, and meets unless there is only one step. The counter starts as
  // a sentinel, which is -1. `shared` is a word of the block's shared memory.
  DEVICE Ticket draw(uint32_t* counter, uint32_t steps, uint32_t& shared) const {
    if (steps == 1) return {blockIdx.x, 0};
    if (threadIdx.x == 0) shared = atomicAdd(counter, 1u) + 1;
    __syncthreads();
    return decode(__shfl_sync(kAllLanes, shared, 0), steps);
  }
};

}  // namespace potrf
