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
