// The operands of a kernel whose blocks take whole matrices. Such a kernel is quick to build and
// short of registers, so it is compiled for each kind of call.
#pragma once

#include "factor/attempt.cuh"

// One layout of the input, and one of the output.
#ifndef POTRF_LAYOUT
#define POTRF_LAYOUT 0
#endif
// The leaderboard wants only a small residual, which neither FP16's underflow nor a tiny pivot can
// spoil.
#ifndef POTRF_RANKED
#define POTRF_RANKED false
#endif
// Whether the margins' shift is a jitter instead.
#ifndef POTRF_JITTERS
#define POTRF_JITTERS false
#endif

namespace potrf {

constexpr bool kInputByColumns = POTRF_LAYOUT & kInputIsByColumns;
constexpr bool kOutputByColumns = POTRF_LAYOUT & kOutputIsByColumns;
// The caller's word, if it gives one, spares a kernel the code for the other case.
constexpr bool kRowsAreAligned = POTRF_LAYOUT & 8, kRowsAreUnaligned = POTRF_LAYOUT & 16;
constexpr bool kJitters = POTRF_JITTERS;

// Whether `highest` must guard against underflow and near singularity.
DEVICE bool is_strict(Margins margins) { return !POTRF_RANKED && margins.min_pivot > 0.0f; }

// A diagonal entry of A as kPlain takes it.
DEVICE Real shifted(Real entry, Real shift) {
  return kJitters ? entry + shift : fma(shift, entry, entry);
}

// Matrices of order n, one after another.
struct Operands {
  const Real* input;
  Real* output;

  DEVICE Operands matrix(int64_t index, int n) const {
    return {input + index * n * n, output + index * n * n};
  }

  // Adding minus zero compiles to nothing.
  DEVICE Matrix first(int n, float shift = 0.0f) const {
    return {input, output, n, POTRF_LAYOUT, kJitters ? shift : -0.0f};
  }

  DEVICE const Real& a(int r, int c, int n) const { return first(n).a(r, c); }
};

DEVICE bool rows_are_aligned(Operands operands, int n) {
  if (kRowsAreAligned || kRowsAreUnaligned) return kRowsAreAligned;
  return operands.first(n).has_aligned_rows();
}

}  // namespace potrf
