// Constants and helpers for single numbers and runs of four.
#pragma once

#include "arch/math.cuh"

namespace potrf {

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;

DEVICE float not_a_number() { return __uint_as_float(0x7fffffffu); }

// One Newton step takes an estimate of 1 / sqrt(x) to within a rounding error.
DEVICE float refine_rsqrt(float x, float estimate) {
  return fmaf(fmaf(-(x * estimate), estimate, 1.0f), 0.5f * estimate, estimate);
}

DEVICE float rsqrt_refined(float x) { return refine_rsqrt(x, rsqrt_approx(x)); }

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE void read_four(float* four, const float* aligned) {
  unpack(four, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }

}  // namespace potrf
