#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
# potrf bundle, sha256 of what follows: e7b02ab85bc70695c31da3d8614aca57
"""potrf: batched FP32 Cholesky factorization. `custom_kernel`, at the end, is the entry point.

Written by tools/bundle.py from the files that the section headings name. Edit those, and run
`make submission`.
"""

import ctypes
import dataclasses
import enum
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Literal

import torch
import triton
import triton.language as tl

# ======== cuda/

CUDA_SOURCE = r"""
// ======== cuda/arch/ptx.cuh

// Every line of PTX, in named wrappers. The host build replaces this file and launch.cuh.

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

// ======== cuda/factor/job.cuh

// What the host tells a kernel, and the few helpers that every kernel shares.

// The precision ladder. A matrix starts on the job's bottom rung and climbs while it faults.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard doubts the result
  kHighest,    // FP32 accuracy; faults on a pivot that is not positive
  kShifted,    // as kAccurate, with the diagonal times 1 + 4 n eps
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// Row-major batch x n x n matrices. Only the lower triangles of the input are used.
struct Operands {
  const float* input;
  float* output;
};

// Mirrored field for field in solver/binding.py.
struct Job {
  Operands operands;
  const Operands* replayed;  // if set, device memory that overrides `operands`
  int* info;                 // if set, takes each matrix's fault (small and solo kernels)
  int64_t batch;
  int n;
  int base_attempt, first_attempt, last_attempt;  // a launch may run only part of the ladder
  int guards_residual;  // whether kFast also keeps the rules of residual.cuh
  int solo_warps;       // if set, the solo kernel runs, with this many warps

  // The rest is for the tile kernel; workspace.cuh has the layouts.
  int first_column, end_column;  // the panel, in tiles
  int group;                     // matrices whose tasks are drawn together
  int polls_data;                // whether tasks take mail while it is being written
  int paired;    // whether two blocks share a multiprocessor; for the fast rung alone
  int prefetch;  // whether blocks ask L2 for the tiles of tasks yet to be drawn
  int blocks;
  int64_t control_words;
  uint32_t* control;       // all zero before a call's first launch
  uint32_t* next_control;  // if set, zeroed for the next call
  char* history;
  char* fp8_history;  // if set, an FP8 copy for the panel updates
  uint4* mail;
  const float* update;  // if set, the product of all columns left of the panel
};

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;

DEVICE float not_a_number() { return __uint_as_float(0x7fffffffu); }

// The part of itself that a rung adds to each diagonal entry.
DEVICE float diagonal_shift(int attempt, int n) {
  return attempt == kShifted ? n * 0x1p-21f : 0.0f;
}

// Whether every row starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | uintptr_t(n) * 4) % 16 == 0;
}

// One Newton step takes an estimate of 1 / sqrt(x) to within a rounding error.
DEVICE float refine_rsqrt(float x, float estimate) {
  return fmaf(fmaf(-(x * estimate), estimate, 1.0f), 0.5f * estimate, estimate);
}

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE void read_four(float* four, const float* aligned) {
  unpack(four, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }

// ======== cuda/factor/small.cuh

// The small kernel: a matrix of order n <= N lives in the registers of kLanes lanes of one warp.
//
// Layout. Lane l holds rows l, l + kLanes, ... up to the diagonal. Each matrix has one buffer in
// shared memory. It first stages the input by rows, so that global loads are coalesced. It then
// takes each finished column of L, which serves both to broadcast the column and to stage the
// output. A matrix that leaves room sits one group of rows into the N x N frame, so that the first
// steps, which cost most, are skipped. Other places hold junk, which never reaches a real entry.
//
// Waiting. A block is one warp, and waits for nobody. All arithmetic is plain FP32.

template <int N, int kLanes>
struct SmallMatrix {
  static constexpr int kRows = N / kLanes;
  static constexpr int kPerWarp = 32 / kLanes;
  static constexpr int kQuads = N % 3 ? N / 4 : kLanes;  // lanes that share a row in global memory
  static constexpr bool kShortRows = N < 32;     // too short to move one at a time, unless aligned
  static constexpr int kGroup = N < 32 ? 4 : 8;  // steps between stores of finished rows
  // The padding here, in staged_row and in column keeps accesses on different banks.
  static constexpr int kFloats = N * (N + 4) + kLanes;
  static constexpr int kSharedBytes = kPerWarp * kFloats * sizeof(float);
  static_assert(kLanes % kQuads == 0 && kSharedBytes <= 48 * 1024);

  const float* input;  // entry (r, c) of the N x N frame is at r n + c, here and in the output
  float* output;
  float* buffer;
  int n;
  int skip, end;  // the matrix's place in the frame; `end` is zero past the end of the batch
  int lane;
  bool aligned;

  DEVICE float* staged_row(int r) const { return buffer + r * (N + 4); }
  DEVICE float* column(int c) const { return buffer + c * N + c / 4 * 4; }

  DEVICE bool holds(int r) const { return r >= skip && r < end; }

  // Deals out the entries of all the warp's matrices, in their order in memory. Calls
  // body(away, r, c), where `away` counts matrices from this lane's own.
  template <class Body>
  DEVICE void for_entries_of_warp(Body body) const {
    const int own = threadIdx.x / kLanes, count = __popc(__ballot_sync(kAllLanes, end)) / kLanes;
    const int over_n = ((1 << 20) + n - 1) / n;
#pragma unroll 2
    for (int e = threadIdx.x; e < count * n * n; e += 32) {
      const int row = e * over_n >> 20, matrix = row * over_n >> 20;
      body(matrix - own, skip + row - matrix * n, skip + e - row * n);
    }
  }

  DEVICE void stage(float shift) const {
    const int c = lane % kQuads * 4;
    if (aligned) {
#pragma unroll
      for (int first = 0; first < N; first += kLanes / kQuads)
        if (const int r = first + lane / kQuads; c >= skip && c <= r && r < end)
          cp_async_16(staged_row(r) + c, input + r * n + c);
    } else if constexpr (kShortRows) {
      for_entries_of_warp([&](int away, int r, int c) {
        if (c <= r)
          cp_async_4_evict_first(staged_row(r) + away * kFloats + c,
                                 input + ((away * n + r) * n + c));
      });
    } else {
#pragma unroll 4
      for (int r = skip; r < end; ++r)
#pragma unroll
        for (int s = 0; s < kRows; ++s)
          if (const int i = skip + s * kLanes + lane; i <= r)
            cp_async_4_evict_first(staged_row(r) + i, input + r * n + i);
    }
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
    if (shift != 0.0f)
      for (int r = lane; r < end; r += kLanes) staged_row(r)[r] += shift * staged_row(r)[r];
    __syncwarp();
  }

  // Writes out a group's rows, whose columns are all finished.
  DEVICE void flush_aligned(int first) const {
    const int c = lane % kQuads * 4;
#pragma unroll 1
    for (int r = first + lane / kQuads * 4; r < min(first + kGroup, end);
         r += kLanes / kQuads * 4) {
      float columns[4][4] = {};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        if (c <= r) read_four(columns[j], column(c + j) + r);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto entry = [&](int j) { return j <= i || c < r ? columns[j][i] : 0.0f; };
        st_cs_if(holds(c), output + (r + i) * n + c, {entry(0), entry(1), entry(2), entry(3)});
      }
    }
  }

  DEVICE void flush_unaligned(int first) const {
#pragma unroll 1
    for (int c = skip + lane; c < end; c += kLanes) {
      float rows[kGroup] = {};
#pragma unroll
      for (int i = 0; i < kGroup; i += 4)
        if (c < first + kGroup) read_four(rows + i, column(c) + first + i);
#pragma unroll
      for (int r = first; r < first + kGroup; ++r)
        if (r < end) output[r * n + c] = c <= r ? rows[r - first] : 0.0f;
    }
  }

  // Steps k to kEnd, which return the next pivot. The compiler will not unroll so long a loop.
  template <int k, int kEnd>
  DEVICE float eliminate(float (&a)[kRows][N], float pivot) const {
    const float scale = refine_rsqrt(pivot, rsqrtf(pivot));
#pragma unroll
    for (int s = k / kLanes; s < kRows; ++s) column(k)[s * kLanes + lane] = a[s][k] *= scale;
    if constexpr (k + 1 < N) {
      // The next pivot needs only its own lane's numbers, so it need not wait for the broadcast.
      const float* row = a[(k + 1) / kLanes];
      pivot = __shfl_sync(kAllLanes, fmaf(-row[k], row[k], row[k + 1]), (k + 1) % kLanes, kLanes);
    }
    __syncwarp();
#pragma unroll
    for (int c = (k + 1) / 4 * 4; c < N; c += 4) {
      float below[4];
      read_four(below, column(k) + c);
#pragma unroll
      for (int j = c; j < c + 4; ++j)
#pragma unroll
        for (int s = 0; s < kRows; ++s)
          if (j > k && s >= j / kLanes) a[s][j] = fmaf(-a[s][k], below[j - c], a[s][j]);
    }
    if constexpr ((k + 1) % kGroup == 0) {
      if (aligned)
        flush_aligned(k + 1 - kGroup);
      else if (!kShortRows)
        flush_unaligned(k + 1 - kGroup);
    }
    if constexpr (k + 1 < kEnd) pivot = eliminate<k + 1, kEnd>(a, pivot);
    return pivot;
  }

  DEVICE void factor() const {
    float a[kRows][N];
#pragma unroll
    for (int s = 0; s < kRows; ++s)
#pragma unroll
      for (int c = 0; c < (s + 1) * kLanes; c += 4)
        read_four(&a[s][c], staged_row(s * kLanes + lane) + c);
    float pivot = staged_row(skip)[skip];
    __syncwarp();
    if (skip == 0) pivot = eliminate<0, kGroup>(a, pivot);
    if constexpr (kGroup < N) eliminate<kGroup, N>(a, pivot);
    if (kShortRows && !aligned)
      for_entries_of_warp([&](int away, int r, int c) {
        output[(away * n + r) * n + c] = c <= r ? column(c)[away * kFloats + r] : 0.0f;
      });
  }

  // The order of the first leading minor that is not positive definite, or zero.
  DEVICE int fault() const {
    int first = N;
#pragma unroll
    for (int s = kRows - 1; s >= 0; --s) {
      const int r = s * kLanes + lane;
      if (holds(r) && !(column(r)[r] > 0.0f)) first = r;
    }
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      first = min(first, __shfl_sync(kAllLanes, first, lane ^ distance, kLanes));
    __syncwarp();
    return first < N ? first - skip + 1 : 0;
  }
};

// Warps that should fit on a multiprocessor, which bounds their registers.
template <int N>
constexpr int kResidentWarps = N <= 16   ? 24
                               : N <= 32 ? 16
                                         : 12;

template <int N, int kLanes>
__global__ void __launch_bounds__(32, kResidentWarps<N>) small_kernel(const Job job) {
  using Matrix = SmallMatrix<N, kLanes>;
  const int place = threadIdx.x / kLanes;
  const int64_t index = int64_t(blockIdx.x) * Matrix::kPerWarp + place;
  const int skip = N - job.n >= Matrix::kGroup ? Matrix::kGroup : 0;
  const int64_t start = index * job.n * job.n, offset = start - skip * (job.n + 1);
  const Matrix matrix{job.operands.input + offset,
                      job.operands.output + offset,
                      reinterpret_cast<float*>(shared_memory()) + place * Matrix::kFloats,
                      job.n,
                      skip,
                      index < job.batch ? skip + job.n : 0,
                      int(threadIdx.x % kLanes),
                      rows_are_aligned(job.operands, job.n)};

  // The warp climbs together. A sound matrix is redone unshifted, to the same bits.
  int fault = 0;
#pragma unroll 1
  for (int attempt = kHighest; attempt <= min(job.last_attempt, int(kShifted)); ++attempt) {
    matrix.stage(fault ? diagonal_shift(attempt, job.n) : 0.0f);
    matrix.factor();
    fault = matrix.fault();
    if (!__any_sync(kAllLanes, fault)) break;
  }
  if (fault && job.last_attempt == kAbandoned)
    for (int i = matrix.lane; i < job.n * job.n; i += kLanes)
      job.operands.output[start + i] = not_a_number();
  if (job.info && matrix.end && matrix.lane == 0) job.info[index] = fault;
}

// ======== cuda/core/reg_tile.cuh

// 16 x 16 blocks spread over a warp, and their products on the tensor cores.
//
// Layout. Lane 4 g + q holds the 2 x 4 patch at row 2 g, column 4 q. The tensor cores number rows
// and columns otherwise, but a product does not mind as long as both operands agree. This order
// makes a lane's share of a row one 16-byte access, and lets one fragment serve on either side.

constexpr int kRegTile = 16;

// A lane, and where its patch starts.
struct Lane {
  int index;

  DEVICE int row() const { return index / 4 * 2; }
  DEVICE int column() const { return index % 4 * 4; }
};

struct RegTile {
  float at[2][4];
};

// A block in FP16: x and y are the patch's first row, z and w its second.
using Fragment = uint4;

// The two ways to run the tensor cores. Rows are scaled to a norm just under 2^kRowNormLog2.
struct High {
  static constexpr int kParts = 1;
  // The solve rounds entries of A itself to FP16, so the norm's square must fit as well.
  static constexpr int kRowNormLog2 = 6;
};

struct Highest {
  static constexpr int kParts = 2;
  static constexpr int kRowNormLog2 = 12;
};

template <class Precision>
constexpr bool kIsHigh = Precision::kParts == 1;

// A block as a sum of FP16 parts: the rounded value, then what the rounding lost.
template <int kParts>
struct SplitFragment {
  Fragment part[kParts];
};

DEVICE Fragment round_to_halves(const RegTile& b) {
  return {cvt_f16x2(b.at[0][0], b.at[0][1]), cvt_f16x2(b.at[0][2], b.at[0][3]),
          cvt_f16x2(b.at[1][0], b.at[1][1]), cvt_f16x2(b.at[1][2], b.at[1][3])};
}

DEVICE RegTile widen(Fragment f) {
  const float2 a = cvt_f32x2(f.x), b = cvt_f32x2(f.y);
  const float2 c = cvt_f32x2(f.z), d = cvt_f32x2(f.w);
  return {{{a.x, a.y, b.x, b.y}, {c.x, c.y, d.x, d.y}}};
}

template <int kParts>
DEVICE SplitFragment<kParts> split(RegTile b) {
  SplitFragment<kParts> result;
  result.part[0] = round_to_halves(b);
  if constexpr (kParts == 2) {
    const RegTile kept = widen(result.part[0]);
#pragma unroll
    for (int i = 0; i < 8; ++i) b.at[i / 4][i % 4] -= kept.at[i / 4][i % 4];
    result.part[1] = round_to_halves(b);
  }
  return result;
}

// A left operand in the tensor cores' order of registers, and negated, so that adding a product
// subtracts it.
template <int kParts>
struct NegatedA {
  uint4 part[kParts];

  DEVICE explicit NegatedA(const SplitFragment<kParts>& a) {
    constexpr uint32_t kSigns = 0x80008000u;
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      part[p] = {a.part[p].x ^ kSigns, a.part[p].z ^ kSigns, a.part[p].y ^ kSigns,
                 a.part[p].w ^ kSigns};
  }
};

// sum += a b^T, for an `a` in the tensor cores' order.
DEVICE void add_product(RegTile& sum, uint4 a, Fragment b) {
  mma_m16n8k16(sum.at[0][0], sum.at[0][2], sum.at[1][0], sum.at[1][2], a, {b.x, b.y});
  mma_m16n8k16(sum.at[0][1], sum.at[0][3], sum.at[1][1], sum.at[1][3], a, {b.z, b.w});
}

DEVICE RegTile operator+(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] += b.at[i / 4][i % 4];
  return a;
}

// c - a b^T
DEVICE RegTile subtract_product(RegTile c, const NegatedA<1>& a, const SplitFragment<1>& b) {
  add_product(c, a.part[0], b.part[0]);
  return c;
}

// c minus the sum of a[i] b[i]^T, by three products each. Tensor cores truncate as they add, so c
// stays out of them, and the small terms go first.
template <int kCount>
DEVICE RegTile subtract_products(const RegTile& c, const NegatedA<2>* a,
                                 const SplitFragment<2>* b) {
  RegTile sum{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    add_product(sum, a[i].part[1], b[i].part[0]);
    add_product(sum, a[i].part[0], b[i].part[1]);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) add_product(sum, a[i].part[0], b[i].part[0]);
  return c + sum;
}

DEVICE RegTile subtract_product(const RegTile& c, const NegatedA<2>& a, const SplitFragment<2>& b) {
  return subtract_products<1>(c, &a, &b);
}

// One block's worth of shared or global memory: two parts of 16 bytes for each lane.
struct Slot {
  uint4 part[2][32];

  template <int kParts>
  DEVICE SplitFragment<kParts> read(Lane lane) const {
    SplitFragment<kParts> f;
#pragma unroll
    for (int p = 0; p < kParts; ++p) f.part[p] = part[p][lane.index];
    return f;
  }

  template <int kParts>
  DEVICE void write(const SplitFragment<kParts>& f, Lane lane) {
#pragma unroll
    for (int p = 0; p < kParts; ++p) part[p][lane.index] = f.part[p];
  }

  DEVICE RegTile read_tile(Lane lane) const {
    RegTile block;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      read_four(block.at[h], reinterpret_cast<const float*>(&part[h][lane.index]));
    return block;
  }

  DEVICE void write_tile(const RegTile& block, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = block.at[h];
      write_four(reinterpret_cast<float*>(&part[h][lane.index]), {x[0], x[1], x[2], x[3]});
    }
  }

  // The slot as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};

// ======== cuda/core/unaligned.cuh

// Blocks of a matrix whose rows do not start on 16-byte boundaries.
//
// A lane's patch would take eight accesses that each touch eight rows. So a block goes through a
// slot in shared memory, and meets global memory *strung out*: an access is two whole rows of it.

struct StrungTile {
  float at[8];

  DEVICE static int row(int access, Lane lane) {
    return access % 4 * 4 + access / 4 + lane.index / kRegTile * 2;
  }
  DEVICE static int column(Lane lane) { return lane.index % kRegTile; }

  DEVICE static StrungTile from_patches(const RegTile& block, Slot& slot, Lane lane) {
    StrungTile strung;
    slot.write_tile(block, lane);
    __syncwarp();
#pragma unroll
    for (int a = 0; a < 8; ++a) strung.at[a] = slot.row(0)[32 * a + lane.index];
    __syncwarp();
    return strung;
  }

  DEVICE RegTile to_patches(Slot& slot, Lane lane) const {
#pragma unroll
    for (int a = 0; a < 8; ++a) slot.row(0)[32 * a + lane.index] = at[a];
    __syncwarp();
    const RegTile block = slot.read_tile(lane);
    __syncwarp();
    return block;
  }

  // The block's corner is entry (top, left) of a matrix of order n. Places past n, and on the way
  // in above the diagonal, are left out.
  DEVICE static StrungTile load(const float* matrix, int n, int top, int left, Lane lane) {
    StrungTile strung;
    const float* from = matrix + int64_t(top + row(0, lane)) * n + left + column(lane);
#pragma unroll
    for (int a = 0; a < 8; ++a) {
      const int r = top + row(a, lane);
      strung.at[a] = r < n && left + column(lane) <= r ? from[row(a, {0}) * n] : 0.0f;
    }
    return strung;
  }

  DEVICE void store(float* matrix, int n, int top, int left, Lane lane) const {
    float* to = matrix + int64_t(top + row(0, lane)) * n + left + column(lane);
    const int rows = left + column(lane) < n ? n - top - row(0, lane) : 0;
#pragma unroll
    for (int a = 0; a < 8; ++a)
      if (row(a, {0}) < rows) to[row(a, {0}) * n] = at[a];
  }
};

// ======== cuda/factor/solo_io.cuh

// The solo kernel's way in from A and out to L, a 16 x 16 block at a time.

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` slot may be overwritten.
template <bool kAligned>
struct SoloView;

template <>
struct SoloView<true> {
  using Loaded = RegTile;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
    RegTile block;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      unpack(block.at[h], ld_l2_128b_if(r < n && c <= r + h, matrix.input + ((r + h) * n + c)));
    return block;
  }

  DEVICE RegTile arrange(const Loaded& loaded, Slot&) const { return loaded; }

  DEVICE void store(const RegTile& block, int i, int j, Slot&) const {
    const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = block.at[h];
      st_cs_if(max(r, c) < n, matrix.output + ((r + h) * n + c), {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE void clear(int i, int j, Slot& spare) const { store({}, i, j, spare); }
};

template <>
struct SoloView<false> {
  using Loaded = StrungTile;

  Operands matrix;
  int n;
  Lane lane;

  DEVICE Loaded load(int i, int j) const {
    return StrungTile::load(matrix.input, n, i * kRegTile, j * kRegTile, lane);
  }

  DEVICE RegTile arrange(const Loaded& loaded, Slot& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const RegTile& block, int i, int j, Slot& spare) const {
    StrungTile::from_patches(block, spare, lane)
        .store(matrix.output, n, i * kRegTile, j * kRegTile, lane);
  }

  DEVICE void clear(int i, int j, Slot&) const {
    StrungTile{}.store(matrix.output, n, i * kRegTile, j * kRegTile, lane);
  }
};

// ======== cuda/core/pivot.cuh

// The 16 x 16 blocks on the diagonal: factoring one, and solving against it.
//
// Layout. One warp factors, a row to a lane. It leaves a *pivot slot*, which is all that a solve
// needs. At the fast level that is the inverse of the block's factor: the spare 16 lanes carry the
// identity through the same steps. At the accurate level, row k of the slot holds pivot k and then
// the multipliers under it, and the solve is FP32 substitution.
//
// Waiting. Every other pivot of the matrix waits for these, so latency is all that counts here.

// The fast level's guards: the least part of its diagonal entry that a pivot may keep, and the
// largest entry of an inverse when rows have norm 1.
constexpr float kMinPivot = 1.0f / 64;
constexpr float kMaxInverse = 32.0f;

// Warps take turns at this, as they do at the pivots.
struct PivotScratch {
  float rows[kRegTile][kRegTile + 4];
  float pairs[kRegTile / 2][2 * 32];  // each lane's entries in two columns
};

DEVICE float rsqrt_refined(float x) { return refine_rsqrt(x, rsqrt_approx(x)); }

// The factorization of one block by one warp.
template <class Precision>
struct PivotTile {
  Lane lane;
  const float* originals;  // the block's diagonal entries before any update
  Slot& slot;
  Slot& columns;  // at the fast level, takes the columns of the factor

  DEVICE void shift_diagonal(RegTile& block, float shift) const {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (lane.row() + i / 4 == lane.column() + i % 4)
        block.at[i / 4][i % 4] += shift * originals[lane.row() + i / 4];
  }

  // Fills the slot.
  DEVICE void factor(const RegTile& block, PivotScratch& scratch) const {
    const int r = lane.index % kRegTile;
    const bool spare = lane.index >= kRegTile;
    const auto& [upper, lower] = block.at;
    if (lane.column() == 0)
      write_four(&scratch.pairs[0][2 * lane.row()], {upper[0], upper[1], lower[0], lower[1]});
    write_four(&scratch.rows[lane.row()][lane.column()], {upper[0], upper[1], upper[2], upper[3]});
    write_four(&scratch.rows[lane.row() + 1][lane.column()],
               {lower[0], lower[1], lower[2], lower[3]});
    __syncwarp();
    float a[kRegTile];
#pragma unroll
    for (int c = 0; c < kRegTile; ++c) a[c] = c == r;
#pragma unroll
    for (int c = 0; c < kRegTile; c += 4)
      if (!kIsHigh<Precision> || !spare) read_four(&a[c], &scratch.rows[r][c]);

    Slot& results = spare == kIsHigh<Precision> ? slot : columns;
#pragma unroll
    for (int k = 0; k < kRegTile; k += 2) {
      float pair[kRegTile][2];
      // The accurate level does more with the pivots before it needs the rest of their columns,
      // so it gains by having them sooner.
      const int first_shared = k > 0 && !kIsHigh<Precision> ? k + 2 : k;
      if (first_shared > k) {
        pair[k][0] = __shfl_sync(kAllLanes, a[k], k);
        pair[k + 1][0] = __shfl_sync(kAllLanes, a[k], k + 1);
        pair[k + 1][1] = __shfl_sync(kAllLanes, a[k + 1], k + 1);
      }
      if (k > 0 && first_shared < kRegTile) {
        *reinterpret_cast<float2*>(&scratch.pairs[k / 2][2 * lane.index]) = {a[k], a[k + 1]};
        __syncwarp();
      }
#pragma unroll
      for (int j = first_shared; j < kRegTile; j += 2)
        read_four(&pair[0][0] + 2 * j, &scratch.pairs[k / 2][2 * j]);
      // Results go out a step late: a store ahead of the loads above would hold them up.
      if (k > 0) results.row(k - 2)[r] = a[k - 2], results.row(k - 1)[r] = a[k - 1];
      eliminate_pair(a, pair, k, r);
    }
    results.row(kRegTile - 2)[r] = a[kRegTile - 2], results.row(kRegTile - 1)[r] = a[kRegTile - 1];
    __syncwarp();
  }

  // Takes columns k and k + 1, which every lane has in `pair`, out of this lane's row `a`. The
  // second pivot is the pair's determinant over the first, so neither waits for the other.
  DEVICE static void eliminate_pair(float (&a)[kRegTile], const float (&pair)[kRegTile][2], int k,
                                    int r) {
    const float pivot = pair[k][0], link = pair[k + 1][0], last = pair[k + 1][1];
    const float determinant = fmaf(pivot, last, -(link * link));
    const float over_determinant = rcp_approx(determinant);
    if constexpr (kIsHigh<Precision>) {
      // Cramer's rule, which the guard on the pivots makes safe. The next pair is needed soonest,
      // so it takes the reciprocal last.
      const float first = fmaf(a[k], last, -(a[k + 1] * link));
      const float second = fmaf(a[k + 1], pivot, -(a[k] * link));
#pragma unroll
      for (int j = k + 2; j < kRegTile; ++j)
        a[j] = j < k + 4
                   ? fmaf(-over_determinant, fmaf(first, pair[j][0], second * pair[j][1]), a[j])
                   : fmaf(-(first * over_determinant), pair[j][0],
                          fmaf(-(second * over_determinant), pair[j][1], a[j]));
      const float scale = rsqrt_approx(pivot);
      a[k] *= scale, a[k + 1] = second * scale * rsqrt_approx(determinant);
    } else {
      const float reciprocal = rcp_approx(pivot), ratio = link * reciprocal;
      const float first = a[k] * reciprocal;
      const float second = fmaf(-a[k], ratio, a[k + 1]) * (pivot * over_determinant);
#pragma unroll
      for (int j = k + 2; j < kRegTile; ++j)
        a[j] = fmaf(-second, fmaf(-pair[j][0], ratio, pair[j][1]), fmaf(-first, pair[j][0], a[j]));
      a[k] = r == k ? pivot : first, a[k + 1] = r == k + 1 ? determinant * reciprocal : second;
    }
  }

  // Whether this lane's row passed the level's test.
  DEVICE bool is_sound() const {
    const int r = lane.index % kRegTile;
    if constexpr (kIsHigh<Precision>) {
      float largest = 0.0f, inverse[4];
#pragma unroll
      for (int c = 0; c < kRegTile; c += 4) {
        float original[4];
        read_four(inverse, slot.row(r) + c);
        read_four(original, originals + c);
#pragma unroll
        for (int i = 0; i < 4; ++i) largest = fmaxf(largest, inverse[i] * inverse[i] * original[i]);
      }
      const float root = columns.row(r)[r];
      return root * root > kMinPivot * originals[r] && root <= kMaxFloat &&
             largest <= kMaxInverse * kMaxInverse;
    } else {
      return slot.row(r)[r] > 0.0f && slot.row(r)[r] <= kMaxFloat;
    }
  }

  // The factor that was found, with zeros above the diagonal.
  DEVICE RegTile result() const {
    RegTile factor;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float* column = (kIsHigh<Precision> ? columns : slot).row(c);
      const float root = kIsHigh<Precision> ? column[c] : column[c] * rsqrt_refined(column[c]);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int r = lane.row() + h;
        factor.at[h][i] = r < c    ? 0.0f
                          : r == c ? root
                                   : column[r] * (kIsHigh<Precision> ? 1.0f : root);
      }
    }
    return factor;
  }
};

// Solves X L^T = block for the L of a pivot slot. Building one does the work that needs no slot.
template <class Precision>
struct RightSolver;

template <>
struct RightSolver<High> {
  uint4 high, low;  // in the tensor cores' order

  DEVICE explicit RightSolver(const RegTile& b) {
    const auto [h, l] = split<2>(b).part;
    high = {h.x, h.z, h.y, h.w}, low = {l.x, l.z, l.y, l.w};
  }

  DEVICE RegTile solve(Slot& slot, Lane lane) const {
    const SplitFragment<2> inverse = split<2>(slot.read_tile(lane));
    RegTile x{};
    add_product(x, low, inverse.part[0]);
    add_product(x, high, inverse.part[0]);
    add_product(x, high, inverse.part[1]);
    return x;
  }
};

template <>
struct RightSolver<Highest> {
  RegTile block;

  DEVICE explicit RightSolver(const RegTile& b) : block(b) {}

  // The four lanes of a row take turns: each finishes its four columns and passes them on.
  DEVICE RegTile solve(Slot& slot, Lane lane) const {
    const int first = lane.column();
    float own[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      read_four(own[i], slot.row(first) + first + (slot.row(i) - slot.row(0)));
    RegTile rest = block, x;
#pragma unroll
    for (int turn = 0; turn < 4; ++turn) {
      x = rest;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float multipliers[4];
        if (turn < 3) read_four(multipliers, slot.row(4 * turn + i) + first);
#pragma unroll
        for (int h = 0; h < 2; ++h) {
#pragma unroll
          for (int j = i + 1; j < 4; ++j) x.at[h][j] = fmaf(-x.at[h][i], own[i][j], x.at[h][j]);
          if (turn == 3) continue;
          const float passed = __shfl_sync(kAllLanes, x.at[h][i], turn, 4);
#pragma unroll
          for (int j = 0; j < 4; ++j)
            if (first > 4 * turn) rest.at[h][j] = fmaf(-passed, multipliers[j], rest.at[h][j]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = rsqrt_refined(own[i][i]);
      x.at[0][i] *= scale, x.at[1][i] *= scale;
    }
    return x;
  }
};

// ======== cuda/factor/tiled/io.cuh

// 128 x 128 tiles spread over a block of eight warps, and their way in from A.
//
// Layout. Warp w holds rows [16 w, 16 w + 16) of the tile as a strip of eight blocks. Between
// loading and storing, row and column i of the matrix are multiplied by a scale taken from A's
// diagonal, which puts every row of L well inside FP16's range.

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kTile = kRegTile * kWarps;

using Strip = RegTile[kWarps];

// Calls body(b) for kFirst <= b < end, with `end` rounded up to even: a branch for each block would
// stop their loads and products from overlapping. The spare call only turns junk into other junk.
template <int kFirst, int kEnd = kWarps, class Body>
DEVICE void for_reg_tiles(int end, Body body) {
  if (kEnd == 2 || end > kEnd - 2) {
#pragma unroll
    for (int b = kFirst; b < kEnd; ++b) body(b);
  } else if constexpr (kEnd > 2) {
    for_reg_tiles<kFirst, kEnd - 2>(end, body);
  }
}

// The finished blocks of a tile in shared memory, by 16-column step and then by strip.
using SlotTable = Slot[kWarps][kWarps];

// Takes a step's solved block out of the blocks to its right, up to `end`, and shifts them left.
// The step's block is thus always strip[0], and one short loop serves all steps.
template <int kParts>
DEVICE void eliminate_step(Strip& strip, const SplitFragment<kParts>& solved, int step, int end,
                           const SlotTable& table, Lane lane) {
  const NegatedA<kParts> left(solved);
  const Slot* below = reinterpret_cast<const Slot*>(table) + step * (kWarps + 1);
  for_reg_tiles<1>(end - step, [&](int b) {
    strip[b - 1] = subtract_product(strip[b], left, below[b].template read<kParts>(lane));
  });
}

struct Scales {
  float row[kTile];
  float column[kTile];
  float diagonal[kTile];  // the rows' diagonal entries, scaled
  float turns[kTile];     // a cosine and a sine for each pair of columns
};

// The fast level scrambles its roundings, so that equal entries do not all err the same way. It
// multiplies each row by a factor and turns each pair of columns by an angle, which no product of
// two rows can tell. Both come from this fixed hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index) {
  uint32_t hash = (index + 1) * 0x9e3779b1u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return 1.0f - (hash >> 9) * 0x1p-24f;
}

// The cosine for an even column, the sine for an odd one.
DEVICE float turn(int column) {
  const float t = 2.0f * dither(~(column | 1)) - 1.0f;
  return (column % 2 ? 2.0f * t : 1.0f - t * t) * rcp_approx(1.0f + t * t);
}

// Makes a step's solved block an operand of the tensor cores.
template <class Precision>
struct Rounder {
  float turns[4];

  DEVICE Rounder(const Scales& scales, int step, Lane lane) {
    if constexpr (kIsHigh<Precision>)
      read_four(turns, &scales.turns[step * kRegTile + lane.column()]);
  }

  DEVICE SplitFragment<Precision::kParts> operator()(const RegTile& x) const {
    RegTile turned = x;
    if constexpr (kIsHigh<Precision>) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const float *pair = &x.at[i / 4][i % 4], cosine = turns[i % 4], sine = turns[i % 4 + 1];
        turned.at[i / 4][i % 4] = fmaf(cosine, pair[0], -sine * pair[1]);
        turned.at[i / 4][i % 4 + 1] = fmaf(cosine, pair[1], sine * pair[0]);
      }
    }
    return split<Precision::kParts>(turned);
  }
};

template <class Precision>
DEVICE float row_scale(float diagonal, int row) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Precision::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsHigh<Precision> ? power * dither(row) : power;
}

// One tile of one matrix, as one thread sees it.
struct TileView {
  const float* input;  // the matrix
  float* output;
  int n;
  int top, left;  // the tile's first row and column
  bool aligned;
  int thread, warp;
  Lane lane;

  // The shuffle shows the compiler that `warp` is the same in every lane.
  DEVICE TileView(Operands operands, int n, int64_t matrix, int row, int column)
      : input(operands.input + matrix * n * n),
        output(operands.output + matrix * n * n),
        n(n),
        top(row * kTile),
        left(column * kTile),
        aligned(rows_are_aligned(operands, n)),
        thread(fresh_thread_index()),
        warp(__shfl_sync(kAllLanes, thread / 32, 0)),
        lane{thread % 32} {}

  DEVICE int live_warps() const { return min(kWarps, (n - top + kRegTile - 1) / kRegTile); }
  DEVICE int local_row() const { return warp * kRegTile + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return thread < kTile ? top + thread : left + thread - kTile; }

  DEVICE float load_diagonal() const {
    return scaled_index() < n ? input[scaled_index() * (n + int64_t(1))] : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float diagonal) const {
    const float scale = row_scale<Precision>(diagonal, scaled_index());
    if (thread < kTile) {
      scales.row[thread] = scale;
      scales.diagonal[thread] = diagonal * scale * scale;
    } else {
      scales.column[thread - kTile] = scale;
      if constexpr (kIsHigh<Precision>) scales.turns[thread - kTile] = turn(scaled_index());
    }
  }

  // Places above the diagonal or past n get junk, which never reaches a real entry. Rows that are
  // not aligned come in through `staging`, which is free again after the block's next barrier.
  DEVICE void load(Strip& strip, SlotTable& staging) const {
    if (!aligned) return load_staged(strip, staging[warp][0].row(0));
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + int64_t(row() + h) * n + column();
      const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        unpack(strip[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
    }
  }

  DEVICE void load_staged(Strip& strip, float* rows) const {
    const int first = top + warp * kRegTile;
    const float* from = input + int64_t(first) * n + left + lane.index;
#pragma unroll 1
    for (int r = 0; r < min(kRegTile, n - first); ++r, from += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (left + c + lane.index <= first + r)
          cp_async_4_evict_first(rows + r * kTile + c + lane.index, from + c);
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kWarps; ++i)
      read_four(strip[i / 2].at[i % 2],
                rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column());
  }

  DEVICE void apply_scales(Strip& strip, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      float columns[4];
      read_four(columns, &scales.column[b * kRegTile + lane.column()]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = strip[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }

  // Fills this warp's 16 rows of the tile at (first_row, first_column), from `skip` columns in.
  DEVICE void fill(int first_row, int first_column, int skip, float value) const {
    const int rows = min(kRegTile, n - first_row - warp * kRegTile),
              end = min(kTile, n - first_column);
    float* to = output + int64_t(first_row + warp * kRegTile) * n + first_column;
    if (aligned) {
      const int c = 4 * lane.index;
#pragma unroll
      for (int r = 0; r < kRegTile; ++r, to += n)
        st_cs_if(r < rows && c >= skip && c < end, to + c, {value, value, value, value});
    } else {
#pragma unroll 1
      for (int r = 0; r < rows; ++r, to += n)
#pragma unroll
        for (int first = 0; first < kTile; first += 32)
          if (const int c = first + lane.index; c >= skip && c < end) st_cs(to + c, value);
    }
  }
};

// ======== cuda/factor/tiled/guards.cuh

// The fast level's guards for a job that must keep the residual under 20 n eps ||A||.
//
// With scrambled roundings, row j's share of the residual has a 1-norm of about
// 2.3e-4 sqrt(n m c) at most, where m is the part of A[j][j] that its pivot lost and c is the
// largest squared norm of a column of L. So ||A|| must be large next to m, and c must be small;
// only at large orders is it enough that c <= ||A||. That is an average, on which a row of L with a
// few large entries cannot rely. docs/accuracy.md has the argument.

constexpr int kLargeOrder = 3200;
constexpr float kMinNorm = 317;         // ||A|| sqrt(n) / m, up to kLargeOrder
constexpr float kMaxUnevenness = 2.0f;  // between any diagonal entry and the first

// A pair of columns of L, squared, as a part of its row's diagonal entry.
constexpr float kMaxShare = 1.0f / 9;  // in one row
constexpr float kMaxStripShare = 120;  // times n, summed over 16 rows, up to kLargeOrder

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE NormSample(const TileView& view, bool wanted) {
    const int row = view.n - 1 - view.warp;
    const float* last = view.input + row * (view.n + int64_t(1)) - view.lane.index;
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && view.lane.index + 32 * i <= row ? last[-32 * i] : 0.0f;
  }

  DEVICE float lane_sum() const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return sum;
  }
};

DEVICE float warp_sum(float x, Lane lane) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

// Whether this lane's row of a factored diagonal tile lost too much for a matrix of this norm.
DEVICE bool lost_too_much(const TileView& view, const Scales& scales, Slot& factor_columns,
                          const float (&row_sums)[kWarps]) {
  float norm = 0.0f;
#pragma unroll
  for (const float sum : row_sums) norm = fmaxf(norm, sum);
  const int r = view.lane.index % kRegTile, local = view.warp * kRegTile + r;
  const float root = factor_columns.row(r)[r], scale = scales.row[local];
  const float lost = scales.diagonal[local] - root * root;
  const float order = min(view.n, kLargeOrder), allowance = kMinNorm * order * rsqrt_approx(order);
  return view.top + local < view.n && lost * allowance > norm * scale * scale * view.n;
}

DEVICE bool is_uneven(const TileView& view, float diagonal, float first) {
  return view.scaled_index() < view.n &&
         (diagonal > kMaxUnevenness * first || kMaxUnevenness * diagonal < first);
}

// How much of a strip's weight lies in one pair of columns. Turning the pairs leaves that alone.
struct Shares {
  const TileView& view;
  float weights[2];
  float in_row = 0.0f, in_strip = 0.0f;

  DEVICE Shares(const TileView& view, const Scales& scales) : view(view) {
#pragma unroll
    for (int h = 0; h < 2; ++h)
      weights[h] =
          view.row() + h < view.n ? rcp_approx(scales.diagonal[view.local_row() + h]) : 0.0f;
  }

  DEVICE void note(const RegTile& x) {
    float pairs[2] = {};
#pragma unroll
    for (int e = 0; e < 8; e += 2) {
      const float* two = &x.at[e / 4][e % 4];
      // A row past n may hold NaN, which fmaxf drops.
      const float share = fmaxf(fmaf(two[0], two[0], two[1] * two[1]) * weights[e / 4], 0.0f);
      in_row = fmaxf(in_row, share);
      pairs[e / 2 % 2] += share;
    }
    // Half of the lanes sum each pair.
    const bool odd = view.lane.index & 4;
    float sum = (odd ? pairs[1] : pairs[0]) +
                __shfl_sync(kAllLanes, odd ? pairs[0] : pairs[1], view.lane.index ^ 4);
    sum += __shfl_sync(kAllLanes, sum, view.lane.index ^ 8);
    in_strip = fmaxf(in_strip, sum + __shfl_sync(kAllLanes, sum, view.lane.index ^ 16));
  }

  DEVICE bool are_too_large() const {
    return in_row > kMaxShare || (view.n < kLargeOrder && in_strip * view.n > kMaxStripShare);
  }
};

DEVICE bool has_large_shares(const TileView& view, const Scales& scales, const Strip& strip) {
  Shares shares(view, scales);
#pragma unroll
  for (const RegTile& block : strip) shares.note(block);
  return shares.are_too_large();
}

// ======== cuda/factor/tiled/mail.cuh

// Mail: finished blocks on their way to the tasks that are next in the pivots' chain.
//
// Layout. A mailbox is an array of slots in global memory. The warp that holds strip w of the
// sending tile writes one run of them, a slot per 16-column step, and warp w of each receiving
// task copies that run to its slot table.
//
// Waiting. A flag behind a fence costs two trips to L2 more than the data alone. So an eager sender
// first blanks its mailbox and raises a flag, long before it has anything to say, and receivers
// then poll the slots themselves until no word is blank. A sender that is not eager skips the
// blanking and raises the flag last.

constexpr uint32_t kBlank = 0xffffffffu;

// A diagonal tile sends its lower triangle; the tile under it sends all its blocks.
constexpr int kTriangleSlots = kWarps * (kWarps + 1) / 2;
constexpr int kSquareSlots = kWarps * kWarps;

DEVICE bool has_blank(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)) == kBlank; }

// Rounding to FP16 never gives a blank. In FP32 a blank is a NaN, and so is the word below it.
DEVICE uint4 without_blanks(uint4 v) {
  return {min(v.x, kBlank - 1), min(v.y, kBlank - 1), min(v.z, kBlank - 1), min(v.w, kBlank - 1)};
}

// One warp's run of slots. A triangle's run ends with a pivot slot, which always has two parts.
template <class Precision, bool kTriangle>
struct Mail {
  Slot* run;  // null if nobody will read it
  int warp;
  Lane lane;
  int count;

  DEVICE Mail(Slot* mailbox, const TileView& view)
      : run(mailbox), warp(view.warp), lane(view.lane), count(kTriangle ? warp + 1 : kWarps) {
    if (run) run += kTriangle ? warp * (warp + 1) / 2 : warp * kWarps;
  }

  DEVICE bool has_two_parts(int step) const {
    return Precision::kParts == 2 || (kTriangle && step == count - 1);
  }

  DEVICE uint4* word(int step, int part) const { return &run[step].part[part][lane.index]; }

  DEVICE void blank() const {
    for (int step = 0; step < count; ++step) {
      st_relaxed(word(step, 0), {kBlank, kBlank, kBlank, kBlank});
      if (has_two_parts(step)) st_relaxed(word(step, 1), {kBlank, kBlank, kBlank, kBlank});
    }
  }

  template <int kParts>
  DEVICE void send(int step, const SplitFragment<kParts>& fragment) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      if (run) st_relaxed(word(step, p), fragment.part[p]);
  }

  DEVICE void send_pivot(const Slot& slot) const {
    const SplitFragment<2> words = slot.read<2>(lane);
    send<2>(warp, {without_blanks(words.part[0]), without_blanks(words.part[1])});
  }

  // Starts copying the slots from `step` on, written or not.
  DEVICE void prefetch(int step, SlotTable& table) const {
#pragma unroll 1
    for (; step < count; ++step) {
      Slot& to = table[step][warp];
      cp_async_16(&to.part[0][lane.index], word(step, 0));
      if (has_two_parts(step)) cp_async_16(&to.part[1][lane.index], word(step, 1));
    }
    cp_async_commit();
  }

  // Returns once every warp's slot of this step is in the table. Needs a prefetch first.
  DEVICE void receive(int step, SlotTable& table) const {
    cp_async_wait<0>();
    if (step < count) {
      const int last = has_two_parts(step);
      uint4& head = table[step][warp].part[0][lane.index];
      uint4& tail = table[step][warp].part[last][lane.index];
      const bool next_is_blank =
          step + 1 < count && table[step + 1][warp].part[0][lane.index].x == kBlank;
      if (__any_sync(kAllLanes, has_blank(head) || has_blank(tail))) {
        uint4 new_head, new_tail;
        do {
          new_tail = new_head = ld_relaxed(word(step, 0));
          if (last) new_tail = ld_relaxed(word(step, 1));
        } while (__any_sync(kAllLanes, has_blank(new_head) || has_blank(new_tail)));
        head = new_head, tail = new_tail;
      }
      if (__any_sync(kAllLanes, next_is_blank)) prefetch(step + 1, table);
    }
    __syncthreads();
  }
};

// ======== cuda/factor/tiled/writer.cuh

// A tile's way out to L: each warp stores its strip, undoing the rows' scales.
//
// Rows that are not aligned go through shared memory, so that an access is a run of one row.

struct StripWriter {
  const TileView& view;
  float* to[2];
  float unscale[2];
  int room;  // columns of the matrix from this lane's next on; none in a row past n
  int left;

  DEVICE StripWriter(const TileView& view, const Scales& scales)
      : view(view), room(view.row() < view.n ? view.n - view.column() : 0), left(view.left) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      to[h] = view.output + int64_t(view.row() + h) * view.n + view.column();
      unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
    }
  }

  DEVICE float4 unscaled(const RegTile& block, int h) const {
    const float *x = block.at[h], s = unscale[h];
    return {x[0] * s, x[1] * s, x[2] * s, x[3] * s};
  }

  // Stores the strip's next block, from left to right.
  DEVICE void append(const RegTile& block, Slot& spare) {
    if (view.aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h) st_cs_if(room > 0, to[h], unscaled(block, h));
    } else {
      RegTile entries;
#pragma unroll
      for (int h = 0; h < 2; ++h) unpack(entries.at[h], unscaled(block, h));
      StrungTile::from_patches(entries, spare, view.lane)
          .store(view.output, view.n, view.top + view.warp * kRegTile, left, view.lane);
    }
    to[0] += kRegTile, to[1] += kRegTile, room -= kRegTile, left += kRegTile;
  }

  // Stores a whole strip under the diagonal. It may overwrite this warp's row of `staging`.
  DEVICE void store(const Strip& strip, SlotTable& staging) const {
    if (!view.aligned) return store_staged(strip, staging[view.warp][0].row(0));
#pragma unroll
    for (int h = 0; h < 2; ++h)
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        st_cs_if(room > 0, to[h] + b * kRegTile, unscaled(strip[b], h));
  }

  DEVICE void store_staged(const Strip& strip, float* rows) const {
    const Lane lane = view.lane;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kWarps; ++i)
      write_four(rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column(),
                 unscaled(strip[i / 2], i % 2));
    __syncwarp();
    const int first = view.top + view.warp * kRegTile;
    float* row = view.output + int64_t(first) * view.n + view.left + lane.index;
#pragma unroll 2
    for (int r = 0; r < min(kRegTile, view.n - first); ++r, row += view.n) {
      float entries[kTile / 32];
#pragma unroll
      for (int i = 0; i < kTile / 32; ++i) entries[i] = rows[r * kTile + 32 * i + lane.index];
#pragma unroll
      for (int i = 0; i < kTile / 32; ++i) st_cs(row + 32 * i, entries[i]);
    }
  }
};

// ======== cuda/factor/tiled/diagonal.cuh

// Factoring a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. Finished blocks go to the lower triangle of a slot table, with pivot slots on its
// diagonal.
//
// Waiting. At step k, warp k factors its pivot block and the warps below wait for it. They solve,
// and wait for each other's results before they update. Warp k + 1 needs only its own result, so
// it goes straight on to the next pivot block.

constexpr int kPivotBarrier = 1, kColumnBarrier = 2;

struct DiagonalScratch {
  PivotScratch pivot;
  float stagger[kRegTile];  // puts a row of `columns` and a row of the table on different banks
  Slot columns[kWarps];
  Slot spares[kWarps];  // for each warp's StripWriter
};

// Returns the order of the first row of this warp that faulted, or zero. The fast level notes the
// blocks left of the pivots in `shares`.
template <class Precision>
DEVICE int factor_diagonal(Strip& strip, const TileView& view, const Scales& scales, float shift,
                           SlotTable& table, DiagonalScratch& scratch,
                           const Mail<Precision, true>& mail, Shares& shares) {
  constexpr int kParts = Precision::kParts;
  const int warp = view.warp, warps = view.live_warps();
  if (warp >= warps) return 0;
  const Lane lane = view.lane;
  const PivotTile<Precision> pivots{lane, scales.diagonal + warp * kRegTile, table[warp][warp],
                                    scratch.columns[warp]};

  StripWriter writer(view, scales);
  const auto finish = [&](const RegTile& x) {
    writer.append(x, scratch.spares[warp]);
    if constexpr (kIsHigh<Precision>) shares.note(x);
  };

  RegTile x{};
#pragma unroll 1
  for (int step = 0; step < warp; ++step) {
    const RightSolver<Precision> solver(strip[0]);
    const Rounder<Precision> round(scales, step, lane);
    bar_sync<kPivotBarrier>(warps - step);
    x = solver.solve(table[step][step], lane);
    const SplitFragment<kParts> solved = round(x);
    table[step][warp].write(solved, lane);
    if (step + 1 == warp) {
      bar_arrive<kColumnBarrier>(warps - step - 1);
      strip[0] = subtract_product(strip[1], NegatedA<kParts>(solved), solved);
      mail.send(step, solved);
      break;
    }
    bar_sync<kColumnBarrier>(warps - step - 1);
    mail.send(step, solved);
    eliminate_step(strip, solved, step, warp + 1, table, lane);
    finish(x);
  }

  if (!kIsHigh<Precision> && shift != 0.0f) pivots.shift_diagonal(strip[0], shift);
  pivots.factor(strip[0], scratch.pivot);
  bar_arrive<kPivotBarrier>(warps - warp);
  mail.send_pivot(pivots.slot);

  if (warp > 0) finish(x);
  writer.append(pivots.result(), scratch.spares[warp]);
  view.fill(view.top, view.left, (warp + 1) * kRegTile, 0.0f);
  const int own_row = view.top + warp * kRegTile + lane.index % kRegTile;
  const uint32_t faults = __ballot_sync(kAllLanes, !pivots.is_sound() && own_row < view.n);
  return faults ? view.top + warp * kRegTile + (__ffs(faults) - 1) % kRegTile + 1 : 0;
}

// Lowers *fault to `order`, where zero stands for no fault.
DEVICE void record_fault(uint32_t* fault, uint32_t order) {
  if (atomicCAS(fault, 0u, order) != 0) atomicMin(fault, order);
}

// ======== cuda/factor/solo.cuh

// The solo kernel: one block factors a whole matrix, 16 columns a step, left-looking.
//
// Layout. Finished blocks lie row after row on a shelf in shared memory. A is read, and L written,
// a block at a time as the steps reach it, so memory traffic runs beside the arithmetic. In
// between, rows and columns are scaled as in the tile kernel. There is no fast level.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. While it factors block (k, k),
// the other warps, the workers, each update a block under it or block (k + 1, k + 1). Then all
// warps meet. The workers finish the column and wait for each other; warp 0 solves block (k + 1, k)
// for itself and goes on. So it can be a step ahead, and what it shares comes in pairs, by the
// step's parity. Blocks wait for nobody.

// solver/solo.py has the same three numbers.
constexpr int kMaxSoloWarps = 24;
constexpr int kMaxSoloOrder = 368;
constexpr int kSoloFixedBytes = 12 * 1024;

// The shelf follows this in shared memory.
struct SoloShared {
  Slot pivots[2];
  Slot handed[2][2];  // blocks (k + 1, k + 1) and (k + 1, k) in FP32, for warp 0
  PivotScratch scratch;
  float stagger[kRegTile];  // puts a row of `unread` and a row of `pivots` on different banks
  Slot unread;
  float scales[kMaxSoloOrder + kRegTile];
  uint32_t fault;
};
static_assert(sizeof(SoloShared) <= kSoloFixedBytes);

// The blocks left of the diagonal in the rows above row i.
__host__ DEVICE int slots_above(int i) { return i * (i - 1) >> 1; }

template <bool kAligned>
struct SoloMatrix {
  using Loaded = typename SoloView<kAligned>::Loaded;

  SoloShared& shared;
  Slot* l_shared;
  SoloView<kAligned> view;
  int steps, warps;
  float shift;

  // Row i is last read at step i. So a row of the upper half can lie in the end of row
  // i + half, which is written later.
  DEVICE Slot* l_row(int i) const {
    const int half = steps / 2;
    return l_shared + (slots_above(i) + (i < half ? (i + 1) * half : -slots_above(half)));
  }

  DEVICE float scale(int i, int h) const {
    return shared.scales[i * kRegTile + view.lane.row() + h];
  }

  DEVICE PivotTile<Highest> pivots(int step) const {
    return {view.lane, nullptr, shared.pivots[step & 1], shared.unread};
  }

  // Block (i, j) of A, ready for its update.
  DEVICE RegTile prepare(const Loaded& loaded, int i, int j, Slot& spare) const {
    RegTile block = view.arrange(loaded, spare);
    float columns[4];
    read_four(columns, &shared.scales[j * kRegTile + view.lane.column()]);
#pragma unroll
    for (int e = 0; e < 8; ++e)
      block.at[e / 4][e % 4] = block.at[e / 4][e % 4] * scale(i, e / 4) * columns[e % 4];
    if (shift == 0.0f || i != j) return block;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      if (view.lane.row() + e / 4 == view.lane.column() + e % 4)
        block.at[e / 4][e % 4] *= 1.0f + shift;
    return block;
  }

  DEVICE void store(RegTile block, int i, int j, Slot& spare) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float unscale = rcp_approx(scale(i, h));
#pragma unroll
      for (float& entry : block.at[h]) entry *= unscale;
    }
    view.store(block, i, j, spare);
  }

  template <int kCount>
  DEVICE RegTile subtract_run(const RegTile& block, const Slot* left, const Slot* right) const {
    RegTile sum{}, small{};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const NegatedA<2> a(left[k].read<2>(view.lane));
      const SplitFragment<2> b = right[k].read<2>(view.lane);
      add_product(small, a.part[1], b.part[0]);
      add_product(sum, a.part[0], b.part[0]);
      add_product(small, a.part[0], b.part[1]);
    }
    return block + (sum + small);
  }

  // Subtracts the products of the first `depth` blocks of rows i and j.
  DEVICE RegTile subtract_finished(RegTile block, int i, int j, int depth) const {
    const Slot *left = l_row(i), *right = l_row(j);
#pragma unroll 1
    for (; depth >= 4; depth -= 4, left += 4, right += 4)
      block = subtract_run<4>(block, left, right);
    if (depth & 2) block = subtract_run<2>(block, left, right), left += 2, right += 2;
    return depth & 1 ? subtract_run<1>(block, left, right) : block;
  }

  DEVICE RegTile solve(const RegTile& block, int step) const {
    return RightSolver<Highest>(block).solve(shared.pivots[step & 1], view.lane);
  }

  DEVICE void run_pivots(const Loaded& corner) const {
    RegTile block = prepare(corner, 0, 0, shared.unread);
#pragma unroll 1
    for (int step = 0;; ++step) {
      pivots(step).factor(block, shared.scratch);
      barrier_sync<kPivotBarrier>(warps);
      if (step + 1 == steps) return;
      const Slot* handed = shared.handed[step & 1];
      const SplitFragment<2> x = split<2>(solve(handed[1].read_tile(view.lane), step));
      block = subtract_product(handed[0].read_tile(view.lane), NegatedA<2>(x), x);
    }
  }

  DEVICE void finish_pivots(int step) const {
    store(pivots(step).result(), step, step, shared.handed[~step & 1][0]);
    const bool is_real = step * kRegTile + view.lane.index % kRegTile < view.n;
    const uint32_t faults = __ballot_sync(kAllLanes, is_real && !pivots(step).is_sound());
    if (faults && view.lane.index == 0 && !shared.fault)
      shared.fault = step * kRegTile + __ffs(faults);
  }

  // A step's chore 0 is the next block on the diagonal, and chore t is block (step + t, step).
  DEVICE static int row_of(int step, int item) { return step + max(item, 1); }
  DEVICE static int column_of(int step, int item) { return step + (item == 0); }

  DEVICE void run_worker(int worker, Loaded loaded) const {
    const int workers = warps - 1;
#pragma unroll 1
    for (int step = 0, item = worker; step < steps;) {
      const int i = row_of(step, item), j = column_of(step, item);
      const bool is_last = step + item + workers >= steps;
      const int next_step = step + is_last, next_item = is_last ? worker : item + workers;
      Slot& place = item ? l_row(i)[j] : shared.handed[step & 1][0];
      RegTile block{};
      if (i < steps) {
        block = prepare(loaded, i, j, place);
        loaded = view.load(row_of(next_step, next_item), column_of(next_step, next_item));
        block = subtract_finished(block, i, j, step);
        if (item < 2) shared.handed[step & 1][item].write_tile(block, view.lane);
      }
      if (item == worker) barrier_sync<kPivotBarrier>(warps);
      if (item == 0) {
        finish_pivots(step);
      } else if (i < steps) {
        block = solve(block, step);
        store(block, i, j, place);
        place.write(split<2>(block), view.lane);
        view.clear(j, i, place);
      }
      if (is_last) bar_sync<kColumnBarrier>(workers);
      step = next_step, item = next_item;
    }
  }
};

// Returns the order of the first leading minor that is not positive definite, or zero.
template <bool kAligned>
DEVICE uint32_t attempt_solo(Operands matrix, int n, int warps, int attempt) {
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<SoloShared*>(memory);
  const int thread = fresh_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const SoloView<kAligned> view{matrix, n, {thread % 32}};
  const SoloMatrix<kAligned> solo{shared, reinterpret_cast<Slot*>(memory + kSoloFixedBytes),
                                  view,   (n + kRegTile - 1) / kRegTile,
                                  warps,  diagonal_shift(attempt, n)};

  const int worker = warp - 1;
  const auto first = view.load(warp ? solo.row_of(0, worker) : 0, worker == 0);
#pragma unroll 1
  for (int top = 32 * warp; top < n; top += 32 * warps) {
    const int i = top + view.lane.index;
    shared.scales[i] = row_scale<Highest>(matrix.input[min(i, n - 1) * (n + 1)], i);
  }
  __syncthreads();
  if (thread == 32) shared.fault = 0;
  warp ? solo.run_worker(worker, first) : solo.run_pivots(first);
  __syncthreads();
  return __shfl_sync(kAllLanes, shared.fault, 0);  // shows the compiler that all lanes agree
}

__global__ void __launch_bounds__(32 * kMaxSoloWarps, 1) solo_kernel(const Job job) {
  const int64_t start = int64_t(blockIdx.x) * job.n * job.n;
  const Operands matrix{job.operands.input + start, job.operands.output + start};
  uint32_t fault = 1;
#pragma unroll 1
  for (int attempt = kHighest; fault && attempt <= min(job.last_attempt, int(kShifted)); ++attempt)
    fault = rows_are_aligned(job.operands, job.n)
                ? attempt_solo<true>(matrix, job.n, job.solo_warps, attempt)
                : attempt_solo<false>(matrix, job.n, job.solo_warps, attempt);
  if (fault && job.last_attempt == kAbandoned)
#pragma unroll 1
    for (int i = threadIdx.x; i < job.n * job.n; i += 32 * job.solo_warps)
      matrix.output[i] = not_a_number();
  if (job.info && threadIdx.x == 0) job.info[blockIdx.x] = fault;
}

// ======== cuda/factor/tiled/history.cuh

// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of 128-byte slabs:
// 64 columns at the fast level; at the accurate level 32 high parts, then their 32 low parts.
// Each 32 columns are in the order in which lanes hold them, which no product of two rows can tell.
//
// In shared memory a stage holds one slab of 128 rows for each operand. Within a strip even rows
// come first, as the tensor cores number them, and 16-byte chunks are swizzled across the banks.

constexpr int kSlabBytes = 128;
constexpr int kStages = 3;

// Scales a fast-level row to the top of FP8's range.
constexpr float kFp8Scale = 4.0f;

struct Stage {
  char rows[kTile * kSlabBytes];
  char columns[kTile * kSlabBytes];
};

template <class Precision>
struct History {
  static constexpr int kTileBytes = kTile * 2 * Precision::kParts;
  static constexpr int kTileSlabs = kTileBytes / kSlabBytes;

  char* matrix;
  int pitch;

  DEVICE History(char* all, int64_t index, int tiles) : pitch((tiles - 1) * kTileBytes) {
    matrix = all + index * (tiles - 1) * kTile * pitch;
  }

  DEVICE char* row(int r) const { return matrix + int64_t(r - kTile) * pitch; }

  // Stores the blocks of an odd step and the step before it.
  DEVICE void store(const TileView& view, int step, const SplitFragment<Precision::kParts>& earlier,
                    const SplitFragment<Precision::kParts>& later) const {
    char* to = row(view.row()) + (view.left + (step - 1) * kRegTile) * 2 * Precision::kParts +
               view.lane.column() * 4;
#pragma unroll
    for (int p = 0; p < Precision::kParts; ++p, to += kSlabBytes / 2) {
      const Fragment a = earlier.part[p], b = later.part[p];
      *reinterpret_cast<uint4*>(to) = {a.x, a.y, b.x, b.y};
      *reinterpret_cast<uint4*>(to + pitch) = {a.z, a.w, b.z, b.w};
    }
  }

  // Starts copying one slab of the 128 rows from `top`.
  DEVICE void fetch(char* to, int top, int slab, int thread) const {
    const int place = thread / 8, chunk = thread % 8;
    const int r = place / kRegTile * kRegTile + place % 8 * 2 + place / 8 % 2;
    const char* from = row(top + r) + slab * kSlabBytes + chunk * 16;
    to += place * kSlabBytes + (chunk ^ place % 8) * 16;
#pragma unroll
    for (int i = 0; i < kTile; i += kThreads / 8)
      cp_async_16(to + i * kSlabBytes, from + int64_t(i) * pitch);
  }
};

// The FP8 copy has the fast level's shape, at one byte an entry.
DEVICE void store_fp8(char* all, int64_t index, int tiles, const TileView& view,
                      const Strip& strip) {
  const int64_t side = (tiles - 1) * kTile;
  char* to = all + (index * side + view.row() - kTile) * side + view.left + view.lane.column() * 8;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    uint32_t words[kWarps];
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      const float* four = strip[b].at[h];
      words[b] = cvt_e4m3x2(kFp8Scale * four[0], kFp8Scale * four[1]) |
                 cvt_e4m3x2(kFp8Scale * four[2], kFp8Scale * four[3]) << 16;
    }
    uint4* quads = reinterpret_cast<uint4*>(to + h * side);
    quads[0] = {words[0], words[1], words[2], words[3]};
    quads[1] = {words[4], words[5], words[6], words[7]};
  }
}

// subtract_slab waits for the whole block's copies of one slab, calls `refill`, and subtracts the
// slab's product from at least the strip's first `blocks` blocks. It has two twins.
#ifdef POTRF_HAS_WGMMA

template <class Precision, class Refill>
DEVICE void subtract_slab(Strip& strip, const char* rows, const char* columns, const TileView& view,
                          int /* blocks */, Refill refill) {
  fence_proxy_async();
  __syncthreads();
  rows += view.warp / 4 * 64 * kSlabBytes;
  Strip apart{};  // the accurate level's sum, which must stay out of the strip
  Strip& sum = kIsHigh<Precision> ? strip : apart;
  wgmma_fence(sum);
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int q = 0; q < 4; ++q) wgmma(sum, rows, q, columns, q);
  } else {
#pragma unroll
    for (int q = 0; q < 4; ++q) wgmma(sum, rows, q ^ 2, columns, q);
#pragma unroll
    for (int q = 0; q < 2; ++q) wgmma(sum, rows, q, columns, q);
  }
  wgmma_commit();
  refill();
  wgmma_wait(sum);
  if constexpr (!kIsHigh<Precision>) {
#pragma unroll
    for (int b = 0; b < kWarps; ++b) strip[b] = strip[b] + sum[b];
  }
}

#else

// The 16 x 16 fragment of a staged slab at this strip and quarter.
DEVICE Fragment staged_fragment(const char* slab, int strip, int quarter, int lane) {
  const int place = lane / 16 * 8 + lane % 8, chunk = 2 * quarter + lane / 8 % 2;
  return ldmatrix_x4(slab + (strip * kRegTile + place) * kSlabBytes + (chunk ^ lane % 8) * 16);
}

template <class Precision, class Refill>
DEVICE void subtract_slab(Strip& strip, const char* rows, const char* columns, const TileView& view,
                          int blocks, Refill refill) {
  __syncthreads();
  refill();
  const int warp = view.warp, lane = view.lane.index;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const NegatedA<1> a(SplitFragment<1>{staged_fragment(rows, warp, quarter, lane)});
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        if (b < blocks)
          strip[b] = subtract_product(strip[b], a, {staged_fragment(columns, b, quarter, lane)});
    }
  } else {
    const auto read = [lane](SplitFragment<2>(&pair)[2], const char* slab, int which) {
#pragma unroll
      for (int i = 0; i < 4; ++i) pair[i % 2].part[i / 2] = staged_fragment(slab, which, i, lane);
    };
    SplitFragment<2> pair[2];
    read(pair, rows, warp);
    const NegatedA<2> left[2] = {NegatedA<2>(pair[0]), NegatedA<2>(pair[1])};
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
      if (b >= blocks) continue;
      read(pair, columns, b);
      strip[b] = subtract_products<2>(strip[b], left, pair);
    }
  }
}

#endif

// Subtracts the products of tile columns [first, end). The stages must be free on entry, and are
// free again after the block's next barrier.
template <class Precision, bool kDiagonal>
DEVICE void subtract_columns(Strip& strip, const History<Precision>& history, const TileView& view,
                             int first, int end, Stage* stages) {
  const int first_slab = first * history.kTileSlabs, slabs = (end - first) * history.kTileSlabs;
  const auto fetch = [&](int slab, int stage) {
    if (slab < slabs) {
      history.fetch(stages[stage].rows, view.top, first_slab + slab, view.thread);
      if (!kDiagonal)
        history.fetch(stages[stage].columns, view.left, first_slab + slab, view.thread);
    }
    cp_async_commit();
  };
#pragma unroll
  for (int slab = 0; slab < kStages - 1; ++slab) fetch(slab, slab);
  int stage = 0, spare = kStages - 1;
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab) {
    cp_async_wait<kStages - 2>();
    const char* rows = stages[stage].rows;
    const char* columns = kDiagonal ? rows : stages[stage].columns;
    subtract_slab<Precision>(strip, rows, columns, view, kDiagonal ? view.warp + 1 : kWarps,
                             [&] { fetch(slab + kStages - 1, spare); });
    spare = stage, stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

// ======== cuda/factor/tiled/signals.cuh

// Signals of the tile kernel: flags between blocks, and broadcasts within one.
//
// Waiting. A few threads poll, and the rest of their block waits for them at a barrier.

// Hands the whole block words that its first threads work out side by side.
struct Broadcaster {
  using Words = uint32_t[4];

  Words* words;  // two sets, so that a slow reader of one is safe from the next post
  int turn = 0;

  // The words may be read after the block's next barrier.
  template <int kCount, class Function>
  DEVICE const Words& post(Function work_out) {
    turn ^= 1;
    if (threadIdx.x < kCount) words[turn][threadIdx.x] = work_out(threadIdx.x);
    return words[turn];
  }

  // One word, barrier included.
  template <class Function>
  DEVICE uint32_t operator()(Function work_out) {
    const Words& posted = post<1>([&](int) { return work_out(); });
    __syncthreads();
    return posted[0];
  }
};

DEVICE uint32_t await_flag(const uint32_t* flag, uint32_t least) {
  uint32_t seen;
  do seen = ld_acquire(flag);
  while (seen < least);
  return seen;
}

// A barrier, after which `flag`, if any, publishes all that the block has stored. The last thread
// fences, as it is needed last.
DEVICE void raise_flag(uint32_t* flag, uint32_t value) {
  __syncthreads();
  if (flag && threadIdx.x == kThreads - 1) st_release(flag, value);
}

// ======== cuda/factor/tiled/workspace.cuh

// Where the tile kernel's counters, flags and mailboxes lie. solver/workspace.py sizes them.
//
// The control words, all zero when a call starts, are in this order:
//   a Tally for each rung;
//   a ticket counter for each panel of the bottom rung, indexed by its first tile column;
//   each matrix's fault, for each rung;
//   the RowFlags of each tile row of each matrix.
// Each matrix has a triangle mailbox for each tile column but the last, and in an eager job a
// square one after each.

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tasks that have reported, plus kFaulted if any had a fault
  uint32_t finished;  // tasks whose every store is visible; counted only after a fault
  uint32_t padding[29];
};

constexpr uint32_t kFaulted = 1u << 31;

// Flags only rise during a call: each holds stamp(rung) plus its count.
struct RowFlags {
  uint32_t columns;        // tiles of this row that are in the history
  uint32_t triangle_open;  // the mailbox of this row's diagonal tile may be read
  uint32_t square_open;    // so may that of the tile to its left
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

struct Workspace {
  const Job& job;

  DEVICE int tiles() const { return (job.n + kTile - 1) / kTile; }
  DEVICE Tally& tally(int attempt) const { return reinterpret_cast<Tally*>(job.control)[attempt]; }
  DEVICE uint32_t* panel_tickets() const { return &tally(kAttempts).tickets; }

  DEVICE uint32_t* tickets(int attempt) const {
    return job.first_column > 0 ? panel_tickets() + job.first_column : &tally(attempt).tickets;
  }

  DEVICE uint32_t* faults(int attempt) const {
    return panel_tickets() + tiles() + attempt * job.batch;
  }

  DEVICE RowFlags* flags(int64_t matrix) const {
    return reinterpret_cast<RowFlags*>(faults(kAttempts)) + matrix * tiles();
  }

  DEVICE Slot* triangle(int64_t matrix, int column) const {
    const int slots = kTriangleSlots + (job.polls_data ? kSquareSlots : 0);
    return reinterpret_cast<Slot*>(job.mail) + (matrix * (tiles() - 1) + column) * slots;
  }

  DEVICE Slot* square(int64_t matrix, int column) const {
    return triangle(matrix, column) + kTriangleSlots;
  }
};

// ======== cuda/factor/tiled/task.cuh

// One task of the tile kernel: one tile of one matrix, from A to L.
//
// Waiting. The task for tile (i, j) takes tiles (i, k) and (j, k), k < j, from the history as their
// rows' flags rise. Below the diagonal it then solves against tile (j, j), which comes by mail. In
// an eager job, diagonal tile (j, j) gets tile (j, j - 1) by mail as well. So the chain from one
// diagonal tile to the next runs through mail alone, 16 columns at a time.
//
// A task never stops early. After a fault it carries on with junk, so nobody waits in vain.

struct TileShared {
  union {
    Stage stages[kStages];
    struct {
      SlotTable table;
      DiagonalScratch scratch;
    } steps;
  };
  Scales scales;
  float row_sums[kWarps];
  Broadcaster::Words agreed[2];
};
static_assert(sizeof(TileShared) <= 99 * 1024, "must fit every card from sm_80 on");

// What a task waits for: a count of tile columns in the history, and one mailbox. Both are stamped.
struct Progress {
  uint32_t columns, mailbox;
};

template <class Precision>
struct Task {
  static constexpr int kParts = Precision::kParts;

  const Job& job;
  TileShared& shared;
  Broadcaster& broadcast;
  int attempt;
  int matrix;
  int row, column;  // in tiles
  TileView view;
  Progress seen{};

  DEVICE Workspace workspace() const { return {job}; }
  DEVICE RowFlags& flags(int tile_row) const { return workspace().flags(matrix)[tile_row]; }
  DEVICE History<Precision> history() const { return {job.history, matrix, workspace().tiles()}; }

  DEVICE bool guards_residual() const { return kIsHigh<Precision> && job.guards_residual; }

  DEVICE void report_fault(int order) const {
    record_fault(workspace().faults(attempt) + matrix, order);
    atomicOr(&workspace().tally(attempt).verdicts, kFaulted);
    __threadfence();
  }

  // The fast level's faults are not shown to anyone, so a doubt needs no order of its own.
  DEVICE void report_doubt(bool doubt) const {
    if (__any_sync(kAllLanes, doubt) && view.lane.index == 0) report_fault(job.n);
  }

  // Polls until there is `least` progress. A trip to L2 is slow, so each one reads all three flags.
  DEVICE const Broadcaster::Words& poll(Progress least) const {
    return broadcast.post<3>([&](int which) {
      RowFlags& of = flags(which == 0 ? row : column);
      const uint32_t* mailbox = row == column ? &of.square_open : &of.triangle_open;
      return await_flag(which < 2 ? &of.columns : mailbox,
                        which < 2 ? least.columns : least.mailbox);
    });
  }

  DEVICE void note(const Broadcaster::Words& polled) {
    seen = {min(polled[0], polled[1]), polled[2]};
  }

  // Acts as a barrier, and polls only if it must.
  DEVICE void await(Progress least) {
    if (seen.columns >= least.columns && seen.mailbox >= least.mailbox) return __syncthreads();
    const auto& polled = poll(least);
    __syncthreads();
    note(polled);
  }

  DEVICE void await_mailbox() { await({0, stamp(attempt) + 1}); }

  // Loads and scales the tile, and subtracts the columns left of the panel. Meanwhile an eager
  // sender opens its mailbox. Returns the diagonal entry that this thread read.
  template <class Outgoing>
  DEVICE float begin(Strip& strip, const Outgoing& mail, uint32_t* open) {
    const bool opens = job.polls_data && mail.run;
    const float diagonal = view.load_diagonal();
    view.load(strip, shared.steps.table);
    if (opens) mail.blank();
    const auto& polled = poll({});
    view.fill_scales<Precision>(shared.scales, diagonal);
    raise_flag(opens ? open : nullptr, stamp(attempt) + 1);
    note(polled);
    view.apply_scales(strip, shared.scales);
    if (job.update) subtract_panel_update(strip);
    return diagonal;
  }

  // The update is a row-major matrix with the shape of the panel, padded to whole tiles.
  DEVICE void subtract_panel_update(Strip& strip) const {
    const int corner = job.first_column * kTile;
    const int64_t height = workspace().tiles() * kTile - corner;
    const int width = job.end_column * kTile - corner;
    const float* from =
        job.update + (matrix * height + view.row() - corner) * width + view.column() - corner;
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float4 v = ld_cs_if(true, from + h * width + b * kRegTile);
        float* x = strip[b].at[h];
        x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
      }
    }
  }

  // Subtracts the panel's tile columns before `end`, as many at a time as are ready.
  template <bool kDiagonal>
  DEVICE void subtract_history(Strip& strip, int end) {
    for (int done = job.first_column; done < end;) {
      await({stamp(attempt) + done + 1, 0});
      const int next = min(int(seen.columns - stamp(attempt)), end);
      subtract_columns<Precision, kDiagonal>(strip, history(), view, done, next, shared.stages);
      done = next;
    }
  }

  DEVICE void subtract_left_tile(Strip& strip) const {
    const Mail<Precision, false> mail(workspace().square(matrix, column - 1), view);
    SlotTable& table = shared.steps.table;
    mail.prefetch(0, table);
#pragma unroll 1
    for (int step = 0; step < kWarps; ++step) {
      mail.receive(step, table);
      const NegatedA<kParts> own(table[step][view.warp].template read<kParts>(view.lane));
      for_reg_tiles<0>(view.warp + 1, [&](int b) {
        strip[b] = subtract_product(strip[b], own, table[step][b].template read<kParts>(view.lane));
      });
    }
  }

  DEVICE void run_on_diagonal() {
    const bool is_last = column + 1 == workspace().tiles();
    const bool follows = job.polls_data && column > job.first_column;
    const Mail<Precision, true> mail(is_last ? nullptr : workspace().triangle(matrix, column),
                                     view);
    Strip strip;
    const NormSample sample(view, guards_residual());
    const float diagonal = begin(strip, mail, &flags(row).triangle_open);
    const float corner = view.input[0];
    if (guards_residual()) {
      const float sum = warp_sum(sample.lane_sum(), view.lane);
      if (view.lane.index == 0) shared.row_sums[view.warp] = sum;
    }

    if (follows) await_mailbox();
    subtract_history<true>(strip, column - follows);
    __syncthreads();
    if (follows) subtract_left_tile(strip);
    Shares shares(view, shared.scales);
    const int order = factor_diagonal(strip, view, shared.scales, diagonal_shift(attempt, job.n),
                                      shared.steps.table, shared.steps.scratch, mail, shares);
    if (!job.polls_data && !is_last) raise_flag(&flags(row).triangle_open, stamp(attempt) + 1);

    if (order && view.lane.index == 0) report_fault(order);
    if (!guards_residual()) return;
    Slot& columns = shared.steps.scratch.columns[view.warp];
    report_doubt(shares.are_too_large() || is_uneven(view, diagonal, corner) ||
                 lost_too_much(view, shared.scales, columns, shared.row_sums));
  }

  // Solves the strip against the column's diagonal tile. The output can wait, so only the mail and
  // the history are stored here.
  DEVICE void solve(Strip& strip, Strip& results, const Mail<Precision, false>& outgoing,
                    bool has_readers) const {
    const Mail<Precision, true> incoming(workspace().triangle(matrix, column), view);
    SlotTable& table = shared.steps.table;
    incoming.prefetch(0, table);
    // Only the fast level's steps are short enough to unroll, and so to keep their results in
    // registers. The accurate level parks each in a slot that the next step's barrier has freed.
    RegTile x{};
    SplitFragment<kParts> earlier{};
#pragma unroll(kIsHigh<Precision> ? kWarps : 1)
    for (int step = 0; step < kWarps; ++step) {
      const RightSolver<Precision> solver(strip[0]);
      const Rounder<Precision> round(shared.scales, step, view.lane);
      if (job.polls_data || step == 0)
        incoming.receive(step, table);
      else if (!kIsHigh<Precision>)
        __syncthreads();
      if (!kIsHigh<Precision> && step > 0) table[step - 1][view.warp].write_tile(x, view.lane);
      x = solver.solve(table[step][step], view.lane);
      const SplitFragment<kParts> solved = round(x);
      outgoing.send(step, solved);
      if (step + 1 < kWarps) eliminate_step(strip, solved, step, kWarps, table, view.lane);
      if (step % 2 && has_readers) history().store(view, step, earlier, solved);
      earlier = solved;
      if constexpr (kIsHigh<Precision>) results[step] = x;
    }
    if constexpr (!kIsHigh<Precision>) {
#pragma unroll
      for (int b = 0; b < kWarps; ++b)
        results[b] = b + 1 < kWarps ? table[b][view.warp].read_tile(view.lane) : x;
    }
  }

  DEVICE void run_below_diagonal() {
    const bool leads = job.polls_data && row == column + 1 && row < job.end_column;
    const Mail<Precision, false> outgoing(leads ? workspace().square(matrix, column) : nullptr,
                                          view);
    Strip strip;
    begin(strip, outgoing, &flags(row).square_open);
    // The mirror tile is cleared while the task would otherwise wait.
    const bool is_urgent = job.polls_data && column == job.first_column;
    if (!is_urgent) view.fill(view.left, view.top, 0, 0.0f);

    if (job.polls_data) await_mailbox();
    subtract_history<false>(strip, column);
    await_mailbox();

    Strip results;
    solve(strip, results, outgoing, !leads || row + 1 < workspace().tiles());
    raise_flag(&flags(row).columns, stamp(attempt) + column + 1);
    if (job.polls_data) __syncthreads();  // or the flag would queue behind these stores
    StripWriter(view, shared.scales).store(results, shared.steps.table);
    if constexpr (kIsHigh<Precision>) {
      if (job.fp8_history) store_fp8(job.fp8_history, matrix, workspace().tiles(), view, results);
      if (guards_residual()) report_doubt(has_large_shares(view, shared.scales, results));
    }
    if (is_urgent) view.fill(view.left, view.top, 0, 0.0f);
  }
};

// ======== cuda/factor/tiled/kernel.cuh

// The tile kernel: one launch factors a panel of tile columns, or whole matrices, left-looking.
//
// Waiting. Blocks draw tasks from a ticket counter: group by group of matrices, then column by
// column, then row by row. A task waits only for earlier tickets, so the launch cannot deadlock
// however few blocks are resident. When the tickets run out, blocks wait for every task's
// verdict. If a matrix faulted, they all climb a rung and draw again, for those matrices alone.

struct TaskPlace {
  int matrix, row, column;
};

struct TaskOrder {
  const Job& job;

  DEVICE uint32_t per_matrix() const {
    const int columns = job.end_column - job.first_column;
    return columns * (Workspace{job}.tiles() - job.first_column) - columns * (columns - 1) / 2;
  }

  DEVICE uint32_t count() const { return per_matrix() * job.batch; }

  DEVICE TaskPlace place(uint32_t ticket) const {
    const uint32_t first = ticket / (per_matrix() * job.group) * job.group;
    const uint32_t size = min(uint32_t(job.group), uint32_t(job.batch) - first);
    ticket -= first * per_matrix();
    int tile = ticket / size, column = job.first_column;
    for (int height = Workspace{job}.tiles() - column; tile >= height; ++column) tile -= height--;
    return {int(first + ticket % size), column + tile, column};
  }
};

DEVICE Operands operands_of(const Job& job) { return job.replayed ? *job.replayed : job.operands; }

// Asks L2 for the tile that some block will load about half a task after this one has ended.
// The first warp is drawing a ticket and the last is raising a flag, so those between do it.
DEVICE void prefetch_tile(const Job& job, uint32_t ticket) {
  const TaskOrder order{job};
  const uint32_t line = fresh_thread_index() - 32, ahead = ticket + gridDim.x * 3 / 2;
  if (line >= kTile || ahead >= order.count()) return;
  const TaskPlace place = order.place(ahead);
  const int row = place.row * kTile + line, left = place.column * kTile;
  const float* from = operands_of(job).input + (int64_t(place.matrix) * job.n + row) * job.n;
#pragma unroll
  for (int c = 0; c < kTile; c += 32)
    if (row < job.n && left + c <= row) prefetch_l2(from + left + c);
}

// Draws and runs tasks until there are none. Returns how many this block drew.
template <class Precision>
DEVICE uint32_t run_attempt(const Job& job, int attempt, TileShared& shared,
                            Broadcaster& broadcast) {
  const Workspace workspace{job};
  const TaskOrder order{job};
  uint32_t drawn = 0;
  for (uint32_t ticket = 0; ticket + 1 < order.count() || drawn == 0; ++drawn) {
    ticket = broadcast([&] { return atomicAdd(workspace.tickets(attempt), 1u); });
    if (ticket >= order.count()) break;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const TileView view(operands_of(job), job.n, matrix, row, column);
    Task<Precision> task{job, shared, broadcast, attempt, matrix, row, column, view};
    // At the start all blocks would load at once. The first column gets the memory bus to itself.
    if (job.polls_data && attempt == job.base_attempt && drawn == 0 && column > job.first_column)
      broadcast([&] {
        return await_flag(&task.flags(job.first_column).triangle_open, stamp(attempt) + 1);
      });

    if (!kIsHigh<Precision> && attempt > job.base_attempt &&
        !broadcast([&] { return ld_acquire(workspace.faults(attempt - 1) + matrix); }))
      continue;
    if (!kIsHigh<Precision> && attempt == kAbandoned) {
      view.fill(view.top, view.left, 0, not_a_number());
      view.fill(view.left, view.top, 0, not_a_number());
    } else if (row == column) {
      task.run_on_diagonal();
    } else {
      task.run_below_diagonal();
    }
    if (job.prefetch && attempt == job.base_attempt) prefetch_tile(job, ticket);
  }
  return drawn;
}

// Whether any matrix faulted on this rung. If so, returns only when the rung's last store is
// visible, since the next rung writes to the same places.
DEVICE bool must_climb(const Job& job, int attempt, uint32_t drawn, Broadcaster& broadcast) {
  Tally& tally = Workspace{job}.tally(attempt);
  __syncthreads();
  return broadcast([&] {
    uint32_t verdicts = atomicAdd(&tally.verdicts, drawn) + drawn;
    while (verdicts % kFaulted < TaskOrder{job}.count()) verdicts = ld_acquire(&tally.verdicts);
    if (verdicts < kFaulted) return false;
    __threadfence();
    atomicAdd(&tally.finished, drawn);
    await_flag(&tally.finished, TaskOrder{job}.count());
    return true;
  });
}

// The fast rung alone needs few enough registers for two blocks to share a multiprocessor.
__global__ void __launch_bounds__(kThreads, 2) paired_tile_kernel(const __grid_constant__ Job job) {
  auto& shared = *reinterpret_cast<TileShared*>(shared_memory());
  Broadcaster broadcast{shared.agreed};
  run_attempt<High>(job, kHigh, shared, broadcast);
}

__global__ void __launch_bounds__(kThreads, 1) tile_kernel(const __grid_constant__ Job job) {
  auto& shared = *reinterpret_cast<TileShared*>(shared_memory());
  Broadcaster broadcast{shared.agreed};
  if (job.next_control)
#pragma unroll 1
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < job.control_words;
         i += gridDim.x * kThreads)
      job.next_control[i] = 0;

  int attempt = job.first_attempt;
  if (attempt > job.base_attempt &&
      broadcast([&] { return ld_acquire(&Workspace{job}.tally(attempt - 1).verdicts); }) < kFaulted)
    return;
  if (attempt == kHigh) {
    const uint32_t drawn = run_attempt<High>(job, kHigh, shared, broadcast);
    if (job.last_attempt == kHigh || !must_climb(job, kHigh, drawn, broadcast)) return;
    ++attempt;
  }
#pragma unroll 1
  for (;; ++attempt) {
    const uint32_t drawn = run_attempt<Highest>(job, attempt, shared, broadcast);
    if (attempt == job.last_attempt || !must_climb(job, attempt, drawn, broadcast)) return;
  }
}

// ======== cuda/queue.cuh

// Where launches go. The type has one value, which names the GPU's default queue.
#include <cstddef>

using Queue = std::nullptr_t;

// ======== cuda/launch.cuh

// Starting kernels, one at a time or as a CUDA graph. The host build replaces this file.
//
// Exported functions return zero or a CUDA error code.

#define EXPORT extern "C" __attribute__((visibility("default")))
#define RETURN_ON_ERROR(call) \
  if (const int code = (call)) return code

struct Launch {
  void (*kernel)(Job);
  int64_t blocks;
  int threads;
  int shared_bytes;
};

inline int allow_shared_memory(const Launch& launch) {
  return cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              launch.shared_bytes);
}

inline int start(const Launch& launch, Job job, Queue queue) {
  void* arguments[] = {&job};
  return cudaLaunchKernel(launch.kernel, launch.blocks, launch.threads, arguments,
                          launch.shared_bytes, queue);
}

Launch choose_launch(const Job& job);

EXPORT const char* potrf_error_text(int code) { return cudaGetErrorString(cudaError_t(code)); }

// ======== cuda/graph.cuh

// A plan's steps as one CUDA graph: a single chain, so that nothing runs side by side.
//
// The chain's kernels find each call's input and output in device memory. One small kernel before
// the replay writes them there and zeroes the control words.

struct Graph {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t last = nullptr;
  cudaGraphExec_t executable = nullptr;

  const cudaGraphNode_t* before() const { return last ? &last : nullptr; }
};

__global__ void begin_replay_kernel(const Job job) {
  if (threadIdx.x == 0) *const_cast<Operands*>(job.replayed) = job.operands;
  for (int64_t i = threadIdx.x; i < job.control_words; i += blockDim.x) job.control[i] = 0;
}

EXPORT int potrf_chain_create(Graph** chain) {
  *chain = new Graph;
  return cudaGraphCreate(&(*chain)->graph, 0);
}

EXPORT int potrf_chain_add_job(Graph* chain, Job* job) {
  const Launch launch = choose_launch(*job);
  void* arguments[] = {job};
  cudaKernelNodeParams node{};
  node.func = reinterpret_cast<void*>(launch.kernel);
  node.gridDim = launch.blocks;
  node.blockDim = launch.threads;
  node.sharedMemBytes = launch.shared_bytes;
  node.kernelParams = arguments;
  const Graph old = *chain;
  return cudaGraphAddKernelNode(&chain->last, old.graph, old.before(), old.last != nullptr, &node);
}

EXPORT int potrf_chain_add_graph(Graph* chain, cudaGraph_t child) {
  const Graph old = *chain;
  return cudaGraphAddChildGraphNode(&chain->last, old.graph, old.before(), old.last != nullptr,
                                    child);
}

EXPORT int potrf_chain_finish(Graph* chain) {
  return cudaGraphInstantiateWithFlags(&chain->executable, chain->graph, 0);
}

EXPORT int potrf_chain_replay(Graph* chain, const Job* any_job, const float* input, float* output) {
  Job job = *any_job;
  job.operands = {input, output};
  RETURN_ON_ERROR(start({begin_replay_kernel, 1, 1024, 0}, job, nullptr));
  return cudaGraphLaunch(chain->executable, nullptr);
}

// CUDA lets a replay that is under way finish first.
EXPORT int potrf_chain_destroy(Graph* chain) {
  const Graph old = *chain;
  delete chain;
  if (old.executable) RETURN_ON_ERROR(cudaGraphExecDestroy(old.executable));
  return old.graph ? cudaGraphDestroy(old.graph) : cudaSuccess;
}

// ======== cuda/potrf.cu

// The library's entry points: which kernel serves a job, and starting it.

template <int N, int kLanes>
Launch small_launch(int64_t batch) {
  using Matrix = SmallMatrix<N, kLanes>;
  const int64_t warps = (batch + Matrix::kPerWarp - 1) / Matrix::kPerWarp;
  return {small_kernel<N, kLanes>, warps, 32, Matrix::kSharedBytes};
}

Launch solo_launch(const Job& job) {
  const int steps = (job.n + kRegTile - 1) / kRegTile;
  const int l_shared = (slots_above(steps) - slots_above(steps / 2)) * sizeof(Slot);
  return {solo_kernel, job.batch, 32 * job.solo_warps, kSoloFixedBytes + l_shared};
}

Launch tile_launch(bool paired, int blocks) {
  return {paired ? paired_tile_kernel : tile_kernel, blocks, kThreads, sizeof(TileShared)};
}

Launch choose_launch(const Job& job) {
  if (job.n <= 4) return small_launch<4, 4>(job.batch);
  if (job.n <= 8) return small_launch<8, 4>(job.batch);
  if (job.n <= 12) return small_launch<12, 4>(job.batch);
  if (job.n <= 16) return small_launch<16, 8>(job.batch);
  if (job.n <= 24) return small_launch<24, 8>(job.batch);
  if (job.n <= 32) return small_launch<32, 16>(job.batch);
  if (job.n <= 48) return small_launch<48, 16>(job.batch);
  if (job.n <= 64) return small_launch<64, 32>(job.batch);
  return job.solo_warps ? solo_launch(job) : tile_launch(job.paired, job.blocks);
}

// Call once for each device, with that device current.
EXPORT int potrf_prepare(int most_shared_bytes) {
  RETURN_ON_ERROR(allow_shared_memory({solo_kernel, 1, 1, most_shared_bytes}));
  RETURN_ON_ERROR(allow_shared_memory(tile_launch(false, 1)));
  return allow_shared_memory(tile_launch(true, 1));
}

EXPORT int potrf_launch(const Job* planned, const float* input, float* output, int* info,
                        Queue queue) {
  Job job = *planned;
  job.operands = {input, output};
  job.info = info;
  return start(choose_launch(job), job, queue);
}
"""


