// A launch: a few blocks are resident at a time, and take turns in an order drawn from a seed.
//
// A turn ends when all of a block's threads wait, or by chance at a write that other blocks watch
// for. So one block can be anywhere in its work while another runs far ahead, and a missing wait
// between them shows as a wrong result. Every store is visible at once: a missing fence does not.
#pragma once

#include "block.h"

#include <random>

namespace emulator {

enum Outcome { kFinished, kDeadlock, kOverrun, kReuse };  // __init__.py has their messages

inline std::minstd_rand draws;
inline int64_t writes;  // to words that blocks share

void publish(int odds) {
  ++writes;
  if (draws() % odds == 0) block().end_turn();
}

void poll() {
  if (block().thread().polled_at == writes) block().sleep_until_next_turn();
  block().thread().polled_at = writes;
}

// A GPU need not start with block 0.
inline Outcome run_grid(int shared_bytes, size_t max_resident, unsigned first_block,
                        RaceReport on_race) {
  // A thread that is not stuck may read some dozens of words, a turn each, between two writes.
  constexpr size_t kIdleRounds = 1000;
  std::vector<std::unique_ptr<Block>> resident;
  size_t idle_turns = 0, chosen = 0;
  for (unsigned started = 0;;) {
    while (resident.size() < max_resident && started < gridDim.x)
      resident.push_back(std::make_unique<Block>((first_block + started++) % gridDim.x,
                                                 shared_bytes, bool(on_race)));
    if (resident.empty()) return kFinished;
    if (idle_turns > kIdleRounds * resident.size()) {
      for (const auto& each : resident) each->races().report(on_race);
      return kDeadlock;
    }

    chosen = (idle_turns ? chosen + 1 : draws()) % resident.size();
    Block& block = *resident[chosen];
    const int64_t before = writes;
    block.take_turn();
    idle_turns = writes == before && !block.is_finished() ? idle_turns + 1 : 0;
    if (block.is_finished()) {
      if (block.overran_shared_memory()) return kOverrun;
      if (block.reused_an_mbarrier()) return kReuse;
      block.races().report(on_race);
      resident.erase(resident.begin() + chosen);
    }
  }
}

}  // namespace emulator
