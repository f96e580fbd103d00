// Whether FP16's underflow has cost `highest` entries of L that a solve needs.
//
// A product drops what is under about 2^-35 of its operand's row. That is far below the rounding
// errors of the row's other entries, and so does no harm, but in two cases. Both are left to
// kPlain.
//
// Uneven rows. Row j of A x = b multiplies entry (i, j) of the scaled matrix by sqrt(a_ii / a_jj),
// if the unknowns are of one size. So each entry of L is weighted by that root, or by its
// reciprocal if that is larger. The largest weighted loss must be under eps times the largest
// weighted entry, or the diagonal's. Scaling rows and columns raises both sides alike.
//
// A weak row has entries beside its diagonal, and all of them are tiny once the matrix is scaled
// to a unit diagonal. Nothing in it is large enough to hide their loss. Only a matrix with no
// strong entry at all is safe from this: it multiplies tiny entries by nothing but each other.
//
// Waiting. A whole warp makes each call, and waits for nobody.
#pragma once

#include "core/scaling.cuh"
#include "core/view.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// The most that an entry of a scaled row loses: 2^-34 of its norm, in a product with an inverse.
constexpr float kMaxLoss = 0x1p-34f * kHighestRowNorm;
// The least strong entry, over sqrt(a_ii a_jj).
constexpr float kMinStrong = 0x1p-16f;

DEVICE int exponent_of(float scale) { return __float_as_uint(scale) >> 23; }

// Among rows of which none is far from a chosen one, no weight is large enough to count.
DEVICE bool are_far_apart(int exponent, int other) { return abs(exponent - other) > 5; }

// A bit for each of the first `rows` rows of a register tile on L's diagonal, if neither that row
// nor its column has a strong entry there.
DEVICE uint32_t unlinked_rows(const RegTile& corner, int rows, Lane lane) {
  uint32_t linked = 0;
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    const int r = lane.row() + e / 4, c = lane.column() + e % 4;
    if (c < r && r < rows && fabsf(corner.at[e / 4][e % 4]) > kMinStrong * kHighestRowNorm)
      linked |= 1 << r | 1 << c;
  }
  return ~__reduce_or_sync(kAllLanes, linked) & ((1 << min(rows, kRegTile)) - 1);
}

// How many of the entries in row h of a lane's patch are left of the matrix's diagonal.
DEVICE int count_left_of_diagonal(bool is_corner, int h, Lane lane) {
  return is_corner ? lane.row() + h - lane.column() : 4;
}

// What has been seen of some part of a matrix. All zeros is for nothing.
struct Underflow {
  // The bits of weighted magnitudes, with room for larger exponents than a float's.
  uint32_t loss, largest;
  uint32_t weak_rows, empty_rows;  // the latter have only zeros beside the diagonal

  // Weighs the first `count` entries of a lane's row of a scaled register tile. The exponents are
  // those of the rows' scales.
  DEVICE void weigh(const float (&x)[4], int row_exponent, const int (&column_exponents)[4],
                    int count) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= count) continue;
      const uint32_t weight = abs(row_exponent - column_exponents[i]) << 23;
      // A zero may be an entry that underflowed in FP32 while it was being scaled.
      const float lost = fminf(fmaxf(fabsf(x[i]), 0x1p-86f), kMaxLoss);
      loss = max(loss, __float_as_uint(lost) + weight);
      largest = max(largest, __float_as_uint(fabsf(x[i])) + weight);
    }
  }

  // Searches A along the unlinked rows of the 16 from `top`, and then down their columns, until
  // each has shown a strong entry. It goes outward from the diagonal, kTiles register tiles at a
  // time.
  template <int kTiles>
  DEVICE void search(Operands matrix, int n, float shift, int top, uint32_t unlinked, Lane lane) {
    const auto root = [&](int i) {
      const int real = min(max(i, 0), n - 1);
      return rcp_approx(rsqrtf(jittered(matrix.a(real, real, n), shift)));
    };
    View part = lower_triangle(matrix.input, n, n, kInputByColumns);
    part.band.highest = -1;
    uint32_t filled = 0;
#pragma unroll 1
    for (int side = -1; side <= 1; side += 2, part = part.transposed()) {
      const ViewStrip strip(part, top, 0, lane);
#pragma unroll 1
      for (int left = side < 0 ? top - (kTiles - 1) * kRegTile : top;
           unlinked && left > -kTiles * kRegTile && left < n; left += side * kTiles * kRegTile) {
        const auto run = strip.fetch<kTiles>(left);
        uint32_t strong = 0;
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) {
          const int r = lane.row() + i % 2, c = left + i / 2 * kRegTile + lane.column();
          const RegTile tile = run[i / 2];
          const float* x = tile.at[i % 2];
          if (!(unlinked >> r & 1 && (x[0] || x[1] || x[2] || x[3]))) continue;
          filled |= 1 << r;
#pragma unroll 1
          for (int j = 0; j < 4; ++j) {
            const float entry = j == 0 ? x[0] : j == 1 ? x[1] : j == 2 ? x[2] : x[3];
            if (entry && fabsf(entry) > kMinStrong * root(top + r) * root(c + j)) strong |= 1 << r;
          }
        }
        unlinked &= ~__reduce_or_sync(kAllLanes, strong);
      }
    }
    filled = __reduce_or_sync(kAllLanes, filled);
    weak_rows += __popc(unlinked & filled), empty_rows += __popc(unlinked & ~filled);
  }

  // Pools what the lanes have seen, and adds that to a whole matrix's record.
  DEVICE void add_to(Underflow& record, Lane lane) {
    loss = __reduce_max_sync(kAllLanes, loss), largest = __reduce_max_sync(kAllLanes, largest);
    if (lane.index == 0) {
      if (loss) atomicMax(&record.loss, loss), atomicMax(&record.largest, largest);
      if (weak_rows) atomicAdd(&record.weak_rows, weak_rows);
      if (empty_rows) atomicAdd(&record.empty_rows, empty_rows);
    }
    __syncwarp();
  }

  // Whether a matrix of order n must be redone, if nothing more is seen of it.
  DEVICE bool matters(int n) const {
    const uint32_t allowed = max(largest, __float_as_uint(kHighestRowNorm)) - (23 << 23);
    return loss > allowed || (weak_rows > 0 && weak_rows + empty_rows < n);
  }
};

}  // namespace potrf
