#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
# potrf bundle, sha256 of what follows: 93e9f7cfdedc4632df64d25d24574065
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
import sys
import tempfile
import threading
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from cuda import pathfinder

# ======== potrf/cuda/

SOURCES = {}

SOURCES["arch/base.cuh"] = r"""#line 1 "potrf/cuda/arch/base.cuh"
// What all device code needs: integer types, a block's shared memory and a thread's index.
//
// This folder has every line of PTX, in wrappers named after their instructions. The emulator has a
// twin of each file.
#pragma once

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__
#define OFFSET_OF(type, field) __INTADDR__(&static_cast<type*>(nullptr)->field)

namespace potrf {

// NVRTC has no standard headers.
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
DEVICE int fresh_thread_index() {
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

SOURCES["arch/mma.cuh"] = r"""#line 1 "potrf/cuda/arch/mma.cuh"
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

SOURCES["arch/math.cuh"] = r"""#line 1 "potrf/cuda/arch/math.cuh"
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

SOURCES["core/scalars.cuh"] = r"""#line 1 "potrf/cuda/core/scalars.cuh"
// Constants and helpers for single numbers and short runs of them.
#pragma once

#include "arch/math.cuh"

#ifndef POTRF_REAL
#define POTRF_REAL float
#endif

namespace potrf {

// The scalar of the matrices that a kernel is compiled for. core/doubles.cuh has the twins of this
// file's functions.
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

SOURCES["core/reg_tile.cuh"] = r"""#line 1 "potrf/cuda/core/reg_tile.cuh"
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
struct Seat {
  int warp;
  Lane lane;

  // The shuffle shows the compiler that `warp` is the same in every lane.
  DEVICE static Seat own() {
    const int thread = fresh_thread_index();
    return {__shfl_sync(kAllLanes, thread / 32, 0), {thread % 32}};
  }

  DEVICE int thread() const { return 32 * warp + lane.index; }
  DEVICE int strip_top() const { return warp * kRegTile; }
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

SOURCES["core/fragment.cuh"] = r"""#line 1 "potrf/cuda/core/fragment.cuh"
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
// fragment for it. Pairs from two rows would make paired blocks spill.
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

  // The slot as a 16 x 16 FP32 matrix, in which a lane's two parts are its patch.
  DEVICE float* row(int r) { return reinterpret_cast<float*>(&part[r & 1][(r >> 1) * 4]); }
};

}  // namespace potrf
"""

SOURCES["core/product.cuh"] = r"""#line 1 "potrf/cuda/core/product.cuh"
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

SOURCES["core/scaling.cuh"] = r"""#line 1 "potrf/cuda/core/scaling.cuh"
// Scales, which fit a matrix to FP16 without changing its factor.
//
// Between loading and storing, row and column i of a matrix are multiplied by a scale taken from
// A's diagonal, which puts every row of L well inside FP16's range.
#pragma once

#include "core/product.cuh"

namespace potrf {

constexpr float kHighestRowNorm = 1 << Highest::kRowNormLog2;

// A hash, which lies in (0.5, 1].
DEVICE float dither(uint32_t index, uint32_t seed) {
  uint32_t hash = (index + 1) * 0x9e3779b1u ^ seed;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return 1.0f - (hash >> 9) * 0x1p-24f;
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

SOURCES["core/divisor.cuh"] = r"""#line 1 "potrf/cuda/core/divisor.cuh"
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

SOURCES["core/substitute.cuh"] = r"""#line 1 "potrf/cuda/core/substitute.cuh"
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

SOURCES["core/plain_tile.cuh"] = r"""#line 1 "potrf/cuda/core/plain_tile.cuh"
// A square tile in shared memory, and a warp's products and solves with it in plain FP32.
//
// Layout. The tile is a QuadMatrix of kSteps register tiles on a side. A warp holds a strip of 16
// rows in registers, which it takes 16 columns a step. Its patches are dealt to the lanes in an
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
  // tile's.
  template <bool kUpper>
  DEVICE void solve_step(RegTile& x, int j, const Divisor<float>* diagonal, PairedLane lane) const {
    substitute_in_any_range<kUpper>(x.at, lane, 4, diagonal + j * kRegTile,
                                    [&](int r, int c) { return quads(4 * j + r, 4 * j + c); });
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

  // Solves for the first `steps` register tiles of a strip, and calls store(tile, column) for each.
  template <bool kUpper, class Store>
  DEVICE void solve(const RegTile (&strip)[kSteps], int steps, const Divisor<float>* diagonal,
                    Summing summing, PairedLane lane, Store store) const {
    RegTile rest[kSteps];
#pragma unroll
    for (int k = 0; k < kSteps; ++k) rest[k] = strip[in_order<kUpper>(k, kSteps)];
#pragma unroll 1
    for (int done = 0; done < kSteps; ++done) {
      const int j = in_order<kUpper>(done, kSteps);
      if (kUpper && j >= steps) {
#pragma unroll
        for (int k = 1; k < kSteps; ++k) rest[k - 1] = rest[k];
        continue;
      }
      solve_step<kUpper>(rest[0], j, diagonal, lane);
      store(rest[0], j * kRegTile);
      const int later = kUpper ? j : steps - 1 - j;
      if (later == 0) return;
      eliminate<kUpper>(rest, j, later, summing, lane);
    }
  }
};

}  // namespace potrf
"""

SOURCES["factor/attempt.cuh"] = r"""#line 1 "potrf/cuda/factor/attempt.cuh"
// What every kernel that factors is given: its matrices, and the attempts that it may make.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// A matrix that faults in one attempt is factored again in the next.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard doubts the result
  kHighest,    // three FP16 products; faults on a pivot that is not clear of zero
  kPlain,      // FP32 arithmetic alone; faults on a pivot that is not positive
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// How a caller treats a matrix that is nearly singular.
struct Margins {
  float min_pivot;  // for kHighest, which scales each diagonal entry to between 2^22 and 2^24
  float shift;      // the part of itself that kPlain adds to each diagonal entry
};

// A kernel compiled with this macro is the leaderboard's: kHigh keeps the rules of
// tiled/guards.cuh.
#ifndef POTRF_GUARDS
#define POTRF_GUARDS false
#endif
constexpr bool kGuardsResidual = POTRF_GUARDS;

// The leaderboard takes any positive pivot and wants only a small residual, which FP16's underflow
// cannot spoil. Any other caller needs underflow.cuh.
DEVICE bool guards_underflow(Margins margins) {
  return !kGuardsResidual && margins.min_pivot > 0.0f;
}

// A kernel compiled with this macro takes the shift as a jitter: every attempt factors A + shift I.
#ifndef POTRF_JITTERS
#define POTRF_JITTERS false
#endif
constexpr bool kJitters = POTRF_JITTERS;

// A diagonal entry of A as kHighest takes it, and as kPlain does.
DEVICE Real jittered(Real entry, Real shift) { return kJitters ? entry + shift : entry; }
DEVICE Real shifted(Real entry, Real shift) {
  return kJitters ? entry + shift : fma(shift, entry, entry);
}

// The same for a register tile on the diagonal.
DEVICE void jitter_diagonal(RegTile& tile, Real shift, Lane lane) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    if (lane.row() + e / 4 == lane.column() + e % 4) tile.at[e / 4][e % 4] += shift;
}

// A kernel is compiled for one layout of its input and one of its output.
#ifndef POTRF_LAYOUT
#define POTRF_LAYOUT 0
#endif
constexpr bool kInputByColumns = POTRF_LAYOUT & 1;
constexpr bool kOutputByColumns = POTRF_LAYOUT & 2;
// Only the tile kernel takes this, and only with an output by columns; see tiled/history.cuh.
constexpr bool kOutputHoldsHistory = POTRF_LAYOUT & 4;
// The caller's word, if it gives one, spares a kernel the code for the other case.
constexpr bool kRowsAreAligned = POTRF_LAYOUT & 8, kRowsAreUnaligned = POTRF_LAYOUT & 16;

// The order of the square in which a factor is stored.
DEVICE int stored_order(int n) { return kOutputHoldsHistory ? (n + 3) / 4 * 4 : n; }

// Matrices of order n, one after another. Only the lower triangles of the input are used.
struct Operands {
  const Real* input;
  Real* output;

  DEVICE Operands matrix(int64_t index, int n) const {
    return {input + index * n * n, output + index * stored_order(n) * stored_order(n)};
  }

  // Entry (r, c) of the first matrix, and of its factor.
  DEVICE const Real& a(int r, int c, int64_t n) const {
    return kInputByColumns ? input[c * n + r] : input[r * n + c];
  }
  DEVICE Real& l(int r, int c, int64_t n) const {
    return kOutputByColumns ? output[c * int64_t(stored_order(n)) + r] : output[r * n + c];
  }
};

// Whether every row, as it is stored, starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  if (kRowsAreAligned || kRowsAreUnaligned) return kRowsAreAligned;
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | n * sizeof(Real)) % 16 == 0;
}

}  // namespace potrf
"""

SOURCES["factor/plain.cuh"] = r"""#line 1 "potrf/cuda/factor/plain.cuh"
// The attempt in plain FP32, which has FP32's range, and the last word on whether a matrix is
// definite. This is the solo kernel's; tiled/plain_task.cuh has the tile kernel's.
//
// Roots and quotients are exact where they can be. In a matrix that may be singular, each entry
// takes its products off in turn, in the order of their columns. So a factor that FP32 can hold is
// found exactly, and rounding errors shrink as the entries do. Any other sums them in blocks.
//
// Layout. The work is done in place in the output, whose zeros an earlier attempt has written. A
// warp takes one square of 32 x 32 entries at a time. It needs no shared memory.
//
// Waiting. A whole block makes each call, and meets at its barriers.
#pragma once

#include "core/plain_tile.cuh"
#include "factor/attempt.cuh"

namespace potrf {

constexpr int kSquare = 32;

struct PlainMatrix {
  Operands matrix;
  int n;
  float shift;
  Summing summing;
  int warp, warps;

  DEVICE static int own_lane() { return fresh_thread_index() % 32; }

  // Calls body(entry, r, c) for this lane's part of a square's lower triangle. Lane 4 g + q holds
  // rows g, g + 8, ... of columns q, q + 4, ...
  template <class Body>
  DEVICE void for_entries(float (&part)[4][8], int top, int left, Body body) const {
    const int lane = own_lane();
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int r = top + lane / 4 + e / 8 * 8, c = left + lane % 4 + e % 8 * 4;
      if (c <= r && r < n) body(part[e / 8][e % 8], r, c);
    }
  }

  // Subtracts the products of L's columns [first, end). If `first` is zero, it starts from A.
  DEVICE void subtract_in_square(int top, int left, int first, int end) const {
    const int g = own_lane() / 4, q = own_lane() % 4;
    float rest[4][8] = {};
    if (first == 0)
      for_entries(rest, top, left, [&](float& entry, int r, int c) {
        entry = r == c ? shifted(matrix.a(r, c, n), shift) : matrix.a(r, c, n);
      });
#pragma unroll 1
    for (int k = first + q; k < end; k += 4) {
      float rows[4], columns[4];
#pragma unroll
      for (int h = 0; h < 4; ++h) {
        rows[h] = matrix.l(min(top + g + 8 * h, n - 1), k, n);
        columns[h] = matrix.l(min(left + g + 8 * h, n - 1), k, n);
      }
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        float x[4];
#pragma unroll
        for (int h = 0; h < 4; ++h) x[h] = __shfl_sync(kAllLanes, rows[h], turn, 4);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float y = __shfl_sync(kAllLanes, columns[i / 2], i % 2 * 16 + 4 * q + turn);
#pragma unroll
          for (int h = 0; h < 4; ++h) rest[h][i] = fmaf(-x[h], y, rest[h][i]);
        }
      }
    }
    if (first > 0)
      for_entries(rest, top, left, [&](float& entry, int r, int c) { entry += matrix.l(r, c, n); });
    for_entries(rest, top, left, [&](float entry, int r, int c) { matrix.l(r, c, n) = entry; });
  }

  // Factors a square on the diagonal, or solves one against the square that is. A lane holds a row,
  // and shifts it left at each step.
  DEVICE void finish_square(int top, int left) const {
    const int lane = own_lane(), r = top + lane;
    float rest[kSquare];
#pragma unroll
    for (int j = 0; j < kSquare; ++j)
      rest[j] = left + j <= r && r < n ? matrix.l(r, left + j, n) : 0.0f;
#pragma unroll 1
    for (int k = 0; k < min(kSquare, n - left); ++k) {
      float y = top == left ? rest[0] : matrix.l(left + lane, left + k, n);
      const float pivot = __shfl_sync(kAllLanes, y, k);  // or, below the diagonal, its root
      const auto root =
          top == left ? Root<float>::of(pivot) : Root<float>{pivot, rcp_approx(pivot)};
      const float x = root.divide(rest[0]);
      if (top == left) y = x;
      if (left + k <= r && r < n) matrix.l(r, left + k, n) = x;
#pragma unroll
      for (int j = 1; j < kSquare; ++j)
        rest[j - 1] = fmaf(-x, __shfl_sync(kAllLanes, y, k + j), rest[j]);
    }
  }

  // Subtracts all columns left of a column of squares from it.
  DEVICE void subtract(int left) const {
    const int block = summing == Summing::kInTurn ? n : kSquare;
#pragma unroll 1
    for (int top = left + warp * kSquare; top < n; top += warps * kSquare)
#pragma unroll 1
      for (int first = 0; first == 0 || first < left; first += block)
        subtract_in_square(top, left, first, min(first + block, left));
    __syncthreads();
  }

  // Returns the order of the first leading minor that is not positive definite, or zero.
  DEVICE int factor() const {
#pragma unroll 1
    for (int left = 0; left < n; left += kSquare) {
      subtract(left);
      // The square on the diagonal goes first, and alone.
#pragma unroll 1
      for (int top = left; top < n;) {
        const int end = top == left ? top + kSquare : min(n, top + warps * kSquare);
        if (top + warp * kSquare < end) finish_square(top + warp * kSquare, left);
        __syncthreads();
        top = end;
      }
      const int r = left + own_lane();
      const uint32_t faults = __ballot_sync(kAllLanes, r < n && !(matrix.l(r, r, n) > 0.0f));
      if (faults) return left + __ffs(faults);
    }
    return 0;
  }
};

}  // namespace potrf
"""

SOURCES["factor/probe.cuh"] = r"""#line 1 "potrf/cuda/factor/probe.cuh"
// Whether a matrix that has factored is singular to working precision, though no pivot was tiny.
//
// A pivot's relative error is about eps times the squared norm of its row of L's inverse, when L's
// rows have norm 1. That can be huge while every pivot is fair. So a block solves L y = b for a few
// random b, and looks at the size of each row of y.
//
// Layout. Shared memory has a row's entries of every b side by side, and they turn into y's. One
// warp substitutes against a square on the diagonal, and then all take the squares under it.
//
// Waiting. The whole block meets before and after each substitution.
#pragma once

#include "core/scaling.cuh"
#include "factor/plain.cuh"

namespace potrf {

constexpr int kMaxProbedOrder = 4096;
constexpr int kProbes = 4;
// For a row's root mean square. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxProbe = 400.0f;

// Whether L's first register tile, as `highest` scales it, is FP16 numbers but for rounding errors,
// and not nearly diagonal. Then kPlain may make no error at all, and is worth a probe at any order.
DEVICE bool starts_exact(const RegTile& corner, Lane lane) {
  const RegTile errors = corner - rounded(corner);
  bool is_inexact = false, is_linked = false;
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int h = e / 4, i = e % 4;
    is_inexact |= !(fabsf(errors.at[h][i]) <= kHighestRowNorm * 0x1p-16f);
    is_linked |=
        lane.row() + h > lane.column() + i && fabsf(corner.at[h][i]) >= kHighestRowNorm / 64;
  }
  return !__any_sync(kAllLanes, is_inexact) && __any_sync(kAllLanes, is_linked);
}

struct Probe {
  static constexpr int kRowBytes = kProbes * sizeof(float);

  Operands matrix;
  int n;
  float shift;
  int warp, warps;
  Lane lane;

  DEVICE static float* row(int r) {
    return reinterpret_cast<float*>(shared_memory()) + kProbes * r;
  }

  // Entries have a variance of 1, times their row's squared norm.
  DEVICE void draw() const {
#pragma unroll 1
    for (int top = kSquare * warp; top < n; top += kSquare * warps) {
      const int r = top + lane.index, real = min(r, n - 1);
      const float scale =
          sqrtf(48.0f) * rcp_approx(rsqrtf(jittered(matrix.a(real, real, n), shift)));
#pragma unroll
      for (int p = 0; p < kProbes; ++p) row(r)[p] = (dither(kProbes * r + p, 0) - 0.75f) * scale;
    }
  }

  // A lane takes a row. Returns whether that is too large.
  DEVICE bool substitute(int left) const {
    const int r = min(left + lane.index, n - 1);
    const float reciprocal = rcp_approx(matrix.l(r, r, n));
    float y[kProbes], multipliers[kSquare], squares = 0.0f;
#pragma unroll
    for (int k = 0; k < kSquare; ++k)
      multipliers[k] = left + k < r ? matrix.l(r, left + k, n) * reciprocal : 0.0f;
#pragma unroll
    for (int p = 0; p < kProbes; ++p) y[p] = row(r)[p] * reciprocal;
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kSquare; ++k)
#pragma unroll
      for (float& entry : y) entry = fmaf(-multipliers[k], __shfl_sync(kAllLanes, entry, k), entry);
#pragma unroll
    for (int p = 0; p < kProbes; ++p) {
      if (left + lane.index < n) row(r)[p] = y[p];
      squares = fmaf(y[p], y[p], squares);
    }
    return !(squares <= kProbes * kMaxProbe * kMaxProbe);
  }

  // So many lanes share a row that their loads lie side by side.
  DEVICE void subtract(int top, int left) const {
    constexpr int kLanes = kOutputByColumns ? 1 : 8;
#pragma unroll
    for (int pass = 0; pass < kLanes; ++pass) {
      const int r = top + pass * (32 / kLanes) + lane.index / kLanes;
      float sums[kProbes] = {};
#pragma unroll
      for (int k = 0; k < kSquare; k += kLanes) {
        const int c = left + k + lane.index % kLanes;
        const float entry = matrix.l(min(r, n - 1), c, n);
#pragma unroll
        for (int p = 0; p < kProbes; ++p) sums[p] = fmaf(entry, row(c)[p], sums[p]);
      }
#pragma unroll
      for (int p = 0; p < kProbes; ++p) {
        const float sum = sum_across(sums[p], lane, 1, kLanes);
        if (r < n && lane.index % kLanes == 0) row(r)[p] -= sum;
      }
    }
  }

  // It overwrites the first kRowBytes n bytes of shared memory.
  DEVICE bool grows() const {
    __syncthreads();
    draw();
#pragma unroll 1
    for (int left = 0; left < n; left += kSquare) {
      __syncthreads();
      // The vote shows the compiler that all lanes agree.
      if (__any_sync(kAllLanes, __syncthreads_or(warp == 0 && substitute(left)))) return true;
#pragma unroll 1
      for (int top = left + (warp + 1) * kSquare; top < n; top += warps * kSquare)
        subtract(top, left);
    }
    return false;
  }
};

}  // namespace potrf
"""

SOURCES["core/newton.cuh"] = r"""#line 1 "potrf/cuda/core/newton.cuh"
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

// What all of a warp's iterations have in common.
struct Newton {
  // The first W: a diagonal, in numbers that FP16 holds. A tile may take a small update after it.
  struct Guess {
    float rows[2];
    RegTile scales;  // of each entry: its row's times its column's

    // The iteration will refuse a tile that is not whole.
    DEVICE Guess(const RegTile& tile, bool is_whole, Lane lane) {
      const int g = lane.index / 4, q = lane.index % 4;
      const uint32_t own = cvt_f16x2(rsqrt_approx(g % 2 ? tile.at[0][2] : tile.at[0][0]),
                                     rsqrt_approx(g % 2 ? tile.at[1][3] : tile.at[1][1]));
      const auto fill = [&](float* pair, int from) {
        const float2 both = cvt_f32x2(__shfl_sync(kAllLanes, is_whole ? own : 0, from));
        pair[0] = both.x, pair[1] = both.y;
      };
      float columns[4];
      fill(rows, 4 * g + g / 2), fill(columns, 9 * q), fill(columns + 2, 9 * q + 4);
#pragma unroll
      for (int k = 0; k < 8; ++k) scales.at[k / 4][k % 4] = made_now(rows[k / 4] * columns[k % 4]);
    }
  };

  float minus_one[2];      // -I, in the first row's columns 0 and 2. The second has it in 1 and 3
  HalfTile to_g, to_rest;  // E times these is G, and E + G
  uint32_t tolerance;

  Newton() = default;

