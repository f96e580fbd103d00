// Barriers within a block, words that blocks share, and the order of launches.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// ---- Barriers among some warps of a block

DEVICE void barrier_sync(int barrier, int warps) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

DEVICE void barrier_arrive(int barrier, int warps) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

DEVICE void nanosleep(uint32_t nanoseconds) { __nanosleep(nanoseconds); }

// ---- Words that another block reads or writes at the same time

DEVICE uint32_t ld_acquire(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

DEVICE void st_release(uint32_t* to, uint32_t word) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

DEVICE void red_release_max_if(bool wanted, uint32_t* to, uint32_t word) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p red.release.gpu.global.max.u32 [%1], %2;}" ::"r"(
          int(wanted)),
      "l"(to), "r"(word)
      : "memory");
}

DEVICE uint32_t ld_relaxed(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

DEVICE void st_relaxed(uint32_t* to, uint32_t word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

// Leaves `v` as it is if not wanted.
DEVICE void ld_relaxed_if(bool wanted, uint4& v, const void* from) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; "
      "@p ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%5];}"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
      : "r"(int(wanted)), "l"(from));
}

DEVICE void st_relaxed_if(bool wanted, void* to, uint4 v) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; "
      "@p st.relaxed.gpu.global.v4.u32 [%1], {%2, %3, %4, %5};}" ::"r"(int(wanted)),
      "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

DEVICE void st_relaxed_if(bool wanted, void* to, uint2 v) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.relaxed.gpu.global.v2.u32 [%1], {%2, %3};}" ::"r"(
          int(wanted)),
      "l"(to), "r"(v.x), "r"(v.y));
}

// ---- A launch that starts early: while the one before it runs, once that has let it

DEVICE void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when that one has ended. For any other launch it does nothing.
DEVICE void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace potrf
