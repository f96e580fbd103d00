// The part of CUDA C++ that the kernels use, for a plain C++ compiler.
#pragma once

#include "scheduler.h"

#include <cmath>

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;
using std::max, std::min;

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
  using emulator::block;
  if (!emulator::is_spoiled("__syncwarp", caller)) block().arrive(block().warp().barrier, 32, true);
}

inline void __syncthreads(CALLER) {
  using emulator::block;
  if (!emulator::is_spoiled("__syncthreads", caller))
    block().arrive(block().barrier(0), blockDim.x, true);
}

inline bool __syncthreads_or(bool vote) {
  emulator::block().votes += vote;
  __syncthreads();
  const bool any = emulator::block().votes;
  __syncthreads();
  emulator::block().votes -= vote;
  __syncthreads();
  return any;
}

inline void __threadfence() {}

// Every lane offers a value, and gets a function from a lane's index to that lane's offer.
template <class T>
auto exchange(const T& offer) {
  static_assert(sizeof(T) <= 64);
  emulator::Block& block = emulator::block();
  auto* offers = block.warp().offers[block.thread().turn ^= 1];
  std::memcpy(offers[threadIdx.x % 32], &offer, sizeof offer);
  block.meet(block.warp().barrier, 32, true);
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

inline uint32_t __ballot_sync(uint32_t lanes, bool vote) {
  return __reduce_or_sync(lanes, uint32_t(vote) << threadIdx.x % 32);
}

inline bool __any_sync(uint32_t lanes, bool vote) { return __ballot_sync(lanes, vote); }
inline int __popc(uint32_t word) { return __builtin_popcount(word); }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }

template <class To, class From>
To reinterpret(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float __uint_as_float(uint32_t bits) { return reinterpret<float>(bits); }
inline uint32_t __float_as_uint(float x) { return reinterpret<uint32_t>(x); }
inline float rsqrtf(float x) { return 1 / std::sqrt(double(x)); }

inline uint32_t replace(uint32_t* word, uint32_t value) {
  std::swap(*word, value);
  emulator::publish(2);
  return value;
}

inline uint32_t atomicAdd(uint32_t* word, uint32_t x) { return replace(word, *word + x); }
inline uint32_t atomicMin(uint32_t* word, uint32_t x) { return replace(word, min(*word, x)); }
inline uint32_t atomicMax(uint32_t* word, uint32_t x, CALLER) {
  return emulator::is_spoiled("atomicMax", caller) ? *word : replace(word, max(*word, x));
}
inline uint32_t atomicOr(uint32_t* word, uint32_t x) { return replace(word, *word | x); }
inline uint32_t atomicCAS(uint32_t* word, uint32_t expected, uint32_t x) {
  return replace(word, *word == expected ? x : *word);
}
