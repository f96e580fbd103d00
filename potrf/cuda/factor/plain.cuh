// The attempt in plain FP32, which has FP32's range, and the last word on whether a matrix is
// definite. This is the per-block kernel's; attempts/plain_task.cuh has the tile kernel's.
//
// Roots and quotients are exact where they can be. In a matrix that may be singular, each entry
// takes its products off in turn, in the order of their columns. So a factor that FP32 can hold is
// found exactly, and rounding errors shrink as the entries do. Any other sums them in blocks.
//
// Layout. The work is done in place in the output, whose zeros an earlier attempt has written. A
// warp takes one square of 32 x 32 entries at a time. It needs no shared memory.
//
// Waiting. A whole block makes each call, and meets at its barriers.
#pragma once

#include "core/plain_tile.cuh"
#include "factor/attempt.cuh"

namespace potrf {

constexpr int kSquare = 32;

struct PlainMatrix {
  Matrix matrix;
  float shift;
  Summing summing;
  int warp, warps;
  int n = matrix.n;

  DEVICE static int own_lane() { return reread_thread_index() % 32; }

  // Calls body(entry, r, c) for this lane's part of a square's lower triangle. Lane 4 g + q holds
  // rows g, g + 8, ... of columns q, q + 4, ...
  template <class Body>
  DEVICE void for_entries(float (&part)[4][8], int top, int left, Body body) const {
    const int lane = own_lane();
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int r = top + lane / 4 + e / 8 * 8, c = left + lane % 4 + e % 8 * 4;
      if (c <= r && r < n) body(part[e / 8][e % 8], r, c);
    }
  }

  // Subtracts the products of L's columns [first, end). If `first` is zero, it starts from A.
  DEVICE void subtract_in_square(int top, int left, int first, int end) const {
    const int g = own_lane() / 4, q = own_lane() % 4;
    float rest[4][8] = {};
    if (first == 0)
      for_entries(rest, top, left, [&](float& entry, int r, int c) {
        entry = r == c ? matrix.shifted(matrix.a(r, c), shift) : matrix.a(r, c);
      });
#pragma unroll 1
    for (int k = first + q; k < end; k += 4) {
      float rows[4], columns[4];
#pragma unroll
      for (int h = 0; h < 4; ++h) {
        rows[h] = matrix.l(min(top + g + 8 * h, n - 1), k);
        columns[h] = matrix.l(min(left + g + 8 * h, n - 1), k);
      }
#pragma unroll
      for (int turn = 0; turn < 4; ++turn) {
        float x[4];
#pragma unroll
        for (int h = 0; h < 4; ++h) x[h] = __shfl_sync(kAllLanes, rows[h], turn, 4);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float y = __shfl_sync(kAllLanes, columns[i / 2], i % 2 * 16 + 4 * q + turn);
#pragma unroll
          for (int h = 0; h < 4; ++h) rest[h][i] = fmaf(-x[h], y, rest[h][i]);
        }
      }
    }
    if (first > 0)
      for_entries(rest, top, left, [&](float& entry, int r, int c) { entry += matrix.l(r, c); });
    for_entries(rest, top, left, [&](float entry, int r, int c) { matrix.l(r, c) = entry; });
  }

  // Factors a square on the diagonal, or solves one against the square that is. A lane holds a row,
  // and shifts it left at each step.
  DEVICE void finish_square(int top, int left) const {
    const int lane = own_lane(), r = top + lane;
    float rest[kSquare];
#pragma unroll
    for (int j = 0; j < kSquare; ++j)
      rest[j] = left + j <= r && r < n ? matrix.l(r, left + j) : 0.0f;
    const float least = least_pivot(matrix.diagonal(min(r, n - 1)));
#pragma unroll 1
    for (int k = 0; k < min(kSquare, n - left); ++k) {
      if (r == left + k && rest[0] < least) rest[0] = 0.0f;
      float y = top == left ? rest[0] : matrix.l(left + lane, left + k);
      const float pivot = __shfl_sync(kAllLanes, y, k);  // or, below the diagonal, its root
      const auto root =
          top == left ? Root<float>::of(pivot) : Root<float>{pivot, rcp_approx(pivot)};
      const float x = root.divide(rest[0]);
      if (top == left) y = x;
      if (left + k <= r && r < n) matrix.l(r, left + k) = x;
#pragma unroll
      for (int j = 1; j < kSquare; ++j)
        rest[j - 1] = fmaf(-x, __shfl_sync(kAllLanes, y, k + j), rest[j]);
    }
  }

  // Subtracts all columns left of a column of squares from it.
  DEVICE void subtract(int left) const {
    const int block = summing == Summing::kInTurn ? n : kSquare;
#pragma unroll 1
    for (int top = left + warp * kSquare; top < n; top += warps * kSquare)
#pragma unroll 1
      for (int first = 0; first == 0 || first < left; first += block)
        subtract_in_square(top, left, first, min(first + block, left));
    __syncthreads();
  }

  // Returns the order of the first leading minor that is not positive definite, or zero.
  DEVICE int factor() const {
#pragma unroll 1
    for (int left = 0; left < n; left += kSquare) {
      subtract(left);
      // The square on the diagonal goes first, and alone.
#pragma unroll 1
      for (int top = left; top < n;) {
        const int end = top == left ? top + kSquare : min(n, top + warps * kSquare);
        if (top + warp * kSquare < end) finish_square(top + warp * kSquare, left);
        __syncthreads();
        top = end;
      }
      const int r = left + own_lane();
      const uint32_t faults = __ballot_sync(kAllLanes, r < n && !(matrix.l(r, r) > 0.0f));
      if (faults) return left + __ffs(faults);
    }
    return 0;
  }
};

}  // namespace potrf
