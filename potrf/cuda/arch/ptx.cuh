// Every line of PTX, in named wrappers. The host build replaces this file and launch.cuh.
#pragma once

#include <cstdint>

#define DEVICE __device__ __forceinline__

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

// The thread's index, read anew. A loop over tasks needs this, or the compiler works out every
// address of every task before the first, and spills them.
DEVICE int fresh_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ---- Arithmetic

// Good to about one unit in the last place. Both flush subnormal numbers to zero.
DEVICE float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float rsqrt_approx(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE uint32_t cvt_f16x2(float first, float second) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}

DEVICE float2 cvt_f32x2(uint32_t word) {
  float2 pair;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(word));
  return pair;
}

// Two FP8 E4M3 numbers. No route asks for them on a card that lacks the format.
DEVICE uint32_t cvt_e4m3x2(float first, float second) {
  uint16_t pair = 0;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
#endif
  return pair;
}

// ---- Tensor cores

// c += a b for a 16 x 16 FP16 matrix a and a 16 x 8 one b, spread over the warp.
DEVICE void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Four 8 x 8 FP16 matrices from shared memory. Lane 8 i + r points at row r of matrix i.
DEVICE uint4 ldmatrix_x4(const void* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// ---- Hopper's tensor cores, which four warps drive together and which read shared memory

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define POTRF_HAS_WGMMA

// Call between writing shared memory and the barrier after which warpgroup products read it.
DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Describes 128-byte rows whose 16-byte chunks are swizzled in groups of eight rows.
DEVICE uint64_t wgmma_descriptor(const void* rows) {
  return shared_address(rows) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

#define HALF_PATCH(p, h) "+f"(p[0][h]), "+f"(p[0][2 + h]), "+f"(p[1][h]), "+f"(p[1][2 + h])
#define PATCH(b) HALF_PATCH(c[b].at, 0), HALF_PATCH(c[b].at, 1)
#define ALL_PATCHES PATCH(0), PATCH(1), PATCH(2), PATCH(3), PATCH(4), PATCH(5), PATCH(6), PATCH(7)

// Call before a run of products into c.
template <class Strip>
DEVICE void wgmma_fence(Strip& c) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_PATCHES::"memory");
}

// Starts c -= a b^T, for one quarter each of 64 rows a and 128 rows b of 64 FP16 numbers.
template <class Strip>
DEVICE void wgmma(Strip& c, const void* a, int a_quarter, const void* b, int b_quarter) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, 1, -1, 1, 0, 0;"
      : ALL_PATCHES
      : "l"(wgmma_descriptor(a) + 2 * a_quarter), "l"(wgmma_descriptor(b) + 2 * b_quarter));
}

DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <class Strip>
DEVICE void wgmma_wait(Strip& c) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_PATCHES::"memory");
}
#endif

// ---- Global memory

// Also brings the rest of the 128-byte line into L2. Gives zeros if not wanted.
DEVICE float4 ld_l2_128b_if(bool wanted, const float* from) {
  float4 v{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.L2::128B.v4.f32 {%0, %1, %2, %3}, [%5];}"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "r"(int(wanted)), "l"(from));
  return v;
}

DEVICE void prefetch_l2(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(place));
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

// ---- Asynchronous copies from global to shared memory

DEVICE void cp_async_16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

DEVICE void cp_async_4_evict_first(void* to, const void* from) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
      "l"(from), "l"(policy)
      : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// ---- Barriers among some warps of a block

// All the warps that wait must do so at one place in the code.
template <int kBarrier>
DEVICE void bar_sync(int warps) {
  asm volatile("bar.sync %0, %1;" ::"n"(kBarrier), "r"(32 * warps) : "memory");
}

template <int kBarrier>
DEVICE void barrier_sync(int warps) {
  asm volatile("barrier.sync %0, %1;" ::"n"(kBarrier), "r"(32 * warps) : "memory");
}

template <int kBarrier>
DEVICE void bar_arrive(int warps) {
  asm volatile("bar.arrive %0, %1;" ::"n"(kBarrier), "r"(32 * warps) : "memory");
}

// ---- Words that another block reads or writes at the same time

DEVICE uint32_t ld_acquire(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

DEVICE void st_release(uint32_t* to, uint32_t word) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

DEVICE uint4 ld_relaxed(const uint4* from) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from)
               : "memory");
  return v;
}

DEVICE void st_relaxed(uint4* to, uint4 v) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y),
               "r"(v.z), "r"(v.w)
               : "memory");
}
