// Whether a matrix that has factored is singular to working precision, though no pivot was tiny.
//
// The rounding error in a pivot grows with the square of L's inverse, which can be huge while every
// pivot is fair. So a few warps each solve L^T x = b for random signs b, and look at the size of x.
//
// Layout. The block brings 32 rows at a time into shared memory, from the last one up. Lane l of a
// solving warp holds every 32nd entry of b, from the l-th last.
//
// Waiting. The whole block meets before and after each load.
#pragma once

#include "arch/cp_async.cuh"
#include "core/scaling.cuh"
#include "factor/attempt.cuh"

namespace potrf {

constexpr int kMaxProbedOrder = 192;
constexpr int kProbingWarps = 4;
// With rows of norm 1. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxProbe = 768.0f;

struct Probe {
  static constexpr int kRuns = kMaxProbedOrder / 32;

  Operands matrix;
  int n;
  float shift;
  int warp, warps, lane;

  // The row of L that is k before the last one loaded.
  DEVICE float* staged(int k) const { return reinterpret_cast<float*>(shared_memory()) + k * n; }

  DEVICE void load(int last) const {
    __syncthreads();
#pragma unroll 1
    for (int k = warp; k < 32; k += warps)
#pragma unroll 1
      for (int c = lane; c <= last - k; c += 32)
        cp_async_4_evict_first(staged(k) + c, &matrix.l(last - k, c, n));
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
  }

  // Takes the loaded rows out of b, and returns this lane's entry of x.
  DEVICE float solve(float (&b)[kRuns], int last) const {
    const int own = last - lane;
    const float reciprocal = own >= 0 ? rcp_approx(staged(lane)[own]) : 0.0f;
#pragma unroll 4
    for (int k = 0; k < 32; ++k) {
      const float x = __shfl_sync(kAllLanes, b[0] * reciprocal, k);
#pragma unroll
      for (int s = 0; s < kRuns; ++s)
        if (const int c = own - 32 * s; c >= 0 && c < last - k) b[s] = fmaf(-x, staged(k)[c], b[s]);
    }
    const float x = b[0] * reciprocal;
#pragma unroll
    for (int s = 1; s < kRuns; ++s) b[s - 1] = b[s];
    return x;
  }

  // It overwrites the first 128 n bytes of shared memory.
  DEVICE bool grows() const {
    float b[kRuns];
#pragma unroll
    for (int s = 0; s < kRuns; ++s) b[s] = dither(32 * s + lane, warp) > 0.75f ? 1.0f : -1.0f;
    bool grew = false;
#pragma unroll 1
    for (int last = n - 1; last >= 0; last -= 32) {
      const int own = max(last - lane, 0);
      const float diagonal = jittered(matrix.a(own, own, n), shift);
      load(last);
      if (warp < kProbingWarps) grew |= !(fabsf(solve(b, last)) * sqrtf(diagonal) <= kMaxProbe);
    }
    return __syncthreads_or(grew);
  }
};

}  // namespace potrf
