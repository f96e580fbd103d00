// Finds races on shared memory in the host build, whichever way the threads happen to run.
//
// g++'s -fsanitize=thread reports each access to the functions at the end of this file. A thread
// counts the barriers that it passes, and learns other warps' counts at those where it waits. Two
// accesses to a word race if one writes, and the later thread had not learnt of the earlier access.
// Shuffles and votes order nothing. Barriers are always reached by whole warps.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <map>
#include <set>

using Counts = std::array<int, Fibers::kMaxThreads / 32>;

struct Access {
  int thread, count;
  bool writes;
  const void* code;
};

struct RaceDetector {
  Counts known[Fibers::kMaxThreads] = {};
  int count[Fibers::kMaxThreads] = {};
  std::map<const Barrier*, std::deque<Counts>> meetings;  // the last is the one now gathering
  std::vector<std::vector<Access>> words{sizeof(BlockState::shared) / 4};

  bool precedes(const Access& earlier) const {
    return earlier.thread == int(threadIdx.x) ||
           earlier.count < known[threadIdx.x][earlier.thread / 32];
  }
};

inline std::unique_ptr<RaceDetector> detector;
inline uintptr_t watched_memory;
inline std::set<std::pair<const void*, const void*>> races;

inline void watched_arrive(Barrier& barrier, int threads, bool wait) {
  const int thread = threadIdx.x;
  Counts& known = detector->known[thread];
  auto& meetings = detector->meetings[&barrier];
  if (barrier.arrived == 0) meetings.emplace_back();
  Counts& met = meetings.back();
  for (size_t warp = 0; warp < known.size(); ++warp) met[warp] = max(met[warp], known[warp]);
  met[thread / 32] = ++detector->count[thread];
  fibers.arrive(barrier, threads, wait);
  if (wait) known = met;
}

// A word's list holds its last write, and then the reads since.
__attribute__((noinline)) inline void record(size_t word, bool writes, const void* code) {
  auto& accesses = detector->words[word];
  const Access now{int(threadIdx.x), detector->count[threadIdx.x], writes, code};
  for (size_t i = 0; i < (writes ? accesses.size() : min<size_t>(1, accesses.size())); ++i)
    if ((writes || accesses[i].writes) && !detector->precedes(accesses[i]))
      races.emplace(accesses[i].code, code);
  if (writes) accesses.clear();
  accesses.push_back(now);
}

__attribute__((no_sanitize("thread"))) inline void watch(const void* place, size_t bytes,
                                                         bool writes, const void* code) {
  const size_t offset = uintptr_t(place) - watched_memory;
  if (offset >= sizeof(BlockState::shared)) return;
  for (size_t word = offset / 4; word < (offset + bytes + 3) / 4; ++word)
    record(word, writes, code);
}

inline void start_watched_block() {
  watched_memory = 0;  // the last block's is about to go back to the heap
  block_state.reset(new BlockState);
  detector.reset(new RaceDetector);
  watched_memory = uintptr_t(block_state->shared);
}

// Prints each race as two offsets into this library, and forgets it.
extern "C" __attribute__((visibility("default"))) void print_races() {
  Dl_info library;
  dladdr(&races, &library);
  const auto offset = [&](const void* code) {
    return uintptr_t(code) - uintptr_t(library.dli_fbase) - 1;
  };
  for (const auto& [first, second] : races) std::printf("%zx %zx\n", offset(first), offset(second));
  std::fflush(stdout);
  races.clear();
}

#define HOOK extern "C" __attribute__((no_sanitize("thread"), noinline, used)) void
#define WATCH(place, bytes, writes) watch(place, bytes, writes, __builtin_return_address(0))
#define HOOKS(bytes)                                                   \
  HOOK __tsan_read##bytes(void* place) { WATCH(place, bytes, false); } \
  HOOK __tsan_write##bytes(void* place) { WATCH(place, bytes, true); }

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) HOOK __tsan_read_range(void* place, size_t bytes) {
  WATCH(place, bytes, false);
}
HOOK __tsan_write_range(void* place, size_t bytes) { WATCH(place, bytes, true); }
HOOK __tsan_vptr_update(void*, void*) {}
HOOK __tsan_init() {}
