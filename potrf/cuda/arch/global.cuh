// Global memory, with hints for L2.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// A pointer that the compiler will count from, in place of adding up its parts for each access.
template <class Value>
DEVICE Value* settled(Value* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// Also brings the rest of the 128-byte line into L2. Gives zeros if not wanted.
DEVICE float4 ld_l2_128b_if(bool wanted, const float* from) {
  float4 v{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.L2::128B.v4.f32 {%0, %1, %2, %3}, [%5];}"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "r"(int(wanted)), "l"(from));
  return v;
}

DEVICE float ld_one_l2_128b_if(bool wanted, const float* from) {
  float x = 0.0f;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.L2::128B.f32 %0, [%2];}"
               : "+f"(x)
               : "r"(int(wanted)), "l"(from));
  return x;
}

// An `if` around a store may become a branch, with the address worked out anew inside it.
DEVICE void st_if(bool wanted, float* to, float x) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2;}" ::"r"(int(wanted)),
      "l"(to), "f"(x));
}

DEVICE void prefetch_l2(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
}

// Lets L2 drop a line of 128 bytes without writing it back. That counts as a store of junk.
DEVICE void discard_l2(void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// ---- Data that passes through once, and should be the first to leave L2

// Gives zeros if not wanted.
DEVICE float4 ld_cs_if(bool wanted, const float* from) {
  float4 v{};
  asm("{.reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.cs.v4.f32 {%0, %1, %2, %3}, [%5];}"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "r"(int(wanted)), "l"(from));
  return v;
}

DEVICE void st_cs_if(bool wanted, float* to, float4 v) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v4.f32 [%1], {%2, %3, %4, %5};}" ::"r"(
          int(wanted)),
      "l"(to), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}

DEVICE void st_cs(float* to, float x) {
  asm volatile("st.global.cs.f32 [%0], %1;" ::"l"(to), "f"(x));
}

}  // namespace potrf
