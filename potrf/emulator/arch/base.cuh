// The emulated version of cuda/arch/base.cuh. Each file of this folder rounds as the GPU does.
#pragma once

#include "builtins.h"

#define DEVICE inline
#define OUT_OF_LINE inline
#define OFFSET_OF __builtin_offsetof

namespace potrf {

inline int reread_thread_index() { return threadIdx.x; }
inline char* shared_memory() { return emulator::shared(); }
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
inline uint32_t shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - shared_memory();
}
template <class Value>
Value& shared_at(uint32_t address) {
  return *reinterpret_cast<Value*>(shared_memory() + address);
}

}  // namespace potrf
