// Whether a matrix that has factored is singular to working precision, though no pivot was tiny.
//
// The rounding error in a pivot grows with the square of L's inverse, which can be huge while every
// pivot is fair. So a few warps each solve L^T x = b for random signs b, and look at the size of x.
//
// Layout. A warp works up from the last row. Lane l holds every 32nd entry of b, from the l-th
// last.
#pragma once

#include "core/scaling.cuh"
#include "factor/attempt.cuh"

namespace potrf {

constexpr int kMaxProbedOrder = 192;
constexpr int kProbingWarps = 4;
// With rows of norm 1. A singular matrix gives about 1 / sqrt(eps), which is 2,900.
constexpr float kMaxProbe = 768.0f;

DEVICE bool probe_grows(Operands matrix, int n, int warp, int lane) {
  constexpr int kRuns = kMaxProbedOrder / 32;
  float b[kRuns];
#pragma unroll
  for (int s = 0; s < kRuns; ++s) b[s] = dither(32 * s + lane, warp) > 0.75f ? 1.0f : -1.0f;
  bool grew = false;
#pragma unroll 1
  for (int last = n - 1; last >= 0; last -= 32) {
    const int own = last - lane, place = max(own, 0);
    const float reciprocal = rcp_approx(matrix.l(place, place, n));
    const float norm = sqrtf(matrix.a(place, place, n));
#pragma unroll 4
    for (int k = 0; k < 32; ++k) {
      const float x = __shfl_sync(kAllLanes, b[0] * reciprocal, k);
#pragma unroll
      for (int s = 0; s < kRuns; ++s) {
        const int r = last - k, c = own - 32 * s;
        b[s] = fmaf(-x, c >= 0 && c < r ? matrix.l(r, c, n) : 0.0f, b[s]);
      }
    }
    grew |= own >= 0 && !(fabsf(b[0] * reciprocal) * norm <= kMaxProbe);
#pragma unroll
    for (int s = 1; s < kRuns; ++s) b[s - 1] = b[s];
  }
  return grew;
}

// The whole block calls this, after a barrier behind its last store.
DEVICE bool is_nearly_singular(Operands matrix, int n, int warp, int lane) {
  return __syncthreads_or(warp < kProbingWarps && probe_grows(matrix, n, warp, lane));
}

}  // namespace potrf