# ======== factor/config.py
# The ways to factor matrices that are too large for the small kernel.

Precision = Literal["highest", "high", "medium"]


@dataclasses.dataclass(frozen=True)
class Config:
    paired: bool = False  # two blocks to a multiprocessor on the fast attempt: more work in flight
    polls_data: bool = True  # poll mail as it is written: a shorter chain, for more traffic
    group_rows: int = 256  # matrices are drawn in groups of this many tile rows, to stay in L2
    panel: int = 0  # columns between library GEMMs, a multiple of 128; zero for no GEMMs
    update: str = "cublas"  # the GEMMs' back end
    solo_warps: int = 0  # if set, the solo kernel runs instead, with at most this many warps
    prefetch: bool = False  # bring tiles into L2 early: shorter loads, but less room for history


@dataclasses.dataclass(frozen=True)
class Rule:
    """A config for orders up to `most_n`, in batches of up to `most_rows` tile rows."""

    fast: bool
    most_n: float
    most_rows: float
    config: Config


# ======== runtime/build.py
# Compiling the kernels into a shared library, once per machine.

MIN_CAPABILITY = (8, 0)
NO_GPU = "no GPU was found: the kernels need an NVIDIA GPU, its driver, and a CUDA build of torch"


class BuildError(RuntimeError):
    """The kernels cannot be built on this machine. The message says what to do."""


