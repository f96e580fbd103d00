// Fibers: many stacks on one CPU thread, which switch only when they say so.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <vector>

namespace emulator {

class Fiber {
 public:
  jmp_buf place;  // where a fiber that has started left off

  Fiber() = default;
  Fiber(const Fiber&) = delete;

  ~Fiber() {
    if (stack_) spare_stacks_.push_back(std::move(stack_));
  }

  // Goes on from `place`, or the first time calls `enter`, which must not return. setcontext costs
  // a system call, so it only starts a fiber; longjmp does the rest.
  [[noreturn]] void resume(void (*enter)()) {
    if (stack_) _longjmp(place, 1);
    if (spare_stacks_.empty()) spare_stacks_.emplace_back(new char[kStackBytes]);
    stack_ = std::move(spare_stacks_.back());
    spare_stacks_.pop_back();
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stack_.get(), 0, kStackBytes};
    makecontext(&start, enter, 0);
    setcontext(&start);
    __builtin_unreachable();
  }

 private:
  static constexpr size_t kStackBytes = 256 << 10;
  static inline std::vector<std::unique_ptr<char[]>> spare_stacks_;

  std::unique_ptr<char[]> stack_;
};

}  // namespace emulator
