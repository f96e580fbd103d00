// How far a batch of matrices is from symmetric, in units of about LU's own rounding errors.
//
// Entries are scaled as if to a unit diagonal. The measure of a piece of the lower triangle is the
// norm of its differences from the upper one, over eps times the norm of its entries and of its
// share of the diagonal. Differences of one sign count for more, as they add up in a product. Those
// of a large dense matrix count for less, as LU's errors there grow as the root of its order. A
// batch's measure is that of its worst piece. The same pass finds whether any matrix is sparse.
//
// Layout. A piece is 16 rows of kPieceTiles register tiles, or a whole tiny matrix for each lane.
// Each warp takes every so many pieces, and each block marks its worst on a scale in the host's
// memory.
//
// Waiting. A block meets once, at its end, unless all its warps have left at once.
#pragma once

#include "solve/batch.cuh"

namespace potrf {

constexpr int kAsymmetryWarps = 8;
constexpr int kPieceTiles = 4, kPieceColumns = kPieceTiles * kRegTile;
constexpr int kMaxOrderOfLane = 8;

// A measure's level is 0 up to 2^-4, and rises by 8 with each doubling. The last takes NaN too.
constexpr int kLastLevel = 73;

DEVICE uint32_t level_of(float measure) {
  const uint32_t bits = __float_as_uint(fabsf(measure)), least = __float_as_uint(0x1p-4f);
  return min((max(bits, least) - least + (1 << 20) - 1) >> 20, uint32_t(kLastLevel));
}

struct AsymmetryParams {
  Batch batch;  // its first view alone is used
  char* marks;  // the first for sparsity, and then one for each level from 1
  uint32_t matrices;
  uint32_t pieces;  // in all the matrices' squares
};

struct AsymmetrySums {
  float squares = 0, sum = 0, norm = 0;
  float count = 0, dense = 0;  // of all entries, and of those that are not tiny

  DEVICE void add(Real lower, Real upper, Real row_scale, Real column_scale, float share) {
    const float entry = lower * row_scale * column_scale;
    const float difference = (lower - upper) * row_scale * (1 / kEpsilon) * column_scale;
    if (lower != upper) squares += difference * difference, sum += difference;
    norm += entry * entry + share, count += 1, dense += fabsf(entry) > 0x1p-12f;
  }

