// Numbers that a block hands to others with no flag, and so in one trip through L2.
//
// Their place is first filled with sentinels, a word that no number is sent as. So a reader polls
// the numbers themselves.
#pragma once

#include "arch/sync.cuh"
#include "core/doubles.cuh"

namespace potrf {

constexpr uint32_t kSentinel = 0xffffffffu;

DEVICE uint32_t largest_word(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// In any lane's chunks.
template <int kCount>
DEVICE bool any_sentinel(const uint4 (&chunks)[kCount]) {
  uint32_t largest = 0;
#pragma unroll
  for (const uint4& chunk : chunks) largest = max(largest, largest_word(chunk));
  return __any_sync(kAllLanes, largest == kSentinel);
}

// Rounding to FP16 never gives a sentinel. In FP32 it is a NaN, and so is the word below it.
DEVICE uint4 without_sentinels(uint4 v) {
  constexpr uint32_t kMost = kSentinel - 1;
  return {min(v.x, kMost), min(v.y, kMost), min(v.z, kMost), min(v.w, kMost)};
}

// One chunk, as it is sent.
template <class Scalar>
struct Sent;

template <>
struct Sent<float> {
  uint4 words{kSentinel};

  DEVICE static void send(float* to, const float* x) {
    const auto word = [&](int i) { return __float_as_uint(x[i]); };
    st_relaxed_if(true, to, without_sentinels({word(0), word(1), word(2), word(3)}));
  }

  DEVICE void ask(const float* from) { ld_relaxed_if(true, words, from); }
  DEVICE bool has_arrived() const { return largest_word(words) != kSentinel; }

  DEVICE void open(float* x) const {
    const auto number = [](uint32_t word) { return __uint_as_float(word); };
    unpack(x, {number(words.x), number(words.y), number(words.z), number(words.w)});
  }
};

// Here the sentinel is two words, which are written and read together.
template <>
struct Sent<double> {
  ulonglong2 words{~0ull};

  DEVICE static void send(double* to, const double* x) {
    const auto word = [&](int i) { return min(0ull + __double_as_longlong(x[i]), ~1ull); };
    st_relaxed(reinterpret_cast<ulonglong2*>(to), {word(0), word(1)});
  }

  DEVICE void ask(const double* from) {
    words = ld_relaxed(reinterpret_cast<const ulonglong2*>(from));
  }
  DEVICE bool has_arrived() const { return ~words.x && ~words.y; }

  DEVICE void open(double* x) const {
    x[0] = __longlong_as_double(words.x), x[1] = __longlong_as_double(words.y);
  }
};

// Four numbers, whose chunks lie kPitch apart. A reader may ask for them well before it takes them.
template <class Scalar, int kPitch = 16 / sizeof(Scalar)>
struct HandOff {
  static constexpr int kInChunk = 16 / sizeof(Scalar);

  Sent<Scalar> chunks[4 / kInChunk];

  DEVICE static void send(Scalar* to, const Scalar* four) {
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) Sent<Scalar>::send(to + i / kInChunk * kPitch, four + i);
  }

  DEVICE void ask(const Scalar* from) {
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) chunks[i / kInChunk].ask(from + i / kInChunk * kPitch);
  }

  DEVICE bool has_arrived() const {
    return chunks[0].has_arrived() && chunks[3 / kInChunk].has_arrived();
  }

  DEVICE void take(Scalar* four, const Scalar* from) {
    while (!has_arrived()) ask(from);
#pragma unroll
    for (int i = 0; i < 4; i += kInChunk) chunks[i / kInChunk].open(four + i);
  }
};

}  // namespace potrf