  DEVICE Newton(Lane lane, float tolerated) : tolerance(pinned(headroom(tolerated))) {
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

  // Whether it has found the inverse, which is then the last W that it has offered. An offer comes
  // before its test, and so hides that. It reads both of the tile's triangles.
  template <class Offer>
  DEVICE bool invert(const RegTile& tile, const Guess& guess, Offer offer) const {
    RegTile w = diagonal(guess.rows[0], guess.rows[1]);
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
        offer(w);
        if (!__any_sync(kAllLanes, overflows(e.squares(), tolerance) | is_hopeless)) return true;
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

SOURCES["arch/cp_async.cuh"] = r"""#line 1 "potrf/cuda/arch/cp_async.cuh"
// Asynchronous copies from global to shared memory.
#pragma once

#include "arch/base.cuh"

namespace potrf {

DEVICE void cp_async_16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

DEVICE void cp_async_16_if(bool wanted, void* to, const void* from) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16;}" ::"r"(
          int(wanted)),
      "r"(shared_address(to)), "l"(from)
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

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace potrf
"""

SOURCES["arch/global.cuh"] = r"""#line 1 "potrf/cuda/arch/global.cuh"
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

SOURCES["core/transposed.cuh"] = r"""#line 1 "potrf/cuda/core/transposed.cuh"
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

SOURCES["factor/tiled/strip.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/strip.cuh"
// Tiles of 128 x 128 numbers, spread over a block.
//
// Layout. A tile is cut into strips of 16 rows, and warp w holds strip w. A strip is a row of
// register tiles, one for each step of 16 columns.
#pragma once

#include "core/product.cuh"

namespace potrf {

constexpr int kTile = 128;
constexpr int kSteps = kTile / kRegTile;
constexpr int kStrips = kTile / kRegTile;

constexpr int kWarps = kStrips;
constexpr int kThreads = 32 * kWarps;

constexpr int kLineBytes = 128;  // of L2

using Strip = RegTile[kSteps];

// The finished register tiles of a tile in shared memory, by 16-column step and then by strip.
using SlotTable = Slot[kSteps][kStrips];

// The same memory as 128-wide rows of FP32 numbers: those of one strip.
DEVICE float* staging_rows(SlotTable& table, int strip) {
  return reinterpret_cast<float*>(table) + strip * kRegTile * kTile;
}

// Takes a step's solved register tile out of those to its right, up to `end`, and shifts them left.
// The step's own is thus always strip[0], and one short loop serves all steps.
template <int kParts>
DEVICE void eliminate_step(Strip& strip, const SplitFragment<kParts>& solved, int step, int end,
                           const SlotTable& table, Lane lane) {
  const NegatedA<kParts> left(solved);
  const Slot* below = reinterpret_cast<const Slot*>(table) + step * (kStrips + 1);
  for_reg_tiles<1, kSteps>(end - step, [&](int b) {
    strip[b - 1] = subtract_product(strip[b], left, below[b].template read<kParts>(lane));
  });
}

}  // namespace potrf
"""

SOURCES["factor/tiled/io.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/io.cuh"
// A tile's way in from A, and the scales that it is given there.
#pragma once

#include "arch/cp_async.cuh"
#include "arch/global.cuh"
#include "core/scaling.cuh"
#include "core/transposed.cuh"
#include "factor/attempt.cuh"
#include "factor/tiled/strip.cuh"

namespace potrf {

struct Scales {
  union {
    float column[kTile];    // for a tile under the diagonal, until it is scaled
    float diagonal[kTile];  // for one on it: its diagonal entries, scaled
  };
  float row[kTile];
};

struct TaskPlace {
  int matrix, row, column;
};

// Asks L2 for one of a tile's 128 rows, as it is stored.
DEVICE void prefetch_line(Operands operands, int n, TaskPlace place, int line) {
  const int row = (kInputByColumns ? place.column : place.row) * kTile + line;
  const int left = (kInputByColumns ? place.row : place.column) * kTile;
  const float* from = operands.input + (int64_t(place.matrix) * n + row) * n;
#pragma unroll
  for (int c = left; c < left + kTile; c += 32)
    if (kInputByColumns ? c < n && row < min(n, c + 32) : row < n && c <= row)
      prefetch_l2(from + c);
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
      : input(operands.matrix(matrix, n).input),
        output(operands.matrix(matrix, n).output),
        n(n),
        top(row * kTile),
        left(column * kTile),
        aligned(rows_are_aligned(operands, n)),
        thread(fresh_thread_index()),
        warp(__shfl_sync(kAllLanes, thread / 32, 0)),
        lane{thread % 32} {}

  DEVICE TileView to_the_right() const {
    TileView next = *this;
    next.left += kTile;
    return next;
  }

  DEVICE int live_strips() const { return min(kStrips, (n - top + kRegTile - 1) / kRegTile); }
  DEVICE int local_row() const { return warp * kRegTile + lane.row(); }
  DEVICE int row() const { return top + local_row(); }
  DEVICE int column() const { return left + lane.column(); }

  // The diagonal entry that this thread turns into a scale: a row's, or else a column's.
  DEVICE int scaled_index() const { return thread < kTile ? top + thread : left + thread - kTile; }

  DEVICE float load_diagonal() const {
    return scaled_index() < n ? input[scaled_index() * (n + int64_t(1))] : 1.0f;
  }

  template <class Precision>
  DEVICE void fill_scales(Scales& scales, float diagonal, uint32_t seed) const {
    const float scale = row_scale<Precision>(diagonal, scaled_index(), seed);
    if (thread < kTile)
      scales.row[thread] = scale;
    else
      scales.column[thread - kTile] = top == left ? diagonal * scale * scale : scale;
  }

  // Places above the diagonal or past n get junk, which never reaches a real entry. Rows that are
  // not aligned come in through `staging`, which is free again after the block's next barrier.
  DEVICE void load(Strip& strip, SlotTable& staging) const {
    if (kInputByColumns) return load_transposed(strip);
    aligned ? load_aligned(strip) : load_staged(strip, staging_rows(staging, warp));
  }

  // The same, with no wait and no shared memory. Rows that are not aligned are slow.
  DEVICE void load_unstaged(Strip& strip) const {
    if (kInputByColumns) return load_transposed(strip);
    if (aligned) return load_aligned(strip);
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e) {
      const int r = row() + e / 4 % 2, c = column() + e / 8 * kRegTile + e % 4;
      strip[e / 8].at[e / 4 % 2][e % 4] = r < n && c <= r ? input[int64_t(r) * n + c] : 0.0f;
    }
  }

  DEVICE void load_aligned(Strip& strip) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float* from = input + int64_t(row() + h) * n + column();
      const int room = row() + h < n ? row() + h + 1 - column() : 0;
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        unpack(strip[b].at[h], ld_cs_if(b * kRegTile < room, from + b * kRegTile));
    }
  }

  DEVICE void load_transposed(Strip& strip) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b)
      strip[b] = load_by_columns(input, n, top + warp * kRegTile, left + b * kRegTile, lane);
  }

  DEVICE void load_staged(Strip& strip, float* rows) const {
    const int first = top + warp * kRegTile;
    const float* from = input + int64_t(first) * n + left + lane.index;
#pragma unroll 1
    for (int r = 0; r < min(kRegTile, n - first); ++r, from += n)
#pragma unroll
      for (int c = 0; c < kTile; c += 32)
        if (left + c + lane.index <= first + r)
          cp_async_once(rows + r * kTile + c + lane.index, from + c);
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      read_four(strip[i / 2].at[i % 2],
                rows + (lane.row() + i % 2) * kTile + i / 2 * kRegTile + lane.column());
  }

  // A branch on `b` would become an index, and put the strip in local memory.
  DEVICE void jitter(Strip& strip, float shift) const {
#pragma unroll
    for (int b = 0; b < kSteps; ++b) jitter_diagonal(strip[b], b == warp ? shift : 0.0f, lane);
  }

  DEVICE void apply_scales(Strip& strip, const Scales& scales) const {
    const float rows[2] = {scales.row[local_row()], scales.row[local_row() + 1]};
    const float* across = top == left ? scales.row : scales.column;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      float columns[4];
      read_four(columns, across + b * kRegTile + lane.column());
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& entry = strip[b].at[i / 4][i % 4];
        entry = entry * rows[i / 4] * columns[i % 4];
      }
    }
  }

  // Clears what lies above the diagonal: the mirror of this tile, or the rest of a diagonal one.
  DEVICE void clear_mirror() const {
    if (kOutputHoldsHistory) return;
    kOutputByColumns ? fill(top, left, 0.0f) : fill(left, top, 0.0f);
  }

  // The mirror tiles that share a diagonal tile's rows, as they are stored.
  DEVICE void clear_mirrors_beside(bool wanted) const {
    if (kOutputHoldsHistory) return;
    const int end = kOutputByColumns ? left : n;
#pragma unroll 1
    for (int first = kOutputByColumns ? 0 : left + kTile; wanted && first < end; first += kTile)
      fill(top, first, 0.0f);
  }

  DEVICE void clear_above_diagonal() const {
    kOutputByColumns ? fill(top, left, 0.0f, 0, warp * kRegTile)
                     : fill(top, left, 0.0f, (warp + 1) * kRegTile);
  }

  // Fills columns [skip, end) of this warp's 16 rows of a tile, all as they are stored.
  DEVICE void fill(int first_row, int first_column, float value, int skip = 0,
                   int end = kTile) const {
    const int n = stored_order(this->n), rows = min(kRegTile, n - first_row - warp * kRegTile);
    end = min(end, n - first_column);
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

}  // namespace potrf
"""

SOURCES["factor/tiled/guards.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/guards.cuh"
// The guards of `high` for a call that must keep the residual under 20 n eps ||A||.
//
// `high` rounds each solved register tile X to FP16, and the rounded tile is both what it subtracts
// and what it stores. So a rounding error E spoils one register tile of the residual, and no other:
// that is E D^T, where D is the register tile of L on the diagonal above X.
//
// The guards measure E. Call the largest absolute row or column sum of D its norm. The *allowance*
// of a column of tiles is kMaxResidual eps ||A|| over the largest such norm in it. If the mean of
// |E| is within the allowance along each row of a strip, and down each column of a register tile,
// then no column of the residual sums to more than kMaxResidual n eps ||A||.
//
// Newton's iteration spoils the register tile on the diagonal, and no other. That part of the
// residual is worked out, and held to kMaxUnsettled n eps ||A||.
#pragma once

#include "core/newton.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

// The rest of the 20 is for FP32's own errors.
constexpr float kMaxResidual = 17.5f, kMaxUnsettled = 0.5f;

// The reasons to redo a matrix.
enum Doubts : uint32_t {
  kSmallPivot = 1,
  kLargeInverse = 2,
  kRowErrors = 4,
  kColumnErrors = 8,
  kUnsettled = 16,
  kExactStart = 32,  // at `highest`; on its own it only calls for the probe
  kLargeEntry = 64,
  kUnderflow = 128  // at `highest`, in some part; the whole matrix may still be sound
};

// A lower bound on ||A||: each warp adds up the end of one of the last rows.
struct NormSample {
  static constexpr int kLength = 512;

  float entries[kLength / 32];

  DEVICE NormSample(const TileView& view, bool wanted) {
    const int row = view.n - 1 - view.warp, last = row - view.lane.index;
    const Operands matrix{view.input, nullptr};
#pragma unroll
    for (int i = 0; i < kLength / 32; ++i)
      entries[i] = wanted && 32 * i <= last ? matrix.a(row, last - 32 * i, view.n) : 0.0f;
  }

  DEVICE float sum(Lane lane) const {
    float sum = 0.0f;
#pragma unroll
    for (const float entry : entries) sum += fabsf(entry);
    return fminf(sum_across(sum, lane, 1, 32), kMaxFloat);
  }
};

// Absolute sums over some register tiles of a strip, with the rows' scales undone.
struct StripSums {
  Lane lane;
  bool is_real[2];  // a row past n may hold anything
  float unscale[2];
  float rows[2] = {};
  float column = 0.0f;  // the largest that this lane has seen, of one register tile's column

  DEVICE StripSums(const TileView& view, const Scales& scales) : lane(view.lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      is_real[h] = view.row() + h < view.n;
      unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
    }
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
      if (is_real[h]) columns[i] = fmaf(fabsf(x.at[h][i]), unscale[h], columns[i]);
    }
    const float half = share(share(columns[0], columns[1], 4), share(columns[2], columns[3], 4), 8);
    column = fmaxf(column, sum_across(half, lane, 16, 32));
  }

  DEVICE float row(int h) const {
    const float sum = sum_across(rows[h], lane, 1, 4);
    return is_real[h] ? sum * unscale[h] : 0.0f;
  }

  // The larger of this lane's two.
  DEVICE float row() const { return fmaxf(row(0), row(1)); }

  // The largest sum in the whole warp.
  DEVICE float norm() const {
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(row(), column))));
  }
};

// Sums of rounding errors: along a row of so many register tiles, and down a column of one.
struct Errors {
  float row, column;
  int reg_tiles;

  DEVICE uint32_t doubts(float allowance) const {
    return (row <= allowance * (kRegTile * reg_tiles) ? 0 : kRowErrors) |
           (column <= allowance * kRegTile ? 0 : kColumnErrors);
  }
};

// Rounds a solved strip as the history has it.
DEVICE Errors round_strip(Strip& solved, const TileView& view, const Scales& scales) {
  StripSums errors(view, scales);
#pragma unroll
  for (RegTile& x : solved) errors.add(x - rounded(x)), x = rounded(x);
  return {errors.row(), errors.column, kSteps};
}

// The tolerance at which Newton's iteration should stay within its limit, in this lane's rows.
// `norm` is a lower bound on ||A||.
DEVICE float newton_tolerance(float norm, const TileView& view, const Scales& scales) {
  const float scale = scales.row[view.local_row()];
  const float room =
      fmaxf(1.0f, norm * scale * scale * rcp_approx(scales.diagonal[view.local_row()]));
  return fminf(room * view.n * (kMaxUnsettled * 0x1p-23f / 8), kMaxNewtonTolerance);
}

// What one warp of a diagonal task finds. Only `high` needs more than the doubts.
struct Findings {
  uint32_t doubts = 0;         // this lane's
  RegTile corner{};            // the register tile of L on the diagonal
  RegTile unsettled{};         // the residual there, if Newton's iteration made it
  float column_errors = 0.0f;  // the largest sum in the register tiles under it

  // For one of those, whose rows are in this view. Their sums go to the half of `slot` that no
  // update reads.
  DEVICE void note_errors(const RegTile& errors, const TileView& view, const Scales& scales,
                          Slot& slot) {
    StripSums sums(view, scales);
    sums.add(errors);
    column_errors = fmaxf(column_errors, sums.column);
    reinterpret_cast<float2&>(slot.part[1][view.lane.index]) = {sums.row(0), sums.row(1)};
  }

  // Once the block has met. `slots` are those of this warp's strip.
  DEVICE Errors errors(const TileView& view, const Slot* slots) const {
    float2 rows{};
#pragma unroll
    for (int step = 0; step + 1 < kSteps; ++step) {
      if (step >= view.warp || view.warp >= view.live_strips()) continue;
      const float2 sums = reinterpret_cast<const float2&>(slots[step].part[1][view.lane.index]);
      rows.x += sums.x, rows.y += sums.y;
    }
    return {fmaxf(rows.x, rows.y), column_errors, view.warp};
  }

  // Whether the unsettled part is over its limit. Each diagonal entry is a lower bound on ||A||
  // too.
  DEVICE bool is_unsettled(float norm, const TileView& view, const Scales& scales) const {
    float columns[4];
    read_four(columns, &scales.row[view.warp * kRegTile + view.lane.column()]);
    bool is_over = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum = fmaf(fabsf(unsettled.at[h][i]), rcp_approx(columns[i]), sum);
      const float unscale = rcp_approx(scales.row[view.local_row() + h]);
      const float own = scales.diagonal[view.local_row() + h] * unscale * unscale;
      is_over |= sum_across(sum, view.lane, 1, 4) * unscale >
                 fmaxf(norm, own) * (view.n * kMaxUnsettled * 0x1p-23f);
    }
    return is_over;
  }
};

// What the warps of a diagonal task pool.
struct Norms {
  float of_input[kWarps];
  float of_pivots[kWarps];

  // Returns this warp's bound.
  DEVICE float note_input(const NormSample& sample, const TileView& view) {
    const float sum = sample.sum(view.lane);
    if (view.lane.index == 0) of_input[view.warp] = sum;
    return sum;
  }

  DEVICE float input() const {
    float largest = 0.0f;
#pragma unroll
    for (const float each : of_input) largest = fmaxf(largest, each);
    return largest;
  }

  // Adds the guards' doubts to the findings, and returns the column's allowance, which is never
  // zero. The whole block meets here.
  DEVICE float judge(Findings& found, const TileView& view, const Scales& scales,
                     const SlotTable& table) {
    StripSums sums(view, scales);
    sums.add(found.corner);
    const float norm = sums.norm();
    if (view.lane.index == 0) of_pivots[view.warp] = norm;
    __syncthreads();
    const float input = this->input();
    float pivots = 0.0f;
#pragma unroll
    for (const float each : of_pivots) pivots = fmaxf(pivots, each);
    const float allowance = __uint_as_float(
        __float_as_uint(input * rcp_approx(pivots) * (kMaxResidual * 0x1p-23f)) | 1);
    found.doubts |= found.errors(view, table[view.warp]).doubts(allowance) |
                    found.is_unsettled(input, view, scales) * kUnsettled;
    return allowance;
  }
};

}  // namespace potrf
"""

SOURCES["factor/tiled/large_entries.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/large_entries.cuh"
// Entries of A that `high` would round, and whose rounding errors alone are likely to be over a
// column's allowance; see guards.cuh. Finding one only spares an attempt that the guards would end.
//
// Waiting. The whole block meets in each search.
#pragma once

#include "factor/tiled/guards.cuh"

namespace potrf {

constexpr float kMaxEntry = 0.125f;  // of the lower bound on ||A||

// `largest` is what this thread has seen. The block's warps have noted their norms.
DEVICE bool any_is_large(float largest, const Norms& norms) {
  __syncthreads();
  return __any_sync(kAllLanes, __syncthreads_or(largest > kMaxEntry * norms.input()));
}

// Searches a diagonal tile that is not yet scaled.
DEVICE bool has_large_entry(const Strip& strip, const TileView& view, const Norms& norms) {
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * (kSteps - 1); ++i) {
    const float* x = strip[i / 2].at[i % 2];
    const float own = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
    if (i / 2 < view.warp && view.row() + i % 2 < view.n) largest = fmaxf(largest, own);
  }
  return any_is_large(largest, norms);
}

// Searches the ends of 64 rows from all along the diagonal, each the first of a strip. That is so
// little that every block can do it, and they all agree without a word.
DEVICE bool glimpses_large_entry(const TileView& view, Norms& norms) {
  constexpr int kRows = 64;
  const NormSample sample(view, true);
  const Operands matrix{view.input, nullptr};
  const int strips = (view.n - 1) / kRegTile;
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < kRows; i += kWarps) {
    const int row = (1 + (i + view.warp) * strips / kRows) * kRegTile;
    const int column = row - 1 - view.lane.index;
    const float entry = row < view.n && column >= 0 ? matrix.a(row, column, view.n) : 0.0f;
    largest = fmaxf(largest, fabsf(entry));
  }
  norms.note_input(sample, view);
  return any_is_large(largest, norms);
}

}  // namespace potrf
"""

SOURCES["arch/sync.cuh"] = r"""#line 1 "potrf/cuda/arch/sync.cuh"
// Barriers within a block, words that blocks share, and the order of launches.
#pragma once

#include "arch/base.cuh"

namespace potrf {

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

DEVICE void red_relaxed_max_if(bool wanted, uint32_t* to, uint32_t word) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p red.relaxed.gpu.global.max.u32 [%1], %2;}" ::"r"(
          int(wanted)),
      "l"(to), "r"(word));
}

DEVICE void fence_acq_rel_if(bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p fence.acq_rel.gpu;}" ::"r"(int(wanted))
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

SOURCES["core/pivot.cuh"] = r"""#line 1 "potrf/cuda/core/pivot.cuh"
// POTRF of one register tile on the diagonal.
//
// Layout. One warp factors, a row to a lane, and the spare 16 lanes carry the identity through the
// same steps. It leaves a *pivot slot*, which is all that a solve needs, and a *companion*.
//
// At `high` the slot is the inverse of the tile's factor, and the companion has the factor's
// columns.
//
// At `highest` the factor is M S, where M is unit lower triangular and S is diagonal. Row k of the
// slot holds pivot k and then column k of M, for FP32 substitution. The companion is M's inverse,
// times kMoved and without its diagonal. A product with that is far cheaper, but multiplies its own
// rounding errors by M's condition number. So its first word is zero only if that is small.
//
// Waiting. Every other pivot of the matrix waits for these, so latency is all that counts here.
#pragma once

#include "core/product.cuh"

namespace potrf {

// The guards of `high`: the least part of its diagonal entry that a pivot may keep, and the
// largest entry of an inverse when rows have norm 1.
constexpr float kMinPivot = 1.0f / 64;
constexpr float kMaxInverse = 32.0f;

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
  Slot& slot;
  Slot& companion;

  // Fills the slot.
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
    Slot& results = spare == kIsHigh<Precision> ? slot : companion;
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

  // At `high`, fills the slot and its companion from an inverse that was found another way. The
  // factor is whatever has that inverse, and a lane finds one of its columns.
  DEVICE void recover(const RegTile& inverse) const {
    const int c = lane.index % kRegTile;
    float x[kRegTile];
    slot.write_tile(inverse, lane);
    __syncwarp();
#pragma unroll
    for (int r = 0; r < kRegTile; ++r) {
      float w[kRegTile], rest = r == c;
#pragma unroll
      for (int j = 0; j <= r; j += 4) read_four(w + j, slot.row(r) + j);
#pragma unroll
      for (int j = 0; j < r; ++j) rest = fmaf(-w[j], x[j], rest);
      x[r] = rest * rcp_approx(w[r]);
    }
#pragma unroll
    for (int r = 0; r < kRegTile; r += 4)
      if (lane.index < kRegTile)
        write_four(companion.row(c) + r, {x[r], x[r + 1], x[r + 2], x[r + 3]});
    __syncwarp();
  }

  // ---- Tests of this lane's row. `originals` are the tile's diagonal entries before any update.

  // NaN and infinity fail.
  DEVICE bool has_pivot_over(float floor) const {
    const int r = lane.index % kRegTile;
    const float pivot =
        kIsHigh<Precision> ? companion.row(r)[r] * companion.row(r)[r] : slot.row(r)[r];
    return pivot > floor && pivot <= kMaxFloat;
  }

  DEVICE bool has_small_pivot(const float* originals) const {
    return !has_pivot_over(kMinPivot * originals[lane.index % kRegTile]);
  }

  DEVICE bool has_large_inverse(const float* originals) const {
    static_assert(kIsHigh<Precision>);
    float largest = 0.0f;
#pragma unroll
    for (int c = 0; c < kRegTile; c += 4) {
      float inverse[4], original[4];
      read_four(inverse, slot.row(lane.index % kRegTile) + c);
      read_four(original, originals + c);
#pragma unroll
      for (int i = 0; i < 4; ++i) largest = fmaxf(largest, inverse[i] * inverse[i] * original[i]);
    }
    return largest > kMaxInverse * kMaxInverse;
  }

  // The factor that was found, with zeros above the diagonal.
  DEVICE RegTile result() const {
    RegTile factor;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float* column = (kIsHigh<Precision> ? companion : slot).row(c);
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

SOURCES["core/trsm.cuh"] = r"""#line 1 "potrf/cuda/core/trsm.cuh"
// TRSM of one register tile against a pivot slot; see core/pivot.cuh.
#pragma once

#include "core/product.cuh"

namespace potrf {

// A left operand in two parts, in the tensor cores' order of registers.
struct SplitA {
  uint4 high, low;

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

// Solves X L^T = tile for the L of a pivot slot at `highest`.
// The four lanes of a row take turns: each finishes its four columns and passes them on.
// A copy in each caller would make the tile kernel outgrow the instruction cache.
OUT_OF_LINE RegTile substitute_right_at(RegTile tile, uint32_t own_word, Lane lane) {
  Slot& slot = shared_at<Slot>(own_word - sizeof(uint4) * lane.index);
  const int first = lane.column();
  float own[4][4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    read_four(own[i], slot.row(first) + first + (slot.row(i) - slot.row(0)));
  RegTile rest = tile, x;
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

// It passes the address of the lane's own word. The slot's is the same in every task, so the
// compiler would keep each step's in a register all through the tile kernel.
DEVICE RegTile substitute_right(const RegTile& tile, Slot& slot, Lane lane) {
  return substitute_right_at(tile, shared_address(&slot.part[0][lane.index]), lane);
}

}  // namespace potrf
"""

SOURCES["core/packed.cuh"] = r"""#line 1 "potrf/cuda/core/packed.cuh"
// Solves against a pivot slot, as it is or *packed*: with what each of many solves would work out
// from it done once.
//
// Layout. At `high` a packed slot is the slot's inverse, split for the tensor cores.
//
// At `highest` it is the companion, split in the same way, if that is fit for use. Any other slot
// stays as it is. The first word tells which: a zero, or a pivot. Four lanes whose patches lie
// above the companion's diagonal carry the inverse of S in their high parts:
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
  Slot& slot;
  SplitFragment<2> words;  // the companion
  float4 scales;           // the inverse of S, in this lane's columns
  bool is_unfit;

  DEVICE explicit PivotInverse(const PivotTile<Highest>& pivots)
      : lane(pivots.lane),
        slot(pivots.slot),
        words(split<2>(pivots.companion.read_tile(lane))),
        scales(scales_of(lane.index % 4)),
        is_unfit(pivots.companion.part[0][0].x) {}

  // Entries 4 q to 4 q + 3 of the inverse of S.
  DEVICE float4 scales_of(int q) const {
    const auto scale = [&](int i) {
      return rsqrt_refined((slot.row(4 * q) + 4 * q + (slot.row(i) - slot.row(0)))[i]);
    };
    return {scale(0), scale(1), scale(2), scale(3)};
  }

  // This lane's words of the packed slot.
  DEVICE SplitFragment<2> packed() const {
    if (is_unfit) return slot.read<2>(lane);
    const float4 s = scales_of(lane.index % kRegTile / 4);
    const uint4 bits{__float_as_uint(s.x), __float_as_uint(s.y), __float_as_uint(s.z),
                     __float_as_uint(s.w)};
    return {carries_scales(lane) ? bits : words.part[0], words.part[1]};
  }

  // The whole packed slot, in shared memory. It needs no more roots than a solve does.
  DEVICE void pack_into(Slot& to) const {
    if (is_unfit) return to.write(slot.read<2>(lane), lane);
    if (!carries_scales(lane)) to.part[0][lane.index] = words.part[0];
    to.part[1][lane.index] = words.part[1];
    if (lane.index < 4) reinterpret_cast<float4&>(to.part[0][lane.column() + 3]) = scales;
  }
};

// Solves X L^T = tile. Building one does the work that needs no slot.
template <class Precision>
struct RightSolver {
  SplitA tile;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b) {}

  DEVICE RegTile solve(Slot& packed, Lane lane) const {
    return tile.times<Precision>(packed.read<2>(lane));
  }
};

template <>
struct RightSolver<Highest> {
  RegTile tile;
  SplitA moved;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b), moved(b * (1 / kMoved)) {}

  // The inverse's diagonal of ones stays out of the product, and so stays exact.
  DEVICE RegTile times(const SplitFragment<2>& inverse, float4 scales) const {
    RegTile x = tile + moved.times<Highest>(inverse);
#pragma unroll
    for (float* row : x.at)
      row[0] *= scales.x, row[1] *= scales.y, row[2] *= scales.z, row[3] *= scales.w;
    return x;
  }

  DEVICE RegTile solve(const PivotInverse& inverse) const {
    const RegTile x = times(inverse.words, inverse.scales);
    return inverse.is_unfit ? substitute_right(tile, inverse.slot, inverse.lane) : x;
  }

  // Substitution goes on through a product with zero, so that no branch comes between the product
  // and the caller's next work, which can then overlap.
  DEVICE RegTile solve(Slot& packed, Lane lane) const {
    RightSolver rest = *this;
    SplitFragment<2> inverse = packed.read<2>(carries_scales(lane) ? Lane{1} : lane);
    float4 scales = reinterpret_cast<float4&>(packed.part[0][lane.column() + 3]);
    if (packed.part[0][0].x) {
      rest.tile = substitute_right(tile, packed, lane);
      rest.moved = SplitA(RegTile{}), inverse = {}, scales = {1.0f, 1.0f, 1.0f, 1.0f};
    }
    return rest.times(inverse, scales);
  }
};

}  // namespace potrf
"""

SOURCES["factor/tiled/blanks.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/blanks.cuh"
// Blanks: words that stand where numbers are still to come, so that a reader can poll for those.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr uint32_t kBlank = 0xffffffffu;

DEVICE uint4 blanks() { return {kBlank, kBlank, kBlank, kBlank}; }

DEVICE uint32_t largest_word(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// In any lane's `count` runs of four words.
DEVICE bool any_blank(const uint4* runs, int count) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) largest = max(largest, largest_word(runs[i]));
  return __any_sync(kAllLanes, largest == kBlank);
}

// Rounding to FP16 never gives a blank. In FP32 a blank is a NaN, and so is the word below it.
DEVICE uint4 without_blanks(uint4 v) {
  return {min(v.x, kBlank - 1), min(v.y, kBlank - 1), min(v.z, kBlank - 1), min(v.w, kBlank - 1)};
}

}  // namespace potrf
"""

SOURCES["factor/tiled/options.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/options.cuh"
// What a tile kernel is compiled to do. Even a branch that is never taken costs the chain time.
#pragma once

#ifndef POTRF_POLLS
#define POTRF_POLLS false
#endif
#ifndef POTRF_PAIRED
#define POTRF_PAIRED false
#endif
#ifndef POTRF_PANELS
#define POTRF_PANELS false
#endif

namespace potrf {

constexpr bool kPollsData = POTRF_POLLS;     // tasks take mail while it is being written
constexpr bool kIsPaired = POTRF_PAIRED;     // two blocks share a multiprocessor's registers
constexpr bool kTakesPanels = POTRF_PANELS;  // or else only whole matrices

}  // namespace potrf
"""

SOURCES["factor/tiled/mail.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/mail.cuh"
// Mail: finished register tiles on their way to the tasks that are next in the pivots' chain.
//
// Layout. A mailbox is an array of slots in global memory. The warp that holds strip w of the
// sending tile writes one run of them, a slot per 16-column step, and warp w of each receiving
// task copies that run to its slot table.
//
// Waiting. A flag behind a fence costs two trips to L2 more than the data alone. So where
// tasks poll data, a sender first blanks its mailbox and raises a flag, long before it
// has anything to say, and receivers then poll the slots themselves until no word is blank.
// Otherwise a sender skips the blanking and raises the flag last.
#pragma once

#include "arch/sync.cuh"
#include "core/packed.cuh"
#include "factor/tiled/blanks.cuh"
#include "factor/tiled/io.cuh"
#include "factor/tiled/options.cuh"

namespace potrf {

constexpr int kMailBarrier = 3;

// A diagonal tile sends its lower triangle; the tile under it sends all of itself.
constexpr int kTriangleSlots = kSteps * (kSteps + 1) / 2;
constexpr int kSquareSlots = kSteps * kStrips;

// One warp's run of slots. A triangle's run ends with a packed pivot slot, which has two parts.
template <class Precision, bool kTriangle>
struct MailRun {
  uint4* first;  // this lane's first word
  int warp;
  Lane lane;

  MailRun() = default;

  DEVICE MailRun(Slot* mailbox, const TileView& view) : warp(view.warp), lane(view.lane) {
    first = &mailbox[kTriangle ? warp * (warp + 1) / 2 : warp * kSteps].part[0][lane.index];
    if (kPollsData) first = pinned(first);
  }

  DEVICE bool has(int step, int part) const {
    return part < Precision::kParts ? !kTriangle || step <= warp : kTriangle && step == warp;
  }

  DEVICE uint4* word(int step, int part) const { return first + (2 * step + part) * 32; }
};

// The sender's end.
template <class Precision, bool kTriangle>
struct Mail : MailRun<Precision, kTriangle> {
  bool is_read;
  uint32_t* flag = nullptr;  // if set, is to become `raised` when the mail is complete
  uint32_t raised = 0;

  // `mailbox` is null if nobody will read it.
  DEVICE Mail(Slot* mailbox, const TileView& view)
      : MailRun<Precision, kTriangle>(mailbox, view), is_read(mailbox) {}

  DEVICE void blank() const {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      if (kTriangle || i % 2 < Precision::kParts)
        st_relaxed_if(is_read && this->has(i / 2, i % 2), this->word(0, i), blanks());
  }

  // Raises the flag once every warp has sent its pivot slot. The first has time to wait for that.
  DEVICE void announce() const {
    if (!flag || this->warp > 0) return;
    bar_sync<kMailBarrier>(kWarps);
    red_release_max_if(this->lane.index == 0, flag, raised);
  }

  // Sends zeros, for any receiver that is already polling.
  DEVICE void cancel() const {
#pragma unroll 1
    for (int i = 0; i < 2 * kSteps; ++i)
      st_relaxed_if(is_read && this->has(i / 2, i % 2), this->word(0, i), uint4{});
  }

  template <int kParts>
  DEVICE void send(int step, const SplitFragment<kParts>& fragment) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p) st_relaxed_if(is_read, this->word(step, p), fragment.part[p]);
  }

  DEVICE void send_pivot(SplitFragment<2> words) const {
    if (!kIsHigh<Precision>) words = {without_blanks(words.part[0]), without_blanks(words.part[1])};
    send<2>(this->warp, words);
    if (flag && this->warp > 0) bar_arrive<kMailBarrier>(kWarps);
  }
};

// A receiver's end. One that polls takes a *delivery* of up to kMaxSteps at a time, through
// registers. Asking for any but the next would only make its wait longer.
template <class Precision, bool kTriangle>
struct Inbox : MailRun<Precision, kTriangle> {
  static constexpr int kMaxSteps = 2, kParts = kTriangle ? 2 : Precision::kParts;

