// Narrow numbers, and the tensor cores' arithmetic.
#pragma once

#include "interface.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace emulator {

template <class To, class From>
To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

uint32_t round_magnitude(float x, int fraction_bits, int bias) {
  const int exponent = std::max(int(bits_as<uint32_t>(x) >> 23 & 0xff) - 127, 1 - bias);
  // FP32 rounds the sum to the format's last place.
  const float offset = bits_as<float>((exponent + 127 + 23 - fraction_bits) << 23);
  const uint32_t steps = bits_as<uint32_t>(std::fabs(x) + offset) - bits_as<uint32_t>(offset);
  return ((exponent + bias - 1) << fraction_bits) + steps;
}

uint32_t to_half(float x) {
  if (std::isnan(x)) return 0x7fff;
  return std::signbit(x) << 15 | (std::fabs(x) >= 65520.0f ? 0x7c00 : round_magnitude(x, 10, 15));
}

inline const auto kHalves = [] {
  std::array<float, 1 << 16> halves;
  for (uint32_t bits = 0; bits < 0x8000; ++bits) {
    halves[bits] = bits >= 0x7c00  ? bits_as<float>(bits << 13 | 0x7f800000)
                   : bits >= 0x400 ? bits_as<float>((bits << 13) + (112 << 23))
                                   : bits * 0x1p-24f;
    halves[bits | 0x8000] = -halves[bits];
  }
  return halves;
}();

float from_half(uint32_t bits) { return kHalves[bits & 0xffff]; }

float toward_zero(double x) {
  const float nearest = x;
  return bits_as<float>(bits_as<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(x)));
}

// The numbers in a word. A product sums over eight words of each operand.
template <Format kFormat>
constexpr int kPerWord = kFormat == kFp16 ? 2 : 1;

template <Format kFormat>
void widen(float* to, const uint32_t* words, int count, int stride = 1) {
  for (int i = 0; i < count; ++i) {
    const uint32_t word = words[i * stride];
    if (kFormat == kTf32) to[i] = bits_as<float>(word & 0xffffe000u);
    if (kFormat == kFp16) to[2 * i] = from_half(word), to[2 * i + 1] = from_half(word >> 16);
  }
}

// As a tensor core adds: exact products, each cut off so many bits after the leading bit of the
// largest term, and a sum that is rounded toward zero. Real is float where that holds the products.
template <int kCount, class Real = float>
float truncating_sum(float start, const float* a, const float* b, int bits) {
  Real terms[kCount];
  int32_t largest = bits_as<int32_t>(std::fabs(start));
  for (int k = 0; k < kCount; ++k) {
    terms[k] = Real(a[k]) * b[k];
    largest = std::max(largest, bits_as<int32_t>(std::fabs(float(terms[k]))));
  }
  if (largest == 0) return start;
  if (largest >= 0x7f800000) return std::accumulate(terms, terms + kCount, Real(start));
  if (sizeof(Real) == 4 && largest < 27 << 23)
    return truncating_sum<kCount, double>(start, a, b, bits);
  const Real unit = Real(bits_as<float>(std::max(largest & 0x7f800000, 1 << 23))) / (1 << bits);
  const Real per_unit = 1 / unit;
  int32_t units = int32_t(start * per_unit);
  for (int k = 0; k < kCount; ++k) units += int32_t(terms[k] * per_unit);
  return toward_zero(double(units) * unit);
}

// One instruction's. Cards that keep 24 bits make it in two halves.
template <Format kFormat>
float truncating_dot(float sum, const float* a, const float* b, int bits) {
  constexpr int kHalf = 4 * kPerWord<kFormat>;
  if (bits > 24) return truncating_sum<2 * kHalf>(sum, a, b, bits);
  return truncating_sum<kHalf>(truncating_sum<kHalf>(sum, a, b, bits), a + kHalf, b + kHalf, bits);
}

// Each lane offers a quarter of two rows of a, and of one column of b.
template <Format kFormat>
void multiply_in_warp(float (&c)[4], const uint32_t* a, const uint32_t* b, int sum_bits) {
  constexpr int kQuarter = 2 * kPerWord<kFormat>;
  float own[3][kQuarter], rows[2][4][kQuarter], columns[2][4][kQuarter];
  widen<kFormat>(own[0], a, 2, 2), widen<kFormat>(own[1], a + 1, 2, 2),
      widen<kFormat>(own[2], b, 2);
  const Offer* offers = exchange(own, sizeof own);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 2; ++i) {
    for (int q = 0; q < 4; ++q) {
      memcpy(rows[i][q], offers[lane / 4 * 4 + q] + i * sizeof own[0], sizeof own[0]);
      memcpy(columns[i][q], offers[(lane % 4 * 2 + i) * 4 + q] + 2 * sizeof own[0], sizeof own[0]);
    }
  }
  for (int i = 0; i < 4; ++i)
    c[i] = truncating_dot<kFormat>(c[i], rows[i / 2][0], columns[i % 2][0], sum_bits);
}

}  // namespace emulator
