// The twin of cuda/arch/math.cuh.
#pragma once

#include "arch/base.cuh"

namespace potrf {

inline float flushed(float x) { return std::fabs(x) < 0x1p-126f ? 0.0f * x : x; }
inline float rcp_approx(float x) { return flushed(1 / flushed(x)); }
inline float rsqrt_approx(float x) { return rsqrtf(flushed(x)); }

// The bits of the nearest magnitude in a format with so many fraction bits and this exponent bias.
inline uint32_t round_magnitude(float x, int fraction_bits, int bias) {
  const int exponent = max(int(__float_as_uint(x) >> 23 & 0xff) - 127, 1 - bias);
  const float steps = std::nearbyint(std::ldexp(std::fabs(x), fraction_bits - exponent));
  return ((exponent + bias - 1) << fraction_bits) + uint32_t(steps);
}

inline uint32_t to_half(float x) {
  if (std::isnan(x)) return 0x7fff;
  return std::signbit(x) << 15 | (std::fabs(x) >= 65520.0f ? 0x7c00 : round_magnitude(x, 10, 15));
}

inline float from_half(uint32_t bits) {
  const uint32_t shifted = (bits & 0x7fff) << 13;
  const float magnitude = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(shifted | 0x7f800000)
                          : (bits & 0x7c00)         ? __uint_as_float(shifted + (112 << 23))
                                                    : (bits & 0x3ff) * 0x1p-24f;
  return bits & 0x8000 ? -magnitude : magnitude;
}

inline uint32_t cvt_f16x2(float a, float b) { return to_half(a) | to_half(b) << 16; }
inline float2 cvt_f32x2(uint32_t word) { return {from_half(word), from_half(word >> 16)}; }

inline uint32_t fma_f16x2(uint32_t a, uint32_t b, uint32_t c) {
  const float2 x = cvt_f32x2(a), y = cvt_f32x2(b), z = cvt_f32x2(c);
  return cvt_f16x2(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline uint32_t mul_f16x2(uint32_t a, uint32_t b) { return fma_f16x2(a, b, 0x80008000u); }

}  // namespace potrf