  uint4 words[kMaxSteps * kParts] = {};

  using MailRun<Precision, kTriangle>::MailRun;

  DEVICE uint4& place(SlotTable& table, int step, int part) const {
    return table[step][this->warp].part[part][this->lane.index];
  }

  // Starts copying a whole run that is known to be there.
  DEVICE void copy_to(SlotTable& table) const {
    const auto copy = [&](int step, int part) {
      cp_async_16_if(this->has(step, part), &place(table, step, part), this->word(step, part));
    };
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int part = 0; part < Precision::kParts; ++part) copy(step, part);
    if (kParts > Precision::kParts) copy(this->warp, 1);
    cp_async_commit();
  }

  // Starts loading a delivery, written or not.
  DEVICE void ask(int step, int count = 1) {
#pragma unroll
    for (int i = 0; i < count * kParts; ++i)
      ld_relaxed_if(this->has(step + i / kParts, i % kParts), words[i],
                    this->word(step + i / kParts, i % kParts));
  }

  // Returns once the delivery that it has asked for is in the table.
  DEVICE void take(SlotTable& table, int step, int count = 1) {
    while (any_blank(words, count * kParts)) ask(step, count);
#pragma unroll
    for (int i = 0; i < count * kParts; ++i)
      if (this->has(step + i / kParts, i % kParts))
        place(table, step + i / kParts, i % kParts) = words[i];
  }
};

}  // namespace potrf
"""

SOURCES["core/unaligned.cuh"] = r"""#line 1 "potrf/cuda/core/unaligned.cuh"
// Register tiles of a matrix whose rows do not start on 16-byte boundaries.
//
// A lane's patch would take eight accesses that each touch eight rows. So a tile goes through a
// slot in shared memory, and meets global memory *strung out*: an access is two whole rows of it.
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

  DEVICE static StrungTile from_patches(const RegTile& tile, Slot& slot, Lane lane) {
    StrungTile strung;
    slot.write_tile(tile, lane);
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
    const RegTile tile = slot.read_tile(lane);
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

SOURCES["factor/tiled/writer.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/writer.cuh"
// A tile's way out to L: each warp stores its strip, undoing the rows' scales.
//
// Rows that are not aligned go through shared memory, so that an access is a run of one row.
#pragma once

#include "core/unaligned.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

struct StripWriter {
  const TileView& view;
  float* to[2];
  float unscale[2];
  int room;  // columns of the matrix from this lane's next on; none in a row past n
  int left;

  DEVICE StripWriter(const TileView& view, const Scales& scales, int step = 0)
      : view(view),
        room(view.row() < view.n ? view.n - view.column() - step * kRegTile : 0),
        left(view.left + step * kRegTile) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      to[h] = view.output + int64_t(view.row() + h) * view.n + view.column() + step * kRegTile;
      unscale[h] = rcp_approx(scales.row[view.local_row() + h]);
    }
  }

  DEVICE float4 unscaled(const RegTile& x, int h) const {
    const float *row = x.at[h], s = unscale[h];
    return {row[0] * s, row[1] * s, row[2] * s, row[3] * s};
  }

  // Stores the strip's next register tile, from left to right.
  DEVICE void append(const RegTile& x, Slot& spare) {
    const int top = view.top + view.warp * kRegTile;
    RegTile entries;
#pragma unroll
    for (int h = 0; h < 2; ++h) unpack(entries.at[h], unscaled(x, h));
    if (kOutputByColumns) {
      store_by_columns(entries, view.output, stored_order(view.n), top, left, view.lane,
                       view.aligned);
    } else if (view.aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h) st_cs_if(room > 0, to[h], unscaled(x, h));
    } else {
      StrungTile::from_patches(entries, spare, view.lane)
          .store_evict_first(view.output, view.n, top, left, view.lane);
    }
    to[0] += kRegTile, to[1] += kRegTile, room -= kRegTile, left += kRegTile;
  }

  // Stores a whole strip under the diagonal. It may overwrite this warp's rows of `staging`.
  DEVICE void store(const Strip& strip, SlotTable& staging) {
    if (kOutputByColumns) {
#pragma unroll
      for (const RegTile& x : strip) append(x, staging[0][0]);
    } else if (view.aligned) {
#pragma unroll
      for (int h = 0; h < 2; ++h)
#pragma unroll
        for (int b = 0; b < kSteps; ++b)
          st_cs_if(room > 0, to[h] + b * kRegTile, unscaled(strip[b], h));
    } else {
      store_staged(strip, staging_rows(staging, view.warp));
    }
  }

  DEVICE void store_staged(const Strip& strip, float* rows) const {
    const Lane lane = view.lane;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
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

}  // namespace potrf
"""

SOURCES["factor/tiled/diagonal.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/diagonal.cuh"
// POTRF of a tile on the diagonal, in eight steps of 16 columns.
//
// Layout. Finished register tiles go to the lower triangle of a slot table, with pivot slots on its
// diagonal, which are packed at `high`. Each also waits in FP32 in its mirror's slot, to be stored.
//
// Waiting. At step k, warp k leads: it factors its pivots, and the warps below wait for it. They
// solve, and wait for each other's results before they update. Warp k + 1 needs only its own
// result, so it goes straight on to lead. Warp k waits for the results too, to store them.
#pragma once

#include "factor/tiled/guards.cuh"
#include "factor/tiled/mail.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

constexpr int kPivotBarrier = 1, kColumnBarrier = 2;

struct DiagonalScratch {
  PivotScratch pivot;
  Slot spares[kWarps];      // one for each warp
  float stagger[kRegTile];  // puts a slot's row and its companion's on different banks
  Slot companions[kSteps];
};

// One warp's part of the work. Building one does what need not wait for the tile.
template <class Precision>
struct DiagonalWarp {
  static constexpr int kParts = Precision::kParts;

  const TileView& view;
  const Scales& scales;
  SlotTable& table;
  DiagonalScratch& scratch;
  const Mail<Precision, true>& mail;
  const int warps = view.live_strips();
  Newton newton;

  // `norm` is a lower bound on ||A||, or huge if the residual has no limit.
  DEVICE DiagonalWarp(Strip& strip, const TileView& view, const Scales& scales, SlotTable& table,
                      DiagonalScratch& scratch, const Mail<Precision, true>& mail, float norm)
      : view(view), scales(scales), table(table), scratch(scratch), mail(mail) {
    if constexpr (kIsHigh<Precision>) {
      newton = Newton(view.lane, newton_tolerance(norm, view, scales));
      mirror_corner(strip);
    }
  }

  // Copies the lower triangle of the strip's register tile on the diagonal to its upper one. A
  // branch on `b` would become an index, and put the strip in local memory.
  DEVICE void mirror_corner(Strip& strip) const {
    Slot& spare = scratch.spares[view.warp];
    RegTile corner = strip[0];
#pragma unroll
    for (int e = 8; e < 8 * kSteps; ++e) {
#if __CUDA_ARCH__ >= 1000  // for which a choice between references becomes one too
      const float entry = strip[e / 8].at[e / 4 % 2][e % 4];
      if (e / 8 == view.warp) corner.at[e / 4 % 2][e % 4] = entry;
#else
      corner.at[e / 4 % 2][e % 4] =
          e / 8 == view.warp ? strip[e / 8].at[e / 4 % 2][e % 4] : corner.at[e / 4 % 2][e % 4];
#endif
    }
    spare.write_tile(corner, view.lane);
    __syncwarp();
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int r = view.lane.row() + e / 4, c = view.lane.column() + e % 4;
      const float entry = spare.row(max(r, c))[min(r, c)];
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        strip[b].at[e / 4][e % 4] = b == view.warp ? entry : strip[b].at[e / 4][e % 4];
    }
    __syncwarp();
  }

  DEVICE PivotTile<Precision> pivots(int step) const {
    Slot& slot = kIsHigh<Precision> ? scratch.spares[step] : table[step][step];
    return {view.lane, slot, scratch.companions[step]};
  }

  DEVICE RegTile solve(const RightSolver<Precision>& solver, int step) const {
    barrier_sync<kPivotBarrier>(warps - step);
    if constexpr (kIsHigh<Precision>)
      return solver.solve(table[step][step], view.lane);
    else
      return solver.solve(PivotInverse(pivots(step)));
  }

  DEVICE void share(const RegTile& x, int step) const {
    table[step][view.warp].write(split<kParts>(x), view.lane);
    table[view.warp][step].write_tile(x, view.lane);
  }

  // Takes every step before this warp's own but the last.
  DEVICE void follow(Strip& strip) const {
#pragma unroll 1
    for (int step = 0; step + 1 < view.warp; ++step) {
      const RegTile x = solve(RightSolver<Precision>(strip[0]), step);
      share(x, step);
      barrier_sync<kColumnBarrier>(warps - step);
      mail.send(step, split<kParts>(x));
      eliminate_step(strip, split<kParts>(x), step, view.warp + 1, table, view.lane);
    }
  }

  // Takes that last step, if any, out of the register tile on the diagonal.
  DEVICE void take_over(const RightSolver<Precision>& left, RegTile& tile) const {
    const int step = view.warp - 1;
    if (step < 0) return;
    const RegTile x = solve(left, step);
    tile = subtract_product(tile, NegatedA<kParts>(split<kParts>(x)), split<kParts>(x));
    share(x, step);
    bar_arrive<kColumnBarrier>(warps - step);
    mail.send(step, split<kParts>(x));
  }

  // The last step has none, and its barrier may still be gathering for the step before.
  DEVICE void await_results() const {
    if (view.warp + 1 < warps) barrier_sync<kColumnBarrier>(warps - view.warp);
  }

  // Takes this warp's own step.
  template <class Update>
  DEVICE void lead(const RegTile& left, RegTile tile, Update last_update, float min_pivot,
                   Findings& found) const {
    const PivotTile<Precision> own = pivots(view.warp);
    const int rows = view.n - view.top - view.warp * kRegTile;
    const bool is_real = view.lane.index % kRegTile < rows;
    if constexpr (kIsHigh<Precision>) {
      const Newton::Guess guess(tile, rows >= kRegTile, view.lane);
      RightSolver<Precision> solver(left);
      uint4& low = solver.tile.low;
      low = {made_now(low.x), made_now(low.y), made_now(low.z), made_now(low.w)};
      last_update(tile);
      take_over(solver, tile);
      RegTile inverse;
      SplitFragment<2> packed;
      const auto offer = [&](const RegTile& w) {
        inverse = w, packed = split<2>(w);
        table[view.warp][view.warp].write(packed, view.lane);
      };
      const bool has_settled = newton.invert(tile, guess, offer);
      if (!has_settled) own.factor(tile, scratch.pivot), offer(own.slot.read_tile(view.lane));
      barrier_sync<kPivotBarrier>(warps - view.warp);
      mail.send_pivot(packed);
      await_results();

      if (has_settled) own.recover(inverse);
      found.corner = own.result();
      const SplitFragment<2> factor = split<2>(found.corner);
      if (has_settled) found.unsettled = subtract_product(tile, NegatedA<2>(factor), factor);
      const float* originals = scales.diagonal + view.warp * kRegTile;
      if (is_real)
        found.doubts = own.has_small_pivot(originals) * kSmallPivot |
                       own.has_large_inverse(originals) * kLargeInverse;
    } else {
      last_update(tile);
      take_over(RightSolver<Precision>(left), tile);
      own.factor(tile, scratch.pivot);
      barrier_sync<kPivotBarrier>(warps - view.warp);
      if (mail.is_read) mail.send_pivot(PivotInverse(own).packed());
      await_results();
      found.corner = own.result();
      if (is_real && !own.has_pivot_over(min_pivot)) found.doubts = kSmallPivot;
    }
  }

  // Stores the step that this warp has led.
  DEVICE void store(Findings& found) const {
    const int step = view.warp;
    Slot& spare = scratch.spares[step];
    __syncwarp();  // at `high` that has been the pivot slot
    StripWriter(view, scales, step).append(found.corner, spare);
#pragma unroll 1
    for (TileView below = view; ++below.warp < warps;) {
      Slot& parked = table[below.warp][step];
      const RegTile x = parked.read_tile(view.lane);
      StripWriter(below, scales, step).append(kIsHigh<Precision> ? rounded(x) : x, spare);
      if constexpr (kIsHigh<Precision>) found.note_errors(x - rounded(x), below, scales, parked);
    }
    view.clear_above_diagonal();
  }

  // `last_update` may take a little more off the first register tile, once all else is ready.
  template <class Update>
  DEVICE Findings factor(Strip& strip, float min_pivot, Update last_update) const {
    Findings found;
    if (view.warp >= warps) return found;
    follow(strip);
    if (view.warp == 0) strip[1] = strip[0];
    lead(strip[0], strip[1], last_update, min_pivot, found);
    store(found);
    mail.announce();
    return found;
  }
};

}  // namespace potrf
"""

SOURCES["core/view.cuh"] = r"""#line 1 "potrf/cuda/core/view.cuh"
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

  DEVICE void arrange(RegTile (&strip)[kCount]) const {
#pragma unroll
    for (int b = 0; b < kCount; ++b) strip[b] = tiles[b][0];
  }
};

// A warp's 16 rows of a view. Its methods name a register tile by its first column, counted from
// `left`.
struct ViewStrip {
  Real* patch;
  int64_t down, across;
  Span own[2];  // the lane's rows, counted from its patch
  Span whole;   // where all 16 rows are there, and aligned
  bool by_columns;

  DEVICE ViewStrip(const View& view, int top, int left, Lane lane)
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

SOURCES["factor/underflow.cuh"] = r"""#line 1 "potrf/cuda/factor/underflow.cuh"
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
    const float untouched = (h ? diagonal.y : diagonal.x) * scale * scale * (1 - 0x1p-18f);
    uint32_t strong = 1 << r;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float x = corner.at[h][i];
      if (c == r && x * x < untouched) linked |= 1 << r;
      if (c < r && top + r < n && fabsf(x) > kMinStrong * kHighestRowNorm) strong |= 1 << c;
    }
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 1);
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 2);
    linked |= (strong & (strong - 1)) | (top == 0 && r > 0 && strong & 1);
  }
  return ~__reduce_or_sync(kAllLanes, linked) & ((1 << min(n - top, kRegTile)) - 1);
}

// A as it is factored, before any scales.
struct Unscaled {
  Operands matrix;
  int n;
  float shift;

  DEVICE float diagonal(int i) const {
    const int real = min(max(i, 0), n - 1);
    return jittered(matrix.a(real, real, n), shift);
  }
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
      const float size = c < r && r < n ? fabsf(matrix.a(r, c, n)) : 1.0f;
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
      found = __ballot_sync(kAllLanes, j + lane.index >= 0 && matrix.a(i, j + lane.index, n));
    }
    j = max(j + __ffs(found) - 1, 0);
    int excess = 0;
#pragma unroll 1
    for (int first = i + 1; first < n && abs(excess) < kMaxExcess; first += 32) {
      const int k = first + lane.index;
      const auto size = [&](int c) {
        return k < n ? fabsf(matrix.a(k, c, n)) * rsqrtf(diagonal(k)) * rsqrtf(diagonal(c)) : 0.0f;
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
  // time.
  template <int kTiles>
  DEVICE void search(const Unscaled& a, int top, uint32_t unlinked, Lane lane) {
    View part = lower_triangle(a.matrix.input, a.n, a.n, kInputByColumns);
    part.band.highest = -1;
    uint32_t filled = 0, starts = 0;  // the latter have only tiny entries to the left
#pragma unroll 1
    for (int side = -1; side <= 1; side += 2, part = part.transposed()) {
      const ViewStrip strip(part, top, 0, lane);
      starts = unlinked & filled;
#pragma unroll 1
      for (int left = side < 0 ? top - (kTiles - 1) * kRegTile : top;
           unlinked && left > -kTiles * kRegTile && left < a.n; left += side * kTiles * kRegTile) {
        const auto run = strip.fetch<kTiles>(left);
        uint32_t strong = 0;
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) {
          const int r = lane.row() + i % 2, c = left + i / 2 * kRegTile + lane.column();
          const RegTile tile = run[i / 2];
          const float* x = tile.at[i % 2];
          if (!(unlinked >> r & 1 && (x[0] || x[1] || x[2] || x[3]))) continue;
          filled |= 1 << r;
#pragma unroll 1
          for (int j = 0; j < 4; ++j) {
            const float entry = j == 0 ? x[0] : j == 1 ? x[1] : j == 2 ? x[2] : x[3];
            if (entry && fabsf(entry) > kMinStrong * a.root(top + r) * a.root(c + j))
              strong |= 1 << r;
          }
        }
        unlinked &= ~__reduce_or_sync(kAllLanes, strong);
      }
      filled = __reduce_or_sync(kAllLanes, filled);
    }
    weak_rows += __popc(unlinked & filled), empty_rows += __popc(unlinked & ~filled);
#pragma unroll 1
    for (starts &= ~unlinked; starts && !excess; starts &= starts - 1)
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

SOURCES["factor/tiled/workspace.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/workspace.cuh"
// The tile kernel's memory beside A and L. factor/workspace.py places each array.
//
// Each matrix has a triangle mailbox for each tile column but the last and, where tasks poll data,
// a square one after each.
#pragma once

#include "factor/attempt.cuh"
#include "factor/tiled/mail.cuh"
#include "factor/underflow.cuh"

namespace potrf {

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tasks that have reported, plus kFaulted if any had a fault
  uint32_t finished;  // tasks whose every store is visible; counted only after a fault
  uint32_t mirrors;   // tickets for those that are cleared late
  uint32_t padding[28];
};

constexpr uint32_t kFaulted = 1u << 31;

// Words only rise during a call. The first four hold stamp(attempt) plus their count.
struct RowFlags {
  uint32_t columns;        // tiles of this row that are in the history
  uint32_t coming;         // those and the next, once that is blanked and nearly solved
  uint32_t triangle_open;  // the mailbox of this row's diagonal tile may be read
  uint32_t square_open;    // so may that of the tile to its left
  uint32_t allowance;      // for the tiles under this row's diagonal tile; see guards.cuh
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

// The control words, which are all zero when a call starts.
struct Control {
  Tally* tallies;               // for each attempt
  uint32_t* panel_tickets;      // for each panel after the first, at its first tile column
  uint32_t* faults[kAttempts];  // for each matrix: Doubts, or kPlain's `info`
  RowFlags* flags;              // for each tile row of each matrix
  Underflow* underflows;        // for each matrix, at kHighest
};

struct Workspace {
  Control control;
  char* history;
  char* gemm_history;   // for a precision whose GEMMs read a copy of their own
  const float* update;  // for a panel after the first, the product of all columns left of it
  Slot* mail;
  int tiles;       // along a matrix's side
  int mail_slots;  // for each tile column

  DEVICE RowFlags& flags(int64_t matrix, int row) const {
    return control.flags[matrix * tiles + row];
  }

  DEVICE Slot* triangle(int64_t matrix, int column) const {
    return mail + (matrix * (tiles - 1) + column) * mail_slots;
  }

  DEVICE Slot* square(int64_t matrix, int column) const {
    return triangle(matrix, column) + kTriangleSlots;
  }

  // Frees their room in L2, once nobody reads them. A block's threads share the work.
  DEVICE void discard_mailboxes(int64_t matrix, int thread) const {
    char* const start = reinterpret_cast<char*>(triangle(matrix, 0));
    const int bytes = (tiles - 1) * mail_slots * sizeof(Slot);
#pragma unroll 1
    for (int at = thread * kLineBytes; at < bytes; at += kThreads * kLineBytes)
      discard_l2(start + at);
  }
};

}  // namespace potrf
"""

SOURCES["factor/tiled/faults.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/faults.cuh"
// How a block tells the others, and the next attempt, that a matrix has faulted.
//
// Waiting. The first doubt at `high` also calls the attempt off for its matrix: it raises all the
// matrix's flags at once, which ends every wait on them. A factor that stands after all does the
// same to the attempt in plain FP32.
#pragma once

#include "factor/tiled/workspace.cuh"

namespace potrf {

// Above every count of an attempt's, and below the next attempt's stamp.
constexpr uint32_t kCalledOff = 1 << 15;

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
  DEVICE void call_off(Lane lane) const {
    uint32_t* const words = &workspace.flags(matrix, 0).columns;
    const int last = workspace.tiles * int(sizeof(RowFlags) / 4) - 1;
#pragma unroll 1
    for (int i = 0; i <= last; i += 32)
      atomicMax(words + min(i + lane.index, last), stamp(attempt) + kCalledOff);
  }

  // A whole warp makes the call. `high` keeps only its first doubts: later ones may be about junk.
  template <class Precision>
  DEVICE void report_doubts(uint32_t doubts, Lane lane) const {
    doubts = __reduce_or_sync(kAllLanes, doubts);
    if (!doubts) return;
    const bool is_first = lane.index == 0 && !(kIsHigh<Precision> ? atomicCAS(word(), 0u, doubts)
                                                                  : atomicOr(word(), doubts));
    if (!__any_sync(kAllLanes, is_first)) return;
    if (kIsHigh<Precision>) call_off(lane);
    announce();
  }
};

}  // namespace potrf
"""

SOURCES["arch/wgmma.cuh"] = r"""#line 1 "potrf/cuda/arch/wgmma.cuh"
// Hopper's tensor cores, which four warps drive together and which read shared memory.
#pragma once

#include "arch/base.cuh"

namespace potrf {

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

// Starts c -= a b^T, for one quarter each of 64 rows a and 128 rows b of 64 FP16 numbers. Unless
// it keeps c, that counts as zero.
template <bool kKeeps = true, class Strip>
DEVICE void wgmma(Strip& c, const void* a, int a_quarter, const void* b, int b_quarter) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, %66, -1, 1, 0, 0;"
      : ALL_PATCHES
      : "l"(wgmma_descriptor(a) + 2 * a_quarter), "l"(wgmma_descriptor(b) + 2 * b_quarter),
        "n"(int(kKeeps)));
}

DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <class Strip>
DEVICE void wgmma_wait(Strip& c) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_PATCHES::"memory");
}

// Waits for all the committed runs but the last, and so frees their operands.
DEVICE void wgmma_wait_for_earlier() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
#endif

}  // namespace potrf
"""

SOURCES["factor/tiled/slab.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/slab.cuh"
// Slabs: 128 bytes of each of a tile's rows in FP16, and their products in shared memory.
//
// Layout. A slab has 64 columns at `high`; at `highest` 32 high parts, then their 32 low parts.
// Each 32 columns are in the order in which lanes hold them, which no product of two rows can tell.
//
// In shared memory a strip's even rows come first, as the tensor cores number them, and 16-byte
// chunks are swizzled across the banks.
#pragma once

#include "arch/wgmma.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

constexpr int kSlabBytes = 128;

using Slab = char[kTile * kSlabBytes];

// A lane's share of two steps in its first or its second row.
DEVICE uint4 chunk_of(int row, Fragment earlier, Fragment later) {
  return row ? uint4{earlier.z, earlier.w, later.z, later.w}
             : uint4{earlier.x, earlier.y, later.x, later.y};
}

// At `high`, puts an odd step and the one before it in a tile's slabs in shared memory.
DEVICE void stage_steps(Slab* slabs, const TileView& view, int step, Fragment earlier,
                        Fragment later) {
  const int line = view.lane.index / 4, chunk = step / 2 % 2 * 4 + view.lane.index % 4;
  char* const to = slabs[step / 4] + (view.warp * kRegTile + line) * kSlabBytes;
#pragma unroll
  for (int h = 0; h < 2; ++h)
    reinterpret_cast<uint4*>(to + 8 * h * kSlabBytes)[chunk ^ line] = chunk_of(h, earlier, later);
}

// Call publish_slabs between writing slabs and the barrier after which they are read.
//
// subtract_slab takes the product of `rows` by each of kCount slabs off a strip, in at least its
// first `count` register tiles. It calls `meanwhile` once. Where products overlap, it waits
// only for the one before, and finish_products for the last. All have two twins.
#ifdef POTRF_HAS_WGMMA

template <class Precision>
constexpr bool kMayOverlap = kIsHigh<Precision>;

DEVICE void publish_slabs() { fence_proxy_async(); }

template <int kCount>
DEVICE void finish_products(Strip* strips) {
#pragma unroll
  for (int s = 0; s < kCount; ++s) wgmma_wait(strips[s]);
}

template <class Precision, int kCount = 1, bool kOverlaps = false, class Meanwhile>
DEVICE void subtract_slab(Strip* strips, const char* rows, const Slab* columns,
                          const TileView& view, int /* count */, Meanwhile meanwhile) {
  rows += view.warp / 4 * 64 * kSlabBytes;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int s = 0; s < kCount; ++s) wgmma_fence(strips[s]);
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i)
      wgmma(strips[i % kCount], rows, i / kCount, columns[i % kCount], i / kCount);
    wgmma_commit();
    meanwhile();
    kOverlaps ? wgmma_wait_for_earlier() : finish_products<kCount>(strips);
  } else {
    Strip sum{};  // which must stay out of the strip
#pragma unroll
    for (int s = 0; s < kCount; ++s) {
      wgmma_fence(sum);
      wgmma<false>(sum, rows, 2, columns[s], 0);
#pragma unroll
      for (int q = 1; q < 4; ++q) wgmma(sum, rows, q ^ 2, columns[s], q);
#pragma unroll
      for (int q = 0; q < 2; ++q) wgmma(sum, rows, q, columns[s], q);
      wgmma_commit();
      if (s == 0) meanwhile();
      wgmma_wait(sum);
#pragma unroll
      for (int b = 0; b < kSteps; ++b) strips[s][b] = strips[s][b] + sum[b];
    }
  }
}

#else

template <class Precision>
constexpr bool kMayOverlap = false;

DEVICE void publish_slabs() {}

template <int kCount>
DEVICE void finish_products(Strip*) {}

// The 16 x 16 fragment of a staged slab at this strip and quarter.
DEVICE Fragment staged_fragment(const char* slab, int strip, int quarter, int lane) {
  const int place = lane / 16 * 8 + lane % 8, chunk = 2 * quarter + lane / 8 % 2;
  return ldmatrix_x4(slab + (strip * kRegTile + place) * kSlabBytes + (chunk ^ lane % 8) * 16);
}

template <class Precision>
DEVICE void subtract_fragments(Strip& strip, const char* rows, const char* columns,
                               const TileView& view, int count) {
  // `highest` has no registers in which to keep its fragments' addresses.
  const int warp = view.warp,
            lane = kIsHigh<Precision> ? view.lane.index : fresh_thread_index() % 32;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const NegatedA<1> a(SplitFragment<1>{staged_fragment(rows, warp, quarter, lane)});
      for_reg_tiles<0, kSteps>(count, [&](int b) {
        strip[b] = subtract_product(strip[b], a, {staged_fragment(columns, b, quarter, lane)});
      });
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
    for (int b = 0; b < kSteps; ++b) {
      if (b >= count) continue;
      read(pair, columns, b);
      strip[b] = subtract_products<2>(strip[b], left, pair);
    }
  }
}

