// What every kernel that factors in float32 is given: its matrices, and the attempts it may make.
#pragma once

#include "core/view.cuh"

namespace potrf {

// A matrix that faults in one attempt is factored again in the next.
enum Attempt : int {
  kHigh,       // one FP16 product; faults when a guard fails
  kHighest,    // three FP16 products; faults on a pivot that is not clear of zero
  kPlain,      // FP32 arithmetic alone; faults on a pivot that is under least_pivot
  kAbandoned,  // the matrix is filled with NaN
  kAttempts
};

// How a caller treats a matrix that is nearly singular.
struct Margins {
  float min_pivot;  // for kHighest, which scales each diagonal entry to between 2^22 and 2^24
  float shift;      // the part of itself that kPlain adds to each diagonal entry
};

// For kPlain: a unit in the last place of A's diagonal entry, less a little for the rounding of
// the pivot's root. A smaller pivot may be nothing but rounding errors, as a repeated row's is.
DEVICE float least_pivot(float entry) {
  return __uint_as_float(__float_as_uint(entry) & 0x7f800000u) * 0x1.ffffp-24f;
}

DEVICE double least_pivot(double) { return 0; }

enum Layout : int {
  kInputIsByColumns = 1,
  kOutputIsByColumns = 2,
  kOutputHoldsPackedL = 4  // only in the tile kernel; see tiled/packed_l.cuh
};

// A matrix and its factor, which may be the first of a batch. Only A's lower triangle is used.
struct Matrix {
  const Real* input;
  Real* output;
  int n;
  int layout;
  float jitter;  // every attempt factors A + jitter I

  DEVICE bool has(Layout bit) const { return layout & bit; }

  // The order of the square in which the factor is stored.
  DEVICE int pitch() const { return has(kOutputHoldsPackedL) ? (n + kRegTile - 1) & -kRegTile : n; }

  DEVICE Matrix operator[](int64_t index) const {
    return {input + index * n * n, output + index * pitch() * pitch(), n, layout, jitter};
  }

  DEVICE const Real& a(int r, int c) const {
    return has(kInputIsByColumns) ? input[int64_t(c) * n + r] : input[int64_t(r) * n + c];
  }
  DEVICE Real& l(int r, int c) const {
    return has(kOutputIsByColumns) ? output[int64_t(c) * pitch() + r] : output[int64_t(r) * n + c];
  }
  DEVICE Real diagonal(int i) const { return a(i, i) + jitter; }

  // A diagonal entry of A as kPlain takes it.
  DEVICE Real shifted(Real entry, Real shift) const { return fma(shift, entry, entry) + jitter; }

  DEVICE View a_view() const { return lower_triangle(input, n, n, has(kInputIsByColumns)); }
  DEVICE View l_view() const { return lower_triangle(output, n, pitch(), has(kOutputIsByColumns)); }

  // Whether every row, as it is stored, starts on a 16-byte boundary.
  DEVICE bool has_aligned_rows() const {
    return (uintptr_t(input) | uintptr_t(output) | n * sizeof(Real)) % 16 == 0;
  }
};

// For a register tile on the diagonal.
DEVICE void jitter_diagonal(RegTile& tile, Real jitter, Lane lane) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    if (lane.row() + e / 4 == lane.column() + e % 4) tile.at[e / 4][e % 4] += jitter;
}

}  // namespace potrf
