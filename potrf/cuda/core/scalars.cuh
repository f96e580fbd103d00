// Constants and helpers for single numbers and runs of four.
#pragma once

#include "arch/math.cuh"

namespace potrf {

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;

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

// Corrected estimates, with no branch. A result that FP32 can hold exactly comes out exactly.

// sqrt(x), from an estimate of its reciprocal.
DEVICE float root_by(float x, float reciprocal) {
  const float root = x * reciprocal;
  return fmaf(fmaf(-root, root, x), 0.5f * reciprocal, root);
}

// x / y, from an estimate of 1 / y.
DEVICE float quotient_by(float x, float y, float reciprocal) {
  const float quotient = x * reciprocal;
  return fmaf(fmaf(-quotient, y, x), reciprocal, quotient);
}

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE void read_four(float* four, const float* aligned) {
  unpack(four, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }

}  // namespace potrf
