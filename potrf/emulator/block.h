// One block: a fiber for each of its threads, its barriers and its shared memory.
#pragma once

#include "fibers.h"
#include "races.h"
#include "wgmma.h"

#include <cstring>
#include <functional>
#include <string>
#include <utility>

namespace emulator {

struct Barrier {
  int arrived = 0;
  int meetings = 0;
  std::vector<int> waiting;
};

// An mbarrier, whose phases also wait for copies. Such a copy reads as early as it may and writes
// as late as it may, and its place is NaN in between.
struct Latch : Barrier {
  struct Landing {
    void* to;
    std::string bytes;
    int phase;
  };
  std::deque<Landing> landings;
  uint64_t word = 0;  // what its place in shared memory must hold until the block ends

  void attach(void* to, const void* from, int bytes) {
    landings.push_back({to, std::string(static_cast<const char*>(from), bytes), meetings});
    std::memset(to, 0xff, bytes);
  }

  void land() {
    for (; !landings.empty() && landings.front().phase < meetings; landings.pop_front())
      landings.front().bytes.copy(static_cast<char*>(landings.front().to), std::string::npos);
  }
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
  const void* code;

  void finish() const {
    watch(to, bytes, true, code);
    std::memcpy(to, from, bytes);
  }
};

// A thread's work that goes on beside it, and that it waits for group by group.
template <class Work>
struct Groups {
  std::vector<Work> started;
  std::vector<std::vector<Work>> committed;

  void commit() { committed.emplace_back().swap(started); }

  void finish(size_t pending) {
    for (; committed.size() > pending; committed.erase(committed.begin()))
      for (Work& work : committed.front()) work.finish();
  }
};

struct Thread {
  Fiber fiber;
  int turn = 0;            // which of its warp's two sets of offers it used last
  int64_t polled_at = -1;  // the count of writes between blocks at its last poll
  int registers = (64 << 10) / blockDim.x / 8 * 8;
  Groups<Copy> copies;
  Groups<Product> products;
};

struct Warp {
  Barrier barrier;
  alignas(64) Offer offers[2][32];
};

class Block {
 public:
  static inline Block* running;
  static inline std::function<void()> kernel;
  int votes = 0;  // in __syncthreads_or

  // Shared memory starts as NaN, and so does a margin past its end.
  Block(unsigned index, int shared_bytes, bool watches_races)
      : index_(index),
        shared_bytes_(shared_bytes),
        unfinished_(blockDim.x),
        threads_(blockDim.x),
        warps_((blockDim.x + 31) / 32),
        pages_(shared_bytes / sizeof(Page) + kMarginPages),
        races_(blockDim.x, shared(), watches_races * shared_bytes) {
    std::memset(shared(), 0xff, pages_.size() * sizeof(Page));
    for (int thread = 0; thread < unfinished_; ++thread) ready_.push_back(thread);
  }

  char* shared() { return pages_.data()->bytes; }
  Thread& thread() { return threads_[threadIdx.x]; }
  Warp& warp() { return warps_[threadIdx.x / 32]; }
  Barrier& barrier(int name) { return barriers_[name]; }
  Latch& latch(const void* place) { return latches_[place]; }
  const RaceDetector& races() const { return races_; }
  bool is_finished() const { return unfinished_ == 0; }

  bool overran_shared_memory() {
    return std::any_of(shared() + shared_bytes_, shared() + pages_.size() * sizeof(Page),
                       [](char byte) { return byte != char(0xff); });
  }

  // A GPU may write a used mbarrier back at any later time, over whatever has taken its place.
  bool reused_an_mbarrier() const {
    return std::any_of(latches_.begin(), latches_.end(), [](const auto& each) {
      return each.second.word && std::memcmp(each.first, &each.second.word, sizeof(uint64_t));
    });
  }

  // Runs until no thread can go on, or one ends the turn.
  void take_turn() {
    running = this, blockIdx.x = index_;
    races_.watch();
    ready_.insert(ready_.end(), polling_.begin(), polling_.end());
    polling_.clear();
    if (!_setjmp(scheduler_)) switch_to_next();
  }

  // ---- For the running thread

  // Counts this thread in. The last of `threads` to arrive lets the waiting ones go on. They go to
  // the front of the queue, so a warp runs as far ahead of the others as the barriers allow, and a
  // missing barrier shows as a wrong result.
  void meet(Barrier& barrier, int threads, bool wait) {
    if (++barrier.arrived == threads) {
      open(barrier);
    } else if (wait) {
      sleep_at(barrier);
    }
  }

  // A meeting that also orders the threads' accesses to shared memory.
  void arrive(Barrier& barrier, int threads, bool wait) {
    if (!races_.is_on()) return meet(barrier, threads, wait);
    const auto& met = races_.arrive(&barrier, barrier.arrived == 0);
    meet(barrier, threads, wait);
    if (wait) races_.learn(met);
  }

  // With all the threads that have not ended.
  void meet_all() { arrive(barriers_[0], unfinished_, true); }

  // Waits for a latch's latest phase of this parity, without being counted. As on a GPU, a thread
  // that is two phases late waits for the next.
  void await(Latch& latch, int parity) {
    while (latch.meetings % 2 == parity) sleep_at(latch);
    latch.land();
    if (races_.is_on() && latch.meetings) races_.overhear(&latch, latch.meetings - 1);
  }

  // Those who wait for registers go last, as the worst that could happen to them.
  void trade_registers(int count) {
    while (count - thread().registers > spare_registers_) {
      wanting_.push_back(threadIdx.x);
      if (!_setjmp(thread().fiber.place)) switch_to_next();
    }
    spare_registers_ += std::exchange(thread().registers, count) - count;
    ready_.insert(ready_.end(), wanting_.begin(), wanting_.end());
    wanting_.clear();
  }

  void sleep_until_next_turn() {
    polling_.push_back(threadIdx.x);
    if (!_setjmp(thread().fiber.place)) switch_to_next();
  }

  void end_turn() {
    ready_.push_front(threadIdx.x);
    if (!_setjmp(thread().fiber.place)) _longjmp(scheduler_, 1);
  }

 private:
  struct alignas(1024) Page {
    char bytes[1024];
  };
  static constexpr int kMarginPages = 8;

  void open(Barrier& barrier) {
    for (int thread : barrier.waiting) ready_.push_front(thread);
    barrier.waiting.clear();
    barrier.arrived = 0, ++barrier.meetings;
  }

  void sleep_at(Barrier& barrier) {
    barrier.waiting.push_back(threadIdx.x);
    if (!_setjmp(thread().fiber.place)) switch_to_next();
  }

  static void enter() {
    kernel();
    if (--running->unfinished_ == running->barriers_[0].arrived)
      running->open(running->barriers_[0]);
    running->switch_to_next();
  }

  [[noreturn]] void switch_to_next() {
    if (ready_.empty()) _longjmp(scheduler_, 1);
    threadIdx.x = ready_.front();
    ready_.pop_front();
    thread().fiber.resume(enter);
  }

  unsigned index_;
  int shared_bytes_, unfinished_, spare_registers_ = 0;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<Page> pages_;
  RaceDetector races_;
  Barrier barriers_[16];
  std::map<const void*, Latch> latches_;  // by their addresses
  std::deque<int> ready_;
  std::vector<int> polling_, wanting_;
  jmp_buf scheduler_;
};

inline Block& block() { return *Block::running; }

}  // namespace emulator
