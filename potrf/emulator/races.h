// Finds races on a block's shared memory, whichever way its threads happen to run.
//
// g++'s -fsanitize=thread reports each of a kernel's accesses to the hooks at the end of this file.
// A thread counts the barriers that it passes, and learns other warps' counts at those where it
// waits. Two accesses to a word race if one writes, and the later thread had not learnt of the
// earlier access. Shuffles and votes order nothing. Barriers are always reached by whole warps.
#pragma once

#include "interface.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <vector>

namespace emulator {

// Takes two offsets into the kernel's library.
using RaceReport = void (*)(size_t, size_t);

class RaceDetector {
 public:
  static inline RaceDetector* watching;
  static inline uintptr_t watched_start, watched_bytes;

  RaceDetector(int threads, const char* shared, int bytes)
      : shared_(shared), known_(threads), count_(threads), words_(bytes / 4) {}

  ~RaceDetector() { watched_bytes = 0; }

  bool is_on() const { return !words_.empty(); }

  void watch() {
    watching = this, watched_start = uintptr_t(shared_), watched_bytes = 4 * words_.size();
  }

  // Returns what the thread will know if it waits at this barrier.
  const auto& arrive(const void* barrier, bool is_first) {
    const int thread = threadIdx.x;
    auto& meetings = meetings_[barrier];
    if (is_first) meetings.emplace_back();
    Counts& met = meetings.back();
    for (size_t warp = 0; warp < met.size(); ++warp)
      met[warp] = std::max(met[warp], known_[thread][warp]);
    met[thread / 32] = ++count_[thread];
    return met;
  }

  void learn(const std::array<int, 32>& met) { known_[threadIdx.x] = met; }

  // The same, from a meeting that the thread waited for apart from any arrival.
  void overhear(const void* barrier, int meeting) {
    const Counts& met = meetings_[barrier][meeting];
    Counts& known = known_[threadIdx.x];
    for (size_t warp = 0; warp < met.size(); ++warp) known[warp] = std::max(known[warp], met[warp]);
  }

  // A word's list holds its last write, and then the reads since.
  void record(size_t word, bool writes, const void* code) {
    auto& accesses = words_[word];
    for (size_t i = 0; i < (writes ? accesses.size() : std::min<size_t>(1, accesses.size())); ++i)
      if ((writes || accesses[i].writes) && !precedes(accesses[i]))
        races_.emplace(accesses[i].code, code);
    if (writes) accesses.clear();
    accesses.push_back({int(threadIdx.x), count_[threadIdx.x], writes, code});
  }

  void report(RaceReport on_race) const {
    const auto offset = [](const void* code) {
      Dl_info library;
      dladdr(code, &library);
      return uintptr_t(code) - uintptr_t(library.dli_fbase) - 1;
    };
    for (const auto& [first, second] : races_) on_race(offset(first), offset(second));
  }

 private:
  using Counts = std::array<int, 32>;  // by warp

  struct Access {
    int thread, count;
    bool writes;
    const void* code;
  };

  bool precedes(const Access& earlier) const {
    return earlier.thread == int(threadIdx.x) ||
           earlier.count < known_[threadIdx.x][earlier.thread / 32];
  }

  const char* shared_;
  std::vector<Counts> known_;
  std::vector<int> count_;
  std::map<const void*, std::deque<Counts>> meetings_;  // the last is the one now gathering
  std::vector<std::vector<Access>> words_;
  std::set<std::pair<const void*, const void*>> races_;
};

inline void watch(const void* place, size_t bytes, bool writes, const void* code) {
  const size_t offset = uintptr_t(place) - RaceDetector::watched_start;
  if (offset >= RaceDetector::watched_bytes) return;
  for (size_t word = offset / 4; word < (offset + bytes + 3) / 4; ++word)
    RaceDetector::watching->record(word, writes, code);
}

#define HOOK extern "C" __attribute__((visibility("default"))) void
#define WATCH(place, bytes, writes) watch(place, bytes, writes, __builtin_return_address(0))
#define HOOKS(bytes)                                                   \
  HOOK __tsan_read##bytes(void* place) { WATCH(place, bytes, false); } \
  HOOK __tsan_write##bytes(void* place) { WATCH(place, bytes, true); }

HOOKS(1);
HOOKS(2);
HOOKS(4);
HOOKS(8);
HOOKS(16);
HOOK __tsan_read_range(void* place, size_t bytes) { WATCH(place, bytes, false); }
HOOK __tsan_write_range(void* place, size_t bytes) { WATCH(place, bytes, true); }
HOOK __tsan_vptr_update(void*, void*) {}
HOOK __tsan_init() {}

}  // namespace emulator
