// What all device code needs: integer types, a block's shared memory and a thread's index.
//
// This folder has every line of PTX, in wrappers named after their instructions. The emulator has a
// version of each file.
#pragma once

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__
#define OFFSET_OF(type, field) __INTADDR__(&static_cast<type*>(nullptr)->field)

namespace potrf {

// NVRTC has no standard headers.
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using int64_t = long;
using uintptr_t = unsigned long;

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

// The same, held in a register. Left to itself, the compiler works the address out again wherever
// it is used, from a special register that is slow to read.
DEVICE char* pinned_shared_memory() {
  const uint32_t address = __shfl_sync(~0u, uint32_t(__cvta_generic_to_shared(shared_memory())), 0);
  __builtin_assume(address % 1024 == 0);
  return static_cast<char*>(__cvta_shared_to_generic(address));
}

// The same for an address in global memory, which all lanes have in common.
template <class Value>
DEVICE Value* pinned_global(Value* pointer) {
  const uint64_t address = __shfl_sync(~0u, __cvta_generic_to_global(pointer), 0);
  return static_cast<Value*>(__cvta_global_to_generic(address));
}

// The same value, which the compiler must make here, and not after a later branch.
DEVICE float made_now(float x) {
  asm volatile("" : "+f"(x));
  return x;
}

DEVICE uint32_t made_now(uint32_t x) {
  asm volatile("" : "+r"(x));
  return x;
}

// The thread's index, read anew. A loop over tasks needs this, or the compiler works out every
// address of every task before the first, and spills them.
DEVICE int reread_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}

DEVICE void assume(bool condition) { __builtin_assume(condition); }

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The way back. Loads through this are known to be from shared memory, even out of line.
template <class Value>
DEVICE Value& shared_at(uint32_t address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

}  // namespace potrf