template <class Precision, int kCount = 1, bool kOverlaps = false, class Meanwhile>
DEVICE void subtract_slab(Strip* strips, const char* rows, const Slab* columns,
                          const TileView& view, int count, Meanwhile meanwhile) {
  meanwhile();
#pragma unroll
  for (int s = 0; s < kCount; ++s)
    subtract_fragments<Precision>(strips[s], rows, columns[s], view, count);
}

#endif

}  // namespace potrf
"""

SOURCES["factor/tiled/history.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/history.cuh"
// History: the finished tiles of L in FP16, and the update of a tile from them.
//
// Layout. History is a row-major matrix, so that a library GEMM can read it too. It leaves out the
// first tile row and the last tile column, which nobody reads. A row is a run of slabs.
// An output that is stored by columns leaves just this triangle free. If it holds the history, it
// gets no zeros there, and rows past n are not kept.
#pragma once

#include "arch/sync.cuh"
#include "factor/tiled/slab.cuh"

namespace potrf {

constexpr int kStagedSlabs = POTRF_SLABS;  // which Python chooses for the card

template <class Precision>
struct History {
  static constexpr int kTileBytes = kTile * 2 * Precision::kParts;
  static constexpr int kTileSlabs = kTileBytes / kSlabBytes;

  char* matrix;
  int pitch, n;

  DEVICE History(char* all, int64_t index, int tiles, const TileView& view) : n(view.n) {
    pitch = kOutputHoldsHistory ? 4 * stored_order(n) : (tiles - 1) * kTileBytes;
    matrix = kOutputHoldsHistory ? reinterpret_cast<char*>(view.output) + int64_t(kTile) * pitch
                                 : all + index * (tiles - 1) * kTile * pitch;
  }

  DEVICE char* row(int r) const {
    return matrix + int64_t((kOutputHoldsHistory ? min(r, n - 1) : r) - kTile) * pitch;
  }

  // Of a tile's first entry in this row.
  DEVICE char* at(int r, const TileView& view) const {
    return row(r) + view.left * 2 * Precision::kParts;
  }

  DEVICE bool keeps(int r) const { return !kOutputHoldsHistory || r < n; }

  // Frees its room in L2, once nobody reads it. A block's threads share the work.
  DEVICE void discard(int tiles, int thread) const {
#pragma unroll 1
    for (int i = 1; i < tiles; ++i) {
      char* const own = row(i * kTile + thread / 2) + thread % 2 * kLineBytes;
#pragma unroll 1
      for (int at = 0; at < i * kTileBytes; at += 2 * kLineBytes) discard_l2(own + at);
    }
  }
};

// Stores one lane's share of a tile, two steps at a time.
template <class Precision>
struct HistoryWriter {
  using Step = SplitFragment<Precision::kParts>;

  char* first;
  int pitch;
  bool is_read;

  HistoryWriter() = default;

  DEVICE HistoryWriter(const History<Precision>& history, const TileView& view, bool has_readers)
      : first(pinned(history.at(view.row(), view) + view.lane.column() * 4)),
        pitch(history.pitch),
        is_read(has_readers && history.keeps(view.row())) {}

  // Of an odd step and the step before it.
  DEVICE void store(int step, const Step& earlier, const Step& later) const {
    char* to = first + (step - 1) * kRegTile * 2 * Precision::kParts;
#pragma unroll
    for (int p = 0; p < Precision::kParts; ++p, to += kSlabBytes / 2)
#pragma unroll
      for (int h = 0; h < 2; ++h)
        st_relaxed_if(is_read, to + h * pitch, chunk_of(h, earlier.part[p], later.part[p]));
  }
};

// One thread's share of the 128 rows of history from `top`. Their addresses are ready before the
// task waits.
struct HistoryRows {
  static constexpr int kChunks = kTile * kSlabBytes / 16 / kThreads;

  const char* first;
  uint32_t steps[kChunks];  // from there to each of its rows
  int place;                // in a stage

  template <class Precision>
  DEVICE HistoryRows(const History<Precision>& history, int top, int thread) {
    const int line = thread / 8, r = top + line / kRegTile * kRegTile + line % 8 * 2 + line / 8 % 2;
    first = history.row(r) + thread % 8 * 16, place = (thread ^ line % 8) * 16;
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      steps[i] = kOutputHoldsHistory ? history.row(r + i * kTile / kChunks) - history.row(r)
                                     : i * kTile / kChunks * history.pitch;
    first = pinned(first), place = pinned(place);
  }

  DEVICE const char* chunk(int i, uint32_t slab) const {
    return first + (steps[i] + slab * kSlabBytes);
  }

  DEVICE uint4& staged(int i, char* stage) const {
    return reinterpret_cast<uint4*>(stage + place)[i * kThreads];
  }

  // Starts copying one slab.
  DEVICE void fetch(char* stage, uint32_t slab) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) cp_async_16(&staged(i, stage), chunk(i, slab));
  }
};

// Subtracts the products of tile columns [first, end): of rows[0] by each of the others, from a
// strip each, or by itself if it is alone. A *stage* is a slab of each. `slabs` must be free on
// entry, and are free again after the block's next barrier. A slot table's worth are when it calls
// `meanwhile`.
template <class Precision, int kRows, class Meanwhile>
DEVICE void subtract_columns(Strip* strips, const HistoryRows (&rows)[kRows], const TileView& view,
                             int first, int end, Slab* slabs, Meanwhile meanwhile) {
  constexpr int kCount = kRows > 1 ? kRows - 1 : 1, kStages = kStagedSlabs / (kCount + 1);
  // With stages to spare, a product runs on through the next barrier, which hides that.
  constexpr bool kOverlaps = kMayOverlap<Precision> && kStages > 3;
  constexpr int kAhead = kStages - 1 - kOverlaps;
  using Stage = Slab[kCount + 1];
  static_assert(sizeof(SlotTable) <= kAhead * sizeof(Stage));
  Stage* const stages = reinterpret_cast<Stage*>(slabs);
  constexpr int kSlabs = History<Precision>::kTileSlabs;
  const int first_slab = first * kSlabs, count = (end - first) * kSlabs;
  const auto fetch = [&](int slab, int stage) {
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      if (slab < count) rows[r].fetch(stages[stage][r], first_slab + slab);
    cp_async_commit();
  };
  const auto after = [](int stage) { return stage + 1 == kStages ? 0 : stage + 1; };
  int stage = kStages - 1 - (count - 1) % kStages, spare = stage;
#pragma unroll 1
  for (int slab = 0; slab < kAhead; ++slab) fetch(slab, spare), spare = after(spare);
  assume(count > 0);  // or ptxas would make each product wait for the last
#pragma unroll 1
  for (int slab = 0; slab < count; ++slab) {
    cp_async_wait<kAhead - 1>();
    publish_slabs();
    __syncthreads();
    subtract_slab<Precision, kCount, kOverlaps>(
        strips, stages[stage][0], &stages[stage][kRows > 1], view,
        kRows > 1 ? kSteps : view.warp + 1,
        [&] { slab + 1 < count ? fetch(slab + kAhead, spare) : meanwhile(); });
    spare = after(spare), stage = after(stage);
  }
  if constexpr (kOverlaps) finish_products<kCount>(strips);
}

}  // namespace potrf
"""

SOURCES["factor/tiled/fresh.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/fresh.cuh"
// A *fresh* tile of the history, at `high`: one that the task to its right reads as it is written.
//
// Waiting. The flag that vouches for a tile comes two trips to L2 after its last word. So the task
// that makes a fresh tile blanks it first, and says that it is *coming* a few steps before its end.
// The next tasks of its row, and of the column that its row starts, then poll it until no word is
// blank. Later tasks go by the flag.
#pragma once

#include "factor/tiled/blanks.cuh"
#include "factor/tiled/history.cuh"

namespace potrf {

constexpr int kComingStep = 5;

// The block meets here. Whatever its last thread says later vouches for the blanks.
template <class Precision>
DEVICE void blank_tile(const History<Precision>& history, const TileView& view) {
  constexpr int kRowChunks = History<Precision>::kTileBytes / 16;
  const int top = view.top + view.thread / kRowChunks;
  char* const to = history.at(top, view) + view.thread % kRowChunks * 16;
#pragma unroll
  for (int r = 0; r < kTile; r += kThreads / kRowChunks)
    st_relaxed_if(history.keeps(top + r), to + r * int64_t(history.pitch), blanks());
  __syncthreads();
  fence_acq_rel_if(view.thread == kThreads - 1);
}

// One thread's share of a stage, on its way through registers.
struct FreshStage {
  static constexpr int kChunks = 2 * HistoryRows::kChunks;

  const HistoryRows (&rows)[2];
  uint4 chunks[kChunks];

  // Starts loading them all, or only those that have come with blanks.
  DEVICE void ask(int slab, bool all = true) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      ld_relaxed_if(all || largest_word(chunks[i]) == kBlank, chunks[i],
                    rows[i % 2].chunk(i / 2, slab));
  }

  // Returns once the slabs that it has asked for are in the stage.
  DEVICE void take(Slab* stage, int slab) {
    while (any_blank(chunks, kChunks)) ask(slab, false);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) rows[i % 2].staged(i / 2, stage[i % 2]) = chunks[i];
  }
};

// As subtract_columns, to the same bits, for one column whose two tiles are coming.
template <class Meanwhile>
DEVICE void subtract_fresh_column(Strip& strip, const HistoryRows (&rows)[2], const TileView& view,
                                  int column, Slab* slabs, Meanwhile meanwhile) {
  FreshStage fresh{rows};
  fresh.ask(2 * column);
#pragma unroll(kMayOverlap<High> ? 2 : 1)  // the portable product would spill
  for (int half = 0; half < 2; ++half) {
    Slab* const stage = slabs + kStagedSlabs - 4 + 2 * half;
    fresh.take(stage, 2 * column + half);
    publish_slabs();
    __syncthreads();
    subtract_slab<High>(&strip, stage[0], stage + 1, view, kSteps,
                        [&] { half ? meanwhile() : fresh.ask(2 * column + 1); });
  }
}

}  // namespace potrf
"""

SOURCES["factor/tiled/params.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/params.cuh"
// What a launch of the tile kernel is told.
#pragma once

#include "factor/tiled/workspace.cuh"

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
  int group;         // matrices whose tasks are drawn together
  int prefetch;      // whether blocks ask L2 for the tiles of tasks yet to be drawn
  int wide_columns;  // the first so many have wide tasks: a multiple of 4, and not all
  int first_fresh;   // the first tile column whose tiles are fresh, where a kernel has any
  int late_mirrors;  // so many of the last tasks leave their mirror tiles to tickets of their own
};

struct Words {
  uint32_t* start;
  int64_t count;
};

struct TileParams {
  Operands operands;
  Words next_control;  // zeroed for the next call
  Workspace workspace;
  Panel panel;
  AttemptRange attempts;
  Schedule schedule;
  int batch, n;
};

DEVICE int first_column(const TileParams& params) { return kTakesPanels ? params.panel.first : 0; }
DEVICE int end_column(const TileParams& params) {
  return kTakesPanels ? params.panel.end : params.workspace.tiles;
}

// The whole grid shares the work.
DEVICE void clear(Words words) {
#pragma unroll 1
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < words.count; i += gridDim.x * kThreads)
    words.start[i] = 0;
}

}  // namespace potrf
"""

SOURCES["factor/tiled/order.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/order.cuh"
// The order of the tile kernel's tickets. A task needs only those before it.
//
// Matrices go group by group, and those of a group take turns. After its first tile, a matrix's
// tasks come in *runs*, one for each column from top to bottom. The next diagonal tile, which all
// its column will wait for, is drawn early in the run.
//
// Where tasks are wide, a run has two columns. Two such runs take turns, a few rows at a time, so
// that the second finds those rows' history in L2.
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

  DEVICE bool is_wide(TaskPlace place) const {
    return kMayBeWide && place.column < wide_columns() && place.row > place.column + 1;
  }

  DEVICE uint32_t per_matrix() const {
    const int columns = end_column(params) - first_column(params), pairs = wide_columns() / 2;
    const int rows = params.workspace.tiles - first_column(params);
    return columns * rows - columns * (columns - 1) / 2 - pairs * (rows - pairs - 1);
  }

  DEVICE uint32_t count() const { return per_matrix() * params.batch; }

  // The task with this index in the run of one column.
  DEVICE TaskPlace in_run(int matrix, int column, int index) const {
    // A diagonal task that does not poll can only start on the tile to its left once that is done.
    const int diagonal = min(kPollsData ? 1 : 4, params.workspace.tiles - column - 1);
    if (index < diagonal || column + 1 == end_column(params))
      return {matrix, column + index + 1, column};
    return index > diagonal ? TaskPlace{matrix, column + index, column}
                            : TaskPlace{matrix, column + 1, column + 1};
  }

  // The same for the two wide runs that start at this column. The first is longer by two.
  DEVICE TaskPlace in_wide_runs(int matrix, int column, int index) const {
    if (index >= 2) {
      const int top = (index - 2) / (2 * kTurn) * kTurn, own = (index - 2) % (2 * kTurn);
      const int turn = min(kTurn, params.workspace.tiles - column - 1 - top);
      index = top + own + (own < turn ? 2 : -turn), column += own < turn ? 0 : 2;
    }
    if (index < 2) return {matrix, column + 1, column + index};
    return {matrix, column + max(index - 1, 2), index == 3 ? column + 2 : column};
  }

  DEVICE TaskPlace place(uint32_t ticket) const {
    const uint32_t first = ticket / (per_matrix() * params.schedule.group) * params.schedule.group;
    const uint32_t size = min(uint32_t(params.schedule.group), uint32_t(params.batch) - first);
    ticket -= first * per_matrix();
    int index = ticket / size, column = first_column(params);
    const int matrix = first + ticket % size, tiles = params.workspace.tiles;
    if (index-- == 0) return {matrix, column, column};
    for (; kMayBeWide && column < wide_columns(); index -= 2 * (tiles - column), column += 4)
      if (index < 2 * (tiles - column)) return in_wide_runs(matrix, column, index);
    for (int run = tiles - column; index >= run; ++column) index -= run--;
    return in_run(matrix, column, index);
  }
};

}  // namespace potrf
"""

SOURCES["factor/tiled/signals.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/signals.cuh"
// Signals of the tile kernel: flags between blocks, and broadcasts within one.
//
// Waiting. A few threads poll, and the rest of their block waits for them at a barrier.
#pragma once

#include "arch/sync.cuh"
#include "factor/tiled/strip.cuh"

namespace potrf {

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

DEVICE uint32_t await_flag(const uint32_t* flag, uint32_t minimum) {
  uint32_t seen;
  do seen = ld_acquire(flag);
  while (seen < minimum);
  return seen;
}

// Raises `flag`, if any, which publishes all that the block stored before its last barrier. The
// last thread fences, as it is needed last. A flag that has been raised further stays there.
DEVICE void raise_flag(uint32_t* flag, uint32_t value) {
  red_release_max_if(flag && threadIdx.x == kThreads - 1, flag, value);
}

}  // namespace potrf
"""

SOURCES["factor/tiled/tallies.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/tallies.cuh"
// The counts that all blocks keep of an attempt: its tickets, and what has become of them.
#pragma once

#include "factor/tiled/order.cuh"
#include "factor/tiled/signals.cuh"

namespace potrf {

DEVICE uint32_t draw_ticket(const TileParams& params, int attempt) {
  const Control& control = params.workspace.control;
  const int first = first_column(params);
  return atomicAdd(first > 0 ? control.panel_tickets + first : &control.tallies[attempt].tickets,
                   1u);
}

// Up to so many of an attempt's last tasks leave their mirror tiles to the idle blocks.
DEVICE uint32_t late_mirrors(const TileParams& params, int attempt) {
  return attempt <= kHighest ? params.schedule.late_mirrors : 0;
}

DEVICE uint32_t draw_mirror(const TileParams& params, int attempt) {
  return atomicAdd(&params.workspace.control.tallies[attempt].mirrors, 1u);
}

// How many of an attempt's tasks and late mirror tiles there are to finish.
DEVICE uint32_t all_stores(const TileParams& params, int attempt) {
  const uint32_t tasks = TaskOrder<false>{params}.count();
  return tasks + min(late_mirrors(params, attempt), tasks);
}

// Waits until all the stores of an attempt that has faulted are visible.
DEVICE uint32_t await_stores(const TileParams& params, int attempt) {
  return await_flag(&params.workspace.control.tallies[attempt].finished,
                    all_stores(params, attempt));
}

// Whether this attempt's first tasks load their tiles while the one before it ends. In a batch they
// could not yet tell which matrices to redo.
DEVICE bool starts_early(const TileParams& params, int attempt) {
  return attempt == kHighest && params.attempts.first == kHigh && params.batch == 1;
}

}  // namespace potrf
"""

SOURCES["factor/tiled/task.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/task.cuh"
// A task of the tile kernel takes one tile of one matrix from A to L. This is what the tasks on the
// diagonal and those under it have in common.
//
// Waiting. The task for tile (i, j) takes tiles (i, k) and (j, k), k < j, from the history as their
// rows' flags rise. Below the diagonal it then solves against tile (j, j), which comes by mail.
// Where tasks poll data, diagonal tile (j, j) gets tile (j, j - 1) by mail as well. So the chain
// from one diagonal tile to the next runs through mail alone, 16 columns at a time. Along a row it
// may run through fresh tiles; see fresh.cuh.
//
// A task that is called off before its steps cancels its mail and ends. Any other carries on with
// junk, as all do after a fault at `highest`. So nobody waits in vain.
#pragma once

#include "factor/tiled/diagonal.cuh"
#include "factor/tiled/faults.cuh"
#include "factor/tiled/fresh.cuh"
#include "factor/tiled/tallies.cuh"

namespace potrf {

struct StepMemory {
  SlotTable table;
  DiagonalScratch scratch;
};

// The scales start in the last slab, which only a scaled tile under the diagonal fills. Without
// that overlap, a pair of blocks would leave L1 half the room.
struct BeforeScales {
  char gap[kStagedSlabs * sizeof(Slab) - sizeof(Scales::column)];
};
struct OverlappingScales : BeforeScales, Scales {};
static_assert(sizeof(StepMemory) <= sizeof(BeforeScales));

struct TileShared {
  union {
    Slab slabs[kStagedSlabs];
    StepMemory steps;
    OverlappingScales scales;
  };
  Norms norms;
  // At `highest`, those of the columns' scales: four to a word, by the parity of their tile column.
  uint32_t exponents[2][kTile / 4];
  Broadcaster::Words agreed[2];
};

// What a task waits for: a count of tile columns in the history, and one mailbox. Both are stamped.
struct Progress {
  uint32_t columns, mailbox;
};

// The points that a task passes, whose times only timeline.cuh takes.
enum Moment { kDrawn, kLoaded, kLastColumnSeen, kUpdated, kMailed, kSolved, kStored, kMoments };

DEVICE void note_moment(const TileParams&, int matrix, int row, int column, Moment);
#ifndef POTRF_TIMELINE
DEVICE void note_moment(const TileParams&, int, int, int, Moment) {}
#endif

template <class Precision, bool kMayBeWide = false>
struct Task {
  const TileParams& params;
  TileShared& shared;
  Broadcaster& broadcast;
  int attempt;
  int matrix;
  int row, column;  // in tiles
  TileView view;
  bool has_right_tile;  // still to make
  bool clears_mirror;   // or else leaves that to a block that has run out of tasks
  bool is_early;        // the attempt before may still be storing
  Progress seen{};
  bool has_asked = false;  // for its mail
  // What the steps under the diagonal read and write.
  Inbox<Precision, true> inbox;
  HistoryWriter<Precision> writer;
  RowFlags* own_flags;

  // For its mail, during the last product. A delivery needs registers to spare there.
  static constexpr bool kAsksEarly = !kPollsData || (kIsHigh<Precision> && !kIsPaired);
  // Those of its steps, before its waits and so off the chain. They too need spare registers.
  static constexpr bool kFindsAddressesEarly = kPollsData && kAsksEarly;
  static constexpr bool kMayBeFresh = kPollsData && kIsHigh<Precision> && !kMayBeWide && !kIsPaired;

  // Whether that column's tiles are. The last two columns have no task to their right.
  DEVICE bool is_fresh(int tile_column) const {
    return kMayBeFresh && tile_column >= params.schedule.first_fresh &&
           tile_column + 2 < end_column(params);
  }

  DEVICE bool is_wide() const { return kMayBeWide && has_right_tile; }

  // Frees the registers that would have kept it until now.
  DEVICE void renew_view() { view = TileView(params.operands, params.n, matrix, row, column); }

  DEVICE RowFlags& flags(int tile_row) const { return params.workspace.flags(matrix, tile_row); }
  DEVICE History<Precision> history() const {
    return {params.workspace.history, matrix, params.workspace.tiles, view};
  }

  DEVICE uint32_t* exponents(const TileView& of) const {
    return shared.exponents[of.left / kTile % 2];
  }

  DEVICE void fill_scales(const TileView& of, Scales& scales, float diagonal) const {
    of.fill_scales<Precision>(scales, diagonal, params.attempts.seed);
    if (kIsHigh<Precision> || kGuardsResidual) return;
    uint32_t word = exponent_of(row_scale<Highest>(diagonal, 0, 0)) << of.thread % 4 * 8;
    word |= __shfl_sync(kAllLanes, word, of.lane.index ^ 1);
    word |= __shfl_sync(kAllLanes, word, of.lane.index ^ 2);
    if (of.thread >= kTile && of.thread % 4 == 0) exponents(of)[of.thread % kTile / 4] = word;
  }

  DEVICE void pass(Moment moment) const { note_moment(params, matrix, row, column, moment); }

  DEVICE static bool guards_residual() { return kIsHigh<Precision> && kGuardsResidual; }

  DEVICE Faults faults() const { return {params.workspace, attempt, matrix}; }

  // The vote shows the compiler that all lanes agree.
  DEVICE bool is_called_off() const {
    return kIsHigh<Precision> && __any_sync(kAllLanes, seen.mailbox & kCalledOff);
  }

  // Polls until progress reaches `minimum`. A trip to L2 is slow, so each one reads all the flags:
  // the mailbox's, then those of the rows that the update reads.
  DEVICE const Broadcaster::Words& poll(Progress minimum) const {
    return broadcast.post<3 + kMayBeWide>([&](int which) {
      RowFlags& of = flags(which == 1 ? row : column + (is_wide() && which == 3));
      const uint32_t* mailbox = row == column ? &of.square_open : &of.triangle_open;
      return await_flag(which ? &of.columns : mailbox, which ? minimum.columns : minimum.mailbox);
    });
  }

  DEVICE void note(const Broadcaster::Words& polled) {
    const uint32_t last = polled[2 + kMayBeWide];
    seen = {min(polled[1], min(polled[2], last)), polled[0]};
    if (kIsHigh<Precision>) seen.mailbox |= (polled[1] | polled[2] | last) & kCalledOff;
  }

  // Acts as a barrier, and polls only if it must.
  DEVICE void await(Progress minimum) {
    if (seen.columns >= minimum.columns && seen.mailbox >= minimum.mailbox) return __syncthreads();
    const auto& polled = poll(minimum);
    __syncthreads();
    note(polled);
  }

  DEVICE void await_mailbox() { await({0, stamp(attempt) + 1}); }

  // Loads the tile and finds its scales. A sender whose data is polled blanks its mailbox too.
  template <class Outgoing>
  DEVICE void begin(Strip& strip, const Outgoing& mail) {
    pass(kDrawn);
    const float diagonal = jittered(view.load_diagonal(), params.attempts.margins.shift);
    view.load(strip, shared.steps.table);
    if (!kIsHigh<Precision> && is_early) broadcast([&] { return await_stores(params, kHigh); });
    if (kPollsData && mail.is_read) mail.blank();
    const auto& polled = poll({});
    fill_scales(view, shared.scales, diagonal);
    __syncthreads();
    note(polled);
  }

  // Lets the receivers poll that mailbox.
  template <class Outgoing>
  DEVICE void open(const Outgoing& mail, uint32_t* flag) const {
    raise_flag(kPollsData && mail.is_read ? flag : nullptr, stamp(attempt) + 1);
  }

  // Scales the tile, and subtracts the columns left of the panel.
  DEVICE void prepare(Strip& strip) const {
    if (kJitters && row == column) view.jitter(strip, params.attempts.margins.shift);
    view.apply_scales(strip, shared.scales);
    if (first_column(params) > 0) subtract_panel_update(strip);
    pass(kLoaded);
  }

  // The update is a row-major matrix with the shape of the panel, padded to whole tiles.
  DEVICE void subtract_panel_update(Strip& strip) const {
    const int corner = first_column(params) * kTile;
    const int64_t height = params.workspace.tiles * kTile - corner;
    const int width = end_column(params) * kTile - corner;
    const float* from = params.workspace.update + (matrix * height + view.row() - corner) * width +
                        view.column() - corner;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float4 v = ld_cs_if(true, from + h * width + b * kRegTile);
        float* x = strip[b].at[h];
        x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
      }
    }
  }

  DEVICE void find_inbox() { inbox = {params.workspace.triangle(matrix, column), view}; }

  // A tile in the last row that goes by mail has no reader in the history.
  DEVICE void find_outlets(bool sends_mail) {
    writer = {history(), view, !sends_mail || row + 1 < params.workspace.tiles};
    own_flags = pinned(&flags(row));
  }

  DEVICE void ask_for_mail() {
    if (!kFindsAddressesEarly) find_inbox();
    if (!kPollsData) find_outlets(false);
    kPollsData ? inbox.ask(0, inbox.kMaxSteps) : inbox.copy_to(shared.steps.table);
    has_asked = true;
  }

  // Subtracts tile columns [done, end), as many at a time as are ready. Under the diagonal, `lefts`
  // has the first column of each strip.
  template <class... Int>
  DEVICE void subtract_history(Strip* strips, int done, int end, Int... lefts) {
    constexpr bool kEndsInSteps = sizeof...(lefts) == 1;
    pass(kLastColumnSeen);
    if (!kEndsInSteps && end <= done) return;
    const HistoryRows rows[] = {{history(), view.top, view.thread},
                                {history(), lefts, view.thread}...};
    while (done < end - (kEndsInSteps && is_fresh(end - 1))) {
      await({stamp(attempt) + done + 1, 0});
      if (is_called_off()) return;
      pass(kLastColumnSeen);
      const int next = min(int(seen.columns - stamp(attempt)), end);
      subtract_columns<Precision>(strips, rows, view, done, next, shared.slabs, [&] {
        if (kEndsInSteps && kAsksEarly && next == end && seen.mailbox > stamp(attempt))
          ask_for_mail();
      });
      done = next;
    }
    if constexpr (kEndsInSteps && kMayBeFresh) {
      if (is_fresh(column)) blank_tile(history(), view);
      if (done < end && await_coming())
        subtract_fresh_column(*strips, rows, view, done, shared.slabs, [&] { ask_for_mail(); });
    }
  }

  // Of the last update's two tiles. Returns false if the attempt is called off.
  DEVICE bool await_coming() {
    const auto& polled = broadcast.post<2>([&](int which) {
      return await_flag(&flags(which ? row : column).coming, stamp(attempt) + column);
    });
    __syncthreads();
    seen.mailbox |= (polled[0] | polled[1]) & kCalledOff;
    pass(kLastColumnSeen);
    return !is_called_off();
  }
};

}  // namespace potrf
"""

SOURCES["factor/tiled/underflow.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/underflow.cuh"
// The tile kernel's part in factor/underflow.cuh. Each warp looks at what it has just stored, and
// adds that to its matrix's record. The next attempt judges the whole record.
#pragma once

#include "factor/tiled/task.cuh"

namespace potrf {

// One warp's look at one tile.
template <class Task>
struct UnderflowGuard {
  const Task& task;
  Underflow seen{};

  DEVICE bool is_wanted() const { return guards_underflow(task.params.attempts.margins); }

  DEVICE int row_exponent(int row) const { return exponent_of(task.shared.scales.row[row]); }

  DEVICE void read_exponents(int (&four)[4], int column) const {
    const uint32_t word = task.exponents(task.view)[column / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) four[i] = word >> 8 * i & 0xff;
  }

  // Whether any weight in the tile may count.
  DEVICE bool is_uneven() const {
    const TileView& view = task.view;
    const int chosen = task.exponents(view)[0] & 0xff, first = 4 * view.lane.index;
    int columns[4];
    read_exponents(columns, first);
    bool is_far = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      is_far |= view.left + first + i < view.n && are_far_apart(columns[i], chosen);
      is_far |= view.top + first + i < view.n && are_far_apart(row_exponent(first + i), chosen);
    }
    return __any_sync(kAllLanes, is_far);
  }

  DEVICE void weigh(const RegTile& x, int strip, int step, bool is_corner = false) {
    const TileView& view = task.view;
    int columns[4];
    read_exponents(columns, step * kRegTile + view.lane.column());
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = strip * kRegTile + view.lane.row() + h;
      if (view.top + row < view.n)
        seen.weigh(x.at[h], row_exponent(row), columns,
                   count_left_of_diagonal(is_corner, h, view.lane));
    }
  }

  // Returns this warp's doubts.
  DEVICE uint32_t report() {
    seen.add_to(task.params.workspace.control.underflows[task.matrix], task.view.lane);
    return seen.matters(task.view.n) || int(seen.fading) > 0 ? kUnderflow : 0;
  }

  DEVICE uint32_t under_diagonal(const Strip& solved) {
    if (!is_wanted() || !is_uneven()) return 0;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) weigh(solved[b], task.view.warp, b);
    return report();
  }

  // For the step that this warp has led, whose other register tiles are still in the slot table.
  DEVICE uint32_t on_diagonal(const RegTile& corner) {
    const TileView& view = task.view;
    const int step = view.warp, top = view.top + step * kRegTile;
    if (!is_wanted() || top >= view.n) return 0;
    const Unscaled a{{view.input, nullptr}, view.n, task.params.attempts.margins.shift};
    const float* scales = task.shared.scales.row + step * kRegTile + view.lane.row();
    const float2 diagonal = a.diagonal_pair(top + view.lane.row());
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, {scales[0], scales[1]}, top, view.n, view.lane);
    seen.fading = a.fading_of(corner, diagonal, top, view.lane);
    if (is_uneven()) {
      weigh(corner, step, step, true);
#pragma unroll 1
      for (int strip = step + 1; strip < view.live_strips(); ++strip)
        weigh(task.shared.steps.table[strip][step].read_tile(view.lane), strip, step);
    } else if (!unlinked && !seen.fading) {
      return 0;
    }
    if (unlinked) seen.search<kSteps>(a, top, unlinked, view.lane);
    return report();
  }
};

