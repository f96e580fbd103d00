// The emulated version of cuda/arch/math.cuh.
#pragma once

#include "arch/base.cuh"

namespace potrf {

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? 0.0f * x : x; }
inline float rcp_approx(float x) { return flushed(1 / flushed(x)); }
inline float rsqrt_approx(float x) { return rsqrtf(flushed(x)); }

inline float fma_rz(float x, float y, float z) { return emulator::toward_zero(double(x) * y + z); }

using emulator::from_half, emulator::to_half;

inline uint32_t cvt_f16x2(float a, float b) { return to_half(a) | to_half(b) << 16; }
inline float2 cvt_f32x2(uint32_t word) { return {from_half(word), from_half(word >> 16)}; }

inline uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
  const float2 x = cvt_f32x2(a), y = cvt_f32x2(b), z = cvt_f32x2(c);
  return cvt_f16x2(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline uint32_t mul_f16x2(uint32_t a, uint32_t b) { return fma_f16x2(a, b, 0x80008000u); }

}  // namespace potrf
