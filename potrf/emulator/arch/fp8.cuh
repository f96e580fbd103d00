// The emulated version of cuda/arch/fp8.cuh.
#pragma once

#include "arch/math.cuh"

namespace potrf {

inline uint32_t to_e4m3(float x) {
  if (x != x) return 0x7f;
  return __float_as_uint(x) >> 31 << 7 | emulator::round_magnitude(min(fabsf(x), 448.0f), 3, 7);
}

inline uint32_t cvt_e4m3x2(float a, float b) { return to_e4m3(a) | to_e4m3(b) << 8; }

}  // namespace potrf