template <class Task>
DEVICE UnderflowGuard<Task> underflow_guard(const Task& task) {
  return {task};
}

}  // namespace potrf
"""

SOURCES["factor/tiled/diagonal_task.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/diagonal_task.cuh"
// The task for a tile on the diagonal: SYRK, then POTRF. See task.cuh for what it waits for.
#pragma once

#include "factor/probe.cuh"
#include "factor/tiled/large_entries.cuh"
#include "factor/tiled/task.cuh"
#include "factor/tiled/underflow.cuh"

namespace potrf {

// In a large batch, finished matrices' history would crowd the others' out of L2. With more tiles
// than this, discarding it takes longer than it saves.
constexpr int kMaxDiscardedTiles = 5;

// One warp's part in taking the tile to the left from the mail, a step at a time. The first pivots
// wait for this, so the first warp leaves its last steps until it is ready to make them.
template <class Precision>
struct LeftTile {
  static constexpr int kParts = Precision::kParts, kFirstLate = 4;

  Inbox<Precision, false> inbox;
  SlotTable& table;

  // Returns this warp's own slot.
  DEVICE SplitFragment<kParts> receive(int step, bool waits = true) {
    inbox.take(table, step);
    SplitFragment<kParts> own;
#pragma unroll
    for (int p = 0; p < kParts; ++p) own.part[p] = inbox.words[p];
    if (step + 1 < kSteps) inbox.ask(step + 1);
    waits ? barrier_sync<kMailBarrier>(kWarps) : bar_arrive<kMailBarrier>(kWarps);
    return own;
  }

  DEVICE void subtract(Strip& strip) {
    inbox.ask(0);
#pragma unroll 1
    for (int step = 0; step < (inbox.warp ? kSteps : kFirstLate); ++step) {
      const NegatedA<kParts> own(receive(step));
      for_reg_tiles<0, kSteps>(inbox.warp + 1, [&](int b) {
        strip[b] =
            subtract_product(strip[b], own, table[step][b].template read<kParts>(inbox.lane));
      });
    }
  }

  DEVICE void subtract_late(RegTile& corner) {
#pragma unroll
    for (int step = kFirstLate; step < kSteps; ++step) {
      const SplitFragment<kParts> own = receive(step, step + 1 < kSteps);
      corner = subtract_product(corner, NegatedA<kParts>(own), own);
    }
  }
};

template <class Precision, bool kMayBeWide>
DEVICE void run_on_diagonal(Task<Precision, kMayBeWide>& task) {
  const TileParams& params = task.params;
  const TileView& view = task.view;
  TileShared& shared = task.shared;
  const int matrix = task.matrix, column = task.column;
  RowFlags& flags = task.flags(column);
  const bool is_last = column + 1 == params.workspace.tiles;
  const bool follows = kPollsData && column > first_column(params);
  Mail<Precision, true> mail(is_last ? nullptr : params.workspace.triangle(matrix, column), view);
  if (!kPollsData && !is_last)
    mail.flag = &flags.triangle_open, mail.raised = stamp(task.attempt) + 1;
  Strip strip;
  const NormSample sample(view, task.guards_residual());
  task.begin(strip, mail);
  const float norm = task.guards_residual() ? shared.norms.note_input(sample, view) : kMaxFloat;
  // The first tile has no time to spare for this.
  if (task.guards_residual() && column > 0 && has_large_entry(strip, view, shared.norms))
    return task.faults().template report_doubts<Precision>(kLargeEntry, view.lane);
  task.open(mail, &flags.triangle_open);
  task.prepare(strip);
  if (kIsPaired) task.renew_view();

  SlotTable& table = shared.steps.table;
  const DiagonalWarp<Precision> own(strip, view, shared.scales, table, shared.steps.scratch, mail,
                                    norm);
  if (follows) task.await_mailbox();
  task.subtract_history(&strip, first_column(params), column - follows);
  if (task.is_called_off()) return mail.cancel();
  __syncthreads();
  task.pass(kUpdated);
  LeftTile<Precision> left{{params.workspace.square(matrix, column - 1), view}, table};
  // The vote keeps the compiler from joining this test to those of the other warps' paths.
  const bool is_late = __any_sync(kAllLanes, follows && view.thread < 32);
  if (follows) left.subtract(strip);
  task.pass(kMailed);
  const float min_pivot = params.attempts.margins.min_pivot;
  Findings found = own.factor(strip, min_pivot, [&](RegTile& corner) {
    if (kPollsData && is_late) left.subtract_late(corner);
  });
  task.pass(kSolved);
  // The last task has waited, at first hand or not, until every other has done its reading.
  if (!kPollsData && !kOutputHoldsHistory && is_last && column < kMaxDiscardedTiles) {
    task.history().discard(params.workspace.tiles, view.thread);
    params.workspace.discard_mailboxes(matrix, view.thread);
    __syncwarp();
  }
  if (!kIsHigh<Precision> && column + view.warp == 0 && min_pivot > 0.0f &&
      view.n <= kMaxProbedOrder && starts_exact(found.corner, view.lane))
    found.doubts |= kExactStart;
  if constexpr (!kIsHigh<Precision>)
    found.doubts |= underflow_guard(task).on_diagonal(found.corner);
  if (task.guards_residual()) {
    const float allowance = shared.norms.judge(found, view, shared.scales, table);
    if (view.thread == 32) atomicCAS(&flags.allowance, 0u, __float_as_uint(allowance));
  }
  task.faults().template report_doubts<Precision>(found.doubts, view.lane);
  task.pass(kStored);
}

}  // namespace potrf
"""

SOURCES["factor/tiled/lower_task.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/lower_task.cuh"
// The task for a tile under the diagonal: GEMM, then TRSM. See task.cuh for what it waits for.
//
// A *wide* task makes two tiles side by side, and so reads its own row's history once for both. It
// updates them together, parks the right one in shared memory, finishes the left one, and goes on
// as the right one's task.
#pragma once

#include "factor/tiled/task.cuh"
#include "factor/tiled/underflow.cuh"

namespace potrf {

// A precision whose GEMMs cannot read the history itself overloads this.
template <class Precision>
DEVICE void copy_for_gemms(Precision, const Workspace&, int64_t, const TileView&, const Strip&) {}

// Returns once every warp's slot of this step is in the table. The first steps have had time to
// arrive, and come together. So do later ones where tasks may be wide, and the chain matters less.
template <bool kMayBeWide, class Precision>
DEVICE void receive(Inbox<Precision, true>& inbox, int step, SlotTable& table) {
  constexpr int kFirst = Inbox<Precision, true>::kMaxSteps, kLater = kMayBeWide ? kFirst : 1;
  if (!kPollsData) return cp_async_wait<0>(), __syncthreads();
  const auto starts_delivery = [](int at) { return at >= kFirst && at % kLater == 0; };
  if (step == 0 || starts_delivery(step))
    inbox.take(table, step, step ? kLater : kFirst), __syncthreads();
  if (step + kLater < kSteps && starts_delivery(step + kLater)) inbox.ask(step + kLater, kLater);
}

// Solves the strip against the column's diagonal tile. The output can wait, so only the mail and
// the history are stored here, and the row's flags raised.
template <class Precision, bool kMayBeWide>
DEVICE void solve_strip(Task<Precision, kMayBeWide>& task, Strip& strip,
                        const Mail<Precision, false>& outgoing) {
  constexpr int kParts = Precision::kParts;
  const TileView& view = task.view;
  if (!task.kAsksEarly) task.find_outlets(outgoing.is_read);
  const uint32_t count = stamp(task.attempt) + task.column + 1;
  SlotTable& table = task.shared.steps.table;
  const auto eliminate = [&](const SplitFragment<kParts>& solved, int step, int b) {
    const auto below = table[step][b].template read<kParts>(view.lane);
    strip[b] = subtract_product(strip[b], NegatedA<kParts>(solved), below);
  };
  // A step needs only its own register tile, so the others take the last step while it solves.
  SplitFragment<kParts> earlier{};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const RightSolver<Precision> solver(strip[step]);
    if (kPollsData || step == 0) receive<kMayBeWide>(task.inbox, step, table);
    if (step == 0) task.pass(kMailed);
    if (step == kComingStep && task.kMayBeFresh)
      red_relaxed_max_if(task.is_fresh(task.column) && view.thread == kThreads - 1,
                         &task.own_flags->coming, count);
    strip[step] = solver.solve(table[step][step], view.lane);
#pragma unroll
    for (int b = 1; b < kSteps; ++b)
      if (step > 0 && b > step) eliminate(earlier, step - 1, b);
    const SplitFragment<kParts> solved = split<kParts>(strip[step]);
    if (step + 1 < kSteps) eliminate(solved, step, step + 1);
    outgoing.send(step, solved);
    if (step % 2) task.writer.store(step, earlier, solved);
    earlier = solved;
  }
  task.pass(kSolved);
  if (kIsPaired) task.renew_view();
  __syncthreads();
  raise_flag(&task.own_flags->columns, count);
}

// Rounds a solved strip as `high` has rounded it for the history. Returns false if the attempt is
// called off, which then shows in place of the allowance.
template <class Precision, bool kMayBeWide>
DEVICE bool round_and_guard(const Task<Precision, kMayBeWide>& task, Strip& solved) {
  if (!task.guards_residual()) {
#pragma unroll
    for (RegTile& x : solved) x = rounded(x);
    return true;
  }
  const uint32_t* const word = &task.flags(task.column).allowance;
  uint32_t allowance = ld_relaxed(word);
  const Errors errors = round_strip(solved, task.view, task.shared.scales);
  while (!allowance) allowance = ld_relaxed(word);
  if (__any_sync(kAllLanes, allowance == stamp(kHigh) + kCalledOff)) return false;
  task.faults().template report_doubts<Precision>(errors.doubts(__uint_as_float(allowance)),
                                                  task.view.lane);
  return true;
}

// What a wide task keeps in the slabs.
struct WideMemory {
  SlotTable table, parked;
  Scales right_scales;
};

// Loads a wide task's right tile, subtracts the columns left of both, and parks that one.
template <class Precision, bool kMayBeWide>
DEVICE void update_both(Task<Precision, kMayBeWide>& task, Strip (&strips)[2]) {
  static_assert(!kMayBeWide || sizeof(WideMemory) <= sizeof(BeforeScales));
  WideMemory& memory = reinterpret_cast<WideMemory&>(task.shared.slabs);
  const TileView &view = task.view, right = view.to_the_right();
  const float diagonal = right.load_diagonal();
  right.load(strips[1], memory.table);
  if (task.clears_mirror) right.clear_mirror();
  task.fill_scales(right, memory.right_scales, diagonal);
  __syncthreads();
  right.apply_scales(strips[1], memory.right_scales);
  if (kPollsData) task.await_mailbox();
  task.subtract_history(strips, 0, task.column, view.left, right.left);
  __syncthreads();
#pragma unroll
  for (int b = 0; b < kSteps; ++b) memory.parked[b][view.warp].write_tile(strips[1][b], view.lane);
}

// Makes a wide task, whose left tile is done, its right tile's task.
template <class Precision, bool kMayBeWide>
DEVICE void move_right(Task<Precision, kMayBeWide>& task, Strip& strip) {
  const SlotTable& parked = reinterpret_cast<WideMemory&>(task.shared.slabs).parked;
#pragma unroll
  for (int b = 0; b < kSteps; ++b) strip[b] = parked[b][task.view.warp].read_tile(task.view.lane);
  ++task.column, task.view = task.view.to_the_right();
  task.seen = {}, task.has_right_tile = task.has_asked = false;
  task.pass(kDrawn);
}

// Takes a strip that has had all its updates to L. Returns false if the attempt is called off.
template <class Precision, bool kMayBeWide>
DEVICE bool finish_strip(Task<Precision, kMayBeWide>& task, Strip& strip,
                         const Mail<Precision, false>& outgoing) {
  const TileParams& params = task.params;
  task.pass(kUpdated);
  if (!task.has_asked) task.await_mailbox();
  if (task.is_called_off()) return false;
  if (!task.has_asked) task.ask_for_mail();

  solve_strip(task, strip, outgoing);
  // The flag must not queue behind the stores. Where there are guards, they give it time enough.
  if (kPollsData && !task.guards_residual()) __syncthreads();
  if constexpr (kIsHigh<Precision>)
    if (!round_and_guard(task, strip)) return false;
  StripWriter(task.view, task.shared.scales).store(strip, task.shared.steps.table);
  copy_for_gemms(Precision{}, params.workspace, task.matrix, task.view, strip);
  if constexpr (!kIsHigh<Precision>)
    if (const uint32_t doubts = underflow_guard(task).under_diagonal(strip))
      task.faults().template report_doubts<Precision>(doubts, task.view.lane);
  return true;
}

template <class Precision, bool kMayBeWide>
DEVICE void run_under_diagonal(Task<Precision, kMayBeWide>& task) {
  const TileParams& params = task.params;
  const TileView& view = task.view;
  const int last = task.column + task.is_wide();
  const bool leads = kPollsData && task.row == last + 1 && task.row < end_column(params);
  const Mail<Precision, false> outgoing(
      leads ? params.workspace.square(task.matrix, last) : nullptr, view);
  Strip strips[2];
  Strip& strip = strips[0];
  task.begin(strip, outgoing);
  task.open(outgoing, &task.flags(task.row).square_open);
  task.prepare(strip);
  // The mirror tile is cleared while the task would otherwise wait.
  const bool is_urgent = kPollsData && last == first_column(params);
  if (task.clears_mirror && !is_urgent && !task.is_called_off()) view.clear_mirror();
  if constexpr (kMayBeWide)
    if (task.is_wide() && !task.is_called_off()) update_both(task, strips);

#pragma unroll 1
  for (const int done = task.is_wide() ? task.column : first_column(params);;
       move_right(task, strip)) {
    if (task.kFindsAddressesEarly) task.find_inbox(), task.find_outlets(leads && !task.is_wide());
    if (kPollsData) task.await_mailbox();
    task.subtract_history(&strip, done, task.column, view.left);
    if (!finish_strip(task, strip,
                      task.is_wide() ? Mail<Precision, false>(nullptr, view) : outgoing))
      return outgoing.cancel();
    if (task.clears_mirror && is_urgent) view.clear_mirror();
    task.pass(kStored);
    if (!task.is_wide()) return;
    __syncwarp();
  }
}

}  // namespace potrf
"""

SOURCES["factor/tiled/plain_task.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/plain_task.cuh"
// A task of the tile kernel in the attempt kPlain; see factor/plain.cuh for its arithmetic.
//
// Layout. Warp w holds strip w of the tile, unscaled. The right operand of each product, or the
// triangle of a solve, is a tile of L in shared memory. The zeros are an earlier attempt's.
//
// Waiting. As any task's, but by flags alone: the output is its history and its mail. No task but
// a matrix's first writes before it has waited, so that one may still keep kHighest's factor.
#pragma once

#include "core/plain_tile.cuh"
#include "core/view.cuh"
#include "factor/probe.cuh"
#include "factor/tiled/task.cuh"

namespace potrf {

struct PlainShared {
  PlainTile<kSteps> tile;
  Divisor<float> diagonal[kTile];
};
static_assert(sizeof(PlainShared) <= sizeof(TileShared::slabs));

// POTRF of a register tile, with `rows` real rows. Its upper triangle may hold anything, before
// and after.
DEVICE void factor_plainly(RegTile& x, int rows, PairedLane lane) {
  const int top = lane.patch.row(), left = lane.patch.column();
#pragma unroll
  for (int k = 0; k < kRegTile; ++k) {
    const int q = k / 4, i = k % 4;
    const float found = lane.from_patch(k / 2 * 4 + q, x.at[k % 2][i]);
    const float pivot = k < rows ? found : 1.0f;
    const auto root = Root<float>::of(pivot);
    float own[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      own[h] = root.divide(lane.from(q, x.at[h][i]));
      if (lane.q == q) x.at[h][i] = top + h == k ? root.root : own[h];
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float other = lane.from_patch((left + j) / 2 * 4, own[j % 2]);
#pragma unroll
      for (int h = 0; h < 2; ++h)
        if (left + j > k) x.at[h][j] = fmaf(-own[h], other, x.at[h][j]);
    }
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

  // This warp's strip of the tile of L at (top, left).
  DEVICE ViewStrip of_l(int top, int left) const {
    const View l = lower_triangle(view.output, view.n, stored_order(view.n), kOutputByColumns);
    return {l, top + view.warp * kRegTile, left, view.lane};
  }

  DEVICE void add_input(Strip& strip, float shift) const {
    Strip input;
    view.load_unstaged(input);
#pragma unroll
    for (int e = 0; e < 8 * kSteps; ++e) {
      const float entry = input[e / 8].at[e / 4 % 2][e % 4];
      const bool is_diagonal = view.row() + e / 4 % 2 == view.column() + e / 8 * kRegTile + e % 4;
      strip[e / 8].at[e / 4 % 2][e % 4] += is_diagonal ? shifted(entry, shift) : entry;
    }
  }

  // For sums in blocks: adds the earlier tile columns' sum, which waits in this tile's place in L,
  // to that of column `done`. Unless that is the last, the total goes there, and the strip is
  // zeroed.
  DEVICE void accumulate(Strip& strip, int done) const {
    const ViewStrip own = of_l(view.top, view.left);
    if (done > 0) {
      const auto earlier = own.fetch_run<kSteps>();
#pragma unroll
      for (int b = 0; b < kSteps; ++b) strip[b] = strip[b] + earlier[b];
    }
    if ((done + 1) * kTile == view.left) return;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) own.store(strip[b], b * kRegTile), strip[b] = {};
  }

  // Copies a tile from the row of this task's diagonal tile to shared memory.
  DEVICE void stage(int left) const {
    const auto fetched = of_l(view.left, left).fetch_run<kSteps>();
    __syncthreads();
#pragma unroll
    for (int b = 0; b < kSteps; ++b) shared.tile.put(fetched[b], view.warp, b, view.lane);
    __syncthreads();
  }

  // Subtracts the products of the tile column that starts at `left`.
  DEVICE void subtract(Strip& strip, int left) const {
    stage(left);
    const ViewStrip own = of_l(view.top, left);
    const bool needs_all = view.top != view.left || view.warp >= kSteps / 2;
    auto next = own.fetch<1>(0);
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const WholeRows rows(next[0], lane);
      next = own.fetch<1>(min(step + 1, kSteps - 1) * kRegTile);
#pragma unroll
      for (int b = 0; b < kSteps; ++b)
        if (b < kSteps / 2 || needs_all)
          strip[b] = shared.tile.subtract(strip[b], rows, b, step, summing, lane);
    }
  }

  // Call with this warp's register tile on the diagonal in shared memory. Returns entry i to lane
  // i.
  DEVICE float put_divisors() const {
    const int r = view.warp * kRegTile + view.thread % kRegTile;
    const float root = shared.tile.quads.at(r, r);
    if (view.thread % 32 < kRegTile) shared.diagonal[r] = Divisor<float>::of(root);
    return root;
  }

  DEVICE void solve(const Strip& strip) const {
    stage(view.left);
    put_divisors();
    __syncthreads();
    const ViewStrip own = of_l(view.top, view.left);
    shared.tile.solve<false>(strip, kSteps, shared.diagonal, summing, lane,
                             [&](const RegTile& x, int column) { own.store(x, column); });
  }

  // At step k, warp k factors its register tile on the diagonal. The warps below solve against
  // that, and then subtract what they all have found. Returns the order of the first leading minor
  // that ends in this warp's rows and is not positive definite, or zero.
  DEVICE int factor(Strip& strip) const {
    const ViewStrip own = of_l(view.top, view.left);
    const int top = view.top + view.warp * kRegTile;
    uint32_t faults = 0;
    __syncthreads();
#pragma unroll 1
    for (int step = 0; step < view.live_strips(); ++step) {
      if (view.warp == step) {
        factor_plainly(strip[0], view.n - top, lane);
        shared.tile.put(strip[0], step, step, view.lane);
        __syncwarp();
        faults = __ballot_sync(kAllLanes, !(put_divisors() > 0.0f));
      }
      __syncthreads();
      if (view.warp > step) {
        shared.tile.solve_step<false>(strip[0], step, shared.diagonal, lane);
        shared.tile.put(strip[0], view.warp, step, view.lane);
      }
      __syncthreads();
      if (view.warp >= step) own.store(strip[0], step * kRegTile);
      if (view.warp > step)
        shared.tile.eliminate<false>(strip, step, view.warp - step, summing, lane);
    }
    return faults ? top + __ffs(faults) : 0;
  }
};

// kHighest's doubts, less any that the whole matrix's record of underflow dispels.
DEVICE uint32_t remaining_doubts(const Task<Highest>& task) {
  const Workspace& workspace = task.params.workspace;
  const uint32_t doubts = ld_acquire(Faults{workspace, kHighest, task.matrix}.word());
  const Underflow& record = workspace.control.underflows[task.matrix];
  const Underflow all{ld_relaxed(&record.loss),      ld_relaxed(&record.largest),
                      ld_relaxed(&record.weak_rows), ld_relaxed(&record.empty_rows),
                      ld_relaxed(&record.excess),    ld_relaxed(&record.fading)};
  return all.matters(task.view.n) ? doubts : doubts & ~kUnderflow;
}

// Whether kHighest's factor stands after all. If so, this attempt is called off.
DEVICE bool stands(Task<Highest>& task, uint32_t doubts) {
  static_assert(Probe::kRowBytes * kMaxProbedOrder <= sizeof(TileShared::slabs));
  const TileView& view = task.view;
  const float shift = task.params.attempts.margins.shift;
  const Probe probe{{view.input, view.output}, view.n, shift, view.warp, kWarps, view.lane};
  if (doubts && (doubts != kExactStart || probe.grows())) return false;
  if (view.thread == 0) st_relaxed(Faults{task.params.workspace, kHighest, task.matrix}.word(), 0);
  if (view.warp == 0) task.faults().call_off(view.lane);
  return true;
}

template <bool kIsFirst>
DEVICE void run_plain(Task<Highest>& task) {
  const TileView& view = task.view;
  const uint32_t doubts = kIsFirst ? 0 : task.broadcast([&] { return remaining_doubts(task); });
  if (!kIsFirst && task.row == 0 && stands(task, doubts)) return;
  // The votes show the compiler that all lanes agree.
  const bool may_be_singular = !kIsFirst && __any_sync(kAllLanes, doubts != kUnderflow);
  // Each use finds its addresses anew, or they would all take registers throughout.
  const auto plain = [&] {
    task.renew_view();
    return PlainWarp(view, reinterpret_cast<PlainShared&>(task.shared.slabs),
                     may_be_singular ? Summing::kInTurn : Summing::kInBlocks);
  };
  // After a fault only the flags matter, and they must still rise in their order.
  const bool is_moot =
      __any_sync(kAllLanes, task.broadcast([&] { return ld_acquire(task.faults().word()); }));
  const bool is_diagonal = task.row == task.column;
  const uint32_t zero = stamp(kPlain);
  const auto is_called_off = [&] {
    return __any_sync(kAllLanes, max(task.seen.columns, task.seen.mailbox) == zero + kCalledOff);
  };

  // Sums in blocks take A's entry last, or it would absorb many small terms.
  Strip strip{};
#pragma unroll 1
  for (int done = 0;; ++done) {
    if (done == (may_be_singular ? 0 : task.column))
      plain().add_input(strip, task.params.attempts.margins.shift);
    if (done == task.column) break;
    task.await({zero + done + 1, 0});
    if (is_called_off()) return;
    if (is_moot) continue;
    plain().subtract(strip, done * kTile);
    if (!may_be_singular) plain().accumulate(strip, done);
  }
  if (!is_diagonal) task.await_mailbox();
  if (is_called_off()) return;
  if (!is_moot && !is_diagonal) plain().solve(strip);
  const int order = !is_moot && is_diagonal ? plain().factor(strip) : 0;
  if (order && view.lane.index == 0) task.faults().report_breakdown(order);
  RowFlags& flags = task.flags(task.row);
  __syncthreads();
  is_diagonal ? raise_flag(&flags.triangle_open, zero + 1)
              : raise_flag(&flags.columns, zero + task.column + 1);
}

}  // namespace potrf
"""

