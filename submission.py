#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
# potrf bundle, sha256 of what follows: 89c26573816fb4ee7323255604b4fc06
"""potrf: batched FP32 Cholesky factorization. `custom_kernel`, near the end, is the entry point.

Written by tools/bundle.py from the files that the section headings name. Edit those, and run
`make submission`.
"""

import contextlib
import ctypes
import dataclasses
import enum
import fcntl
import functools
import hashlib
import itertools
import math
import os
import re
import secrets
import shutil
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from cuda import pathfinder
from cuda.bindings import nvrtc

# ======== potrf/cuda/

SOURCES = {}

SOURCES["arch/base.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/base.cuh"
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
"""
)

SOURCES["arch/setmaxnreg.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/setmaxnreg.cuh"
// A warpgroup gives up registers, or takes those that others have given up. On other cards than
// Hopper and the B200, all warps keep the same number.
#pragma once

#include "arch/base.cuh"

#if __CUDA_ARCH__ >= 900 && \
    (defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FEAT_SM100_ALL))
#define SETMAXNREG(way, count) asm volatile("setmaxnreg." way ".sync.aligned.u32 %0;" ::"n"(count))
#else
#define SETMAXNREG(way, count)
#endif

namespace potrf {

template <int kRegisters>
DEVICE void setmaxnreg_dec() {
  SETMAXNREG("dec", kRegisters);
}

template <int kRegisters>
DEVICE void setmaxnreg_inc() {
  SETMAXNREG("inc", kRegisters);
}

}  // namespace potrf
"""
)

SOURCES["arch/mbarrier.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/mbarrier.cuh"
// Barriers in shared memory, which count the warps that arrive and not those that wait.
//
// A phase ends when all its warps have arrived, and the next then begins. Whole warps make the
// calls, but for the first.
#pragma once

#include "arch/base.cuh"

namespace potrf {

using Mbarrier = uint64_t;

// The block must meet before any other call.
DEVICE void mbarrier_init(Mbarrier& barrier, int warps) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(32 * warps)
               : "memory");
}

// Each lane arrives for itself: compute-sanitizer does not see that one could speak for the rest.
DEVICE void mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define MBARRIER_WAIT "mbarrier.try_wait.parity.shared.b64"  // which sleeps meanwhile
#else
#define MBARRIER_WAIT "mbarrier.test_wait.parity.shared.b64"
#endif

// For the end of a phase of this parity, which must be the present one or the one before. Without
// the vote, ptxas moves the loop to the kernel's end, where it misses the instruction cache.
DEVICE void mbarrier_wait(Mbarrier& barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: " MBARRIER_WAIT
      " p, [%0], %1; vote.sync.all.pred p, p, -1; @!p bra again;}" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

// For the first phase. With the parity in a register, the per-block kernel would spill.
DEVICE void mbarrier_wait(Mbarrier& barrier) {
  asm volatile("{.reg .pred p; again: " MBARRIER_WAIT
               " p, [%0], 0; @!p bra again;}" ::"r"(shared_address(&barrier))
               : "memory");
}

}  // namespace potrf
"""
)

SOURCES["arch/cp_async.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/cp_async.cuh"
// Asynchronous copies from global to shared memory.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

DEVICE void cp_async_16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

DEVICE void cp_async_4(float* to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

// One number, which should be the first to leave L2.
//
// Masking the address changes nothing. Without it ptxas may move a part of the address to a uniform
// register, and with a cache hint that makes an illegal instruction.
DEVICE void cp_async_once(float* to, const float* from) {
  uint32_t address;
  asm("and.b32 %0, %1, -4;" : "=r"(address) : "r"(shared_address(to)));
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 4, %2;" ::"r"(address),
               "l"(from), "l"(policy)
               : "memory");
}

// The thread arrives once its copies so far have landed. That orders none of its other accesses.
// compute-sanitizer takes the form without `noinc` for an arrival too, which it is not.
DEVICE void cp_async_mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace potrf
"""
)

SOURCES["arch/math.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/math.cuh"
// Approximate functions, conversions to and from FP16, and arithmetic on its pairs.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// Good to about one unit in the last place. Both flush subnormal numbers to zero.
DEVICE float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float rsqrt_approx(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Rounded toward zero.
DEVICE float fma_rz(float x, float y, float z) { return __fmaf_rz(x, y, z); }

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

DEVICE uint32_t mul_f16x2(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

}  // namespace potrf
"""
)

SOURCES["core/scalars.cuh"] = (
    r"""#line 1 "potrf/cuda/core/scalars.cuh"
// Constants and helpers for single numbers and short runs of them.
#pragma once

#include "arch/math.cuh"

#ifndef POTRF_REAL
#define POTRF_REAL float
#endif

namespace potrf {

// The scalar of the matrices that a kernel is compiled for. core/doubles.cuh has the overloads of
// this file's functions.
using Real = POTRF_REAL;

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;
constexpr Real kEpsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
constexpr int kPerChunk = 16 / sizeof(Real);  // a chunk is what one access can move

DEVICE float not_a_number() { return __uint_as_float(0x7fffffffu); }

// The same value, which the compiler must now make and keep, and cannot put off until it is used.
template <class Value>
DEVICE Value pinned(Value x) {
  return __shfl_sync(kAllLanes, x, threadIdx.x % 32);
}

template <class Value>
DEVICE Value* pinned(Value* pointer) {
  return reinterpret_cast<Value*>(pinned(uintptr_t(pointer)));
}

// One Newton step takes the estimate to within a rounding error.
DEVICE float rsqrt_refined(float x) {
  const float estimate = rsqrt_approx(x);
  return fmaf(fmaf(-(x * estimate), estimate, 1.0f), 0.5f * estimate, estimate);
}

// A pivot's square root, in a form that is quick to divide by. It has no branch, and a quotient
// that the scalar can hold exactly comes out exactly. A pivot that is not positive and finite makes
// every quotient NaN.
template <class Scalar>
struct Root;

template <>
struct Root<float> {
  float root, reciprocal;  // the latter is an estimate

  DEVICE static Root of(float pivot) {
    const float reciprocal = rsqrtf(pivot), root = pivot * reciprocal;
    return {fmaf(fmaf(-root, root, pivot), 0.5f * reciprocal, root), reciprocal};
  }

  DEVICE Root in_lane(int lane) const {
    return {__shfl_sync(kAllLanes, root, lane), __shfl_sync(kAllLanes, reciprocal, lane)};
  }

  DEVICE float divide(float x) const {
    const float quotient = x * reciprocal;
    return fmaf(fmaf(-quotient, root, x), reciprocal, quotient);
  }
};

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE float4 chunk_of(const float* x) { return {x[0], x[1], x[2], x[3]}; }

DEVICE void read_chunk(float* x, const float* aligned) {
  unpack(x, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void read_four(float* four, const float* aligned) { read_chunk(four, aligned); }

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }

}  // namespace potrf
"""
)

SOURCES["core/reg_tile.cuh"] = (
    r"""#line 1 "potrf/cuda/core/reg_tile.cuh"
// Register tiles: 16 x 16 numbers spread over a warp.
//
// Layout. Lane 4 g + q holds the 2 x 4 patch at row 2 g, column 4 q. The tensor cores number rows
// and columns otherwise, but a product does not mind as long as both operands agree. This order
// makes a lane's share of a row one 16-byte access, and lets one fragment serve on either side.
//
//     column   0..3   4..7   8..11  12..15
//     row 0, 1  lane 0    1      2      3
//     row 2, 3       4    5      6      7
//     ...
//     row 14, 15    28   29     30     31
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr int kRegTile = 16;

// A lane, and where its patch starts.
struct Lane {
  int index;

  DEVICE int row() const { return index / 4 * 2; }
  DEVICE int column() const { return index % 4 * 4; }
};

// A thread, by its warp and its lane.
struct ThreadCoord {
  int warp;
  Lane lane;

  // The shuffle shows the compiler that `warp` is the same in every lane.
  DEVICE static ThreadCoord own() {
    const int thread = reread_thread_index();
    return {__shfl_sync(kAllLanes, thread / 32, 0), {thread % 32}};
  }

  DEVICE int thread() const { return 32 * warp + lane.index; }
  DEVICE int warp_tile_top() const { return warp * kRegTile; }
};

template <class Scalar>
DEVICE Scalar sum_across(Scalar x, Lane lane, int first_distance, int end_distance) {
#pragma unroll
  for (int distance = first_distance; distance < end_distance; distance *= 2)
    x += __shfl_sync(kAllLanes, x, lane.index ^ distance);
  return x;
}

struct RegTile {
  Real at[2][4];
};

DEVICE RegTile operator+(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] += b.at[i / 4][i % 4];
  return a;
}

DEVICE RegTile operator-(RegTile a, const RegTile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] -= b.at[i / 4][i % 4];
  return a;
}

DEVICE RegTile operator*(RegTile a, Real factor) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a.at[i / 4][i % 4] *= factor;
  return a;
}

// The largest magnitude in this lane's patches.
template <int kCount>
DEVICE Real largest_in(const RegTile (&tiles)[kCount]) {
  Real largest = 0;
#pragma unroll
  for (int e = 0; e < 8 * kCount; ++e)
    largest = fmax(largest, fabs(tiles[e / 8].at[e / 4 % 2][e % 4]));
  return largest;
}

// Calls body(b) for kFirst <= b < end, with `end` rounded up to even: a branch for each b would
// stop their loads and products from overlapping. The spare call only turns junk into other junk.
template <int kFirst, int kEnd, class Body>
DEVICE void for_reg_tiles(int end, Body body) {
  if (kEnd <= 2 || end > kEnd - 2) {
#pragma unroll
    for (int b = kFirst; b < kEnd; ++b) body(b);
  } else if constexpr (kEnd > 2) {
    for_reg_tiles<kFirst, kEnd - 2>(end, body);
  }
}

}  // namespace potrf
"""
)

SOURCES["core/view.cuh"] = (
    r"""#line 1 "potrf/cuda/core/view.cuh"
// Views: matrices in global memory with any strides, read and written a register tile at a time.
//
// A view may hold only a band of diagonals, such as a triangle. Entries outside its band or its
// edges are never touched, and are read as zeros.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

constexpr int kUnbounded = 0x7fffffff;

// The entries (r, c) with lowest <= c - r <= highest.
struct Band {
  int lowest, highest;

  DEVICE static Band whole() { return {-kUnbounded, kUnbounded}; }

  // Whether it has any entry of the square of this side at (top, left).
  DEVICE bool meets(int top, int left, int side) const {
    return left - top + side > lowest && left - top - side < highest;
  }
};

// The columns [begin, end).
struct Span {
  int begin, end;

  DEVICE bool holds(int first, int count = 1) const {
    return begin <= first && first + count <= end;
  }
  DEVICE Span from(int origin) const { return {begin - origin, end - origin}; }
};

struct alignas(2 * sizeof(Real)) Pair {
  Real x, y;
};

struct View {
  Real* data;
  int64_t down, across;  // the strides, in entries
  int rows, columns;
  Band band;

  DEVICE Real& at(int r, int c) const { return data[r * down + c * across]; }

  DEVICE Span span(int r) const {
    const int end = r + min(band.highest, columns - 1 - r) + 1;
    return {r + max(band.lowest, -r), r < rows ? end : 0};
  }

  DEVICE View within(Band other) const { return {data, down, across, rows, columns, other}; }

  DEVICE View transposed() const {
    return {data, across, down, columns, rows, {-band.highest, -band.lowest}};
  }

  // With its rows and its columns in the opposite order, which makes an upper triangle a lower one.
  // It must be square, or have no band.
  DEVICE View reversed() const {
    return {&at(rows - 1, columns - 1),   -down, -across, rows, columns,
            {-band.highest, -band.lowest}};
  }

  // Whether a patch is two runs of whole chunks, or four pairs.
  DEVICE bool has_aligned_rows() const {
    return across == 1 && (uintptr_t(data) | down * sizeof(Real)) % 16 == 0;
  }
  DEVICE bool has_aligned_columns() const {
    return down == 1 && (uintptr_t(data) | across * sizeof(Real)) % sizeof(Pair) == 0;
  }
};

// One side of a product: a tile's rows of a view, from row `top` on.
struct Operand {
  View view;
  int top;
};

// Of a matrix of order n, whose rows or columns are stored `pitch` apart.
DEVICE View lower_triangle(const Real* matrix, int n, int64_t pitch, bool by_columns) {
  const int64_t down = by_columns ? 1 : pitch, across = by_columns ? pitch : 1;
  return {const_cast<Real*>(matrix), down, across, n, n, {-kUnbounded, 0}};
}

// Register tiles side by side, whose loads may be in flight. Nothing waits until one is read.
template <int kCount>
struct Fetched {
  Real raw[kCount][8];
  bool by_columns;

  DEVICE RegTile operator[](int b) const {
    RegTile tile;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = by_columns ? raw[b][e % 4 * 2 + e / 4] : raw[b][e];
    return tile;
  }
};

// The same, for a run so long that an edge should slow only the register tiles that it crosses.
template <int kCount>
struct FetchedRun {
  Fetched<1> tiles[kCount];

  DEVICE RegTile operator[](int b) const { return tiles[b][0]; }

  DEVICE void arrange(RegTile (&warp_tile)[kCount]) const {
#pragma unroll
    for (int b = 0; b < kCount; ++b) warp_tile[b] = tiles[b][0];
  }
};

// A warp's 16 rows of a view. Its methods name a register tile by its first column, counted from
// `left`.
struct WarpTileView {
  Real* patch;
  int64_t down, across;
  Span own[2];  // the lane's rows, counted from its patch
  Span whole;   // where all 16 rows are there, and aligned
  bool by_columns;

  DEVICE WarpTileView(const View& view, int top, int left, Lane lane)
      : down(view.down), across(view.across), by_columns(view.has_aligned_columns()) {
    const int r = top + lane.row(), c = left + lane.column(), last = top + kRegTile - 1;
    patch = &view.at(r, c);
    own[0] = view.span(r).from(c), own[1] = view.span(r + 1).from(c);
    const bool has_any = last < view.rows && (by_columns || view.has_aligned_rows());
    whole = Span{view.span(last).begin, has_any ? view.span(top).end : 0}.from(left);
  }

  // Calls visit(b, i, place) for column i of the lane's patch in each of kCount register tiles,
  // with the place of its upper entry.
  template <int kCount = 1, class Visit>
  DEVICE void for_columns(int column, Visit visit) const {
    Real* place = patch + column * across;
#pragma unroll
    for (int e = 0; e < 4 * kCount; ++e) {
      visit(e / 4, e % 4, place);
      place += e % 4 < 3 ? across : across * (kRegTile - 3);
    }
  }

  template <int kCount>
  DEVICE Fetched<kCount> fetch(int column) const {
    const bool is_whole = whole.holds(column, kCount * kRegTile);
    Fetched<kCount> fetched{{}, is_whole && by_columns};
    auto& raw = fetched.raw;
    if (!is_whole) {
      for_columns<kCount>(column, [&](int b, int i, const Real* from) {
        if (own[0].holds(column + b * kRegTile + i)) raw[b][i] = from[0];
        if (own[1].holds(column + b * kRegTile + i)) raw[b][4 + i] = from[down];
      });
    } else if (by_columns) {
      for_columns<kCount>(column, [&](int b, int i, const Real* from) {
        const Pair pair = *reinterpret_cast<const Pair*>(from);
        raw[b][2 * i] = pair.x, raw[b][2 * i + 1] = pair.y;
      });
    } else {
#pragma unroll
      for (int e = 0; e < 2 * kCount; ++e)
        read_four(raw[e / 2] + e % 2 * 4, patch + e % 2 * down + column + e / 2 * kRegTile);
    }
    return fetched;
  }

  template <int kCount>
  DEVICE FetchedRun<kCount> fetch_run() const {
    FetchedRun<kCount> run;
#pragma unroll
    for (int b = 0; b < kCount; ++b) run.tiles[b] = fetch<1>(b * kRegTile);
    return run;
  }

  DEVICE void store(const RegTile& tile, int column) const {
    const Real *x = tile.at[0], *y = tile.at[1];
    if (!whole.holds(column, kRegTile)) {
      for_columns(column, [&](int, int i, Real* to) {
        if (own[0].holds(column + i)) to[0] = x[i];
        if (own[1].holds(column + i)) to[down] = y[i];
      });
    } else if (by_columns) {
      for_columns(column,
                  [&](int, int i, Real* to) { *reinterpret_cast<Pair*>(to) = {x[i], y[i]}; });
    } else {
      write_four(patch + column, {x[0], x[1], x[2], x[3]});
      write_four(patch + down + column, {y[0], y[1], y[2], y[3]});
    }
  }

  template <int kCount>
  DEVICE void store_run(const RegTile (&run)[kCount]) const {
#pragma unroll
    for (int b = 0; b < kCount; ++b) store(run[b], b * kRegTile);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/attempt.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/attempt.cuh"
// What every kernel that factors in float32 is given: its matrices, and the attempts it may make.
#pragma once

#include "core/view.cuh"

namespace potrf {

// A matrix that faults in one attempt is factored again in the next.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard fails
  kHighest,    // three FP16 products; faults on a pivot that is not clear of zero
  kPlain,      // FP32 arithmetic alone; faults on a pivot that is under least_pivot
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// How a caller treats a matrix that is nearly singular.
struct Margins {
  float min_pivot;  // for kHighest, which scales each diagonal entry to between 2^22 and 2^24
  float shift;      // the part of itself that kPlain adds to each diagonal entry
};

// For kPlain: a unit in the last place of A's diagonal entry, less a little for the rounding of
// the pivot's root. A smaller pivot may be nothing but rounding errors, as a repeated row's is.
DEVICE float least_pivot(float entry) {
  return __uint_as_float(__float_as_uint(entry) & 0x7f800000u) * 0x1.ffffp-24f;
}

DEVICE double least_pivot(double) { return 0; }

enum Layout : int {
  kInputIsByColumns = 1,
  kOutputIsByColumns = 2,
  kOutputHoldsPackedL = 4  // only in the tile kernel; see tiled/packed_l.cuh
};

// A matrix and its factor, which may be the first of a batch. Only A's lower triangle is used.
struct Matrix {
  const Real* input;
  Real* output;
  int n;
  int layout;
  float jitter;  // every attempt factors A + jitter I

  DEVICE bool has(Layout bit) const { return layout & bit; }

  // The order of the square in which the factor is stored.
  DEVICE int pitch() const { return has(kOutputHoldsPackedL) ? (n + kRegTile - 1) & -kRegTile : n; }

  DEVICE Matrix operator[](int64_t index) const {
    return {input + index * n * n, output + index * pitch() * pitch(), n, layout, jitter};
  }

  DEVICE const Real& a(int r, int c) const {
    return has(kInputIsByColumns) ? input[int64_t(c) * n + r] : input[int64_t(r) * n + c];
  }
  DEVICE Real& l(int r, int c) const {
    return has(kOutputIsByColumns) ? output[int64_t(c) * pitch() + r] : output[int64_t(r) * n + c];
  }
  DEVICE Real diagonal(int i) const { return a(i, i) + jitter; }

  // A diagonal entry of A as kPlain takes it.
  DEVICE Real shifted(Real entry, Real shift) const { return fma(shift, entry, entry) + jitter; }

  DEVICE View a_view() const { return lower_triangle(input, n, n, has(kInputIsByColumns)); }
  DEVICE View l_view() const { return lower_triangle(output, n, pitch(), has(kOutputIsByColumns)); }

  // Whether every row, as it is stored, starts on a 16-byte boundary.
  DEVICE bool has_aligned_rows() const {
    return (uintptr_t(input) | uintptr_t(output) | n * sizeof(Real)) % 16 == 0;
  }
};

// For a register tile on the diagonal.
DEVICE void jitter_diagonal(RegTile& tile, Real jitter, Lane lane) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    if (lane.row() + e / 4 == lane.column() + e % 4) tile.at[e / 4][e % 4] += jitter;
}

}  // namespace potrf
"""
)

SOURCES["arch/sync.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/sync.cuh"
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
"""
)

SOURCES["arch/mma.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/mma.cuh"
// The tensor cores, as one warp drives them on any card.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// c += a b for a 16 x 16 FP16 matrix a and a 16 x 8 one b, spread over the warp.
DEVICE void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The same with sums in FP16, where c0 and c1 are one word, and c2 and c3 another.
DEVICE void mma_m16n8k16_f16(uint32_t& upper, uint32_t& lower, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
      "{%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(upper), "+r"(lower)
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

}  // namespace potrf
"""
)

SOURCES["core/fragment.cuh"] = (
    r"""#line 1 "potrf/cuda/core/fragment.cuh"
// Register tiles in FP16, and their form in memory.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// A register tile in FP16: x and y are the patch's first row, z and w its second.
using Fragment = uint4;

// A register tile as a sum of FP16 parts: the rounded value, then what the rounding lost.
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

// widen(round_to_halves(b)), with each pair swapped, so that the compiler keeps no earlier
// fragment for it.
DEVICE RegTile rounded(RegTile b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float* const two = &b.at[i / 2][i % 2 * 2];
    const float2 pair = cvt_f32x2(cvt_f16x2(two[1], two[0]));
    two[1] = pair.x, two[0] = pair.y;
  }
  return b;
}

template <int kParts>
DEVICE SplitFragment<kParts> split(const RegTile& b) {
  SplitFragment<kParts> result;
  result.part[0] = round_to_halves(b);
  if constexpr (kParts == 2) result.part[1] = round_to_halves(b - widen(result.part[0]));
  return result;
}

// One register tile's worth of shared or global memory: two parts of 16 bytes for each lane.
struct SharedFragment {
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
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      read_four(tile.at[h], reinterpret_cast<const float*>(&part[h][lane.index]));
    return tile;
  }

  DEVICE void write_tile(const RegTile& tile, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* x = tile.at[h];
      write_four(reinterpret_cast<float*>(&part[h][lane.index]), {x[0], x[1], x[2], x[3]});
    }
  }

  // The same in the order of the tensor cores' sums, which spares moving them between registers.
  DEVICE RegTile read_sums(Lane lane) const {
    const RegTile sums = read_tile(lane);
    const auto& [even, odd] = sums.at;
    return {{{even[0], odd[0], even[1], odd[1]}, {even[2], odd[2], even[3], odd[3]}}};
  }

  DEVICE void write_sums(const RegTile& tile, Lane lane) {
    const auto& [upper, lower] = tile.at;
    write_tile(
        {{{upper[0], upper[2], lower[0], lower[2]}, {upper[1], upper[3], lower[1], lower[3]}}},
        lane);
  }

  // The shared fragment as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};

}  // namespace potrf
"""
)

SOURCES["core/product.cuh"] = (
    r"""#line 1 "potrf/cuda/core/product.cuh"
// Products of register tiles on the tensor cores, at each precision.
#pragma once

#include "arch/mma.cuh"
#include "core/fragment.cuh"

namespace potrf {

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

}  // namespace potrf
"""
)

SOURCES["core/pivot.cuh"] = (
    r"""#line 1 "potrf/cuda/core/pivot.cuh"
// POTRF of one register tile on the diagonal.
//
// Layout. One warp factors, a row to a lane, and the spare 16 lanes carry the identity through the
// same steps. It leaves a *pivot fragment*, which is all that a solve needs, and a *companion*.
//
// At `high` the pivot fragment is the inverse of the tile's factor, and the companion has the
// factor's columns.
//
// At `highest` the factor is M S, where M is unit lower triangular and S is diagonal. Row k of the
// pivot fragment holds pivot k and then column k of M, for FP32 substitution. The companion is M's
// inverse, times kMoved and without its diagonal. A product with that is far cheaper, but
// multiplies its own rounding errors by M's condition number. So its first word is zero only if
// that is small.
//
// Waiting. Every other pivot of the matrix waits for these, so latency is all that counts here.
#pragma once

#include "core/product.cuh"

namespace potrf {

// The most that a row of M, or a column of its inverse, may add up to beside the diagonal.
constexpr float kMaxMultipliers = 3.0f;
// Entries of A are under 2^24. This factor moves from them to M's inverse, so that both suit FP16.
constexpr float kMoved = 512.0f;

// Warps take turns at this, as they do at the pivots.
struct PivotScratch {
  float rows[kRegTile][kRegTile + 4];
  float pairs[kRegTile / 2][2 * 32];  // each lane's entries in two columns
};

// A lane's absolute sums: of its whole row, and of the part left of its pivot.
struct RowSums {
  float running = 0.0f, own = 0.0f;

  // Returns what the lane keeps of this column.
  DEVICE float add(float entry, bool is_pivot, float pivot) {
    if (is_pivot) own = running;
    running += fabsf(entry);
    return is_pivot ? pivot : entry;
  }
};

// The factorization of one tile by one warp.
template <class Precision>
struct PivotTile {
  Lane lane;
  SharedFragment& shared_fragment;
  SharedFragment& companion;

  // Fills the pivot fragment.
  DEVICE void factor(const RegTile& tile, PivotScratch& scratch) const {
    const int r = lane.index % kRegTile;
    const bool spare = lane.index >= kRegTile;
    const auto& [upper, lower] = tile.at;
    if (lane.column() == 0)
      write_four(&scratch.pairs[0][2 * lane.row()], {upper[0], upper[1], lower[0], lower[1]});
    write_four(&scratch.rows[lane.row()][lane.column()], {upper[0], upper[1], upper[2], upper[3]});
    write_four(&scratch.rows[lane.row() + 1][lane.column()],
               {lower[0], lower[1], lower[2], lower[3]});
    __syncwarp();
    float a[kRegTile];
#pragma unroll
    for (int c = 0; c < kRegTile; ++c) a[c] = c != r ? 0.0f : kIsHigh<Precision> ? 1.0f : kMoved;
#pragma unroll
    for (int c = 0; c < kRegTile; c += 4)
      if (!spare) read_four(&a[c], &scratch.rows[r][c]);

    RowSums sums;
    SharedFragment& results = spare == kIsHigh<Precision> ? shared_fragment : companion;
#pragma unroll
    for (int k = 0; k < kRegTile; k += 2) {
      float pair[kRegTile][2];
      // `highest` does more with the pivots before it needs the rest of their columns,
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
      eliminate_pair(a, pair, k, sums);
    }
    results.row(kRegTile - 2)[r] = a[kRegTile - 2], results.row(kRegTile - 1)[r] = a[kRegTile - 1];
    if constexpr (!kIsHigh<Precision>) {
      const float limit = spare ? (kMaxMultipliers + 1) * kMoved : kMaxMultipliers;
      const bool is_unfit = __any_sync(kAllLanes, !((spare ? sums.running : sums.own) <= limit));
      if (spare) companion.row(r)[r] = is_unfit;
    }
    __syncwarp();
  }

  // Takes columns k and k + 1, which every lane has in `pair`, out of this lane's row `a`. The
  // second pivot is the pair's determinant over the first, so neither waits for the other.
  DEVICE void eliminate_pair(float (&a)[kRegTile], const float (&pair)[kRegTile][2], int k,
                             RowSums& sums) const {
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
      const float rest = fmaf(-a[k], ratio, a[k + 1]), second = rest * (pivot * over_determinant);
#pragma unroll
      for (int j = k + 2; j < kRegTile; ++j)
        a[j] = fmaf(-second, fmaf(-pair[j][0], ratio, pair[j][1]), fmaf(-first, pair[j][0], a[j]));
      const bool spare = lane.index >= kRegTile;
      a[k] = sums.add(spare ? a[k] : first, lane.index == k, pivot);
      a[k + 1] = sums.add(spare ? rest : second, lane.index == k + 1, determinant * reciprocal);
    }
  }

  // At `highest`, for this lane's row. NaN and infinity fail.
  DEVICE bool has_pivot_over(float floor) const {
    const int r = lane.index % kRegTile;
    return shared_fragment.row(r)[r] > floor && shared_fragment.row(r)[r] <= kMaxFloat;
  }

  // The factor that was found, with zeros above the diagonal.
  DEVICE RegTile result() const {
    RegTile factor;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float* column = (kIsHigh<Precision> ? companion : shared_fragment).row(c);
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

}  // namespace potrf
"""
)

SOURCES["core/trsm.cuh"] = (
    r"""#line 1 "potrf/cuda/core/trsm.cuh"
// TRSM of one register tile against a pivot fragment; see core/pivot.cuh.
#pragma once

#include "core/product.cuh"

namespace potrf {

// A left operand in two parts, in the tensor cores' order of registers.
struct SplitA {
  uint4 high, low;

  DEVICE SplitA(const SharedFragment& from, Lane lane)
      : high(from.part[0][lane.index]), low(from.part[1][lane.index]) {}

  DEVICE void store(SharedFragment& to, Lane lane) const { to.write<2>({high, low}, lane); }

  DEVICE explicit SplitA(const RegTile& a) {
    const auto [h, l] = split<2>(a).part;
    high = {h.x, h.z, h.y, h.w}, low = {l.x, l.z, l.y, l.w};
  }

  // a b^T. Tensor cores truncate as they add, so `highest` has both small terms go first. `high`
  // has no time for a chain of three.
  template <class Precision>
  DEVICE RegTile times(const SplitFragment<2>& b) const {
    RegTile x{}, apart{};
    add_product(kIsHigh<Precision> ? apart : x, low, b.part[0]);
    add_product(x, high, b.part[!kIsHigh<Precision>]);
    add_product(x, high, b.part[kIsHigh<Precision>]);
    return kIsHigh<Precision> ? x + apart : x;
  }
};

// Solves X L^T = tile for the L of a pivot fragment at `highest`.
// The four lanes of a row take turns: each finishes its four columns and passes them on.
// A copy in each caller would make the tile kernel outgrow the instruction cache. With kRolled the
// turns share their code too, which is slower unless that cache is too small.
template <bool kRolled>
OUT_OF_LINE RegTile substitute_right_at(RegTile tile, uint32_t own_word, Lane lane) {
  SharedFragment& shared_fragment =
      shared_at<SharedFragment>(own_word - sizeof(uint4) * lane.index);
  const int first = lane.column();
  const auto read_row = [&](float* four, int top, int i) {
    read_four(four,
              shared_fragment.row(top) + first + (shared_fragment.row(i) - shared_fragment.row(0)));
  };
  float own[4][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) read_row(own[i], first, i);
  RegTile rest = tile, x;
#pragma unroll(kRolled ? 1 : 4)
  for (int turn = 0; turn < 4; ++turn) {
    const bool passes = kRolled || turn < 3;
    x = rest;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float multipliers[4];
      if (passes) read_row(multipliers, 4 * turn, i);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
#pragma unroll
        for (int j = i + 1; j < 4; ++j) x.at[h][j] = fmaf(-x.at[h][i], own[i][j], x.at[h][j]);
        if (!passes) continue;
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

// It passes the address of the lane's own word. The shared fragment's is the same in every task, so
// the compiler would keep each step's in a register all through the tile kernel.
template <bool kRolled = false>
DEVICE RegTile substitute_right(const RegTile& tile, SharedFragment& shared_fragment, Lane lane) {
  return substitute_right_at<kRolled>(tile, shared_address(&shared_fragment.part[0][lane.index]),
                                      lane);
}

}  // namespace potrf
"""
)

SOURCES["core/packed.cuh"] = (
    r"""#line 1 "potrf/cuda/core/packed.cuh"
// Solves against a pivot fragment, as it is or *packed*: with what each of many solves would work
// out from it done once.
//
// Layout. At `high` a packed fragment is the pivot fragment's inverse, split for the tensor cores.
//
// At `highest` it is the companion, split in the same way, if that is fit for use. Any other shared
// fragment stays as it is. The first word tells which: a zero, or a pivot. Four lanes whose patches
// lie above the companion's diagonal carry the inverse of S in their high parts:
//
//     lane  0   1   2   3*       * lane 4 q + 3 has entries 4 q to 4 q + 3, in FP32
//           4   5   6   7*
//           8   9  10  11*
//          12  13  14  15*
//          ...
#pragma once

#include "core/pivot.cuh"
#include "core/trsm.cuh"

namespace potrf {

DEVICE bool carries_scales(Lane lane) { return lane.index % 4 == 3 && lane.index < 16; }

// A lane's part of what a solve at `highest` works out from the pivots.
struct PivotInverse {
  Lane lane;
  SharedFragment& shared_fragment;
  SplitFragment<2> words;  // the companion
  float4 scales;           // the inverse of S, in this lane's columns
  bool is_unfit;

  DEVICE explicit PivotInverse(const PivotTile<Highest>& pivots)
      : lane(pivots.lane),
        shared_fragment(pivots.shared_fragment),
        words(split<2>(pivots.companion.read_tile(lane))),
        scales(scales_of(lane.index % 4)),
        is_unfit(pivots.companion.part[0][0].x) {}

  // Entries 4 q to 4 q + 3 of the inverse of S.
  DEVICE float4 scales_of(int q) const {
    const auto scale = [&](int i) {
      return rsqrt_refined((shared_fragment.row(4 * q) + 4 * q +
                            (shared_fragment.row(i) - shared_fragment.row(0)))[i]);
    };
    return {scale(0), scale(1), scale(2), scale(3)};
  }

  // The whole packed fragment, in shared memory. It needs no more roots than a solve does.
  DEVICE void pack_into(SharedFragment& to) const {
    if (is_unfit) return to.write(shared_fragment.read<2>(lane), lane);
    if (!carries_scales(lane)) to.part[0][lane.index] = words.part[0];
    to.part[1][lane.index] = words.part[1];
    if (lane.index < 4) reinterpret_cast<float4&>(to.part[0][lane.column() + 3]) = scales;
  }
};

// Solves X L^T = tile. Building one does the work that needs no pivots.
template <class Precision>
struct RightSolver {
  SplitA tile;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b) {}

  // One warp may build it for another, and pass it through shared memory.
  struct Stored {
    SharedFragment tile;
  };

  DEVICE RightSolver(const Stored& from, Lane lane) : tile(from.tile, lane) {}
  DEVICE void store(Stored& to, Lane lane) const { tile.store(to.tile, lane); }

  DEVICE RegTile solve(SharedFragment& packed, Lane lane) const {
    return tile.times<Precision>(packed.read<2>(lane));
  }
};

template <>
struct RightSolver<Highest> {
  RegTile tile;
  SplitA moved;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b), moved(b * (1 / kMoved)) {}

  struct Stored {
    SharedFragment tile, moved;
  };

  DEVICE RightSolver(const Stored& from, Lane lane)
      : tile(from.tile.read_tile(lane)), moved(from.moved, lane) {}

  DEVICE void store(Stored& to, Lane lane) const {
    to.tile.write_tile(tile, lane), moved.store(to.moved, lane);
  }

  // The inverse's diagonal of ones stays out of the product, and so stays exact.
  DEVICE RegTile times(const SplitFragment<2>& inverse, float4 scales) const {
    RegTile x = tile + moved.times<Highest>(inverse);
#pragma unroll
    for (float* row : x.at)
      row[0] *= scales.x, row[1] *= scales.y, row[2] *= scales.z, row[3] *= scales.w;
    return x;
  }

  template <bool kRolled = false>
  DEVICE RegTile solve(const PivotInverse& inverse) const {
    const RegTile x = times(inverse.words, inverse.scales);
    return inverse.is_unfit ? substitute_right<kRolled>(tile, inverse.shared_fragment, inverse.lane)
                            : x;
  }

  // Substitution goes on through a product with zero, so that no branch comes between the product
  // and the caller's next work, which can then overlap.
  template <bool kRolled = false>
  DEVICE RegTile solve(SharedFragment& packed, Lane lane) const {
    RightSolver rest = *this;
    SplitFragment<2> inverse = packed.read<2>(carries_scales(lane) ? Lane{1} : lane);
    float4 scales = reinterpret_cast<float4&>(packed.part[0][lane.column() + 3]);
    if (packed.part[0][0].x) {
      rest.tile = substitute_right<kRolled>(tile, packed, lane);
      rest.moved = SplitA(RegTile{}), inverse = {}, scales = {1.0f, 1.0f, 1.0f, 1.0f};
    }
    return rest.times(inverse, scales);
  }
};

}  // namespace potrf
"""
)

SOURCES["core/scaling.cuh"] = (
    r"""#line 1 "potrf/cuda/core/scaling.cuh"
// Scales, which fit a matrix to FP16 without changing its factor.
//
// Between loading and storing, row and column i of a matrix are multiplied by a scale taken from
// A's diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "core/product.cuh"

namespace potrf {

constexpr float kHighestRowNorm = 1 << Highest::kRowNormLog2;

DEVICE uint32_t hash_of(uint32_t index, uint32_t seed) {
  uint32_t hash = (index + 1) * 0x9e3779b1u ^ seed;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  return (hash ^ hash >> 13) * 0xc2b2ae35u;
}

// A hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index, uint32_t seed) {
  return 1.0f - (hash_of(index, seed) >> 9) * 0x1p-24f;
}

// `high` scrambles its roundings by a factor for each row, so that equal rows do not err alike.
template <class Precision>
DEVICE float row_scale(float diagonal, int row, uint32_t seed) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  const float power = __uint_as_float((190 + Precision::kRowNormLog2 - (exponent + 1) / 2) << 23);
  return kIsHigh<Precision> ? power * dither(row, seed) : power;
}

}  // namespace potrf
"""
)

SOURCES["factor/condition.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/condition.cuh"
// The condition estimate: whether a matrix is singular to working precision, though no pivot is
// tiny.
//
// A pivot's relative error is about eps times the squared norm of its row of L's inverse, when L's
// rows have norm 1. That can be huge while every pivot is fair. So `highest` solves L y = b for a
// few random b as it makes L, and looks at the size of each row of y. Only that size matters, so
// FP16 serves for y and for its products.
//
// Layout. The solve goes a step of 16 entries at a time. There are four right-hand sides, which the
// even rows of a register tile repeat. Its odd rows are unused.
#pragma once

#include "arch/sync.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"

namespace potrf {

constexpr int kSamples = 4;
// For a row's root mean square. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxGrowth = 400.0f;

// A lane's four entries of a right-hand side, or of a solution.
DEVICE uint2 halves_of(const RegTile& tile) {
  const Fragment both = round_to_halves(tile);
  return {both.x, both.y};
}

DEVICE RegTile widen(uint2 halves) { return widen(Fragment{halves.x, halves.y, 0, 0}); }

// sum + sides l^T
DEVICE RegTile plus_product(RegTile sum, uint2 sides, Fragment l) {
  add_product(sum, {sides.x, 0, sides.y, 0}, l);
  return sum;
}

// One step of each right-hand side, or of each solution.
struct alignas(16) Samples {
  static constexpr int kLanes = 4 * kSamples;

  uint2 of_lane[kLanes];

  DEVICE uint2 read(Lane lane) const { return of_lane[lane.index % kLanes]; }

  DEVICE void write(uint2 halves, Lane lane) {
    if (lane.index < kLanes) of_lane[lane.index] = halves;
  }

  // The same for another block, which polls.
  DEVICE void send(uint2 halves, Lane lane, bool is_wanted = true) {
    st_relaxed_if(is_wanted && lane.index < kLanes, of_lane + lane.index % kLanes, halves);
  }
};

// Sixteen rows of L y = b, from `top`. Each b is drawn with its row's norm over kHighestRowNorm as
// its deviation, which fits y to FP16.
struct EstimateStep {
  int top, n;
  Lane lane;
  float diagonal[4];  // A's scaled entries in the lane's columns, which are those norms' squares

  // `products` has their sums with the earlier steps of y. Returns whether some row of y is too
  // large. Even an inverse that is unfit for TRSM serves here.
  DEVICE bool solve(const RegTile& products, const PivotInverse& inverse, uint2& y) const {
    constexpr float kByteDeviation = 74.0f, kLimit = kMaxGrowth / kHighestRowNorm;
    const uint32_t random = hash_of(top + lane.index % Samples::kLanes, 0);
    const int real = n - top - lane.column();
    RegTile x{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float unit =
          diagonal[i] * rsqrt_approx(diagonal[i]) * (1 / (kByteDeviation * kHighestRowNorm));
      if (i < real) x.at[0][i] = ((random >> 8 * i & 0xff) - 127.5f) * unit - products.at[0][i];
    }
    const RegTile moved = plus_product({}, halves_of(x), inverse.words.part[0]);
    float scales[4];
    unpack(scales, inverse.scales);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      x.at[0][i] = fmaf(moved.at[0][i], 1 / kMoved, x.at[0][i]) * scales[i];
    y = halves_of(x);
    bool grows = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float squares = sum_across(x.at[0][i] * x.at[0][i], lane, 4, Samples::kLanes);
      grows |= i < real && !(squares <= kSamples * kLimit * kLimit);
    }
    return __any_sync(kAllLanes, grows);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/underflow.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/underflow.cuh"
// Whether FP16's underflow has cost `highest` entries of L that a solve needs.
//
// A product drops what is under about 2^-35 of its operand's row. That is far below the rounding
// errors of the row's other entries, and so does no harm, but in four cases. They are left to
// kPlain.
//
// Uneven rows. Row j of A x = b multiplies entry (i, j) of the scaled matrix by sqrt(a_ii / a_jj),
// if the unknowns are of one size. So each entry of L is weighted by that root, or by its
// reciprocal if that is larger. The largest weighted loss must be under eps times the largest
// weighted entry, or the diagonal's. Scaling rows and columns raises both sides alike.
//
// A weak row has entries beside its diagonal, and all of them are tiny once the matrix is scaled
// to a unit diagonal. Nothing in it is large enough to hide their loss. Only a matrix with no
// strong entry at all is safe from this: it multiplies tiny entries by nothing but each other.
//
// A weak block is a group of rows that only tiny entries join to the rest. Its first row has
// nothing else left of the diagonal. But a row may start like that, and be joined to the earlier
// ones by later ones. In a mesh, one later row then has strong entries in both columns. In a kernel
// matrix, the row's column has entries of all sizes, where a weak block's has next to no faint
// ones.
//
// Fading fill. A diagonal near 1 may be the caller's scaling, which hides how uneven the rows are.
// Rows that grow steadily then show only in the fill of a sparse matrix, which fades from column to
// column. A kernel matrix's factor fades too, but so do its own entries.
//
// Waiting. A whole warp makes each call, and waits for nobody.
#pragma once

#include "core/scaling.cuh"
#include "core/view.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// The most that an entry of a scaled row loses: 2^-34 of its norm, in a product with an inverse.
constexpr float kMaxLoss = 0x1p-34f * kHighestRowNorm;
// The least strong entry and the least large one, over sqrt(a_ii a_jj). Those between are faint.
constexpr float kMinStrong = 0x1p-16f, kMinLarge = 0x1p-12f;
// A column's excess is its large entries, less so many for each faint one. It is counted this far.
constexpr int kLargePerFaint = 32, kMaxExcess = 128;

DEVICE int exponent_of(float scale) { return __float_as_uint(scale) >> 23; }

// Among rows of which none is far from a chosen one, no weight is large enough to count.
DEVICE bool are_far_apart(int exponent, int other) { return abs(exponent - other) > 5; }

// Whether a pivot is clearly under its entry of A, when both are scaled.
DEVICE bool is_touched(float root, float entry) { return root * root < entry * (1 - 0x1p-18f); }

// A bit for each row of a register tile on L's diagonal that strong entries may not join to an
// earlier row. The tile shows that they do if one of its rows has such entries in both columns. So
// does a pivot that is clearly under its entry of `diagonal`, which is A's, before `scales`. For a
// matrix's first row, any later one serves.
DEVICE uint32_t unlinked_rows(const RegTile& corner, float2 diagonal, float2 scales, int top, int n,
                              Lane lane) {
  uint32_t linked = 0;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int r = lane.row() + h;
    const float scale = h ? scales.y : scales.x;
    const float entry = (h ? diagonal.y : diagonal.x) * scale * scale;
    uint32_t strong = 1 << r;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float x = corner.at[h][i];
      if (c == r && is_touched(x, entry)) linked |= 1 << r;
      if (c < r && top + r < n && fabsf(x) > kMinStrong * kHighestRowNorm) strong |= 1 << c;
    }
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 1);
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 2);
    linked |= (strong & (strong - 1)) | (top == 0 && r > 0 && strong & 1);
  }
  return ~__reduce_or_sync(kAllLanes, linked) & ((1 << min(n - top, kRegTile)) - 1);
}

// Whether a register tile on L's diagonal has nothing to show `unlinked_rows` or `fading_of`, as is
// usual in a dense matrix: all its entries are strong, and its first row has an earlier link.
DEVICE bool is_plainly_strong(const RegTile& corner, float scaled_entry, int top, int n,
                              Lane lane) {
  bool is_weak = top > 0 && lane.index == 0 && !is_touched(corner.at[0][0], scaled_entry);
#pragma unroll
  for (int e = 0; e < 8; ++e)
    is_weak |= top + lane.row() + e / 4 < n && lane.column() + e % 4 <= lane.row() + e / 4 &&
               !(fabsf(corner.at[e / 4][e % 4]) > kMinStrong * kHighestRowNorm);
  return !__any_sync(kAllLanes, is_weak);
}

// A as it is factored, before any scales.
struct Unscaled {
  Matrix matrix;
  int n = matrix.n;

  DEVICE float diagonal(int i) const { return matrix.diagonal(min(max(i, 0), n - 1)); }
  DEVICE float2 diagonal_pair(int i) const { return {diagonal(i), diagonal(i + 1)}; }
  DEVICE float root(int i) const { return rcp_approx(rsqrtf(diagonal(i))); }

  // For the register tile on L's diagonal at `top`, and a lane's two entries of A's: 1 if its fill
  // fades, and far below zero if A's own entries do.
  DEVICE int fading_of(const RegTile& corner, float2 diagonal, int top, Lane lane) const {
    uint32_t faded = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const float size = fabsf(corner.at[e / 4][e % 4]);
      faded |= (size > 0 && size < kMinStrong * kHighestRowNorm) << e;
    }
    const bool is_unit =
        fminf(diagonal.x, diagonal.y) >= 0.25f && fmaxf(diagonal.x, diagonal.y) < 4;
    if (!__any_sync(kAllLanes, faded) || __any_sync(kAllLanes, !is_unit)) return 0;
    bool is_fill = false, is_own = false;
#pragma unroll 1
    for (int e = 0; e < 8; ++e) {
      const int r = top + lane.row() + e / 4, c = top + lane.column() + e % 4;
      const float size = c < r && r < n ? fabsf(matrix.a(r, c)) : 1.0f;
      is_fill |= size == 0 && faded >> e & 1, is_own |= size > 0 && size < kMinStrong * kMinLarge;
    }
    return __any_sync(kAllLanes, is_own) ? -kRegTile : __any_sync(kAllLanes, is_fill);
  }

  // The excess of column i, whose row has only tiny entries to the left. Zero if a later row joins
  // it to the column of one of those.
  DEVICE int excess_under(int i, Lane lane) const {
    int j = i;
    uint32_t found = 0;
    while (!found && j > 0) {
      j -= 32;
      found = __ballot_sync(kAllLanes, j + lane.index >= 0 && matrix.a(i, j + lane.index));
    }
    j = max(j + __ffs(found) - 1, 0);
    int excess = 0;
#pragma unroll 1
    for (int first = i + 1; first < n && abs(excess) < kMaxExcess; first += 32) {
      const int k = first + lane.index;
      const auto size = [&](int c) {
        return k < n ? fabsf(matrix.a(k, c)) * rsqrtf(diagonal(k)) * rsqrtf(diagonal(c)) : 0.0f;
      };
      const float own = size(i), other = size(j);
      if (__any_sync(kAllLanes, own > kMinStrong && other > kMinStrong)) return 0;
      const int large = __popc(__ballot_sync(kAllLanes, own > kMinLarge));
      const int faint = __popc(__ballot_sync(kAllLanes, own > kMinStrong)) - large;
      excess += large - kLargePerFaint * faint;
    }
    return excess;
  }
};

// How many of the entries in row h of a lane's patch are left of the matrix's diagonal.
DEVICE int count_left_of_diagonal(bool is_corner, int h, Lane lane) {
  return is_corner ? lane.row() + h - lane.column() : 4;
}

// What has been seen of some part of a matrix. All zeros is for nothing.
struct Underflow {
  // The bits of weighted magnitudes, with room for larger exponents than a float's.
  uint32_t loss, largest;
  uint32_t weak_rows, empty_rows;  // the latter have only zeros beside the diagonal
  uint32_t excess;                 // signed: that of all the columns that may start a weak block
  uint32_t fading;                 // signed: that of all the register tiles on the diagonal

  // Weighs the first `count` entries of a lane's row of a scaled register tile. The exponents are
  // those of the rows' scales.
  DEVICE void weigh(const float (&x)[4], int row_exponent, const int (&column_exponents)[4],
                    int count) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= count) continue;
      const uint32_t weight = abs(row_exponent - column_exponents[i]) << 23;
      // A zero may be an entry that underflowed in FP32 while it was being scaled.
      const float lost = fminf(fmaxf(fabsf(x[i]), 0x1p-86f), kMaxLoss);
      loss = max(loss, __float_as_uint(lost) + weight);
      largest = max(largest, __float_as_uint(fabsf(x[i])) + weight);
    }
  }

  // Searches A along the unlinked rows of the 16 from `top`, and then down their columns, until
  // each has shown a strong entry. It goes outward from the diagonal, kTiles register tiles at a
  // time. Returns the rows that may start a weak block.
  template <int kTiles>
  DEVICE uint32_t search(const Unscaled& a, int top, uint32_t unlinked, Lane lane) {
    View part = a.matrix.a_view();
    part.band.highest = -1;
    uint32_t filled = 0, starts = 0;  // the latter have only tiny entries to the left
#pragma unroll 1
    for (int side = -1; side <= 1; side += 2, part = part.transposed()) {
      const WarpTileView warp_tile(part, top, 0, lane);
      starts = unlinked & filled;
#pragma unroll 1
      for (int left = side < 0 ? top - (kTiles - 1) * kRegTile : top;
           unlinked && left > -kTiles * kRegTile && left < a.n; left += side * kTiles * kRegTile) {
        const auto run = warp_tile.fetch<kTiles>(left);
        uint32_t found = 0, strong = 0;
#pragma unroll
        for (int e = 0; e < 8 * kTiles; ++e)
          if (run[e / 8].at[e / 4 % 2][e % 4]) found |= 1 << lane.row() + e / 4 % 2;
        if (!__any_sync(kAllLanes, found & unlinked)) continue;
        filled |= found & unlinked;
        const float least[2] = {kMinStrong * a.root(top + lane.row()),
                                kMinStrong * a.root(top + lane.row() + 1)};
        float roots[kTiles / 2];  // a column's to each lane
#pragma unroll
        for (int i = 0; i < kTiles / 2; ++i) roots[i] = a.root(left + 32 * i + lane.index);
#pragma unroll
        for (int c = 0; c < 4 * kTiles; ++c) {
          const float root =
              __shfl_sync(kAllLanes, roots[c / 8], c / 4 % 2 * kRegTile + lane.column() + c % 4);
#pragma unroll
          for (int h = 0; h < 2; ++h)
            if (fabsf(run[c / 4].at[h][c % 4]) > least[h] * root) strong |= 1 << lane.row() + h;
        }
        unlinked &= ~__reduce_or_sync(kAllLanes, strong);
      }
      filled = __reduce_or_sync(kAllLanes, filled);
    }
    weak_rows += __popc(unlinked & filled), empty_rows += __popc(unlinked & ~filled);
    return starts & ~unlinked;
  }

  // Takes the excess of the first of those rows' columns that has any.
  DEVICE void count_excess(const Unscaled& a, int top, uint32_t starts, Lane lane) {
#pragma unroll 1
    for (; starts && !excess; starts &= starts - 1)
      excess = a.excess_under(top + __ffs(starts) - 1, lane);
  }

  // Pools what the lanes have seen, and adds that to a whole matrix's record.
  DEVICE void add_to(Underflow& record, Lane lane) {
    loss = __reduce_max_sync(kAllLanes, loss), largest = __reduce_max_sync(kAllLanes, largest);
    if (lane.index == 0) {
      if (loss) atomicMax(&record.loss, loss), atomicMax(&record.largest, largest);
      if (weak_rows) atomicAdd(&record.weak_rows, weak_rows);
      if (empty_rows) atomicAdd(&record.empty_rows, empty_rows);
      if (excess) atomicAdd(&record.excess, excess);
      if (fading) atomicAdd(&record.fading, fading);
    }
    __syncwarp();
  }

  // Whether a matrix of order n must be redone, if nothing more is seen of it.
  DEVICE bool matters(int n) const {
    const uint32_t allowed = max(largest, __float_as_uint(kHighestRowNorm)) - (23 << 23);
    // In any mesh the fill fades in the first few rows of points.
    const bool fades = int(fading) > n / kRegTile / 4;
    return loss > allowed || int(excess) > 0 || fades ||
           (weak_rows > 0 && weak_rows + empty_rows < n);
  }
};

}  // namespace potrf
"""
)

SOURCES["arch/bulk.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/bulk.cuh"
// Bulk copies from global to shared memory, which a warp starts and an mbarrier counts.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

// GeForce cards have the instruction from sm_120 on, but only as a slow call.
constexpr bool kHasBulkCopies = __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200;

// The barrier's present phase also waits for these bytes. The whole warp makes the call, and then
// arrives there.
DEVICE void cp_async_bulk(void* to, const void* from, int bytes, Mbarrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
      "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
      "[%3];}" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
#endif
}

// Bulk copies and warpgroup products reach memory by the async proxy. These fences order them after
// the ordinary accesses that this thread has made or has waited for.
DEVICE void fence_proxy_async() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

DEVICE void fence_proxy_async_global() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

}  // namespace potrf
"""
)

SOURCES["arch/wgmma.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/wgmma.cuh"
// Hopper's tensor cores, which four warps drive together and which read shared memory.
#pragma once

#include "arch/bulk.cuh"

namespace potrf {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && !defined(POTRF_PORTABLE)
#define POTRF_HAS_WGMMA
constexpr bool kHasWgmma = true;

// Describes rows of 32 bytes in core matrices, each of which is 16 bytes of 8 rows. The two of a
// group of 8 rows are adjacent, and groups lie `group_bytes` apart.
struct Descriptor {
  uint32_t low, high;

  DEVICE Descriptor(const void* rows, int group_bytes)
      : low(shared_address(rows) / 16 + (8 << 16)), high(group_bytes / 16) {}

  DEVICE uint64_t moved_by(int bytes) const { return uint64_t(high) << 32 | low + bytes / 16; }
};

#define HALF_PATCH(p, h) "+f"(p[0][h]), "+f"(p[0][2 + h]), "+f"(p[1][h]), "+f"(p[1][2 + h])
#define PATCH(b) HALF_PATCH(c[b].at, 0), HALF_PATCH(c[b].at, 1)
#define ALL_PATCHES PATCH(0), PATCH(1), PATCH(2), PATCH(3), PATCH(4), PATCH(5), PATCH(6), PATCH(7)

// Call before a run of products into c.
template <class WarpTile>
DEVICE void wgmma_fence(WarpTile& c) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_PATCHES::"memory");
}

// Starts c -= a b^T, for 64 rows a and 128 rows b of 16 FP16 numbers. Unless it keeps c, that
// counts as zero.
template <bool kKeeps = true, class WarpTile>
DEVICE void wgmma(WarpTile& c, uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, %66, -1, 1, 0, 0;"
      : ALL_PATCHES
      : "l"(a), "l"(b), "n"(int(kKeeps)));
}

DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <class WarpTile>
DEVICE void wgmma_wait(WarpTile& c) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_PATCHES::"memory");
}

// Waits for all the committed runs but the last, and so frees their operands.
DEVICE void wgmma_wait_for_earlier() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
#else
constexpr bool kHasWgmma = false;
#endif

}  // namespace potrf
"""
)

SOURCES["pipeline/ring.cuh"] = (
    r"""#line 1 "potrf/cuda/pipeline/ring.cuh"
// A ring of stages in shared memory, which producers fill and consumers drain.
//
// Waiting. Each stage has two mbarriers. Whole warps make the calls, and each keeps its own place.
//
//     producer   acquire ... fill ... commit                         acquire ...
//                                        \ full                      / empty
//     consumer                           wait ... use ... release ---
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

template <int kMaxStages>
struct RingBarriers {
  struct {
    Mbarrier full, empty;
  } of[kMaxStages];

  // One thread makes the call. The counts are of warps.
  DEVICE void init(int producers, int consumers) {
#pragma unroll
    for (auto& stage : of)
      mbarrier_init(stage.full, producers), mbarrier_init(stage.empty, consumers);
  }
};

// One warp's place in a ring.
template <int kMaxStages>
struct Ring {
  RingBarriers<kMaxStages>& barriers;
  int stages = kMaxStages;
  int stage = 0;
  uint32_t parities = 0;  // bit s counts the uses of stage s

  DEVICE Mbarrier& full() const { return barriers.of[stage].full; }

  DEVICE void acquire() const { mbarrier_wait(barriers.of[stage].empty, ~parities >> stage & 1); }
  DEVICE void commit() { mbarrier_arrive(full()), advance(); }

  DEVICE void wait() const { mbarrier_wait(full(), parities >> stage & 1); }
  DEVICE void release(int used) const { mbarrier_arrive(barriers.of[used].empty); }

  // Returns the stage that it leaves.
  DEVICE int advance() {
    const int left = stage;
    parities ^= 1 << stage, stage = stage + 1 == stages ? 0 : stage + 1;
    return left;
  }

  // Moves to where `count` more stages will end the round. All warps must do so alike.
  DEVICE void end_round_after(int count) { stage = stages - 1 - (count + stages - 1) % stages; }
};

// A ring whose stages are small messages.
template <class Message, int kStages>
struct Channel {
  RingBarriers<kStages> barriers;
  Message messages[kStages];

  // One warp's end of it.
  struct End {
    Channel& channel;
    Ring<kStages> ring{channel.barriers};

    // Every sending warp makes the call, and one of their threads writes.
    DEVICE void send(const Message& message, bool writes) {
      ring.acquire();
      if (writes) channel.messages[ring.stage] = message;
      ring.commit();
    }

    // The message stays until this warp has called `pop`.
    DEVICE const Message& front() const { return ring.wait(), channel.messages[ring.stage]; }
    DEVICE void pop() { ring.release(ring.advance()); }
  };
};

}  // namespace potrf
"""
)

SOURCES["pipeline/fp16.cuh"] = (
    r"""#line 1 "potrf/cuda/pipeline/fp16.cuh"
// The main loop in FP16: products of k-blocks in a ring's stages, taken off tiles of 128 x 128.
//
// Layout. Eight consumer warps hold a tile, 16 rows each. An operand is 128 rows, *packed* a step
// of 16 columns at a time. A k-block is 16 KiB of it: four steps at `high`, and two at `highest`,
// which has a high and a low part. A stage has one k-block of the left operand, and then one of
// each right operand.
//
//     step      = 16 groups of 8 rows: a warp's even rows, then its odd ones
//     group     = its high part, then any low part
//     part      = columns 0 to 7, then 8 to 15, each a core matrix of 8 rows x 16 bytes
//
// wgmma and ldmatrix both read core matrices without bank conflicts. So a k-block needs no swizzle,
// and one bulk copy brings it from global memory as it is.
#pragma once

#include "arch/wgmma.cuh"
#include "core/product.cuh"
#include "pipeline/ring.cuh"

namespace potrf {

constexpr int kTile = 128;
constexpr int kSteps = kTile / kRegTile;
constexpr int kWarps = kTile / kRegTile;  // that hold a tile
constexpr int kThreads = 32 * kWarps;
constexpr int kBlockBytes = 16 << 10;
constexpr int kMaxStages = 4;  // more would leave L1 too little room for a tile's loads

using WarpTile = RegTile[kSteps];

template <class Precision>
struct PackedStep {
  static constexpr int kParts = Precision::kParts, kGroupBytes = 256 * kParts;
  static constexpr int kInBlock = kBlockBytes / (2 * kWarps * kGroupBytes);

  uint2 words[kWarps][2][kParts][32];

  // Where a lane's four entries of a row lie in a part.
  DEVICE static int word_of(Lane lane) {
    return lane.index % 4 / 2 * 16 + lane.index / 4 * 2 + lane.index % 2;
  }

  DEVICE static uint2 row_of(Fragment f, int h) { return h ? uint2{f.z, f.w} : uint2{f.x, f.y}; }

  DEVICE void write(int warp, const SplitFragment<kParts>& x, Lane lane) {
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i)
      words[warp][i % 2][i / 2][word_of(lane)] = row_of(x.part[i / 2], i % 2);
  }

  // With the columns in another order, which a product of two such fragments cannot tell.
  DEVICE SplitFragment<kParts> read(int warp, Lane lane) const {
    SplitFragment<kParts> x;
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      x.part[p] = ldmatrix_x4(&words[warp][lane.index / 16][p][lane.index % 16 * 2]);
    return x;
  }
};

// By mma.sync: takes kCount steps' product off at least the first `count` register tiles.
template <int kCount, class Precision>
DEVICE void subtract_steps(WarpTile& warp_tile, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int count, ThreadCoord coord) {
  if constexpr (kCount == 2 && !kIsHigh<Precision>) {
    const NegatedA<2> own[2] = {NegatedA<2>(left[0].read(coord.warp, coord.lane)),
                                NegatedA<2>(left[1].read(coord.warp, coord.lane))};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      if (b >= count) continue;
      const SplitFragment<2> other[2] = {right[0].read(b, coord.lane),
                                         right[1].read(b, coord.lane)};
      warp_tile[b] = subtract_products<2>(warp_tile[b], own, other);
    }
  } else {
#pragma unroll
    for (int s = 0; s < kCount; ++s) {
      const NegatedA<Precision::kParts> own(left[s].read(coord.warp, coord.lane));
      for_reg_tiles<0, kSteps>(count, [&](int b) {
        warp_tile[b] = subtract_product(warp_tile[b], own, right[s].read(b, coord.lane));
      });
    }
  }
}

// start_products takes the product of one k-block by each of kTiles others off a tile each, in at
// least their first `count` register tiles. Where kOverlaps, it returns when the call before it has
// ended, and finish_products waits for the last.
#ifdef POTRF_HAS_WGMMA

template <class Precision>
constexpr bool kOverlaps = kIsHigh<Precision>;

template <class Precision, int kTiles>
DEVICE void finish_products(WarpTile* warp_tiles) {
#pragma unroll
  for (int t = 0; t < kTiles * kOverlaps<Precision>; ++t) wgmma_wait(warp_tiles[t]);
}

template <int kTiles, class Precision>
DEVICE void start_products(WarpTile* warp_tiles, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int /* count */, ThreadCoord coord) {
  using Step = PackedStep<Precision>;
  constexpr int kInBlock = Step::kInBlock;
  const Descriptor a{left->words[coord.warp & 4], Step::kGroupBytes}, b{right, Step::kGroupBytes};
  const auto rows = [&](int s, int part) { return a.moved_by(s * sizeof(Step) + 256 * part); };
  const auto columns = [&](int t, int s, int part) {
    return b.moved_by(t * kBlockBytes + s * sizeof(Step) + 256 * part);
  };
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) wgmma_fence(warp_tiles[t]);
#pragma unroll
    for (int i = 0; i < kInBlock * kTiles; ++i)
      wgmma(warp_tiles[i % kTiles], rows(i / kTiles, 0), columns(i % kTiles, i / kTiles, 0));
    wgmma_commit();
    wgmma_wait_for_earlier();
  } else {
    WarpTile sum{};  // as in subtract_products, the tile stays out of the tensor cores
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      wgmma_fence(sum);
      wgmma<false>(sum, rows(0, 1), columns(t, 0, 0));
      wgmma(sum, rows(1, 1), columns(t, 1, 0));
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sum, rows(i % 2, 0), columns(t, i % 2, i < 2));
      wgmma_commit();
      wgmma_wait(sum);
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tiles[t][b] = warp_tiles[t][b] + sum[b];
    }
  }
}

#else

template <class Precision>
constexpr bool kOverlaps = false;

template <class Precision, int kTiles>
DEVICE void finish_products(WarpTile*) {}

template <int kTiles, class Precision>
DEVICE void start_products(WarpTile* warp_tiles, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int count, ThreadCoord coord) {
  constexpr int kInBlock = PackedStep<Precision>::kInBlock;
#pragma unroll
  for (int t = 0; t < kTiles; ++t)
    count > kSteps / 2
        ? subtract_steps<kInBlock>(warp_tiles[t], left, right + t * kInBlock, kSteps, coord)
        : subtract_steps<kInBlock>(warp_tiles[t], left, right + t * kInBlock, kSteps / 2, coord);
}

#endif

// What the consumers need to know of the stages that they are about to drain.
struct KBlocks {
  int count;
  bool is_symmetric;  // the left operand is the right one too, and only the lower triangle counts
  bool needs_fence;   // they come by cp.async, which is not in the async proxy
};

template <class Precision, int kTiles, class Stage>
DEVICE void subtract_k_blocks(WarpTile* warp_tiles, KBlocks blocks, Ring<kMaxStages>& ring,
                              const Stage* stages, ThreadCoord coord) {
  using Step = PackedStep<Precision>;
  if (blocks.count == 0) return;
  int k = 0, held = 0;
#pragma unroll 1
  do {
    const Step* const left = reinterpret_cast<const Step*>(stages + ring.stage);
    ring.wait();
    if (blocks.needs_fence) fence_proxy_async();
    start_products<kTiles>(warp_tiles, left, left + (blocks.is_symmetric ? 0 : Step::kInBlock),
                           blocks.is_symmetric ? coord.warp + 1 : kSteps, coord);
    if (!kOverlaps<Precision> || k > 0) ring.release(kOverlaps<Precision> ? held : ring.stage);
    held = ring.advance();
  } while (++k < blocks.count);
  finish_products<Precision, kTiles>(warp_tiles);
  if (kOverlaps<Precision>) ring.release(held);
}

}  // namespace potrf
"""
)

SOURCES["factor/tiled/workspace.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/workspace.cuh"
// The tile kernel's memory beside A and L. factor/workspace.py places each array.
#pragma once

#include "factor/attempt.cuh"
#include "factor/condition.cuh"
#include "factor/underflow.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tickets whose work has reported, plus kFaulted if any had a fault
  uint32_t finished;  // those whose every store is visible; counted only after a fault
  uint32_t padding[29];
};

constexpr uint32_t kFaulted = 1u << 31;

// Words only rise during a call. The first three hold stamp(attempt) plus their count. Each row
// has a line of L2 to itself, since writes to a line that many blocks poll take turns, and slowly.
struct alignas(128) RowFlags {
  uint32_t progress;   // this row's finished tiles, or in kPlain its finished steps
  uint32_t open[2];    // whether that tile, or the one to its left, may be polled
  uint32_t allowance;  // for the tiles under this row's diagonal tile; see guards/residual.cuh
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

// The control words, which are all zero when a call starts.
struct Control {
  Tally* tallies;               // for each attempt
  uint32_t* panel_tickets;      // for each panel after the first, at its first tile column
  uint32_t* faults[kAttempts];  // for each matrix: guard failures, or kPlain's `info`
  RowFlags* flags;              // for each tile row of each matrix
  Underflow* underflows;        // for each matrix, at kHighest
};

using TileSamples = Samples[kSteps];

// For each tile row of each matrix; see guards/condition.cuh.
struct RowEstimate {
  TileSamples y;
  TileSamples sums[2];  // by the parity of the last tile column that they include
};

struct Workspace {
  Control control;
  RowEstimate* estimates;
  char *triangles, *packed_l;  // see packed_l.cuh
  char* gemm_operand;          // this and the next are for panels; see panels.cuh
  const float* update;
  int64_t tiles;  // along a matrix's side

  DEVICE RowFlags& flags(int matrix, int row) const { return control.flags[matrix * tiles + row]; }
  DEVICE RowEstimate* estimates_of(int matrix) const { return estimates + matrix * tiles; }
};

}  // namespace potrf
"""
)

SOURCES["schedule/progress.cuh"] = (
    r"""#line 1 "potrf/cuda/schedule/progress.cuh"
// Progress flags: counts in global memory that only rise, each of which publishes some stores.
//
// A flag may start as a sentinel, which counts as -1.
#pragma once

#include "arch/sync.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

// This bit is above every count. So setting it ends every wait for the flag.
constexpr uint32_t kAborted = 1 << 15;

// ---- For a warp that waits on behalf of others. One trip to L2 reads all of its flags.

// Gives every lane a word that the first works out.
template <class Function>
DEVICE uint32_t in_first_lane(Lane lane, Function work_out) {
  return __shfl_sync(kAllLanes, lane.index == 0 ? work_out() : 0, 0);
}

// Returns the least of the flags that the first `lanes` lanes name, once that is at least `count`.
DEVICE int await_all(const uint32_t* flag, int lanes, int count, Lane lane) {
  int least;
  do least = __reduce_min_sync(kAllLanes, lane.index < lanes ? int(ld_acquire(flag)) : 0x7fffffff);
  while (least < count);
  __syncwarp();
  return least;
}

// Returns the first of two flags, once either has reached its count.
DEVICE uint32_t await_either(const uint32_t* first, uint32_t first_count, const uint32_t* second,
                             uint32_t second_count, Lane lane) {
  const uint32_t count = lane.index ? second_count : first_count;
  uint32_t seen = 0;
  do
    if (lane.index < 2) seen = ld_acquire(lane.index ? second : first);
  while (!__any_sync(kAllLanes, seen >= count));
  __syncwarp();
  return __shfl_sync(kAllLanes, seen, 0);
}

// ---- For a whole block, which meets in each call

// Publishes all that the block has stored.
DEVICE void publish_progress(uint32_t* flag, int count) {
  __syncthreads();
  if (threadIdx.x == 0) st_release(flag, count);
}

// Returns the lesser of two flags, once that is at least `count`. They may be the same flag. The
// block must meet again before the next call with these words of its shared memory.
DEVICE int await_progress(const uint32_t* first, const uint32_t* second, int count,
                          uint32_t (&shared)[2]) {
  if (threadIdx.x < 2) {
    int seen;
    do seen = ld_acquire(threadIdx.x ? second : first);
    while (seen < count);
    shared[threadIdx.x] = seen;
  }
  __syncthreads();
  return __shfl_sync(kAllLanes, min(shared[0], shared[1]), 0);
}

}  // namespace potrf
"""
)

SOURCES["factor/attempts/faults.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/attempts/faults.cuh"
// How a block tells the others, and the next attempt, that a matrix has faulted.
//
// Waiting. The first guard failure at `high` also aborts the attempt for its matrix: it raises all
// the matrix's flags at once, which ends every wait on them. A factor that stands after all does
// the same to the attempt in plain FP32.
#pragma once

#include "factor/tiled/workspace.cuh"
#include "schedule/progress.cuh"

namespace potrf {

// One matrix's faults in one attempt.
struct Faults {
  const Workspace& workspace;
  int attempt, matrix;

  DEVICE uint32_t* word() const { return workspace.control.faults[attempt] + matrix; }

  // Call after setting the word.
  DEVICE void announce() const {
    atomicOr(&workspace.control.tallies[attempt].verdicts, kFaulted);
    __threadfence();
  }

  // Lowers the word to `order`, where zero stands for no fault.
  DEVICE void report_breakdown(uint32_t order) const {
    if (atomicCAS(word(), 0u, order) != 0) atomicMin(word(), order);
    announce();
  }

  // The lanes leave the loop together, or the compiler would guard each later shuffle against
  // divergence.
  DEVICE void abort_attempt(Lane lane) const {
    const int last = workspace.tiles - 1;
#pragma unroll 1
    for (int first = 0; first <= last; first += 32) {
      RowFlags& flags = workspace.flags(matrix, min(first + lane.index, last));
      atomicMax(&flags.progress, stamp(attempt) + kAborted), atomicMax(&flags.allowance, 1u);
    }
  }

  // A whole warp makes the call. `high` keeps only its first guard failures: later ones may be
  // about junk.
  template <class Precision>
  DEVICE void report_failures(uint32_t failures, Lane lane) const {
    failures = __reduce_or_sync(kAllLanes, failures);
    if (!failures) return;
    const bool is_first = lane.index == 0 && !(kIsHigh<Precision> ? atomicCAS(word(), 0u, failures)
                                                                  : atomicOr(word(), failures));
    if (!__any_sync(kAllLanes, is_first)) return;
    if (kIsHigh<Precision>) abort_attempt(lane);
    announce();
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/barriers.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/barriers.cuh"
// The named barriers of a block that factors tiles. Barrier 0 is __syncthreads's.
#pragma once

#include "arch/sync.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

enum Barriers : int {
  kConsumerBarrier = 1,
  kHandedBarrier,  // this and the next two are for a diagonal tile's steps
  kSolvedBarrier,
  kColumnBarrier,
  kSentinelBarrier,  // the receivers have written a tile's sentinels
  kStoredBarrier,    // the consumers have stored a tile that other tasks read
  kTradeBarrier,     // two warps exchange their warp tiles
  kVerdictBarrier,
  kEstimateBarriers  // one for each step of the condition estimate but the last
};

DEVICE void meet_consumers() { barrier_sync(kConsumerBarrier, kWarps); }

}  // namespace potrf
"""
)

SOURCES["schedule/tickets.cuh"] = (
    r"""#line 1 "potrf/cuda/schedule/tickets.cuh"
// Tickets, which decide the task that a block runs.
//
// A launch has some items, such as matrices, and each item has the same number of steps. A task is
// one step of one item, and may wait for that item's earlier steps. A block draws its ticket when
// it starts, so all earlier tickets belong to blocks that are running or done. Thus a launch cannot
// deadlock, whichever blocks the card holds.
//
// Items go group by group, and those of a group take turns. A larger group has fewer waits, and a
// smaller one keeps more of its data in L2.
//
//     item      0   1   2     3   4
//     step 0    0   1   2     6   7         Five items of two steps, in groups of three.
//     step 1    3   4   5     8   9
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr int kTicketWords = 4;  // the counter and its padding, which start the control words

struct Ticket {
  uint32_t item, step;
};

struct Tickets {
  uint32_t items, group;

  DEVICE Ticket decode(uint32_t number, uint32_t steps) const {
    const uint32_t first = number / steps / group * group;
    const uint32_t size = min(group, items - first), rest = number - first * steps;
    return {first + rest % size, rest / size};
  }

  // The whole block makes the call, and meets unless there is only one step. The counter starts as
  // a sentinel, which is -1. `shared` is a word of the block's shared memory.
  DEVICE Ticket draw(uint32_t* counter, uint32_t steps, uint32_t& shared) const {
    if (steps == 1) return {blockIdx.x, 0};
    if (threadIdx.x == 0) shared = atomicAdd(counter, 1u) + 1;
    __syncthreads();
    return decode(__shfl_sync(kAllLanes, shared, 0), steps);
  }
};

}  // namespace potrf
"""
)

SOURCES["schedule/words.cuh"] = (
    r"""#line 1 "potrf/cuda/schedule/words.cuh"
// A run of control words in global memory.
#pragma once

#include "arch/sync.cuh"

namespace potrf {

struct Words {
  uint32_t* start;
  int64_t count;

  // The whole grid shares the work.
  DEVICE void fill(uint32_t value) const {
#pragma unroll 1
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
      start[i] = value;
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/params.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/params.cuh"
// What a launch of the tile kernel is told.
#pragma once

#include "factor/tiled/workspace.cuh"
#include "pipeline/fp16.cuh"
#include "schedule/tickets.cuh"
#include "schedule/words.cuh"

namespace potrf {

// A launch may make only some of its call's attempts.
struct AttemptRange {
  int base;  // the call's first, which every matrix takes
  int first, last;
  uint32_t seed;  // of kHigh's scrambling
  Margins margins;
};

// The tile columns that a launch factors.
struct Panel {
  int first, end;
};

struct Schedule {
  Tickets matrices;
  int wide_columns;  // the first so many have wide tasks: a multiple of 4, and not all
  int late_fills;    // so many of the last tasks leave their zero fill to tickets of their own
  int stages;        // in the ring
};

struct TileParams {
  Matrix matrices;
  Words next_control;  // zeroed for the next call
  Workspace workspace;
  Panel panel;
  AttemptRange attempts;
  Schedule schedule;

  DEVICE int tiles() const { return workspace.tiles; }
  DEVICE int batch() const { return schedule.matrices.items; }
};

// A build that guards the residual takes matrices by rows alone. With the code for the other
// layouts too, it would not fit in the instruction cache.
template <bool kGuardsResidual>
DEVICE Matrix matrices_of(const TileParams& params) {
  Matrix matrices = params.matrices;
  if (kGuardsResidual) matrices.layout = 0;
  return matrices;
}

struct TilePlace {
  int matrix, row, column;

  DEVICE bool is_diagonal() const { return row == column; }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/order.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/order.cuh"
// The order of the tile kernel's tickets. A task needs only those before it.
//
// Matrices go group by group, and those of a group take turns. After its first tile, a matrix's
// tasks come in *runs*, one for each column from top to bottom. The next diagonal tile, which all
// its column will wait for, is drawn early in the run.
//
// Where tasks are wide, a run has two columns. Two such runs take turns, a few rows at a time, so
// that the second finds those rows of packed L in L2.
//
//      0                             0
//      1   2                         1   2
//      3   6   7                     3   3   4
//      4   8  10  11                 5   5   7   8
//      5   9  12  13  14             6   6   9   9  10
#pragma once

#include "factor/tiled/params.cuh"

namespace potrf {

template <bool kMayBeWide>
struct TaskOrder {
  static constexpr int kTurn = 8;  // wide tasks

  const TileParams& params;

  DEVICE int wide_columns() const { return kMayBeWide ? params.schedule.wide_columns : 0; }

  DEVICE bool is_wide(TilePlace place) const {
    return kMayBeWide && place.column < wide_columns() && place.row > place.column + 1;
  }

  DEVICE uint32_t per_matrix() const {
    const int columns = params.panel.end - params.panel.first, pairs = wide_columns() / 2;
    const int rows = params.tiles() - params.panel.first;
    return columns * rows - columns * (columns - 1) / 2 - pairs * (rows - pairs - 1);
  }

  DEVICE uint32_t count() const { return per_matrix() * params.batch(); }

  // So many of the last tasks leave their zero fills to tickets that come after all tasks.
  DEVICE uint32_t late_fills() const { return min(uint32_t(params.schedule.late_fills), count()); }

  // The task with this index in the run of one column.
  DEVICE TilePlace in_run(int matrix, int column, int index) const {
    const int diagonal = min(1, params.tiles() - column - 1);
    if (index < diagonal || column + 1 == params.panel.end)
      return {matrix, column + index + 1, column};
    return index > diagonal ? TilePlace{matrix, column + index, column}
                            : TilePlace{matrix, column + 1, column + 1};
  }

  // The same for the two wide runs that start at this column. The first is longer by two.
  DEVICE TilePlace in_wide_runs(int matrix, int column, int index) const {
    if (index >= 2) {
      const int top = (index - 2) / (2 * kTurn) * kTurn, own = (index - 2) % (2 * kTurn);
      const int turn = min(kTurn, params.tiles() - column - 1 - top);
      index = top + own + (own < turn ? 2 : -turn), column += own < turn ? 0 : 2;
    }
    if (index < 2) return {matrix, column + 1, column + index};
    return {matrix, column + max(index - 1, 2), index == 3 ? column + 2 : column};
  }

  DEVICE TilePlace place(uint32_t ticket) const {
    const Ticket decoded = params.schedule.matrices.decode(ticket, per_matrix());
    const int matrix = decoded.item, tiles = params.tiles();
    int index = decoded.step, column = params.panel.first;
    if (index-- == 0) return {matrix, column, column};
    for (; kMayBeWide && column < wide_columns(); index -= 2 * (tiles - column), column += 4)
      if (index < 2 * (tiles - column)) return in_wide_runs(matrix, column, index);
    for (int run = tiles - column; index >= run; ++column) index -= run--;
    return in_run(matrix, column, index);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/attempts/verdict.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/attempts/verdict.cuh"
// The end of an attempt: all blocks agree on whether another must follow.
//
// Waiting. Each block adds its tickets to the attempt's tally, and waits for the rest. So a launch
// with no fault ends one trip to L2 after its last task. The next attempt writes to the same
// places, so after a fault a block draws again only when every store is visible.
#pragma once

#include "factor/attempts/faults.cuh"
#include "factor/tiled/barriers.cuh"
#include "factor/tiled/order.cuh"

namespace potrf {

DEVICE uint32_t draw_ticket(const TileParams& params, int attempt) {
  const Control& control = params.workspace.control;
  const int first = params.panel.first;
  return atomicAdd(first > 0 ? control.panel_tickets + first : &control.tallies[attempt].tickets,
                   1u);
}

// A launch that starts with a later attempt has work only if some matrix has faulted.
DEVICE bool has_work(const TileParams& params) {
  const AttemptRange& attempts = params.attempts;
  return attempts.first == attempts.base ||
         params.workspace.control.tallies[attempts.first - 1].verdicts >= kFaulted;
}

// Whether the attempt must take this matrix. One thread makes the call.
DEVICE bool is_redone(const TileParams& params, int attempt, int matrix) {
  return attempt == params.attempts.base || params.batch() == 1 ||
         ld_acquire(Faults{params.workspace, attempt - 1, matrix}.word());
}

// An attempt's tickets, in a block's shared memory.
struct Drawn {
  uint32_t by_block, in_all;
  uint32_t has_faulted;
};

// For one warp. Returns whether any matrix has faulted.
DEVICE bool pool_verdicts(Tally& tally, Drawn drawn, Lane lane) {
  const auto add = [&](uint32_t& count) {
    return in_first_lane(lane, [&] { return atomicAdd(&count, drawn.by_block) + drawn.by_block; });
  };
  uint32_t verdicts = add(tally.verdicts);
  while (__any_sync(kAllLanes, verdicts < drawn.in_all))
    verdicts = in_first_lane(lane, [&] { return ld_acquire(&tally.verdicts); });
  if (verdicts < kFaulted) return false;
  __threadfence();
  add(tally.finished);
  return true;
}

// Waits until the stores of the attempt before this one are visible. One thread makes the call, and
// then the block meets.
DEVICE void await_earlier_stores(const TileParams& params, int attempt) {
  if (attempt <= params.attempts.first) return;
  const TaskOrder<false> order{params};
  const uint32_t tickets = order.count() + (attempt <= kPlain ? order.late_fills() : 0);
  while (ld_acquire(&params.workspace.control.tallies[attempt - 1].finished) < tickets) {
  }
}

// All of the block's live warps make the call.
DEVICE bool needs_next_attempt(const TileParams& params, int attempt, int warps, Drawn& drawn) {
  if (attempt == params.attempts.last) return false;
  const ThreadCoord coord = ThreadCoord::own();
  barrier_sync(kVerdictBarrier, warps);
  if (coord.warp == 0) {
    const bool has_faulted =
        pool_verdicts(params.workspace.control.tallies[attempt], drawn, coord.lane);
    if (coord.lane.index == 0) drawn.has_faulted = has_faulted;
  }
  barrier_sync(kVerdictBarrier, warps);
  return __any_sync(kAllLanes, drawn.has_faulted);
}

}  // namespace potrf
"""
)

SOURCES["core/divisor.cuh"] = (
    r"""#line 1 "potrf/cuda/core/divisor.cuh"
// Dividing by an entry of a triangular matrix's diagonal, which may be any number.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

// The entry's reciprocal to twice the scalar's precision. A quotient then takes the time of two
// instructions, and one that the scalar can hold exactly comes out exactly.
template <class Scalar>
struct Divisor {
  static constexpr Scalar kLarge = sizeof(Scalar) == 4 ? 0x1p120 : 0x1p960;
  static constexpr Scalar kScale = sizeof(Scalar) == 4 ? 0x1p24 : 0x1p64;

  Scalar scale;      // a power of two, which is 1 unless the reciprocal would leave the range
  Scalar high, low;  // the reciprocal is scale high + low

  DEVICE static Divisor of(Scalar entry) {
    const Scalar size = fabs(entry), scale = size < 1 / kLarge ? kScale
                                             : size > kLarge   ? 1 / kScale
                                                               : 1;
    const Scalar high = 1 / (entry * scale), low = fma(-entry * scale, high, Scalar(1)) * high;
    return {scale, high, low == low ? low * scale : 0};
  }

  // A caller that knows the scale to be 1, as it is for any square root, may leave it out.
  template <bool kScales>
  DEVICE Scalar divide(Scalar x) const {
    return fma(kScales ? x * scale : x, high, x * low);
  }
};

}  // namespace potrf
"""
)

SOURCES["core/substitute.cuh"] = (
    r"""#line 1 "potrf/cuda/core/substitute.cuh"
// Substitution by plain FMAs, for any triangular matrix T: nothing of T is scaled or inverted.
//
// Layout. A group of lanes shares each right-hand side, and lane q of the group holds entries 4 q
// to 4 q + 3. T is read in quads of 4 x 4 entries.
//
// Waiting. The lanes take turns: each finishes its four entries and passes them on. The whole warp
// makes the call.
#pragma once

#include "core/divisor.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

struct Quad {
  Real at[4][4];

  DEVICE Quad transposed() const {
    Quad other;
#pragma unroll
    for (int e = 0; e < 16; ++e) other.at[e / 4][e % 4] = at[e % 4][e / 4];
    return other;
  }
};

// A square of T in shared memory, in which the lanes read a column of quads on different banks.
template <int kOrder>
struct QuadMatrix {
  // By quad's column, row within it, quad's row, and column within it.
  alignas(16) Real rows[kOrder / 4][4][kOrder / 4 + 1][4];

  DEVICE void put(const RegTile& tile, int top, int left, Lane lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int r = top + lane.row() + h;
      const Real* x = tile.at[h];
      write_four(rows[(left + lane.column()) / 4][r % 4][r / 4], {x[0], x[1], x[2], x[3]});
    }
  }

  DEVICE RegTile get(int top, int left, Lane lane) const {
    RegTile tile;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int r = top + lane.row() + h;
      read_four(tile.at[h], rows[(left + lane.column()) / 4][r % 4][r / 4]);
    }
    return tile;
  }

  DEVICE Real* four(int r, int c) { return rows[c / 4][r % 4][r / 4]; }
  DEVICE Real at(int r, int c) const { return rows[c / 4][r % 4][r / 4][c % 4]; }

  DEVICE Quad operator()(int row, int column) const {
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) read_four(quad.at[i], rows[column][i][row]);
    return quad;
  }
};

// The i-th of `count` things, in the order in which a solve takes them.
template <bool kUpper>
DEVICE int in_order(int i, int count) {
  return kUpper ? count - 1 - i : i;
}

// Finishes a lane's four entries, from which all earlier ones have been taken.
template <bool kUpper, bool kScales>
DEVICE void substitute_in_quad(Real (&x)[4], const Quad& quad, const Divisor<Real> (&divisors)[4]) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int i = in_order<kUpper>(k, 4);
    x[i] = divisors[i].template divide<kScales>(x[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      if (kUpper ? j < i : j > i) x[j] = fma(-x[i], quad.at[j][i], x[j]);
  }
}

// A lane's place in a group of kLanes neighbours.
template <int kLanes>
struct Neighbours {
  static constexpr int kSize = kLanes;

  int q;

  DEVICE Real from(int other, Real x) const { return __shfl_sync(kAllLanes, x, other, kLanes); }
};

// Turns kCount right-hand sides into their solutions. T has `turns` quads on a side, which
// quad_at(row, column) reads, and its diagonal is in `diagonal`. The quads' own diagonals and T's
// other triangle may hold anything.
template <bool kUpper, bool kScales, int kCount, class Group, class QuadAt>
DEVICE void substitute(Real (&x)[kCount][4], Group group, int turns, const Divisor<Real>* diagonal,
                       const QuadAt& quad_at) {
  const int q = group.q;
  const Quad own = quad_at(q, q);
  const Divisor<Real> divisors[4] = {diagonal[4 * q], diagonal[4 * q + 1], diagonal[4 * q + 2],
                                     diagonal[4 * q + 3]};
#pragma unroll(Group::kSize <= 4 ? 3 : 1)
  for (int done = 0; done + 1 < turns; ++done) {
    const int turn = in_order<kUpper>(done, turns);
    const Quad beside = quad_at(q, turn);
#pragma unroll
    for (auto& rest : x) {
      Real finished[4] = {rest[0], rest[1], rest[2], rest[3]};
      substitute_in_quad<kUpper, kScales>(finished, own, divisors);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = in_order<kUpper>(k, 4);
        const Real passed = group.from(turn, finished[i]);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (kUpper ? q < turn : q > turn) rest[j] = fma(-passed, beside.at[j][i], rest[j]);
      }
    }
  }
#pragma unroll
  for (auto& rest : x) substitute_in_quad<kUpper, kScales>(rest, own, divisors);
}

// The same for a diagonal of any size.
template <bool kUpper, int kCount, class Group, class QuadAt>
DEVICE void substitute_in_any_range(Real (&x)[kCount][4], Group group, int turns,
                                    const Divisor<Real>* diagonal, const QuadAt& quad_at) {
  bool is_scaled = false;
#pragma unroll
  for (int i = 0; i < 4; ++i) is_scaled |= diagonal[4 * group.q + i].scale != 1;
  __any_sync(kAllLanes, is_scaled) ? substitute<kUpper, true>(x, group, turns, diagonal, quad_at)
                                   : substitute<kUpper, false>(x, group, turns, diagonal, quad_at);
}

}  // namespace potrf
"""
)

SOURCES["core/plain_tile.cuh"] = (
    r"""#line 1 "potrf/cuda/core/plain_tile.cuh"
// A square tile in shared memory, and a warp's products and solves with it in plain FP32.
//
// Layout. The tile is a QuadMatrix of kSteps register tiles on a side. A warp holds a warp tile of
// 16 rows in registers, which it takes 16 columns a step. Its patches are dealt to the lanes in an
// order of their own: see PairedLane.
//
// Waiting. The whole warp makes each call. The caller puts barriers between stores and reads.
#pragma once

#include "core/substitute.cuh"

namespace potrf {

// How products are taken off an entry.
enum class Summing {
  kInTurn,   // one at a time, so that rounding errors shrink as the entry does
  kInBlocks  // as sums of several, which errs less unless most of the entry cancels
};

// Shared memory serves 16-byte reads twice as fast if lanes i and i ^ 2 read the same place. So
// lanes trade patches, by swapping bits 1 and 2 of their numbers, and those two get the same
// columns.
struct PairedLane {
  static constexpr int kSize = 4;  // of the group that shares a row

  Lane patch;  // the lane whose patch this one holds
  int q;

  DEVICE static int partner(int lane) { return (lane & ~6) | (lane & 2) << 1 | (lane & 4) >> 1; }

  DEVICE explicit PairedLane(Lane lane) : patch{partner(lane.index)}, q(patch.index % 4) {}

  // The x of whoever holds that lane's patch, and of the patch with these rows and those columns.
  DEVICE static float from_patch(int lane, float x) {
    return __shfl_sync(kAllLanes, x, partner(lane));
  }
  DEVICE float from(int other, float x) const { return from_patch(patch.index - q + other, x); }

  // A register tile that was held in the usual order.
  DEVICE RegTile trade(RegTile tile) const {
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = __shfl_sync(kAllLanes, tile.at[e / 4][e % 4], patch.index);
    return tile;
  }
};

// All 16 entries of each of a lane's two rows of a register tile.
struct WholeRows {
  RegTile quarters[4];

  DEVICE WholeRows(const RegTile& tile, PairedLane lane) {
#pragma unroll
    for (int e = 0; e < 32; ++e)
      quarters[e / 8].at[e / 4 % 2][e % 4] = lane.from(e / 8, tile.at[e / 4 % 2][e % 4]);
  }
};

template <int kSteps>
struct PlainTile {
  QuadMatrix<kSteps * kRegTile> quads;

  DEVICE void put(const RegTile& tile, int i, int j, Lane lane) {
    quads.put(tile, i * kRegTile, j * kRegTile, lane);
  }

  // `rest`, less `left` times the transpose of register tile (i, j).
  DEVICE RegTile subtract(const RegTile& rest, const WholeRows& left, int i, int j, Summing summing,
                          PairedLane lane) const {
    RegTile sum;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      sum.at[e / 4][e % 4] = summing == Summing::kInTurn ? rest.at[e / 4][e % 4] : 0.0f;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const Quad quad = quads(4 * i + lane.q, 4 * j + c);
#pragma unroll
      for (int e = 0; e < 32; ++e) {
        const int k = e / 8, h = e / 4 % 2, r = e % 4;
        sum.at[h][r] = fmaf(-left.quarters[c].at[h][k], quad.at[r][k], sum.at[h][r]);
      }
    }
#pragma unroll
    for (int e = 0; e < 8; ++e)
      if (summing == Summing::kInBlocks) sum.at[e / 4][e % 4] += rest.at[e / 4][e % 4];
    return sum;
  }

  // Solves X T^T = x in place, for the triangle of register tile (j, j). `diagonal` is the whole
  // tile's. It needs no scales if its entries are square roots.
  template <bool kUpper, bool kScales>
  DEVICE void solve_step(RegTile& x, int j, const Divisor<float>* diagonal, PairedLane lane) const {
    const auto quad_at = [&](int r, int c) { return quads(4 * j + r, 4 * j + c); };
    kScales ? substitute_in_any_range<kUpper>(x.at, lane, 4, diagonal + j * kRegTile, quad_at)
            : substitute<kUpper, false>(x.at, lane, 4, diagonal + j * kRegTile, quad_at);
  }

  // Takes step j's solutions, which are in rest[0], out of so many later steps. Those move up by
  // one, so that one copy of the code serves every step.
  template <bool kUpper>
  DEVICE void eliminate(RegTile (&rest)[kSteps], int j, int later, Summing summing,
                        PairedLane lane) const {
    const WholeRows solved(rest[0], lane);
#pragma unroll
    for (int k = 1; k < kSteps; ++k)
      if (k <= later)
        rest[k - 1] = subtract(rest[k], solved, kUpper ? j - k : j + k, j, summing, lane);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/plain.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/plain.cuh"
// The attempt in plain FP32, which has FP32's range, and the last word on whether a matrix is
// definite.
//
// Roots and quotients are exact where they can be. In a matrix that may be singular, each entry
// takes its products off in turn, in the order of their columns. So a factor that FP32 can hold is
// found exactly, and rounding errors shrink as the entries do. Any other sums them in blocks.
//
// per_block_plain.cuh has the per-block kernel's attempt, and attempts/plain_task.cuh the tile
// kernel's. This file has what they share.
#pragma once

#include "core/plain_tile.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// A register tile of A as kPlain takes it. Its corner is so many rows `below` the diagonal.
DEVICE RegTile with_shift(RegTile tile, int below, const Matrix& matrix, float shift, Lane lane) {
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    float& entry = tile.at[e / 4][e % 4];
    if (below + lane.row() + e / 4 == lane.column() + e % 4) entry = matrix.shifted(entry, shift);
  }
  return tile;
}

// POTRF of a register tile, which it also leaves as tile (j, j) in shared memory. Its upper
// triangle and its rows past n may hold anything, before and after. Lane r takes row r, and has
// that row's least pivot.
//
// A diagonal entry is its pivot over the root. So a later row that repeats this one divides that
// back to the root, and its own pivot is then as near zero as can be.
template <int kSteps>
DEVICE RegTile factor_plainly(const RegTile& x, PlainTile<kSteps>& tile, int j, float least,
                              PairedLane lane) {
  const int own = reread_thread_index() % 32, r = j * kRegTile + own % kRegTile;
  tile.put(x, j, j, lane.patch);
  __syncwarp();
  float row[kRegTile];
#pragma unroll
  for (int c = 0; c < kRegTile; c += 4) read_four(row + c, tile.quads.four(r, j * kRegTile + c));
  float pivot = row[0];
#pragma unroll
  for (int k = 0; k < kRegTile; ++k) {
    // A pivot that is too small turns its column to NaN. The root does not wait for that test.
    const Root<float> root = Root<float>::of(__shfl_sync(kAllLanes, pivot, k));
    row[k] = root.divide(row[k] * __shfl_sync(kAllLanes, pivot < least ? not_a_number() : 1.0f, k));
    // The next pivot's lane needs no shuffle for it.
    if (k + 1 < kRegTile) pivot = fmaf(-row[k], row[k], row[k + 1]);
#pragma unroll
    for (int c = k + 1; c < kRegTile; ++c)
      row[c] = fmaf(-row[k], __shfl_sync(kAllLanes, row[k], c), row[c]);
  }
  __syncwarp();
#pragma unroll
  for (int c = 0; c < kRegTile; c += 4)
    if (own < kRegTile) write_four(tile.quads.four(r, j * kRegTile + c), chunk_of(row + c));
  __syncwarp();
  return tile.quads.get(j * kRegTile, j * kRegTile, lane.patch);
}

}  // namespace potrf
"""
)

SOURCES["core/transposed.cuh"] = (
    r"""#line 1 "potrf/cuda/core/transposed.cuh"
// Register tiles of a matrix that is stored column by column.
//
// A lane's patch is four pairs of neighbours, and one access of a warp covers four whole columns.
// The tile's corner is entry (top, left) of a matrix of order n. Places past n are left out.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// Gives zeros above the diagonal.
DEVICE RegTile load_by_columns(const float* matrix, int n, int top, int left, Lane lane) {
  const int r = top + lane.row(), c = left + lane.column();
  const float* from = matrix + int64_t(c) * n + r;
  RegTile tile;
#pragma unroll
  for (int i = 0; i < 4; ++i, from += n)
#pragma unroll
    for (int h = 0; h < 2; ++h) tile.at[h][i] = r + h < n && c + i <= r + h ? from[h] : 0.0f;
  return tile;
}

DEVICE void store_by_columns(const RegTile& tile, float* matrix, int n, int top, int left,
                             Lane lane, bool aligned) {
  const int r = top + lane.row(), c = left + lane.column();
  float* to = matrix + int64_t(c) * n + r;
#pragma unroll
  for (int i = 0; i < 4; ++i, to += n) {
    if (max(r, c + i) >= n) continue;
    if (aligned) {
      *reinterpret_cast<float2*>(to) = {tile.at[0][i], tile.at[1][i]};
    } else {
      to[0] = tile.at[0][i];
      if (r + 1 < n) to[1] = tile.at[1][i];
    }
  }
}

}  // namespace potrf
"""
)

SOURCES["arch/global.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/global.cuh"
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
"""
)

SOURCES["core/unaligned.cuh"] = (
    r"""#line 1 "potrf/cuda/core/unaligned.cuh"
// Register tiles of a matrix whose rows do not start on 16-byte boundaries.
//
// A lane's patch would take eight accesses that each touch eight rows. So a tile goes through a
// shared fragment, and meets global memory *strung out*: an access is two whole
// rows of it.
#pragma once

#include "arch/global.cuh"
#include "core/fragment.cuh"

namespace potrf {

struct StrungTile {
  float at[8];

  DEVICE static int row(int access, Lane lane) {
    return access % 4 * 4 + access / 4 + lane.index / kRegTile * 2;
  }
  DEVICE static int column(Lane lane) { return lane.index % kRegTile; }

  DEVICE static StrungTile from_patches(const RegTile& tile, SharedFragment& shared_fragment,
                                        Lane lane) {
    StrungTile strung;
    shared_fragment.write_tile(tile, lane);
    __syncwarp();
#pragma unroll
    for (int a = 0; a < 8; ++a) strung.at[a] = shared_fragment.row(0)[32 * a + lane.index];
    __syncwarp();
    return strung;
  }

  DEVICE RegTile to_patches(SharedFragment& shared_fragment, Lane lane) const {
#pragma unroll
    for (int a = 0; a < 8; ++a) shared_fragment.row(0)[32 * a + lane.index] = at[a];
    __syncwarp();
    const RegTile tile = shared_fragment.read_tile(lane);
    __syncwarp();
    return tile;
  }

  // Calls body(access, is_inside, place) for the tile whose corner is entry (top, left) of a matrix
  // of order n.
  template <class Float, class Body>
  DEVICE static void for_places(Float* matrix, int n, int top, int left, Lane lane, Body body) {
    const int r = top + row(0, lane), c = left + column(lane), rows = c < n ? n - r : 0;
    Float* const first = settled(matrix + (int64_t(r) * n + c));
#pragma unroll
    for (int a = 0; a < 8; ++a) body(a, row(a, {0}) < rows, first + row(a, {0}) * n);
  }

  DEVICE static StrungTile load(const float* matrix, int n, int top, int left, Lane lane) {
    StrungTile strung;
    for_places(matrix, n, top, left, lane, [&](int a, bool is_inside, const float* from) {
      strung.at[a] = ld_one_l2_128b_if(is_inside, from);
    });
    return strung;
  }

  DEVICE void store(float* matrix, int n, int top, int left, Lane lane) const {
    for_places(matrix, n, top, left, lane,
               [&](int a, bool is_inside, float* to) { st_if(is_inside, to, at[a]); });
  }

  DEVICE void store_evict_first(float* matrix, int n, int top, int left, Lane lane) const {
    for_places(matrix, n, top, left, lane, [&](int a, bool is_inside, float* to) {
      if (is_inside) st_cs(to, at[a]);
    });
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/view.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/view.cuh"
// A tile's way in from A, and the scales that it is given there.
//
// Layout. Warp w holds warp tile w of a tile: 16 rows, as a register tile for each step of 16
// columns.
#pragma once

#include "core/scaling.cuh"
#include "core/transposed.cuh"
#include "core/unaligned.cuh"
#include "factor/tiled/params.cuh"

namespace potrf {

struct Scales {
  union {
    float column[kTile];    // for a tile under the diagonal
    float diagonal[kTile];  // for one on it: its diagonal entries, scaled
  };
  float row[kTile];
};

// Asks L2 for one of a tile's 128 rows, as it is stored.
DEVICE void prefetch_line(const Matrix& matrices, TilePlace place, int line) {
  const bool by_columns = matrices.has(kInputIsByColumns);
  const int n = matrices.n, row = (by_columns ? place.column : place.row) * kTile + line;
  const int left = (by_columns ? place.row : place.column) * kTile;
  const float* from = matrices.input + (int64_t(place.matrix) * n + row) * n;
#pragma unroll
  for (int c = left; c < left + kTile; c += 32)
    if (by_columns ? c < n && row < min(n, c + 32) : row < n && c <= row) prefetch_l2(from + c);
}

// One tile of one matrix, as one thread sees it.
struct TileView : ThreadCoord {
  Matrix matrix;
  int top, left;  // the tile's first row and column
  bool aligned;

  DEVICE TileView(const Matrix& matrices, TilePlace place, ThreadCoord coord = ThreadCoord::own())
      : ThreadCoord(coord),
        matrix(matrices[place.matrix]),
        top(place.row * kTile),
        left(place.column * kTile),
        aligned(matrices.has_aligned_rows()) {}

  DEVICE int live_warp_tiles() const {
    return min(kWarps, (matrix.n - top + kRegTile - 1) / kRegTile);
  }
  DEVICE int local_row() const { return warp_tile_top() + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  DEVICE const float* column_scales(const Scales& scales) const {
    return top == left ? scales.row : scales.column;
  }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return (warp < kWarps / 2 ? top : left - kTile) + thread(); }

  DEVICE float load_diagonal() const {
    return scaled_index() < matrix.n ? matrix.input[scaled_index() * (matrix.n + int64_t(1))]
                                     : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float loaded, uint32_t seed) const {
    const float diagonal = loaded + matrix.jitter;
    const float scale = row_scale<Precision>(diagonal, scaled_index(), seed);
    if (warp < kWarps / 2)
      scales.row[thread()] = scale;
    else
      scales.column[thread() - kTile] = top == left ? diagonal * scale * scale : scale;
  }

  // Starts the loads that `arrange` takes. Places above the diagonal or past n get junk, which
  // never reaches a real entry.
  DEVICE void load(WarpTile& warp_tile) const {
    const int n = matrix.n, first_row = top + warp_tile_top();
    if (matrix.has(kInputIsByColumns)) {
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        warp_tile[b] = load_by_columns(matrix.input, n, first_row, left + b * kRegTile, lane);
    } else if (aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float* from = matrix.input + int64_t(row() + h) * n + column();
        const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          unpack(warp_tile[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
      }
    } else {
      const int c = left + StrungTile::column(lane);
#pragma unroll
      for (int a = 0; a < 8; ++a) {
        const int r = first_row + StrungTile::row(a, lane), room = r < n ? r + 1 - c : 0;
        const float* from = matrix.input + int64_t(r) * n + c;
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          warp_tile[b].at[a / 4][a % 4] =
              ld_one_l2_128b_if(b * kRegTile < room, from + b * kRegTile);
      }
    }
  }

  // Makes a loaded warp tile ready for its updates. Rows that are not aligned pass through `spare`.
  DEVICE void arrange(WarpTile& warp_tile, SharedFragment& spare) const {
    if (aligned || matrix.has(kInputIsByColumns)) return;
#pragma unroll
    for (RegTile& tile : warp_tile) {
      StrungTile strung;
#pragma unroll
      for (int a = 0; a < 8; ++a) strung.at[a] = tile.at[a / 4][a % 4];
      tile = strung.to_patches(spare, lane);
    }
  }

  // A branch on `b` would become an index, and put the warp tile in local memory.
  DEVICE void jitter(WarpTile& warp_tile) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      jitter_diagonal(warp_tile[b], b == warp ? matrix.jitter : 0.0f, lane);
  }

  DEVICE void apply_scales(WarpTile& warp_tile, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      float columns[4];
      read_four(columns, column_scales(scales) + b * kRegTile + lane.column());
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = warp_tile[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/attempts/plain_warp.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/attempts/plain_warp.cuh"
// A warp's arithmetic in a task of the attempt kPlain; see factor/plain.cuh.
//
// Layout. Warp w holds warp tile w of the tile, unscaled. The right operand of each product, or the
// triangle of a solve, is a tile of L in shared memory. The zeros are an earlier attempt's.
//
// Waiting. The whole block makes each call, and meets in it.
#pragma once

#include "arch/cp_async.cuh"
#include "factor/attempts/verdict.cuh"
#include "factor/plain.cuh"
#include "factor/tiled/view.cuh"

namespace potrf {

struct PlainShared {
  PlainTile<kSteps> tile;
  Divisor<float> diagonal[kTile];
  float least_pivots[kTile];
  SharedFragment spares[kWarps];
  uint32_t polled[2], agreed;
  int draws;  // how often the block has drawn a ticket in this attempt, so zero in a rehearsal
  Drawn drawn;
};

DEVICE void add_input(WarpTile& warp_tile, const TileView& view, float shift) {
  const int top = view.top + view.warp_tile_top();
  const auto fetched =
      WarpTileView(view.matrix.a_view(), top, view.left, view.lane).fetch_run<kSteps>();
#pragma unroll
  for (int b = 0; b < kSteps; ++b) {
    const int below = top - view.left - b * kRegTile;
    warp_tile[b] = warp_tile[b] + with_shift(fetched[b], below, view.matrix, shift, view.lane);
  }
}

// One warp's part of the work.
struct PlainWarp {
  PairedLane lane;
  TileView view;  // as seen from that lane's patch
  PlainShared& shared;
  Summing summing;

  DEVICE PlainWarp(const TileView& own, PlainShared& shared, Summing summing)
      : lane(own.lane), view(own), shared(shared), summing(summing) {
    view.lane = lane.patch;
  }

  // This warp's warp tile of the tile of L at (top, left).
  DEVICE WarpTileView of_l(int top, int left) const {
    return {view.matrix.l_view(), top + view.warp * kRegTile, left, view.lane};
  }

  // For sums in blocks: adds the earlier tile columns' sum, which waits in this tile's place in L,
  // to that of column `done`. Unless that is the last, the total goes there, and the warp tile is
  // zeroed.
  DEVICE void accumulate(WarpTile& warp_tile, int done) const {
    const WarpTileView own = of_l(view.top, view.left);
    if (done > 0) {
      const auto earlier = own.fetch_run<kSteps>();
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tile[b] = warp_tile[b] + earlier[b];
    }
    if ((done + 1) * kTile == view.left) return;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) own.store(warp_tile[b], b * kRegTile), warp_tile[b] = {};
  }

  // Starts to copy steps [first, end) of a tile in the row of this task's diagonal tile to shared
  // memory. Each thread takes one entry of each register tile.
  DEVICE void stage(int left, int first, int end) const {
    const View l = view.matrix.l_view();
    const int minor = reread_thread_index() % kRegTile, major = reread_thread_index() / kRegTile;
    const int r = l.down == 1 ? minor : major, c = l.down == 1 ? major : minor;
    __syncthreads();
#pragma unroll 1
    for (int column = first * kRegTile + c; column < end * kRegTile; column += kRegTile) {
      const float* from = &l.at(view.left + r, left + column);
      // In a QuadMatrix, an entry is 16 numbers from the one 16 rows above it.
      float* const to = shared.tile.quads.four(r, column) + column % 4;
#pragma unroll
      for (int below = 0; below < kTile; below += kRegTile, from += kRegTile * l.down) {
        const int row = view.left + r + below;
        if (left + column <= row && row < l.rows) cp_async_4(to + below, from);
      }
    }
    cp_async_commit();
  }

  DEVICE static void await_staged() { cp_async_wait<0>(), __syncthreads(); }

  // Subtracts the products of steps [first, end) of the tile column that starts at `left`.
  DEVICE void subtract(WarpTile& warp_tile, int left, int first, int end) const {
    const WarpTileView own = of_l(view.top, left);
    const bool needs_all = view.top != view.left || view.warp >= kSteps / 2;
    auto next = own.fetch<1>(first * kRegTile);
    stage(left, first, end);
    await_staged();
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      const WholeRows rows(next[0], lane);
      next = own.fetch<1>(min(step + 1, end - 1) * kRegTile);
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        if (b < kSteps / 2 || needs_all)
          warp_tile[b] = shared.tile.subtract(warp_tile[b], rows, b, step, summing, lane);
    }
  }

  // Copies steps [first, end) of the triangle of TRSM to shared memory.
  DEVICE void stage_triangle(int first, int end) const {
    const int r = first * kRegTile + reread_thread_index();
    const float root = r < end * kRegTile ? view.matrix.l(view.left + r, view.left + r) : 1.0f;
    stage(view.left, first, end);
    if (r < end * kRegTile) shared.diagonal[r] = Divisor<float>::of(root);
    await_staged();
  }

  // Factors this warp's register tile on the diagonal. Returns the order of the first leading minor
  // that ends in its rows and is not positive definite, or zero.
  DEVICE int factor_corner(RegTile& corner) const {
    const int top = view.warp * kRegTile, r = top + reread_thread_index() % kRegTile;
    corner = factor_plainly(corner, shared.tile, view.warp, shared.least_pivots[r], lane);
    const float root = shared.tile.quads.at(r, r);
    if (reread_thread_index() % 32 < kRegTile) shared.diagonal[r] = Divisor<float>::of(root);
    const uint32_t faults =
        __ballot_sync(kAllLanes, !(root > 0.0f) && view.top + r < view.matrix.n);
    return faults ? view.top + top + __ffs(faults) : 0;
  }

  // Stores a step of this warp tile, which `own` views. Rows that are not aligned go strung out.
  DEVICE void store(const RegTile& x, int step, const WarpTileView& own, bool is_corner) const {
    const Matrix& matrix = view.matrix;
    if (is_corner || view.aligned || matrix.has(kOutputIsByColumns))
      return own.store(x, step * kRegTile);
    StrungTile::from_patches(x, shared.spares[view.warp], view.lane)
        .store(matrix.output, matrix.n, view.top + view.warp_tile_top(),
               view.left + step * kRegTile, view.lane);
  }

  // Steps [first, end) of TRSM or, in a tile on the diagonal, of POTRF. There warp k first factors
  // its corner at step k, and the warps below build the triangle as they solve against it. Returns
  // what `factor_corner` does.
  //
  // Each step shifts the warp tile left. Once it has stored so many steps, it may call
  // on_stored(steps), where the block must meet. It does so for the last.
  template <class OnStored>
  DEVICE int take_steps(WarpTile& warp_tile, int first, int end, bool stores,
                        OnStored on_stored) const {
    const WarpTileView own = of_l(view.top, view.left);
    const bool is_diagonal = view.top == view.left, is_live = view.warp < view.live_warp_tiles();
    const int corner = is_diagonal ? view.warp : kSteps;
    int order = 0;
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      if (step == corner) order = factor_corner(warp_tile[0]);
      if (is_diagonal) __syncthreads();
      const bool solves = is_live && step < corner;
      if (solves) shared.tile.solve_step<false, false>(warp_tile[0], step, shared.diagonal, lane);
      if (solves && is_diagonal) shared.tile.put(warp_tile[0], view.warp, step, view.lane);
      if (stores && step <= corner) store(warp_tile[0], step, own, step == corner);
      if (is_diagonal || step % 2 || step + 1 == end) on_stored(step + 1);
      if (solves)
        shared.tile.eliminate<false>(warp_tile, step, min(corner, kSteps - 1) - step, summing,
                                     lane);
    }
    return order;
  }
};

}  // namespace potrf
"""
)

SOURCES["core/newton.cuh"] = (
    r"""#line 1 "potrf/cuda/core/newton.cuh"
// POTRF of one register tile at `high` by Newton's iteration, which has no chain of 16 pivots.
//
// It looks for the inverse W of the tile's factor. Let W D W^T = I + E, and let G be minus E's
// lower triangle, with half of its diagonal. Then (I + G) W leaves an E of second order. E is kept
// in FP16 and W in FP32, so the errors that stay are about 2^-11 of the first E.
//
// Layout. One warp works, with each matrix in a register tile.
#pragma once

#include "core/product.cuh"

namespace potrf {

// The size of E is the largest sum of squares in a 2 x 2 part of it. A last round from that size
// leaves errors of about that size. Past these limits the iteration would be slower than pivots, or
// might not settle at all.
constexpr float kMaxNewtonTolerance = 0x1p-13f, kMaxNewtonSize = 0.25f;
// A test after fewer rounds would cost more than it spares.
constexpr int kMinNewtonRounds = 3, kMaxNewtonRounds = 5;

// A register tile in FP16, paired as the tensor cores leave their sums: x has columns 0 and 2 of
// the patch's first row, and y columns 1 and 3. A product does not mind, as both operands agree.
struct HalfTile {
  uint32_t x, y, z, w;

  DEVICE static HalfTile of(const RegTile& tile) {
    const auto& [upper, lower] = tile.at;
    return {cvt_f16x2(upper[0], upper[2]), cvt_f16x2(upper[1], upper[3]),
            cvt_f16x2(lower[0], lower[2]), cvt_f16x2(lower[1], lower[3])};
  }

  DEVICE HalfTile pin() const { return {pinned(x), pinned(y), pinned(z), pinned(w)}; }

  // Entry by entry.
  DEVICE HalfTile operator*(HalfTile b) const {
    return {mul_f16x2(x, b.x), mul_f16x2(y, b.y), mul_f16x2(z, b.z), mul_f16x2(w, b.w)};
  }

  // Of each half of the patch.
  DEVICE uint32_t squares() const {
    return fma_f16x2(x, x, fma_f16x2(y, y, fma_f16x2(z, z, mul_f16x2(w, w))));
  }
};

// Entry by entry.
DEVICE HalfTile multiply_add(HalfTile a, HalfTile b, HalfTile c) {
  return {fma_f16x2(a.x, b.x, c.x), fma_f16x2(a.y, b.y, c.y), fma_f16x2(a.z, b.z, c.z),
          fma_f16x2(a.w, b.w, c.w)};
}

// c + a b^T
DEVICE RegTile plus_product(RegTile c, HalfTile a, HalfTile b) {
  add_product(c, {a.x, a.z, a.y, a.w}, {b.x, b.y, b.z, b.w});
  return c;
}

DEVICE HalfTile plus_product(HalfTile c, HalfTile a, HalfTile b) {
  mma_m16n8k16_f16(c.x, c.z, {a.x, a.z, a.y, a.w}, {b.x, b.y});
  mma_m16n8k16_f16(c.y, c.w, {a.x, a.z, a.y, a.w}, {b.z, b.w});
  return c;
}

// Added to two sizes in FP16, this carries into the sign of any that is over the limit, or NaN.
DEVICE uint32_t headroom(float limit) { return 0x7fff7fffu - cvt_f16x2(limit, limit); }

DEVICE uint32_t overflows(uint32_t sizes, uint32_t headroom) {
  return (sizes + headroom) & 0x80008000u;
}

// The factor whose inverse the iteration has found, to FP32's accuracy. With L = D W^T, which is
// off by what is left unsettled, one step of refinement gives L + L (I - W L).
DEVICE RegTile factor_from_inverse(const RegTile& tile, const SplitFragment<2>& inverse,
                                   Lane lane) {
  const SplitFragment<2> d = split<2>(tile);
  const RegTile minus_l = subtract_product({}, NegatedA<2>(d), inverse);
  const RegTile minus_transpose = subtract_product({}, NegatedA<2>(inverse), d);
  RegTile minus_one;
#pragma unroll
  for (int e = 0; e < 8; ++e)
    minus_one.at[e / 4][e % 4] = lane.row() + e / 4 == lane.column() + e % 4 ? -1.0f : 0.0f;
  const RegTile error =
      subtract_product(minus_one, NegatedA<2>(split<2>(minus_transpose)), inverse);
  RegTile factor = subtract_product(minus_l, NegatedA<1>(split<1>(minus_l)), split<1>(error));
#pragma unroll
  for (int e = 0; e < 8; ++e)
    factor.at[e / 4][e % 4] =
        lane.row() + e / 4 < lane.column() + e % 4 ? 0.0f : -factor.at[e / 4][e % 4];
  return factor;
}

// What all of a warp's iterations have in common.
struct Newton {
  // What an iteration needs beside its tile. One warp may prepare it in shared memory for another.
  struct alignas(8) Start {
    uint32_t scales[kRegTile / 2];      // the first W, a diagonal in FP16
    uint32_t tolerances[kRegTile / 2];  // for each pair of rows

    // The tile may take a small update afterward. The iteration will refuse one that is not whole.
    DEVICE void put_scales(const RegTile& tile, bool is_whole, Lane lane) {
      const int g = lane.index / 4;
      const uint32_t own = cvt_f16x2(rsqrt_approx(g % 2 ? tile.at[0][2] : tile.at[0][0]),
                                     rsqrt_approx(g % 2 ? tile.at[1][3] : tile.at[1][1]));
      if (lane.index % 4 == g / 2) scales[g] = is_whole ? own : 0;
    }

    DEVICE void put_tolerance(float tolerated, Lane lane) {
      if (lane.index % 4 == 0) tolerances[lane.index / 4] = headroom(tolerated);
    }
  };

  // A lane's share of that.
  struct Guess {
    float2 rows;
    RegTile scales;  // of each entry: its row's times its column's
    uint32_t tolerance;

    Guess() = default;

    DEVICE Guess(const Start& start, Lane lane)
        : rows(cvt_f32x2(start.scales[lane.index / 4])),
          tolerance(start.tolerances[lane.index / 4]) {
      const uint2 pairs = reinterpret_cast<const uint2*>(start.scales)[lane.index % 4];
      const float2 near = cvt_f32x2(pairs.x), far = cvt_f32x2(pairs.y);
      const float columns[4] = {near.x, near.y, far.x, far.y};
#pragma unroll
      for (int k = 0; k < 8; ++k)
        scales.at[k / 4][k % 4] = (k / 4 ? rows.y : rows.x) * columns[k % 4];
    }
  };

  float minus_one[2];      // -I, in the first row's columns 0 and 2. The second has it in 1 and 3
  HalfTile to_g, to_rest;  // E times these is G, and E + G

  DEVICE explicit Newton(Lane lane) {
    RegTile factors, rest;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int below = lane.row() + e / 4 - lane.column() - e % 4;
      factors.at[e / 4][e % 4] = below > 0 ? -1.0f : below ? 0.0f : -0.5f;
      rest.at[e / 4][e % 4] = 1.0f + factors.at[e / 4][e % 4];
    }
    to_g = HalfTile::of(factors).pin(), to_rest = HalfTile::of(rest).pin();
#pragma unroll
    for (int i = 0; i < 2; ++i)
      minus_one[i] = pinned(lane.row() == lane.column() + 2 * i ? -1.0f : 0.0f);
  }

  DEVICE RegTile diagonal(float upper, float lower) const {
    const float near = -minus_one[0], far = -minus_one[1];
    return {{{near * upper, 0.0f, far * upper, 0.0f}, {0.0f, near * lower, 0.0f, far * lower}}};
  }

  // Returns whether `w` is the inverse. It reads both of the tile's triangles.
  DEVICE bool invert(const RegTile& tile, const Guess& guess, RegTile& w) const {
    w = diagonal(guess.rows.x, guess.rows.y);
    HalfTile transpose = HalfTile::of(w);
    RegTile first = diagonal(-1.0f, -1.0f);
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int h = k / 4, i = k % 4;
      first.at[h][i] = fmaf(tile.at[h][i], guess.scales.at[h][i], first.at[h][i]);
    }
    HalfTile e = HalfTile::of(first);
    const uint32_t is_hopeless = overflows(e.squares(), headroom(kMaxNewtonSize));
#pragma unroll
    for (int round = 1; round <= kMaxNewtonRounds; ++round) {
      // As E + G + G^T is zero, the next E is G E + (E + G + G E) G^T.
      const HalfTile g = e * to_g, product = plus_product(HalfTile{}, g, e);
      w = plus_product(w, g, transpose);
      if (round >= kMinNewtonRounds) {
        const uint32_t is_over = overflows(e.squares(), guess.tolerance) | is_hopeless;
        if (__builtin_expect(!__any_sync(kAllLanes, is_over), true)) return true;
        if (round == kMinNewtonRounds && __any_sync(kAllLanes, is_hopeless)) break;
      }
      e = plus_product(product, multiply_add(e, to_rest, product), g);
      transpose = plus_product(transpose, transpose, g);
    }
    return false;
  }
};

}  // namespace potrf
"""
)

SOURCES["pipeline/copies.cuh"] = (
    r"""#line 1 "potrf/cuda/pipeline/copies.cuh"
// One warp's asynchronous copies to shared memory.
//
// They go in *segments* of 512 bytes, a warp's widest access. Where the card has bulk copies, one
// instruction starts each long run of segments. Otherwise every lane uses cp.async.
#pragma once

#include "arch/bulk.cuh"
#include "arch/cp_async.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

constexpr int kSegmentBytes = 512;

// Segments in global memory, which lie in contiguous runs.
struct Segments {
  char* first;
  int run_log2 = 16;
  int pitch = 0;  // from one run to the next, in bytes

  DEVICE char* at(int i) const {
    return first + ((i >> run_log2) * pitch + (i & (1 << run_log2) - 1) * kSegmentBytes);
  }

  // A bulk copy takes as long to start as two or three segments do by cp.async.
  DEVICE bool goes_in_bulk() const { return kHasBulkCopies && run_log2 >= 2; }

  // `start` is in the first run, or starts one. The barrier's present phase waits for bulk copies.
  // The caller must see to the others.
  DEVICE void copy(char* to, int start, int count, Mbarrier& barrier, Lane lane) const {
    if (goes_in_bulk()) {
      const int run = min(count, 1 << run_log2);
      const char* from = at(start);
#pragma unroll 1
      for (; count > 0; count -= run, to += run * kSegmentBytes, from += pitch)
        cp_async_bulk(to, from, run * kSegmentBytes, barrier);
    } else {
      to += 16 * lane.index;
      const char* from = at(start) + 16 * lane.index;
      const int second = at(1) - first, pair = at(2) - first;
#pragma unroll 4
      for (int i = 0; i < count; i += 2, to += 2 * kSegmentBytes, from += pair) {
        cp_async_16(to, from);
        if (i + 1 < count) cp_async_16(to + kSegmentBytes, from + second);
      }
    }
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/triangle.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/triangle.cuh"
// A factored diagonal tile in the form that a solve needs, and TRSM against it.
//
// Layout. It is a run of segments for each step: the packed pivots, and then the split register
// tiles under them. It has the same form in shared and in global memory.
#pragma once

#include "core/packed.cuh"
#include "pipeline/copies.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

template <class Precision>
struct Triangle {
  static constexpr int kParts = Precision::kParts;
  static constexpr int kFirstRun = 2 + (kSteps - 1) * kParts;  // each later one is kParts shorter
  static constexpr int kSegments = kSteps * kFirstRun - kParts * kSteps * (kSteps - 1) / 2;

  uint4 segments[kSegments][32];

  DEVICE auto* run(int step) {
    return segments + (step * kFirstRun - kParts * (step * (step - 1) >> 1));
  }

  DEVICE SharedFragment& pivots(int step) { return reinterpret_cast<SharedFragment&>(*run(step)); }

  // Only its first kParts parts are its own.
  DEVICE SharedFragment& under(int step, int warp_tile) {
    return reinterpret_cast<SharedFragment&>(run(step)[2 + (warp_tile - step - 1) * kParts]);
  }
};

// Solves a warp tile against a triangle. It calls await_step(step) before it reads that step, and
// on_solved(step, x) with each result as it is rounded.
template <class Precision, class Await, class OnSolved>
DEVICE void solve_warp_tile(WarpTile& warp_tile, Triangle<Precision>& triangle, Lane lane,
                            Await await_step, OnSolved on_solved) {
  constexpr int kParts = Precision::kParts;
  const auto eliminate = [&](const SplitFragment<kParts>& solved, int step, int b) {
    const auto below = triangle.under(step, b).template read<kParts>(lane);
    warp_tile[b] = subtract_product(warp_tile[b], NegatedA<kParts>(solved), below);
  };
  // A step needs only its own register tile, so the others take the last step while it solves.
  SplitFragment<kParts> earlier{};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const RightSolver<Precision> solver(warp_tile[step]);
    await_step(step);
    warp_tile[step] = solver.solve(triangle.pivots(step), lane);
#pragma unroll
    for (int b = 1; b < kSteps; ++b)
      if (step > 0 && b > step) eliminate(earlier, step - 1, b);
    earlier = split<kParts>(warp_tile[step]);
    if (step + 1 < kSteps) eliminate(earlier, step, step + 1);
    on_solved(step, earlier);
  }
}

}  // namespace potrf
"""
)

SOURCES["arch/fp64.cuh"] = (
    r"""#line 1 "potrf/cuda/arch/fp64.cuh"
// Instructions for float64: the tensor cores, estimates, and accesses to memory.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// c += a b for a 16 x 8 matrix a and an 8 x 8 one b, spread over the warp, with the roundings of
// FMAs. Lane 4 g + q has a's entries (g, q), (g + 8, q), (g, q + 4) and (g + 8, q + 4), b's (q, g)
// and (q + 4, g), and c's (g, 2 q), (g, 2 q + 1), (g + 8, 2 q) and (g + 8, 2 q + 1).
DEVICE void mma_m16n8k8(double (&c)[2][2], const double (&a)[4], double2 b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0][0]), "+d"(c[0][1]), "+d"(c[1][0]), "+d"(c[1][1])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b.x), "d"(b.y));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[i % 2][0]), "+d"(c[i % 2][1])
        : "d"(a[i]), "d"(i < 2 ? b.x : b.y));
#endif
}

// Each is good to 20 bits, and its last 32 are zeros. Both flush subnormal numbers to zero.
DEVICE double rcp_approx(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

DEVICE double rsqrt_approx(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

// Copies one number, or writes a zero and reads nothing.
DEVICE void cp_async_or_zero(bool wanted, double* to, const double* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 8 : 0)
               : "memory");
}

DEVICE void cp_async_once(double* to, const double* from) { cp_async_or_zero(true, to, from); }

DEVICE double2 ld_cs(const double2* from) { return __ldcs(from); }

DEVICE void st_if(bool wanted, double* to, double x) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f64 [%1], %2;}" ::"r"(int(wanted)),
      "l"(to), "d"(x)
      : "memory");
}

DEVICE void st_cs_if(bool wanted, double* to, double2 v) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v2.f64 [%1], {%2, %3};}" ::"r"(
                   int(wanted)),
               "l"(to), "d"(v.x), "d"(v.y));
}

// Each word is read, or written, all at once.
DEVICE ulonglong2 ld_relaxed(const ulonglong2* from) {
  ulonglong2 v;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(v.x), "=l"(v.y) : "l"(from));
  return v;
}

DEVICE void st_relaxed(ulonglong2* to, ulonglong2 v) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(v.x), "l"(v.y));
}

}  // namespace potrf
"""
)

SOURCES["core/doubles.cuh"] = (
    r"""#line 1 "potrf/cuda/core/doubles.cuh"
// The overloads for float64 of core/scalars.cuh's functions.
#pragma once

#include "arch/fp64.cuh"
#include "core/scalars.cuh"

namespace potrf {

template <>
struct Root<double> {
  double high, low;  // the reciprocal is their sum, and `high` has 21 bits

  // With e = 1 - pivot high^2, the reciprocal is high (1 + e / 2 + 3 e^2 / 8) to 57 bits.
  DEVICE static Root refined(double pivot, double high) {
    const double error = fma(-(pivot * high), high, 1.0);
    return {high, fma(error, 0.375, 0.5) * (high * error)};
  }

  // From the root itself.
  DEVICE static Root from(double root) {
    const double high = rcp_approx(root), error = fma(-root, high, 1.0);
    return {high, fma(error, error, error) * high};
  }

  // PTX's own way with subnormal numbers is a call, round which registers spill.
  DEVICE static Root of(double pivot) {
    const bool is_subnormal = pivot < 0x1p-1022;
    const double estimate = rsqrt_approx(is_subnormal ? pivot * 0x1p64 : pivot);
    return refined(pivot, is_subnormal ? estimate * 0x1p32 : estimate);
  }

  DEVICE Root in_lane(int lane) const {
    return {__shfl_sync(kAllLanes, high, lane), __shfl_sync(kAllLanes, low, lane)};
  }

  DEVICE double divide(double x) const { return fma(x, high, x * low); }
};

struct FourDoubles {
  double x, y, z, w;
};

DEVICE double2 chunk_of(const double* x) { return {x[0], x[1]}; }

DEVICE void read_chunk(double* x, const double* aligned) {
  const double2 v = *reinterpret_cast<const double2*>(aligned);
  x[0] = v.x, x[1] = v.y;
}

DEVICE void read_four(double* four, const double* aligned) {
  read_chunk(four, aligned), read_chunk(four + 2, aligned + 2);
}

DEVICE void write_four(double* aligned, FourDoubles v) {
  double2* const to = reinterpret_cast<double2*>(aligned);
  to[0] = {v.x, v.y}, to[1] = {v.z, v.w};
}

}  // namespace potrf
"""
)

SOURCES["schedule/sentinel.cuh"] = (
    r"""#line 1 "potrf/cuda/schedule/sentinel.cuh"
// Numbers that a block hands to others with no flag, and so in one trip through L2.
//
// Their place is first filled with sentinels, a word that no number is sent as. So a reader polls
// the numbers themselves.
#pragma once

#include "arch/sync.cuh"
#include "core/doubles.cuh"

namespace potrf {

constexpr uint32_t kSentinel = 0xffffffffu;

DEVICE uint32_t largest_word(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// In any lane's chunks.
template <int kCount>
DEVICE bool any_sentinel(const uint4 (&chunks)[kCount]) {
  uint32_t largest = 0;
#pragma unroll
  for (const uint4& chunk : chunks) largest = max(largest, largest_word(chunk));
  return __any_sync(kAllLanes, largest == kSentinel);
}

// Rounding to FP16 never gives a sentinel. In FP32 it is a NaN, and so is the word below it.
DEVICE uint4 without_sentinels(uint4 v) {
  constexpr uint32_t kMost = kSentinel - 1;
  return {min(v.x, kMost), min(v.y, kMost), min(v.z, kMost), min(v.w, kMost)};
}

// One chunk, as it is sent.
template <class Scalar>
struct Sent;

template <>
struct Sent<float> {
  uint4 words{kSentinel};

  DEVICE static void send(float* to, const float* x) {
    const auto word = [&](int i) { return __float_as_uint(x[i]); };
    st_relaxed_if(true, to, without_sentinels({word(0), word(1), word(2), word(3)}));
  }

  DEVICE void ask(const float* from) { ld_relaxed_if(true, words, from); }
  DEVICE bool has_arrived() const { return largest_word(words) != kSentinel; }

  DEVICE void open(float* x) const {
    const auto number = [](uint32_t word) { return __uint_as_float(word); };
    unpack(x, {number(words.x), number(words.y), number(words.z), number(words.w)});
  }
};

// Here the sentinel is two words, which are written and read together.
template <>
struct Sent<double> {
  ulonglong2 words{~0ull};

  DEVICE static void send(double* to, const double* x) {
    const auto word = [&](int i) { return min(0ull + __double_as_longlong(x[i]), ~1ull); };
    st_relaxed(reinterpret_cast<ulonglong2*>(to), {word(0), word(1)});
  }

  DEVICE void ask(const double* from) {
    words = ld_relaxed(reinterpret_cast<const ulonglong2*>(from));
  }
  DEVICE bool has_arrived() const { return ~words.x && ~words.y; }

  DEVICE void open(double* x) const {
    x[0] = __longlong_as_double(words.x), x[1] = __longlong_as_double(words.y);
  }
};

// Four numbers, whose chunks lie kPitch apart. A reader may ask for them well before it takes them.
template <class Scalar, int kPitch = 16 / sizeof(Scalar)>
struct HandOff {
  static constexpr int kInChunk = 16 / sizeof(Scalar);

  Sent<Scalar> chunks[4 / kInChunk];

  DEVICE static void send(Scalar* to, const Scalar* four) {
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) Sent<Scalar>::send(to + i / kInChunk * kPitch, four + i);
  }

  DEVICE void ask(const Scalar* from) {
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) chunks[i / kInChunk].ask(from + i / kInChunk * kPitch);
  }

  DEVICE bool has_arrived() const {
    return chunks[0].has_arrived() && chunks[3 / kInChunk].has_arrived();
  }

  DEVICE void take(Scalar* four, const Scalar* from) {
    while (!has_arrived()) ask(from);
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) chunks[i / kInChunk].open(four + i);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/diagonal.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/diagonal.cuh"
// POTRF of a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. The result goes to a Triangle in shared memory, and to one in global memory if later
// tasks need it. A warp tile's *corner* is its register tile on the diagonal.
//
// Waiting. Warp tile 0 is only a corner, so warp 0 is free to be the *pivot warp*, which runs the
// whole critical path in its registers. The others are *followers*, which take the steps left of
// their corners. A step before its last, a follower hands its last two register tiles to the pivot
// warp, which looks ahead by making that last step itself.
//
//     pivot warp   factor k | handed | solved   solve (k + 1, k), update, factor k + 1 | handed
//                                        |                                                |
//     followers                       solved | solve | column | update; k + 2 hands over -+
//
// The pivot warp's time is that of its instructions, issued one after another. Few blocks run this
// code, and mostly from a cold instruction cache, so its loops stay rolled.
#pragma once

#include "core/newton.cuh"
#include "factor/tiled/barriers.cuh"
#include "factor/tiled/triangle.cuh"
#include "factor/tiled/view.cuh"
#include "schedule/sentinel.cuh"

namespace potrf {

// The arrays go by warp tile.
struct DiagonalScratch {
  PivotScratch pivot;
  SharedFragment pivots[kWarps];
  float stagger[kRegTile];  // puts a pivot fragment's row and its companion's on different banks
  SharedFragment companions[kWarps];  // each first carries its corner to the pivot warp
  RightSolver<Highest>::Stored handed;
  Newton::Start starts[kWarps];
  uint32_t has_settled[kWarps];  // at `high`, whether Newton's iteration found the pivots
};

// Where Newton's iteration gives up. Returns the inverse of the tile's factor. Inlined, its
// preparations would be hoisted onto the critical path.
OUT_OF_LINE RegTile invert_by_pivots(RegTile tile, uint32_t scratch_address, int step, Lane lane) {
  DiagonalScratch& scratch = shared_at<DiagonalScratch>(scratch_address);
  PivotTile<High>{lane, scratch.pivots[step], scratch.companions[step]}.factor(tile, scratch.pivot);
  if (lane.index == 0) scratch.has_settled[step] = false;
  return scratch.pivots[step].read_tile(lane);
}

// A branch on `b` would become an index, and put the warp tile in local memory.
DEVICE RegTile corner_of(const WarpTile& warp_tile, int warp) {
  RegTile corner = warp_tile[0];
#pragma unroll
  for (int e = 8; e < 8 * kSteps; ++e) {
    const float entry = made_now(warp_tile[e / 8].at[e / 4 % 2][e % 4]);
    if (e / 8 == warp) corner.at[e / 4 % 2][e % 4] = entry;
  }
  return corner;
}

// Copies a register tile's lower triangle to its upper one.
DEVICE RegTile symmetric(RegTile tile, SharedFragment& spare, Lane lane) {
  spare.write_tile(tile, lane);
  __syncwarp();
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int r = lane.row() + e / 4, c = lane.column() + e % 4;
    tile.at[e / 4][e % 4] = spare.row(max(r, c))[min(r, c)];
  }
  __syncwarp();
  return tile;
}

// Warps are dealt to four schedulers in turn, and whatever warp 4 does slows warp 0. So it trades
// its warp tile for warp 1's, which has only one step to take. Returns the thread's new place.
DEVICE ThreadCoord trade_warp_tiles(WarpTile& warp_tile, ThreadCoord coord,
                                    DiagonalScratch& scratch) {
  constexpr int kShort = 1, kLong = 4;
  if (coord.warp != kShort && coord.warp != kLong) return coord;
  const auto place = [&](int warp) {
    return (warp == kShort ? scratch.pivots : scratch.companions) + 3;
  };
  const int other = kShort + kLong - coord.warp;
#pragma unroll
  for (int b = 0; b <= kLong; ++b) place(coord.warp)[b].write_sums(warp_tile[b], coord.lane);
  barrier_sync(kTradeBarrier, 2);
#pragma unroll
  for (int b = 0; b <= kLong; ++b) warp_tile[b] = place(other)[b].read_sums(coord.lane);
  return {other, coord.lane};
}

// One warp's part of the work.
template <class Precision>
struct DiagonalWarp {
  static constexpr int kParts = Precision::kParts;
  using Split = SplitFragment<kParts>;

  const TileView& view;
  Triangle<Precision>& triangle;
  Triangle<Precision>& published;
  bool is_published;
  DiagonalScratch& scratch;
  const int warps = view.live_warp_tiles();
  const Lane lane = view.lane;

  DEVICE PivotTile<Precision> pivots(int step) const {
    return {lane, scratch.pivots[step], scratch.companions[step]};
  }

  template <int kCount>
  DEVICE void publish(SharedFragment& to, const SplitFragment<kCount>& x) const {
#pragma unroll
    for (int p = 0; p < kCount; ++p)
      st_relaxed_if(is_published, &to.part[p][lane.index], x.part[p]);
  }

  DEVICE void publish_pivots(int step) const {
    const auto [first, second] = triangle.pivots(step).template read<2>(lane).part;
    publish<2>(published.pivots(step), {without_sentinels(first), without_sentinels(second)});
  }

  DEVICE auto& handed() const {
    return reinterpret_cast<typename RightSolver<Precision>::Stored&>(scratch.handed);
  }

  // For the iteration at `high`. The corner may yet take one step's update.
  DEVICE void put_first_guess(const RegTile& corner) const {
    if (!kIsHigh<Precision>) return;
    const bool is_whole = view.top + view.warp_tile_top() + kRegTile <= view.matrix.n;
    scratch.starts[view.warp].put_scales(corner, is_whole, lane);
    if (lane.index == 0) scratch.has_settled[view.warp] = true;
  }

  // At the first step this waits for every warp, so the triangle may overwrite what they have read.
  DEVICE void await_handed(int step) const { barrier_sync(kHandedBarrier, step ? 2 : warps); }

  // For the pivot warp at `high`. It first calls last_update(corner, near_end), which must call
  // near_end() before it takes its last step's product off the corner.
  template <class LastUpdate>
  DEVICE void iterate_pivots(RegTile tile, LastUpdate last_update) const {
    const Newton newton(lane);
    Newton::Guess guess;
    last_update(tile, [&] {
      put_first_guess(tile);
      __syncwarp();
      guess = Newton::Guess(scratch.starts[0], lane);
    });
#pragma unroll 1
    for (int step = 0;; ++step) {
      RegTile inverse;
      if (!newton.invert(tile, guess, inverse))
        inverse = invert_by_pivots(tile, shared_address(&scratch), step, lane);
      if (step + 1 == warps) {
        publish(published.pivots(step), split<2>(inverse));
        return triangle.pivots(step).write(split<2>(inverse), lane);
      }
      await_handed(step);
      const RightSolver<High> solver(handed(), lane);
      const SplitFragment<2> packed = split<2>(inverse);
      triangle.pivots(step).write(packed, lane);
      barrier_arrive(kSolvedBarrier, warps - step);
      tile = scratch.companions[step + 1].read_sums(lane);
      guess = Newton::Guess(scratch.starts[step + 1], lane);
      const Split x = split<1>(solver.tile.times<High>(packed));
      tile = subtract_product(tile, NegatedA<1>(x), x);
    }
  }

  // The same at `highest`. Its loop is long, so step -1 rehearses it while there is nothing else to
  // do, which brings it to the instruction cache.
  template <class LastUpdate>
  DEVICE void eliminate_pivots(RegTile tile, bool rehearses, LastUpdate last_update) const {
#pragma unroll 1
    for (int step = -1;; ++step) {
      if (step >= 0 || rehearses) pivots(max(step, 0)).factor(tile, scratch.pivot);
      if (step < 0) {
        last_update(tile, [] {});
        continue;
      }
      if (step + 1 < warps) await_handed(step);
      const RightSolver<Highest> solver(handed(), lane);
      tile = scratch.companions[min(step + 1, warps - 1)].read_sums(lane);
      const PivotInverse inverse(pivots(step));
      inverse.pack_into(triangle.pivots(step));
      if (step + 1 == warps) return __syncwarp(), publish_pivots(step);
      barrier_arrive(kSolvedBarrier, warps - step);
      const Split x = split<2>(solver.solve(inverse));
      tile = subtract_product(tile, NegatedA<2>(x), x);
    }
  }

  DEVICE void hand_off(const RightSolver<Precision>& solver, const RegTile& corner) const {
    put_first_guess(corner);
    solver.store(handed(), lane);
    scratch.companions[view.warp].write_sums(corner, lane);
  }

  // For a follower. It calls on_solved(step, x) for each register tile left of its corner. Each
  // step shifts the warp tile left, so that one loop serves them all.
  template <class OnSolved>
  DEVICE void follow(WarpTile& warp_tile, RegTile& corner, OnSolved on_solved) const {
    const int own = view.warp;
    RightSolver<Precision> solver(warp_tile[0]);
    if (own == 1) hand_off(solver, corner);
    barrier_arrive(kHandedBarrier, warps);
#pragma unroll 1
    for (int step = 0;; ++step) {
      barrier_sync(kSolvedBarrier, warps - step);
      const RegTile x = solver.solve(triangle.pivots(step), lane);
      const Split solved = split<kParts>(x);
      const NegatedA<kParts> left(solved);
      triangle.under(step, own).write(solved, lane);
      corner = subtract_product(corner, left, solved);
      if (step + 1 == own) {
        barrier_arrive(kColumnBarrier, warps - step - 1);
        publish(published.under(step, own), solved), publish_pivots(step);
        return on_solved(step, x);
      }
      barrier_sync(kColumnBarrier, warps - step - 1);
      const auto updated = [&](int b) {
        return subtract_product(warp_tile[b], left,
                                triangle.under(step, step + b).template read<kParts>(lane));
      };
      solver = RightSolver<Precision>(updated(1));
      publish(published.under(step, own), solved);
      if (step + 2 == own) {
        hand_off(solver, corner);
        barrier_arrive(kHandedBarrier, 2);
      } else {
        for_reg_tiles<1, kSteps - 2>(own - step - 1, [&](int b) { warp_tile[b] = updated(b + 1); });
      }
      on_solved(step, x);
    }
  }

  // This warp's corner's factor, once the consumers have met. At `high`, `corner` is symmetric.
  DEVICE RegTile factor_of(const RegTile& corner) const {
    if (!kIsHigh<Precision> || !has_settled()) return pivots(view.warp).result();
    return factor_from_inverse(corner, triangle.pivots(view.warp).template read<2>(lane), lane);
  }

  // The vote shows the compiler that all lanes agree.
  DEVICE bool has_settled() const { return __any_sync(kAllLanes, scratch.has_settled[view.warp]); }
};

}  // namespace potrf
"""
)

SOURCES["factor/guards/pivots.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/guards/pivots.cuh"
// The reasons to redo a matrix, and the guards on a diagonal tile's pivots.
#pragma once

#include "factor/tiled/diagonal.cuh"

namespace potrf {

enum GuardFailure : uint32_t {
  kSmallPivot = 1,
  kLargeInverse = 2,
  kRowErrors = 4,
  kColumnErrors = 8,
  kUnsettled = 16,
  kLargeEstimate = 32,  // of the condition number, at `highest`
  kLargeEntry = 64,
  kUnderflow = 128  // at `highest`, in some part; the whole matrix may still be sound
};

// For `high`: the least part of its diagonal entry that a pivot may keep, and the largest entry of
// a corner's inverse when rows have norm 1.
constexpr float kMinPivot = 1.0f / 64, kMaxInverse = 32.0f;

// This lane's guard failures in its warp's corner of L. NaN and infinity fail.
DEVICE uint32_t pivot_failures(const DiagonalWarp<High>& own, const RegTile& factor,
                               const Scales& scales) {
  const TileView& view = own.view;
  const RegTile inverse = widen(own.triangle.pivots(view.warp).part[0][view.lane.index]);
  float originals[4];
  read_four(originals, scales.diagonal + view.warp_tile_top() + view.lane.column());
  uint32_t failures = 0;
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int h = e / 4, i = e % 4, below = view.lane.row() + h - view.lane.column() - i;
    if (view.row() + h >= view.matrix.n || below < 0) continue;
    const float pivot = factor.at[h][i] * factor.at[h][i];
    if (below == 0 && !(pivot > kMinPivot * originals[i] && pivot <= kMaxFloat))
      failures |= kSmallPivot;
    if (inverse.at[h][i] * inverse.at[h][i] * originals[i] > kMaxInverse * kMaxInverse)
      failures |= kLargeInverse;
  }
  return failures;
}

DEVICE uint32_t pivot_failures(const DiagonalWarp<Highest>& own, float min_pivot) {
  const TileView& view = own.view;
  const bool is_real = view.top + view.warp_tile_top() + view.lane.index % kRegTile < view.matrix.n;
  return is_real && !own.pivots(view.warp).has_pivot_over(min_pivot) ? kSmallPivot : 0;
}

}  // namespace potrf
"""
)

SOURCES["factor/tiled/writer.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/writer.cuh"
// A tile's way out to L, and the zeros across the diagonal from it.
#pragma once

#include "factor/tiled/view.cuh"

namespace potrf {

// Stores a warp's warp tile, undoing the rows' scales. Rows that are not aligned pass through
// `spare`.
struct WarpTileWriter {
  const TileView& view;
  SharedFragment& spare;
  float unscale[2];

  DEVICE WarpTileWriter(const TileView& view, const Scales& scales, SharedFragment& spare)
      : view(view), spare(spare) {
#pragma unroll
    for (int h = 0; h < 2; ++h) unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
  }

  // From the warp tile's register tile `first` on.
  template <int kCount>
  DEVICE void store(const RegTile (&tiles)[kCount], int first = 0) const {
    const Matrix& matrix = view.matrix;
    const int n = matrix.n, top = view.top + view.warp_tile_top(),
              left = view.left + first * kRegTile;
    const auto for_unscaled = [&](auto body) {
#pragma unroll
      for (int b = 0; b < kCount; ++b) {
        RegTile x = tiles[b];
#pragma unroll
        for (int e = 0; e < 8; ++e) x.at[e / 4][e % 4] *= unscale[e / 4];
        body(x, b);
      }
    };
    if (matrix.has(kOutputIsByColumns)) {
      for_unscaled([&](const RegTile& x, int b) {
        store_by_columns(x, matrix.output, matrix.pitch(), top, left + b * kRegTile, view.lane,
                         view.aligned);
      });
    } else if (view.aligned) {
      const int c = left + view.lane.column();
      const bool is_inside = view.row() < n && c < n;
      float* const to = matrix.output + int64_t(view.row()) * n + c;
      for_unscaled([&](const RegTile& x, int b) {
#pragma unroll
        for (int h = 0; h < 2; ++h)
          st_cs_if(is_inside, to + h * n + b * kRegTile, chunk_of(x.at[h]));
      });
    } else {
      for_unscaled([&](const RegTile& x, int b) {
        StrungTile::from_patches(x, spare, view.lane)
            .store_evict_first(matrix.output, n, top, left + b * kRegTile, view.lane);
      });
    }
  }

  DEVICE void store(const RegTile& tile, int step) const {
    const RegTile one[1] = {tile};
    store(one, step);
  }
};

// A warp fills the columns [first, end) of the 16 rows from `top`, all as they are stored. There
// are at most 128 of them.
DEVICE void fill_rows(const Matrix& matrix, int top, int first, int end, float value, Lane lane) {
  const int n = matrix.pitch(), rows = min(kRegTile, n - top), width = min(end, n) - first;
  float* to = matrix.output + int64_t(top) * n + first;
  if (matrix.has_aligned_rows()) {
    const int c = 4 * lane.index;
#pragma unroll
    for (int r = 0; r < kRegTile; ++r, to += n)
      st_cs_if(r < rows && c < width, to + c, {value, value, value, value});
  } else {
#pragma unroll 1
    for (int r = 0; r < rows; ++r, to += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (c + lane.index < width) st_cs(to + c + lane.index, value);
  }
}

// One warp tile's share of a tile's zero fill: that of the tile across the diagonal, or for a
// diagonal tile that of its own register tiles above the diagonal.
DEVICE void fill_zeros(const Matrix& matrices, TilePlace place, int warp_tile, Lane lane) {
  if (matrices.has(kOutputHoldsPackedL)) return;
  const bool by_columns = matrices.has(kOutputIsByColumns);
  const int top = (by_columns ? place.row : place.column) * kTile + warp_tile * kRegTile;
  const int left = (by_columns ? place.column : place.row) * kTile;
  fill_rows(matrices[place.matrix], top, by_columns ? left : max(left, top + kRegTile),
            by_columns ? min(left + kTile, top) : left + kTile, 0.0f, lane);
}

}  // namespace potrf
"""
)

SOURCES["factor/attempts/plain_task.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/attempts/plain_task.cuh"
// A task of the tile kernel in the attempt kPlain.
//
// Waiting. A block has no producer here, and waits by progress flags alone: updates read the output
// itself. The flags count steps, and a task takes as many at a time as are ready. So on the
// critical path POTRF, TRSM and SYRK overlap, as in the earlier attempts.
//
// No task but a matrix's first writes before it has waited, so that one may still keep kHighest's
// factor.
#pragma once

#include "factor/attempts/plain_warp.cuh"
#include "factor/guards/pivots.cuh"
#include "factor/tiled/order.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

// Gives the whole block a word that its first thread works out.
template <class Function>
DEVICE uint32_t agree_on(PlainShared& shared, Function work_out) {
  __syncthreads();
  if (threadIdx.x == 0) shared.agreed = work_out();
  __syncthreads();
  return __shfl_sync(kAllLanes, shared.agreed, 0);
}

// Whether kPlain is a call's only attempt and, if not, whose call it is.
enum class PlainUse { kAlone, kInLibrary, kOnLeaderboard };

struct PlainTask;

// See tf32_update.cuh. As a template, it needs no definition in a build that does not call it.
template <PlainUse>
DEVICE bool update_in_tf32(WarpTile&, const PlainTask&);

struct PlainTask {
  const TileParams& params;
  PlainShared& shared;
  TilePlace place;

  DEVICE bool is_rehearsal() const { return __any_sync(kAllLanes, shared.draws == 0); }
  DEVICE Faults faults(int attempt) const { return {params.workspace, attempt, place.matrix}; }
  DEVICE uint32_t* progress(int row) const {
    return &params.workspace.flags(place.matrix, row).progress;
  }

  // kHighest's guard failures, less any that the whole matrix's record of underflow dispels.
  DEVICE uint32_t remaining_failures() const {
    const uint32_t failures = ld_relaxed(faults(kHighest).word());
    const Underflow& record = params.workspace.control.underflows[place.matrix];
    const Underflow all{ld_relaxed(&record.loss),      ld_relaxed(&record.largest),
                        ld_relaxed(&record.weak_rows), ld_relaxed(&record.empty_rows),
                        ld_relaxed(&record.excess),    ld_relaxed(&record.fading)};
    return all.matters(params.matrices.n) ? failures : failures & ~kUnderflow;
  }

  // Lets kHighest's factor stand after all, and aborts this attempt.
  DEVICE void keep_factor() const {
    const ThreadCoord coord = ThreadCoord::own();
    if (coord.thread() == 0) st_relaxed(faults(kHighest).word(), 0);
    if (coord.warp == 0) faults(kPlain).abort_attempt(coord.lane);
  }

  // Returns the lesser progress of this row and of its column's diagonal tile's, once that is at
  // least `count`.
  DEVICE int await(int row, int count) const {
    __syncthreads();
    return await_progress(progress(row), progress(place.column), stamp(kPlain) + count,
                          shared.polled) -
           stamp(kPlain);
  }

  // Each use finds its addresses anew, or they would all take registers throughout.
  DEVICE PlainWarp plain(Summing summing) const {
    return {{params.matrices, place}, shared, summing};
  }

  // Takes the tile from A, less its updates. Returns false if the attempt is aborted. Sums in
  // blocks take A's entry last, or it would absorb many small terms.
  DEVICE bool update(WarpTile& warp_tile, Summing summing, bool is_moot) const {
    const bool in_turn = summing == Summing::kInTurn;
    const int before = place.column * kSteps;
#pragma unroll 1
    for (int done = 0, seen = 0;;) {
      if (done == (in_turn ? 0 : before))
        add_input(warp_tile, plain(summing).view, params.attempts.margins.shift);
      if (done == before) return true;
      if (done + kSteps == before && threadIdx.x < kTile)
        prefetch_line(params.matrices, place, threadIdx.x);
      if (seen <= done) seen = await(place.row, done + 1);
      if (seen == kAborted) return false;
      const int column = done / kSteps, first = done % kSteps;
      const int end = min(seen - column * kSteps, kSteps);
      done += end - first;
      if (is_moot) continue;
      plain(summing).subtract(warp_tile, column * kTile, first, end);
      if (!in_turn && end == kSteps) plain(summing).accumulate(warp_tile, column);
    }
  }

  // POTRF, or TRSM as the triangle's steps are published.
  DEVICE void finish(WarpTile& warp_tile, Summing summing, bool is_moot) const {
    const int before = place.column * kSteps;
    const auto publish = [&](int steps) {
      if (is_rehearsal()) return __syncthreads();
      publish_progress(progress(place.row), stamp(kPlain) + before + steps);
    };
    const int steps = is_rehearsal()        ? 1
                      : place.is_diagonal() ? plain(summing).view.live_warp_tiles()
                                            : kSteps;
#pragma unroll 1
    for (int first = 0, end = steps; first < steps; first = end) {
      if (place.is_diagonal() || is_rehearsal()) {
        __syncthreads();
      } else {
        const int seen = await(place.column, before + first + 1);
        if (seen == kAborted) return;
        end = seen - before;
        if (!is_moot) plain(summing).stage_triangle(first, end);
      }
      const int order =
          is_moot ? (publish(end), 0)
                  : plain(summing).take_steps(warp_tile, first, end, !is_rehearsal(), publish);
      if (order && !is_rehearsal() && threadIdx.x % 32 == 0) faults(kPlain).report_breakdown(order);
    }
  }

  template <PlainUse kUse>
  DEVICE void run() const {
    constexpr bool kIsFirst = kUse == PlainUse::kAlone;
    // After a fault only the flags matter, and they must still rise in their order.
    const uint32_t fault = ld_relaxed(faults(kPlain).word());
    const int r = reread_thread_index() % kTile;
    const float entry =
        params.matrices[place.matrix].diagonal(min(place.row * kTile + r, params.matrices.n - 1));
    const uint32_t failures = kIsFirst ? 0 : agree_on(shared, [&] { return remaining_failures(); });
    if (!kIsFirst && !failures) {
      if (is_rehearsal()) return;
      if (place.row == 0) return keep_factor();
    }
    const bool lacks_range = kUse == PlainUse::kInLibrary && failures == kUnderflow;
    const Summing summing = kIsFirst || lacks_range ? Summing::kInBlocks : Summing::kInTurn;
    if (threadIdx.x < kTile) shared.least_pivots[r] = least_pivot(entry);
    const bool is_moot = agree_on(shared, [&] { return fault; });

    WarpTile warp_tile{};
    if (!is_rehearsal() || place.row == 0) {
      if constexpr (kUse == PlainUse::kInLibrary)
        if (lacks_range && !update_in_tf32<kUse>(warp_tile, *this)) return;
      if (!lacks_range && !update(warp_tile, kIsFirst ? summing : Summing::kInTurn, is_moot))
        return;
    }
    finish(warp_tile, summing, is_moot);
  }

  // For kAbandoned: the tile, and the one across the diagonal.
  DEVICE void fill_with_nan() const {
    const TileView view(params.matrices, place);
    const auto fill = [&](int top, int left) {
      fill_rows(view.matrix, top + view.warp_tile_top(), left, left + kTile, not_a_number(),
                view.lane);
    };
    fill(view.top, view.left), fill(view.left, view.top);
  }
};

// This attempt is rare, so its code is seldom in L2, and its first tasks would wait for each line
// of it in turn. So a few blocks *rehearse* those tasks, as soon as they know of a fault. Each
// takes one step, waits for no other block, and drops the result. Only the first loads a tile.
constexpr uint32_t kRehearsals = 3;

// Calls run(task) for this block's share of an attempt. Returns whether another must follow.
template <int kAttempt, class Run>
DEVICE bool run_plain_tasks(const TileParams& params, PlainShared& shared, Run run) {
  const TaskOrder<false> order{params};
  const bool rehearses = kAttempt == kPlain && blockIdx.x < min(kRehearsals, order.count());
  if (threadIdx.x == 0) shared.draws = -rehearses;
#pragma unroll 1
  for (;;) {
    const uint32_t ticket = agree_on(shared, [&] {
      if (++shared.draws == 1) await_earlier_stores(params, kAttempt);
      return shared.draws ? draw_ticket(params, kAttempt) : blockIdx.x;
    });
    if (ticket >= order.count()) break;
    const PlainTask task{params, shared, order.place(ticket)};
    if (agree_on(shared, [&] { return is_redone(params, kAttempt, task.place.matrix); })) run(task);
    __syncwarp();
  }
  if (threadIdx.x == 0) shared.drawn = {uint32_t(shared.draws - 1), order.count()};
  return needs_next_attempt(params, kAttempt, kWarps, shared.drawn);
}

// Runs kPlain and any attempt after it, in a block of consumers alone.
template <PlainUse kUse>
DEVICE void run_plain_attempts(const TileParams& params, PlainShared& shared) {
  if (run_plain_tasks<kPlain>(params, shared, [](const PlainTask& task) { task.run<kUse>(); }))
    run_plain_tasks<kAbandoned>(params, shared,
                                [](const PlainTask& task) { task.fill_with_nan(); });
}

}  // namespace potrf
"""
)

SOURCES["factor/guards/residual.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/guards/residual.cuh"
// The guards of `high` for a call that must keep the residual under 20 n eps ||A||.
//
// `high` rounds each solved register tile X to FP16, and the rounded tile is both what it subtracts
// and what it stores. So a rounding error E spoils one register tile of the residual, and no other:
// that is E D^T, where D is the register tile of L on the diagonal above X.
//
// The guards measure E. Call the largest absolute row or column sum of D its norm. The *allowance*
// of a column of tiles is kMaxResidual eps ||A|| over the largest such norm in it. If the mean of
// |E| is within the allowance along each row of a warp tile, and down each column of a register
// tile, then no column of the residual sums to more than kMaxResidual n eps ||A||.
//
// Newton's iteration spoils the register tile on the diagonal, and no other. That part of the
// residual is worked out, and held to kMaxUnsettled n eps ||A||.
#pragma once

#include "factor/guards/pivots.cuh"

namespace potrf {

// The rest of the 20 is for FP32's own errors.
constexpr float kMaxResidual = 17.5f, kMaxUnsettled = 0.5f;

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE explicit NormSample(const TileView& view, bool wanted = true) {
    const int row = view.matrix.n - 1 - view.warp, last = row - view.lane.index;
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && 32 * i <= last ? view.matrix.a(row, last - 32 * i) : 0.0f;
  }

  DEVICE float sum(Lane lane) const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return fminf(sum_across(sum, lane, 1, 32), kMaxFloat);
  }
};

// Absolute sums over some register tiles of a warp tile, with the rows' scales undone. Rows past n
// must be zeros, as they are left of the diagonal.
struct WarpTileSums {
  Lane lane;
  float unscale[2];
  float rows[2] = {};
  float column = 0.0f;  // the largest that this lane has seen, of one register tile's column

  DEVICE WarpTileSums(const TileView& view, const Scales& scales) : lane(view.lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
  }

  // Of two columns, one lane of a pair goes on to sum the first, and the other the second.
  DEVICE float share(float first, float second, int distance) const {
    const bool odd = lane.index & distance;
    return (odd ? second : first) +
           __shfl_sync(kAllLanes, odd ? first : second, lane.index ^ distance);
  }

  DEVICE void add(const RegTile& x) {
    float columns[4] = {};
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int h = e / 4, i = e % 4;
      rows[h] += fabsf(x.at[h][i]);
      columns[i] = fmaf(fabsf(x.at[h][i]), unscale[h], columns[i]);
    }
    const float half = share(share(columns[0], columns[1], 4), share(columns[2], columns[3], 4), 8);
    column = fmaxf(column, sum_across(half, lane, 16, 32));
  }

  DEVICE float row(int h) const { return sum_across(rows[h], lane, 1, 4) * unscale[h]; }

  // The larger of this lane's two.
  DEVICE float row() const { return fmaxf(row(0), row(1)); }

  // The largest sum in the whole warp.
  DEVICE float norm() const {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(row(), column))));
  }
};

// The rounding errors of a warp tile's register tiles left of the diagonal.
struct RoundingErrors : WarpTileSums {
  using WarpTileSums::WarpTileSums;

  // Returns the register tile as packed L has it.
  DEVICE RegTile round(const RegTile& x) { return add(x - rounded(x)), rounded(x); }

  DEVICE uint32_t failures(float allowance, int reg_tiles) const {
    return (row() <= allowance * (kRegTile * reg_tiles) ? 0 : kRowErrors) |
           (column <= allowance * kRegTile ? 0 : kColumnErrors);
  }
};

// Sets the tolerance at which Newton's iteration should stay within its limit, in this warp's rows.
// `norm` is a lower bound on ||A||, or huge if the residual has no limit.
template <class Precision>
DEVICE void put_tolerance(const DiagonalWarp<Precision>& own, float norm, const Scales& scales) {
  const TileView& view = own.view;
  const float scale = scales.row[view.local_row()];
  const float room =
      fmaxf(1.0f, norm * scale * scale * rcp_approx(scales.diagonal[view.local_row()]));
  const float tolerance = room * view.matrix.n * (kMaxUnsettled * 0x1p-23f / 8);
  own.scratch.starts[view.warp].put_tolerance(fminf(tolerance, kMaxNewtonTolerance), view.lane);
}

// Whether the residual of a corner is over its limit. Each diagonal entry is a lower bound on ||A||
// too.
DEVICE bool is_unsettled(const RegTile& corner, const RegTile& factor, float norm,
                         const TileView& view, const Scales& scales) {
  const RegTile residual =
      subtract_product(corner, NegatedA<2>(split<2>(factor)), split<2>(factor));
  float columns[4];
  read_four(columns, &scales.row[view.warp_tile_top() + view.lane.column()]);
  bool is_over = false;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = fmaf(fabsf(residual.at[h][i]), rcp_approx(columns[i]), sum);
    const float unscale = rcp_approx(scales.row[view.local_row() + h]);
    const float own = scales.diagonal[view.local_row() + h] * unscale * unscale;
    is_over |= sum_across(sum, view.lane, 1, 4) * unscale >
               fmaxf(norm, own) * (view.matrix.n * kMaxUnsettled * 0x1p-23f);
  }
  return is_over;
}

// The largest of a number that each warp gives. It may be read once the consumers have met.
struct LargestOfWarps {
  alignas(16) float of_warp[kWarps];

  DEVICE void give(float x, ThreadCoord coord) {
    if (coord.lane.index == 0) of_warp[coord.warp] = x;
  }

  DEVICE float get() const {
    float largest = 0.0f;
#pragma unroll
    for (const float each : of_warp) largest = fmaxf(largest, each);
    return largest;
  }
};

// What the warps of a diagonal task pool.
struct Norms {
  LargestOfWarps input, pivots;

  // The column's allowance, which is never zero, from each warp's corner of L. The consumers meet.
  DEVICE float allowance(RegTile factor, const TileView& view, const Scales& scales) {
#pragma unroll
    for (int e = 0; e < 8; ++e)
      if (view.row() + e / 4 >= view.matrix.n) factor.at[e / 4][e % 4] = 0.0f;
    WarpTileSums sums(view, scales);
    sums.add(factor);
    pivots.give(sums.norm(), view);
    meet_consumers();
    const float found = input.get() * rcp_approx(pivots.get()) * (kMaxResidual * 0x1p-23f);
    return __uint_as_float(__float_as_uint(found) | 1);
  }
};

// This lane's guard failures in a live warp's corner at `high`, as it was updated and as it is
// factored.
template <bool kGuardsResidual>
DEVICE uint32_t corner_failures(const DiagonalWarp<High>& own, const RegTile& corner,
                                const RegTile& factor, const Scales& scales, const Norms& norms) {
  const bool is_over = kGuardsResidual && own.has_settled() &&
                       is_unsettled(corner, factor, norms.input.get(), own.view, scales);
  return pivot_failures(own, factor, scales) | is_over * kUnsettled;
}

}  // namespace potrf
"""
)

SOURCES["factor/guards/precheck.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/guards/precheck.cuh"
// The pre-check: a search for entries of A whose rounding errors at `high` would alone be likely to
// pass a column's allowance; see residual.cuh. Finding one only ends that attempt sooner.
#pragma once

#include "factor/guards/residual.cuh"

namespace potrf {

constexpr float kMaxEntry = 0.125f;  // of the lower bound on ||A||
// The first diagonal tile that has time to spare for a look at the rest of the diagonal.
constexpr int kSamplingColumn = 2;

// In this lane's part of a diagonal tile that is not yet scaled.
DEVICE float largest_left_of_corner(const WarpTile& warp_tile, const TileView& view) {
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * (kSteps - 1); ++i) {
    const float* x = warp_tile[i / 2].at[i % 2];
    const float own = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
    if (i / 2 < view.warp && view.row() + i % 2 < view.matrix.n) largest = fmaxf(largest, own);
  }
  return largest;
}

// In this lane's part of the ends of 64 rows from all along the diagonal, each the first of a
// warp tile.
DEVICE float largest_sampled(const TileView& view) {
  constexpr int kRows = 64;
  const int n = view.matrix.n, warp_tiles = (n - 1) / kRegTile;
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < kRows; i += kWarps) {
    const int row = (1 + (i + view.warp) * warp_tiles / kRows) * kRegTile;
    const int column = row - 1 - view.lane.index;
    largest = fmaxf(largest, fabsf(row < n && column >= 0 ? view.matrix.a(row, column) : 0.0f));
  }
  return largest;
}

// This lane's guard failures. `norm` is a lower bound on ||A||.
DEVICE uint32_t precheck(const WarpTile& warp_tile, const TileView& view, float norm) {
  float largest = largest_left_of_corner(warp_tile, view);
  if (view.left == kSamplingColumn * kTile) largest = fmaxf(largest, largest_sampled(view));
  return largest > kMaxEntry * norm ? kLargeEntry : 0;
}

}  // namespace potrf
"""
)

SOURCES["factor/guards/condition.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/guards/condition.cuh"
// The tile kernel's part in factor/condition.cuh.
//
// Layout. Each row of tiles has its entries of y in the workspace, and the sums of its products
// with y so far.
//
// Waiting. A diagonal task's warps each solve for a step of y when they have ended their steps of
// POTRF, one after another. They hand y off to the tasks under them. Each of those adds to its
// row's sums, and hands them off to the next task in the row. It writes their sentinels before it
// raises the row's flag, and the sums only afterward, so the flag never waits for y.
#pragma once

#include "factor/guards/pivots.cuh"

namespace potrf {

constexpr int kSampleSegments = sizeof(TileSamples) / kSegmentBytes;

// A warp's copy of a tile's samples, on its way from another block.
struct PolledSamples {
  uint4 words[kSampleSegments] = {};

  DEVICE void ask(const TileSamples& from, Lane lane) {
#pragma unroll
    for (int s = 0; s < kSampleSegments; ++s)
      ld_relaxed_if(true, words[s], reinterpret_cast<const uint4*>(&from) + 32 * s + lane.index);
  }

  // Call after `ask`.
  DEVICE void take(TileSamples& to, const TileSamples& from, Lane lane) {
    while (any_sentinel(words)) ask(from, lane);
#pragma unroll
    for (int s = 0; s < kSampleSegments; ++s)
      reinterpret_cast<uint4*>(&to)[32 * s + lane.index] = words[s];
    __syncwarp();
  }
};

// One warp's part under the diagonal. Call its methods in their order, once the hand-off has begun.
struct RowProducts {
  const TileView& view;
  RowEstimate* rows;
  const int column = view.left / kTile;
  uint4 earlier[1] = {};  // the sums of a pair of lanes
  PolledSamples polled;

  DEVICE Samples& sums(int to_column) const {
    return rows[view.top / kTile].sums[to_column & 1][view.warp];
  }

  DEVICE void ask_for_earlier() {
    const uint2* const pair = sums(column - 1).of_lane + (view.lane.index % Samples::kLanes & ~1);
    ld_relaxed_if(column > 0, earlier[0], pair);
  }

  DEVICE void begin() {
    sums(column).send({kSentinel, kSentinel}, view.lane);
    ask_for_earlier();
  }

  DEVICE void ask_for_y() { polled.ask(rows[column].y, view.lane); }

  // The next task reuses the earlier sums' place once the row's flag has risen.
  DEVICE void prepare_for_flag() {
    while (any_sentinel(earlier)) ask_for_earlier();
  }

  DEVICE void add(const WarpTile& solved, SharedFragment& spare) {
    auto& y = reinterpret_cast<TileSamples&>(spare);
    polled.take(y, rows[column].y, view.lane);
    const auto [a, b, c, d] = earlier[0];
    RegTile sum = widen(view.lane.index % 2 ? uint2{c, d} : uint2{a, b});
#pragma unroll
    for (int s = 0; s < kSteps; ++s)
      sum = plus_product(sum, y[s].read(view.lane), round_to_halves(solved[s]));
    sums(column).send(halves_of(sum), view.lane);
    __syncwarp();
  }
};

// One live warp's part on the diagonal. `samples` has the row's sums, which turn into y.
//
// A follower takes the step before its own, and the pivot warp the last. But the first follower
// would slow the pivot warp, whose scheduler it shares, and so leaves its step to the next warp.
struct DiagonalEstimate {
  const DiagonalWarp<Highest>& own;
  const Scales& scales;
  RowEstimate& row;
  TileSamples& samples;
  const TileView& view = own.view;
  const Lane lane = view.lane;

  // The warp that needs the sums, and so must first wait for the row's flag.
  DEVICE static int first_warp(int live_warps) { return live_warps > 2 ? 2 : 0; }

  DEVICE void take_sums() const {
    const TileSamples& sums = row.sums[view.left / kTile - 1 & 1];
    PolledSamples polled;
    if (view.left > 0) polled.ask(sums, lane);
    polled.take(samples, sums, lane);
  }

  // Returns whether y is too large.
  DEVICE bool solve(int step) const {
    const PivotInverse inverse(own.pivots(step));
    RegTile sum = widen(samples[step].read(lane));
#pragma unroll
    for (int s = 0; s + 1 < kSteps; ++s)
      if (s < step)
        sum = plus_product(sum, samples[s].read(lane),
                           own.triangle.under(s, step).part[0][lane.index]);
    uint2 y;
    EstimateStep rows{view.top + step * kRegTile, view.matrix.n, lane};
    read_four(rows.diagonal, scales.diagonal + step * kRegTile + lane.column());
    const bool grows = rows.solve(sum, inverse, y);
    __syncwarp();
    samples[step].write(y, lane), row.y[step].send(y, lane, own.is_published);
    __syncwarp();
    return grows;
  }

  // Returns its guard failures.
  DEVICE uint32_t run() const {
    if (view.warp == 1) return 0;
    const int last = (view.warp ? view.warp : own.warps) - 1;
    const bool is_first = view.warp == first_warp(own.warps);
    is_first ? take_sums() : barrier_sync(kEstimateBarriers + last - 1, 2);
    bool grows = false;
#pragma unroll 1
    for (int step = is_first ? 0 : last; step <= last; ++step) grows |= solve(step);
    if (view.warp > 0) barrier_arrive(kEstimateBarriers + last, 2);
    return grows ? kLargeEstimate : 0;
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/guards/underflow.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/guards/underflow.cuh"
// The tile kernel's part in factor/underflow.cuh. Each warp looks at what it has just stored, and
// adds that to its matrix's record. The next attempt judges the whole record.
#pragma once

#include "factor/guards/pivots.cuh"

namespace potrf {

// One warp's look at one tile. Each method that reports returns the warp's guard failures.
struct UnderflowGuard {
  const TileView& view;
  const Scales& scales;
  Underflow& record;
  Underflow seen{};

  DEVICE static void read_exponents(int (&four)[4], const float* scales) {
    float numbers[4];
    read_four(numbers, scales);
#pragma unroll
    for (int i = 0; i < 4; ++i) four[i] = exponent_of(numbers[i]);
  }

  // Whether any weight in the tile may count.
  DEVICE bool is_uneven() const {
    const int chosen = exponent_of(view.column_scales(scales)[0]), first = 4 * view.lane.index;
    int rows[4], columns[4];
    read_exponents(rows, scales.row + first);
    read_exponents(columns, view.column_scales(scales) + first);
    bool is_far = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      is_far |= view.left + first + i < view.matrix.n && are_far_apart(columns[i], chosen);
      is_far |= view.top + first + i < view.matrix.n && are_far_apart(rows[i], chosen);
    }
    return __any_sync(kAllLanes, is_far);
  }

  DEVICE void weigh(const RegTile& x, int step, bool is_corner) {
    int columns[4];
    read_exponents(columns, view.column_scales(scales) + step * kRegTile + view.lane.column());
#pragma unroll
    for (int h = 0; h < 2; ++h)
      if (view.row() + h < view.matrix.n)
        seen.weigh(x.at[h], exponent_of(scales.row[view.local_row() + h]), columns,
                   count_left_of_diagonal(is_corner, h, view.lane));
  }

  DEVICE uint32_t report() {
    seen.add_to(record, view.lane);
    return seen.matters(view.matrix.n) || int(seen.fading) > 0 ? kUnderflow : 0;
  }

  DEVICE uint32_t under_diagonal(const WarpTile& solved) {
    if (!is_uneven()) return 0;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) weigh(solved[b], b, false);
    return report();
  }

  DEVICE void search(const Unscaled& a, int top, uint32_t unlinked) {
    // A long search needs many loads in flight. A short one waits mostly for its own instructions.
    const uint32_t starts = a.n > 4 * kTile ? seen.search<kSteps>(a, top, unlinked, view.lane)
                                            : seen.search<kSteps / 2>(a, top, unlinked, view.lane);
    // Each of those rows has a strong entry. So if another is weak, the matrix is redone anyway.
    if (!seen.weak_rows) seen.count_excess(a, top, starts, view.lane);
  }

  // `solved` has the warp tile's register tiles left of its corner.
  DEVICE uint32_t on_diagonal(const RegTile& corner, const SharedFragment* solved) {
    const int top = view.top + view.warp_tile_top();
    const bool has_weights = is_uneven();
    const float first = scales.diagonal[view.warp_tile_top()];
    if (!has_weights && is_plainly_strong(corner, first, top, view.matrix.n, view.lane)) return 0;
    const Unscaled a{view.matrix};
    const float* own = scales.row + view.local_row();
    const float2 diagonal = a.diagonal_pair(view.row());
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, {own[0], own[1]}, top, a.n, view.lane);
    seen.fading = a.fading_of(corner, diagonal, top, view.lane);
    if (has_weights) {
      weigh(corner, view.warp, true);
#pragma unroll 1
      for (int step = 0; step < view.warp; ++step)
        weigh(solved[step].read_sums(view.lane), step, false);
    } else if (!unlinked && !seen.fading) {
      return 0;
    }
    if (unlinked) search(a, top, unlinked);
    return report();
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/traits.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/traits.cuh"
// All that tells one build of the tile kernel from another.
#pragma once

#include "arch/bulk.cuh"
#include "factor/tiled/params.cuh"

namespace potrf {

// The points that a task passes, whose times only timeline.cuh takes.
enum Moment { kAssigned, kLoaded, kUpdated, kFirstStep, kSolved, kStored, kMoments };

enum Feature : int {
  kWideTasks = 1,        // a task may make two tiles of a row, and read that row once for both
  kResidualGuards = 2,   // at `high`, for the leaderboard; see guards/residual.cuh
  kPackedLInOutput = 4,  // at `highest`; see tiled/packed_l.cuh
};

template <class TensorPrecision, int kFeatures>
struct TileTraits {
  using Precision = TensorPrecision;
  using GemmFormat = TensorPrecision;  // of the operand that a panel leaves for later panels
  static constexpr int kAttempt = kIsHigh<Precision> ? kHigh : kHighest;
  static constexpr int kTiles = kFeatures & kWideTasks ? 2 : 1;  // the most that a task makes
  static constexpr bool kIsRanked = kFeatures & kResidualGuards;
  static constexpr bool kGuardsResidual = kIsRanked && kIsHigh<Precision>;
  // Whether it can guard against underflow and near singularity, which only the library minds.
  static constexpr bool kIsStrict = !kIsRanked && !kIsHigh<Precision>;
  static constexpr bool kPacksInOutput = kFeatures & kPackedLInOutput;
  // Whether some k-blocks come by cp.async, whose end counts as a second producer's arrival.
  static constexpr bool kCopiesByLanes = kPacksInOutput || !kHasBulkCopies;
  static constexpr bool kTakesPanels = kTiles == 1 && !kPacksInOutput;
  // Whether it can make the condition estimate, for which wide tasks lack the registers.
  static constexpr bool kEstimates = kIsStrict && kTiles == 1;
  // Whether the same launch can make the later attempts too.
  static constexpr bool kRetries = kTiles == 1;

  // Where warps can trade registers, 504 are shared by two consumers and one of the other warps.
  static constexpr int kConsumerRegisters = kIsHigh<Precision> || kTiles == 1 ? 216 : 232;
  static constexpr int kProducerRegisters = 504 - 2 * kConsumerRegisters;
  // The segments that a receiver has in flight.
  static constexpr int kPollDepth = kIsHigh<Precision> ? 9 : kTiles == 1 ? 8 : 4;

  DEVICE static Matrix matrices(const TileParams& params) { return matrices_of<kIsRanked>(params); }
  DEVICE static void mark(const TileParams&, TilePlace, Moment) {}
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/packed_l.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/packed_l.cuh"
// Packed L: the finished tiles in FP16, from which later tasks read.
//
// Layout. A tile under the diagonal is eight packed steps; see pipeline/fp16.cuh. The workspace has
// those of the launch's panel, column by column. Each diagonal tile but the last is a Triangle.
//
// A factor that nobody sees needs no zeros. If it is stored by columns, a row's packed tiles at
// `highest` can lie where its zeros would. Neighbours pool their places in powers of two, so that
// their segments make long runs. A last row that is not whole has only its live warp tiles.
#pragma once

#include "arch/global.cuh"
#include "factor/tiled/params.cuh"
#include "factor/tiled/triangle.cuh"

namespace potrf {

struct PackedTile : Segments {
  int step_segments;
};

template <class Precision, bool kIsInOutput>
struct PackedL {
  static constexpr int kParts = Precision::kParts;
  static constexpr int kStepSegments = sizeof(PackedStep<Precision>) / kSegmentBytes;
  static constexpr int kTileBytes = kSteps * sizeof(PackedStep<Precision>);

  const TileParams& params;

  // Of the panel's columns left of this one.
  DEVICE int tiles_before(int column) const {
    const int columns = column - params.panel.first;
    return columns * (params.tiles() - params.panel.first) - (columns * (columns + 1) >> 1);
  }

  DEVICE PackedTile tile(TilePlace place) const {
    const auto [matrix, row, column] = place;
    if (kIsInOutput) {
      const int pitch = params.matrices.pitch(), rows = min(kTile, pitch - row * kTile);
      // The tile next to the diagonal, which is polled, stays alone.
      const int run_log2 = rows < kTile ? 0 : min(4, 31 - __clz((row - 1 ^ column) | 1));
      const int pool = column >> run_log2 << run_log2;
      const int top = row * kTile + ((column - pool) * kTile >> run_log2);
      float* const first = params.matrices[matrix].output + int64_t(top) * pitch + pool * kTile;
      return {{reinterpret_cast<char*>(first), run_log2, 4 * pitch}, rows / kSteps};
    }
    const int64_t index = int64_t(matrix) * tiles_before(params.panel.end) +
                          (tiles_before(column) + row - column - 1);
    return {{params.workspace.packed_l + index * kTileBytes}, kStepSegments};
  }

  DEVICE Triangle<Precision>* triangle(int matrix, int column) const {
    return reinterpret_cast<Triangle<Precision>*>(params.workspace.triangles) +
           (int64_t(matrix) * (params.tiles() - 1) + column);
  }

  // Frees a whole matrix's room in L2, once nobody reads it. The consumers share the work.
  DEVICE void discard(int matrix, int thread) const {
    constexpr int kLineBytes = 128;
    const auto discard_bytes = [&](void* first, int bytes) {
#pragma unroll 1
      for (int at = thread * kLineBytes; at < bytes; at += kThreads * kLineBytes)
        discard_l2(static_cast<char*>(first) + at);
    };
    discard_bytes(tile({matrix, 1, 0}).first, tiles_before(params.tiles()) * kTileBytes);
    discard_bytes(triangle(matrix, 0), (params.tiles() - 1) * sizeof(Triangle<Precision>));
    __syncwarp();
  }
};

// Stores one lane's share of a packed tile.
template <class Precision>
struct PackedWriter {
  using Step = PackedStep<Precision>;
  static constexpr int kParts = Precision::kParts;

  char* first;
  int group_bytes, step_bytes;
  bool is_wanted;

  DEVICE PackedWriter(PackedTile tile, ThreadCoord coord, bool is_read)
      : first(pinned(tile.at(coord.warp * kParts) + 8 * Step::word_of(coord.lane))),
        group_bytes(kParts == 1 ? Step::kGroupBytes : tile.at(1) - tile.first),
        step_bytes(tile.at(tile.step_segments) - tile.first),
        is_wanted(is_read && coord.warp * kParts < tile.step_segments) {}

  DEVICE void store(int step, const SplitFragment<kParts>& x) const {
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i)
      st_relaxed_if(is_wanted, first + (step * step_bytes + i % 2 * group_bytes) + i / 2 * 256,
                    Step::row_of(x.part[i / 2], i % 2));
  }
};

}  // namespace potrf
"""
)

SOURCES["pipeline/receiver.cuh"] = (
    r"""#line 1 "potrf/cuda/pipeline/receiver.cuh"
// Receivers: warps that bring another block's result to shared memory while it is being written.
//
// Layout. The result is a run of segments for each of its steps. Receivers take pieces of those
// runs in turn, so that several trips to L2 overlap. Each step has an mbarrier, which counts two
// warps, and for which the consumers wait.
//
// Waiting. The sender fills its result's place with sentinels and raises `open`, long before it has
// anything to send. A receiver then polls the segments themselves; see schedule/sentinel.cuh. Once
// the progress flag vouches for the whole result, it copies what is left instead.
#pragma once

#include "pipeline/copies.cuh"
#include "schedule/progress.cuh"
#include "schedule/sentinel.cuh"

namespace potrf {

constexpr int kReceivers = 3;

struct HandOffPlan {
  Segments from;  // either in one run, or each in a run of its own
  const uint32_t *open, *progress;
  uint32_t opened, complete;  // what those flags must reach
  // Step s has count - s * shrink segments. In global memory it starts where the last has ended,
  // and in shared memory `gap` segments later.
  int count, shrink, gap;
};

// The i-th piece of a hand-off, whose steps have kPieces each: one, or two of up to 8 segments.
template <int kPieces>
struct Piece {
  int step, start, length;
  char* to;

  DEVICE Piece(const HandOffPlan& plan, int i, char* area) : step(i / kPieces) {
    const int before = i % kPieces * 8, rest = plan.count - step * plan.shrink - before;
    start = step * plan.count - plan.shrink * (step * (step - 1) >> 1) + before;
    length = kPieces == 1 ? rest : min(rest, 8);
    to = area + (start + step * plan.gap) * kSegmentBytes;
  }

  DEVICE void announce(Mbarrier* arrived) const {
#pragma unroll
    for (int i = 0; i < 2; i += kPieces) mbarrier_arrive(arrived[step]);
  }
};

// The receivers share the work. Their segments are either in one run, or each in a run of its own.
DEVICE void fill_with_sentinels(Segments to, int count, int receiver, Lane lane) {
  const int pitch = to.at(1) - to.first;
  char* place = to.first + receiver * pitch + 16 * lane.index;
#pragma unroll 4
  for (int i = receiver; i < count; i += kReceivers, place += kReceivers * pitch)
    st_relaxed_if(true, place, uint4{kSentinel, kSentinel, kSentinel, kSentinel});
}

// Polls a receiver's pieces from the i-th on, kDepth segments at a time. If it polls long enough to
// see the progress flag rise, it returns the piece that it has not ended.
template <int kPieces, int kDepth, int kSteps>
DEVICE int poll_pieces(const HandOffPlan& plan, int pitch, int i, char* area,
                       Mbarrier (&arrived)[kSteps], Lane lane) {
  constexpr int kTriesPerFlag = 8;
  uint4 words[kDepth] = {};
#pragma unroll 1
  for (; i < kSteps * kPieces; i += kReceivers) {
    const Piece<kPieces> piece(plan, i, area);
    uint4* to = reinterpret_cast<uint4*>(piece.to) + lane.index;
    const char* from = plan.from.first + (piece.start * pitch + 16 * lane.index);
#pragma unroll 1
    for (int left = piece.length; left > 0; left -= kDepth) {
#pragma unroll 1
      for (int tries = 1;; ++tries) {
#pragma unroll
        for (int s = 0; s < kDepth; ++s) ld_relaxed_if(s < left, words[s], from + s * pitch);
        if (!any_sentinel(words)) break;
        if (tries % kTriesPerFlag == 0 && await_all(plan.progress, 1, 0, lane) >= plan.complete)
          return i;
      }
#pragma unroll
      for (int s = 0; s < kDepth; ++s)
        if (s < left) to[32 * s] = words[s];
      to += 32 * kDepth, from += kDepth * pitch;
    }
    piece.announce(arrived);
  }
  return i;
}

// One receiver's share of the steps. It calls await_room() before it writes to `area`. If the work
// is aborted, that is left with junk.
template <int kPieces, int kDepth, int kSteps, class AwaitRoom>
DEVICE void receive(const HandOffPlan& plan, char* area, Mbarrier (&arrived)[kSteps], int receiver,
                    Lane lane, AwaitRoom await_room) {
  uint32_t progress = kAborted;
  if (plan.count > 0)
    progress = await_either(plan.progress, plan.complete, plan.open, plan.opened, lane);
  await_room();
  int i = receiver;
  if (progress < plan.complete) {
    // Segments that lie apart take registers for their addresses.
    i = plan.from.run_log2 > 0
            ? poll_pieces<kPieces, kDepth>(plan, kSegmentBytes, i, area, arrived, lane)
            : poll_pieces<kPieces, kDepth / 2>(plan, plan.from.pitch, i, area, arrived, lane);
    if (i >= kSteps * kPieces) return;
    progress = await_all(plan.progress, 1, plan.complete, lane);
    fence_proxy_async();
  }
  fence_proxy_async_global();
#pragma unroll 1
  for (; i < kSteps * kPieces; i += kReceivers) {
    const Piece<kPieces> piece(plan, i, area);
    if (piece.length > 0 && !(progress & kAborted))
      plan.from.copy(piece.to, piece.start, piece.length, arrived[piece.step], lane);
    if (!plan.from.goes_in_bulk()) cp_async_commit(), cp_async_wait<0>();
    piece.announce(arrived);
  }
}

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/shared.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/shared.cuh"
// A block's shared memory, and the messages by which its warps pass work to each other.
#pragma once

#include "factor/attempts/verdict.cuh"
#include "factor/guards/residual.cuh"
#include "factor/tile_kernel/traits.cuh"
#include "factor/tiled/packed_l.cuh"
#include "pipeline/receiver.cuh"

namespace potrf {

template <class Traits>
using PackedLOf = PackedL<typename Traits::Precision, Traits::kPacksInOutput>;

// From the producer to the consumers and the receivers.
struct Assignment {
  enum Work : int { kNone, kTask = 1, kWide = 2, kZeroFill = 4, kRehearsal = 8 };

  TilePlace place;
  int work;  // kNone ends the attempt

  // The shuffles show the compiler that all lanes agree.
  DEVICE Assignment agreed() const {
    const auto first = [](int x) { return __shfl_sync(kAllLanes, x, 0); };
    return {{first(place.matrix), first(place.row), first(place.column)}, first(work)};
  }

  DEVICE int tiles() const { return work & kWide ? 2 : 1; }
  DEVICE TilePlace tile(int t) const { return {place.matrix, place.row, place.column + t}; }
};

// The ring's first two stages, when a task's updates are done. They bring it the triangle to solve
// against or, on the diagonal, the tile to its left. The latter then makes way for its own result.
constexpr int kHandOffStages = 2;

template <class Traits>
union HandOffArea {
  PackedStep<typename Traits::Precision> left_tile[kSteps];
  struct {
    Triangle<typename Traits::Precision> triangle;
    // Register tiles in FP32: those of a diagonal tile's warp tiles, or those that a wide task
    // parks.
    SharedFragment parked[Traits::kTiles * kWarps * (kSteps - 1) / 2];
  } own;
};

template <class Traits>
struct TileShared {
  struct alignas(128) Stage {
    char k_blocks[1 + Traits::kTiles][kBlockBytes];
  };
  static_assert(sizeof(HandOffArea<Traits>) <= kHandOffStages * sizeof(Stage));

  // Each attempt's mbarriers have a place of their own, as a used one may not be set up anew.
  Mbarrier of_earlier_attempt[kIsHigh<typename Traits::Precision> ? 1 : 32];
  RingBarriers<kMaxStages> ring;
  Mbarrier has_room;         // for the hand-off
  Mbarrier arrived[kSteps];  // each step of the hand-off
  Channel<Assignment, 1> assignments;
  Drawn drawn;

  // A warp may start a task while another is still ending the one before.
  struct alignas(16) {
    Scales scales[Traits::kTiles];
    Norms norms;
  } of_task[2];
  SharedFragment spares[kWarps];
  DiagonalScratch scratch;
  Samples samples[Traits::kEstimates ? kSteps : 1];

  // The ring's stages follow.
  DEVICE Stage* stages() {
    return reinterpret_cast<Stage*>(reinterpret_cast<char*>(this) + kBytes);
  }
  static constexpr int kBytes = 35 << 10;

  DEVICE HandOffArea<Traits>& hand_off() {
    return *reinterpret_cast<HandOffArea<Traits>*>(stages());
  }

  // For a whole warp. The counts are of warps.
  DEVICE void init(Lane lane) {
    static_assert(sizeof(TileShared) <= kBytes);
    if (lane.index > 0) return;
    ring.init(1 + Traits::kCopiesByLanes, kWarps);
#pragma unroll
    for (Mbarrier& step : arrived) mbarrier_init(step, 2);
    assignments.barriers.init(1, kWarps + kReceivers);
    mbarrier_init(has_room, 1);
    fence_proxy_async();
  }
};

// What all of a block's warps must agree on about one tile of a task.
struct TileWork {
  TilePlace place;
  bool is_wide;  // whether the tile to its right is updated too, and is the next
  bool is_rehearsal;
  int first;  // tile column that it has yet to subtract

  DEVICE TileWork(const TileParams& params, const Assignment& given, bool may_be_wide)
      : place(given.place),
        is_wide(may_be_wide && given.tiles() > 1),
        is_rehearsal(given.work & Assignment::kRehearsal),
        first(is_rehearsal ? place.column : params.panel.first) {}

  // Whether another of this launch's tasks reads the tile.
  DEVICE bool is_read(const TileParams& params) const {
    return !is_rehearsal &&
           place.column + 1 < (place.is_diagonal() ? params.tiles() : params.panel.end);
  }

  // The tile to a diagonal one's left is handed off, and so does not go through the ring.
  DEVICE bool has_left_tile() const { return place.is_diagonal() && place.column > first; }
  DEVICE int end() const { return place.column - has_left_tile(); }

  template <class Precision>
  DEVICE int k_blocks() const {
    return (end() - first) * (kSteps / PackedStep<Precision>::kInBlock);
  }

  DEVICE void move_right() { is_wide = false, first = place.column++; }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/task.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/task.cuh"
// What a consumer warp needs to end a task, whether its tile is on the diagonal or under it.
#pragma once

#include "factor/attempts/faults.cuh"
#include "factor/guards/condition.cuh"
#include "factor/guards/underflow.cuh"
#include "factor/tile_kernel/shared.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

// A consumer warp's ends of its block's rings, which outlast its tasks.
template <class Traits>
struct ConsumerPorts {
  const TileParams& params;
  TileShared<Traits>& shared;
  Ring<kMaxStages> ring{shared.ring, params.schedule.stages};
  Channel<Assignment, 1>::End assignments{shared.assignments};
  int hand_offs = 0;  // that it has taken
};

template <class Traits>
struct TileTask {
  using Precision = typename Traits::Precision;
  static constexpr bool kGuardsResidual = Traits::kGuardsResidual;

  ConsumerPorts<Traits>& ports;
  const TileWork& work;
  const Scales& scales;
  Norms& norms;
  ThreadCoord coord = ThreadCoord::own();
  const TileParams& params = ports.params;
  TileShared<Traits>& shared = ports.shared;
  const TilePlace place = work.place;
  const TileView view{Traits::matrices(params), place, coord};

  DEVICE void mark(Moment moment) const { Traits::mark(params, place, moment); }
  DEVICE bool is_read() const { return work.is_read(params); }
  DEVICE PackedLOf<Traits> packed_l() const { return {params}; }
  // It stays with the warp, whichever warp tile that has.
  DEVICE SharedFragment& spare() const { return shared.spares[reread_thread_index() / 32]; }
  DEVICE WarpTileWriter writer() const { return {view, scales, spare()}; }

  DEVICE HandOffArea<Traits>& area() const { return shared.hand_off(); }
  DEVICE void await_step(int step) const {
    mbarrier_wait(shared.arrived[step], ports.hand_offs % 2);
  }

  // Gives the hand-off's stages back to the ring, whose bulk copies must follow these accesses.
  DEVICE void release_area() const {
    fence_proxy_async();
#pragma unroll
    for (int i = 0; i < kHandOffStages; ++i)
      ports.ring.wait(), ports.ring.release(ports.ring.advance());
    ++ports.hand_offs;
  }

  // Has a receiver raise the row's flag, once this warp has stored its share of packed L.
  DEVICE void publish() const {
    if (is_read()) barrier_arrive(kStoredBarrier, kWarps + 1);
  }

  // Returns a register tile as packed L has it.
  DEVICE static RegTile round(const RegTile& x, RoundingErrors& errors) {
    return kGuardsResidual ? errors.round(x) : kIsHigh<Precision> ? rounded(x) : x;
  }

  DEVICE uint32_t* allowance() const {
    return &params.workspace.flags(place.matrix, place.column).allowance;
  }

  DEVICE bool is_strict() const {
    return Traits::kIsStrict && params.attempts.margins.min_pivot > 0.0f;
  }
  DEVICE bool guards_condition() const { return Traits::kEstimates && is_strict(); }
  DEVICE RowEstimate* estimates() const { return params.workspace.estimates_of(place.matrix); }

  DEVICE UnderflowGuard underflow_guard() const {
    return {view, scales, params.workspace.control.underflows[place.matrix]};
  }

  DEVICE void report(uint32_t failures) const {
    const Faults faults{params.workspace, Traits::kAttempt, place.matrix};
    faults.report_failures<Precision>(failures, view.lane);
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/diagonal_task.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/diagonal_task.cuh"
// The end of a task on the diagonal: SYRK by the tile to its left, as that is handed off, and
// POTRF.
#pragma once

#include "factor/tile_kernel/task.cuh"

namespace potrf {

// In a large batch, finished matrices' packed L would crowd the others' out of L2. With more tiles
// than this, discarding it takes longer than it saves.
constexpr int kMaxDiscardedTiles = 5;

template <class Traits>
struct DiagonalTask {
  using Precision = typename Traits::Precision;
  static constexpr bool kGuardsResidual = TileTask<Traits>::kGuardsResidual;
  static constexpr int kParts = Precision::kParts;

  const TileTask<Traits>& task;
  const TileParams& params = task.params;
  const TileView& view = task.view;
  const TilePlace place = task.place;
  const DiagonalWarp<Precision> own{view, task.area().own.triangle,
                                    *task.packed_l().triangle(place.matrix, place.column),
                                    task.is_read(), task.shared.scratch};
  const int left_steps = task.work.has_left_tile() ? kSteps : 0;

  // A warp tile's register tiles left of its corner.
  DEVICE SharedFragment* solved(int warp_tile) const {
    return task.area().own.parked + (warp_tile * (warp_tile - 1) >> 1);
  }

  // Steps [first, end) of the last update, for the corner and the warp tile's first kCount register
  // tiles.
  template <int kCount>
  DEVICE void subtract_left_tile(RegTile* warp_tile, RegTile& corner, int first, int end) const {
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      const PackedStep<Precision>& left = task.area().left_tile[step];
      task.await_step(step);
      const SplitFragment<kParts> rows = left.read(view.warp, view.lane);
      corner = subtract_product(corner, NegatedA<kParts>(rows), rows);
#pragma unroll
      for (int b = 0; b < kCount; ++b)
        warp_tile[b] =
            subtract_product(warp_tile[b], NegatedA<kParts>(rows), left.read(b, view.lane));
    }
  }

  DEVICE void run_pivots(RegTile& corner) const {
    const auto last_update = [&](RegTile& tile, auto near_end) {
      subtract_left_tile<0>(nullptr, tile, 0, left_steps - 1);
      near_end();
      subtract_left_tile<0>(nullptr, tile, kSteps - 1, left_steps);
      corner = tile;
      task.mark(kFirstStep);
    };
    if constexpr (kIsHigh<Precision>)
      own.iterate_pivots(corner, last_update);
    else
      own.eliminate_pivots(corner, left_steps > 0, last_update);
    // Even an empty hand-off must be taken, or the receivers could fall a whole one behind.
#pragma unroll 1
    for (int step = 1; left_steps == 0 && step < kSteps; ++step) task.await_step(step);
  }

  DEVICE void follow(WarpTile& warp_tile, RegTile& corner) const {
    view.warp < kWarps / 2 ? subtract_left_tile<kSteps / 2 - 1>(warp_tile, corner, 0, left_steps)
                           : subtract_left_tile<kSteps - 1>(warp_tile, corner, 0, left_steps);
    own.follow(warp_tile, corner, [&](int step, const RegTile& x) {
      solved(view.warp)[step].write_sums(x, view.lane);
    });
  }

  // Stores one register tile left of the diagonal. Its sums along the rows take its place.
  DEVICE void store_solved(int warp_tile, int step, RoundingErrors& errors) const {
    TileView of = view;
    of.warp = warp_tile;
    SharedFragment& shared_fragment = solved(warp_tile)[step];
    RoundingErrors found(of, task.scales);
    WarpTileWriter(of, task.scales, task.spare())
        .store(task.round(shared_fragment.read_sums(view.lane), found), step);
    if (!kGuardsResidual) return;
    errors.column = fmaxf(errors.column, found.column);
    reinterpret_cast<float2&>(shared_fragment.part[0][view.lane.index]) = {found.rows[0],
                                                                           found.rows[1]};
  }

  // A follower that has ended stores the last column that it knows to be whole, from its own warp
  // tile down, and then its own last register tile. So the last follower has little left to do.
  DEVICE void store_column(RoundingErrors& errors) const {
#pragma unroll 1
    for (int i = view.warp > 1 ? view.warp : own.warps; i <= own.warps; ++i)
      store_solved(i < own.warps ? i : view.warp, view.warp - 1 - (i < own.warps), errors);
  }

  // Call once the consumers have met.
  DEVICE void gather_row_sums(RoundingErrors& errors) const {
#pragma unroll
    for (int step = 0; step + 1 < kSteps; ++step) {
      if (step >= view.warp) continue;
      const float2 sums =
          reinterpret_cast<float2&>(solved(view.warp)[step].part[0][view.lane.index]);
      errors.rows[0] += sums.x, errors.rows[1] += sums.y;
    }
  }

  // Stores a live warp's corner, and returns its factor. It adds this lane's guard failures.
  DEVICE RegTile store_corner(const RegTile& corner, uint32_t& failures) const {
    const RegTile factor = own.factor_of(corner);
    task.writer().store(factor, view.warp);
    if constexpr (kIsHigh<Precision>)
      failures |= corner_failures<kGuardsResidual>(own, corner, factor, task.scales, task.norms);
    else
      failures |= pivot_failures(own, params.attempts.margins.min_pivot);
    if (task.is_strict()) failures |= task.underflow_guard().on_diagonal(factor, solved(view.warp));
    return factor;
  }

  // For the condition estimate's sums. Call before this task can raise the same flag.
  DEVICE void await_left_tile() const {
    await_all(&params.workspace.flags(place.matrix, place.row).progress, left_steps > 0,
              stamp(Traits::kAttempt) + place.column, view.lane);
  }

  // A matrix's last task has waited, at first hand or not, until every other has done its reading.
  DEVICE void discard_packed_l() const {
    const bool is_crowded = params.batch() > params.schedule.matrices.group;
    if (place.row + 1 == params.tiles() && is_crowded && params.panel.first == 0 &&
        params.tiles() <= kMaxDiscardedTiles && !Traits::kPacksInOutput)
      task.packed_l().discard(place.matrix, view.thread());
  }

  DEVICE void finish(WarpTile& warp_tile) const {
    const bool is_live = view.warp < own.warps;
    RegTile corner = corner_of(warp_tile, view.warp), factor{};
    if (kIsHigh<Precision>) {
      corner = symmetric(corner, task.spare(), view.lane);
      put_tolerance(own, kGuardsResidual ? task.norms.input.get() : kMaxFloat, task.scales);
    }
    task.await_step(0);
    if (view.warp == 0)
      run_pivots(corner);
    else if (is_live)
      follow(warp_tile, corner);
    task.mark(kSolved);
    if (task.guards_condition() && view.warp == DiagonalEstimate::first_warp(own.warps))
      await_left_tile();
    task.publish();
    task.ports.assignments.pop();
    if (task.work.is_rehearsal) return task.release_area();

    uint32_t failures = 0;
    if constexpr (Traits::kEstimates)
      if (is_live && task.guards_condition())
        failures =
            DiagonalEstimate{own, task.scales, task.estimates()[place.row], task.shared.samples}
                .run();
    RoundingErrors errors(view, task.scales);
    if (is_live && view.warp > 0) store_column(errors);
    meet_consumers();
    if (is_live && kGuardsResidual) gather_row_sums(errors);
    if (is_live) factor = store_corner(corner, failures);
    task.release_area();
    if (kGuardsResidual) {
      const float allowance = task.norms.allowance(factor, view, task.scales);
      if (view.thread() == 0) atomicMax(task.allowance(), __float_as_uint(allowance));
      failures |= errors.failures(allowance, view.warp);
    }
    task.report(failures);
    discard_packed_l();
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tiled/panels.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tiled/panels.cuh"
// Where a launch factors one panel, a GEMM first multiplies all the columns left of it.
//
// Layout. The GEMM's operand is L without its first tile row and last tile column, row-major. Each
// 32 columns are in the order in which lanes hold them, which no product of two rows can tell. At
// `highest` their high parts come first, and then their low ones. The GEMM's result, the *update*,
// is row-major too. It has the shape of the panel, padded to whole tiles.
#pragma once

#include "factor/tiled/view.cuh"

namespace potrf {

DEVICE void subtract_panel_update(WarpTile& warp_tile, const TileParams& params, int matrix,
                                  const TileView& view) {
  const int corner = params.panel.first * kTile, width = params.panel.end * kTile - corner;
  const int64_t height = params.tiles() * kTile - corner;
  const float* from = params.workspace.update + (matrix * height + view.row() - corner) * width +
                      view.column() - corner;
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const float4 v = ld_cs_if(true, from + i % 2 * width + i / 2 * kRegTile);
    float* x = warp_tile[i / 2].at[i % 2];
    x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
  }
}

// Where the tile's first column lies in row h of this lane's patch.
DEVICE uint4* gemm_operand_row(const TileParams& params, int matrix, const TileView& view, int h,
                               int entry_bytes) {
  const int64_t side = (params.tiles() - 1) * kTile;
  const int64_t entry = (matrix * side + view.row() + h - kTile) * side + view.left;
  return reinterpret_cast<uint4*>(params.workspace.gemm_operand + entry * entry_bytes);
}

// Another format overloads this.
template <class Precision>
DEVICE void store_gemm_operand(Precision, const WarpTile& warp_tile, const TileParams& params,
                               int matrix, const TileView& view) {
  constexpr int kParts = Precision::kParts;
#pragma unroll
  for (int b = 0; b < kSteps; b += 2) {
    const SplitFragment<kParts> left = split<kParts>(warp_tile[b]),
                                right = split<kParts>(warp_tile[b + 1]);
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      const int h = i % 2, p = i / 2;
      const uint2 first = PackedStep<Precision>::row_of(left.part[p], h);
      const uint2 second = PackedStep<Precision>::row_of(right.part[p], h);
      uint4* const row = gemm_operand_row(params, matrix, view, h, 2 * kParts);
      row[2 * b * kParts + 4 * p + view.lane.index % 4] = {first.x, first.y, second.x, second.y};
    }
  }
}

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/lower_task.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/lower_task.cuh"
// The end of a task under the diagonal: TRSM against its column's triangle, as that is handed off.
#pragma once

#include "factor/tile_kernel/task.cuh"
#include "factor/tiled/panels.cuh"

namespace potrf {

// `packed` is made before the updates, and so off the critical path.
template <class Traits, class Precision>
DEVICE void finish_under_diagonal(const TileTask<Traits>& task, WarpTile* warp_tiles,
                                  const PackedWriter<Precision>& packed) {
  const TileView& view = task.view;
  WarpTile& warp_tile = warp_tiles[0];
  // At `highest` the solve needs the registers of a wide task's right tile.
  constexpr int kParked = Traits::kTiles > 1 && !kIsHigh<Precision> ? kSteps - 1 : 0;
  SharedFragment* const parked = task.area().own.parked + view.warp * kParked;
  if (kParked > 0) task.await_step(0);
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    parked[b - 1].write_tile(warp_tiles[Traits::kTiles - 1][b], view.lane);
  RowProducts estimate{view, task.estimates()};
  const auto await_step = [&](int step) {
    task.await_step(step);
    if (step == 1 && task.guards_condition()) estimate.begin();
    if (step == kSteps - 1 && task.guards_condition()) estimate.ask_for_y();
    if (step > 0) return;
    task.mark(kFirstStep);
    // From here on it waits for little, so the producer may draw the next task.
    if (!task.work.is_wide) task.ports.assignments.pop();
  };
  solve_warp_tile(warp_tile, task.area().own.triangle, view.lane, await_step,
                  [&](int step, const auto& x) { packed.store(step, x); });
  task.mark(kSolved);
  if (task.guards_condition()) estimate.prepare_for_flag();
  task.publish();
#pragma unroll
  for (int b = 1; b <= kParked; ++b)
    warp_tiles[Traits::kTiles - 1][b] = parked[b - 1].read_tile(view.lane);
  task.release_area();
  if (task.guards_condition()) estimate.add(warp_tile, task.spare());

  RoundingErrors errors(view, task.scales);
#pragma unroll
  for (RegTile& x : warp_tile) x = task.round(x, errors);
  uint32_t allowance = task.kGuardsResidual ? ld_relaxed(task.allowance()) : 0;
  task.writer().store(warp_tile);
  if (Traits::kTakesPanels && task.place.row >= task.params.panel.end)
    store_gemm_operand(typename Traits::GemmFormat{}, warp_tile, task.params, task.place.matrix,
                       view);

  if (task.is_strict()) task.report(task.underflow_guard().under_diagonal(warp_tile));
  if (task.kGuardsResidual) {
    while (!__any_sync(kAllLanes, allowance)) allowance = ld_relaxed(task.allowance());
    task.report(errors.failures(__uint_as_float(__reduce_max_sync(kAllLanes, allowance)), kSteps));
  }
}

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/consumer.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/consumer.cuh"
// The consumer warps: they take assignments from the producer, and hold a task's tiles throughout.
#pragma once

#include "factor/guards/precheck.cuh"
#include "factor/tile_kernel/diagonal_task.cuh"
#include "factor/tile_kernel/lower_task.cuh"

namespace potrf {

template <class Traits>
struct Consumer {
  using Precision = typename Traits::Precision;
  static constexpr int kTiles = Traits::kTiles;

  const TileParams& params;
  TileShared<Traits>& shared;
  ConsumerPorts<Traits> ports{params, shared};
  int tasks = 0;

  // Loads the task's tiles and scales them. The consumers meet here.
  DEVICE void load(WarpTile (&warp_tiles)[kTiles], const TileWork& work, Scales* scales,
                   Norms& norms) {
    const TileTask<Traits> task{ports, work, scales[0], norms};
    const auto for_tiles = [&](auto body) {
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        TileView view = task.view;
        view.left += t * kTile;
        if (t == 0 || work.is_wide) body(t, view);
      }
    };
    const bool samples = task.kGuardsResidual && work.place.is_diagonal();
    float diagonals[kTiles] = {};
    for_tiles([&](int t, const TileView& view) {
      diagonals[t] = view.load_diagonal();
      view.load(warp_tiles[t]);
    });
    if (samples) norms.input.give(NormSample(task.view).sum(task.view.lane), task.view);
    for_tiles([&](int t, const TileView& view) {
      view.template fill_scales<Precision>(scales[t], diagonals[t], params.attempts.seed);
      view.arrange(warp_tiles[t], shared.spares[view.warp]);
    });
    meet_consumers();
    // The first tile has no time to spare for this.
    if (samples && work.place.column > 0)
      task.report(precheck(warp_tiles[0], task.view, norms.input.get()));
    if (!kIsHigh<Precision> && params.matrices.jitter && work.place.is_diagonal())
      task.view.jitter(warp_tiles[0]);
    for_tiles([&](int t, const TileView& view) { view.apply_scales(warp_tiles[t], scales[t]); });
    if (Traits::kTakesPanels && params.panel.first > 0)
      subtract_panel_update(warp_tiles[0], params, work.place.matrix, task.view);
  }

  DEVICE void update(WarpTile* warp_tiles, const TileWork& work) {
    const KBlocks blocks{work.k_blocks<Precision>(), work.place.is_diagonal(),
                         Traits::kPacksInOutput};
    ports.ring.end_round_after(blocks.count);
    if (kTiles > 1 && work.is_wide)
      subtract_k_blocks<Precision, kTiles>(warp_tiles, blocks, ports.ring, shared.stages(),
                                           ThreadCoord::own());
    else
      subtract_k_blocks<Precision, 1>(warp_tiles, blocks, ports.ring, shared.stages(),
                                      ThreadCoord::own());
  }

  DEVICE void run_task(TileWork work) {
    auto& own = shared.of_task[++tasks % 2];
    WarpTile warp_tiles[kTiles] = {};
    Traits::mark(params, work.place, kAssigned);
    load(warp_tiles, work, own.scales, own.norms);
#pragma unroll 1
    for (const Scales* scales = own.scales;; ++scales) {
      Traits::mark(params, work.place, kLoaded);
      const PackedWriter<Precision> packed(PackedLOf<Traits>{params}.tile(work.place),
                                           ThreadCoord::own(), work.is_read(params));
      update(warp_tiles, work);
      Traits::mark(params, work.place, kUpdated);
      ThreadCoord coord = ThreadCoord::own();
      if (work.place.is_diagonal()) coord = trade_warp_tiles(warp_tiles[0], coord, shared.scratch);
      const TileTask<Traits> task{ports, work, *scales, own.norms, coord};
      if (work.place.is_diagonal())
        DiagonalTask<Traits>{task}.finish(warp_tiles[0]);
      else
        finish_under_diagonal(task, warp_tiles, packed);
      Traits::mark(params, work.place, kStored);
      if (!work.is_wide) return;
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tiles[0][b] = warp_tiles[kTiles - 1][b];
      work.move_right();
      Traits::mark(params, work.place, kAssigned);
    }
  }

  DEVICE void run() {
#pragma unroll 1
    for (;;) {
      const Assignment given = ports.assignments.front().agreed();
      if (given.work & Assignment::kTask) {
        run_task({params, given, kTiles > 1});
        continue;
      }
      ports.assignments.pop();
      if (given.work == Assignment::kNone) return;
      const ThreadCoord coord = ThreadCoord::own();
#pragma unroll 1
      for (int t = 0; t < given.tiles(); ++t)
        fill_zeros(Traits::matrices(params), given.tile(t), coord.warp, coord.lane);
      __syncwarp();
    }
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/producer.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/producer.cuh"
// The producer warp: it draws tickets, waits for what each task reads, and copies that to the ring.
//
// Waiting. The task for tile (i, j) reads tiles (i, k) and (j, k), k < j, as their rows' flags
// rise. The producer draws again when the consumers are near the task's end. So a ticket seldom
// lies behind a wait, and its tile is on its way to L2 in good time.
//
// An attempt that is aborted raises all of its matrix's flags. A task that is under way then runs
// on junk, so that nobody waits for it in vain.
#pragma once

#include "factor/tile_kernel/shared.cuh"
#include "factor/tiled/order.cuh"

namespace potrf {

template <class Traits>
struct Producer {
  using Precision = typename Traits::Precision;
  const TileParams& params;
  TileShared<Traits>& shared;
  Lane lane;
  Ring<kMaxStages> ring{shared.ring, params.schedule.stages};
  Channel<Assignment, 1>::End assignments{shared.assignments};
  // Whether it skips the tasks of a matrix that has faulted. Only `high` may: kPlain relies on the
  // zeros of `highest`, and may keep its factor.
  bool expects_aborts = kIsHigh<Precision> && params.panel.first > 0;

  DEVICE void copy_k_block(char* to, PackedTile tile, int k) const {
    constexpr int kInBlock = PackedStep<Precision>::kInBlock;
    constexpr int kWhole = PackedLOf<Traits>::kStepSegments;
    if (tile.step_segments == kWhole)
      return tile.copy(to, k * kInBlock * kWhole, kInBlock * kWhole, ring.full(), lane);
#pragma unroll 1
    for (int i = 0; i < kInBlock; ++i, to += sizeof(PackedStep<Precision>))
      tile.copy(to, (k * kInBlock + i) * tile.step_segments, tile.step_segments, ring.full(), lane);
  }

  DEVICE void commit() {
    if (Traits::kCopiesByLanes) cp_async_mbarrier_arrive(ring.full());
    ring.commit();
  }

  // Operand 0 is the task's own row, and each other is that of a diagonal tile above it.
  DEVICE void feed(const TileWork& work) {
    const auto [matrix, own_row, column] = work.place;
    int operands = work.place.is_diagonal() ? 1 : 2 + work.is_wide;
    const auto row_of = [&, own_row = own_row, column = column](int operand) {
      return operand ? column + operand - 1 : own_row;
    };
    const uint32_t zero = stamp(Traits::kAttempt);
    const uint32_t* const flag = &params.workspace.flags(matrix, row_of(lane.index)).progress;
    ring.end_round_after(work.k_blocks<Precision>());
    constexpr int kBlocks = kSteps / PackedStep<Precision>::kInBlock;  // in a tile
    uint32_t ready = 0;
#pragma unroll 1
    for (int k = work.first; k < work.end(); ++k) {
      PackedTile tiles[1 + Traits::kTiles];
#pragma unroll
      for (int i = 0; i <= Traits::kTiles; ++i)
        tiles[i] = PackedLOf<Traits>{params}.tile({matrix, row_of(i), k});
      if (ready <= k) {
        ready = await_all(flag, operands, zero + k + 1, lane) - zero;
        fence_proxy_async_global();
        if (ready == kAborted) expects_aborts = true, operands = 0;
      }
#pragma unroll(kIsHigh<Precision> ? 2 : 1)
      for (int block = 0; block < kBlocks; ++block) {
        ring.acquire();
#pragma unroll
        for (int i = 0; i <= Traits::kTiles; ++i)
          if (i < operands) copy_k_block(shared.stages()[ring.stage].k_blocks[i], tiles[i], block);
        commit();
      }
    }
    // The next stages are the ring's first, which the receivers fill.
#pragma unroll
    for (int i = 0; i < kHandOffStages; ++i) ring.acquire(), commit();
    mbarrier_arrive(shared.has_room);
  }

  // All blocks would load their first tiles at once, and so hold up the first column's.
  DEVICE void yield_to_first_columns(TilePlace place) const {
    constexpr int kHeadStartNanoseconds = 1500;
    if (place.column > params.panel.first + place.is_diagonal()) nanosleep(kHeadStartNanoseconds);
  }

  // Several multiprocessors share an instruction cache, whose misses would fall on the critical
  // path. So some blocks whose first task is not yet due *rehearse*: each factors its row's
  // diagonal tile as that stands in A, and drops the result.
  DEVICE bool has_time_to_rehearse(TilePlace place) const {
    return params.panel.first == 0 && place.column > 0 && place.row > place.column + 1 &&
           place.row % 4 == 0;
  }

  DEVICE bool is_wanted(int matrix, int attempt) const {
    return in_first_lane(lane, [&] {
      const Faults faults{params.workspace, attempt, matrix};
      return expects_aborts ? !ld_acquire(faults.word()) : is_redone(params, attempt, matrix);
    });
  }

  DEVICE void assign(const Assignment& given, bool prefetches) {
    assignments.send(given, lane.index == 0);
    if (!(given.work & Assignment::kTask)) return;
#pragma unroll 1
    for (int line = lane.index; prefetches && line < kTile; line += 32)
      prefetch_line(Traits::matrices(params), given.place, line);
    __syncwarp();
#pragma unroll 1
    for (TileWork work{params, given, Traits::kTiles > 1};; work.move_right()) {
      feed(work);
      if (!work.is_wide) break;
    }
  }

  // The last tasks are on the critical path, while other blocks have run out of work. So their zero
  // fills have tickets of their own, which come last.
  DEVICE void run() {
    constexpr int kAttempt = Traits::kAttempt;
    const TaskOrder<(Traits::kTiles > 1)> order{params};
    const uint32_t tasks = order.count(), late = order.late_fills();
    uint32_t drawn = 0;
#pragma unroll 1
    for (;; ++drawn) {
      assignments.ring.acquire();
      const uint32_t ticket = in_first_lane(lane, [&] { return draw_ticket(params, kAttempt); });
      if (ticket >= tasks + late) break;
      const bool is_task = ticket < tasks, fills = !is_task || ticket + late < tasks;
      const TilePlace place = order.place(is_task ? ticket : 2 * tasks - 1 - ticket);
      if (!is_wanted(place.matrix, kAttempt)) continue;
      const int work = is_task * Assignment::kTask | order.is_wide(place) * Assignment::kWide |
                       fills * Assignment::kZeroFill;
      const bool rehearses = drawn == 0 && is_task && has_time_to_rehearse(place);
      if (drawn == 0 && !rehearses) yield_to_first_columns(place);
      const Assignment rehearsal{{place.matrix, place.row, place.row},
                                 Assignment::kTask | Assignment::kRehearsal};
#pragma unroll 1
      for (int left = rehearses; left >= 0; --left)
        assign(left ? rehearsal : Assignment{place, work}, drawn > 0 || left < rehearses);
    }
    assignments.send({{}, Assignment::kNone}, lane.index == 0);
    if (lane.index == 0) shared.drawn.by_block = drawn, shared.drawn.in_all = tasks + late;
    __syncwarp();
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/receiver.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/receiver.cuh"
// The receiver warps do all of a task's dealings with the critical path, and write its zeros.
//
// Waiting. They take each task through the same stages:
//
//     sentinels, `open` | zeros | the hand-off | await the consumers' stores, `progress`
#pragma once

#include "factor/guards/condition.cuh"
#include "factor/tile_kernel/shared.cuh"
#include "factor/tiled/barriers.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

template <class Traits>
struct Receiver {
  using Precision = typename Traits::Precision;
  const TileParams& params;
  TileShared<Traits>& shared;
  int index;
  Lane lane;
  Channel<Assignment, 1>::End assignments{shared.assignments};
  int hand_offs = 0;  // that it has brought

  DEVICE RowFlags& flags(int matrix, int row) const { return params.workspace.flags(matrix, row); }

  // Lets the next task on the critical path poll for this tile. The consumers store it only after
  // the first step of their own hand-off, and so after its sentinels.
  DEVICE void open(TilePlace place) const {
    const PackedLOf<Traits> packed{params};
    const PackedTile tile = packed.tile(place);
    if (place.is_diagonal())
      fill_with_sentinels({reinterpret_cast<char*>(packed.triangle(place.matrix, place.column))},
                          Triangle<Precision>::kSegments, index, lane);
    else
      fill_with_sentinels(tile, kSteps * tile.step_segments, index, lane);
    if (Traits::kEstimates && place.is_diagonal()) {
      TileSamples& y = params.workspace.estimates_of(place.matrix)[place.row].y;
      fill_with_sentinels({reinterpret_cast<char*>(y)}, kSampleSegments, index, lane);
    }
    barrier_sync(kSentinelBarrier, kReceivers);
    red_release_max_if(index == kReceivers - 1 && lane.index == 0,
                       &flags(place.matrix, place.row).open[place.row - place.column],
                       stamp(Traits::kAttempt) + 1);
  }

  // It pauses before each warp tile, so that the block's loads never queue behind many stores.
  DEVICE void write_zeros(const Assignment& given) const {
    constexpr int kPauseNanoseconds = 1000;
#pragma unroll 1
    for (int i = index; i < given.tiles() * kWarps; i += kReceivers) {
      nanosleep(kPauseNanoseconds);
      fill_zeros(Traits::matrices(params), given.tile(i / kWarps), i % kWarps, lane);
      __syncwarp();
    }
  }

  // Of the column's triangle or, for a diagonal tile, of the tile to its left. The panel's first
  // tile has an empty one.
  DEVICE HandOffPlan plan_for(const TileWork& work) const {
    const TilePlace place = work.place;
    const PackedLOf<Traits> packed{params};
    const RowFlags& of = flags(place.matrix, place.column);
    const uint32_t zero = stamp(Traits::kAttempt);
    if (!place.is_diagonal())
      return {{reinterpret_cast<char*>(packed.triangle(place.matrix, place.column))},
              &of.open[0],
              &of.progress,
              zero + 1,
              zero + place.column + 1,
              Triangle<Precision>::kFirstRun,
              Precision::kParts,
              0};
    if (!work.has_left_tile()) return {};
    const PackedTile left = packed.tile({place.matrix, place.row, place.column - 1});
    return {left,
            &of.open[1],
            &of.progress,
            zero + 1,
            zero + place.column,
            left.step_segments,
            0,
            packed.kStepSegments - left.step_segments};
  }

  // The flag waits for the consumers' stores to land, and they go on meanwhile.
  DEVICE void publish(TilePlace place) const {
    uint32_t* const flag = pinned(&flags(place.matrix, place.row).progress);
    const uint32_t count = pinned(stamp(Traits::kAttempt) + place.column + 1);
    barrier_sync(kStoredBarrier, kWarps + 1);
    red_release_max_if(lane.index == 0, flag, count);
  }

  DEVICE void run() {
#pragma unroll 1
    for (;;) {
      const Assignment given = assignments.front().agreed();
      assignments.pop();
      if (given.work == Assignment::kNone) return;
      if (!(given.work & Assignment::kTask)) continue;
      TileWork work{params, given, Traits::kTiles > 1}, last = work;
      if (last.is_wide) last.move_right();
      if (last.is_read(params) && last.place.row <= last.place.column + 1) open(last.place);
      if (given.work & Assignment::kZeroFill) write_zeros(given);
#pragma unroll 1
      for (;; work.move_right()) {
        receive<Precision::kParts, Traits::kPollDepth>(
            plan_for(work), shared.stages()->k_blocks[0], shared.arrived, index, lane,
            [&] { mbarrier_wait(shared.has_room, hand_offs++ % 2); });
        if (index == 0 && work.is_read(params)) publish(work.place);
        __syncwarp();
        if (!work.is_wide) break;
      }
    }
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/tile_kernel/kernel.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/tile_kernel/kernel.cuh"
// The tile kernel: one launch factors whole matrices, or a panel of their tile columns,
// left-looking.
//
// A block stays for the whole launch, and its twelve warps have three roles:
//
//     tickets, flags, packed L --> producer ---- assignments, k-blocks --> 8 consumers --> L
//     a tile being written ------> 3 receivers -- its steps -------------> 8 consumers --> packed L
//
// Waiting. Blocks draw tasks from a ticket counter, in the order of tiled/order.cuh. A task waits
// only for earlier tickets, so the launch cannot deadlock however few blocks are resident. If a
// matrix faults, all blocks draw again in the next attempt, for those matrices alone.
#pragma once

#include "arch/setmaxnreg.cuh"
#include "factor/attempts/plain_task.cuh"
#include "factor/tile_kernel/consumer.cuh"
#include "factor/tile_kernel/producer.cuh"
#include "factor/tile_kernel/receiver.cuh"

namespace potrf {

constexpr int kProducerWarp = kWarps, kBlockWarps = kWarps + 1 + kReceivers;
constexpr int kEvenRegisters = 168;   // with which every warp starts
constexpr int kPlainRegisters = 240;  // for a consumer in kPlain, when the other warps have ended

// Asks L2 for the first two tiles of each matrix while the first tickets are being drawn.
DEVICE void prefetch_first_column(const TileParams& params) {
  const int group = params.schedule.matrices.group, row = blockIdx.x / group;
  if (threadIdx.x < kTile && row < 2 && params.panel.first == 0)
    prefetch_line(params.matrices, {int(blockIdx.x) % group, row, 0}, threadIdx.x);
}

// Returns whether this launch must go on to the next attempt. The block has met since `init`.
template <class Traits>
DEVICE bool run_attempt(const TileParams& params, TileShared<Traits>& shared) {
  const ThreadCoord coord = ThreadCoord::own();
  const auto faults = [&] {
    return Traits::kRetries &&
           needs_next_attempt(params, Traits::kAttempt, kBlockWarps, shared.drawn);
  };
  if (coord.warp >= kWarps) {
    setmaxnreg_dec<Traits::kProducerRegisters>();
    if (coord.warp == kProducerWarp)
      Producer<Traits>{params, shared, coord.lane}.run();
    else
      Receiver<Traits>{params, shared, coord.warp - kProducerWarp - 1, coord.lane}.run();
    if (!faults()) return false;
    setmaxnreg_inc<kEvenRegisters>();
  } else {
    setmaxnreg_inc<Traits::kConsumerRegisters>();
    Consumer<Traits>{params, shared}.run();
    if (!faults()) return false;
    setmaxnreg_dec<kEvenRegisters>();
  }
  // Or the consumers might take their registers again before the others have had them back.
  barrier_sync(kVerdictBarrier, kBlockWarps);
  return true;
}

// The attempts after the first are for a few hard matrices. They come last in the code, so that
// they stay out of the instruction cache.
template <class Traits>
DEVICE void run_later_attempts(const TileParams& params, char* memory) {
  using Second = TileTraits<Highest, Traits::kIsRanked ? kResidualGuards : 0>;
  auto& shared = *reinterpret_cast<TileShared<Second>*>(memory);
  const ThreadCoord coord = ThreadCoord::own();
  if constexpr (kIsHigh<typename Traits::Precision>) {
    if (coord.warp == kProducerWarp) shared.init(coord.lane);
    if (coord.thread() == 0) await_earlier_stores(params, kHighest);
    barrier_sync(kVerdictBarrier, kBlockWarps);
    if (params.attempts.first <= kHighest && !run_attempt(params, shared)) return;
  }
  if (coord.warp >= kWarps) return setmaxnreg_dec<3 * kEvenRegisters - 2 * kPlainRegisters>();
  setmaxnreg_inc<kPlainRegisters>();
  constexpr auto kUse = Traits::kIsRanked ? PlainUse::kOnLeaderboard : PlainUse::kInLibrary;
  constexpr int kPlainStart = 8 << 10;  // past the mbarriers, and aligned for wgmma
  static_assert(kPlainStart + sizeof(PlainShared) <=
                TileShared<Second>::kBytes + kHandOffStages * 2 * kBlockBytes);
  // An address that lived through two attempts would make ptxas spill.
  if constexpr (kIsHigh<typename Traits::Precision>) memory = pinned_shared_memory();
  run_plain_attempts<kUse>(params, *reinterpret_cast<PlainShared*>(memory + kPlainStart));
}

template <class Traits>
__global__ void __launch_bounds__(32 * kBlockWarps, 1)
    tile_kernel(const __grid_constant__ TileParams params) {
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<TileShared<Traits>*>(memory);
  const ThreadCoord coord = ThreadCoord::own();
  if (coord.warp == kProducerWarp) shared.init(coord.lane);
  griddepcontrol_wait();
  if (!__any_sync(kAllLanes, has_work(params))) return;
  if (params.attempts.first == params.attempts.base) prefetch_first_column(params);
  params.next_control.fill(0);
  __syncthreads();
  if (params.attempts.first == Traits::kAttempt && !run_attempt(params, shared)) return;
  if constexpr (Traits::kRetries) run_later_attempts<Traits>(params, memory);
}

}  // namespace potrf
"""
)

SOURCES["factor/resident/kernel.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/resident/kernel.cuh"
// The resident kernel: the attempt kHigh for a large batch, with a whole matrix to each block. The
// tile kernel makes the later attempts.
//
// Layout. A block takes a matrix's tiles column by column, and then its next matrix's. While it
// works on one tile, the next is on its way to registers, and the one after that to L2. Packed L
// stays in shared memory, where a tile takes the home of one that is no longer read:
//
//     .
//     0 .
//     1 3 .
//     2 0 1 .
//
// Waiting. The block meets before each tile, and before it gives a home away. Blocks wait for
// nobody.
#pragma once

#include "factor/attempts/faults.cuh"
#include "factor/guards/residual.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

constexpr int kMaxResidentTiles = 4;
constexpr int kHomes = 4;
// A block writes so many matrices' zeros in the time that it takes to factor one.
constexpr int kFillsPerMatrix = 12;

struct ResidentShared {
  PackedStep<High> homes[kHomes][kSteps];
  Triangle<High> triangle;  // the column's diagonal tile
  SharedFragment spares[kWarps];
  DiagonalScratch scratch;
  alignas(16) Scales scales[2];  // a tile's are filled while the last one's are still read
  Norms norms;
};

// The work on one tile. Each part returns this lane's guard failures.
template <bool kGuardsResidual>
struct ResidentTask {
  const TileParams& params;
  ResidentShared& shared;
  const Scales& scales;
  TilePlace place;
  TileView view;

  // Counts the tiles under the diagonal, column by column.
  DEVICE static int rank(int row, int column) { return column * (5 - column) / 2 + row - 1; }

  DEVICE PackedStep<High>* home(int row, int column) const {
    return shared.homes[rank(row, column) % kHomes];
  }

  DEVICE void update(WarpTile& warp_tile) const {
#pragma unroll 1
    for (int step = 0; step < place.column * kSteps; step += PackedStep<High>::kInBlock) {
      start_products<1>(&warp_tile, home(place.row, step / kSteps) + step % kSteps,
                        home(place.column, step / kSteps) + step % kSteps,
                        place.is_diagonal() ? view.warp + 1 : kSteps, view);
      finish_products<High, 1>(&warp_tile);
    }
  }

  // A follower that has ended its steps writes its share of the column's zeros.
  DEVICE uint32_t factor(WarpTile& warp_tile, float& allowance, bool fills_zeros) const {
    const bool samples = kGuardsResidual && place.column == 0;
    const NormSample sample(view, samples);
    const DiagonalWarp<High> own{view, shared.triangle, shared.triangle, false, shared.scratch};
    put_tolerance(own,
                  !kGuardsResidual ? kMaxFloat
                  : samples        ? 0.0f
                                   : shared.norms.input.get(),
                  scales);
    const bool is_live = view.warp < own.warps;
    const WarpTileWriter writer(view, scales, shared.spares[view.warp]);
    RoundingErrors errors(view, scales);
    RegTile corner = symmetric(corner_of(warp_tile, view.warp), writer.spare, view.lane), factor{};
    if (view.warp == 0)
      own.iterate_pivots(corner, [](RegTile&, auto near_end) { near_end(); });
    else if (is_live)
      own.follow(warp_tile, corner,
                 [&](int step, const RegTile& x) { writer.store(errors.round(x), step); });
#pragma unroll 1
    for (int row = place.row; fills_zeros && row < params.tiles(); ++row)
      fill_zeros(matrices_of<kGuardsResidual>(params), {place.matrix, row, place.column}, view.warp,
                 view.lane);
    if (samples) shared.norms.input.give(sample.sum(view.lane), view);
    __syncwarp();
    meet_consumers();
    uint32_t failures = 0;
    if (is_live) {
      factor = own.factor_of(corner);
      failures = corner_failures<kGuardsResidual>(own, corner, factor, scales, shared.norms);
      writer.store(factor, view.warp);
    }
    if (!kGuardsResidual) return failures;
    allowance = shared.norms.allowance(factor, view, scales);
    return failures | errors.failures(allowance, view.warp);
  }

  DEVICE uint32_t solve(WarpTile& warp_tile, float allowance) const {
    if (rank(place.row, place.column) >= kHomes) __syncthreads();
    PackedStep<High>* const packed = home(place.row, place.column);
    solve_warp_tile(
        warp_tile, shared.triangle, view.lane, [](int) {},
        [&](int step, const SplitFragment<1>& x) { packed[step].write(view.warp, x, view.lane); });
    fence_proxy_async();
    RoundingErrors errors(view, scales);
#pragma unroll
    for (RegTile& x : warp_tile) x = errors.round(x);
    WarpTileWriter(view, scales, shared.spares[view.warp]).store(warp_tile);
    return kGuardsResidual ? errors.failures(allowance, kSteps) : 0;
  }
};

// The places that one block takes in turn.
struct ResidentOrder {
  const TileParams& params;

  DEVICE static TilePlace next_matrix(TilePlace place) {
    return {place.matrix + int(gridDim.x), 0, 0};
  }

  DEVICE TilePlace after(TilePlace place) const {
    const auto [matrix, row, column] = place;
    if (row + 1 < params.tiles()) return {matrix, row + 1, column};
    return column < row ? TilePlace{matrix, column + 1, column + 1} : next_matrix(place);
  }
};

template <bool kGuardsResidual>
__global__ void __launch_bounds__(kThreads, 1)
    resident_kernel(const __grid_constant__ TileParams params) {
  auto& shared = *reinterpret_cast<ResidentShared*>(pinned_shared_memory());
  griddepcontrol_wait();
  params.next_control.fill(0);
  const ResidentOrder order{params};
  const Matrix matrices = matrices_of<kGuardsResidual>(params);
  const int batch = params.batch();

  // In the last round, the idle blocks write the others' zeros.
  const int busy = batch % gridDim.x, idle = busy ? gridDim.x - busy : 0;
  const int first_late = batch - min(busy, idle * kFillsPerMatrix);
  WarpTile coming;
  float diagonal, allowance = 0.0f;
  // A place past the batch repeats its last matrix.
  const auto fetch = [&](TilePlace place) {
    const TileView view(matrices, {min(place.matrix, batch - 1), place.row, place.column});
    diagonal = view.load_diagonal();
    view.load(coming);
  };
  TilePlace place{int(blockIdx.x), 0, 0};
  fetch(place);
  uint32_t failures = 0;
#pragma unroll 1
  for (int turn = 0; place.matrix < batch; turn ^= 1) {
    const ResidentTask<kGuardsResidual> task{
        params, shared, shared.scales[turn], place, {matrices, place}};
    const TileView& view = task.view;
    view.fill_scales<High>(shared.scales[turn], diagonal, params.attempts.seed);
    // The vote shows the compiler that all lanes agree.
    const bool is_moot = __any_sync(kAllLanes, __syncthreads_or(failures)) && place.row > 0;
    WarpTile warp_tile;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) warp_tile[b] = coming[b];
    view.arrange(warp_tile, shared.spares[view.warp]);
    view.apply_scales(warp_tile, task.scales);

    place = is_moot ? order.next_matrix(place) : order.after(place);
    fetch(place);
    if (const TilePlace later = order.after(place); later.matrix < batch && view.thread() < kTile)
      prefetch_line(matrices, later, view.thread());
    __syncwarp();
    if (is_moot) continue;

    task.update(warp_tile);
    failures = task.place.is_diagonal()
                   ? task.factor(warp_tile, allowance, task.place.matrix < first_late)
                   : task.solve(warp_tile, allowance);
    Faults{params.workspace, kHigh, task.place.matrix}.report_failures<High>(failures, view.lane);
  }
  if (blockIdx.x < busy) return;
  const ThreadCoord coord = ThreadCoord::own();
#pragma unroll 1
  for (int matrix = first_late + blockIdx.x - busy; matrix < batch; matrix += idle)
#pragma unroll 1
    for (place = {matrix, 0, 0}; place.matrix == matrix; place = order.after(place))
      fill_zeros(matrices, place, coord.warp, coord.lane);
}

}  // namespace potrf
"""
)

SOURCES["core/operand.cuh"] = (
    r"""#line 1 "potrf/cuda/core/operand.cuh"
// Split register tiles that wait in shared memory to be multiplied, on either side.
//
// Layout. Each part of a shared fragment holds a fragment's first word for all lanes, then its
// second, and so on. So ldmatrix can read it in the order of either operand, and no register has to
// be moved.
#pragma once

#include "core/product.cuh"

namespace potrf {

DEVICE void write_operand(SharedFragment& shared_fragment, const SplitFragment<2>& x, Lane lane) {
#pragma unroll
  for (int p = 0; p < 2; ++p) {
    uint32_t* const to = reinterpret_cast<uint32_t*>(shared_fragment.part[p]) + lane.index;
    to[0] = x.part[p].x, to[32] = x.part[p].y, to[64] = x.part[p].z, to[96] = x.part[p].w;
  }
}

DEVICE Fragment read_high_part(const SharedFragment& shared_fragment, Lane lane) {
  return ldmatrix_x4(shared_fragment.part[0] + lane.index);
}

// As subtract_products. Where there are several, the large terms have a sum of their own, so that
// two chains of products overlap.
template <int kCount>
DEVICE RegTile subtract_operands(const RegTile& c, const SharedFragment* left,
                                 const SharedFragment* right, Lane lane) {
  const int crossed = lane.index % 8 + lane.index / 8 % 2 * 16 + lane.index / 16 * 8;
  RegTile large{}, sum{};
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    uint4 a[2], b[2];
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      a[p] = ldmatrix_x4(left[k].part[p] + crossed);
      b[p] = ldmatrix_x4(right[k].part[p] + lane.index);
    }
    add_product(sum, a[1], b[0]);
    add_product(sum, a[0], b[1]);
    add_product(kCount > 1 ? large : sum, a[0], b[0]);
  }
  return c - (kCount > 1 ? large + sum : sum);
}

DEVICE RegTile subtract_operands(RegTile c, const SharedFragment* left, const SharedFragment* right,
                                 int count, Lane lane) {
#pragma unroll 1
  for (; count >= 4; count -= 4, left += 4, right += 4)
    c = subtract_operands<4>(c, left, right, lane);
  if (count & 2) c = subtract_operands<2>(c, left, right, lane), left += 2, right += 2;
  return count & 1 ? subtract_operands<1>(c, left, right, lane) : c;
}

}  // namespace potrf
"""
)

SOURCES["factor/operands.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/operands.cuh"
// The operands of a kernel whose blocks take whole matrices. Such a kernel is quick to build and
// short of registers, so it is compiled for each kind of call.
#pragma once

#include "factor/attempt.cuh"

// One layout of the input, and one of the output.
#ifndef POTRF_LAYOUT
#define POTRF_LAYOUT 0
#endif
// The leaderboard wants only a small residual, which neither FP16's underflow nor a tiny pivot can
// spoil.
#ifndef POTRF_RANKED
#define POTRF_RANKED false
#endif
// Whether the margins' shift is a jitter instead.
#ifndef POTRF_JITTERS
#define POTRF_JITTERS false
#endif

namespace potrf {

constexpr bool kInputByColumns = POTRF_LAYOUT & kInputIsByColumns;
constexpr bool kOutputByColumns = POTRF_LAYOUT & kOutputIsByColumns;
// The caller's word, if it gives one, spares a kernel the code for the other case.
constexpr bool kRowsAreAligned = POTRF_LAYOUT & 8, kRowsAreUnaligned = POTRF_LAYOUT & 16;
constexpr bool kJitters = POTRF_JITTERS;

// Whether `highest` must guard against underflow and near singularity.
DEVICE bool is_strict(Margins margins) { return !POTRF_RANKED && margins.min_pivot > 0.0f; }

// A diagonal entry of A as kPlain takes it.
DEVICE Real shifted(Real entry, Real shift) {
  return kJitters ? entry + shift : fma(shift, entry, entry);
}

// Matrices of order n, one after another.
struct Operands {
  const Real* input;
  Real* output;

  DEVICE Operands matrix(int64_t index, int n) const {
    return {input + index * n * n, output + index * n * n};
  }

  // Adding minus zero compiles to nothing.
  DEVICE Matrix first(int n, float shift = 0.0f) const {
    return {input, output, n, POTRF_LAYOUT, kJitters ? shift : -0.0f};
  }

  DEVICE const Real& a(int r, int c, int n) const { return first(n).a(r, c); }
};

DEVICE bool rows_are_aligned(Operands operands, int n) {
  if (kRowsAreAligned || kRowsAreUnaligned) return kRowsAreAligned;
  return operands.first(n).has_aligned_rows();
}

}  // namespace potrf
"""
)

SOURCES["factor/per_block_io.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/per_block_io.cuh"
// The per-block kernel's way in from A and out to L, a register tile at a time.
#pragma once

#include "arch/global.cuh"
#include "core/transposed.cuh"
#include "core/unaligned.cuh"
#include "factor/operands.cuh"

namespace potrf {

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` shared fragment may be overwritten.
template <bool kAligned>
struct PerBlockView {
  Operands matrix;
  int n;
  Lane lane;

  // Gives what `arrange` takes. Nothing waits for the load until then.
  DEVICE auto load(int i, int j) const {
    if constexpr (kInputByColumns) {
      return load_by_columns(matrix.input, n, i * kRegTile, j * kRegTile, lane);
    } else if constexpr (!kAligned) {
      return StrungTile::load(matrix.input, n, i * kRegTile, j * kRegTile, lane);
    } else {
      const int r = i * kRegTile + lane.row(), c = j * kRegTile + lane.column();
      RegTile tile;
#pragma unroll
      for (int h = 0; h < 2; ++h)
        unpack(tile.at[h], ld_l2_128b_if(r < n && c <= r, matrix.input + ((r + h) * n + c)));
      return tile;
    }
  }

  DEVICE RegTile arrange(const RegTile& loaded, SharedFragment&) const { return loaded; }

  DEVICE RegTile arrange(const StrungTile& loaded, SharedFragment& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const RegTile& tile, int i, int j, SharedFragment& spare) const {
    const int top = i * kRegTile, left = j * kRegTile;
    if constexpr (kOutputByColumns) {
      store_by_columns(tile, matrix.output, n, top, left, lane, kAligned);
    } else if constexpr (kAligned) {
      const int r = top + lane.row(), c = left + lane.column();
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float* x = tile.at[h];
        st_cs_if(max(r, c) < n, matrix.output + ((r + h) * n + c), {x[0], x[1], x[2], x[3]});
      }
    } else {
      StrungTile::from_patches(tile, spare, lane).store(matrix.output, n, top, left, lane);
    }
  }

  // Zeroes all of the i-th 16 rows, as they are stored, a line of 128 bytes at a time.
  DEVICE void fill_zeros(int i) const {
    float* const first = matrix.output + i * kRegTile * n;
    const int count = min(kRegTile, n - i * kRegTile) * n;
#pragma unroll 4
    for (int e = lane.index - int(uint64_t(first) / 4 % 32); e < count; e += 32)
      st_if(e >= 0, first + e, 0.0f);
  }

  // Zeroes the tiles above the diagonal in the i-th 16 rows, as they are stored.
  DEVICE void fill_zeros_above(int i) const {
    constexpr int kRun = kAligned ? 4 : 1;
    const int top = i * kRegTile, rows = min(kRegTile, n - top);
    const int first = kOutputByColumns ? 0 : top + kRegTile, end = kOutputByColumns ? top : n;
#pragma unroll 1
    for (int left = first; left < end; left += 32 * kRun) {
      const int c = left + kRun * lane.index;
      float* to = matrix.output + (top * n + c);
#pragma unroll
      for (int r = 0; r < kRegTile; ++r, to += n) {
        const bool is_wanted = c < end && (!kOutputByColumns || r < rows);
        if (kAligned) st_cs_if(is_wanted, to, {});
        if (!kAligned && is_wanted) *to = 0.0f;
      }
    }
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/per_block_plain.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/per_block_plain.cuh"
// The per-block kernel's attempt in plain FP32; see factor/plain.cuh. It is left-looking, 16
// columns a step, and a tile here is a register tile.
//
// Layout. L is made in place in the output, whose zeros an earlier attempt has written. At step k
// the warps take the tiles of column k in turn, and shared memory has row k. The warp that comes
// after the column's end looks ahead: it copies row k + 1, and updates that row's corner.
//
// Waiting. A whole block makes each call. It meets before each step, and when its corner is
// factored.
#pragma once

#include "factor/plain.cuh"

namespace potrf {

struct PlainRows {
  Divisor<float> diagonal[kRegTile];
  PlainTile<1> corner;

  // Tile (k, j), for two rows at a time. These follow the corner.
  DEVICE PlainTile<1>& at(int k, int j) { return (&corner)[1 + 2 * j + k % 2]; }
};

struct PlainMatrix {
  Matrix matrix;
  float shift;
  Summing summing;
  int warp, warps;
  PlainRows& rows;
  const PairedLane lane{Lane{reread_thread_index() % 32}};

  DEVICE WarpTileView of_l(int i) const { return {matrix.l_view(), i * kRegTile, 0, lane.patch}; }

  // Tile (i, k), less its first `count` products. A corner's are copied on their way.
  DEVICE RegTile updated(int i, int k, int count) const {
    const WarpTileView a(matrix.a_view(), i * kRegTile, k * kRegTile, lane.patch);
    RegTile rest = with_shift(a.fetch<1>(0)[0], (i - k) * kRegTile, matrix, shift, lane.patch);
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
      const RegTile own = of_l(i).fetch<1>(j * kRegTile)[0];
      if (i == k) rows.at(k, j).put(own, 0, 0, lane.patch), __syncwarp();
      rest = rows.at(k, j).subtract(rest, WholeRows(own, lane), 0, 0, summing, lane);
    }
    return rest;
  }

  // For one warp, once the corner lacks only its last product.
  DEVICE RegTile factor_corner(int k) const {
    const int r = reread_thread_index() % kRegTile;
    const float entry = matrix.diagonal(min(k * kRegTile + r, matrix.n - 1));
    RegTile x = rows.at(k, k).quads.get(0, 0, lane.patch);
    if (k > 0) {
      const PlainTile<1>& last = rows.at(k, k - 1);
      x = last.subtract(x, WholeRows(last.quads.get(0, 0, lane.patch), lane), 0, 0, summing, lane);
    }
    x = factor_plainly(x, rows.corner, 0, least_pivot(entry), lane);
    if (reread_thread_index() < kRegTile)
      rows.diagonal[r] = Divisor<float>::of(rows.corner.quads.at(r, r));
    return x;
  }

  // Step -1 only looks ahead.
  DEVICE void take_step(int k, int steps) const {
#pragma unroll 1
    for (int first = k < 0 ? steps : k; first <= steps; first += warps) {
      const int i = first + warp;
      const bool is_under = i > k && i < steps, is_ahead = i == steps && k + 1 < steps;
      RegTile x{};
      if (is_under || is_ahead) x = updated(is_ahead ? k + 1 : i, k + is_ahead, k);
      if (is_ahead) rows.at(k + 1, k + 1).put(x, 0, 0, lane.patch);
      if (i == k) x = factor_corner(k);
      if (first == k) __syncthreads();
      if (is_under) rows.corner.solve_step<false, false>(x, 0, rows.diagonal, lane);
      if (is_under && i == k + 1) rows.at(i, k).put(x, 0, 0, lane.patch);
      if (i < steps) of_l(i).store(x, k * kRegTile);
    }
  }

  // Returns the order of the first leading minor that is not positive definite, or zero.
  DEVICE int factor() const {
    const int steps = (matrix.n + kRegTile - 1) / kRegTile;
#pragma unroll 1
    for (int k = -1; k < steps; ++k) {
      __syncthreads();
      take_step(k, steps);
      const int r = reread_thread_index() % kRegTile, top = k * kRegTile;
      const bool fails = k >= 0 && top + r < matrix.n && !(rows.corner.quads.at(r, r) > 0.0f);
      if (const uint32_t faults = __ballot_sync(kAllLanes, fails)) return top + __ffs(faults);
    }
    return 0;
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/per_block.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/per_block.cuh"
// The per-block kernel: one block factors a whole matrix, 16 columns a step, left-looking. A tile
// here is a register tile, and a warp tile is a row of them.
//
// Layout. Finished tiles lie warp tile after warp tile in shared memory, as `l_shared`, with packed
// pivots on the diagonal. A is read, and L written, a tile at a time as the steps reach it, so
// memory traffic runs beside the arithmetic. In between, rows and columns are scaled. It has no
// attempt at `high`.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. The other warps, the workers,
// take the warp tiles in turn, each from left to right. Tile (i, k) waits for warp tile k to be
// updated, and for pivots k to be solved. A worker hands its warp tile's last two tiles to warp 0,
// which solves the first for itself and factors the second. What warp 0 shares comes in pairs, by
// the step's parity. That worker then takes a step of the condition estimate, after the step before
// it. Blocks wait for nobody.
#pragma once

#include "arch/mbarrier.cuh"
#include "arch/sync.cuh"
#include "core/operand.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"
#include "factor/condition.cuh"
#include "factor/per_block_io.cuh"
#include "factor/per_block_plain.cuh"
#include "factor/underflow.cuh"

namespace potrf {

constexpr int kMaxPerBlockWarps = 20;
constexpr int kMaxPerBlockOrder = 368;
constexpr int kPerBlockFixedBytes = 14 * 1024;
// Where warps rest, the first two warp tiles' loads get this much of a start on the many others.
constexpr int kHeadStartNs = 300;

// Warps are dealt to four schedulers in turn. In a kernel compiled with this macro, the others on
// warp 0's take no warp tiles.
#ifndef POTRF_RESTS
#define POTRF_RESTS false
#endif
constexpr bool kRests = POTRF_RESTS;

// In a kernel compiled with this macro, the warp tiles above the middle one lie in the ends of
// those under it. So those all meet at the middle step, and each needs a worker of its own.
#ifndef POTRF_FOLDS
#define POTRF_FOLDS false
#endif
constexpr bool kFolds = POTRF_FOLDS;

DEVICE int fragments_above(int warp_tile) { return warp_tile * (warp_tile + 1) >> 1; }

DEVICE int workers_up_to(int warp) { return kRests ? warp - warp / 4 : warp; }

struct PerBlockParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int n;
  int last_attempt;
  Margins margins;
  int warps;
  // Unaligned rows of a tile end inside sectors, and L2 reads such a sector from memory unless it
  // has it. So for a large batch, L's rows are first zeroed in whole lines.
  int fills_first;
};

// Each is complete when that part of step k is.
struct StepBarriers {
  Mbarrier warp_tile;  // warp tile k is in l_shared, but for its pivots, and so are its scales and
                       // is_far
  Mbarrier pivots;     // are packed
  Mbarrier handed;     // warp tile k + 1 has been handed over, and pivots k - 1 are no longer read
  Mbarrier estimate;   // the condition estimate has this step's y
};

// `l_shared` follows this in shared memory, and then the condition estimate's y.
struct PerBlockShared {
  // The card may write an mbarrier back long after its last use. So the attempt in plain FP32,
  // which takes over all the rest, must leave these alone.
  StepBarriers steps[kMaxPerBlockOrder / kRegTile];
  alignas(128) SharedFragment pivots[2];
  RightSolver<Highest>::Stored handed[2];  // a warp tile's last tile left of the diagonal, updated
  PivotScratch scratch;
  float stagger[kRegTile];  // puts a pivot fragment's row and its companion's on different banks
  SharedFragment companions[2];
  float scales[kMaxPerBlockOrder];
  uint32_t is_doubtful;  // whether the matrix may be singular
  Underflow underflow;
  uint32_t is_far[kMaxPerBlockOrder /
                  kRegTile];  // whether a warp tile has a row that is far from the first
};
static_assert(sizeof(PerBlockShared) <= kPerBlockFixedBytes);

template <bool kAligned>
struct PerBlockMatrix {
  using Loaded = decltype(PerBlockView<kAligned>{}.load(0, 0));
  // With unaligned rows, the code that several blocks run at once outgrows the instruction cache.
  static constexpr bool kRolled = !kAligned && !kFolds;

  PerBlockShared& shared;
  SharedFragment* l_shared;
  PerBlockView<kAligned> view;
  int steps, workers;
  Margins margins;
  bool fills_first;

  DEVICE int middle() const { return (steps - 1) / 2; }

  DEVICE SharedFragment* warp_tile(int i) const {
    if (!kFolds) return l_shared + fragments_above(i);
    const int start =
        i < middle() ? fragments_above(i + middle() + 1) + middle() + 1 : fragments_above(i);
    return l_shared + (start - fragments_above(middle()));
  }

  // The shared fragment under tile (i, j)'s.
  DEVICE SharedFragment* under(SharedFragment* shared_fragment, int i, int j) const {
    return kFolds ? warp_tile(i + 1) + j : shared_fragment + i + 1;
  }

  DEVICE float2 row_scales(int i) const {
    return reinterpret_cast<const float2&>(shared.scales[i * kRegTile + view.lane.row()]);
  }

  DEVICE PivotTile<Highest> pivots(int step) const {
    return {view.lane, shared.pivots[step & 1], shared.companions[step & 1]};
  }

  DEVICE RegTile scaled(RegTile tile, float2 rows, int j) const {
    float columns[4];
    read_four(columns, &shared.scales[j * kRegTile + view.lane.column()]);
#pragma unroll
    for (int e = 0; e < 8; ++e)
      tile.at[e / 4][e % 4] = tile.at[e / 4][e % 4] * (e / 4 ? rows.y : rows.x) * columns[e % 4];
    return tile;
  }

  // Finds a warp tile's scales from its tile on the diagonal, and returns that one, scaled.
  DEVICE RegTile begin_warp_tile(const Loaded& loaded, int i) const {
    const Lane lane = view.lane;
    if (fills_first) view.fill_zeros(i);  // any other warp that stores there waits for this one
    RegTile corner = view.arrange(loaded, *warp_tile(i));
    if (kJitters) jitter_diagonal(corner, margins.shift, lane);
    const bool is_near = lane.row() == lane.column();
    if (is_near || lane.row() == lane.column() + 2)
      reinterpret_cast<float2&>(shared.scales[i * kRegTile + lane.row()]) = {
          row_scale<Highest>(is_near ? corner.at[0][0] : corner.at[0][2], 0, 0),
          row_scale<Highest>(is_near ? corner.at[1][1] : corner.at[1][3], 0, 0)};
    __syncwarp();
    return scaled(corner, row_scales(i), i);
  }

  DEVICE void store(RegTile tile, float2 rows, int i, int j, SharedFragment& spare) const {
    const float unscale[2] = {rcp_approx(rows.x), rcp_approx(rows.y)};
#pragma unroll
    for (int e = 0; e < 8; ++e) tile.at[e / 4][e % 4] *= unscale[e / 4];
    view.store(tile, i, j, spare);
  }

  // Call once the first warp tile has its scales.
  DEVICE bool note_if_far(int i) const {
    const int row = min(i * kRegTile + view.lane.index % kRegTile, view.n - 1);
    const bool is_far = __any_sync(
        kAllLanes, are_far_apart(exponent_of(shared.scales[row]), exponent_of(shared.scales[0])));
    if (view.lane.index == 0) shared.is_far[i] = is_far;
    return is_far;
  }

  DEVICE void weigh(Underflow& seen, const RegTile& x, int i, int j, bool is_corner) const {
    const float2 rows = row_scales(i);
    float scales[4];
    read_four(scales, &shared.scales[j * kRegTile + view.lane.column()]);
    const int columns[4] = {exponent_of(scales[0]), exponent_of(scales[1]), exponent_of(scales[2]),
                            exponent_of(scales[3])};
#pragma unroll
    for (int h = 0; h < 2; ++h)
      if (i * kRegTile + view.lane.row() + h < view.n)
        seen.weigh(x.at[h], exponent_of(h ? rows.y : rows.x), columns,
                   count_left_of_diagonal(is_corner, h, view.lane));
  }

  DEVICE Unscaled unscaled() const { return {view.matrix.first(view.n, margins.shift)}; }

  // Ends a worker's look for underflow, in a warp tile and in the register tile above its last.
  DEVICE void guard_step(Underflow seen, int step, const RegTile& corner, float2 diagonal) const {
    const int top = step * kRegTile;
    const float scale = shared.scales[top];
    if (!__any_sync(kAllLanes, seen.loss | shared.is_far[step]) &&
        is_plainly_strong(corner, diagonal.x * scale * scale, top, view.n, view.lane))
      return;
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, row_scales(step), top, view.n, view.lane);
    if (shared.is_far[step]) weigh(seen, corner, step, step, true);
    const int fading = unscaled().fading_of(corner, diagonal, top, view.lane);
    if (fading && view.lane.index == 0) atomicAdd(&shared.underflow.fading, fading);
    if (!__any_sync(kAllLanes, seen.loss | unlinked)) return;
    if (unlinked)
      seen.count_excess(unscaled(), top, seen.search<2>(unscaled(), top, unlinked, view.lane),
                        view.lane);
    seen.add_to(shared.underflow, view.lane);
  }

  // `entries` are the lane's two of A's diagonal.
  DEVICE void estimate_condition(int step, const PivotInverse& inverse, float2 entries) const {
    const Lane lane = view.lane;
    Samples* const solved = reinterpret_cast<Samples*>(warp_tile(steps - 1) + steps);
    SharedFragment* const of_l = warp_tile(step);
    if (step > 0) mbarrier_wait(shared.steps[step - 1].estimate);
    RegTile sum{};
#pragma unroll 1
    for (int k = 0; k < step; ++k)
      sum = plus_product(sum, solved[k].read(lane), read_high_part(of_l[k], lane));
    uint2 y;
    const float2 scales = row_scales(step);
    const float of_rows[2] = {entries.x * scales.x * scales.x, entries.y * scales.y * scales.y};
    EstimateStep rows{step * kRegTile, view.n, lane};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      rows.diagonal[i] = __shfl_sync(kAllLanes, of_rows[i % 2], (lane.column() + i) / 2 * 4);
    if (rows.solve(sum, inverse, y)) atomicOr(&shared.is_doubtful, 1u);
    solved[step].write(y, lane);
    mbarrier_arrive(shared.steps[step].estimate);
    if (kFolds && step + 1 == middle()) mbarrier_arrive(shared.steps[middle()].warp_tile);
  }

  DEVICE void run_pivots(const Loaded& corner) const {
    RegTile tile = begin_warp_tile(corner, 0);
    if (is_strict(margins)) note_if_far(0);
    mbarrier_arrive(shared.steps[0].warp_tile);
    SharedFragment* place = warp_tile(0);
#pragma unroll 1
    for (int step = 0;; ++step) {
      const PivotTile<Highest> own = pivots(step);
      own.factor(tile, shared.scratch);
      if (step + 1 == steps) return mbarrier_arrive(shared.steps[step].pivots);
      const PivotInverse inverse(own);
      inverse.pack_into(*place);
      mbarrier_arrive(shared.steps[step].pivots);
      place = under(place, step, step) + 1;
      mbarrier_wait(shared.steps[step].handed);
      const SplitFragment<2> x = split<2>(
          RightSolver<Highest>(shared.handed[step & 1], view.lane).solve<kRolled>(inverse));
      tile = subtract_product(place->read_tile(view.lane), NegatedA<2>(x), x);
    }
  }

  // Stores a step's tile on the diagonal, and judges its pivots.
  DEVICE void finish_pivots(int step, const RegTile& corner) const {
    store(corner, row_scales(step), step, step, shared.companions[step & 1]);
    const bool is_real = step * kRegTile + view.lane.index % kRegTile < view.n;
    if (is_real && !pivots(step).has_pivot_over(margins.min_pivot))
      atomicOr(&shared.is_doubtful, 1u);
    __syncwarp();
  }

  // Takes a warp tile's tiles left of the diagonal from A to L. Rows that are not aligned pass
  // through a tile's place before it is filled.
  DEVICE void make_warp_tile(int i, RegTile corner, Loaded loaded, Underflow& seen) const {
    const Lane lane = view.lane;
    const float2 rows = row_scales(i);
    SharedFragment *const own = warp_tile(i), *above = warp_tile(0);
    bool is_far = false;
#pragma unroll 1
    for (int k = 0; k < i; above = under(above, k++, 0)) {
      StepBarriers& barriers = shared.steps[k];
      if (kFolds && k == middle()) mbarrier_arrive(barriers.warp_tile);
      mbarrier_wait(barriers.warp_tile);
      if (k == 0 && is_strict(margins)) is_far = note_if_far(i);
      const RegTile tile = scaled(view.arrange(loaded, own[k]), rows, k);
      if (!kRolled || k + 1 < i) loaded = view.load(i, k + 1);
      const RightSolver<Highest> solver(subtract_operands(tile, own, above, k, lane));
      if (k + 1 == i) {
        solver.store(shared.handed[k & 1], lane), own[i].write_tile(corner, lane);
        mbarrier_arrive(barriers.handed);
      }
      mbarrier_wait(barriers.pivots);
      const RegTile x = solver.solve<kRolled>(above[k], lane);
      const SplitFragment<2> parts = split<2>(x);
      if (!kAligned) store(x, rows, i, k, own[k]);
      write_operand(own[k], parts, lane);
      __syncwarp();
      if (k + 1 == i) mbarrier_arrive(shared.steps[i].warp_tile);
      if (kAligned) store(x, rows, i, k, own[k]);
      corner = subtract_product(corner, NegatedA<2>(parts), parts);
      if (is_strict(margins) && (is_far || shared.is_far[k])) weigh(seen, x, i, k, false);
    }
  }

  // Whoever has warp tile i finishes step i - 1. For the last step, that is a warp tile of nothing.
  DEVICE void run_worker(int i, Loaded corner, Loaded first) const {
#pragma unroll 1
    for (; i <= steps; i += workers) {
      Underflow seen{};
      if (i < steps) make_warp_tile(i, begin_warp_tile(corner, i), first, seen);
      corner = view.load(i + workers, i + workers), first = view.load(i + workers, 0);
      float2 entries{};
      if (is_strict(margins))
        entries = unscaled().diagonal_pair((i - 1) * kRegTile + view.lane.row());
      if (i == steps) mbarrier_wait(shared.steps[i - 1].pivots);
      const RegTile finished = pivots(i - 1).result();
      const PivotInverse inverse(pivots(i - 1));
      if (!kAligned) __syncwarp();
      finish_pivots(i - 1, finished);
      if (i < steps) mbarrier_arrive(shared.steps[i].handed);
      if (is_strict(margins)) estimate_condition(i - 1, inverse, entries);
      if (is_strict(margins)) guard_step(seen, i - 1, finished, entries);
      if (!fills_first) view.fill_zeros_above(kOutputByColumns ? steps - i : i - 1);
    }
  }
};

// Returns whether the matrix may be singular.
template <bool kAligned>
DEVICE bool attempt_per_block(Operands matrix, const PerBlockParams& params) {
  const int n = params.n, warps = params.warps;
  const Margins margins = params.margins;
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<PerBlockShared*>(memory);
  const int thread = reread_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const PerBlockView<kAligned> view{
      {pinned_global(matrix.input), pinned_global(matrix.output)}, n, {thread % 32}};
  const PerBlockMatrix<kAligned> per_block{
      shared,
      reinterpret_cast<SharedFragment*>(memory + kPerBlockFixedBytes),
      view,
      (n + kRegTile - 1) / kRegTile,
      workers_up_to(warps - 1),
      margins,
      !kAligned && params.fills_first};
  const int i = kRests && warp > 0 && warp % 4 == 0 ? per_block.steps + 1 : workers_up_to(warp);
  if (kRests && i > 1) nanosleep(kHeadStartNs);
  const auto corner = view.load(i, i), first = view.load(i, 0);
  // A warp's lanes would take turns at this.
#pragma unroll 1
  for (int step = warp; step < per_block.steps; step += warps) {
    if (view.lane.index > 0) continue;
    // A fold must also wait until the condition estimate has left the upper warp tiles.
    const int meeting = per_block.steps - step + (step > 0 && is_strict(margins));
    mbarrier_init(shared.steps[step].warp_tile, kFolds && step == per_block.middle() ? meeting : 1);
    mbarrier_init(shared.steps[step].pivots, 1);
    mbarrier_init(shared.steps[step].handed, step ? 2 : 1);
    if (is_strict(margins)) mbarrier_init(shared.steps[step].estimate, 1);
  }
  if (thread == 0) shared.is_doubtful = false;
  if (is_strict(margins) && thread == 0) shared.underflow = {};
  __syncthreads();
  warp ? per_block.run_worker(i, corner, first) : per_block.run_pivots(corner);
  __syncthreads();
  // The vote shows the compiler that all lanes agree.
  return __any_sync(kAllLanes, shared.is_doubtful);
}

DEVICE void factor_per_block(const PerBlockParams& params) {
  const int n = params.n, warps = params.warps;
  const Operands matrix = params.operands.matrix(blockIdx.x, n);
  const Margins margins = params.margins;
  const bool is_doubtful = rows_are_aligned(params.operands, n)
                               ? attempt_per_block<true>(matrix, params)
                               : attempt_per_block<false>(matrix, params);

  const int thread = reread_thread_index(), warp = ThreadCoord::own().warp;
  // Found anew, or its addresses would be spilled on the way to the first attempt.
  const Matrix own =
      params.operands.matrix(made_now(uint32_t(blockIdx.x)), n).first(n, margins.shift);
  auto& shared = *reinterpret_cast<PerBlockShared*>(shared_memory());
  const bool underflows = is_strict(margins) && __any_sync(kAllLanes, shared.underflow.matters(n));
  const Summing summing = is_doubtful ? Summing::kInTurn : Summing::kInBlocks;
  auto& rows = reinterpret_cast<PlainRows&>(shared.pivots);
  int fault = 0;
  if (is_doubtful || underflows)
    fault = PlainMatrix{own, kJitters ? 0 : margins.shift, summing, warp, warps, rows}.factor();
  if (fault && params.last_attempt == kAbandoned) {
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < n * n; i += 32 * warps) own.output[i] = not_a_number();
  }
  if (params.info && thread == 0) params.info[blockIdx.x] = fault;
}

}  // namespace potrf
"""
)

SOURCES["factor/per_block_kernel.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/per_block_kernel.cuh"
// The per-block kernel's entry point, apart from factor/per_block.cuh so that others can include
// that.
#pragma once

#include "factor/per_block.cuh"

namespace potrf {

__global__ void __launch_bounds__(32 * kMaxPerBlockWarps, 1)
    per_block_kernel(const PerBlockParams params) {
  factor_per_block(params);
}

}  // namespace potrf
"""
)

SOURCES["factor/small_io.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/small_io.cuh"
// A small matrix's way from A to shared memory, and from there to L.
//
// Layout. Each matrix has one buffer in shared memory. It first stages the input by rows, so that
// global loads are coalesced. It then takes each finished column of L, which serves both to
// broadcast the column and to stage the output. A matrix that leaves room sits some groups of rows
// into the N x N frame, so that the first steps, which cost most, are skipped. Other places hold
// junk, which never reaches a real entry.
#pragma once

#include "arch/cp_async.cuh"
#include "arch/global.cuh"
#include "factor/operands.cuh"

namespace potrf {

template <int N, int kLanes, bool kWritesFactor>
struct SmallFrame {
  static constexpr int kRows = N / kLanes;
  static constexpr int kPerWarp = 32 / kLanes;
  static constexpr int kRowLanes = N % 3 ? N / kPerChunk : kLanes;  // that share a stored row
  static constexpr bool kShortRows = N < 32;     // too short to move one at a time, unless aligned
  static constexpr int kGroup = N < 32 ? 4 : 8;  // steps between stores of finished rows
  static constexpr int kMaxSkip = (N > 48 && kWritesFactor ? 3 : 1) * kGroup;
  // The padding here, in staged_row and in column keeps accesses on different banks.
  static constexpr int kEntries = N * (N + 4) + kLanes;
  static constexpr int kSharedBytes = kPerWarp * kEntries * sizeof(Real);
  static_assert(kLanes % kRowLanes == 0 && kRowLanes * kPerChunk >= N && kSharedBytes <= 48 * 1024);

  const Real* input;  // row r of the N x N frame, as stored, is at r n, here and in the output
  Real* output;
  Real* buffer;
  int n;
  int skip, end;  // the matrix's place in the frame; `end` is zero past the end of the batch
  int lane;
  bool aligned;

  DEVICE Real* staged_row(int r) const { return buffer + r * (N + 4); }
  DEVICE Real* column(int c) const { return buffer + c * N + c / 4 * 4; }

  // A byte for each of this lane's rows, in the padding.
  DEVICE uint8_t* exponents() const { return reinterpret_cast<uint8_t*>(staged_row(N) + lane); }

  DEVICE bool holds(int r) const { return r >= skip && r < end; }

  // Deals out the entries of all the warp's matrices, in their order in memory. Calls
  // body(away, r, c), where `away` counts matrices from this lane's own.
  template <class Body>
  DEVICE void for_entries_of_warp(Body body) const {
    const int own = threadIdx.x / kLanes, count = __popc(__ballot_sync(kAllLanes, end)) / kLanes;
    const int over_n = ((1 << 20) + n - 1) / n;
#pragma unroll 4
    for (int e = threadIdx.x; e < count * n * n; e += 32) {
      const int row = e * over_n >> 20, matrix = row * over_n >> 20;
      body(matrix - own, skip + row - matrix * n, skip + e - row * n);
    }
  }

  // Whether a run of `count` entries of a stored row has any of the lower triangle.
  DEVICE static bool is_read(int r, int c, int count = 1) {
    return kInputByColumns ? c + count > r : c <= r;
  }

  // Starts copying the stored rows from `top` to `bottom`.
  DEVICE void request(int top, int bottom) const {
    if (aligned) {
      constexpr int kStride = kLanes / kRowLanes;
      const int c = lane % kRowLanes * kPerChunk, first = top + lane / kRowLanes,
                last = holds(c) ? bottom : 0;
      const Real* from = input + (first * n + c);
      // The widest frame is faster if it asks for its rows at a steady pace.
#pragma unroll(N > 48 ? 1 : 16)
      for (int r = first; r < last; r += kStride, from += kStride * n)
        if (is_read(r, c, kPerChunk)) cp_async_16(staged_row(r) + c, from);
    } else if constexpr (kShortRows) {
      for_entries_of_warp([&](int away, int r, int c) {
        if (is_read(r, c))
          cp_async_once(staged_row(r) + away * kEntries + c, input + ((away * n + r) * n + c));
      });
    } else {
#pragma unroll 4
      for (int r = top; r < bottom; ++r)
#pragma unroll
        for (int s = 0; s < kRows; ++s)
          if (const int c = skip + s * kLanes + lane;
              is_read(r, c) && (!kInputByColumns || c < end))
            cp_async_once(staged_row(r) + c, input + r * n + c);
    }
    cp_async_commit();
  }

  // The same for the top half of the widest frame, whose rows need half as many lanes.
  DEVICE void request_top_half() const {
    if (!aligned) return request(skip, min(N / 2, end));
    constexpr int kHalfRow = kRowLanes / 2;
    const int c = lane % kHalfRow * kPerChunk;
#pragma unroll
    for (int top = 0; top < N / 2; top += kLanes / kHalfRow)
      if (const int r = top + lane / kHalfRow; holds(c) && c <= r && r < end)
        cp_async_16(staged_row(r) + c, input + r * n + c);
    cp_async_commit();
  }

  DEVICE void shift_diagonal(Real shift) const {
    for (int r = lane; r < end; r += kLanes) staged_row(r)[r] = shifted(staged_row(r)[r], shift);
  }

  // Reads kCount entries of row r of A, from column `left`.
  template <int kCount>
  DEVICE void read_staged(Real* entries, int r, int left) const {
#pragma unroll
    for (int c = 0; c < kCount; ++c)
      if (kInputByColumns)
        entries[c] = staged_row(left + c)[r];
      else if (c % 4 == 0)
        read_four(entries + c, staged_row(r) + left + c);
  }

  // Writes out a group's rows, whose columns are all finished, if rows are aligned.
  DEVICE void flush_aligned(int first) const {
    const int c = lane % kRowLanes * kPerChunk;
#pragma unroll
    for (int top = first; top < first + kGroup; top += kLanes / kRowLanes * kPerChunk) {
      // A lane past the group reads its last rows again: later columns are still being written.
      const int own = top + lane / kRowLanes * kPerChunk, r = min(own, first + kGroup - kPerChunk);
      const bool is_wanted = aligned && holds(c) && holds(r) && r == own;
      Real columns[kPerChunk][kPerChunk];
#pragma unroll
      for (int j = 0; j < kPerChunk; ++j) read_chunk(columns[j], column(min(c, r) + j) + r);
#pragma unroll
      for (int i = 0; i < kPerChunk; ++i) {
        Real row[kPerChunk];
#pragma unroll
        for (int j = 0; j < kPerChunk; ++j) row[j] = (j <= i ? c <= r : c < r) ? columns[j][i] : 0;
        st_cs_if(is_wanted, output + (r + i) * n + c, chunk_of(row));
      }
    }
  }

  DEVICE void flush_unaligned(int first) const {
#pragma unroll 1
    for (int c = skip + lane; c < end; c += kLanes) {
      Real rows[kGroup] = {};
#pragma unroll
      for (int i = 0; i < kGroup; i += 4)
        if (c < first + kGroup) read_four(rows + i, column(c) + first + i);
#pragma unroll
      for (int r = first; r < first + kGroup; ++r)
        if (r < end) output[r * n + c] = c <= r ? rows[r - first] : 0;
    }
  }

  // Writes what can be written once this group's steps are done.
  DEVICE void flush_group(int first) const {
    if (!kWritesFactor || kOutputByColumns) return;
    flush_aligned(first);
    if (!aligned && !kShortRows) flush_unaligned(first);
  }

  // Writes what flush_group could not.
  DEVICE void flush_rest() const {
    if (!kWritesFactor) return;
    if (kOutputByColumns)
      for_entries_of_warp([&](int away, int c, int r) {
        output[(away * n + c) * n + r] = c <= r ? column(c)[away * kEntries + r] : 0;
      });
    else if (kShortRows && !aligned)
      for_entries_of_warp([&](int away, int r, int c) {
        output[(away * n + r) * n + c] = c <= r ? column(c)[away * kEntries + r] : 0;
      });
  }
};

}  // namespace potrf
"""
)

SOURCES["factor/small.cuh"] = (
    r"""#line 1 "potrf/cuda/factor/small.cuh"
// The small kernel: a matrix of order n <= N lives in the registers of kLanes lanes of one warp.
//
// Layout. Lane l holds rows l, l + kLanes, ... up to the diagonal. A matrix that has a whole warp
// is taken in 2 x 2 blocks, so that its top half is factored while the bottom half arrives.
//
// Waiting. A block is one warp, and waits for nobody. Its one attempt is kPlain's
// arithmetic, made again if the caller has a shift for a matrix that faults.
#pragma once

#include "factor/small_io.cuh"

namespace potrf {

struct SmallParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int64_t batch;
  int n;
  int last_attempt;
  Margins margins;
};

template <int N, int kLanes, bool kWritesFactor = true>
struct SmallMatrix : SmallFrame<N, kLanes, kWritesFactor> {
  using Frame = SmallFrame<N, kLanes, kWritesFactor>;
  using Frame::column, Frame::staged_row, Frame::skip, Frame::end, Frame::lane;
  using Frame::kGroup, Frame::kMaxSkip, Frame::kRows;

  static constexpr bool kInHalves = kLanes == 32;
  static constexpr int kBlock = kInHalves ? N / 2 : N;  // the order of a block on the diagonal
  using Rows = Real[kBlock / kLanes][kBlock];           // this lane's part of a block

  static constexpr bool kBoundsPivots = !POTRF_RANKED && sizeof(Real) == 4;

  // All that least_pivot needs of a staged diagonal entry is its exponent.
  DEVICE void keep_exponent(int s) const {
    const int r = s * kLanes + lane;
    if constexpr (kBoundsPivots) this->exponents()[s] = __float_as_uint(staged_row(r)[r]) >> 23;
  }

  // Returns when the first block is there.
  DEVICE void stage(Real shift) const {
    const bool overlaps = kInHalves && !kInputByColumns && shift == 0;
    if constexpr (kInHalves)
      if (overlaps) this->request_top_half();
    this->request(overlaps ? kBlock : skip, end);
    overlaps ? cp_async_wait<1>() : cp_async_wait<0>();
    __syncwarp();
    if (shift != 0) this->shift_diagonal(shift);
#pragma unroll
    for (int s = 0; s < kBlock / kLanes; ++s) keep_exponent(s);
    __syncwarp();
  }

  // Subtracts column k, times each row's entry in it, from the block's later columns.
  template <int k>
  DEVICE void subtract_column(Rows& a, const Real* finished) const {
#pragma unroll
    for (int c = (k + 1) / 4 * 4; c < kBlock; c += 4) {
      Real below[4];
      read_four(below, finished + c);
#pragma unroll
      for (int j = c; j < c + 4; ++j)
#pragma unroll
        for (int s = j / kLanes; s < kBlock / kLanes; ++s)
          if (j > k) a[s][j] = fma(-a[s][k], below[j - c], a[s][j]);
    }
  }

  // Steps k to kEnd of the block at `corner`. The compiler will not unroll so long a loop.
  template <int k, int kEnd>
  DEVICE void eliminate(Rows& a, int corner, Real& pivot, Real& own_pivot) const {
    const auto root = Root<Real>::of(pivot);
    Real* const finished = column(k) + corner * (N + 2);
    if (lane == k) own_pivot = pivot;
#pragma unroll
    for (int s = k / kLanes; s < kBlock / kLanes; ++s)
      finished[s * kLanes + lane] = a[s][k] = root.divide(a[s][k]);
    if constexpr (k + 1 < kBlock) {
      // The next pivot needs only its own lane's numbers, so it need not wait for the broadcast.
      const Real* row = a[(k + 1) / kLanes];
      pivot = __shfl_sync(kAllLanes, fma(-row[k], row[k], row[k + 1]), (k + 1) % kLanes, kLanes);
    }
    __syncwarp();
    subtract_column<k>(a, finished);
    if constexpr ((k + 1) % kGroup == 0) this->flush_group(corner + k + 1 - kGroup);
    if constexpr (k + 1 < kEnd) eliminate<k + 1, kEnd>(a, corner, pivot, own_pivot);
  }

  // POTRF of the block at `corner`. Returns the pivot of this lane's first row.
  DEVICE Real factor_block(Rows& a, int corner) const {
    const int first = max(skip, corner);
    Real pivot = staged_row(first)[first], own_pivot = 1;
    __syncwarp();
    if (first == corner) eliminate<0, kGroup>(a, corner, pivot, own_pivot);
    if constexpr (kGroup < kMaxSkip)
      if (first < corner + kMaxSkip) eliminate<kGroup, kMaxSkip>(a, corner, pivot, own_pivot);
    if constexpr (kMaxSkip < kBlock) eliminate<kMaxSkip, kBlock>(a, corner, pivot, own_pivot);
    return own_pivot;
  }

  // Steps k to kEnd of the TRSM of the block under the first. Lane k has that one's pivot k.
  template <int k, int kEnd>
  DEVICE void solve(Rows& a, Root<Real> root) const {
    a[0][k] = root.in_lane(k).divide(a[0][k]);
    subtract_column<k>(a, column(k));
    if constexpr (k + 1 < kEnd) solve<k + 1, kEnd>(a, root);
  }

  DEVICE void solve_lower_block(Rows& a, Real pivot) const {
    const auto root = Root<Real>::of(pivot);
    if (skip == 0) solve<0, kGroup>(a, root);
    if constexpr (kGroup < kMaxSkip)
      if (skip < kMaxSkip) solve<kGroup, kMaxSkip>(a, root);
    solve<kMaxSkip, kBlock>(a, root);
#pragma unroll
    for (int k = 0; k < kBlock; ++k) column(k)[kBlock + lane] = a[0][k];
  }

  // SYRK of the last block, where it is staged. Patches of 4 x 8 need fewer reads than rows do.
  DEVICE void update_last_block() const {
    const int r = kBlock + lane % 8 * 4, c = kBlock + lane / 8 * 8;
    Real patch[8][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) read_four(patch[i], staged_row(c + i) + r);
#pragma unroll 1
    for (int first = skip; first < kBlock; first += 8)
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const Real* from = column(k) + first * (N + 1);
        Real across[4], down[8];
        read_four(across, from + r), read_four(down, from + c), read_four(down + 4, from + c + 4);
#pragma unroll
        for (int e = 0; e < 32; ++e)
          patch[e / 4][e % 4] = fma(-down[e / 4], across[e % 4], patch[e / 4][e % 4]);
      }
#pragma unroll
    for (int i = 0; i < 8; ++i)
      write_four(staged_row(c + i) + r, {patch[i][0], patch[i][1], patch[i][2], patch[i][3]});
  }

  DEVICE void factor() const {
    Rows a, lower;
    // Finished columns will overwrite the first block's stored rows.
    if (kInHalves && kInputByColumns)
      this->template read_staged<kBlock>(lower[0], kBlock + lane, 0);
#pragma unroll 1
    for (int corner = 0;; corner = kBlock) {
#pragma unroll
      for (int s = 0; s < kBlock / kLanes; ++s)
        this->template read_staged<kBlock>(a[s], corner + s * kLanes + lane, corner);
      const Real pivot = factor_block(a, corner);
      if (corner + kBlock == N) break;
      if constexpr (kInHalves) {
        cp_async_wait<0>();
        __syncwarp();
        keep_exponent(1);
        if (!kInputByColumns) this->template read_staged<kBlock>(lower[0], kBlock + lane, 0);
        solve_lower_block(lower, pivot);
        __syncwarp();
        update_last_block();
        __syncwarp();
      }
    }
    this->flush_rest();
  }

  // Whether the pivot of this lane's row s has failed. If so, its root is NaN from now on. Pivots
  // are only tested against their least values here, which keeps that off the critical path.
  DEVICE bool fails(int s) const {
    const int r = s * kLanes + lane;
    Real& root = column(r)[r];
    if (kBoundsPivots && root * root < least_pivot(__uint_as_float(this->exponents()[s] << 23))) {
      root = not_a_number();
      if (kWritesFactor) this->output[r * (this->n + 1)] = root;
    }
    return !(root > 0);
  }

  // The order of the first leading minor that is not positive definite, or zero.
  DEVICE int fault() const {
    int first = N;
    if (kBoundsPivots) __syncwarp();
#pragma unroll
    for (int s = kRows - 1; s >= 0; --s)
      if (const int r = s * kLanes + lane; this->holds(r) && fails(s)) first = r;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      first = min(first, __shfl_sync(kAllLanes, first, lane ^ distance, kLanes));
    __syncwarp();
    return first < N ? first - skip + 1 : 0;
  }
};

// Warps that should fit on a multiprocessor, which bounds their registers.
template <int N>
constexpr int kResidentWarps = (N <= 16   ? 24
                                : N <= 32 ? 16
                                          : 12) *
                               8 / (4 + sizeof(Real));

// The matrix that this thread has a part of, and its place in the batch.
template <int N, int kLanes, bool kWritesFactor = true>
DEVICE SmallMatrix<N, kLanes, kWritesFactor> own_matrix(const SmallParams& params, int64_t& index,
                                                        uint32_t block = blockIdx.x) {
  using Matrix = SmallMatrix<N, kLanes, kWritesFactor>;
  const int thread = reread_thread_index() % 32, place = thread / kLanes, n = params.n;
  index = int64_t(block) * Matrix::kPerWarp + place;
  const int skip = N - n >= Matrix::kMaxSkip ? Matrix::kMaxSkip
                   : N - n >= Matrix::kGroup ? Matrix::kGroup
                                             : 0;
  const int64_t offset = index * n * n - skip * (n + 1);
  return {{params.operands.input + offset, params.operands.output + offset,
           reinterpret_cast<Real*>(pinned_shared_memory()) + place * Matrix::kEntries, n, skip,
           index < params.batch ? skip + n : 0, thread % kLanes,
           rows_are_aligned(params.operands, n)}};
}

template <int N, int kLanes>
__global__ void __launch_bounds__(32, kResidentWarps<N>) small_kernel(const SmallParams params) {
  // The warp goes round together. A sound matrix is redone unshifted, to the same bits.
  int64_t index;
  int fault = 0;
#pragma unroll 1
  for (bool is_last = params.margins.shift == 0;; is_last = true) {
    const auto matrix = own_matrix<N, kLanes>(params, index);
    matrix.stage(fault ? params.margins.shift : 0.0f);
    matrix.factor();
    fault = matrix.fault();
    if (is_last || !__any_sync(kAllLanes, fault)) break;
  }
  const auto matrix = own_matrix<N, kLanes>(params, index);
  const int entries = params.n * params.n;
  if (fault && params.last_attempt == kAbandoned)
    for (int i = matrix.lane; i < entries; i += kLanes)
      params.operands.output[index * entries + i] = not_a_number();
  if (params.info && matrix.end && matrix.lane == 0) params.info[index] = fault;
}

}  // namespace potrf
"""
)


# ======== potrf/runtime/kernel.py
# A kernel as Python knows it, and the one translation unit from which it is compiled.

INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Struct(ctypes.Structure):
    """The device code's struct of the same name. The compiler checks every field's place."""

    def replace(self, **changes: Any) -> Self:
        copy = type(self).from_buffer_copy(self)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    @classmethod
    def places(cls) -> Iterator[tuple[str, int]]:
        """C++ expressions for the sizes and offsets, each with the value that Python has."""
        yield f"sizeof({cls.__name__})", ctypes.sizeof(cls)
        for name, kind, *_ in cls._fields_:
            yield f"OFFSET_OF({cls.__name__}, {name})", getattr(cls, name).offset
            yield f"sizeof({cls.__name__}::{name})", ctypes.sizeof(kind)
            element: Any = kind._type_ if issubclass(kind, ctypes.Array) else kind
            if issubclass(element, Struct):
                yield from element.places()


def words_of(struct: ctypes.Structure) -> memoryview:
    """The same memory as 64-bit words, which a cold host sets sooner than it does fields."""
    return memoryview(struct).cast("B").cast("Q")


class Kernel(NamedTuple):
    """A `__global__` function of namespace potrf, whose one argument is a struct."""

    header: str  # as an #include names it
    name: str  # with its template arguments
    params: type[Struct]
    assumes: tuple[str, ...] = ()  # C++ conditions that hold Python's numbers to the device code's
    defines: tuple[str, ...] = ()  # macros, each a name, a space and a value
    first_headers: tuple[str, ...] = ()  # included before its own

    def defining(self, macro: str) -> "Kernel":
        return self._replace(defines=(*self.defines, macro))


def reached_headers(headers: Iterable[str], sources: Mapping[str, str]) -> list[str]:
    """Each of `headers`, after all that it includes."""
    order: list[str] = []

    def visit(name: str) -> None:
        if name not in order:
            for included in INCLUDE.findall(sources[name]):
                visit(included)
            order.append(name)

    for header in headers:
        visit(header)
    return order


def join_headers(names: list[str], sources: Mapping[str, str]) -> str:
    """The headers as one text, in which every line keeps its number."""
    return "".join(INCLUDE.sub("", sources[name]).replace("#pragma once", "") for name in names)


def assertions(kernel: Kernel) -> str:
    conditions = [f"{each} == {value}" for each, value in dict(kernel.params.places()).items()]
    lines = (
        f'static_assert({each}, "Python assumes {each}");\n'
        for each in (*conditions, *kernel.assumes)
    )
    return f'#line 1 "assumptions of {kernel.name}"\nusing namespace potrf;\n{"".join(lines)}'


def translation_unit(kernel: Kernel, sources: Mapping[str, str]) -> str:
    macros = "".join(f"#define {each}\n" for each in kernel.defines)
    headers = reached_headers((*kernel.first_headers, kernel.header), sources)
    return macros + join_headers(headers, sources) + assertions(kernel)


# ======== potrf/factor/attempts.py
# What every kernel that factors is given; see cuda/factor/attempt.cuh.

Precision = Literal["highest", "high", "medium"]

# The least pivot that `highest` takes as clear of its rounding errors, in Margins' units.
# Larger orders err more.
MAX_SHORT_SUM = 192
MIN_PIVOT_OF_SHORT_SUM, MIN_PIVOT = 32.0, 256.0


class Attempt(enum.IntEnum):
    """A matrix that faults in one attempt is factored again in the next."""

    HIGH = 0
    HIGHEST = 1
    PLAIN = 2
    ABANDONED = 3


ATTEMPT_NUMBERS = tuple(f"k{each.name.title()} == {each.value}" for each in Attempt)


class Margins(Struct):
    _fields_ = (("min_pivot", ctypes.c_float), ("shift", ctypes.c_float))


@dataclasses.dataclass(frozen=True)
class AttemptPolicy:
    """The attempts that a caller allows."""

    precision: Precision
    last: Attempt = Attempt.PLAIN
    guards_residual: bool = False  # whether `high` must also keep the leaderboard's limit
    seed: int = 0  # of the scrambling at `high`
    is_plain: bool = False  # whether plain FP32 is its only attempt, which the tile kernel makes

    @property
    def base(self) -> Attempt:
        if self.is_plain:
            return Attempt.PLAIN
        return Attempt.HIGHEST if self.precision == "highest" else Attempt.HIGH

    def margins(self, n: int) -> Margins:
        """A caller that abandons a matrix wants any factor that it can get, even with the diagonal
        times 1 + 4 n eps. Any other wants to know whether the matrix as given has one."""
        if self.last == Attempt.ABANDONED:
            return Margins(0, n * 2**-21)
        return Margins(MIN_PIVOT_OF_SHORT_SUM if n <= MAX_SHORT_SUM else MIN_PIVOT, 0)


def ranked(kernel: Kernel) -> Kernel:
    """The leaderboard's build of a kernel with no attempt at `high`, which has fewer checks."""
    return kernel.defining("POTRF_RANKED true")


class Operands(Struct):
    _fields_ = (("input", ctypes.c_void_p), ("output", ctypes.c_void_p))


class Layout(enum.IntFlag):
    """How the operands are stored."""

    BY_ROWS = 0
    INPUT_BY_COLUMNS = 1
    OUTPUT_BY_COLUMNS = 2
    OUTPUT_HOLDS_PACKED_L = 4  # in its other triangle; its order is rounded up to a multiple of 16
    ROWS_ALIGNED = 8  # each starts on a 16-byte boundary
    ROWS_UNALIGNED = 16  # some may not; with neither of these, the kernel finds out

    def of(self, kernel: Kernel) -> Kernel:
        """The same kernel, compiled for this layout; see cuda/factor/operands.cuh."""
        return kernel.defining(f"POTRF_LAYOUT {self.value}") if self else kernel


# ======== potrf/factor/sizes.py
# Sizes that several kernels share with the host. Each kernel has the compiler check them.

REG_TILE = 16
FRAGMENT_BYTES = 1024
TILE = 128


def ceil_div(count: int, part: int) -> int:
    return -(-count // part)


# ======== potrf/runtime/device.py
# What an operation asks of a GPU: its sizes, its memory, and launches.

# A queue is the driver's handle of an ordered line of GPU work.
DEFAULT_QUEUE = 0


@dataclasses.dataclass(frozen=True)
class Card:
    """What a config may depend on."""

    capability: tuple[int, int]
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # of one multiprocessor

    @property
    def architecture(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block may ask for."""
        return self.shared_bytes - 1024

    def blocks_that_fit(self, shared_bytes: int) -> int:
        """How many blocks with this much shared memory one multiprocessor has room for."""
        return self.shared_bytes // (shared_bytes + self.shared_bytes - self.block_shared_bytes)


class Start(Protocol):
    def __call__(self, queue: int, blocks: int = 0, /) -> None:
        """Enqueues a launch, with its parameters as they now are, and any new number of blocks."""


class Device(Hashable, Protocol):
    card: Card
    memory: torch.device

    @property
    def loaded(self) -> Container[Kernel]: ...

    def load(self, kernel: Kernel) -> object:
        """Compiles it first, unless it is built."""

    def bind(self, launch: "Launch", early: bool = False) -> Start: ...


@dataclasses.dataclass
class Launch:
    """A kernel and its grid. One thread at a time may set `params` and call `start`."""

    device: Device
    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    params: Struct

    def replace(self, **changes: object) -> "Launch":
        """The same launch, with a copy of its parameters in which these differ."""
        return dataclasses.replace(self, params=self.params.replace(**changes))

    @functools.cached_property
    def start(self) -> Start:
        """Enqueues the kernel on a queue. The kernel is built when this is first asked for."""
        return self.device.bind(self)

    @functools.cached_property
    def start_early(self) -> Start:
        """The same, but it may overlap the kernel before it; see cuda/arch/sync.cuh."""
        return self.device.bind(self, early=True)


# ======== potrf/factor/per_block.py
# The per-block kernel, for which a matrix lives in one block; see cuda/factor/per_block.cuh.

MIN_PER_BLOCK_WARPS = 2
MAX_PER_BLOCK_WARPS = 20
MAX_PER_BLOCK_ORDER = 368
PER_BLOCK_FIXED_BYTES = 14 * 1024
SAMPLES_BYTES = 128  # for each step
# Where the pivots gain more from a scheduler of their own than the workers lose.
RESTING_ORDERS = range(116, 257, 4)
# Where a batch that is limited by memory gains from `fills_first`.
FILLING_ORDERS = range(81, 257)


class PerBlockParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
        ("warps", ctypes.c_int),
        ("fills_first", ctypes.c_int),
    )


PER_BLOCK_KERNEL = Kernel(
    "factor/per_block_kernel.cuh",
    "per_block_kernel",
    PerBlockParams,
    (
        f"kRegTile == {REG_TILE} && sizeof(SharedFragment) == {FRAGMENT_BYTES}",
        f"kMaxPerBlockWarps == {MAX_PER_BLOCK_WARPS} && kMaxPerBlockOrder == {MAX_PER_BLOCK_ORDER}",
        f"kPerBlockFixedBytes == {PER_BLOCK_FIXED_BYTES}",
        f"sizeof(Samples) == {SAMPLES_BYTES}",
        *ATTEMPT_NUMBERS,
    ),
)
RESTING_PER_BLOCK_KERNEL = PER_BLOCK_KERNEL.defining("POTRF_RESTS true")
FOLDED_PER_BLOCK_KERNEL = PER_BLOCK_KERNEL.defining("POTRF_FOLDS true")
PER_BLOCK_KERNELS = (PER_BLOCK_KERNEL, RESTING_PER_BLOCK_KERNEL, FOLDED_PER_BLOCK_KERNEL)


@dataclasses.dataclass(frozen=True)
class PerBlockConfig:
    warps: int = MAX_PER_BLOCK_WARPS  # at most: no warp tile has work for more than one
    folded: bool = False  # a quarter less shared memory, for a warp to every other warp tile

    def __post_init__(self) -> None:
        if self.warps not in range(MIN_PER_BLOCK_WARPS, MAX_PER_BLOCK_WARPS + 1):
            raise ValueError(
                f"warps must be {MIN_PER_BLOCK_WARPS} to {MAX_PER_BLOCK_WARPS}: {self.warps}"
            )

    def shared_bytes(self, n: int) -> int:
        steps = ceil_div(n, REG_TILE)
        first = (steps - 1) // 2 if self.folded else 0
        fragments = sum(i + 1 for i in range(first, steps))
        return PER_BLOCK_FIXED_BYTES + FRAGMENT_BYTES * fragments + SAMPLES_BYTES * steps

    def fits(self, card: Card, n: int) -> bool:
        if self.folded and self.warps <= ceil_div(n, REG_TILE) // 2:
            return False
        return (
            REG_TILE < n <= MAX_PER_BLOCK_ORDER and self.shared_bytes(n) <= card.block_shared_bytes
        )

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        steps, is_alone = ceil_div(n, REG_TILE), batch <= device.card.multiprocessors
        if self.folded:
            kernel, warps = FOLDED_PER_BLOCK_KERNEL, min(self.warps, steps)
        elif is_alone and n in RESTING_ORDERS and self.warps == MAX_PER_BLOCK_WARPS:
            kernel, warps = RESTING_PER_BLOCK_KERNEL, steps + (steps - 2) // 3  # every fourth rests
        else:
            kernel, warps = PER_BLOCK_KERNEL, min(self.warps, steps)
        kernel = ranked(kernel) if policy.guards_residual else kernel
        params = PerBlockParams(
            n=n, last_attempt=policy.last, margins=policy.margins(n), warps=warps
        )
        params.fills_first = n in FILLING_ORDERS and 4 * batch * n * n > 2 * device.card.l2_bytes
        return Launch(device, kernel, batch, 32 * warps, self.shared_bytes(n), params)


# ======== potrf/factor/small.py
# The small kernel, for which a matrix lives in registers; see cuda/factor/small.cuh.

# For each frame's order, the lanes that share a matrix.
FRAME_LANES = {4: 4, 8: 4, 12: 4, 16: 8, 24: 8, 32: 16, 48: 16, 64: 32}
MAX_SMALL_ORDER = max(FRAME_LANES)


class SmallParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("batch", ctypes.c_int64),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
    )


@dataclasses.dataclass(frozen=True)
class SmallConfig:
    frame: int  # the order that the kernel is compiled for; smaller ones fit too

    def __post_init__(self) -> None:
        if self.frame not in FRAME_LANES:
            raise ValueError(f"frame must be one of {list(FRAME_LANES)}, not {self.frame}")

    @classmethod
    def for_order(cls, n: int) -> Self:
        return cls(min(frame for frame in FRAME_LANES if n <= frame))

    def fits(self, card: Card, n: int) -> bool:
        return n <= self.frame

    @property
    def per_warp(self) -> int:
        return 32 // FRAME_LANES[self.frame]

    @property
    def shared_entries(self) -> int:
        return self.per_warp * (self.frame * (self.frame + 4) + FRAME_LANES[self.frame])

    @functools.cache  # noqa: B019, as there are few configs
    def kernel(self) -> Kernel:
        arguments = f"<{self.frame}, {FRAME_LANES[self.frame]}>"
        sizes = (
            f"SmallMatrix{arguments}::kPerWarp == {self.per_warp}",
            f"SmallMatrix{arguments}::kSharedBytes == {self.shared_entries} * sizeof(Real)",
        )
        name = f"small_kernel{arguments}"
        return Kernel("factor/small.cuh", name, SmallParams, (*sizes, *ATTEMPT_NUMBERS))

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        params = SmallParams(batch=batch, n=n, last_attempt=policy.last, margins=policy.margins(n))
        blocks = ceil_div(batch, self.per_warp)
        kernel = ranked(self.kernel()) if policy.guards_residual else self.kernel()
        return Launch(device, kernel, blocks, 32, 4 * self.shared_entries, params)


# ======== potrf/factor/schedule.py
# What the tasks of a launch share to order their work; see cuda/schedule/.

RESET_THREADS = 256
RESET_WORDS = 8 * RESET_THREADS  # that a block fills


class Tickets(Struct):
    _fields_ = (("items", ctypes.c_uint32), ("group", ctypes.c_uint32))


class Words(Struct):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_int64))


class ResetParams(Struct):
    _fields_ = (("sentinels", Words), ("zeros", Words), ("info", Words))


RESET_KERNEL = Kernel("factor/reset.cuh", "reset_kernel", ResetParams)


def reset_launch(device: Device, sentinels: int = 0, zeros: int = 0) -> Launch:
    """It writes so many sentinels, or so many zeros, once it is told where they start."""
    params = ResetParams(Words(None, sentinels), Words(None, zeros))
    blocks = ceil_div(sentinels + zeros, RESET_WORDS)
    return Launch(device, RESET_KERNEL, blocks, RESET_THREADS, 0, params)


# ======== potrf/factor/workspace.py
# The tile kernel's memory beside A and L: one buffer, and where each array lies in it.
#
# cuda/factor/tiled/workspace.cuh says what the arrays hold.

TALLY_BYTES = 128
ROW_FLAG_BYTES = 128
UNDERFLOW_BYTES = 24
ROW_ESTIMATE_BYTES = 3 << 10
TRIANGLE_BYTES = 36 << 10  # at `highest`, as is the next
PACKED_TILE_BYTES = 4 * TILE**2
ALIGNMENT = 512

WORKSPACE_SIZES = (
    f"kTile == {TILE} && sizeof(Triangle<Highest>) == {TRIANGLE_BYTES}",
    f"sizeof(Tally) == {TALLY_BYTES} && sizeof(RowFlags) == {ROW_FLAG_BYTES}",
    f"sizeof(Underflow) == {UNDERFLOW_BYTES} && sizeof(RowEstimate) == {ROW_ESTIMATE_BYTES}",
)


class Control(Struct):
    _fields_ = (
        ("tallies", ctypes.c_void_p),
        ("panel_tickets", ctypes.c_void_p),
        ("faults", ctypes.c_void_p * len(Attempt)),
        ("flags", ctypes.c_void_p),
        ("underflows", ctypes.c_void_p),
    )


class Workspace(Struct):
    _fields_ = (
        ("control", Control),
        ("estimates", ctypes.c_void_p),
        *((name, ctypes.c_void_p) for name in ("triangles", "packed_l", "gemm_operand", "update")),
        ("tiles", ctypes.c_int64),
    )


WORKSPACE_WORDS = struct.Struct(f"{ctypes.sizeof(Workspace) // 8}Q")
# The faults of the last attempt that factors are `info`.
INFO_WORD = Control.faults.offset // 8 + Attempt.PLAIN


class PanelRoom(NamedTuple):
    """What one matrix needs in a plan with panels."""

    packed_tiles: int = 0  # of the panel that has most
    operand_bytes: int = 0
    update_entries: int = 0


class WorkspaceLayout:
    """Offsets in bytes, for `batch` matrices of order `n`. The control words come first."""

    def __init__(self, batch: int, n: int, has_packed_l: bool, panels: PanelRoom) -> None:
        self.batch = batch
        self.tiles = ceil_div(n, TILE)

        self.panel_tickets = len(Attempt) * TALLY_BYTES
        self.faults = [self.panel_tickets + 4 * (self.tiles + each * batch) for each in Attempt]
        self.flags = ceil_div(self.faults[-1] + 4 * batch, ROW_FLAG_BYTES) * ROW_FLAG_BYTES
        self.underflows = self.flags + batch * self.tiles * ROW_FLAG_BYTES
        self.control_words = (self.underflows + batch * UNDERFLOW_BYTES) // 4

        def room(nbytes: int) -> int:
            return ceil_div(batch * nbytes, ALIGNMENT) * ALIGNMENT

        self.estimates = ceil_div(4 * self.control_words, ALIGNMENT) * ALIGNMENT
        self.triangles = self.estimates + room(self.tiles * ROW_ESTIMATE_BYTES)
        sizes = (
            (self.tiles - 1) * TRIANGLE_BYTES,
            panels.packed_tiles * PACKED_TILE_BYTES,
            panels.operand_bytes,
            4 * panels.update_entries,
        )
        _, self.packed_l, self.gemm_operand, self.update, end = itertools.accumulate(
            map(room, sizes), initial=self.triangles
        )
        # An attempt on whole matrices has no use for the panels' arrays.
        whole = has_packed_l * self.tiles * (self.tiles - 1) // 2 * PACKED_TILE_BYTES
        self.nbytes = max(end, self.packed_l + room(whole))
        # Those of a Workspace's pointers, in their order.
        self.offsets = 0, self.panel_tickets, *self.faults, self.flags, self.underflows
        self.offsets += self.estimates, self.triangles, self.packed_l
        self.offsets += self.gemm_operand, self.update

    def place(self, params: Struct, offset: int, start: int, info: int = 0) -> None:
        """Points the Workspace at this offset in `params` to a buffer, and to any `info`."""
        pointers = [start + each for each in self.offsets]
        pointers[INFO_WORD] = info or pointers[INFO_WORD]
        WORKSPACE_WORDS.pack_into(params, offset, *pointers, self.tiles)

    def at(self, start: int, info: int = 0) -> Workspace:
        workspace = Workspace()
        self.place(workspace, 0, start, info)
        return workspace

    def faults_in(self, buffer: torch.Tensor, attempt: Attempt) -> torch.Tensor:
        """For each matrix, zero unless this attempt faulted on it."""
        return array_in(buffer, self.faults[attempt], torch.int32, self.batch)


def array_in(buffer: torch.Tensor, offset: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return buffer[offset : offset + size].view(dtype).view(shape)


# ======== potrf/factor/tiled.py
# The tile kernel, for which many blocks share a matrix; see cuda/factor/tile_kernel/.

CONSUMER_THREADS = 256
TILE_THREADS = 384
FIXED_SHARED_BYTES = 35 << 10  # beside the ring
K_BLOCK_BYTES = 16 << 10
MIN_STAGES, MAX_STAGES = 2, 4
MAX_NARROW_COLUMNS = 12  # of tiles
MAX_RESIDENT_TILES = 4
RESIDENT_SHARED_BYTES = 186 << 10
PLAIN_SHARED_BYTES = 77 << 10
REHEARSALS = 3  # spare blocks, which warm L2 with code; see cuda/factor/attempts/plain_task.cuh


class GuardFailure(enum.IntFlag):
    """Why a matrix faulted at `high` or `highest`; see cuda/factor/guards/."""

    SMALL_PIVOT = 1
    LARGE_INVERSE = 2
    ROW_ERRORS = 4
    COLUMN_ERRORS = 8
    UNSETTLED = 16
    LARGE_ESTIMATE = 32
    LARGE_ENTRY = 64
    UNDERFLOW = 128


GUARD_FAILURE_BITS = tuple(
    f"k{str(bit.name).title().replace('_', '')} == {bit.value}" for bit in GuardFailure
)
TILE_ASSUMPTIONS = (
    f"kThreads == {CONSUMER_THREADS}",
    *WORKSPACE_SIZES,
    *ATTEMPT_NUMBERS,
    *GUARD_FAILURE_BITS,
)


class Matrix(Struct):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("input", "output")),
        *((name, ctypes.c_int) for name in ("n", "layout")),
        ("jitter", ctypes.c_float),
    )


class AttemptRange(Struct):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("base", "first", "last")),
        ("seed", ctypes.c_uint32),
        ("margins", Margins),
    )


class Panel(Struct):
    _fields_ = (("first", ctypes.c_int), ("end", ctypes.c_int))


class Schedule(Struct):
    _fields_ = (
        ("matrices", Tickets),
        *((name, ctypes.c_int) for name in ("wide_columns", "late_fills", "stages")),
    )


class TileParams(Struct):
    _fields_ = (
        ("matrices", Matrix),
        ("next_control", Words),
        ("workspace", Workspace),
        ("panel", Panel),
        ("attempts", AttemptRange),
        ("schedule", Schedule),
    )


def stage_bytes(task_tiles: int) -> int:
    return (1 + task_tiles) * K_BLOCK_BYTES


def stages_for(card: Card, task_tiles: int) -> int:
    return min(
        MAX_STAGES, (card.block_shared_bytes - FIXED_SHARED_BYTES) // stage_bytes(task_tiles)
    )


class Feature(enum.IntFlag):
    """What a build of the tile kernel can do; see cuda/factor/tile_kernel/traits.cuh."""

    NONE = 0
    WIDE_TASKS = 1
    RESIDUAL_GUARDS = 2
    PACKED_L_IN_OUTPUT = 4


@functools.cache
def tile_kernel(precision: str, features: Feature = Feature.NONE) -> Kernel:
    """`precision` is the name of a type, such as High."""
    names = (f"k{str(each.name).title().replace('_', '')}" for each in features)
    traits = f"TileTraits<{precision}, {' | '.join(names) or 0}>"
    sizes = (
        f"TileShared<{traits}>::kBytes == {FIXED_SHARED_BYTES}",
        f"32 * kBlockWarps == {TILE_THREADS} && kBlockBytes == {K_BLOCK_BYTES}",
        f"kHandOffStages == {MIN_STAGES} && kMaxStages == {MAX_STAGES}",
        f"kRehearsals == {REHEARSALS}",
    )
    header, name = "factor/tile_kernel/kernel.cuh", f"tile_kernel<{traits}>"
    update = () if Feature.RESIDUAL_GUARDS in features else ("factor/attempts/tf32_update.cuh",)
    return Kernel(header, name, TileParams, (*sizes, *TILE_ASSUMPTIONS), first_headers=update)


@functools.cache
def resident_kernel(guards_residual: bool) -> Kernel:
    name = f"resident_kernel<{str(guards_residual).lower()}>"
    sizes = (
        f"sizeof(ResidentShared) <= {RESIDENT_SHARED_BYTES}",
        f"kMaxResidentTiles == {MAX_RESIDENT_TILES}",
    )
    return Kernel("factor/resident/kernel.cuh", name, TileParams, (*sizes, *TILE_ASSUMPTIONS))


PLAIN_KERNEL = Kernel(
    "factor/attempts/plain_kernel.cuh",
    "plain_kernel",
    TileParams,
    (f"sizeof(PlainShared) <= {PLAIN_SHARED_BYTES}", *TILE_ASSUMPTIONS),
)


def wide_columns(tiles: int) -> int:
    """The last columns wait for their pivots, which wide tasks would hold up."""
    return (tiles - min(MAX_NARROW_COLUMNS, ceil_div(tiles, 5))) // 4 * 4


@dataclasses.dataclass(frozen=True)
class TileConfig:
    """A task for each tile. The kinds below differ in their first attempt alone."""

    group_rows: int = 128  # matrices go in groups of about this many tile rows, to stay in L2

    def __post_init__(self) -> None:
        if self.group_rows < 1:
            raise ValueError(f"group_rows must be positive, not {self.group_rows}")

    def fits(self, card: Card, n: int) -> bool:
        return stages_for(card, 1) >= MIN_STAGES


@dataclasses.dataclass(frozen=True)
class WideConfig(TileConfig):
    """Two tiles to a task: less traffic, for a longer critical path."""

    def fits(self, card: Card, n: int) -> bool:
        return stages_for(card, 2) > MIN_STAGES


@dataclasses.dataclass(frozen=True)
class PanelConfig(TileConfig):
    """A launch for each panel, with GEMMs in between."""

    width: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width < 1 or self.width % TILE:
            raise ValueError(f"width must be a positive multiple of {TILE}, not {self.width}")


@dataclasses.dataclass(frozen=True)
class ResidentConfig(TileConfig):
    """At `high`, a block takes whole matrices, and waits for no other."""

    def fits(self, card: Card, n: int) -> bool:
        return n <= MAX_RESIDENT_TILES * TILE and card.block_shared_bytes >= RESIDENT_SHARED_BYTES


# ======== potrf/factor/config.py
# A config says which kernel factors a batch, and how. An override is one that tuning found.

Config = SmallConfig | PerBlockConfig | TileConfig


def load_of(card: Card, batch: int, n: int) -> float:
    """Rows of tiles for each multiprocessor."""
    return batch * ceil_div(n, TILE) / card.multiprocessors


@dataclasses.dataclass(frozen=True)
class Override:
    """A config that beat the rule throughout a range. Ranges leave out their lower ends."""

    highest: bool  # whether it is for that precision, or for the two lower ones
    orders: tuple[int, int]
    loads: tuple[float, float]
    config: PerBlockConfig | TileConfig

    def covers(self, card: Card, batch: int, n: int, highest: bool) -> bool:
        return (
            self.highest == highest
            and self.orders[0] < n <= self.orders[1]
            and self.loads[0] < load_of(card, batch, n) <= self.loads[1]
            and self.config.fits(card, n)
        )


# ======== potrf/factor/panels.py
# Panels: for the largest orders, a GEMM subtracts all columns left of each from it at once.

MAX_LAST_PANEL = 6144


@dataclasses.dataclass(frozen=True)
class PanelGemm:
    """A way to form a panel's update from L's earlier columns; see cuda/factor/tiled/panels.cuh.

    `multiply(rows, update)` takes L from the panel's first row down and left of its first
    column. It sets `update`, batch x height x width, to rows rows[:width]^T on and below the
    diagonal. Both may be parts of wider matrices.
    """

    multiply: Callable[[torch.Tensor, torch.Tensor], None]
    can_run: Callable[[], bool]  # if not, the tile kernel does without panels
    dtype: torch.dtype = torch.float16
    parts: int = 1  # numbers for each entry of L
    kernel: Kernel | None = None  # the tile kernel that stores its operand, if not the usual one


@dataclasses.dataclass(frozen=True)
class GemmStep:
    """The update of columns [left, left + width) of the panel of `panel_width` from `corner`."""

    gemm: PanelGemm
    layout: WorkspaceLayout
    corner: int
    panel_width: int
    left: int
    width: int

    def __call__(self, buffer: torch.Tensor) -> None:
        gemm, layout, left = self.gemm, self.layout, self.left
        batch, side, height = (
            layout.batch,
            (layout.tiles - 1) * TILE,
            layout.tiles * TILE - self.corner,
        )
        operand = array_in(buffer, layout.gemm_operand, gemm.dtype, batch, side, side * gemm.parts)
        update = array_in(buffer, layout.update, torch.float32, batch, height, self.panel_width)
        rows = operand[:, self.corner + left - TILE :, : self.corner * gemm.parts]
        gemm.multiply(rows, update[:, left:, left : left + self.width])


def panel_widths(size: int, panel: int) -> dict[int, int]:
    """Each panel's width, by its first column.

    A short panel only waits for its pivots, so the last one is wide enough to have products to
    do meanwhile. Its update is held to a seventh of the matrix.
    """
    last = max(panel, min(MAX_LAST_PANEL, size * 3 // 8))
    corners = range(0, size - last + panel, panel)
    return dict.fromkeys(corners, panel) | {corners[-1]: size - corners[-1]}


def panel_room(gemm: PanelGemm, size: int, widths: dict[int, int]) -> PanelRoom:
    heights = {corner: size - corner for corner in widths}
    return PanelRoom(
        max(width * (2 * heights[corner] - width) for corner, width in widths.items())
        // (2 * TILE**2),
        (size - TILE) ** 2 * gemm.parts * gemm.dtype.itemsize,
        max(heights[corner] * width for corner, width in widths.items() if corner),
    )


def gemm_steps(
    gemm: PanelGemm, layout: WorkspaceLayout, corner: int, panel_width: int, width: int
) -> Iterator[GemmStep]:
    """A wide panel takes several GEMMs, which leave out most of its upper triangle."""
    for left in range(0, panel_width if corner else 0, width):
        yield GemmStep(gemm, layout, corner, panel_width, left, width)


def multiply_by_cublas(rows: torch.Tensor, update: torch.Tensor) -> None:
    torch.bmm(rows, rows[:, : update.shape[2]].mT, out_dtype=torch.float32, out=update)


def torch_sums_in_fp32() -> bool:
    return not torch.backends.cuda.matmul.allow_fp16_accumulation


CUBLAS_GEMM = PanelGemm(multiply_by_cublas, torch_sums_in_fp32)


# ======== potrf/runtime/allocator.py
# Making tensors and testing their forms, at the least cost to the host.

# From a shape, strides and a dtype to a new tensor.
Empty = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


@functools.cache
def empty_on(device: torch.device) -> Empty:
    """The private entry that torch's compiled code takes to the allocator skips the dispatcher. It
    cannot be told a card, so it serves only where there is one."""
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        return lambda *form: torch.empty_strided(*form[:2], dtype=form[2], device=device)
    empty: Empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return empty


def dense_strides(shape: Sequence[int], by_columns: bool = False) -> tuple[int, ...]:
    """Those of a contiguous tensor, or of matrices that lie one after another by columns."""
    if len(shape) == 2:
        return (1, shape[0] or 1) if by_columns else (shape[1] or 1, 1)
    strides, stride = [], 1
    if by_columns:
        rows, columns = shape[-2] or 1, shape[-1] or 1
        strides, stride, shape = [rows, 1], rows * columns, shape[:-2]
    for size in reversed(shape):
        strides.append(stride)
        stride *= size or 1
    return tuple(strides[::-1])


def allocator(
    device: torch.device, shape: Sequence[int], dtype: torch.dtype, by_columns: bool = False
) -> Callable[[], torch.Tensor]:
    """A function that makes new dense tensors of one form."""
    strides = dense_strides(shape, by_columns)
    return functools.partial(empty_on(device), tuple(shape), strides, dtype)


def form_test(like: torch.Tensor) -> Callable[[object], bool]:
    """A function that tells whether a tensor has this one's type, dtype, card, shape, strides and
    flags. It is torch.compile's own test, and a single call into C++."""
    guards: Any = torch._C._dynamo.guards.TensorGuards
    form = {"dynamic_dims_sizes": [[*like.shape]], "dynamic_dims_strides": [[*like.stride()]]}
    test: Callable[[object], bool] = guards(like, **form).check
    return test


# ======== potrf/factor/plan.py
# A plan: the steps that factor a batch of one shape. It holds no GPU memory.

Step = Launch | GemmStep

MAX_LATE_FILLS = 16  # for each block
# Setting fields one by one would cost a call several times as much as packing them does.
OPERANDS, RESET = struct.Struct("2Pi"), struct.Struct("PqPqPq")
WORKSPACE_OFFSET = TileParams.workspace.offset


class OneBlockPlan:
    """One launch of a kernel whose blocks share nothing, and so need no workspace."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.params, self.operands, self.n = launch.params, launch.params.operands, launch.params.n
        self.lock = threading.Lock()
        self.kernels = [launch.kernel]

    def enqueue(
        self, source: int, target: int, info: int = 0, queue: int = DEFAULT_QUEUE, n: int = 0
    ) -> None:
        """Factors the matrices at address `source` into `target`. If set, `info` takes faults.

        Their order may be any `n` whose `planned_order` is this plan's.
        """
        with self.lock:
            self.operands.input, self.operands.output = source, target
            self.params.info, self.params.n = info, n or self.n
            self.launch.start(queue)


class TiledPlan:
    """Launches of the tile kernel. Where there are panels, GEMMs come before each but the first."""

    def __init__(
        self,
        device: Device,
        batch: int,
        n: int,
        policy: AttemptPolicy,
        config: TileConfig,
        gemm: PanelGemm | None,
        operands: Layout,
    ) -> None:
        if policy.guards_residual and operands:
            raise ValueError(f"the guards on the residual take matrices by rows, not {operands!r}")
        self.device, self.batch, self.n = device, batch, n
        self.policy, self.config, self.gemm, self.operands = policy, config, gemm, operands
        self.lock = threading.Lock()

        size = ceil_div(n, TILE) * TILE
        width = config.width if gemm and isinstance(config, PanelConfig) else size
        widths = panel_widths(size, width) if width < size else {}
        room = panel_room(gemm, size, widths) if gemm and widths else PanelRoom()
        has_packed_l = Layout.OUTPUT_HOLDS_PACKED_L not in operands and not policy.is_plain
        self.layout = WorkspaceLayout(batch, n, has_packed_l, room)
        self.whole_steps = self._whole_steps()
        self.panel_steps = self._panel_steps(gemm, widths, width) if gemm and widths else []
        self.reset = reset_launch(device, zeros=self.layout.control_words)
        self.new_buffer = allocator(device.memory, (self.layout.nbytes,), torch.uint8)

    def launch(self, first: int, last: int, task_tiles: int = 1) -> Launch:
        """Of the tile kernel, for attempts `first` to `last` over whole matrices."""
        tiles, config, policy, card = self.layout.tiles, self.config, self.policy, self.device.card
        # Groups are of even size, since a small last one would leave most of the card idle.
        group = ceil_div(self.batch, max(1, round(self.batch * tiles / config.group_rows)))
        # About as many zero fills as the idle blocks can make while the last tasks run.
        late = card.multiprocessors * min(tiles, MAX_LATE_FILLS)
        stages = stages_for(card, task_tiles)
        params = TileParams(
            matrices=Matrix(n=self.n, layout=self.operands),
            panel=Panel(0, tiles),
            attempts=AttemptRange(policy.base, first, last, policy.seed, policy.margins(self.n)),
            schedule=Schedule(Tickets(self.batch, group), wide_columns(tiles), late, stages),
        )
        features = Feature.WIDE_TASKS if task_tiles > 1 else Feature.NONE
        # The leaderboard's build serves all of its attempts.
        is_high = first == Attempt.HIGH or (policy.guards_residual and task_tiles == 1)
        if is_high and policy.guards_residual:
            features |= Feature.RESIDUAL_GUARDS
        if Layout.OUTPUT_HOLDS_PACKED_L in self.operands:
            features |= Feature.PACKED_L_IN_OUTPUT
        kernel = tile_kernel("High" if is_high else "Highest", features)
        blocks = min(card.multiprocessors, self.batch * tiles * (tiles + 1) // 2 + REHEARSALS)
        shared_bytes = FIXED_SHARED_BYTES + stages * stage_bytes(task_tiles)
        return Launch(self.device, kernel, blocks, TILE_THREADS, shared_bytes, params)

    def _retries(self) -> list[Step]:
        """The later attempts are one launch, which ends at once if no matrix faulted."""
        first, last = self.policy.base + 1, self.policy.last
        return [self.launch(first, last)] if first <= last else []

    def _whole_steps(self) -> list[Step]:
        device, base = self.device, self.policy.base
        launch = self.launch(base, self.policy.last)
        if base == Attempt.PLAIN:
            block = CONSUMER_THREADS, PLAIN_SHARED_BYTES
            return [Launch(device, PLAIN_KERNEL, launch.blocks, *block, launch.params)]
        if isinstance(self.config, WideConfig):
            return [self.launch(base, base, task_tiles=2), *self._retries()]
        if isinstance(self.config, ResidentConfig) and base == Attempt.HIGH:
            grid = min(launch.blocks, self.batch), CONSUMER_THREADS, RESIDENT_SHARED_BYTES
            kernel = resident_kernel(self.policy.guards_residual)
            return [Launch(device, kernel, *grid, launch.params), *self._retries()]
        return [launch]

    def _panel_steps(self, gemm: PanelGemm, widths: dict[int, int], gemm_width: int) -> list[Step]:
        launch = self.launch(self.policy.base, self.policy.base)
        launch.kernel = gemm.kernel or launch.kernel
        steps: list[Step] = []
        for corner, width in widths.items():
            steps += gemm_steps(gemm, self.layout, corner, width, gemm_width)
            panel = Panel(corner // TILE, (corner + width) // TILE)
            is_last, schedule = panel.end == self.layout.tiles, launch.params.schedule
            steps.append(
                launch.replace(
                    panel=panel, schedule=schedule.replace(late_fills=is_last * schedule.late_fills)
                )
            )
        return steps + self._retries()

    def steps(self) -> list[Step]:
        """What follows `reset`. The launches lack their operands and their workspace."""
        has_panels = self.gemm and self.panel_steps and self.gemm.can_run()
        return self.panel_steps if has_panels else self.whole_steps

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        launches = (step for step in (self.reset, *self.steps()) if isinstance(step, Launch))
        return [*{each.kernel: None for each in launches}]

    def reserve(self) -> "tuple[TiledPlan, torch.Tensor]":
        """This plan and a workspace or, if there is no room, those of a piece of the batch."""
        try:
            return self, self.new_buffer()
        except torch.OutOfMemoryError:
            if self.batch == 1:
                raise
        return self.half.reserve()

    @functools.cached_property
    def half(self) -> "TiledPlan":
        """The same config, and so the same bits, for half the batch."""
        settings = self.policy, self.config, self.gemm, self.operands
        return TiledPlan(self.device, ceil_div(self.batch, 2), self.n, *settings)

    def pieces(self, size: int, source: int, target: int, n: int) -> Iterator[tuple[int, int, int]]:
        """The index of each piece's first matrix, and the addresses of that and of its factor.

        Pieces are of one size, so the last may go over a few matrices again.
        """
        is_padded = Layout.OUTPUT_HOLDS_PACKED_L in self.operands
        side = ceil_div(n, REG_TILE) * REG_TILE if is_padded else n
        for first in (*range(0, self.batch - size, size), self.batch - size):
            yield first, source + 4 * first * n**2, target + 4 * first * side**2

    def enqueue(
        self, source: int, target: int, info: int = 0, queue: int = DEFAULT_QUEUE, n: int = 0
    ) -> None:
        """As OneBlockPlan's, with a new workspace.

        `queue` must be torch's current one, where the GEMMs go and for which memory is handed out.
        """
        plan, buffer = self.reserve()
        if plan is self:
            return self.enqueue_in(buffer, source, target, info, queue, n)
        for first, matrix, factor in self.pieces(plan.batch, source, target, n or self.n):
            plan.enqueue_in(buffer, matrix, factor, info and info + 4 * first, queue, n)

    def enqueue_in(
        self,
        buffer: torch.Tensor,
        source: int,
        target: int,
        info: int = 0,
        queue: int = DEFAULT_QUEUE,
        n: int = 0,
    ) -> None:
        """The same with this workspace, which may hold anything."""
        start, layout = buffer.data_ptr(), self.layout
        with self.lock:
            words = 0, 0, start, layout.control_words, info, info and self.batch
            RESET.pack_into(self.reset.params, 0, *words)
            self.reset.start(queue)
            for step in self.steps():
                if isinstance(step, Launch):
                    OPERANDS.pack_into(step.params, 0, source, target, n or self.n)
                    layout.place(step.params, WORKSPACE_OFFSET, start, info)
                    step.start_early(queue)
                else:
                    step(buffer)


Plan = OneBlockPlan | TiledPlan


def make_plan(
    device: Device,
    batch: int,
    n: int,
    policy: AttemptPolicy,
    config: Config,
    gemm: PanelGemm | None,
    operands: Layout = Layout.BY_ROWS,
) -> Plan:
    """`gemm` must be that of the policy's precision. With none, there are no panels."""
    if not config.fits(device.card, n):
        raise ValueError(f"{config} does not fit order {n} on {device.card}")
    if isinstance(config, TileConfig):
        return TiledPlan(device, batch, n, policy, config, gemm, operands)
    launch = config.launch(device, batch, n, policy)
    launch.kernel = operands.of(launch.kernel)
    return OneBlockPlan(launch)


# ======== potrf/factor/overrides.py
# Where measurement beat the rules, by architecture. tools/tune.py writes this file.

# fmt: off
OVERRIDES: dict[str, tuple[Override, ...]] = {
  "sm_90": (
    Override(False, (160, 192), (0, 0.5), PerBlockConfig()),
    Override(False, (160, 192), (0.5, 1), PerBlockConfig()),
    Override(False, (192, 256), (0.5, 1), PerBlockConfig()),
  ),
}
# fmt: on


# ======== potrf/runtime/errors.py
# How the runtime tells a user that something is amiss.

NO_GPU = "no GPU was found: the kernels need an NVIDIA GPU, its driver, and a CUDA build of torch"


class BuildError(RuntimeError):
    """The kernels cannot be built on this machine. The message says what to do."""


def notify(message: str) -> None:
    """Explains a wait. It is no `warnings.warn`, which a program may have turned into an error."""
    sys.stderr.write(f"potrf: {message}\n")


# ======== potrf/runtime/cache.py
# Built kernels on disk.
#
# A file is named by a hash of what it was built from, ends with a hash of its own bytes, and is
# published by one rename. So a killed or concurrent build holds nobody up, and a damaged file is
# noticed. Reading needs neither a compiler nor the right to write.

SUFFIX = ".kernel"
SCRATCH_PREFIX = ".potrf-building-"
DIGEST_BYTES = 32

build_locks: dict[str, threading.RLock] = {}
unsaved_builds: dict[str, bytes] = {}


def cache_folders() -> list[Path]:
    """POTRF_BUILD_DIR, or else the usual places, best first."""
    if chosen := os.environ.get("POTRF_BUILD_DIR"):
        return [Path(chosen).absolute()]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(home, "potrf"), Path(tempfile.gettempdir(), f"potrf-{os.getuid()}")]


def is_trusted(folder: Path) -> bool:
    """Code is loaded from here, so another user's folder serves only if it was asked for."""
    return bool(os.environ.get("POTRF_BUILD_DIR")) or folder.stat().st_uid in (0, os.getuid())


def cannot_write(folder: Path, cause: str | None) -> BuildError:
    return BuildError(
        f"cannot write to {folder} ({cause}): set POTRF_BUILD_DIR to a writable folder with room"
    )


def writable_folder() -> Path:
    causes = []
    mode = 0o777 if os.environ.get("POTRF_BUILD_DIR") else 0o700  # an image's other users read it
    for folder in cache_folders():
        try:
            folder.mkdir(mode, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and is_trusted(folder):
                return folder
            causes.append(cannot_write(folder, "it is read-only, or another user's"))
        except OSError as error:
            causes.append(cannot_write(folder, error.strerror))
    raise causes[0]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder inside the cache. Failing to write there raises BuildError.

    Its users share a lock on the cache, which dies with them. Whoever can have that lock alone
    knows that any scratch folder is a killed build's, and clears it.
    """
    folder = writable_folder()
    try:
        with contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):
                    shutil.rmtree(leftover, ignore_errors=True)
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_SH)
            yield Path(stack.enter_context(tempfile.TemporaryDirectory("", SCRATCH_PREFIX, folder)))
    except OSError as error:
        raise cannot_write(folder, error.strerror) from None


def read_build(name: str) -> bytes | None:
    for folder in cache_folders():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            product, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
            if is_trusted(folder) and hashlib.sha256(product).digest() == digest:
                return product
    return unsaved_builds.get(name)


def save_build(name: str, product: bytes) -> None:
    try:
        with scratch_folder() as scratch:
            (scratch / name).write_bytes(product + hashlib.sha256(product).digest())
            (scratch / name).replace(scratch.parent / name)
    except BuildError as error:
        unsaved_builds[name] = product
        notify(f"{error}. Until then, each process compiles its kernels anew")


def name_of_build(recipe: str) -> str:
    return f"potrf-{hashlib.sha256(recipe.encode()).hexdigest()[:24]}{SUFFIX}"


def is_built(recipe: str) -> bool:
    return read_build(name_of_build(recipe)) is not None


def build_once(title: str, recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned for this recipe before. Threads share one build.

    With a title, it tells the user what they are waiting for.
    """
    name = name_of_build(recipe)
    with build_locks.setdefault(name, threading.RLock()):
        product = read_build(name)
        if product is None:
            if title:
                notify(f"compiling {title}, once")
            product = build()
            save_build(name, product)
    return product


# ======== potrf/runtime/compiler.py
# NVRTC. It imports nothing slow, so that a new process can compile at once.

MIN_NVRTC = (12, 6)


@dataclasses.dataclass(frozen=True)
class Cubin:
    symbol: bytes  # the kernel's mangled name
    image: bytes  # machine code or, for a card newer than the compiler, PTX
    log: str = ""


def call_nvrtc(function: str, *arguments: object) -> Any:
    code, *results = getattr(nvrtc, function)(*arguments)
    if code != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BuildError(f"{function}: {nvrtc.nvrtcGetErrorString(code)[1].decode()}")
    return results[0] if len(results) == 1 else results


def fetch_output(program: object, what: str) -> bytes:
    output = bytearray(call_nvrtc(f"nvrtcGet{what}Size", program))
    call_nvrtc(f"nvrtcGet{what}", program, output)
    return bytes(output)


class Nvrtc:
    """The library at `path`. A process can have only one: cuda-bindings takes the first loaded."""

    def __init__(self, path: str) -> None:
        self.path = path
        ctypes.CDLL(path)
        major, minor = call_nvrtc("nvrtcVersion")
        self.title = f"NVRTC {major}.{minor}"
        if (major, minor) < MIN_NVRTC:
            raise BuildError(f"{self.title} at {path} is too old: potrf needs 12.6 or later")
        # NVRTC opens this by its name alone, and a wheel's folder is on no search path.
        for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major}.{minor}"):
            ctypes.CDLL(str(builtins))

    def architectures(self) -> list[int]:
        """Those that it can compile for, such as 90 for compute capability 9.0."""
        return list(call_nvrtc("nvrtcGetSupportedArchs"))

    def nearest_target(self, target: str) -> str:
        """The newest that it knows and that a card of `target` can run.

        Machine code runs on the later cards of its own generation. Any later card runs PTX, which
        the driver compiles.
        """
        wanted = int(target.removeprefix("sm_").removesuffix("a"))
        newest = max(each for each in self.architectures() if each <= wanted)
        if newest == wanted:
            return target
        return f"sm_{newest}" if newest // 10 == wanted // 10 else f"compute_{newest}"

    def compile(self, source: str, name: str, options: Sequence[str]) -> Cubin:
        flags = [each.encode() for each in options]
        program = call_nvrtc("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
        try:
            call_nvrtc("nvrtcAddNameExpression", program, name.encode())
            (code,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            log = fetch_output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if code != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise BuildError(f"{self.title} cannot compile {name} ({options[0]}):\n{log}")
            symbol = call_nvrtc("nvrtcGetLoweredName", program, name.encode())
            form = "PTX" if options[0].startswith("-arch=compute_") else "CUBIN"
            return Cubin(symbol, fetch_output(program, form), log)
        finally:
            call_nvrtc("nvrtcDestroyProgram", program)


# ======== potrf/runtime/nvrtc.py
# Compiling a kernel with NVRTC, which torch's CUDA wheels bring. It needs no toolkit.

MIN_CAPABILITY = (8, 0)


@functools.cache
def find_nvrtc() -> Nvrtc:
    """The NVRTC that torch has loaded, or else a wheel's, or else the one under CUDA_HOME."""
    try:
        return Nvrtc(str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path))
    except (pathfinder.DynamicLibNotFoundError, OSError):
        raise BuildError(
            "NVRTC was not found: install a CUDA build of torch, which brings it, or set CUDA_HOME"
        ) from None


def target_for(capability: tuple[int, int]) -> str:
    if capability < MIN_CAPABILITY:
        raise BuildError(
            f"this GPU has compute capability {capability[0]}.{capability[1]}: potrf needs 8.0 or "
            "later (A100, RTX 30 series or newer)"
        )
    is_portable = os.environ.get("POTRF_PORTABLE", "0") not in ("", "0")
    native = capability == (10, 0) or (capability == (9, 0) and not is_portable)
    return f"sm_{capability[0]}{capability[1]}{'a' * native}"


def options_for(target: str) -> list[str]:
    line_info = os.environ.get("POTRF_LINE_INFO", "0") not in ("", "0")
    # On Hopper, the portable path is a B200's: it has no wgmma, but warps can trade registers.
    arch = ["-arch=sm_90a", "-DPOTRF_PORTABLE"] if target == "sm_90" else [f"-arch={target}"]
    return [*arch, "-std=c++17", "-default-device", *["-lineinfo"] * line_info]


class Recipe:
    """All that a kernel's machine code depends on."""

    def __init__(self, kernel: Kernel, target: str, sources: Mapping[str, str]) -> None:
        self.name, self.target = kernel.name, target
        self.source = translation_unit(kernel, sources)
        # The compiler need not be there to be asked, so torch's CUDA version stands for its own.
        parts = str(torch.version.cuda), *options_for(target), self.name, self.source
        self.text = "\0".join(parts)

    def product(self, compile: Callable[[str, str, Sequence[str]], Cubin]) -> bytes:
        """What the cache keeps."""
        options = options_for(find_nvrtc().nearest_target(self.target))
        cubin = compile(self.source, self.name, options)
        return cubin.symbol + b"\0" + cubin.image


def build_cubin(kernel: Kernel, target: str, sources: Mapping[str, str]) -> Cubin:
    """The kernel's machine code, compiled now unless it is on disk."""
    recipe = Recipe(kernel, target, sources)
    product = build_once(kernel.name, recipe.text, lambda: recipe.product(find_nvrtc().compile))
    symbol, _, image = product.partition(b"\0")
    return Cubin(symbol, image)


# ======== potrf/factor/rules.py
# Choosing a config, from the problem's size and the card's architecture and sizes alone.

# An architecture with no overrides of its own takes those of one whose multiprocessors are alike.
ALIKE = {"sm_100": "sm_90", "sm_103": "sm_90"}
MAX_USEFUL_L2 = 50 << 20  # a larger cache comes with faster GEMMs, which make up for it
# A matrix's entries over L2's bytes, past which that precision's GEMMs beat wide tasks.
MAX_WIDE_OVER_L2 = {"highest": math.inf, "high": 25, "medium": 4}


def has_wgmma(card: Card) -> bool:
    return target_for(card.capability) == "sm_90a"


def per_block_rule(card: Card, batch: int, n: int) -> PerBlockConfig | None:
    """A multiprocessor takes up to six matrices at once, which share its 20 warps' registers."""
    each = ceil_div(batch, card.multiprocessors)
    for most in range(6 if n <= 80 else 5, 0, -1):
        count = ceil_div(each, ceil_div(each, most))  # as few as will make no more waves
        warps = MAX_PER_BLOCK_WARPS // count
        # Folding costs more than a third matrix gains.
        for config in PerBlockConfig(warps), PerBlockConfig(warps, folded=count <= 2):
            if config.fits(card, n) and card.blocks_that_fit(config.shared_bytes(n)) >= count:
                return config
    return None


def large_order_rule(card: Card, batch: int, n: int, precision: Precision) -> TileConfig | None:
    """For orders at which reading packed L takes longer than multiplying it."""
    tiles, highest = ceil_div(n, TILE), precision == "highest"
    over_l2 = n * n / min(card.l2_bytes, MAX_USEFUL_L2)
    # Wide tasks read a quarter less, but need enough work to hide their longer critical path.
    is_busy = tiles * load_of(card, batch, n) > (30 if highest else 36)
    if tiles >= 40 and is_busy and over_l2 < MAX_WIDE_OVER_L2[precision] and has_wgmma(card):
        return WideConfig()
    # GEMMs win once a matrix's live packed L has outgrown L2.
    if tiles > 16 and over_l2 > (10 if highest else 2.6):
        return PanelConfig(width=2048 if highest else 1024)
    return None


def tile_rule(card: Card, batch: int, n: int, highest: bool) -> TileConfig:
    tiles = ceil_div(n, TILE)
    # Whole matrices to a block spare all hand-offs, but the last of them may leave the card idle.
    resident = ResidentConfig()
    places = ceil_div(batch, card.multiprocessors) * card.multiprocessors
    if not highest and n % 4 == 0 and batch >= 0.85 * places and resident.fits(card, n):
        return resident
    # While the card has room, the critical path sets the time. After that, traffic does.
    if load_of(card, batch, n) <= (1.4 if tiles <= 16 else 0.9):
        return TileConfig(group_rows=256)
    return TileConfig()


def config_by_rule(card: Card, batch: int, n: int, precision: Precision) -> Config:
    if n <= MAX_SMALL_ORDER:
        # Frames of 24 and 48 pack more matrices into a warp, which only makes a small batch wait.
        is_few = n > 16 and batch <= 8 * card.multiprocessors
        return SmallConfig(32 * ceil_div(n, 32)) if is_few else SmallConfig.for_order(n)
    # A block to a matrix spares all hand-offs, but needs a batch that fills part of the card.
    highest = precision == "highest"
    always, if_full, part = (208, 368, 1 / 3) if highest else (160, 320, 1 / 2)
    is_full = batch >= part * card.multiprocessors
    if n <= (if_full if is_full else always) and (per_block := per_block_rule(card, batch, n)):
        return per_block
    return large_order_rule(card, batch, n, precision) or tile_rule(card, batch, n, highest)


def planned_order(n: int) -> int:
    """The largest order that the rules, the overrides and the launches treat as they do n.

    Its plan serves n too, unless that shifts the diagonal. So a program whose n changes at every
    step seldom plans anew. Past MAX_PER_BLOCK_ORDER, a rule's edge may move by less than a tile.
    """
    if n <= MAX_SMALL_ORDER:
        return n + -n % (4 if n <= REG_TILE else 8)
    return n + -n % (REG_TILE if n <= MAX_PER_BLOCK_ORDER else TILE) - (n % 4 > 0)


def shipped_overrides(card: Card) -> Sequence[Override]:
    return OVERRIDES.get(card.architecture, OVERRIDES.get(ALIKE.get(card.architecture, ""), ()))


def choose_config(
    card: Card,
    batch: int,
    n: int,
    precision: Precision,
    overrides: Sequence[Override] | None = None,
) -> Config:
    """The first override that covers the problem, or else what the rule gives."""
    highest = precision == "highest"
    for override in shipped_overrides(card) if overrides is None else overrides:
        if override.covers(card, batch, n, highest):
            return override.config
    return config_by_rule(card, batch, n, precision)


# ======== potrf/leaderboard/queues.py
# Where the caller's work goes, so that the submission's can follow it.
#
# The submission makes no queue, and switches to none. On the leaderboard the current queue is the
# default one, and so all work is there, as its rules demand. torch tells native extensions which
# queue is current through DLPack's exchange API, a public table of C functions.

DLPACK_MAJOR_VERSION = 1
DLPACK_CUDA = 2  # a DLDeviceType


class ExchangeApi(ctypes.Structure):
    """DLPack's DLPackExchangeAPI."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("earlier_version", ctypes.c_void_p),
        ("tensor_functions", ctypes.c_void_p * 4),
        ("get_current_queue", ctypes.PYFUNCTYPE(ctypes.c_int)),
    )


def find_queue_getter() -> Callable[..., int]:
    """It takes a device's type and index, and where to put the queue."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ExchangeApi), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    while table.contents.version[0] != DLPACK_MAJOR_VERSION:
        table = ctypes.cast(table.contents.earlier_version, ctypes.POINTER(ExchangeApi))
    getter: Callable[..., int] = table.contents.get_current_queue
    return getter


get_current_queue = find_queue_getter()


def queue_question(device: int) -> tuple[Callable[[], int], memoryview]:
    """A function, and the one word in which it leaves that card's current queue."""
    answer = ctypes.c_uint64()
    arguments = ctypes.c_int(DLPACK_CUDA), ctypes.c_int(device), ctypes.byref(answer)
    return functools.partial(get_current_queue, *arguments), memoryview(answer).cast("B").cast("Q")


def callers_queue(device: int) -> int:
    ask, answer = queue_question(device)
    ask()
    return answer[0]


def check_not_capturing(device: int) -> None:
    """torch's generator gives its offset only outside a capture, and asking does no harm."""
    try:
        with torch.cuda.device(device):
            torch.cuda.default_generators[device].get_offset()
    except RuntimeError as error:
        raise RuntimeError(
            "custom_kernel cannot be captured in a CUDA graph, as it keeps a workspace: "
            "capture potrf.cholesky_ex instead"
        ) from error


# ======== potrf/leaderboard/runner.py
# Running one plan again and again, with as little work on the host as can be.

# Where a step takes the call's two addresses, and what enqueues it on a queue.
BoundStep = tuple[memoryview | list[int], Callable[[int], None]]


class Runner:
    """A plan with a workspace of its own, in versions that calls take turns with.

    It serves one queue, and one thread at a time. After a call that is cut short it is of no use.
    """

    def __init__(
        self,
        versions: list[list[BoundStep]],
        workspace: Sequence[torch.Tensor] = (),
        gemm: PanelGemm | None = None,
    ) -> None:
        self.versions, self.workspace, self.gemm = versions, workspace, gemm
        self.nbytes = sum(each.nbytes for each in workspace)

    def run(self, source: int, target: int, queue: int = DEFAULT_QUEUE) -> None:
        """Enqueues the factoring of the matrices at address `source` into `target`.

        `queue` must be torch's current one, where the GEMMs go.
        """
        for operands, start in self.versions[0]:
            operands[0], operands[1] = source, target
            start(queue)
        self.versions.reverse()


def tile_runner(plan: TiledPlan) -> Runner:
    """Calls take turns with two sets of control words, and each zeroes the set that the next one
    uses."""
    layout, steps = plan.layout, plan.steps()
    with torch.inference_mode(False):  # or only calls in that mode could write there
        buffer = plan.new_buffer()
    controls = buffer.new_zeros((2, layout.estimates))
    first, second = (each.data_ptr() for each in controls)

    def bound(step: Launch | GemmStep, own: int, other: int) -> BoundStep:
        if isinstance(step, GemmStep):
            return [0, 0], lambda _: step(buffer)
        workspace = layout.at(buffer.data_ptr()).replace(control=layout.at(own).control)
        launch = step.replace(workspace=workspace)
        if step is not steps[0]:
            return words_of(launch.params.matrices), launch.start_early
        launch.params.next_control = Words(other, layout.control_words)
        return words_of(launch.params.matrices), launch.start

    turns = (first, second), (second, first)
    versions = [[bound(step, *turn) for step in steps] for turn in turns]
    return Runner(versions, (buffer, controls), plan.gemm if steps is plan.panel_steps else None)


def make_runner(plan: Plan) -> Runner:
    if isinstance(plan, OneBlockPlan):
        return Runner([[(words_of(plan.operands), plan.launch.start)]])
    return tile_runner(plan)


# ======== potrf/leaderboard/routes.py
# What the submission keeps between calls: plans and workspaces, and never results.
#
# The leaderboard's check between samples leaves the host's caches cold. Each of torch's functions
# then takes microseconds, while the GPU waits for the sample's first launch. So a call first tries
# the latest route, which takes one question about the input and one about the queue.

# The newest route is kept even if it alone is over the bytes.
MAX_ROUTES = 16
MAX_ROUTE_BYTES = 2 << 30


def alignment_of(data: torch.Tensor) -> int:
    """In bytes. A plan may rely on it."""
    return 1 if data.shape[2] % 4 else 16


class Route:
    """For aligned inputs of this one's type, dtype, card, shape and strides, on one queue."""

    def __init__(self, data: torch.Tensor, queue: int, runner: Runner) -> None:
        self.fits, self.alignment = form_test(data), alignment_of(data)
        self.ask, self.answer = queue_question(data.get_device())
        self.new_factor = allocator(data.device, data.shape, data.dtype)
        self.queue, self.runner, self.gemm = queue, runner, runner.gemm

    def serves_at_once(self, data: torch.Tensor) -> bool:
        """Any other queue than the default one might be in a capture."""
        self.ask()
        if self.answer[0] or self.queue or not self.fits(data):
            return False
        return not data.data_ptr() % self.alignment and (not self.gemm or self.gemm.can_run())


# Those that no call is using, the least recent first. A call takes its route out, and puts it back
# once it has enqueued every step. So no two threads share one, and none outlives an interrupt.
routes: list[Route] = []


def take(route: Route) -> bool:
    """False if another thread has been quicker."""
    with contextlib.suppress(ValueError):
        routes.remove(route)
        return True
    return False


def take_route(data: torch.Tensor, queue: int) -> Route | None:
    for route in routes[::-1]:
        if route.queue == queue and route.fits(data) and take(route):
            return route if not route.gemm or route.gemm.can_run() else None
    return None


def make_room(nbytes: int) -> None:
    """For one more route. torch hands a dropped workspace only to later work on its own queue."""
    for count, route in enumerate(routes[::-1], 2):
        nbytes += route.runner.nbytes
        if count > MAX_ROUTES or nbytes > MAX_ROUTE_BYTES:
            take(route)


# ======== potrf/leaderboard/seed.py
# The seed by which `custom_kernel` scrambles its roundings.

SEED_VARIABLE = "POTRF_SEED"


@functools.cache
def scrambling_seed() -> int:
    """POTRF_SEED, or else one drawn afresh for this process."""
    text = os.environ.get(SEED_VARIABLE, "")
    try:
        return int(text) % 2**32 if text.strip() else secrets.randbits(32)
    except ValueError:
        raise ValueError(f"{SEED_VARIABLE} must be a whole number, not {text!r}") from None


# ======== potrf/runtime/driver.py
# A real GPU, through the driver.
#
# cuda-bindings would convert a launch's arguments each time. It also starts by asking the driver
# for functions that it may lack, which compute-sanitizer reports as errors. So these use ctypes.

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # a CUfunction_attribute
DEFAULT_MAX_SHARED_BYTES = 48 << 10
# The CUlaunchAttribute of a programmatic dependent launch.
EARLY_START = (ctypes.c_uint64 * 9)(6, 1)
MIN_EARLY_START_DRIVER = 12030  # the first that can capture one
# By the driver's code. The BuildErrors are its ways to refuse an image: one that is invalid, is for
# another card, or is PTX that it cannot compile.
ERROR_KINDS: dict[int, type[RuntimeError]] = {
    2: torch.OutOfMemoryError,
    **dict.fromkeys((200, 209, 218, 221, 222, 223), BuildError),
}


class LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        *((f"{name}_{axis}", ctypes.c_uint) for name in ("grid", "block") for axis in "xyz"),
        ("shared_bytes", ctypes.c_uint),
        ("queue", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


QUEUE_WORD = LaunchConfig.queue.offset // 8


class OnePointer(ctypes.Structure):
    """A kernel's list of arguments."""

    _fields_ = (("address", ctypes.c_void_p),)


@functools.cache
def libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver_error(function: str, code: int) -> RuntimeError:
    text = ctypes.c_char_p()
    libcuda().cuGetErrorString(code, ctypes.byref(text))
    kind = ERROR_KINDS.get(code, RuntimeError)
    return kind(f"potrf: CUDA error {code} in {function}: {(text.value or b'unknown').decode()}")


def call_driver(function: str, *arguments: object) -> None:
    if code := getattr(libcuda(), function)(*arguments):
        raise driver_error(function, code)


def new_handle(function: str, *arguments: object) -> ctypes.c_void_p:
    """Calls one of the driver's functions whose first argument takes its result."""
    handle = ctypes.c_void_p()
    call_driver(function, ctypes.byref(handle), *arguments)
    return handle


def driver_cuda_version() -> int:
    """The newest CUDA that the driver runs, such as 12080 for 12.8. Zero if there is no driver."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        libcuda().cuDriverGetVersion(ctypes.byref(version))
    return version.value


def why_no_gpu() -> str:
    """For a torch that sees none."""
    major, rest = divmod(driver_cuda_version(), 1000)
    driver = f"NVIDIA's driver here runs CUDA {major}.{rest // 10}"
    if major and not torch.version.cuda:
        return f"{driver}, but torch {torch.__version__} has no CUDA: install a CUDA {major} build"
    if major and int(str(torch.version.cuda).partition(".")[0]) > major:
        return (
            f"{driver}, but torch {torch.__version__} needs CUDA {torch.version.cuda}: "
            f"install a CUDA {major} build of torch, or upgrade the driver"
        )
    return NO_GPU


def describe_gpu(index: int) -> Card:
    found = torch.cuda.get_device_properties(index)
    return Card(
        (found.major, found.minor),
        found.multi_processor_count,
        found.L2_cache_size,
        found.shared_memory_per_multiprocessor,
    )


class Gpu:
    """One card, in the context that torch uses, with the kernels that have been loaded there."""

    def __init__(self, index: int, sources: Mapping[str, str] = SOURCES) -> None:
        self.card = describe_gpu(index)
        self.memory = torch.device("cuda", index)
        self.target = target_for(self.card.capability)
        self.sources = sources
        self.loaded: dict[Kernel, ctypes.c_void_p] = {}
        self.roomy: set[int] = set()  # the functions that may ask for all of the shared memory
        self.loading = threading.RLock()
        ordinal = ctypes.c_int()
        call_driver("cuDeviceGet", ctypes.byref(ordinal), index)
        self.context = new_handle("cuDevicePrimaryCtxRetain", ordinal)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        call_driver("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            new_handle("cuCtxPopCurrent_v2")

    def load(self, kernel: Kernel) -> ctypes.c_void_p:
        if kernel not in self.loaded:
            cubin = build_cubin(kernel, self.target, self.sources)
            with self.loading, self.current():
                if kernel not in self.loaded:
                    module = new_handle("cuModuleLoadData", cubin.image)
                    self.loaded[kernel] = new_handle("cuModuleGetFunction", module, cubin.symbol)
        return self.loaded[kernel]

    def function(self, launch: Launch) -> ctypes.c_void_p:
        """The launch's kernel, loaded and allowed its shared memory."""
        function = self.loaded.get(launch.kernel) or self.load(launch.kernel)
        if launch.shared_bytes > DEFAULT_MAX_SHARED_BYTES and id(function) not in self.roomy:
            limit = MAX_DYNAMIC_SHARED_SIZE_BYTES, self.card.block_shared_bytes
            with self.current():
                call_driver("cuFuncSetAttribute", function, *limit)
            self.roomy.add(id(function))
        return function

    @functools.cached_property
    def may_start_early(self) -> bool:
        return self.card.capability >= (9, 0) and driver_cuda_version() >= MIN_EARLY_START_DRIVER

    def bind(self, launch: Launch, early: bool = False) -> Start:
        config = LaunchConfig(launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        if early and self.may_start_early:
            config.attributes, config.attribute_count = ctypes.addressof(EARLY_START), 1
        pointers = OnePointer(ctypes.addressof(launch.params))
        pointers.target = launch.params  # which keeps them alive
        arguments = ctypes.byref(config), self.function(launch), ctypes.byref(pointers), None
        enqueue = functools.partial(libcuda().cuLaunchKernelEx, *arguments)
        words = words_of(config)

        def start(queue: int, blocks: int = 0) -> None:
            words[QUEUE_WORD] = queue
            if blocks:
                config.grid_x = blocks
            # The driver refuses a kernel where another card is current or, in a new thread, none.
            if enqueue():
                with self.current():
                    call_driver("cuLaunchKernelEx", *arguments)

        return start


@functools.cache
def gpu_at(index: int) -> Gpu:
    return Gpu(index)


# ======== potrf/leaderboard/entry.py
# The leaderboard's entry point.

# The check allows a residual in proportion to n. From the fourth column of tiles on, one FP16
# product keeps it on dense matrices. With three, the guards have many of those redone.
MIN_HIGH_ORDER = 3 * TILE + 1

NARROW_FRAMES = [SmallConfig(frame) for frame in FRAME_LANES if frame <= 32]


def entry_policy(n: int) -> AttemptPolicy:
    precision: Precision = "high" if n >= MIN_HIGH_ORDER else "highest"
    return AttemptPolicy(precision, Attempt.ABANDONED, True, scrambling_seed())


def entry_layout(config: Config, n: int) -> Layout:
    """Tells the kernel how rows are aligned, if it is one that gains from knowing."""
    if config not in NARROW_FRAMES:
        return Layout.BY_ROWS
    return Layout.ROWS_UNALIGNED if n % 4 else Layout.ROWS_ALIGNED


def entry_plan(device: int, batch: int, n: int) -> Plan:
    gpu, policy = gpu_at(device), entry_policy(n)
    config = choose_config(gpu.card, batch, n, policy.precision)
    gemm = CUBLAS_GEMM if policy.base == Attempt.HIGH else None
    return make_plan(gpu, batch, n, policy, config, gemm, entry_layout(config, n))


def check_entry_input(data: torch.Tensor) -> None:
    if data.dim() != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"custom_kernel takes batch x n x n matrices, not {tuple(data.shape)}")
    if data.dtype != torch.float32 or not data.is_cuda:
        raise ValueError(f"custom_kernel takes float32 on a GPU, not {data.dtype} on {data.device}")


def find_route(data: torch.Tensor) -> Route:
    """The caller now has it to itself."""
    device = data.get_device()
    if queue := callers_queue(device):  # the default one cannot be captured
        check_not_capturing(device)
    if route := take_route(data, queue):
        return route
    plan = entry_plan(device, data.shape[0], data.shape[1])
    make_room(plan.layout.nbytes if isinstance(plan, TiledPlan) else 0)
    return Route(data, queue, make_runner(plan))


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN. From
    n = 385 the last bits differ from process to process, unless POTRF_SEED is set.

    The work goes where the caller's does: to torch's current queue, which on the leaderboard is the
    default one. Each queue has workspaces of its own. A call inside a graph capture raises.
    """
    try:
        route = routes.pop()
    except IndexError:
        route = None
    if route is None or not route.serves_at_once(data):
        routes.extend([route] if route else [])
        route = None  # so that find_route can free it
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
        # A negated view's memory does not hold its values.
        if data.data_ptr() % alignment_of(data) or not data.is_contiguous() or data.is_neg():
            data = data.clone(memory_format=torch.contiguous_format)
        route = find_route(data)
    factor = route.new_factor()
    route.runner.run(data.data_ptr(), factor.data_ptr(), route.queue)
    routes.append(route)
    return factor


def entry_kernels(hopper: bool = True) -> list[Kernel]:
    """Every kernel that `custom_kernel` may launch, the slowest to build first."""
    tiled = [tile_kernel("High", Feature.RESIDUAL_GUARDS)]
    tiled += [tile_kernel("High", Feature.RESIDUAL_GUARDS | Feature.WIDE_TASKS)] * hopper
    wide_frames = (each for each in map(SmallConfig, FRAME_LANES) if each not in NARROW_FRAMES)
    small = [ranked(each.kernel()) for each in wide_frames]
    for layout in (Layout.ROWS_ALIGNED, Layout.ROWS_UNALIGNED):
        small += [layout.of(ranked(each.kernel())) for each in NARROW_FRAMES]
    return [*tiled, resident_kernel(True), *map(ranked, PER_BLOCK_KERNELS), *small]


def build_all() -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if not torch.cuda.is_available():
            raise BuildError(why_no_gpu())
        gpu = gpu_at(torch.cuda.current_device())
        with ThreadPoolExecutor() as pool:
            list(pool.map(gpu.load, entry_kernels(has_wgmma(gpu.card))))
    except BuildError as error:
        raise SystemExit(f"potrf: {error}") from None


if __name__ == "__main__":
    build_all()
