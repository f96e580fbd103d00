// The emulated version of cuda/arch/mma.cuh.
#pragma once

#include "arch/math.cuh"

namespace potrf {

// With POTRF_AMPERE, sums are made as on Ampere and Ada.
#ifdef POTRF_AMPERE
constexpr int kSumBits = 24;
#else
constexpr int kSumBits = 25;
#endif

inline void mma(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b,
                emulator::Format format) {
  float c[4] = {c0, c1, c2, c3};
  emulator::warp_product(c, &a.x, &b.x, format, kSumBits);
  c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];
}

inline void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b, CALLER) {
  if (emulator::is_spoiled("mma_m16n8k16", caller)) b.x ^= 0x80008000u, b.y ^= 0x80008000u;
  mma(c0, c1, c2, c3, a, b, emulator::kFp16);
}

inline void mma_m16n8k16_f16(uint32_t& upper, uint32_t& lower, uint4 a, uint2 b) {
  float2 x = cvt_f32x2(upper), y = cvt_f32x2(lower);
  mma_m16n8k16(x.x, x.y, y.x, y.y, a, b);
  upper = cvt_f16x2(x.x, x.y), lower = cvt_f16x2(y.x, y.y);
}

inline uint4 ldmatrix_x4(const void* row) {
  const auto rows = exchange(*static_cast<const uint4*>(row));
  const int lane = threadIdx.x % 32;
  const auto word = [&](int matrix) { return (&rows(8 * matrix + lane / 4).x)[lane % 4]; };
  return {word(0), word(1), word(2), word(3)};
}

}  // namespace potrf