SOURCES["factor/tiled/kernel.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/kernel.cuh"
// The tile kernel: one launch factors a panel of tile columns, or whole matrices, left-looking.
//
// Waiting. Blocks draw tasks from a ticket counter, in the order of order.cuh. A task waits only
// for earlier tickets, so the launch cannot deadlock however few blocks are resident. When the
// tickets run out, blocks clear the last tasks' mirror tiles and wait for every task's verdict. If
// a matrix faulted, they all draw again in the next attempt, for those matrices alone.
#pragma once

#include "factor/tiled/diagonal_task.cuh"
#include "factor/tiled/lower_task.cuh"
#include "factor/tiled/plain_task.cuh"

namespace potrf {

// Asks L2 for the tile that some block will load about half a task after this one has ended.
// The first warp is drawing a ticket and the last is raising a flag, so those between do it.
DEVICE void prefetch_tile(const TileParams& params, uint32_t ticket) {
  const TaskOrder<false> order{params};
  const uint32_t line = fresh_thread_index() - 32, ahead = ticket + gridDim.x * 3 / 2;
  if (line >= kTile || ahead >= order.count()) return;
  prefetch_line(params.operands, params.n, order.place(ahead), line);
}

// Asks L2 for the first two tiles of each matrix while the first tickets are being drawn.
DEVICE void prefetch_first_column(const TileParams& params) {
  const int line = threadIdx.x - kTile, group = params.schedule.group, row = blockIdx.x / group;
  if (line >= 0 && row < 2 && first_column(params) == 0)
    prefetch_line(params.operands, params.n, {int(blockIdx.x) % group, row, 0}, line);
}

// Clears late mirror tiles, from a ticket that has been drawn until there are none. Returns how
// many.
template <bool kMayBeWide>
DEVICE uint32_t clear_late_mirrors(const TileParams& params, int attempt, uint32_t ticket,
                                   Broadcaster& broadcast) {
  const TaskOrder<kMayBeWide> order{params};
  uint32_t cleared = 0;
#pragma unroll 1
  for (; ticket < min(late_mirrors(params, attempt), order.count()); ++cleared) {
    const TaskPlace place = order.place(order.count() - 1 - ticket);
    const TileView view(params.operands, params.n, place.matrix, place.row, place.column);
    if (place.row != place.column) view.clear_mirror();
    if (order.is_wide(place)) view.to_the_right().clear_mirror();
    __syncwarp();
    ticket = broadcast([&] { return draw_mirror(params, attempt); });
  }
  return cleared;
}

// Draws and runs tasks until there are none. Returns how many this block drew.
template <class Precision, bool kMayBeWide = false>
DEVICE uint32_t run_attempt(const TileParams& params, TileShared& shared, Broadcaster& broadcast) {
  constexpr int attempt = kIsHigh<Precision> ? kHigh : kHighest;
  const Control& control = params.workspace.control;
  const TaskOrder<kMayBeWide> order{params};
  uint32_t drawn = 0;
  bool is_wary = false;  // a block that has met a matrix that is called off looks before it loads
  for (uint32_t ticket = 0; ticket + 1 < order.count() || drawn == 0; ++drawn) {
    ticket = broadcast([&] { return draw_ticket(params, attempt); });
    if (ticket >= order.count()) break;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const TileView view(params.operands, params.n, matrix, row, column);
    const bool clears_mirror = ticket + late_mirrors(params, attempt) < order.count();
    Task<Precision, kMayBeWide> task{params,
                                     shared,
                                     broadcast,
                                     attempt,
                                     matrix,
                                     row,
                                     column,
                                     view,
                                     order.is_wide(place),
                                     clears_mirror,
                                     drawn == 0 && starts_early(params, attempt)};
    // At the start all blocks would load at once. The first column gets the memory bus to itself.
    if (kPollsData && attempt == params.attempts.base && drawn == 0 &&
        column > first_column(params) && row != column)
      is_wary =
          kCalledOff & broadcast([&] {
            return await_flag(&task.flags(first_column(params)).triangle_open, stamp(attempt) + 1);
          });
    const auto has_faulted = [&] {
      return broadcast([&] { return ld_acquire(control.faults[kHigh] + matrix); });
    };
    if constexpr (kIsHigh<Precision> && !kMayBeWide)
      if (is_wary && has_faulted()) continue;
    if constexpr (!kIsHigh<Precision> && !kMayBeWide)
      if (attempt > params.attempts.base && params.batch > 1 && !has_faulted()) continue;
    row == column ? run_on_diagonal(task) : run_under_diagonal(task);
    is_wary = task.is_called_off();
    if (!kMayBeWide && !kPollsData && params.schedule.prefetch && attempt == params.attempts.base)
      prefetch_tile(params, ticket);
    __syncwarp();  // shows the compiler that the lanes go round together
  }
  return drawn;
}

// The same for kPlain and kAbandoned. In the loop above they would cost kHighest registers.
template <bool kIsFirst = false>
DEVICE uint32_t run_late_attempt(const TileParams& params, int attempt, TileShared& shared,
                                 Broadcaster& broadcast) {
  const TaskOrder<false> order{params};
  uint32_t drawn = 0;
#pragma unroll 1
  for (;; ++drawn) {
    const uint32_t ticket = broadcast([&] { return draw_ticket(params, attempt); });
    if (ticket >= order.count()) return drawn;
    const TaskPlace place = order.place(ticket);
    const int matrix = place.matrix, row = place.row, column = place.column;
    const uint32_t* const faults = params.workspace.control.faults[attempt - 1] + matrix;
    if (!kIsFirst && params.batch > 1 && !broadcast([&] { return ld_acquire(faults); })) continue;
    const TileView view(params.operands, params.n, matrix, row, column);
    if (attempt == kPlain) {
      Task<Highest> task{params, shared, broadcast, attempt, matrix, row, column, view};
      run_plain<kIsFirst>(task);
    } else {
      view.fill(view.top, view.left, not_a_number());
      view.fill(view.left, view.top, not_a_number());
    }
    __syncwarp();
  }
}

// Returns whether another attempt must follow. That one writes to the same places, so unless it
// starts early, this returns only when this one's last store is visible.
template <class Precision>
DEVICE bool end_attempt(const TileParams& params, int attempt, uint32_t drawn,
                        Broadcaster& broadcast) {
  Tally& tally = params.workspace.control.tallies[attempt];
  const TaskOrder<false> order{params};
  __syncthreads();
  // The launch ends when the last block has made this one trip to L2.
  const auto& before = broadcast.post<2>([&](int which) {
    return atomicAdd(which ? &tally.verdicts : &tally.mirrors, which ? drawn : 1u);
  });
  __syncthreads();
  uint32_t verdicts = before[1] + drawn, finished = drawn;
  const uint32_t ticket = before[0], late = min(late_mirrors(params, attempt), order.count());
  const bool is_last = attempt == params.attempts.last;
  // An attempt at `highest` will clear the same mirror tiles, so those that are left are given up.
  const bool gives_up = kIsHigh<Precision> && !is_last && verdicts >= kFaulted;
  if (!gives_up) finished += clear_late_mirrors<false>(params, attempt, ticket, broadcast);
  if (is_last) return false;
  return broadcast([&] {
    if (gives_up && ticket < late)
      finished += 1 + late - min(atomicAdd(&tally.mirrors, late), late);
    while (verdicts < order.count()) verdicts = ld_acquire(&tally.verdicts);
    if (verdicts < kFaulted) return false;
    __threadfence();
    atomicAdd(&tally.finished, finished);
    if (!starts_early(params, attempt + 1)) await_stores(params, attempt);
    return true;
  });
}

// Whether a lone matrix goes straight to its second attempt. The first then counts as finished,
// and every block says so, as none can count on another's being resident.
DEVICE bool skips_high(const TileParams& params, TileShared& shared) {
  if (!kGuardsResidual || params.batch > 1 || params.attempts.last == kHigh) return false;
  if (!glimpses_large_entry({params.operands, params.n, 0, 0, 0}, shared.norms)) return false;
  if (threadIdx.x == 0) {
    st_relaxed(params.workspace.control.faults[kHigh], kLargeEntry);
    st_relaxed(&params.workspace.control.tallies[kHigh].finished, all_stores(params, kHigh));
  }
  __syncwarp();
  return true;
}

// Readies a block for its first task.
DEVICE TileShared& start_block(const TileParams& params) {
  griddepcontrol_wait();
  clear(params.next_control);
  return *reinterpret_cast<TileShared*>(pinned_shared_memory());
}

// `First` is the precision of the launch's first attempt.
template <class First, bool kRetries>
__global__ void __launch_bounds__(kThreads, 1)
    tile_kernel(const __grid_constant__ TileParams params) {
  TileShared& shared = start_block(params);
  Broadcaster broadcast{shared.agreed};
  int attempt = params.attempts.first;
  if (attempt == params.attempts.base) prefetch_first_column(params);
  if constexpr (kIsHigh<First>) {
    if (!kRetries || !skips_high(params, shared)) {
      const uint32_t drawn = run_attempt<First>(params, shared, broadcast);
      if (!kRetries || !end_attempt<First>(params, kHigh, drawn, broadcast)) return;
    }
    ++attempt;
  } else if (attempt > params.attempts.base) {
    const Tally& earlier = params.workspace.control.tallies[attempt - 1];
    if (broadcast([&] { return ld_acquire(&earlier.verdicts); }) < kFaulted) return;
  }
  if constexpr (kRetries) {
    if (attempt == kHighest) {
      const uint32_t drawn = run_attempt<Highest>(params, shared, broadcast);
      if (!end_attempt<Highest>(params, attempt++, drawn, broadcast)) return;
    }
#pragma unroll 1
    for (;; ++attempt) {
      const uint32_t drawn = run_late_attempt(params, attempt, shared, broadcast);
      if (!end_attempt<Highest>(params, attempt, drawn, broadcast)) return;
    }
  }
}

// A call's first attempt alone, for a launch that has no registers to spare for the later ones.
template <class Precision, bool kMayBeWide>
DEVICE void run_first_attempt(const TileParams& params) {
  TileShared& shared = start_block(params);
  Broadcaster broadcast{shared.agreed};
  constexpr int kAttempt = kIsHigh<Precision> ? kHigh : kHighest;
  run_attempt<Precision, kMayBeWide>(params, shared, broadcast);
  const uint32_t ticket = broadcast([&] { return draw_mirror(params, kAttempt); });
  clear_late_mirrors<kMayBeWide>(params, kAttempt, ticket, broadcast);
}

template <class Precision>
__global__ void __launch_bounds__(kThreads, 1)
    wide_kernel(const __grid_constant__ TileParams params) {
  run_first_attempt<Precision, true>(params);
}

// Two blocks share a multiprocessor, so that one can compute while the other loads or stores.
template <class Precision>
__global__ void __launch_bounds__(kThreads, 2)
    paired_kernel(const __grid_constant__ TileParams params) {
  run_first_attempt<Precision, false>(params);
}

}  // namespace potrf
"""

SOURCES["factor/small_io.cuh"] = r"""#line 1 "potrf/cuda/factor/small_io.cuh"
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
#include "factor/attempt.cuh"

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

SOURCES["factor/small.cuh"] = r"""#line 1 "potrf/cuda/factor/small.cuh"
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

  // Returns when the first block is there.
  DEVICE void stage(Real shift) const {
    const bool overlaps = kInHalves && !kInputByColumns && shift == 0;
    if constexpr (kInHalves)
      if (overlaps) this->request_top_half();
    this->request(overlaps ? kBlock : skip, end);
    overlaps ? cp_async_wait<1>() : cp_async_wait<0>();
    __syncwarp();
    if (shift != 0) this->shift_diagonal(shift);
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
        if (!kInputByColumns) this->template read_staged<kBlock>(lower[0], kBlock + lane, 0);
        solve_lower_block(lower, pivot);
        __syncwarp();
        update_last_block();
        __syncwarp();
      }
    }
    this->flush_rest();
  }

  // The order of the first leading minor that is not positive definite, or zero.
  DEVICE int fault() const {
    int first = N;
#pragma unroll
    for (int s = kRows - 1; s >= 0; --s) {
      const int r = s * kLanes + lane;
      if (this->holds(r) && !(column(r)[r] > 0)) first = r;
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
constexpr int kResidentWarps = (N <= 16   ? 24
                                : N <= 32 ? 16
                                          : 12) *
                               8 / (4 + sizeof(Real));

// The matrix that this thread has a part of, and its place in the batch.
template <int N, int kLanes, bool kWritesFactor = true>
DEVICE SmallMatrix<N, kLanes, kWritesFactor> own_matrix(const SmallParams& params, int64_t& index) {
  using Matrix = SmallMatrix<N, kLanes, kWritesFactor>;
  const int thread = fresh_thread_index() % 32, place = thread / kLanes, n = params.n;
  index = int64_t(blockIdx.x) * Matrix::kPerWarp + place;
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

SOURCES["factor/tiled/resident.cuh"] = r"""#line 1 "potrf/cuda/factor/tiled/resident.cuh"
// The resident kernel: the attempt kHigh for a large batch, with a whole matrix to each block. The
// tile kernel makes the later attempts.
//
// Layout. A block takes a matrix's tiles column by column, and then its next matrix's.
// While it works on one tile, the next is on its way to registers, and the one after that to L2.
// The history stays in shared memory, where a tile takes the home of one that is no longer
// read:
//
//     .
//     0 .
//     1 3 .
//     2 0 1 .
//
// Loads on their way need room in L1, which is what shared memory leaves. So a diagonal tile takes
// its scratch from the last home. Where that is in use, the workspace holds its contents meanwhile.
//
// Waiting. The block meets before each tile, and before it gives a home away. Blocks wait for
// nobody.
#pragma once

#include "factor/tiled/diagonal.cuh"
#include "factor/tiled/faults.cuh"
#include "factor/tiled/params.cuh"
#include "factor/tiled/slab.cuh"

namespace potrf {

constexpr int kMaxResidentTiles = 4;
constexpr int kHomes = 4;
// A block clears so many matrices' mirror tiles in the time that it takes to factor one.
constexpr int kClearedPerMatrix = 12;

struct ResidentShared {
  Slab history[kHomes][2];
  SlotTable table;   // the column's diagonal tile
  Scales scales[2];  // a tile's are filled while the last one's are still read
  Norms norms;
};

// The work on one tile. Each part returns this lane's Doubts.
struct ResidentTask {
  const TileParams& params;
  ResidentShared& shared;
  const Scales& scales;
  TaskPlace place;
  TileView view;

  // Counts the tiles under the diagonal, column by column.
  DEVICE static int rank(int row, int column) { return column * (5 - column) / 2 + row - 1; }

  DEVICE auto& home(int row, int column) const {
    return shared.history[rank(row, column) % kHomes];
  }

  DEVICE void subtract_history(Strip& strip) const {
    const int count = place.row == place.column ? view.warp + 1 : kSteps;
#pragma unroll 1
    for (int slab = 0; slab < 2 * place.column; ++slab)
      subtract_slab<High>(&strip, home(place.row, slab / 2)[slab % 2],
                          &home(place.column, slab / 2)[slab % 2], view, count, [] {});
  }

  DEVICE DiagonalScratch& scratch() const {
    return reinterpret_cast<DiagonalScratch&>(shared.history[kHomes - 1]);
  }

  // Calls move(home, kept) for this thread's words of the scratch, and their places in the
  // workspace.
  template <class Move>
  DEVICE void for_scratch(Move move) const {
    constexpr int kWords = (sizeof(DiagonalScratch) / 16 + kThreads - 1) / kThreads * kThreads;
    uint4* const kept = reinterpret_cast<uint4*>(params.workspace.history) + blockIdx.x * kWords;
#pragma unroll
    for (int first = 0; first < kWords; first += kThreads)
      move(reinterpret_cast<uint4*>(&scratch())[first + view.thread], kept[first + view.thread]);
  }

  // A warp that has led its step clears its rows of the mirror tiles, while the others go on.
  DEVICE uint32_t factor(Strip& strip, float& allowance, bool clears_mirrors) const {
    const bool samples = kGuardsResidual && place.column == 0;
    const NormSample sample(view, samples);
    // The last home has tile (2, 1), which tile (2, 2) has just read and tile (3, 2) still needs.
    const bool borrows = place.column == 2 && params.workspace.tiles > 3;
    if (borrows) for_scratch([](uint4& home, uint4& kept) { kept = home; });
    if (place.column == 2) __syncthreads();
    const Mail<High, true> no_mail(nullptr, view);
    const float norm = !kGuardsResidual ? kMaxFloat
                       : samples        ? 0.0f
                                        : shared.norms.of_input[view.warp];
    Findings found = DiagonalWarp<High>(strip, view, scales, shared.table, scratch(), no_mail, norm)
                         .factor(strip, 0.0f, [](RegTile&) {});
    view.clear_mirrors_beside(clears_mirrors);
    if (samples) shared.norms.note_input(sample, view);
    if (kGuardsResidual) allowance = shared.norms.judge(found, view, scales, shared.table);
    if (borrows) {
      __syncthreads();
      for_scratch([](uint4& home, uint4& kept) { cp_async_16(&home, &kept); });
      cp_async_commit(), cp_async_wait<0>(), publish_slabs();
    }
    return found.doubts;
  }

  DEVICE uint32_t solve(Strip& strip, float allowance) const {
    if (rank(place.row, place.column) >= kHomes) __syncthreads();
    Strip results;
    Fragment earlier{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      results[step] = RightSolver<High>(strip[0]).solve(shared.table[step][step], view.lane);
      const SplitFragment<1> solved = split<1>(results[step]);
      if (step % 2) stage_steps(home(place.row, place.column), view, step, earlier, solved.part[0]);
      earlier = solved.part[0];
      if (step + 1 < kSteps) eliminate_step(strip, solved, step, kSteps, shared.table, view.lane);
    }
    publish_slabs();
    const uint32_t doubts = round_strip(results, view, scales).doubts(allowance);
    StripWriter writer(view, scales);
    // No solve reads these slots.
    Slot& spare = shared.table[kSteps - 1 - view.warp / 4][1 + view.warp % 4];
#pragma unroll
    for (const RegTile& x : results) writer.append(x, spare);
    return kGuardsResidual ? doubts : 0;
  }
};

// The places that one block takes in turn. Those past the batch repeat its last matrix.
struct ResidentOrder {
  const TileParams& params;

  DEVICE static TaskPlace next_matrix(TaskPlace place) {
    return {place.matrix + int(gridDim.x), 0, 0};
  }

  DEVICE TaskPlace after(TaskPlace place) const {
    const auto [matrix, row, column] = place;
    if (row + 1 < params.workspace.tiles) return {matrix, row + 1, column};
    return column < row ? TaskPlace{matrix, column + 1, column + 1} : next_matrix(place);
  }

  DEVICE TileView view(Operands operands, TaskPlace place) const {
    return {operands, params.n, min(place.matrix, params.batch - 1), place.row, place.column};
  }
};

__global__ void __launch_bounds__(kThreads, 1)
    resident_kernel(const __grid_constant__ TileParams params) {
  auto& shared = *reinterpret_cast<ResidentShared*>(pinned_shared_memory());
  griddepcontrol_wait();
  clear(params.next_control);
  const Operands operands = params.operands;
  const ResidentOrder order{params};

  // In the last round, the idle blocks clear the others' mirror tiles.
  const int busy = params.batch % gridDim.x, idle = busy ? gridDim.x - busy : 0;
  const int first_late = params.batch - min(busy, idle * kClearedPerMatrix);
  Strip coming;
  float diagonal, allowance = 0.0f;
  const auto fetch = [&](TaskPlace place) {
    const TileView view = order.view(operands, place);
    diagonal = view.load_diagonal();
    view.load_unstaged(coming);
  };
  TaskPlace place{int(blockIdx.x), 0, 0};
  fetch(place);
  uint32_t doubts = 0;
#pragma unroll 1
  for (int turn = 0; place.matrix < params.batch; turn ^= 1) {
    const ResidentTask task{params, shared, shared.scales[turn], place,
                            order.view(operands, place)};
    task.view.fill_scales<High>(shared.scales[turn], diagonal, params.attempts.seed);
    // The vote shows the compiler that all lanes agree.
    const bool is_moot = __any_sync(kAllLanes, __syncthreads_or(doubts)) && place.row > 0;
    Strip strip;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) strip[b] = coming[b];
    task.view.apply_scales(strip, task.scales);

    place = is_moot ? order.next_matrix(place) : order.after(place);
    fetch(place);
    if (const TaskPlace later = order.after(place);
        later.matrix < params.batch && task.view.thread < kTile)
      prefetch_line(operands, params.n, later, task.view.thread);
    __syncwarp();
    if (is_moot) continue;

    const bool is_diagonal = task.place.row == task.place.column;
    task.subtract_history(strip);
    doubts = is_diagonal ? task.factor(strip, allowance, task.place.matrix < first_late)
                         : task.solve(strip, allowance);
    Faults{params.workspace, kHigh, task.place.matrix}.report_doubts<High>(doubts, task.view.lane);
  }
  if (blockIdx.x < busy) return;
#pragma unroll 1
  for (int matrix = first_late + blockIdx.x - busy; matrix < params.batch; matrix += idle)
#pragma unroll 1
    for (place = {matrix, 0, 0}; place.matrix == matrix; place = order.after(place))
      if (place.row != place.column) order.view(operands, place).clear_mirror();
}

}  // namespace potrf
"""

SOURCES["arch/mbarrier.cuh"] = r"""#line 1 "potrf/cuda/arch/mbarrier.cuh"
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

// For the end of a phase of this parity, which must be the present one or the one before.
DEVICE void mbarrier_wait(Mbarrier& barrier, int parity) {
  asm volatile("{.reg .pred p; again: " MBARRIER_WAIT
               " p, [%0], %1; @!p bra again;}" ::"r"(shared_address(&barrier)),
               "r"(parity)
               : "memory");
}

// For the first phase. With the parity in a register, the solo kernel would spill.
DEVICE void mbarrier_wait(Mbarrier& barrier) {
  asm volatile("{.reg .pred p; again: " MBARRIER_WAIT
               " p, [%0], 0; @!p bra again;}" ::"r"(shared_address(&barrier))
               : "memory");
}

}  // namespace potrf
"""

SOURCES["core/operand.cuh"] = r"""#line 1 "potrf/cuda/core/operand.cuh"
// Split register tiles that wait in shared memory to be multiplied, on either side.
//
// Layout. Each part of a slot holds a fragment's first word for all lanes, then its second, and so
// on. So ldmatrix can read it in the order of either operand, and no register has to be moved.
#pragma once

#include "core/product.cuh"

