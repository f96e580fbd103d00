// The twin of cuda/arch/base.cuh. Each file of this folder rounds as the GPU does.
#pragma once

#include "builtins.h"

#define DEVICE inline
#define OUT_OF_LINE inline
#define OFFSET_OF __builtin_offsetof

namespace potrf {

inline int fresh_thread_index() { return threadIdx.x; }
inline char* shared_memory() { return emulator::block().shared(); }
inline char* pinned_shared_memory() { return shared_memory(); }
template <class Value>
Value* pinned_global(Value* pointer) {
  return pointer;
}
template <class Value>
Value made_now(Value x) {
  return x;
}
inline void assume(bool) {}
inline void assume_shared(const void*) {}

}  // namespace potrf
