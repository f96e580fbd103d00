// The part of CUDA C++ that the kernels use, for a plain C++ compiler.
#pragma once

#include "fibers.h"

#include <algorithm>
#include <cmath>

#define DEVICE inline
#define __global__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)

using std::max;
using std::min;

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

// What one block's threads share. Each launch of a block starts from a new one.
struct BlockState {
  struct Warp {
    Barrier barrier;
    alignas(64) char offers[2][32][64];
  };
  struct Copy {
    void* to;
    const void* from;
    int bytes;
  };

  int threads;
  Barrier barriers[16];
  Warp warps[Fibers::kMaxThreads / 32];
  int turns[Fibers::kMaxThreads] = {};
  std::deque<std::vector<Copy>> committed[Fibers::kMaxThreads];
  std::vector<Copy> uncommitted[Fibers::kMaxThreads];
  int64_t polls = 0;
  alignas(1024) char shared[227 << 10];
};

inline std::unique_ptr<BlockState> block_state;

inline void __syncwarp() { fibers.arrive(block_state->warps[threadIdx.x / 32].barrier, 32, true); }
inline void __syncthreads() { fibers.arrive(block_state->barriers[0], block_state->threads, true); }
inline void __threadfence() {}

// Every lane offers a value, and gets a function from a lane's index to that lane's offer.
template <class T>
auto exchange(const T& offer) {
  static_assert(sizeof(T) <= 64);
  auto* offers = block_state->warps[threadIdx.x / 32].offers[block_state->turns[threadIdx.x] ^= 1];
  std::memcpy(offers[threadIdx.x % 32], &offer, sizeof offer);
  __syncwarp();
  return [offers](int lane) -> const T& { return *reinterpret_cast<const T*>(offers[lane]); };
}

template <class T>
T __shfl_sync(uint32_t, T value, int lane, int width = 32) {
  return exchange(value)(threadIdx.x % 32 / width * width + lane % width);
}

inline uint32_t __ballot_sync(uint32_t, bool vote) {
  const auto votes = exchange(vote);
  uint32_t ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= uint32_t(votes(lane)) << lane;
  return ballot;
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

inline uint32_t replace(uint32_t* word, uint32_t value) { return std::swap(*word, value), value; }
inline uint32_t atomicAdd(uint32_t* word, uint32_t x) { return replace(word, *word + x); }
inline uint32_t atomicMin(uint32_t* word, uint32_t x) { return replace(word, min(*word, x)); }
inline uint32_t atomicOr(uint32_t* word, uint32_t x) { return replace(word, *word | x); }
inline uint32_t atomicCAS(uint32_t* word, uint32_t expected, uint32_t x) {
  return replace(word, *word == expected ? x : *word);
}