  DEVICE float measure(int n) const {
    if (squares == 0) return 0;
    const float growth = fmaxf(1.0f, dense / count * sqrtf(min(n, 1024)) / 6.5f);
    return sqrtf((squares + sum * sum / 64) / norm) / growth;
  }
};

DEVICE float asymmetry_of_tiny(const View& a) {
  AsymmetrySums sums;
  const float share = 1.0f / a.rows;
#pragma unroll
  for (int r = 1; r < kMaxOrderOfLane; ++r)
#pragma unroll
    for (int c = 0; c < r; ++c)
      if (r < a.rows) sums.add(a.at(r, c), a.at(c, r), rsqrt(a.at(r, r)), rsqrt(a.at(c, c)), share);
  return sums.measure(a.rows);
}

// Whether one of the subdiagonal's first 32 entries would alone put a definite matrix on the last
// level. Most matrices that are not symmetric show it here, so the host can soon turn to LU.
DEVICE bool is_grossly_asymmetric(const View& a, Lane lane) {
  const int r = min(lane.index + 1, a.rows - 1), c = max(r - 1, 0);
  const Real limit = 0x1p13f * kEpsilon * fabs(fmax(a.at(r, r), a.at(c, c)));
  return __any_sync(kAllLanes, fabs(a.at(r, c) - a.at(c, r)) > limit);
}

// It also notes if the piece has a whole register tile on the diagonal, and most lanes find a zero
// there.
DEVICE float asymmetry_of_piece(View a, int top, int left, Lane lane, bool& is_sparse) {
  const int n = a.rows;
  const auto fetch = [&](View view) {
    view.columns = min(n, top + kRegTile);
    return WarpTileView(view, top, left, lane).fetch_run<kPieceTiles>();
  };
  const auto lower = fetch(a), upper = fetch(a.transposed());
  bool differs = false;
  uint32_t zeros = 0;
#pragma unroll
  for (int e = 0; e < 8 * kPieceTiles; ++e) {
    const Real entry = lower[e / 8].at[e / 4 % 2][e % 4];
    differs |= entry != upper[e / 8].at[e / 4 % 2][e % 4], zeros |= (entry == 0) << e / 8;
  }
  const int corner = top + kRegTile <= n ? min((top - left) / kRegTile, kPieceTiles) : kPieceTiles;
  is_sparse |= __popc(__ballot_sync(kAllLanes, zeros >> corner & 1)) > 16;
  if (!__any_sync(kAllLanes, differs)) return 0.0f;

  const auto scale = [&](int i) { return rsqrt(a.at(min(i, n - 1), min(i, n - 1))); };
  const Real rows[2] = {scale(top + lane.row()), scale(top + lane.row() + 1)};
  const Real columns[2] = {scale(left + lane.index), scale(left + 32 + lane.index)};
  const float share = 1.0f / n;
  AsymmetrySums sums;
#pragma unroll
  for (int e = 0; e < 8 * kPieceTiles; ++e) {
    const int b = e / 8, i = e / 2 % 4, h = e % 2;
    const int r = top + lane.row() + h, c = b * kRegTile + lane.column() + i;
    const Real column = __shfl_sync(kAllLanes, columns[b / 2], c % 32);
    if (r < n && left + c < r)
      sums.add(lower[b].at[h][i], upper[b].at[h][i], rows[h], column, share);
  }
  const auto pool = [&](float& x) { x = sum_across(x, lane, 1, 32); };
  pool(sums.squares), pool(sums.sum), pool(sums.norm), pool(sums.count), pool(sums.dense);
  return sums.measure(n);
}

__global__ void __launch_bounds__(32 * kAsymmetryWarps, kPerChunk / 2)
    asymmetry_kernel(const __grid_constant__ AsymmetryParams params) {
  const Lane lane{int(threadIdx.x % 32)};
  const uint32_t n = params.batch.first.a.rows, warp = threadIdx.x / 32;
  const uint32_t down = (n + kRegTile - 1) / kRegTile;
  const uint32_t across = (n + kPieceColumns - 1) / kPieceColumns;
  if (is_grossly_asymmetric(params.batch.first.a, lane)) {
    if (blockIdx.x == 0 && threadIdx.x == 0) params.marks[kLastLevel] = 1;
    return;
  }
  uint32_t worst = 0;
  bool is_sparse = false;
#pragma unroll 1
  for (uint32_t piece = warp * gridDim.x + blockIdx.x; piece < params.pieces && worst < kLastLevel;
       piece += gridDim.x * kAsymmetryWarps) {
    if (n <= kMaxOrderOfLane) {
      const View a = params.batch[min(32 * piece + lane.index, params.matrices - 1)].a;
      worst = max(worst, __reduce_max_sync(kAllLanes, level_of(asymmetry_of_tiny(a))));
      continue;
    }
    const int top = piece % down * kRegTile, left = piece / down % across * kPieceColumns;
    if (left > top) continue;
    const View a = params.batch[piece / down / across].a;
    worst = max(worst, level_of(asymmetry_of_piece(a, top, left, lane, is_sparse)));
  }
  auto* const of_warps = reinterpret_cast<uint32_t*>(shared_memory());
  if (lane.index == 0) of_warps[warp] = worst;
  is_sparse = __syncthreads_or(is_sparse);
  worst = __reduce_max_sync(kAllLanes, of_warps[lane.index % kAsymmetryWarps]);
  if (threadIdx.x == 0 && worst) params.marks[worst] = 1;
  if (threadIdx.x == 0 && is_sparse) params.marks[0] = 1;
}

}  // namespace potrf
