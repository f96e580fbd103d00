// The part of CUDA C++ that the kernels use, for a plain C++ compiler.
#pragma once

#include "interface.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline int abs(int x) { return __builtin_abs(x); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
inline float fminf(float x, float y) { return __builtin_fminf(x, y); }
inline float logf(float x) { return __builtin_logf(x); }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float rsqrtf(float x) { return 1 / __builtin_sqrt(x); }

// CUDA's overloads, for code that serves both scalars.
inline float fabs(float x) { return fabsf(x); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float fmax(float x, float y) { return fmaxf(x, y); }
inline float log(float x) { return logf(x); }
inline float sqrt(float x) { return sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline double fmax(double x, double y) { return __builtin_fmax(x, y); }
inline double log(double x) { return __builtin_log(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

struct alignas(16) double2 {
  double x, y;
};
struct alignas(16) ulonglong2 {
  unsigned long long x, y;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline void __syncwarp(uint32_t = ~0u, CALLER) {
  if (!emulator::is_spoiled("__syncwarp", caller)) emulator::meet_warp();
}

inline void __syncthreads(CALLER) {
  if (!emulator::is_spoiled("__syncthreads", caller)) emulator::meet_block();
}

inline bool __syncthreads_or(bool vote) {
  emulator::votes() += vote;
  __syncthreads();
  const bool any = emulator::votes();
  __syncthreads();
  emulator::votes() -= vote;
  __syncthreads();
  return any;
}

inline void __threadfence() {}

// Every lane offers a value, and gets a function from a lane's index to that lane's offer. It is
// taken by value, so that the race detector sees it being read.
template <class T>
auto exchange(const T offer) {
  static_assert(sizeof(T) <= sizeof(emulator::Offer));
  const emulator::Offer* offers = emulator::exchange(&offer, sizeof offer);
  return [offers](int lane) -> const T& { return *reinterpret_cast<const T*>(offers[lane]); };
}

template <class T>
T __shfl_sync(uint32_t, T value, int lane, int width = 32) {
  return exchange(value)(threadIdx.x % 32 / width * width + lane % width);
}

inline uint32_t __reduce_or_sync(uint32_t, uint32_t word) {
  const auto words = exchange(word);
  for (int lane = 0; lane < 32; ++lane) word |= words(lane);
  return word;
}

inline uint32_t __reduce_max_sync(uint32_t, uint32_t word) {
  const auto words = exchange(word);
  for (int lane = 0; lane < 32; ++lane) word = max(word, words(lane));
  return word;
}

inline int __reduce_min_sync(uint32_t, int number) {
  const auto numbers = exchange(number);
  for (int lane = 0; lane < 32; ++lane) number = min(number, numbers(lane));
  return number;
}

inline uint32_t __ballot_sync(uint32_t lanes, bool vote) {
  return __reduce_or_sync(lanes, uint32_t(vote) << threadIdx.x % 32);
}

inline bool __any_sync(uint32_t lanes, bool vote) { return __ballot_sync(lanes, vote); }
inline int __popc(uint32_t word) { return __builtin_popcount(word); }
inline int __clz(uint32_t word) { return __builtin_clz(word); }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }

template <class To, class From>
To reinterpret(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline float __uint_as_float(uint32_t bits) { return reinterpret<float>(bits); }
inline uint32_t __float_as_uint(float x) { return reinterpret<uint32_t>(x); }
inline double __longlong_as_double(long long bits) { return reinterpret<double>(bits); }
inline int __double2hiint(double x) { return reinterpret<int64_t>(x) >> 32; }
inline long long __double_as_longlong(double x) { return reinterpret<long long>(x); }

inline uint32_t atomicAdd(uint32_t* word, uint32_t x) {
  return emulator::update(word, x, [](uint32_t a, uint32_t b) { return a + b; });
}
inline uint32_t atomicOr(uint32_t* word, uint32_t x) {
  return emulator::update(word, x, [](uint32_t a, uint32_t b) { return a | b; });
}
inline uint32_t atomicMin(uint32_t* word, uint32_t x) { return emulator::update(word, x, min); }
inline uint32_t atomicMax(uint32_t* word, uint32_t x, CALLER) {
  return emulator::is_spoiled("atomicMax", caller) ? *word : emulator::update(word, x, max);
}
inline uint32_t atomicCAS(uint32_t* word, uint32_t expected, uint32_t x) {
  const uint32_t after = *word == expected ? x : *word;
  return emulator::update(word, after, [](uint32_t, uint32_t b) { return b; });
}