def build_folder() -> Path:
    """Where built libraries are kept: POTRF_BUILD_DIR, or the first usual, writable place."""
    if chosen := os.environ.get("POTRF_BUILD_DIR"):
        candidates = [Path(chosen)]
    else:
        usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        candidates = [Path(usual, "potrf"), Path(tempfile.gettempdir(), f"potrf-{os.getuid()}")]
    for folder in candidates:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        # Code is loaded from here, so a folder that another user made is not to be trusted.
        if os.access(folder, os.W_OK) and (chosen or folder.stat().st_uid == os.getuid()):
            return folder
    raise BuildError(f"cannot write to {candidates[0]}: set POTRF_BUILD_DIR to a writable folder")


def find_nvcc() -> str:
    """The path of nvcc: under CUDA_HOME, on PATH, or in the toolkit's usual place."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    candidates = [f"{home}/bin/nvcc"] if home else []
    for candidate in [*candidates, "nvcc", "/usr/local/cuda/bin/nvcc"]:
        if found := shutil.which(candidate):
            return found
    raise BuildError(
        "nvcc was not found: install the CUDA toolkit (12.0 or later), then put nvcc on PATH or "
        "set CUDA_HOME"
    )


def nvcc_command(capability: tuple[int, int]) -> list[str]:
    """The compiler and its flags for a GPU of this compute capability."""
    if capability < MIN_CAPABILITY:
        raise BuildError(
            f"this GPU has compute capability {capability[0]}.{capability[1]}: potrf needs 8.0 or "
            "later (A100, RTX 30 series or newer)"
        )
    if shutil.which("g++") is None and shutil.which("c++") is None:
        raise BuildError("g++ was not found: install it, as nvcc needs a host compiler")
    target = f"{capability[0]}{capability[1]}"
    # Hopper's own instructions have a twin that every other card runs; POTRF_PORTABLE=1 forces it.
    if capability == (9, 0) and os.environ.get("POTRF_PORTABLE", "0") in ("", "0"):
        target += "a"
    return [
        find_nvcc(),
        *("-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"),
        f"-gencode=arch=compute_{target},code=sm_{target}",
    ]


def compile_library(command: Sequence[str], source: str, suffix: str) -> Path:
    """The library that `command` makes of `source`, compiled now unless it is already there.

    Each build works in a folder of its own and is published by one rename. There is no lock, so a
    build that is killed, or runs beside another, holds nobody up.
    """
    version = subprocess.run([command[0], "--version"], capture_output=True, text=True).stdout
    key = hashlib.sha256("\0".join([*command, version, source]).encode()).hexdigest()
    library = build_folder() / f"potrf-{key[:20]}.so"
    if not library.exists():
        print(f"potrf: building the kernels, once, into {library.parent}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="building-", dir=library.parent) as folder:
            code, product = Path(folder, f"potrf{suffix}"), Path(folder, "potrf.so")
            code.write_text(source, "utf-8")
            result = subprocess.run(
                [*command, str(code), "-o", str(product)], capture_output=True, text=True
            )
            if result.returncode != 0:
                raise BuildError(f"{command[0]} could not build the kernels:\n{result.stderr}")
            product.replace(library)
    return library


# ======== runtime/binding.py
# The compiled kernels as Python sees them: plain C functions that take raw addresses.


class Attempt(enum.IntEnum):
    """The precision ladder; see cuda/job.cuh."""

    HIGH = 0
    HIGHEST = 1
    SHIFTED = 2
    ABANDONED = 3


class Job(ctypes.Structure):
    """One launch. Mirrors the struct of cuda/job.cuh, field for field."""

    _fields_ = (
        ("input", ctypes.c_void_p),
        ("output", ctypes.c_void_p),
        ("replayed", ctypes.c_void_p),
        ("info", ctypes.c_void_p),
        ("batch", ctypes.c_int64),
        ("n", ctypes.c_int),
        ("base_attempt", ctypes.c_int),
        ("first_attempt", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("guards_residual", ctypes.c_int),
        ("solo_warps", ctypes.c_int),
        ("first_column", ctypes.c_int),
        ("end_column", ctypes.c_int),
        ("group", ctypes.c_int),
        ("polls_data", ctypes.c_int),
        ("paired", ctypes.c_int),
        ("prefetch", ctypes.c_int),
        ("blocks", ctypes.c_int),
        ("control_words", ctypes.c_int64),
        ("control", ctypes.c_void_p),
        ("next_control", ctypes.c_void_p),
        ("history", ctypes.c_void_p),
        ("fp8_history", ctypes.c_void_p),
        ("mail", ctypes.c_void_p),
        ("update", ctypes.c_void_p),
    )

    def replace(self, **changes: int | None) -> "Job":
        """A copy with some fields changed."""
        copy = Job.from_buffer_copy(self)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy


@dataclasses.dataclass(frozen=True)
class Card:
    """What routes may know about the hardware."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # of one multiprocessor

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block may ask for."""
        return self.shared_bytes - 1024


class Kernels:
    """A loaded build of cuda/potrf.cu, ready to launch on one device."""

    def __init__(self, path: Path, device: torch.device, card: Card) -> None:
        self.device = device
        self.card = card
        self.library = ctypes.CDLL(str(path))
        self.library.potrf_error_text.restype = ctypes.c_char_p
        self.library.potrf_launch.argtypes = [ctypes.POINTER(Job), *[ctypes.c_void_p] * 4]
        self.check(self.library.potrf_prepare(card.block_shared_bytes))

    def check(self, code: int) -> None:
        if code:
            raise RuntimeError(f"potrf: CUDA error: {self.library.potrf_error_text(code).decode()}")

    def launch(self, job: Job, source: int, target: int, info: int = 0, queue: int = 0) -> None:
        """Enqueues `job` on the matrices at address `source`, with their factors at `target`."""
        if code := self.library.potrf_launch(job, source, target, info, queue):
            self.check(code)


def describe_gpu(index: int) -> Card:
    found = torch.cuda.get_device_properties(index)
    return Card(
        found.name,
        (found.major, found.minor),
        found.multi_processor_count,
        found.L2_cache_size,
        found.shared_memory_per_multiprocessor,
    )


@functools.cache
def gpu_kernels(source: str, index: int) -> Kernels:
    """The kernels for one GPU, built on first use."""
    card = describe_gpu(index)
    path = compile_library(nvcc_command(card.capability), source, ".cu")
    with torch.cuda.device(index):
        return Kernels(path, torch.device("cuda", index), card)


# ======== factor/workspace.py
# The memory that the tile kernel needs beside its input and output; see cuda/workspace.cuh.

TILE = 128
TALLY_WORDS = 32
ROW_FLAG_WORDS = 3
SLOT_BYTES = 1024
TRIANGLE_SLOTS = 36
SQUARE_SLOTS = 64


def tile_count(n: int) -> int:
    return -(-n // TILE)


class Workspace:
    """Control words, history and mailboxes for `batch` matrices of order `n`."""

    def __init__(self, batch: int, n: int, polls_data: bool, device: torch.device) -> None:
        self.batch = batch
        self.tiles = tile_count(n)
        self.tasks = batch * self.tiles * (self.tiles + 1) // 2
        self.side = (self.tiles - 1) * TILE
        self.first_fault = len(Attempt) * TALLY_WORDS + self.tiles
        words = self.first_fault + batch * (len(Attempt) + self.tiles * ROW_FLAG_WORDS)
        slots = batch * (self.tiles - 1) * (TRIANGLE_SLOTS + polls_data * SQUARE_SLOTS)
        self.control = torch.zeros(words, dtype=torch.int32, device=device)
        self.history = torch.empty(batch * self.side**2 * 4, dtype=torch.uint8, device=device)
        self.mail = torch.empty(slots * SLOT_BYTES, dtype=torch.uint8, device=device)

    @property
    def nbytes(self) -> int:
        return self.control.nbytes + self.history.nbytes + self.mail.nbytes

    def faults(self, attempt: Attempt) -> torch.Tensor:
        """For each matrix, the order of the leading minor at which this attempt failed, or zero."""
        return self.control.narrow(0, self.first_fault + attempt * self.batch, self.batch)

    def halves(self, parts: int) -> torch.Tensor:
        """The history of the level that keeps `parts` FP16 numbers for each entry."""
        halves = self.history.view(torch.float16)[: self.batch * self.side**2 * parts]
        return halves.view(self.batch, self.side, self.side * parts)

    def coarse(self) -> torch.Tensor:
        """The FP8 history. It lies in the half of the buffer that the fast level leaves free."""
        entries = self.batch * self.side**2
        eighths = self.history[2 * entries : 3 * entries].view(torch.float8_e4m3fn)
        return eighths.view(self.batch, self.side, self.side)


# ======== factor/triton_gemm.py
# A panel's update in Triton, at one product or three.


@triton.jit  # type: ignore[untyped-decorator]
def panel_update_kernel(  # type: ignore[no-untyped-def]
    history, matrix_stride, pitch, update, update_stride, update_pitch, height, width, depth,
    SPLIT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """update = H H[:width]^T, where H is `height` rows of `depth` entries from `history` on."""
    across = tl.cdiv(width, COLUMNS)
    per_matrix = height // ROWS * across
    matrix = (tl.program_id(0) // per_matrix).to(tl.int64)
    top = tl.program_id(0) % per_matrix // across * ROWS
    left = tl.program_id(0) % across * COLUMNS
    if top + ROWS <= left:  # wholly above the diagonal
        return
    rows = (top + tl.arange(0, ROWS)).to(tl.int64)
    columns = (left + tl.arange(0, COLUMNS)).to(tl.int64)
    slab = tl.arange(0, 32 if SPLIT else 64)
    a = history + matrix * matrix_stride + rows[:, None] * pitch + slab[None, :]
    b = history + matrix * matrix_stride + (columns % width)[None, :] * pitch + slab[:, None]

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if SPLIT:
        # Tensor cores truncate as they add, so each 64 columns' sum leaves them for plain FP32.
        for _ in range(depth // 64):
            a_first, b_first = tl.load(a), tl.load(b)
            a_second, b_second = tl.load(a + 64), tl.load(b + 64)
            part = tl.dot(tl.load(a + 32), b_first)
            part = tl.dot(a_first, tl.load(b + 32), part)
            part = tl.dot(tl.load(a + 96), b_second, part)
            part = tl.dot(a_second, tl.load(b + 96), part)
            part = tl.dot(a_first, b_first, part)
            total -= tl.dot(a_second, b_second, part)  # an addition would be folded into the dot
            a += 128
            b += 128
        total = -total
    else:
        for _ in range(depth // 64):
            total = tl.dot(tl.load(a), tl.load(b), total)
            a += 64
            b += 64
    target = update + matrix * update_stride + rows[:, None] * update_pitch + columns[None, :]
    tl.store(target, total, mask=columns[None, :] < width)


def triton_settings(
    split: bool, major: int, shared_bytes: int
) -> tuple[dict[str, int], dict[str, int]]:
    """The kernel's constants and launch options, for a card's generation and shared memory."""
    # From Blackwell on, each of the split kernel's products takes tensor memory of its own.
    roomy = shared_bytes >= 200 * 1024 and not (split and major >= 10)
    columns = (TILE if split else 2 * TILE) // (1 if roomy else 2)
    constants = {"SPLIT": split, "ROWS": TILE, "COLUMNS": columns}
    return constants, {"num_warps": 8, "num_stages": 3 if roomy else 2}


def triton_update(rows: torch.Tensor, depth: int, update: torch.Tensor) -> None:
    batch, height, width = update.shape
    card = torch.cuda.get_device_properties(rows.device)
    constants, options = triton_settings(
        rows.shape[2] > depth, card.major, card.shared_memory_per_multiprocessor
    )
    programs = batch * height // constants["ROWS"] * triton.cdiv(width, constants["COLUMNS"])
    panel_update_kernel[(programs,)](
        rows, *rows.stride()[:2], update, *update.stride()[:2], height, width, depth,
        **constants, **options,
    )  # fmt: skip


# ======== factor/panels.py
# The back ends that form a panel's update from the history.

# A back end takes `rows`, the history from the panel's first row down and left of its first column;
# `depth`, the number of columns of L in them; and `update`, batch x height x width, which it sets
# to rows rows[:width]^T on and below the diagonal. Both may be parts of wider matrices.
UpdateBackEnd = Callable[[torch.Tensor, int, torch.Tensor], None]

# The FP8 history is kCoarseScale times the FP16 one; see cuda/history.cuh.
FP8_SCALE = 4.0


def cublas_update(rows: torch.Tensor, depth: int, update: torch.Tensor) -> None:
    if rows.shape[2] != depth:
        raise ValueError("cuBLAS cannot form three products: config `highest` to Triton")
    columns = rows[:, : update.shape[2]].mT
    if rows.dtype != torch.float16:
        unscale = torch.full((), 1 / FP8_SCALE, dtype=torch.float32, device=rows.device)
        for left, right, target in zip(rows, columns, update, strict=True):
            torch._scaled_mm(left, right, unscale, unscale, out_dtype=torch.float32, out=target)
    elif torch.backends.cuda.matmul.allow_fp16_accumulation:  # torch then refuses FP32 sums
        triton_update(rows, depth, update)
    else:
        torch.bmm(rows, columns, out_dtype=torch.float32, out=update)


UPDATE_BACK_ENDS: dict[str, UpdateBackEnd] = {"cublas": cublas_update, "triton": triton_update}


# ======== factor/overrides.py
# Measured routes, by card. The first rule that fits applies. tools/tune.py writes this file.

ROUTE_TABLE: dict[str, tuple[Rule, ...]] = {
    "NVIDIA H100 80GB HBM3": (
        Rule(True, 80, 362, Config(solo_warps=24)),
        Rule(True, 80, inf, Config(solo_warps=4)),
        Rule(True, 104, 181, Config(solo_warps=24)),
        Rule(True, 104, 362, Config(solo_warps=6)),
        Rule(True, 104, 1024, Config(solo_warps=5)),
        Rule(True, 104, inf, Config(solo_warps=24)),
        Rule(True, 128, 181, Config(solo_warps=24)),
        Rule(True, 128, 362, Config(solo_warps=8)),
        Rule(True, 128, inf, Config(solo_warps=24)),
        Rule(True, 160, 91, Config()),
        Rule(True, 160, 362, Config(solo_warps=24)),
        Rule(True, 160, 1024, Config(solo_warps=8)),
        Rule(True, 160, inf, Config(solo_warps=24)),
        Rule(True, 224, 181, Config()),
        Rule(True, 224, inf, Config(solo_warps=12)),
        Rule(True, 288, 91, Config()),
        Rule(True, 288, 1024, Config(polls_data=False)),
        Rule(True, 288, inf, Config(paired=True, polls_data=False, prefetch=True)),
        Rule(True, 368, 179, Config()),
        Rule(True, 368, 361, Config(polls_data=False, group_rows=384)),
        Rule(True, 368, 1021, Config(polls_data=False)),
        Rule(True, 368, inf, Config(paired=True, polls_data=False, group_rows=192, prefetch=True)),
        Rule(True, 448, 181, Config()),
        Rule(True, 448, 362, Config(polls_data=False, group_rows=512, prefetch=True)),
        Rule(True, 448, 1024, Config(polls_data=False, prefetch=True)),
        Rule(True, 448, inf, Config(paired=True, polls_data=False, group_rows=512)),
        Rule(True, 724, 181, Config()),
        Rule(True, 724, 362, Config(polls_data=False, group_rows=384)),
        Rule(True, 724, inf, Config(polls_data=False)),
        Rule(True, 1448, 181, Config()),
        Rule(True, 1448, 1024, Config(polls_data=False)),
        Rule(True, 1448, inf, Config(paired=True, polls_data=False)),
        Rule(True, 2896, 181, Config()),
        Rule(True, 2896, inf, Config(paired=True, group_rows=128)),
        Rule(True, 5792, 91, Config()),
        Rule(True, 5792, 181, Config(paired=True)),
        Rule(True, 5792, inf, Config(paired=True, group_rows=128)),
        Rule(True, 11584, 91, Config()),
        Rule(True, 11584, 181, Config(paired=True)),
        Rule(True, 11584, inf, Config(paired=True, panel=1024)),
        Rule(True, 23168, inf, Config(panel=1024)),
        Rule(True, 46340, inf, Config(panel=1024)),
        Rule(False, 80, 362, Config(solo_warps=24)),
        Rule(False, 80, inf, Config(solo_warps=4)),
        Rule(False, 104, 362, Config(solo_warps=24)),
        Rule(False, 104, 1024, Config(solo_warps=5)),
        Rule(False, 104, inf, Config(solo_warps=24)),
        Rule(False, 128, 1024, Config(solo_warps=24)),
        Rule(False, 128, inf, Config(solo_warps=8)),
        Rule(False, 160, 1024, Config(solo_warps=8)),
        Rule(False, 160, inf, Config(solo_warps=24)),
        Rule(False, 224, 362, Config(solo_warps=24)),
        Rule(False, 224, 1024, Config(solo_warps=8)),
        Rule(False, 224, inf, Config(solo_warps=12)),
        Rule(False, 288, 181, Config()),
        Rule(False, 288, 362, Config(solo_warps=16)),
        Rule(False, 288, inf, Config(solo_warps=8)),
        Rule(False, 368, 179, Config()),
        Rule(False, 368, 1021, Config(solo_warps=12)),
        Rule(False, 368, inf, Config(solo_warps=24)),
        Rule(False, 448, 181, Config()),
        Rule(False, 448, 362, Config(polls_data=False, group_rows=384)),
        Rule(False, 448, inf, Config(polls_data=False)),
        Rule(False, 724, 181, Config()),
        Rule(False, 724, 362, Config(polls_data=False, group_rows=384)),
        Rule(False, 724, inf, Config(polls_data=False)),
        Rule(False, 1448, 181, Config()),
        Rule(False, 1448, inf, Config(group_rows=128)),
        Rule(False, 2896, 181, Config()),
        Rule(False, 2896, inf, Config(group_rows=128)),
        Rule(False, 5792, 181, Config()),
        Rule(False, 5792, inf, Config(group_rows=128)),
        Rule(False, 11584, inf, Config()),
        Rule(False, 23168, inf, Config()),
        Rule(False, 46340, inf, Config(polls_data=False, panel=2048, update="triton")),
    ),
}


# ======== factor/solo.py
# What the solo kernel can take; see cuda/solo.cuh.

STEP = 16
MAX_SOLO_WARPS = 24
MAX_SOLO_ORDER = 368
SOLO_FIXED_BYTES = 12 * 1024


def step_count(n: int) -> int:
    return -(-n // STEP)


def fits_solo(card: Card, n: int) -> bool:
    shelf = sum(range(step_count(n) // 2, step_count(n))) * SLOT_BYTES
    return n <= MAX_SOLO_ORDER and SOLO_FIXED_BYTES + shelf <= card.block_shared_bytes


# ======== factor/rules.py
# Choosing a config, from the problem's size and the hardware alone.


def default_config(card: Card, batch: int, n: int, fast: bool) -> Config:
    """A config for a card that has not been tuned."""
    tiles = tile_count(n)
    if n <= TILE or (fits_solo(card, n) and batch * tiles > card.multiprocessors / 2):
        return Config(solo_warps=MAX_SOLO_WARPS)
    # A matrix's live history, a quarter of it in FP16, should fit in L2. Past that, GEMMs win.
    if n * n * (1 if fast else 4) > 2 * card.l2_bytes and tiles > 16:
        return Config(panel=8 * TILE, update="cublas" if fast else "triton")
    crowded = batch * tiles > 2 * card.multiprocessors
    return Config(
        paired=fast and crowded and card.shared_bytes >= 200 * 1024,
        polls_data=not crowded,
        group_rows=round(card.multiprocessors / 64) * 128 or 128,
    )


@functools.lru_cache(maxsize=256)
def choose_config(card: Card, batch: int, n: int, precision: Precision) -> Config:
    fast = precision != "highest"
    for rule in ROUTE_TABLE.get(card.name, ()):
        if rule.fast == fast and n <= rule.most_n and batch * tile_count(n) <= rule.most_rows:
            return rule.config
    return default_config(card, batch, n, fast)


# ======== factor/plan.py
# A plan: the steps that factor a batch of one shape, and the workspace that they share.

MAX_SMALL_ORDER = 64
MAX_LAST_PANEL = 6144

Step = Job | Callable[[], None]


@dataclasses.dataclass(frozen=True)
class Ladder:
    """Where on the precision ladder a matrix starts, and how far it may climb."""

    precision: Precision
    last_attempt: Attempt = Attempt.HIGHEST
    guards_residual: bool = False


def panel_widths(size: int, panel: int) -> dict[int, int]:
    """Each panel's width, by its first column.

    A short panel only waits for its pivots, so the last one is wide enough to have products to
    do meanwhile. Its update is held to a seventh of the matrix.
    """
    last = max(panel, min(MAX_LAST_PANEL, size * 3 // 8))
    corners = range(0, size - last + panel, panel)
    return dict.fromkeys(corners, panel) | {corners[-1]: size - corners[-1]}


class Plan:
    """Launches of our kernels. On a config with panels, GEMMs come before each but the first."""

    def __init__(
        self,
        kernels: Kernels,
        batch: int,
        n: int,
        ladder: Ladder,
        config: Config | None = None,
        back_ends: Mapping[str, UpdateBackEnd] = UPDATE_BACK_ENDS,
    ) -> None:
        self.kernels = kernels
        self.workspace: Workspace | None = None
        self.nbytes = 0
        bottom = Attempt.HIGHEST if ladder.precision == "highest" else Attempt.HIGH
        job = Job(
            batch=batch,
            n=n,
            base_attempt=bottom,
            first_attempt=bottom,
            last_attempt=ladder.last_attempt,
            guards_residual=ladder.guards_residual,
        )
        self.steps: list[Step] = [job]
        if n > MAX_SMALL_ORDER:
            config = config or choose_config(kernels.card, batch, n, ladder.precision)
            if config.solo_warps:
                self.steps = [job.replace(solo_warps=min(config.solo_warps, step_count(n) + 1))]
            else:
                self.steps = self._tile_steps(job, config, ladder, back_ends)

    def _tile_steps(
        self, job: Job, config: Config, ladder: Ladder, back_ends: Mapping[str, UpdateBackEnd]
    ) -> list[Step]:
        kernels, batch, bottom = self.kernels, job.batch, job.base_attempt
        self.workspace = workspace = Workspace(batch, job.n, config.polls_data, kernels.device)
        self.nbytes = workspace.nbytes
        whole = job.replace(
            end_column=workspace.tiles,
            group=min(max(1, config.group_rows // workspace.tiles), batch),
            polls_data=config.polls_data,
            prefetch=config.prefetch,
            blocks=min(kernels.card.multiprocessors, workspace.tasks),
            control_words=workspace.control.numel(),
            control=workspace.control.data_ptr(),
            history=workspace.history.data_ptr(),
            mail=workspace.mail.data_ptr(),
        )
        first = whole.replace(last_attempt=bottom)
        if config.paired and bottom == Attempt.HIGH:
            first = first.replace(paired=True, blocks=min(2 * whole.blocks, workspace.tasks))
        if 0 < config.panel < workspace.tiles * TILE:
            coarse = ladder.precision == "medium" and kernels.card.capability >= (8, 9)
            back_end = back_ends["cublas" if coarse else config.update]
            steps = self._panel_steps(first, workspace, config.panel, back_end, coarse)
        elif first.paired:
            steps = [first]
        else:
            return [whole]
        # The higher attempts are one launch over whole matrices, which ends at once if none faulted.
        if ladder.last_attempt > bottom:
            steps.append(whole.replace(first_attempt=bottom + 1))
        return steps

    def _panel_steps(
        self, whole: Job, workspace: Workspace, panel: int, back_end: UpdateBackEnd, coarse: bool
    ) -> list[Step]:
        size = workspace.tiles * TILE
        parts = 1 if whole.base_attempt == Attempt.HIGH else 2
        history = workspace.coarse() if coarse else workspace.halves(parts)
        widths = panel_widths(size, panel)
        entries = max((size - corner) * width for corner, width in widths.items() if corner)
        updates = torch.empty(whole.batch * entries, dtype=torch.float32, device=history.device)
        self.nbytes += updates.nbytes

        steps: list[Step] = []
        for corner, width in widths.items():
            if corner:
                update = updates[: whole.batch * (size - corner) * width].view(
                    -1, size - corner, width
                )
                # A wide panel takes several GEMMs, which leave out most of its upper triangle.
                for left in range(0, width, panel):
                    rows = history[:, corner + left - TILE :, : corner * parts]
                    target = update[:, left:, left : left + panel]
                    steps.append(functools.partial(back_end, rows, corner, target))
            steps.append(
                whole.replace(
                    first_column=corner // TILE,
                    end_column=(corner + width) // TILE,
                    update=updates.data_ptr() if corner else None,
                    fp8_history=history.data_ptr() if coarse else None,
                )
            )
        return steps

    def enqueue(
        self, source: torch.Tensor, target: torch.Tensor, info: int = 0, queue: int = 0
    ) -> None:
        """Starts every step. The control words must be zero, as a new plan's are."""
        for step in self.steps:
            if isinstance(step, Job):
                self.kernels.launch(step, source.data_ptr(), target.data_ptr(), info, queue)
            else:
                step()


