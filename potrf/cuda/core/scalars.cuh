// Constants and helpers for single numbers and runs of four.
#pragma once

#include "arch/math.cuh"

namespace potrf {

constexpr uint32_t kAllLanes = 0xffffffffu;
constexpr float kMaxFloat = 0x1.fffffep127f;

DEVICE float not_a_number() { return __uint_as_float(0x7fffffffu); }

// One Newton step takes the estimate to within a rounding error.
DEVICE float rsqrt_refined(float x) {
  const float estimate = rsqrt_approx(x);
  return fmaf(fmaf(-(x * estimate), estimate, 1.0f), 0.5f * estimate, estimate);
}

// Divides by a square root. Where FP32 holds the root and the quotient exactly, so does the result.
struct RootDivider {
  float estimate, root;  // of 1 / sqrt(x), and sqrt(x)

  DEVICE explicit RootDivider(float x) : estimate(rsqrtf(x)), root(x * estimate) {
    root = fmaf(fmaf(-root, root, x), 0.5f * estimate, root);
  }

  DEVICE float operator()(float dividend) const {
    const float quotient = dividend * estimate;
    return fmaf(fmaf(-quotient, root, dividend), estimate, quotient);
  }
};

DEVICE void unpack(float* four, float4 v) {
  four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w;
}

DEVICE void read_four(float* four, const float* aligned) {
  unpack(four, *reinterpret_cast<const float4*>(aligned));
}

DEVICE void write_four(float* aligned, float4 v) { *reinterpret_cast<float4*>(aligned) = v; }

}  // namespace potrf
