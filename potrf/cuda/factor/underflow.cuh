// Whether FP16's underflow has cost `highest` entries of L that a solve needs.
//
// A product drops what is under about 2^-35 of its operand's row. That is far below the rounding
// errors of the row's other entries, and so does no harm, but in four cases. They are left to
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
// A weak block is a group of rows that only tiny entries join to the rest. Its first row has
// nothing else left of the diagonal. But a row may start like that, and be joined to the earlier
// ones by later ones. In a mesh, one later row then has strong entries in both columns. In a kernel
// matrix, the row's column has entries of all sizes, where a weak block's has next to no faint
// ones.
//
// Fading fill. A diagonal near 1 may be the caller's scaling, which hides how uneven the rows are.
// Rows that grow steadily then show only in the fill of a sparse matrix, which fades from column to
// column. A kernel matrix's factor fades too, but so do its own entries.
//
// Waiting. A whole warp makes each call, and waits for nobody.
#pragma once

#include "core/scaling.cuh"
#include "core/view.cuh"
#include "factor/attempt.cuh"

namespace potrf {

// The most that an entry of a scaled row loses: 2^-34 of its norm, in a product with an inverse.
constexpr float kMaxLoss = 0x1p-34f * kHighestRowNorm;
// The least strong entry and the least large one, over sqrt(a_ii a_jj). Those between are faint.
constexpr float kMinStrong = 0x1p-16f, kMinLarge = 0x1p-12f;
// A column's excess is its large entries, less so many for each faint one. It is counted this far.
constexpr int kLargePerFaint = 32, kMaxExcess = 128;

DEVICE int exponent_of(float scale) { return __float_as_uint(scale) >> 23; }

// Among rows of which none is far from a chosen one, no weight is large enough to count.
DEVICE bool are_far_apart(int exponent, int other) { return abs(exponent - other) > 5; }

// Whether a pivot is clearly under its entry of A, when both are scaled.
DEVICE bool is_touched(float root, float entry) { return root * root < entry * (1 - 0x1p-18f); }

// A bit for each row of a register tile on L's diagonal that strong entries may not join to an
// earlier row. The tile shows that they do if one of its rows has such entries in both columns. So
// does a pivot that is clearly under its entry of `diagonal`, which is A's, before `scales`. For a
// matrix's first row, any later one serves.
DEVICE uint32_t unlinked_rows(const RegTile& corner, float2 diagonal, float2 scales, int top, int n,
                              Lane lane) {
  uint32_t linked = 0;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int r = lane.row() + h;
    const float scale = h ? scales.y : scales.x;
    const float entry = (h ? diagonal.y : diagonal.x) * scale * scale;
    uint32_t strong = 1 << r;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float x = corner.at[h][i];
      if (c == r && is_touched(x, entry)) linked |= 1 << r;
      if (c < r && top + r < n && fabsf(x) > kMinStrong * kHighestRowNorm) strong |= 1 << c;
    }
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 1);
    strong |= __shfl_sync(kAllLanes, strong, lane.index ^ 2);
    linked |= (strong & (strong - 1)) | (top == 0 && r > 0 && strong & 1);
  }
  return ~__reduce_or_sync(kAllLanes, linked) & ((1 << min(n - top, kRegTile)) - 1);
}

// Whether a register tile on L's diagonal has nothing to show `unlinked_rows` or `fading_of`, as is
// usual in a dense matrix: all its entries are strong, and its first row has an earlier link.
DEVICE bool is_plainly_strong(const RegTile& corner, float scaled_entry, int top, int n,
                              Lane lane) {
  bool is_weak = top > 0 && lane.index == 0 && !is_touched(corner.at[0][0], scaled_entry);
#pragma unroll
  for (int e = 0; e < 8; ++e)
    is_weak |= top + lane.row() + e / 4 < n && lane.column() + e % 4 <= lane.row() + e / 4 &&
               !(fabsf(corner.at[e / 4][e % 4]) > kMinStrong * kHighestRowNorm);
  return !__any_sync(kAllLanes, is_weak);
}

// A as it is factored, before any scales.
struct Unscaled {
  Matrix matrix;
  int n = matrix.n;

  DEVICE float diagonal(int i) const { return matrix.diagonal(min(max(i, 0), n - 1)); }
  DEVICE float2 diagonal_pair(int i) const { return {diagonal(i), diagonal(i + 1)}; }
  DEVICE float root(int i) const { return rcp_approx(rsqrtf(diagonal(i))); }

