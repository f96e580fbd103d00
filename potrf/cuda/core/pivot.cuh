// POTRF of one register tile on the diagonal.
//
// Layout. One warp factors, a row to a lane, and the spare 16 lanes carry the identity through the
// same steps. It leaves a *pivot fragment*, which is all that a solve needs, and a *companion*.
//
// At `high` the pivot fragment is the inverse of the tile's factor, and the companion has the
// factor's columns.
//
// At `highest` the factor is M S, where M is unit lower triangular and S is diagonal. Row k of the
// pivot fragment holds pivot k and then column k of M, for FP32 substitution. The companion is M's
// inverse, times kMoved and without its diagonal. A product with that is far cheaper, but
// multiplies its own rounding errors by M's condition number. So its first word is zero only if
// that is small.
//
// Waiting. Every other pivot of the matrix waits for these, so latency is all that counts here.
#pragma once

#include "core/product.cuh"

namespace potrf {

// The most that a row of M, or a column of its inverse, may add up to beside the diagonal.
constexpr float kMaxMultipliers = 3.0f;
// Entries of A are under 2^24. This factor moves from them to M's inverse, so that both suit FP16.
constexpr float kMoved = 512.0f;

// Warps take turns at this, as they do at the pivots.
struct PivotScratch {
  float rows[kRegTile][kRegTile + 4];
  float pairs[kRegTile / 2][2 * 32];  // each lane's entries in two columns
};

// A lane's absolute sums: of its whole row, and of the part left of its pivot.
struct RowSums {
  float running = 0.0f, own = 0.0f;

  // Returns what the lane keeps of this column.
  DEVICE float add(float entry, bool is_pivot, float pivot) {
    if (is_pivot) own = running;
    running += fabsf(entry);
    return is_pivot ? pivot : entry;
  }
};

// The factorization of one tile by one warp.
template <class Precision>
struct PivotTile {
  Lane lane;
  SharedFragment& shared_fragment;
  SharedFragment& companion;

  // Fills the pivot fragment.
  DEVICE void factor(const RegTile& tile, PivotScratch& scratch) const {
    const int r = lane.index % kRegTile;
    const bool spare = lane.index >= kRegTile;
    const auto& [upper, lower] = tile.at;
    if (lane.column() == 0)
      write_four(&scratch.pairs[0][2 * lane.row()], {upper[0], upper[1], lower[0], lower[1]});
    write_four(&scratch.rows[lane.row()][lane.column()], {upper[0], upper[1], upper[2], upper[3]});
    write_four(&scratch.rows[lane.row() + 1][lane.column()],
               {lower[0], lower[1], lower[2], lower[3]});
    __syncwarp();
    float a[kRegTile];
#pragma unroll
    for (int c = 0; c < kRegTile; ++c) a[c] = c != r ? 0.0f : kIsHigh<Precision> ? 1.0f : kMoved;
#pragma unroll
    for (int c = 0; c < kRegTile; c += 4)
      if (!spare) read_four(&a[c], &scratch.rows[r][c]);

    RowSums sums;
    SharedFragment& results = spare == kIsHigh<Precision> ? shared_fragment : companion;
#pragma unroll
    for (int k = 0; k < kRegTile; k += 2) {
      float pair[kRegTile][2];
      // `highest` does more with the pivots before it needs the rest of their columns,
      // so it gains by having them sooner.
      const int first_shared = k > 0 && !kIsHigh<Precision> ? k + 2 : k;
      if (first_shared > k) {
        pair[k][0] = __shfl_sync(kAllLanes, a[k], k);
        pair[k + 1][0] = __shfl_sync(kAllLanes, a[k], k + 1);
        pair[k + 1][1] = __shfl_sync(kAllLanes, a[k + 1], k + 1);
      }
      if (k > 0 && first_shared < kRegTile) {
        *reinterpret_cast<float2*>(&scratch.pairs[k / 2][2 * lane.index]) = {a[k], a[k + 1]};
        __syncwarp();
      }
#pragma unroll
      for (int j = first_shared; j < kRegTile; j += 2)
        read_four(&pair[0][0] + 2 * j, &scratch.pairs[k / 2][2 * j]);
      // Results go out a step late: a store ahead of the loads above would hold them up.
      if (k > 0) results.row(k - 2)[r] = a[k - 2], results.row(k - 1)[r] = a[k - 1];
      eliminate_pair(a, pair, k, sums);
    }
    results.row(kRegTile - 2)[r] = a[kRegTile - 2], results.row(kRegTile - 1)[r] = a[kRegTile - 1];
    if constexpr (!kIsHigh<Precision>) {
      const float limit = spare ? (kMaxMultipliers + 1) * kMoved : kMaxMultipliers;
      const bool is_unfit = __any_sync(kAllLanes, !((spare ? sums.running : sums.own) <= limit));
      if (spare) companion.row(r)[r] = is_unfit;
    }
    __syncwarp();
  }

