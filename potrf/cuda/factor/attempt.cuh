// What every kernel that factors is given: its matrices, and the attempts that it may make.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

// A matrix that faults in one attempt is factored again in the next.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard doubts the result
  kHighest,    // FP32 accuracy; faults on a pivot that is not positive
  kShifted,    // as kHighest, with the diagonal times 1 + 4 n eps
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// Row-major batch x n x n matrices. Only the lower triangles of the input are used.
struct Operands {
  const float* input;
  float* output;
};

// The part of itself that an attempt adds to each diagonal entry.
DEVICE float diagonal_shift(int attempt, int n) {
  return attempt == kShifted ? n * 0x1p-21f : 0.0f;
}

// Whether every row starts on a 16-byte boundary.
DEVICE bool rows_are_aligned(Operands operands, int n) {
  return (uintptr_t(operands.input) | uintptr_t(operands.output) | uintptr_t(n) * 4) % 16 == 0;
}

}  // namespace potrf