# ======== leaderboard/replay.py
# Running one plan again and again, with as little work on the host as can be.


class SingleLaunch:
    """A plan of one launch. Calls take turns with two sets of control words, and each launch
    zeroes the set that the next one uses."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self.plan = plan
        self.jobs = (job, job)
        if plan.workspace:
            self.other_control = torch.zeros_like(plan.workspace.control)
            other = self.other_control.data_ptr()
            self.jobs = (
                job.replace(next_control=other),
                job.replace(control=other, next_control=job.control),
            )

    def __call__(self, source: int, target: int) -> None:
        now, later = self.jobs
        self.plan.kernels.launch(now, source, target)
        self.jobs = later, now


class GraphReplay:
    """A plan of many steps as one CUDA graph; see cuda/graph.cuh."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        library, check = plan.kernels.library, plan.kernels.check
        self.operands = torch.empty(2, dtype=torch.int64, device=plan.kernels.device)
        self.children: list[torch.cuda.CUDAGraph] = []  # they own the GEMMs' scratch memory
        self.chain = ctypes.c_void_p()
        check(library.potrf_chain_create(ctypes.byref(self.chain)))
        weakref.finalize(self, library.potrf_chain_destroy, self.chain)

        for step in plan.steps:
            if isinstance(step, Job):
                self.job = step.replace(replayed=self.operands.data_ptr())
                check(library.potrf_chain_add_job(self.chain, ctypes.byref(self.job)))
                continue
            step()  # compiles and loads what it needs, which a capture may not do
            child = torch.cuda.CUDAGraph(keep_graph=True)
            with torch.cuda.graph(child, pool=self.children[0].pool() if self.children else None):
                step()
            self.children.append(child)
            check(
                library.potrf_chain_add_graph(self.chain, ctypes.c_void_p(child.raw_cuda_graph()))
            )
        check(library.potrf_chain_finish(self.chain))

    def __call__(self, source: int, target: int) -> None:
        kernels = self.plan.kernels
        addresses = ctypes.c_void_p(source), ctypes.c_void_p(target)
        kernels.check(
            kernels.library.potrf_chain_replay(self.chain, ctypes.byref(self.job), *addresses)
        )


