// The 16 x 16 blocks on the diagonal: factoring one, and solving against it.
//
// Layout. One warp factors, a row to a lane. It leaves a *pivot slot*, which is all that a solve
// needs. At the fast level that is the inverse of the block's factor: the spare 16 lanes carry the
// identity through the same steps. At the accurate level, row k of the slot is column k of the
// factor times its diagonal entry, and the solve is FP32 substitution.
//
// Waiting. Every other pivot of the matrix waits for these, so latency is all that counts here.
#pragma once

#include "block.cuh"

// The fast level's guards: the least part of its diagonal entry that a pivot may keep, and the
// largest entry of an inverse when rows have norm 1.
constexpr float kLeastPivot = 1.0f / 64;
constexpr float kLargestInverse = 32.0f;

// Warps take turns at this, as they do at the pivots.
struct PivotScratch {
  float rows[kBlock][kBlock + 4];
  float broadcast[kBlock][32];
};

// Factors `block`, fills `slot`, and returns whether this lane's row passed the level's test.
// `original` is the lane's diagonal entry before any update. `columns` takes the factor's columns.
template <class Level>
DEVICE bool factor_pivot_block(const Block& block, float original, float shift,
                               PivotScratch& scratch, Slot& slot, Slot& columns) {
  const int lane = lane_index(), r = lane % kBlock;
  const bool spare = lane >= kBlock;
#pragma unroll
  for (int h = 0; h < 2; ++h)
    *reinterpret_cast<float4*>(&scratch.rows[patch_row() + h][patch_column()]) = {
        block.at[h][0], block.at[h][1], block.at[h][2], block.at[h][3]};
  __syncwarp();
  float a[kBlock];
#pragma unroll
  for (int c = 0; c < kBlock; ++c) a[c] = c == r;
  float pivot = scratch.rows[0][0];
  float own = scratch.rows[r][r];
#pragma unroll
  for (int c = 0; c < kBlock; c += 4)
    if (!spare) read_four(&a[c], &scratch.rows[r][c]);
  if constexpr (!kIsFast<Level>) {
    own = fmaf(shift, original, own);
    pivot = __shfl_sync(kAllLanes, own, 0);
  }

  // Every lane works out the next pivot for itself, from numbers that were sent before this
  // pivot's reciprocal was known. That keeps the exchange between lanes off the pivots' chain.
  Slot& results = spare == kIsFast<Level> ? slot : columns;
#pragma unroll
  for (int k = 0; k < kBlock; ++k) {
    const float below = __shfl_sync(kAllLanes, a[k], (k + 1) % kBlock);
    const float next = __shfl_sync(kAllLanes, own, (k + 1) % kBlock);
    const float* column;
    float multiplier;
    if constexpr (kIsFast<Level>) {
      scratch.broadcast[k][lane] = a[k];
      column = scratch.broadcast[k];
      const float scale = quick_inverse_root(pivot);
      pivot = fmaf(-(below * scale), below * scale, next);
      results.row(k)[r] = a[k] *= scale;
      if (r > k) own = fmaf(-a[k], a[k], own);
      multiplier = a[k] * scale;
    } else {
      results.row(k)[r] = a[k];
      column = slot.row(k);
      const float reciprocal = quick_reciprocal(pivot);
      pivot = fmaf(-(below * reciprocal), below, next);
      multiplier = a[k] * reciprocal;
      if (r > k) own = fmaf(-multiplier, a[k], own);
    }
    __syncwarp();
    if (k + 1 < kBlock) a[k + 1] = fmaf(-multiplier, below, a[k + 1]);
#pragma unroll
    for (int c = (k + 2) / 4 * 4; c < kBlock; c += 4) {
      float four[4];
      read_four(four, column + c);
#pragma unroll
      for (int j = c; j < c + 4; ++j)
        if (j > k + 1) a[j] = fmaf(-multiplier, four[j - c], a[j]);
    }
  }

  if constexpr (kIsFast<Level>) {
    float largest = 0.0f;
#pragma unroll
    for (int c = 0; c < kBlock; ++c) largest = fmaxf(largest, fabsf(a[c]));
    if (spare) return largest * largest * original <= kLargestInverse * kLargestInverse;
    return own > kLeastPivot * original && own <= kLargestFloat;
  } else {
    if (!spare) slot.row(r)[r] = own;
    __syncwarp();
    return spare || (own > 0.0f && own <= kLargestFloat);
  }
}

DEVICE float inverse_root(float x) { return refine_inverse_root(x, quick_inverse_root(x)); }

// The factor that factor_pivot_block found, with zeros above the diagonal.
template <class Level>
DEVICE Block pivot_block_factor(Slot& slot, Slot& columns) {
  Block factor;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int c = patch_column() + i;
    const float* column = (kIsFast<Level> ? columns : slot).row(c);
    const float scale = kIsFast<Level> ? 1.0f : inverse_root(column[c]);
#pragma unroll
    for (int h = 0; h < 2; ++h)
      factor.at[h][i] = patch_row() + h >= c ? column[patch_row() + h] * scale : 0.0f;
  }
  return factor;
}

// Solves X L^T = block for the L of a pivot slot. Building one does the work that needs no slot.
template <class Level>
struct RightSolver;

template <>
struct RightSolver<FastLevel> {
  SplitFragment<2> block;

  DEVICE explicit RightSolver(const Block& b) : block(split<2>(b)) {}

  DEVICE Block solve(Slot& slot) const {
    Block patch;
#pragma unroll
    for (int h = 0; h < 2; ++h) read_four(patch.at[h], slot.row(patch_row() + h) + patch_column());
    const SplitFragment<2> inverse = split<2>(patch);
    Block x{};
    add_product(x, block.part[1], inverse.part[0]);
    add_product(x, block.part[0], inverse.part[0]);
    add_product(x, block.part[0], inverse.part[1]);
    return x;
  }
};

template <>
struct RightSolver<AccurateLevel> {
  Block block;

  DEVICE explicit RightSolver(const Block& b) : block(b) {}

  // The four lanes of a row take turns: each finishes its four columns and passes them on.
  DEVICE Block solve(Slot& slot) const {
    const int first = patch_column();
    float own[4][4], reciprocal[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      read_four(own[i], slot.row(first + i) + first);
      reciprocal[i] = quick_reciprocal(own[i][i]);
#pragma unroll
      for (int j = i + 1; j < 4; ++j) own[i][j] *= reciprocal[i];
    }
    Block rest = block, x;
#pragma unroll
    for (int turn = 0; turn < 4; ++turn) {
      x = rest;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float column[4];
        if (turn < 3) read_four(column, slot.row(4 * turn + i) + first);
#pragma unroll
        for (int h = 0; h < 2; ++h) {
#pragma unroll
          for (int j = i + 1; j < 4; ++j) x.at[h][j] = fmaf(-x.at[h][i], own[i][j], x.at[h][j]);
          if (turn == 3) continue;
          const float multiplier = __shfl_sync(kAllLanes, x.at[h][i] * reciprocal[i], turn, 4);
#pragma unroll
          for (int j = 0; j < 4; ++j)
            if (first > 4 * turn) rest.at[h][j] = fmaf(-multiplier, column[j], rest.at[h][j]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = inverse_root(own[i][i]);
      x.at[0][i] *= scale, x.at[1][i] *= scale;
    }
    return x;
  }
};
