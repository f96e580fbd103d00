// A ring of stages in shared memory, which producers fill and consumers drain.
//
// Waiting. Each stage has two mbarriers. Whole warps make the calls, and each keeps its own place.
//
//     producer   acquire ... fill ... commit                         acquire ...
//                                        \ full                      / empty
//     consumer                           wait ... use ... release ---
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

template <int kMaxStages>
struct RingBarriers {
  struct {
    Mbarrier full, empty;
  } of[kMaxStages];

  // One thread makes the call. The counts are of warps.
  DEVICE void init(int producers, int consumers) {
#pragma unroll
    for (auto& stage : of)
      mbarrier_init(stage.full, producers), mbarrier_init(stage.empty, consumers);
  }
};

// One warp's place in a ring.
template <int kMaxStages>
struct Ring {
  RingBarriers<kMaxStages>& barriers;
  int stages = kMaxStages;
  int stage = 0;
  uint32_t parities = 0;  // bit s counts the uses of stage s

  DEVICE Mbarrier& full() const { return barriers.of[stage].full; }

  DEVICE void acquire() const { mbarrier_wait(barriers.of[stage].empty, ~parities >> stage & 1); }
  DEVICE void commit() { mbarrier_arrive(full()), advance(); }

  DEVICE void wait() const { mbarrier_wait(full(), parities >> stage & 1); }
  DEVICE void release(int used) const { mbarrier_arrive(barriers.of[used].empty); }

  // Returns the stage that it leaves.
  DEVICE int advance() {
    const int left = stage;
    parities ^= 1 << stage, stage = stage + 1 == stages ? 0 : stage + 1;
    return left;
  }

  // Moves to where `count` more stages will end the round. All warps must do so alike.
  DEVICE void end_round_after(int count) { stage = stages - 1 - (count + stages - 1) % stages; }
};

// A ring whose stages are small messages.
template <class Message, int kStages>
struct Channel {
  RingBarriers<kStages> barriers;
  Message messages[kStages];

  // One warp's end of it.
  struct End {
    Channel& channel;
    Ring<kStages> ring{channel.barriers};

    // Every sending warp makes the call, and one of their threads writes.
    DEVICE void send(const Message& message, bool writes) {
      ring.acquire();
      if (writes) channel.messages[ring.stage] = message;
      ring.commit();
    }

    // The message stays until this warp has called `pop`.
    DEVICE const Message& front() const { return ring.wait(), channel.messages[ring.stage]; }
    DEVICE void pop() { ring.release(ring.advance()); }
  };
};

}  // namespace potrf