  // Takes columns k and k + 1, which every lane has in `pair`, out of this lane's row `a`. The
  // second pivot is the pair's determinant over the first, so neither waits for the other.
  DEVICE void eliminate_pair(float (&a)[kRegTile], const float (&pair)[kRegTile][2], int k,
                             RowSums& sums) const {
    const float pivot = pair[k][0], link = pair[k + 1][0], last = pair[k + 1][1];
    const float determinant = fmaf(pivot, last, -(link * link));
    const float over_determinant = rcp_approx(determinant);
    if constexpr (kIsHigh<Precision>) {
      // Cramer's rule, which the guard on the pivots makes safe. The next pair is needed soonest,
      // so it takes the reciprocal last.
      const float first = fmaf(a[k], last, -(a[k + 1] * link));
      const float second = fmaf(a[k + 1], pivot, -(a[k] * link));
#pragma unroll
      for (int j = k + 2; j < kRegTile; ++j)
        a[j] = j < k + 4
                   ? fmaf(-over_determinant, fmaf(first, pair[j][0], second * pair[j][1]), a[j])
                   : fmaf(-(first * over_determinant), pair[j][0],
                          fmaf(-(second * over_determinant), pair[j][1], a[j]));
      const float scale = rsqrt_approx(pivot);
      a[k] *= scale, a[k + 1] = second * scale * rsqrt_approx(determinant);
    } else {
      const float reciprocal = rcp_approx(pivot), ratio = link * reciprocal;
      const float first = a[k] * reciprocal;
      const float rest = fmaf(-a[k], ratio, a[k + 1]), second = rest * (pivot * over_determinant);
#pragma unroll
      for (int j = k + 2; j < kRegTile; ++j)
        a[j] = fmaf(-second, fmaf(-pair[j][0], ratio, pair[j][1]), fmaf(-first, pair[j][0], a[j]));
      const bool spare = lane.index >= kRegTile;
      a[k] = sums.add(spare ? a[k] : first, lane.index == k, pivot);
      a[k + 1] = sums.add(spare ? rest : second, lane.index == k + 1, determinant * reciprocal);
    }
  }

  // At `highest`, for this lane's row. NaN and infinity fail.
  DEVICE bool has_pivot_over(float floor) const {
    const int r = lane.index % kRegTile;
    return shared_fragment.row(r)[r] > floor && shared_fragment.row(r)[r] <= kMaxFloat;
  }

  // The factor that was found, with zeros above the diagonal.
  DEVICE RegTile result() const {
    RegTile factor;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int c = lane.column() + i;
      const float* column = (kIsHigh<Precision> ? companion : shared_fragment).row(c);
      const float root = kIsHigh<Precision> ? column[c] : column[c] * rsqrt_refined(column[c]);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int r = lane.row() + h;
        factor.at[h][i] = r < c    ? 0.0f
                          : r == c ? root
                                   : column[r] * (kIsHigh<Precision> ? 1.0f : root);
      }
    }
    return factor;
  }
};

}  // namespace potrf
