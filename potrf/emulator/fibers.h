// A GPU block on one CPU thread: a fiber for each of its threads, switched at barriers.
#pragma once

// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

struct Index {
  unsigned x;
};

inline Index threadIdx, blockIdx, gridDim;

struct Barrier {
  int arrived = 0;
  std::vector<int> waiting;
};

class Fibers {
 public:
  static constexpr int kMaxThreads = 768;
  static constexpr size_t kStackBytes = 256 << 10;

  // Runs `body` as each thread of one block. Returns false if they wait for each other for ever.
  bool run_block(int threads, std::function<void()> body) {
    body_ = std::move(body);
    unfinished_ = threads;
    for (int thread = 0; thread < threads; ++thread) {
      fibers_[thread].started = false;
      ready_.push_back(thread);
    }
    if (!_setjmp(caller_)) switch_to_next();
    return unfinished_ == 0;
  }

  // Counts this thread in. The last of `threads` to arrive lets the waiting ones go on. They go to
  // the front of the queue, so a warp runs as far ahead of the others as the barriers allow, and a
  // missing barrier shows as a wrong result.
  void arrive(Barrier& barrier, int threads, bool wait) {
    if (++barrier.arrived == threads) {
      for (int thread : barrier.waiting) ready_.push_front(thread);
      barrier.waiting.clear();
      barrier.arrived = 0;
    } else if (wait) {
      barrier.waiting.push_back(threadIdx.x);
      if (!_setjmp(fibers_[threadIdx.x].place)) switch_to_next();
    }
  }

  // Gives up on the block, whose run_block returns false.
  [[noreturn]] void abandon() {
    ready_.clear();
    _longjmp(caller_, 1);
  }

 private:
  struct Fiber {
    jmp_buf place;
    bool started;
    std::unique_ptr<char[]> stack;
  };

  static void enter();

  // setcontext costs a system call, so it only starts a fiber; longjmp does the rest.
  [[noreturn]] void switch_to_next() {
    if (ready_.empty()) _longjmp(caller_, 1);
    Fiber& next = fibers_[threadIdx.x = ready_.front()];
    ready_.pop_front();
    if (next.started) _longjmp(next.place, 1);
    next.started = true;
    if (!next.stack) next.stack.reset(new char[kStackBytes]);
    getcontext(&start_);
    start_.uc_stack = {next.stack.get(), 0, kStackBytes};
    makecontext(&start_, enter, 0);
    setcontext(&start_);
    __builtin_unreachable();
  }

  Fiber fibers_[kMaxThreads];
  std::deque<int> ready_;
  std::function<void()> body_;
  int unfinished_;
  jmp_buf caller_;
  ucontext_t start_;
};

inline Fibers fibers;

inline void Fibers::enter() {
  fibers.body_();
  --fibers.unfinished_;
  fibers.switch_to_next();
}
