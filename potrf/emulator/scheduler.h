// A launch: a few blocks are resident at a time, and take turns in an order drawn from a seed.
//
// A turn ends when all of a block's threads wait, or by chance at a write that other blocks watch
// for. So one block can be anywhere in its work while another runs far ahead, and a missing wait
// between them shows as a wrong result. Every store is visible at once: a missing fence does not.
#pragma once

#include "block.h"
#include "faults.h"

#include <mutex>
#include <random>

namespace emulator {

enum Outcome { kFinished, kDeadlock, kOverrun };  // __init__.py has their messages

inline std::minstd_rand draws;
inline int64_t writes;  // to words that blocks share

// Call after such a write. It ends the block's turn one time in `odds`.
inline void publish(int odds) {
  ++writes;
  if (draws() % odds == 0) block().end_turn();
}

// Call before reading such a word. Reading again is of no use until another block has had a turn.
inline void poll() {
  if (block().thread().polled_at == writes) block().sleep_until_next_turn();
  block().thread().polled_at = writes;
}

inline Outcome run_grid(int shared_bytes, size_t max_resident, RaceReport on_race) {
  // A thread that is not stuck may read some dozens of words, a turn each, between two writes.
  constexpr size_t kIdleRounds = 1000;
  std::vector<std::unique_ptr<Block>> resident;
  size_t idle_turns = 0, chosen = 0;
  for (unsigned started = 0;;) {
    while (resident.size() < max_resident && started < gridDim.x)
      resident.push_back(std::make_unique<Block>(started++, shared_bytes));
    if (resident.empty()) return kFinished;
    if (idle_turns > kIdleRounds * resident.size()) return kDeadlock;

    chosen = (idle_turns ? chosen + 1 : draws()) % resident.size();
    Block& block = *resident[chosen];
    const int64_t before = writes;
    block.take_turn();
    idle_turns = writes == before && !block.is_finished() ? idle_turns + 1 : 0;
    if (block.is_finished()) {
      if (block.overran_shared_memory()) return kOverrun;
      block.races().report(on_race);
      resident.erase(resident.begin() + chosen);
    }
  }
}

inline Outcome launch(std::function<void()> kernel, int blocks, int threads, int shared_bytes,
                      int max_resident, int seed, const char* fault, RaceReport on_race) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> guard(one_at_a_time);
  Block::kernel = std::move(kernel);
  gridDim.x = blocks, blockDim.x = threads;
  planted_fault = fault;
  std::seed_seq seeds{seed};
  draws.seed(seeds);
  return run_grid(shared_bytes, max_resident, on_race);
}

}  // namespace emulator

// Defines a library's one function, which runs this kernel.
#define EMULATE(Params, ...)                                                                       \
  extern "C" __attribute__((visibility("default"))) int launch(                                    \
      const Params* params, int blocks, int threads, int shared_bytes, int max_resident, int seed, \
      const char* fault, emulator::RaceReport on_race) {                                           \
    return emulator::launch([params] { __VA_ARGS__(*params); }, blocks, threads, shared_bytes,     \
                            max_resident, seed, fault, on_race);                                   \
  }