  // For the register tile on L's diagonal at `top`, and a lane's two entries of A's: 1 if its fill
  // fades, and far below zero if A's own entries do.
  DEVICE int fading_of(const RegTile& corner, float2 diagonal, int top, Lane lane) const {
    uint32_t faded = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const float size = fabsf(corner.at[e / 4][e % 4]);
      faded |= (size > 0 && size < kMinStrong * kHighestRowNorm) << e;
    }
    const bool is_unit =
        fminf(diagonal.x, diagonal.y) >= 0.25f && fmaxf(diagonal.x, diagonal.y) < 4;
    if (!__any_sync(kAllLanes, faded) || __any_sync(kAllLanes, !is_unit)) return 0;
    bool is_fill = false, is_own = false;
#pragma unroll 1
    for (int e = 0; e < 8; ++e) {
      const int r = top + lane.row() + e / 4, c = top + lane.column() + e % 4;
      const float size = c < r && r < n ? fabsf(matrix.a(r, c)) : 1.0f;
      is_fill |= size == 0 && faded >> e & 1, is_own |= size > 0 && size < kMinStrong * kMinLarge;
    }
    return __any_sync(kAllLanes, is_own) ? -kRegTile : __any_sync(kAllLanes, is_fill);
  }

  // The excess of column i, whose row has only tiny entries to the left. Zero if a later row joins
  // it to the column of one of those.
  DEVICE int excess_under(int i, Lane lane) const {
    int j = i;
    uint32_t found = 0;
    while (!found && j > 0) {
      j -= 32;
      found = __ballot_sync(kAllLanes, j + lane.index >= 0 && matrix.a(i, j + lane.index));
    }
    j = max(j + __ffs(found) - 1, 0);
    int excess = 0;
#pragma unroll 1
    for (int first = i + 1; first < n && abs(excess) < kMaxExcess; first += 32) {
      const int k = first + lane.index;
      const auto size = [&](int c) {
        return k < n ? fabsf(matrix.a(k, c)) * rsqrtf(diagonal(k)) * rsqrtf(diagonal(c)) : 0.0f;
      };
      const float own = size(i), other = size(j);
      if (__any_sync(kAllLanes, own > kMinStrong && other > kMinStrong)) return 0;
      const int large = __popc(__ballot_sync(kAllLanes, own > kMinLarge));
      const int faint = __popc(__ballot_sync(kAllLanes, own > kMinStrong)) - large;
      excess += large - kLargePerFaint * faint;
    }
    return excess;
  }
};

// How many of the entries in row h of a lane's patch are left of the matrix's diagonal.
DEVICE int count_left_of_diagonal(bool is_corner, int h, Lane lane) {
  return is_corner ? lane.row() + h - lane.column() : 4;
}

// What has been seen of some part of a matrix. All zeros is for nothing.
struct Underflow {
  // The bits of weighted magnitudes, with room for larger exponents than a float's.
  uint32_t loss, largest;
  uint32_t weak_rows, empty_rows;  // the latter have only zeros beside the diagonal
  uint32_t excess;                 // signed: that of all the columns that may start a weak block
  uint32_t fading;                 // signed: that of all the register tiles on the diagonal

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
  // time. Returns the rows that may start a weak block.
  template <int kTiles>
  DEVICE uint32_t search(const Unscaled& a, int top, uint32_t unlinked, Lane lane) {
    View part = a.matrix.a_view();
    part.band.highest = -1;
    uint32_t filled = 0, starts = 0;  // the latter have only tiny entries to the left
#pragma unroll 1
    for (int side = -1; side <= 1; side += 2, part = part.transposed()) {
      const WarpTileView warp_tile(part, top, 0, lane);
      starts = unlinked & filled;
#pragma unroll 1
      for (int left = side < 0 ? top - (kTiles - 1) * kRegTile : top;
           unlinked && left > -kTiles * kRegTile && left < a.n; left += side * kTiles * kRegTile) {
        const auto run = warp_tile.fetch<kTiles>(left);
        uint32_t found = 0, strong = 0;
#pragma unroll
        for (int e = 0; e < 8 * kTiles; ++e)
          if (run[e / 8].at[e / 4 % 2][e % 4]) found |= 1 << lane.row() + e / 4 % 2;
        if (!__any_sync(kAllLanes, found & unlinked)) continue;
        filled |= found & unlinked;
        const float least[2] = {kMinStrong * a.root(top + lane.row()),
                                kMinStrong * a.root(top + lane.row() + 1)};
        float roots[kTiles / 2];  // a column's to each lane
#pragma unroll
        for (int i = 0; i < kTiles / 2; ++i) roots[i] = a.root(left + 32 * i + lane.index);
#pragma unroll
        for (int c = 0; c < 4 * kTiles; ++c) {
          const float root =
              __shfl_sync(kAllLanes, roots[c / 8], c / 4 % 2 * kRegTile + lane.column() + c % 4);
#pragma unroll
          for (int h = 0; h < 2; ++h)
            if (fabsf(run[c / 4].at[h][c % 4]) > least[h] * root) strong |= 1 << lane.row() + h;
        }
        unlinked &= ~__reduce_or_sync(kAllLanes, strong);
      }
      filled = __reduce_or_sync(kAllLanes, filled);
    }
    weak_rows += __popc(unlinked & filled), empty_rows += __popc(unlinked & ~filled);
    return starts & ~unlinked;
  }

  // Takes the excess of the first of those rows' columns that has any.
  DEVICE void count_excess(const Unscaled& a, int top, uint32_t starts, Lane lane) {
#pragma unroll 1
    for (; starts && !excess; starts &= starts - 1)
      excess = a.excess_under(top + __ffs(starts) - 1, lane);
  }

  // Pools what the lanes have seen, and adds that to a whole matrix's record.
  DEVICE void add_to(Underflow& record, Lane lane) {
    loss = __reduce_max_sync(kAllLanes, loss), largest = __reduce_max_sync(kAllLanes, largest);
    if (lane.index == 0) {
      if (loss) atomicMax(&record.loss, loss), atomicMax(&record.largest, largest);
      if (weak_rows) atomicAdd(&record.weak_rows, weak_rows);
      if (empty_rows) atomicAdd(&record.empty_rows, empty_rows);
      if (excess) atomicAdd(&record.excess, excess);
      if (fading) atomicAdd(&record.fading, fading);
    }
    __syncwarp();
  }

  // Whether a matrix of order n must be redone, if nothing more is seen of it.
  DEVICE bool matters(int n) const {
    const uint32_t allowed = max(largest, __float_as_uint(kHighestRowNorm)) - (23 << 23);
    // In any mesh the fill fades in the first few rows of points.
    const bool fades = int(fading) > n / kRegTile / 4;
    return loss > allowed || int(excess) > 0 || fades ||
           (weak_rows > 0 && weak_rows + empty_rows < n);
  }
};

}  // namespace potrf
