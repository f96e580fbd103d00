// The wrappers of cuda/ptx.cuh on a CPU, with the GPU's roundings.
#pragma once

#include "builtins.h"

inline int fresh_thread_index() { return threadIdx.x; }
inline char* shared_memory() { return block_state->shared; }
inline char* pinned_shared_memory() { return shared_memory(); }

// ---- Arithmetic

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

inline uint32_t to_e4m3(float x) {
  if (std::isnan(x)) return 0x7f;
  return std::signbit(x) << 7 | round_magnitude(min(std::fabs(x), 448.0f), 3, 7);
}

inline float from_half(uint32_t bits) {
  const uint32_t shifted = (bits & 0x7fff) << 13;
  const float magnitude = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(shifted | 0x7f800000)
                          : (bits & 0x7c00)         ? __uint_as_float(shifted + (112 << 23))
                                                    : (bits & 0x3ff) * 0x1p-24f;
  return bits & 0x8000 ? -magnitude : magnitude;
}

inline uint32_t cvt_f16x2(float a, float b) { return to_half(a) | to_half(b) << 16; }
inline uint32_t cvt_e4m3x2(float a, float b) { return to_e4m3(a) | to_e4m3(b) << 8; }
inline float2 cvt_f32x2(uint32_t word) { return {from_half(word), from_half(word >> 16)}; }

// ---- Tensor cores

// As a tensor core adds: exact products, each cut off two bits below the last place of the largest
// term, and a sum that is rounded toward zero.
inline float truncating_dot(float start, const float (&a)[16], const float (&b)[16]) {
  float terms[16], largest = std::fabs(start), plain = start;
  for (int k = 0; k < 16; ++k) {
    plain += terms[k] = a[k] * b[k];
    largest = max(largest, std::fabs(terms[k]));
  }
  if (!std::isfinite(plain) || largest < 0x1p-100f) return plain;
  const float unit = __uint_as_float(__float_as_uint(largest) & 0x7f800000) * 0x1p-25f;
  const float per_unit = 1 / unit;
  int32_t units = int32_t(start * per_unit);
  for (int k = 0; k < 16; ++k) units += int32_t(terms[k] * per_unit);
  const double sum = double(units) * unit;
  return reinterpret<double>(reinterpret<uint64_t>(sum) >> 29 << 29);
}

inline void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  struct Offer {
    float2 a[2][2], b[2];
  };
  const auto offers =
      exchange(Offer{{{cvt_f32x2(a.x), cvt_f32x2(a.z)}, {cvt_f32x2(a.y), cvt_f32x2(a.w)}},
                     {cvt_f32x2(b.x), cvt_f32x2(b.y)}});
  const int lane = threadIdx.x % 32;
  float rows[2][16], columns[2][16];
  for (int i = 0; i < 2; ++i) {
    for (int q = 0; q < 4; ++q) {
      std::memcpy(&rows[i][4 * q], offers(lane / 4 * 4 + q).a[i], 16);
      std::memcpy(&columns[i][4 * q], offers((lane % 4 * 2 + i) * 4 + q).b, 16);
    }
  }
  c0 = truncating_dot(c0, rows[0], columns[0]), c1 = truncating_dot(c1, rows[0], columns[1]);
  c2 = truncating_dot(c2, rows[1], columns[0]), c3 = truncating_dot(c3, rows[1], columns[1]);
}

inline uint4 ldmatrix_x4(const void* row) {
  const auto rows = exchange(*static_cast<const uint4*>(row));
  const int lane = threadIdx.x % 32;
  const auto word = [&](int matrix) { return (&rows(8 * matrix + lane / 4).x)[lane % 4]; };
  return {word(0), word(1), word(2), word(3)};
}

// ---- Memory

inline float4 ld_cs_if(bool wanted, const float* from) {
  return wanted ? *reinterpret_cast<const float4*>(from) : float4{};
}

inline float4 ld_l2_128b_if(bool wanted, const float* from) { return ld_cs_if(wanted, from); }

inline void prefetch_l2(const void*) {}

inline void st_cs_if(bool wanted, float* to, float4 value) {
  if (wanted) *reinterpret_cast<float4*>(to) = value;
}

inline void st_cs(float* to, float value) { *to = value; }

// Copies land as late as they may, so that a missing wait shows.
inline void cp_async_16(void* to, const void* from) {
  block_state->uncommitted[threadIdx.x].push_back({to, from, 16});
}

inline void cp_async_4_evict_first(void* to, const void* from) {
  block_state->uncommitted[threadIdx.x].push_back({to, from, 4});
}

inline void cp_async_commit() {
  block_state->committed[threadIdx.x].emplace_back().swap(block_state->uncommitted[threadIdx.x]);
}

template <int kPending>
void cp_async_wait() {
  for (auto& groups = block_state->committed[threadIdx.x]; groups.size() > kPending;
       groups.pop_front())
    for (const auto& copy : groups.front()) std::memcpy(copy.to, copy.from, copy.bytes);
}

// ---- Barriers, and words shared between blocks

template <int kBarrier>
void bar_sync(int warps) {
  fibers.arrive(block_state->barriers[kBarrier], 32 * warps, true);
}

template <int kBarrier>
void barrier_sync(int warps) {
  bar_sync<kBarrier>(warps);
}

template <int kBarrier>
void bar_arrive(int warps) {
  fibers.arrive(block_state->barriers[kBarrier], 32 * warps, false);
}

// Blocks run one at a time, so a word that is polled this often will never change.
template <class T>
T poll(const T* from) {
  if (++block_state->polls > 10'000'000) fibers.abandon();
  return *from;
}

inline uint32_t ld_acquire(const uint32_t* from) { return poll(from); }
inline uint4 ld_relaxed(const uint4* from) { return poll(from); }
inline void st_release(uint32_t* to, uint32_t word) { *to = word, block_state->polls = 0; }
inline void st_relaxed(uint4* to, uint4 v) { *to = v; }
