// Numbers that a block hands to others with no flag, and so in one trip through L2.
//
// Their memory starts as zeros, and no number is sent as zero: its bits are complemented. So a
// reader polls the words themselves. The NaN whose complement is zero is sent as another NaN.
#pragma once

#include "arch/sync.cuh"
#include "core/doubles.cuh"

namespace potrf {

// One chunk, as it is sent.
template <class Scalar>
struct Sent;

template <>
struct Sent<float> {
  uint4 words{};

  DEVICE static void send(float* to, const float* x) {
    const auto word = [&](int i) { return max(~__float_as_uint(x[i]), 1u); };
    st_relaxed_if(true, to, {word(0), word(1), word(2), word(3)});
  }

  DEVICE void ask(const float* from) { ld_relaxed_if(true, words, from); }
  DEVICE bool has_arrived() const { return words.x && words.y && words.z && words.w; }

  DEVICE void open(float* x) const {
    const auto number = [](uint32_t word) { return __uint_as_float(~word); };
    unpack(x, {number(words.x), number(words.y), number(words.z), number(words.w)});
  }
};

template <>
struct Sent<double> {
  ulonglong2 words{};

  DEVICE static void send(double* to, const double* x) {
    const auto word = [&](int i) { return max(~0ull ^ __double_as_longlong(x[i]), 1ull); };
    st_relaxed(reinterpret_cast<ulonglong2*>(to), {word(0), word(1)});
  }

  DEVICE void ask(const double* from) {
    words = ld_relaxed(reinterpret_cast<const ulonglong2*>(from));
  }
  DEVICE bool has_arrived() const { return words.x && words.y; }

  DEVICE void open(double* x) const {
    x[0] = __longlong_as_double(~words.x), x[1] = __longlong_as_double(~words.y);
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
