// What every kernel that factors is given: its matrices, and the attempts that it may make.
#pragma once

#include "core/scalars.cuh"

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

// A kernel is compiled for one layout of its input and one of its output.
#ifndef POTRF_LAYOUT
#define POTRF_LAYOUT 0
#endif
constexpr bool kInputByColumns = POTRF_LAYOUT & 1;
constexpr bool kOutputByColumns = POTRF_LAYOUT & 2;

// Matrices of order n, one after another. Only the lower triangles of the input are used.
struct Operands {
  const float* input;
  float* output;

  DEVICE Operands matrix(int64_t index, int n) const {
    return {input + index * n * n, output + index * n * n};
  }

  // Entry (r, c) of the first matrix, and of its factor.
  DEVICE const float& a(int r, int c, int64_t n) const {
    return kInputByColumns ? input[c * n + r] : input[r * n + c];
  }
  DEVICE float& l(int r, int c, int64_t n) const {
    return kOutputByColumns ? output[c * n + r] : output[r * n + c];
  }
};

// Whether every row, as it is stored, starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | uintptr_t(n) * 4) % 16 == 0;
}

}  // namespace potrf
