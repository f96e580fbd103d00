// What every kernel that factors is given: its matrices, and the attempts that it may make.
#pragma once

#include "core/reg_tile.cuh"

namespace potrf {

// A matrix that faults in one attempt is factored again in the next.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard doubts the result
  kHighest,    // three FP16 products; faults on a pivot that is not clear of zero
  kPlain,      // FP32 arithmetic alone; faults on a pivot that is not positive
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// How a caller treats a matrix that is nearly singular.
struct Margins {
  float min_pivot;  // for kHighest, which scales each diagonal entry to between 2^22 and 2^24
  float shift;      // the part of itself that kPlain adds to each diagonal entry
};

// A kernel compiled with this macro is the leaderboard's: kHigh keeps the rules of
// tiled/guards.cuh.
#ifndef POTRF_GUARDS
#define POTRF_GUARDS false
#endif
constexpr bool kGuardsResidual = POTRF_GUARDS;

// The leaderboard takes any positive pivot and wants only a small residual, which FP16's underflow
// cannot spoil. Any other caller needs underflow.cuh.
DEVICE bool guards_underflow(Margins margins) {
  return !kGuardsResidual && margins.min_pivot > 0.0f;
}

// A kernel compiled with this macro takes the shift as a jitter: every attempt factors A + shift I.
#ifndef POTRF_JITTERS
#define POTRF_JITTERS false
#endif
constexpr bool kJitters = POTRF_JITTERS;

// A diagonal entry of A as kHighest takes it, and as kPlain does.
DEVICE Real jittered(Real entry, Real shift) { return kJitters ? entry + shift : entry; }
DEVICE Real shifted(Real entry, Real shift) {
  return kJitters ? entry + shift : fma(shift, entry, entry);
}

// The same for a register tile on the diagonal.
DEVICE void jitter_diagonal(RegTile& tile, Real shift, Lane lane) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    if (lane.row() + e / 4 == lane.column() + e % 4) tile.at[e / 4][e % 4] += shift;
}

// A kernel is compiled for one layout of its input and one of its output.
#ifndef POTRF_LAYOUT
#define POTRF_LAYOUT 0
#endif
constexpr bool kInputByColumns = POTRF_LAYOUT & 1;
constexpr bool kOutputByColumns = POTRF_LAYOUT & 2;
// Only the tile kernel takes this, and only with an output by columns; see tiled/history.cuh.
constexpr bool kOutputHoldsHistory = POTRF_LAYOUT & 4;
// The caller's word, if it gives one, spares a kernel the code for the other case.
constexpr bool kRowsAreAligned = POTRF_LAYOUT & 8, kRowsAreUnaligned = POTRF_LAYOUT & 16;

// The order of the square in which a factor is stored.
DEVICE int stored_order(int n) { return kOutputHoldsHistory ? (n + 3) / 4 * 4 : n; }

// Matrices of order n, one after another. Only the lower triangles of the input are used.
struct Operands {
  const Real* input;
  Real* output;

  DEVICE Operands matrix(int64_t index, int n) const {
    return {input + index * n * n, output + index * stored_order(n) * stored_order(n)};
  }

  // Entry (r, c) of the first matrix, and of its factor.
  DEVICE const Real& a(int r, int c, int64_t n) const {
    return kInputByColumns ? input[c * n + r] : input[r * n + c];
  }
  DEVICE Real& l(int r, int c, int64_t n) const {
    return kOutputByColumns ? output[c * int64_t(stored_order(n)) + r] : output[r * n + c];
  }
};

// Whether every row, as it is stored, starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  if (kRowsAreAligned || kRowsAreUnaligned) return kRowsAreAligned;
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | n * sizeof(Real)) % 16 == 0;
}

}  // namespace potrf
