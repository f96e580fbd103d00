// The twin of cuda/arch/mma.cuh.
#pragma once

#include "arch/math.cuh"

namespace potrf {

// As a tensor core adds: exact products, each cut off two bits below the last place of the largest
// term, and a sum that is rounded toward zero.
template <int kDepth>
float truncating_dot(float start, const float (&a)[kDepth], const float (&b)[kDepth]) {
  float terms[kDepth], largest = std::fabs(start), plain = start;
  for (int k = 0; k < kDepth; ++k) {
    plain += terms[k] = a[k] * b[k];
    largest = max(largest, std::fabs(terms[k]));
  }
  if (!std::isfinite(plain) || largest < 0x1p-100f) return plain;
  const float unit = __uint_as_float(__float_as_uint(largest) & 0x7f800000) * 0x1p-25f;
  const float per_unit = 1 / unit;
  int32_t units = int32_t(start * per_unit);
  for (int k = 0; k < kDepth; ++k) units += int32_t(terms[k] * per_unit);
  const double sum = double(units) * unit;
  return reinterpret<double>(reinterpret<uint64_t>(sum) >> 29 << 29);
}

// Each lane has offered a quarter of two rows of a, and of one column of b.
template <int kDepth, class Offers>
void add_products(float& c0, float& c1, float& c2, float& c3, const Offers& offers) {
  const int lane = threadIdx.x % 32;
  float rows[2][kDepth], columns[2][kDepth];
  for (int i = 0; i < 2; ++i) {
    for (int q = 0; q < 4; ++q) {
      std::memcpy(&rows[i][kDepth / 4 * q], &offers(lane / 4 * 4 + q).a[i], kDepth);
      std::memcpy(&columns[i][kDepth / 4 * q], &offers((lane % 4 * 2 + i) * 4 + q).b, kDepth);
    }
  }
  c0 = truncating_dot(c0, rows[0], columns[0]), c1 = truncating_dot(c1, rows[0], columns[1]);
  c2 = truncating_dot(c2, rows[1], columns[0]), c3 = truncating_dot(c3, rows[1], columns[1]);
}

inline void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b, CALLER) {
  if (emulator::is_spoiled("mma_m16n8k16", caller)) b.x ^= 0x80008000u, b.y ^= 0x80008000u;
  struct Offer {
    float2 a[2][2], b[2];
  };
  const auto offers =
      exchange(Offer{{{cvt_f32x2(a.x), cvt_f32x2(a.z)}, {cvt_f32x2(a.y), cvt_f32x2(a.w)}},
                     {cvt_f32x2(b.x), cvt_f32x2(b.y)}});
  add_products<16>(c0, c1, c2, c3, offers);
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