namespace potrf {

DEVICE void write_operand(Slot& slot, const SplitFragment<2>& x, Lane lane) {
#pragma unroll
  for (int p = 0; p < 2; ++p) {
    uint32_t* const to = reinterpret_cast<uint32_t*>(slot.part[p]) + lane.index;
    to[0] = x.part[p].x, to[32] = x.part[p].y, to[64] = x.part[p].z, to[96] = x.part[p].w;
  }
}

// As subtract_products. Where there are several, the large terms have a sum of their own, so that
// two chains of products overlap.
template <int kCount>
DEVICE RegTile subtract_operands(const RegTile& c, const Slot* left, const Slot* right, Lane lane) {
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

DEVICE RegTile subtract_operands(RegTile c, const Slot* left, const Slot* right, int count,
                                 Lane lane) {
#pragma unroll 1
  for (; count >= 4; count -= 4, left += 4, right += 4)
    c = subtract_operands<4>(c, left, right, lane);
  if (count & 2) c = subtract_operands<2>(c, left, right, lane), left += 2, right += 2;
  return count & 1 ? subtract_operands<1>(c, left, right, lane) : c;
}

}  // namespace potrf
"""

SOURCES["factor/solo_io.cuh"] = r"""#line 1 "potrf/cuda/factor/solo_io.cuh"
// The solo kernel's way in from A and out to L, a register tile at a time.
#pragma once

#include "arch/global.cuh"
#include "core/transposed.cuh"
#include "core/unaligned.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// One matrix, as one lane sees it. Places above the diagonal or past n get junk, which never
// reaches a real entry. A `spare` slot may be overwritten.
template <bool kAligned>
struct SoloView {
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

  DEVICE RegTile arrange(const RegTile& loaded, Slot&) const { return loaded; }

  DEVICE RegTile arrange(const StrungTile& loaded, Slot& spare) const {
    return loaded.to_patches(spare, lane);
  }

  DEVICE void store(const RegTile& tile, int i, int j, Slot& spare) const {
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

  // Clears the tiles above the diagonal in the i-th 16 rows, as they are stored.
  DEVICE void clear_strip(int i) const {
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

SOURCES["factor/solo.cuh"] = r"""#line 1 "potrf/cuda/factor/solo.cuh"
// The solo kernel: one block factors a whole matrix, 16 columns a step, left-looking. A tile here
// is a register tile, and a strip is a row of them.
//
// Layout. Finished tiles lie strip after strip in shared memory, as `l_shared`, with packed pivots
// on the diagonal. A is read, and L written, a tile at a time as the steps reach it, so memory
// traffic runs beside the arithmetic. In between, rows and columns are scaled. It has no attempt at
// `high`.
//
// Waiting. Warp 0 runs the chain of pivots and does nothing else. The other warps, the workers,
// take the strips in turn, each from left to right. Tile (i, k) waits for strip k to be updated,
// and for pivots k to be solved. A worker hands its strip's last two tiles to warp 0, which solves
// the first for itself and factors the second. What warp 0 shares comes in pairs, by the step's
// parity. Blocks wait for nobody.
#pragma once

#include "arch/mbarrier.cuh"
#include "arch/sync.cuh"
#include "core/operand.cuh"
#include "core/packed.cuh"
#include "core/scaling.cuh"
#include "factor/plain.cuh"
#include "factor/probe.cuh"
#include "factor/solo_io.cuh"
#include "factor/underflow.cuh"

namespace potrf {

constexpr int kMaxSoloWarps = 20;
constexpr int kMaxSoloOrder = 368;
constexpr int kSoloFixedBytes = 14 * 1024;
// The first two strips' loads get this much of a start, or they would queue behind the rest.
constexpr int kHeadStartNs = 300;

// Warps are dealt to four schedulers in turn. In a kernel compiled with this macro, the others on
// warp 0's take no strips.
#ifndef POTRF_RESTS
#define POTRF_RESTS false
#endif
constexpr bool kRests = POTRF_RESTS;

// In a kernel compiled with this macro, the strips above the middle one lie in the ends of those
// under it. So those all meet at the middle step, and each needs a worker of its own.
#ifndef POTRF_FOLDS
#define POTRF_FOLDS false
#endif
constexpr bool kFolds = POTRF_FOLDS;

DEVICE int slots_above(int strip) { return strip * (strip + 1) >> 1; }

DEVICE int workers_up_to(int warp) { return kRests ? warp - warp / 4 : warp; }

struct SoloParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int n;
  int last_attempt;
  Margins margins;
  int warps;
};

// The worst that an attempt has seen of its pivots. Suspect ones call for the probe: an exact
// start, or up to kMaxWaryOrder any that keeps under 1/32 to 1/128 of its diagonal entry.
enum Pivots : uint32_t { kFair, kSuspect, kFaulty };
constexpr float kMinFairPivot = 0x1p17f;
constexpr int kMaxWaryOrder = 192;

// Each is complete when that part of step k is.
struct StepBarriers {
  Mbarrier strip;   // strip k is in l_shared, but for its pivots, and so are its scales and is_far
  Mbarrier pivots;  // are packed
  Mbarrier handed;  // strip k + 1 has been handed over, and pivots k - 1 are no longer read
};

// The last tile left of the diagonal, updated.
struct HandedTile {
  Slot tile, moved;

  DEVICE void put(const RightSolver<Highest>& solver, Lane lane) {
    tile.write_tile(solver.tile, lane);
    moved.write<2>({solver.moved.high, solver.moved.low}, lane);
  }

  DEVICE RightSolver<Highest> take(Lane lane) const {
    RightSolver<Highest> solver(tile.read_tile(lane));
    solver.moved.high = moved.part[0][lane.index], solver.moved.low = moved.part[1][lane.index];
    return solver;
  }
};

// `l_shared` follows this in shared memory.
struct SoloShared {
  Slot pivots[2];
  HandedTile handed[2];
  PivotScratch scratch;
  float stagger[kRegTile];  // puts a slot's row and its companion's on different banks
  Slot companions[2];
  float scales[kMaxSoloOrder];
  uint32_t worst[2];  // of Pivots
  StepBarriers steps[kMaxSoloOrder / kRegTile];
  Underflow underflow;
  uint32_t
      is_far[kMaxSoloOrder / kRegTile];  // whether a strip has a row that is far from the first
};
static_assert(sizeof(SoloShared) <= kSoloFixedBytes);
static_assert(Probe::kRowBytes * (kMaxSoloOrder + kSquare) <= OFFSET_OF(SoloShared, steps));

template <bool kAligned>
struct SoloMatrix {
  using Loaded = decltype(SoloView<kAligned>{}.load(0, 0));

  SoloShared& shared;
  Slot* l_shared;
  SoloView<kAligned> view;
  int steps, workers;
  Margins margins;

  DEVICE int middle() const { return (steps - 1) / 2; }

  DEVICE Slot* strip(int i) const {
    if (!kFolds) return l_shared + slots_above(i);
    const int start = i < middle() ? slots_above(i + middle() + 1) + middle() + 1 : slots_above(i);
    return l_shared + (start - slots_above(middle()));
  }

  // The slot under tile (i, j)'s.
  DEVICE Slot* under(Slot* slot, int i, int j) const {
    return kFolds ? strip(i + 1) + j : slot + i + 1;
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

  // Finds a strip's scales from its tile on the diagonal, and returns that one, scaled.
  DEVICE RegTile begin_strip(const Loaded& loaded, int i) const {
    const Lane lane = view.lane;
    RegTile corner = view.arrange(loaded, *strip(i));
    if (kJitters) jitter_diagonal(corner, margins.shift, lane);
    const bool is_near = lane.row() == lane.column();
    if (is_near || lane.row() == lane.column() + 2)
      reinterpret_cast<float2&>(shared.scales[i * kRegTile + lane.row()]) = {
          row_scale<Highest>(is_near ? corner.at[0][0] : corner.at[0][2], 0, 0),
          row_scale<Highest>(is_near ? corner.at[1][1] : corner.at[1][3], 0, 0)};
    __syncwarp();
    return scaled(corner, row_scales(i), i);
  }

  DEVICE void store(RegTile tile, float2 rows, int i, int j, Slot& spare) const {
    const float unscale[2] = {rcp_approx(rows.x), rcp_approx(rows.y)};
#pragma unroll
    for (int e = 0; e < 8; ++e) tile.at[e / 4][e % 4] *= unscale[e / 4];
    view.store(tile, i, j, spare);
  }

  // Call once the first strip has its scales.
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

  DEVICE Unscaled unscaled() const { return {view.matrix, view.n, margins.shift}; }

  // Ends a worker's look for underflow, in a strip and in the register tile above its last.
  DEVICE void guard_step(Underflow seen, int step, const RegTile& corner, float2 diagonal) const {
    const int top = step * kRegTile;
    const uint32_t unlinked =
        unlinked_rows(corner, diagonal, row_scales(step), top, view.n, view.lane);
    if (shared.is_far[step]) weigh(seen, corner, step, step, true);
    const int fading = unscaled().fading_of(corner, diagonal, top, view.lane);
    if (fading && view.lane.index == 0) atomicAdd(&shared.underflow.fading, fading);
    if (!__any_sync(kAllLanes, seen.loss | unlinked)) return;
    if (unlinked) seen.search<4>(unscaled(), top, unlinked, view.lane);
    seen.add_to(shared.underflow, view.lane);
  }

  DEVICE void run_pivots(const Loaded& corner) const {
    RegTile tile = begin_strip(corner, 0);
    if (guards_underflow(margins)) note_if_far(0);
    mbarrier_arrive(shared.steps[0].strip);
    Slot* place = strip(0);
#pragma unroll 1
    for (int step = 0;; ++step) {
      const PivotTile<Highest> own = pivots(step);
      own.factor(tile, shared.scratch);
      const PivotInverse inverse(own);
      inverse.pack_into(*place);
      mbarrier_arrive(shared.steps[step].pivots);
      if (step + 1 == steps) return;
      place = under(place, step, step) + 1;
      mbarrier_wait(shared.steps[step].handed);
      const SplitFragment<2> x = split<2>(shared.handed[step & 1].take(view.lane).solve(inverse));
      tile = subtract_product(place->read_tile(view.lane), NegatedA<2>(x), x);
    }
  }

  // Stores a step's tile on the diagonal, and judges its pivots.
  DEVICE void finish_pivots(int step, const RegTile& corner) const {
    store(corner, row_scales(step), step, step, shared.companions[step & 1]);
    const bool is_real = step * kRegTile + view.lane.index % kRegTile < view.n;
    const auto any_under = [&](float floor) {
      return __any_sync(kAllLanes, is_real && !pivots(step).has_pivot_over(floor));
    };
    const bool is_exact = step == 0 && margins.min_pivot > 0.0f && starts_exact(corner, view.lane);
    if (!is_exact && !any_under(kMinFairPivot)) return;
    const bool is_suspect = is_exact || (margins.min_pivot > 0.0f && view.n <= kMaxWaryOrder);
    const uint32_t worst = any_under(margins.min_pivot) ? kFaulty : is_suspect ? kSuspect : kFair;
    if (view.lane.index == 0) shared.worst[step & 1] = max(shared.worst[step & 1], worst);
  }

  // Takes a strip's tiles left of the diagonal from A to L. Rows that are not aligned pass through
  // a tile's place before it is filled.
  DEVICE void make_strip(int i, RegTile corner, Loaded loaded, Underflow& seen) const {
    const Lane lane = view.lane;
    const float2 rows = row_scales(i);
    Slot *const own = strip(i), *above = strip(0);
    bool is_far = false;
#pragma unroll 1
    for (int k = 0; k < i; above = under(above, k++, 0)) {
      StepBarriers& barriers = shared.steps[k];
      if (kFolds && k == middle()) mbarrier_arrive(barriers.strip);
      mbarrier_wait(barriers.strip);
      if (k == 0 && guards_underflow(margins)) is_far = note_if_far(i);
      const RegTile tile = scaled(view.arrange(loaded, own[k]), rows, k);
      loaded = view.load(i, k + 1);
      const RightSolver<Highest> solver(subtract_operands(tile, own, above, k, lane));
      if (k + 1 == i) {
        shared.handed[k & 1].put(solver, lane), own[i].write_tile(corner, lane);
        mbarrier_arrive(barriers.handed);
      }
      mbarrier_wait(barriers.pivots);
      const RegTile x = solver.solve(above[k], lane);
      const SplitFragment<2> parts = split<2>(x);
      if (!kAligned) store(x, rows, i, k, own[k]);
      write_operand(own[k], parts, lane);
      __syncwarp();
      if (k + 1 == i) mbarrier_arrive(shared.steps[i].strip);
      if (kAligned) store(x, rows, i, k, own[k]);
      corner = subtract_product(corner, NegatedA<2>(parts), parts);
      if (guards_underflow(margins) && (is_far || shared.is_far[k])) weigh(seen, x, i, k, false);
    }
  }

  // Whoever has strip i finishes step i - 1. For the last step, that is a strip of nothing.
  DEVICE void run_worker(int i, Loaded corner, Loaded first) const {
#pragma unroll 1
    for (; i <= steps; i += workers) {
      Underflow seen{};
      if (i < steps) make_strip(i, begin_strip(corner, i), first, seen);
      corner = view.load(i + workers, i + workers), first = view.load(i + workers, 0);
      float2 entries{};
      if (guards_underflow(margins))
        entries = unscaled().diagonal_pair((i - 1) * kRegTile + view.lane.row());
      if (i == steps) mbarrier_wait(shared.steps[i - 1].pivots);
      const RegTile finished = pivots(i - 1).result();
      finish_pivots(i - 1, finished);
      if (i < steps) mbarrier_arrive(shared.steps[i].handed);
      if (guards_underflow(margins)) guard_step(seen, i - 1, finished, entries);
      view.clear_strip(kOutputByColumns ? steps - i : i - 1);
    }
  }
};

// Returns one of Pivots.
template <bool kAligned>
DEVICE uint32_t attempt_solo(Operands matrix, int n, int warps, Margins margins) {
  char* const memory = pinned_shared_memory();
  auto& shared = *reinterpret_cast<SoloShared*>(memory);
  const int thread = fresh_thread_index(), warp = __shfl_sync(kAllLanes, thread / 32, 0);
  const SoloView<kAligned> view{
      {pinned_global(matrix.input), pinned_global(matrix.output)}, n, {thread % 32}};
  const SoloMatrix<kAligned> solo{shared,
                                  reinterpret_cast<Slot*>(memory + kSoloFixedBytes),
                                  view,
                                  (n + kRegTile - 1) / kRegTile,
                                  workers_up_to(warps - 1),
                                  margins};
  const int i = kRests && warp > 0 && warp % 4 == 0 ? solo.steps + 1 : workers_up_to(warp);
  if (i > 1) nanosleep(kHeadStartNs);
  const auto corner = view.load(i, i), first = view.load(i, 0);
  // A warp's lanes would take turns at this.
#pragma unroll 1
  for (int step = warp; step < solo.steps; step += warps) {
    if (view.lane.index > 0) continue;
    mbarrier_init(shared.steps[step].strip,
                  kFolds && step == solo.middle() ? solo.steps - step : 1);
    mbarrier_init(shared.steps[step].pivots, 1);
    mbarrier_init(shared.steps[step].handed, step ? 2 : 1);
  }
  if (thread < 2) shared.worst[thread] = kFair;
  if (guards_underflow(margins) && thread == 0) shared.underflow = {};
  __syncthreads();
  warp ? solo.run_worker(i, corner, first) : solo.run_pivots(corner);
  __syncthreads();
  // The shuffle shows the compiler that all lanes agree.
  return __shfl_sync(kAllLanes, max(shared.worst[0], shared.worst[1]), 0);
}

DEVICE void factor_solo(const SoloParams& params) {
  const int n = params.n, warps = params.warps;
  const Operands matrix = params.operands.matrix(blockIdx.x, n);
  const Margins margins = params.margins;
  const uint32_t worst = rows_are_aligned(params.operands, n)
                             ? attempt_solo<true>(matrix, n, warps, margins)
                             : attempt_solo<false>(matrix, n, warps, margins);

  const int thread = fresh_thread_index(), warp = thread / 32;
  const Probe probe{matrix, n, margins.shift, warp, warps, {thread % 32}};
  const Underflow& record = reinterpret_cast<SoloShared*>(shared_memory())->underflow;
  const bool underflows = guards_underflow(margins) && __any_sync(kAllLanes, record.matters(n));
  const Summing summing = worst == kFair ? Summing::kInBlocks : Summing::kInTurn;
  int fault = 0;
  if (worst == kFaulty || underflows || (worst == kSuspect && probe.grows()))
    fault = PlainMatrix{matrix, n, margins.shift, summing, warp, warps}.factor();
  if (fault && params.last_attempt == kAbandoned) {
    __syncthreads();
#pragma unroll 1
    for (int i = thread; i < n * n; i += 32 * warps) matrix.output[i] = not_a_number();
  }
  if (params.info && thread == 0) params.info[blockIdx.x] = fault;
}

}  // namespace potrf
"""

SOURCES["factor/solo_kernel.cuh"] = r"""#line 1 "potrf/cuda/factor/solo_kernel.cuh"
// The solo kernel's entry point, apart from factor/solo.cuh so that others can include that.
#pragma once

#include "factor/solo.cuh"

namespace potrf {

__global__ void __launch_bounds__(32 * kMaxSoloWarps, 1) solo_kernel(const SoloParams params) {
  factor_solo(params);
}

}  // namespace potrf
"""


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
    def layout(cls) -> Iterator[tuple[str, int]]:
        """C++ expressions for the sizes and offsets, each with the value that Python has."""
        yield f"sizeof({cls.__name__})", ctypes.sizeof(cls)
        for name, kind, *_ in cls._fields_:
            yield f"OFFSET_OF({cls.__name__}, {name})", getattr(cls, name).offset
            yield f"sizeof({cls.__name__}::{name})", ctypes.sizeof(kind)
            element: Any = kind._type_ if issubclass(kind, ctypes.Array) else kind
            if issubclass(element, Struct):
                yield from element.layout()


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
    conditions = [f"{each} == {value}" for each, value in dict(kernel.params.layout()).items()]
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
# Larger orders err more, and a small pivot does not have them probed.
MAX_WARY_ORDER = 192
MIN_PIVOT_IF_PROBED, MIN_PIVOT = 32.0, 256.0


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
        return Margins(MIN_PIVOT_IF_PROBED if n <= MAX_WARY_ORDER else MIN_PIVOT, 0)


def guarding(kernel: Kernel) -> Kernel:
    """The leaderboard's twin: its `high` keeps the check's limit, and nothing guards underflow."""
    return kernel.defining("POTRF_GUARDS true")


class Operands(Struct):
    _fields_ = (("input", ctypes.c_void_p), ("output", ctypes.c_void_p))


class Layout(enum.IntFlag):
    """How the operands are stored."""

    BY_ROWS = 0
    INPUT_BY_COLUMNS = 1
    OUTPUT_BY_COLUMNS = 2
    OUTPUT_HOLDS_HISTORY = 4  # in its other triangle; its order is rounded up to a multiple of 4
    ROWS_ALIGNED = 8  # each starts on a 16-byte boundary
    ROWS_UNALIGNED = 16  # some may not; with neither of these, the kernel finds out

    def of(self, kernel: Kernel) -> Kernel:
        """The same kernel, compiled for this layout."""
        return kernel.defining(f"POTRF_LAYOUT {self.value}") if self else kernel


# ======== potrf/factor/sizes.py
# Sizes that several kernels share with the host. Each kernel has the compiler check them.

REG_TILE = 16
SLOT_BYTES = 1024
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
        return Launch(device, self.kernel(), blocks, 32, 4 * self.shared_entries, params)


# ======== potrf/factor/solo.py
# The solo kernel, for which a matrix lives in one block; see cuda/factor/solo.cuh.

MIN_SOLO_WARPS = 2
MAX_SOLO_WARPS = 20
MAX_SOLO_ORDER = 368
SOLO_FIXED_BYTES = 14 * 1024
# Where the pivots gain more from a scheduler of their own than the workers lose.
RESTING_ORDERS = range(116, 257, 4)


class SoloParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
        ("warps", ctypes.c_int),
    )


SOLO_KERNEL = Kernel(
    "factor/solo_kernel.cuh",
    "solo_kernel",
    SoloParams,
    (
        f"kRegTile == {REG_TILE} && sizeof(Slot) == {SLOT_BYTES}",
        f"kMaxSoloWarps == {MAX_SOLO_WARPS} && kMaxSoloOrder == {MAX_SOLO_ORDER}",
        f"kSoloFixedBytes == {SOLO_FIXED_BYTES}",
        f"kMaxWaryOrder == {MAX_WARY_ORDER}",
        *ATTEMPT_NUMBERS,
    ),
)
RESTING_SOLO_KERNEL = SOLO_KERNEL.defining("POTRF_RESTS true")
FOLDED_SOLO_KERNEL = SOLO_KERNEL.defining("POTRF_FOLDS true")
SOLO_KERNELS = (SOLO_KERNEL, RESTING_SOLO_KERNEL, FOLDED_SOLO_KERNEL)


@dataclasses.dataclass(frozen=True)
class SoloConfig:
    warps: int = MAX_SOLO_WARPS  # at most: no strip has work for more than one
    folded: bool = False  # a quarter less shared memory, for a warp to every other strip

    def __post_init__(self) -> None:
        if self.warps not in range(MIN_SOLO_WARPS, MAX_SOLO_WARPS + 1):
            raise ValueError(f"warps must be {MIN_SOLO_WARPS} to {MAX_SOLO_WARPS}: {self.warps}")

    def shared_bytes(self, n: int) -> int:
        steps = ceil_div(n, REG_TILE)
        first = (steps - 1) // 2 if self.folded else 0
        return SOLO_FIXED_BYTES + SLOT_BYTES * sum(i + 1 for i in range(first, steps))

    def fits(self, card: Card, n: int) -> bool:
        if self.folded and self.warps <= ceil_div(n, REG_TILE) // 2:
            return False
        return REG_TILE < n <= MAX_SOLO_ORDER and self.shared_bytes(n) <= card.block_shared_bytes

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        steps, is_alone = ceil_div(n, REG_TILE), batch <= device.card.multiprocessors
        if self.folded:
            kernel, warps = FOLDED_SOLO_KERNEL, min(self.warps, steps)
        elif is_alone and n in RESTING_ORDERS and self.warps == MAX_SOLO_WARPS:
            kernel, warps = RESTING_SOLO_KERNEL, steps + (steps - 2) // 3  # every fourth rests
        else:
            kernel, warps = SOLO_KERNEL, min(self.warps, steps)
        kernel = guarding(kernel) if policy.guards_residual else kernel
        params = SoloParams(n=n, last_attempt=policy.last, margins=policy.margins(n), warps=warps)
        return Launch(device, kernel, batch, 32 * warps, self.shared_bytes(n), params)


# ======== potrf/factor/workspace.py
# The tile kernel's memory beside A and L: one buffer, and where each array lies in it.
#
# cuda/factor/tiled/workspace.cuh says what the arrays hold.

TALLY_BYTES = 128
ROW_FLAG_BYTES = 20
UNDERFLOW_BYTES = 24
TRIANGLE_SLOTS = 36
SQUARE_SLOTS = 64
ALIGNMENT = 512

WORKSPACE_SIZES = (
    f"kTile == {TILE} && sizeof(Slot) == {SLOT_BYTES}",
    f"sizeof(Tally) == {TALLY_BYTES} && sizeof(RowFlags) == {ROW_FLAG_BYTES}",
    f"sizeof(Underflow) == {UNDERFLOW_BYTES}",
    f"kTriangleSlots == {TRIANGLE_SLOTS} && kSquareSlots == {SQUARE_SLOTS}",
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
        ("history", ctypes.c_void_p),
        ("gemm_history", ctypes.c_void_p),
        ("update", ctypes.c_void_p),
        ("mail", ctypes.c_void_p),
        ("tiles", ctypes.c_int),
        ("mail_slots", ctypes.c_int),
    )


class WorkspaceLayout:
    """Offsets in bytes, for `batch` matrices of order `n`. The control words come first."""

    def __init__(
        self, batch: int, n: int, polls_data: bool, update_entries: int, has_history: bool = True
    ) -> None:
        self.batch = batch
        self.tiles = ceil_div(n, TILE)
        self.side = (self.tiles - 1) * TILE  # of a matrix's history
        self.mail_slots = TRIANGLE_SLOTS + polls_data * SQUARE_SLOTS

        self.panel_tickets = len(Attempt) * TALLY_BYTES
        self.faults = [self.panel_tickets + 4 * (self.tiles + each * batch) for each in Attempt]
        self.flags = self.faults[-1] + 4 * batch
        self.underflows = self.flags + batch * self.tiles * ROW_FLAG_BYTES
        self.control_words = (self.underflows + batch * UNDERFLOW_BYTES) // 4

        history = has_history * 4 * batch * self.side**2
        mail = batch * (self.tiles - 1) * self.mail_slots * SLOT_BYTES
        sizes = 4 * self.control_words, history, mail, 4 * batch * update_entries
        self.history, self.mail, self.update, self.nbytes = itertools.accumulate(
            ceil_div(size, ALIGNMENT) * ALIGNMENT for size in sizes
        )
        self.gemm_history = self.history + history // 2  # the half that `high` leaves free

    def control_at(self, start: int) -> Control:
        faults = tuple(start + offset for offset in self.faults)
        return Control(
            start, start + self.panel_tickets, faults, start + self.flags, start + self.underflows
        )

    def at(self, start: int) -> Workspace:
        return Workspace(
            self.control_at(start),
            start + self.history,
            start + self.gemm_history,
            start + self.update,
            start + self.mail,
            self.tiles,
            self.mail_slots,
        )

    def faults_in(self, buffer: torch.Tensor, attempt: Attempt) -> torch.Tensor:
        """For each matrix, zero unless this attempt faulted on it."""
        return array_in(buffer, self.faults[attempt], torch.int32, self.batch)


def array_in(buffer: torch.Tensor, offset: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return buffer[offset : offset + size].view(dtype).view(shape)


# ======== potrf/factor/tiled.py
# The tile kernel, for which many blocks share a matrix; see cuda/factor/tiled/.

TILE_THREADS = 256
# Slabs in shared memory. More are faster, until they leave L1 too small for a tile's loads.
MIN_SLABS = 6  # which every card from sm_80 on has room for
MAX_SLABS = 10
WIDE_SLABS = 12
MAX_NARROW_COLUMNS = 12  # of tiles
MAX_LATE_MIRRORS = 16  # for each block
RESET_WORDS = 8 * TILE_THREADS  # that a block of the reset kernel zeroes
MAX_RESIDENT_TILES = 4
RESIDENT_SHARED_BYTES = 195 * 1024


class Doubt(enum.IntFlag):
    """Why a matrix faulted at `high` or `highest`; see cuda/factor/tiled/guards.cuh."""

    SMALL_PIVOT = 1
    LARGE_INVERSE = 2
    ROW_ERRORS = 4
    COLUMN_ERRORS = 8
    UNSETTLED = 16
    EXACT_START = 32
    LARGE_ENTRY = 64
    UNDERFLOW = 128


DOUBT_BITS = tuple(f"k{str(bit.name).title().replace('_', '')} == {bit.value}" for bit in Doubt)


class AttemptRange(Struct):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("base", "first", "last")),
        ("seed", ctypes.c_uint32),
        ("margins", Margins),
    )


class Panel(Struct):
    _fields_ = (("first", ctypes.c_int), ("end", ctypes.c_int))


class Schedule(Struct):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in ("group", "prefetch", "wide_columns", "first_fresh", "late_mirrors")
    )


class Words(Struct):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_int64))


class TileParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("next_control", Words),
        ("workspace", Workspace),
        ("panel", Panel),
        ("attempts", AttemptRange),
        ("schedule", Schedule),
        ("batch", ctypes.c_int),
        ("n", ctypes.c_int),
    )


class ResetParams(Struct):
    _fields_ = (("control", Words), ("info", Words))


RESET_KERNEL = Kernel(
    "factor/tiled/reset.cuh", "reset_kernel", ResetParams, (f"kThreads == {TILE_THREADS}",)
)


def reset_launch(device: Device, words: int) -> Launch:
    """It zeroes so many control words, once it is told where they start."""
    params = ResetParams(control=Words(None, words))
    return Launch(device, RESET_KERNEL, ceil_div(words, RESET_WORDS), TILE_THREADS, 0, params)


def tile_shared_bytes(slabs: int) -> int:
    return (16 * slabs + 1) * 1024


def slabs_for(card: Card) -> int:
    return MAX_SLABS if tile_shared_bytes(MAX_SLABS) <= card.block_shared_bytes else MIN_SLABS


def kernel_of_tasks(name: str, slabs: int, header: str = "factor/tiled/kernel.cuh") -> Kernel:
    block = f"kThreads == {TILE_THREADS} && sizeof(TileShared) <= {tile_shared_bytes(slabs)}"
    assumes = block, *WORKSPACE_SIZES, *ATTEMPT_NUMBERS, *DOUBT_BITS
    return Kernel(header, name, TileParams, assumes, (f"POTRF_SLABS {slabs}",))


@functools.cache
def tile_kernel(first: Attempt, retries: bool, slabs: int) -> Kernel:
    return kernel_of_tasks(f"tile_kernel<{first.name.title()}, {str(retries).lower()}>", slabs)


def wide_kernel(attempt: Attempt) -> Kernel:
    return kernel_of_tasks(f"wide_kernel<{attempt.name.title()}>", WIDE_SLABS)


def polling(kernel: Kernel) -> Kernel:
    """The twin whose tasks take mail as it is written."""
    return kernel.defining("POTRF_POLLS true")


def for_panels(kernel: Kernel) -> Kernel:
    """The twin that takes a panel, in place of whole matrices."""
    return kernel.defining("POTRF_PANELS true")


PAIRED_KERNEL = kernel_of_tasks("paired_kernel<High>", MIN_SLABS).defining("POTRF_PAIRED true")


def plain_kernel(slabs: int) -> Kernel:
    return kernel_of_tasks("plain_kernel", slabs, "factor/tiled/plain_kernel.cuh")


def wide_columns(tiles: int) -> int:
    """The last columns wait for their pivots, which wide tasks would hold up."""
    return (tiles - min(MAX_NARROW_COLUMNS, ceil_div(tiles, 5))) // 4 * 4


def first_fresh_column(card: Card, batch: int, tiles: int) -> int:
    """Fresh tiles shorten the chain, for more traffic. That pays where the card holds the tasks of
    nearly three columns at once."""
    return tiles - 1 - card.multiprocessors * 3 // 8 // batch


RESIDENT_KERNEL = Kernel(
    "factor/tiled/resident.cuh",
    "resident_kernel",
    TileParams,
    (
        f"kThreads == {TILE_THREADS} && sizeof(ResidentShared) <= {RESIDENT_SHARED_BYTES}",
        f"kMaxResidentTiles == {MAX_RESIDENT_TILES}",
        *WORKSPACE_SIZES,
    ),
)


@dataclasses.dataclass(frozen=True)
class TileConfig:
    polls_data: bool = True  # take mail as it is written: a shorter chain, for more traffic
    wide: bool = False  # two tiles to a task: less traffic, for a longer chain
    group_rows: int = 256  # matrices go in groups of about this many tile rows, to stay in L2
    prefetch: bool = False  # unless tasks poll: tiles reach L2 early, but crowd the history
    panel: int = 0  # columns between GEMMs; zero for no GEMMs
    resident: bool = False  # at `high`, a block takes whole matrices, with no hand-overs
    paired: bool = False  # at `high`, two blocks to a multiprocessor: more tasks, but slower

    def __post_init__(self) -> None:
        if self.group_rows < 1:
            raise ValueError(f"group_rows must be positive, not {self.group_rows}")
        if self.panel < 0 or self.panel % TILE:
            raise ValueError(f"panel must be zero or a multiple of {TILE}, not {self.panel}")
        if self.resident + self.wide + self.paired + bool(self.panel) > 1:
            raise ValueError("choose at most one of resident, wide, paired and panel")

    def fits(self, card: Card, n: int) -> bool:
        if self.resident:
            is_small = n <= MAX_RESIDENT_TILES * TILE
            return is_small and card.block_shared_bytes >= RESIDENT_SHARED_BYTES
        if self.paired:
            return card.blocks_that_fit(tile_shared_bytes(MIN_SLABS)) >= 2
        return card.block_shared_bytes >= tile_shared_bytes(WIDE_SLABS if self.wide else MIN_SLABS)


# ======== potrf/factor/config.py
# A config says which kernel factors a batch, and how. An override is one that tuning found.

Config = SmallConfig | SoloConfig | TileConfig


def load_of(card: Card, batch: int, n: int) -> float:
    """Rows of tiles for each multiprocessor."""
    return batch * ceil_div(n, TILE) / card.multiprocessors


@dataclasses.dataclass(frozen=True)
class Override:
    """A config that beat the rule throughout a range. Ranges leave out their lower ends."""

    highest: bool  # whether it is for that precision, or for the two lower ones
    orders: tuple[int, int]
    loads: tuple[float, float]
    config: SoloConfig | TileConfig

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
    """A way to form a panel's update from the history.

    `multiply(rows, update)` takes the history from the panel's first row down and left of its first
    column. It sets `update`, batch x height x width, to rows rows[:width]^T on and below the
    diagonal. Both may be parts of wider matrices.
    """

    multiply: Callable[[torch.Tensor, torch.Tensor], None]
    can_run: Callable[[], bool]  # if not, the tile kernel does without panels
    dtype: torch.dtype = torch.float16
    parts: int = 1  # numbers for each entry of L
    # If set, the GEMM reads a copy of the history, and this gives the kernel that writes it.
    copying_kernel: Callable[[int], Kernel] | None = None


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
        batch, side, height = layout.batch, layout.side, layout.tiles * TILE - self.corner
        offset = layout.gemm_history if gemm.copying_kernel else layout.history
        history = array_in(buffer, offset, gemm.dtype, batch, side, side * gemm.parts)
        update = array_in(buffer, layout.update, torch.float32, batch, height, self.panel_width)
        rows = history[:, self.corner + left - TILE :, : self.corner * gemm.parts]
        gemm.multiply(rows, update[:, left:, left : left + self.width])


def panel_widths(size: int, panel: int) -> dict[int, int]:
    """Each panel's width, by its first column.

    A short panel only waits for its pivots, so the last one is wide enough to have products to
    do meanwhile. Its update is held to a seventh of the matrix.
    """
    last = max(panel, min(MAX_LAST_PANEL, size * 3 // 8))
    corners = range(0, size - last + panel, panel)
    return dict.fromkeys(corners, panel) | {corners[-1]: size - corners[-1]}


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
# New tensors, at the least cost to the host.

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


# ======== potrf/factor/plan.py
# A plan: the steps that factor a batch of one shape. It holds no GPU memory.

Step = Launch | GemmStep

REPORTED = int(Attempt.PLAIN)  # the attempt whose faults are `info`
MAX_ADDRESSES = 8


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
        self.device, self.batch, self.n = device, batch, n
        self.policy, self.config, self.gemm, self.operands = policy, config, gemm, operands
        self.lock = threading.Lock()
        self.slabs = slabs_for(device.card)

        size = ceil_div(n, TILE) * TILE
        widths = panel_widths(size, config.panel) if gemm and 0 < config.panel < size else {}
        entries = max([0, *((size - corner) * width for corner, width in widths.items() if corner)])
        has_history = Layout.OUTPUT_HOLDS_HISTORY not in operands and not policy.is_plain
        self.layout = WorkspaceLayout(batch, n, config.polls_data, entries, has_history)
        self.workspaces: dict[int, Workspace] = {}  # by address, as torch reuses a few
        self.whole_steps = self._whole_steps()
        self.panel_steps = self._panel_steps(gemm, widths) if gemm and widths else []
        self.reset = reset_launch(device, self.layout.control_words)
        self.new_buffer = allocator(device.memory, (self.layout.nbytes,), torch.uint8)

    def launch(self, kernel: Kernel, first: int, last: int) -> Launch:
        """Attempts `first` to `last`, over whole matrices."""
        tiles, config, policy, card = self.layout.tiles, self.config, self.policy, self.device.card
        # Groups are of even size, since a small last one would leave the card to its chains.
        group = ceil_div(self.batch, max(1, round(self.batch * tiles / config.group_rows)))
        # About as many mirror tiles as the idle blocks can clear while the last tasks run.
        late = 0 if config.panel else card.multiprocessors * min(tiles, MAX_LATE_MIRRORS)
        fresh = first_fresh_column(card, self.batch, tiles)
        params = TileParams(
            panel=Panel(0, tiles),
            attempts=AttemptRange(policy.base, first, last, policy.seed, policy.margins(self.n)),
            schedule=Schedule(group, config.prefetch, wide_columns(tiles), fresh, late),
            batch=self.batch,
            n=self.n,
        )
        tasks = self.batch * tiles * (tiles + 1) // 2
        blocks = min(card.multiprocessors, tasks)
        if policy.guards_residual and first == Attempt.HIGH:
            kernel = guarding(kernel)
        kernel = self.operands.of(polling(kernel) if config.polls_data else kernel)
        return Launch(
            self.device, kernel, blocks, TILE_THREADS, tile_shared_bytes(self.slabs), params
        )

    def _base_attempt(self) -> Launch | None:
        """Its launch, if it has a kernel of its own."""
        base = self.policy.base
        if base == Attempt.PLAIN:
            return self.launch(plain_kernel(self.slabs), base, base)
        if self.config.wide:
            launch = self.launch(wide_kernel(base), base, base)
            return dataclasses.replace(launch, shared_bytes=tile_shared_bytes(WIDE_SLABS))
        if self.config.resident and base == Attempt.HIGH:
            launch = self.launch(RESIDENT_KERNEL, base, base)
            blocks = min(launch.blocks, self.batch)
            return dataclasses.replace(launch, blocks=blocks, shared_bytes=RESIDENT_SHARED_BYTES)
        if self.config.paired and base == Attempt.HIGH:
            launch = self.launch(PAIRED_KERNEL, base, base)
            shared_bytes = tile_shared_bytes(MIN_SLABS)
            return dataclasses.replace(launch, blocks=2 * launch.blocks, shared_bytes=shared_bytes)
        return None

    def _retries(self) -> list[Step]:
        """The later attempts are one launch, which ends at once if no matrix faulted."""
        first, last = self.policy.base + 1, self.policy.last
        kernel = tile_kernel(Attempt.HIGHEST, True, self.slabs)
        return [self.launch(kernel, first, last)] if first <= last else []

    def _whole_steps(self) -> list[Step]:
        if launch := self._base_attempt():
            return [launch, *self._retries()]
        base = self.policy.base
        return [self.launch(tile_kernel(base, True, self.slabs), base, self.policy.last)]

    def _panel_steps(self, gemm: PanelGemm, widths: dict[int, int]) -> list[Step]:
        base = self.policy.base
        kernel = tile_kernel(base, base != Attempt.HIGH, self.slabs)
        if gemm.copying_kernel:
            kernel = gemm.copying_kernel(self.slabs)
        launch = self.launch(for_panels(kernel), base, base)
        steps: list[Step] = []
        for corner, width in widths.items():
            steps += gemm_steps(gemm, self.layout, corner, width, self.config.panel)
            steps.append(launch.replace(panel=Panel(corner // TILE, (corner + width) // TILE)))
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
        side = ceil_div(n, 4) * 4 if Layout.OUTPUT_HOLDS_HISTORY in self.operands else n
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
        start, operands = buffer.data_ptr(), Operands(source, target)
        with self.lock:
            if (workspace := self.workspaces.get(start)) is None:
                if len(self.workspaces) == MAX_ADDRESSES:
                    self.workspaces.clear()
                workspace = self.workspaces[start] = self.layout.at(start)
            workspace.control.faults[REPORTED] = info or start + self.layout.faults[REPORTED]
            self.reset.params.control.start = start
            self.reset.params.info = Words(info, self.batch if info else 0)
            self.reset.start(queue)
            for index, step in enumerate(self.steps()):
                if isinstance(step, Launch):
                    params = step.params
                    params.operands, params.workspace, params.n = operands, workspace, n or self.n
                    (step.start if index else step.start_early)(queue)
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
    """`gemm` must read the history of the policy's precision. With none, there are no panels."""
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
    Override(False, (160, 192), (0, 0.5), SoloConfig()),
    Override(False, (160, 192), (0.5, 1), SoloConfig()),
    Override(False, (192, 256), (0.5, 1), SoloConfig()),
    Override(False, (368, 512), (1, 2), TileConfig(group_rows=512)),
    Override(True, (368, 512), (1, 4), TileConfig()),
    Override(True, (512, 1024), (1, 2), TileConfig(group_rows=512)),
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
# NVRTC's C interface. It imports nothing slow, so that a new process can compile at once.

MIN_NVRTC = (12, 6)


@dataclasses.dataclass(frozen=True)
class Cubin:
    symbol: bytes  # the kernel's mangled name
    image: bytes  # machine code or, for a card newer than the compiler, PTX
    log: str = ""


class Nvrtc:
    def __init__(self, path: str) -> None:
        self.path = path
        self.library = ctypes.CDLL(path)
        self.library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self.version = major.value, minor.value
        self.title = f"NVRTC {major.value}.{minor.value}"
        if self.version < MIN_NVRTC:
            raise BuildError(f"{self.title} at {path} is too old: potrf needs 12.6 or later")
        # NVRTC opens this by its name alone, and a wheel's folder is on no search path.
        for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major.value}.{minor.value}"):
            ctypes.CDLL(str(builtins))

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            raise BuildError(f"{function}: {self.library.nvrtcGetErrorString(code).decode()}")

    def architectures(self) -> list[int]:
        """Those that it can compile for, such as 90 for compute capability 9.0."""
        count = ctypes.c_int()
        self.call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self.call("nvrtcGetSupportedArchs", numbers)
        return list(numbers)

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

    def fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self.call(f"nvrtcGet{what}", program, buffer)
        return buffer.raw

    def compile(self, source: str, name: str, options: Sequence[str]) -> Cubin:
        program, symbol, expression = ctypes.c_void_p(), ctypes.c_char_p(), name.encode()
        flags = (ctypes.c_char_p * len(options))(*(each.encode() for each in options))
        self.call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), None, 0, None, None)
        try:
            self.call("nvrtcAddNameExpression", program, expression)
            failed = self.library.nvrtcCompileProgram(program, len(flags), flags)
            log = self.fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise BuildError(f"{self.title} cannot compile {name} ({options[0]}):\n{log}")
            self.call("nvrtcGetLoweredName", program, expression, ctypes.byref(symbol))
            form = "PTX" if options[0].startswith("-arch=compute_") else "CUBIN"
            return Cubin(symbol.value or b"", self.fetch(program, form), log)
        finally:
            self.call("nvrtcDestroyProgram", ctypes.byref(program))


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
    # Hopper's own instructions have a twin that every other card runs; POTRF_PORTABLE=1 forces it.
    native = capability == (9, 0) and os.environ.get("POTRF_PORTABLE", "0") in ("", "0")
    return f"sm_{capability[0]}{capability[1]}{'a' * native}"


def options_for(target: str) -> list[str]:
    line_info = os.environ.get("POTRF_LINE_INFO", "0") not in ("", "0")
    return [f"-arch={target}", "-std=c++17", *["-lineinfo"] * line_info]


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
MAX_WIDE_OVER_L2 = {"highest": math.inf, "high": 14, "medium": 4}
MIN_PAIRED_TASKS = 14  # for each multiprocessor


def has_wgmma(card: Card) -> bool:
    return target_for(card.capability) == "sm_90a"


def solo_rule(card: Card, batch: int, n: int) -> SoloConfig | None:
    """A multiprocessor takes up to six matrices at once, which share its 20 warps' registers."""
    most = 6 if n <= 80 else 5
    for count in range(min(ceil_div(batch, card.multiprocessors), most), 0, -1):
        warps = MAX_SOLO_WARPS // count
        # Folding costs more than a third matrix gains.
        for config in SoloConfig(warps), SoloConfig(warps, folded=count <= 2):
            if config.fits(card, n) and card.blocks_that_fit(config.shared_bytes(n)) >= count:
                return config
    return None


def large_order_rule(card: Card, batch: int, n: int, precision: Precision) -> TileConfig | None:
    """For orders at which reading the history takes longer than multiplying it."""
    tiles, highest = ceil_div(n, TILE), precision == "highest"
    over_l2 = n * n / min(card.l2_bytes, MAX_USEFUL_L2)
    # Wide tasks read a quarter less, but need enough work to hide their longer chain.
    is_busy = tiles * load_of(card, batch, n) > (30 if highest else 36)
    if tiles >= 40 and is_busy and over_l2 < MAX_WIDE_OVER_L2[precision] and has_wgmma(card):
        return TileConfig(wide=True)
    # GEMMs win once a matrix's live history has outgrown L2.
    if tiles > 16 and over_l2 > (10 if highest else 2.6):
        return TileConfig(polls_data=False, panel=2048) if highest else TileConfig(panel=1024)
    return None


def tile_rule(card: Card, batch: int, n: int, highest: bool) -> TileConfig:
    tiles = ceil_div(n, TILE)
    # Whole matrices to a block spare all hand-overs, but the last of them may leave the card idle.
    resident = TileConfig(polls_data=False, prefetch=tiles <= 3, resident=True)
    places = ceil_div(batch, card.multiprocessors) * card.multiprocessors
    if not highest and n % 4 == 0 and batch >= 0.85 * places and resident.fits(card, n):
        return resident
    # While the card has room, the chain of pivots sets the time. After that, traffic does.
    if load_of(card, batch, n) <= (1.4 if tiles <= 16 else 0.9):
        return TileConfig()
    # Paired blocks slow the chain, so each needs a long run of tasks to gain from.
    is_long = tiles > 4 and load_of(card, batch, n) * (tiles + 1) / 2 >= MIN_PAIRED_TASKS
    paired = is_long and not highest and has_wgmma(card)
    if tiles <= 8:
        # `highest` has twice the history to keep in L2.
        rows = min(40 * tiles, 192) if highest and tiles > 3 else 256
        return TileConfig(polls_data=False, group_rows=rows, prefetch=tiles <= 3, paired=paired)
    return TileConfig(group_rows=128, paired=paired)


def config_by_rule(card: Card, batch: int, n: int, precision: Precision) -> Config:
    if n <= MAX_SMALL_ORDER:
        # Frames of 24 and 48 pack more matrices into a warp, which only makes a small batch wait.
        is_few = n > 16 and batch <= 8 * card.multiprocessors
        return SmallConfig(32 * ceil_div(n, 32)) if is_few else SmallConfig.for_order(n)
    # A block to a matrix spares all hand-overs, but needs a batch that fills part of the card.
    highest = precision == "highest"
    always, if_full, part = (208, 368, 1 / 3) if highest else (160, 320, 1 / 2)
    is_full = batch >= part * card.multiprocessors
    if n <= (if_full if is_full else always) and (solo := solo_rule(card, batch, n)):
        return solo
    return large_order_rule(card, batch, n, precision) or tile_rule(card, batch, n, highest)


def planned_order(n: int) -> int:
    """The largest order that the rules, the overrides and the launches treat as they do n.

    Its plan serves n too, unless that shifts the diagonal. So a program whose n changes at every
    step seldom plans anew. Past MAX_SOLO_ORDER, a rule's edge may move by less than a tile.
    """
    if n <= MAX_SMALL_ORDER:
        return ceil_div(n, 4) * 4 if n <= REG_TILE else ceil_div(n, 8) * 8
    grain = REG_TILE if n <= MAX_SOLO_ORDER else TILE
    return ceil_div(n, grain) * grain - (n % 4 > 0)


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


def find_queue_getter() -> Callable[[int, int, object], int]:
    """It takes a device's type and index, and where to put the queue."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ExchangeApi), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    while table.contents.version[0] != DLPACK_MAJOR_VERSION:
        table = ctypes.cast(table.contents.earlier_version, ctypes.POINTER(ExchangeApi))
    getter: Callable[[int, int, object], int] = table.contents.get_current_queue
    return getter


get_current_queue, QueueSlot = find_queue_getter(), ctypes.c_size_t * 1


def callers_queue(device: int) -> int:
    slot = QueueSlot()
    get_current_queue(DLPACK_CUDA, device, slot)
    queue: int = slot[0]
    return queue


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
    controls = buffer.new_zeros((2, layout.history))
    first, second = (each.data_ptr() for each in controls)

    def bound(step: Launch | GemmStep, own: int, other: int) -> BoundStep:
        if isinstance(step, GemmStep):
            return [0, 0], lambda _: step(buffer)
        workspace = layout.at(buffer.data_ptr()).replace(control=layout.control_at(own))
        launch = step.replace(workspace=workspace)
        if step is not steps[0]:
            return words_of(launch.params.operands), launch.start_early
        launch.params.next_control = Words(other, layout.control_words)
        return words_of(launch.params.operands), launch.start

    turns = (first, second), (second, first)
    versions = [[bound(step, *turn) for step in steps] for turn in turns]
    return Runner(versions, (buffer, controls), plan.gemm if steps is plan.panel_steps else None)


def make_runner(plan: Plan) -> Runner:
    if isinstance(plan, OneBlockPlan):
        return Runner([[(words_of(plan.operands), plan.launch.start)]])
    return tile_runner(plan)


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

# The check allows a residual in proportion to n. From this order on, one FP16 product keeps it.
MIN_HIGH_ORDER = 512

NARROW_FRAMES = [SmallConfig(frame) for frame in FRAME_LANES if frame <= 32]

# Runners hold workspaces, never results. The newest is kept even if it alone is over the bytes.
MAX_RUNNERS = 16
MAX_RUNNER_BYTES = 2 << 30

Key = tuple[torch.Size, torch.dtype, int, int]  # an input's shape, dtype and card, and a queue
Route = tuple[Callable[[], torch.Tensor], Runner]  # the function makes an empty factor

# Those that no call is using, the least recent first. A call takes its runner out, and puts it back
# once it has enqueued every step. So no two threads share one, and none outlives an interrupt.
runners: dict[Key, Route] = {}


def entry_policy(n: int) -> AttemptPolicy:
    precision: Precision = "high" if n >= MIN_HIGH_ORDER else "highest"
    return AttemptPolicy(precision, Attempt.ABANDONED, True, scrambling_seed())


def entry_layout(config: Config, n: int) -> Layout:
    """Tells the kernel how rows are aligned, if it is one that gains from knowing."""
    if not (isinstance(config, TileConfig) or config in NARROW_FRAMES):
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


def make_room(nbytes: int) -> None:
    """For one more runner. torch hands a dropped workspace only to later work on its own queue."""
    for count, (key, (_, runner)) in enumerate(reversed(runners.copy().items()), 2):
        nbytes += runner.nbytes
        if count > MAX_RUNNERS or nbytes > MAX_RUNNER_BYTES:
            runners.pop(key, None)


def make_route(data: torch.Tensor) -> Route:
    plan = entry_plan(data.get_device(), data.shape[0], data.shape[1])
    make_room(plan.layout.nbytes if isinstance(plan, TiledPlan) else 0)
    return allocator(data.device, data.shape, data.dtype), make_runner(plan)


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN. From
    n = 512 the last bits differ from process to process, unless POTRF_SEED is set.

    The work goes where the caller's does: to torch's current queue, which on the leaderboard is the
    default one. Each queue has workspaces of its own. A call inside a graph capture raises.
    """
    device = data.get_device()
    queue = callers_queue(device) if device >= 0 else DEFAULT_QUEUE
    if queue:  # the default one cannot be captured
        check_not_capturing(device)
    key = data.shape, data.dtype, device, queue
    route = runners.pop(key, None)
    if route is None or (route[1].gemm and not route[1].gemm.can_run()):
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
        route = make_route(data)
    source = data.data_ptr()
    if (source % 16 and data.shape[2] % 4 == 0) or not data.is_contiguous():
        data = data.clone(memory_format=torch.contiguous_format)
        source = data.data_ptr()
    new_factor, runner = route
    factor = new_factor()
    runner.run(source, factor.data_ptr(), queue)
    runners[key] = route
    # A negated view's memory does not hold its values. It is rare, and the GPU may be waiting, so
    # this is asked last.
    return custom_kernel(data.resolve_neg()) if data.is_neg() else factor


def entry_kernels(slabs: int = MAX_SLABS, hopper: bool = True) -> list[Kernel]:
    """Every kernel that `custom_kernel` may launch, the likeliest first."""
    whole = [
        guarding(tile_kernel(Attempt.HIGH, True, slabs)),
        tile_kernel(Attempt.HIGHEST, True, slabs),
    ]
    whole += [guarding(PAIRED_KERNEL)] * hopper
    large = [for_panels(tile_kernel(Attempt.HIGH, False, slabs))]
    large += [wide_kernel(Attempt.HIGH)] * hopper
    told = [*map(polling, (*whole, *map(guarding, large))), *whole]
    told += [each.kernel() for each in NARROW_FRAMES]
    small = [each.kernel() for each in map(SmallConfig, FRAME_LANES) if each not in NARROW_FRAMES]
    aligned = map(Layout.ROWS_ALIGNED.of, (*told, guarding(RESIDENT_KERNEL)))
    return [*aligned, *map(guarding, SOLO_KERNELS), *small, *map(Layout.ROWS_UNALIGNED.of, told)]


def build_all() -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if not torch.cuda.is_available():
            raise BuildError(why_no_gpu())
        gpu = gpu_at(torch.cuda.current_device())
        with ThreadPoolExecutor() as pool:
            list(pool.map(gpu.load, entry_kernels(slabs_for(gpu.card), has_wgmma(gpu.card))))
    except BuildError as error:
        raise SystemExit(f"potrf: {error}") from None


if __name__ == "__main__":
    build_all()