Runner = SingleLaunch | GraphReplay


def make_runner(plan: Plan) -> Runner:
    first = plan.steps[0]
    if len(plan.steps) == 1 and isinstance(first, Job) and not first.paired:
        return SingleLaunch(plan, first)
    return GraphReplay(plan)


# ======== leaderboard/entry.py
# The leaderboard's entry point.

# The check allows a residual in proportion to n. From this order on, one FP16 product keeps it.
MIN_HIGH_ORDER = 512

# Plans hold workspaces, never results. The newest is kept even if it alone is over the bytes.
MAX_PLANS = 16
MAX_PLAN_BYTES = 2 << 30

runners: dict[tuple[torch.Size, int], Runner] = {}
runners_lock = threading.Lock()


def entry_ladder(n: int) -> Ladder:
    return Ladder("high" if n >= MIN_HIGH_ORDER else "highest", Attempt.ABANDONED, True)


def check_entry_input(data: torch.Tensor) -> None:
    if data.dim() != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"custom_kernel takes batch x n x n matrices, not {tuple(data.shape)}")
    if data.dtype != torch.float32 or not data.is_cuda:
        raise ValueError(f"custom_kernel takes float32 on a GPU, not {data.dtype} on {data.device}")


def drop_oldest_runners(spare_bytes: int) -> None:
    while runners and (
        len(runners) >= MAX_PLANS
        or spare_bytes + sum(runner.plan.nbytes for runner in runners.values()) > MAX_PLAN_BYTES
    ):
        del runners[next(iter(runners))]


def add_runner(data: torch.Tensor) -> Runner:
    batch, n, _ = data.shape
    drop_oldest_runners(data.nbytes if n > TILE else 0)
    plan = Plan(gpu_kernels(CUDA_SOURCE, data.get_device()), batch, n, entry_ladder(n))
    runner = runners[data.shape, data.get_device()] = make_runner(plan)
    return runner


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN.
    """
    device = data.get_device()
    runner = runners.get((data.shape, device))
    if runner is None or data.dtype != torch.float32:
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
    if device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return custom_kernel(data)
    data = data.contiguous()
    factor = torch.empty_like(data)
    with runners_lock:
        (runner or add_runner(data))(data.data_ptr(), factor.data_ptr())
    return factor


def build_now(as_script: bool) -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if torch.cuda.is_available():
            gpu_kernels(CUDA_SOURCE, torch.cuda.current_device())
        elif as_script:
            raise BuildError(NO_GPU)
    except BuildError as error:
        raise (SystemExit if as_script else ImportError)(f"potrf: {error}") from None


build_now(as_script=__name__ == "__main__")
