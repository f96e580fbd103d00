// The small kernel: a matrix of order n <= N lives in the registers of kLanes lanes of one warp.
//
// Layout. Lane l holds rows l, l + kLanes, ... up to the diagonal. A matrix that has a whole warp
// is taken in 2 x 2 blocks, so that its top half is factored while the bottom half arrives.
//
// Waiting. A block is one warp, and waits for nobody. Its one attempt is kPlain's
// arithmetic, made again if the caller has a shift for a matrix that faults.
#pragma once

#include "factor/small_io.cuh"

namespace potrf {

struct SmallParams {
  Operands operands;
  int* info;  // if set, takes each matrix's fault
  int64_t batch;
  int n;
  int last_attempt;
  Margins margins;
};

template <int N, int kLanes, bool kWritesFactor = true>
struct SmallMatrix : SmallFrame<N, kLanes, kWritesFactor> {
  using Frame = SmallFrame<N, kLanes, kWritesFactor>;
  using Frame::column, Frame::staged_row, Frame::skip, Frame::end, Frame::lane;
  using Frame::kGroup, Frame::kMaxSkip, Frame::kRows;

  static constexpr bool kInHalves = kLanes == 32;
  static constexpr int kBlock = kInHalves ? N / 2 : N;  // the order of a block on the diagonal
  using Rows = Real[kBlock / kLanes][kBlock];           // this lane's part of a block

  static constexpr bool kBoundsPivots = !POTRF_RANKED && sizeof(Real) == 4;

  // All that least_pivot needs of a staged diagonal entry is its exponent.
  DEVICE void keep_exponent(int s) const {
    const int r = s * kLanes + lane;
    if constexpr (kBoundsPivots) this->exponents()[s] = __float_as_uint(staged_row(r)[r]) >> 23;
  }

  // Returns when the first block is there.
  DEVICE void stage(Real shift) const {
    const bool overlaps = kInHalves && !kInputByColumns && shift == 0;
    if constexpr (kInHalves)
      if (overlaps) this->request_top_half();
    this->request(overlaps ? kBlock : skip, end);
    overlaps ? cp_async_wait<1>() : cp_async_wait<0>();
    __syncwarp();
    if (shift != 0) this->shift_diagonal(shift);
#pragma unroll
    for (int s = 0; s < kBlock / kLanes; ++s) keep_exponent(s);
    __syncwarp();
  }

  // Subtracts column k, times each row's entry in it, from the block's later columns.
  template <int k>
  DEVICE void subtract_column(Rows& a, const Real* finished) const {
#pragma unroll
    for (int c = (k + 1) / 4 * 4; c < kBlock; c += 4) {
      Real below[4];
      read_four(below, finished + c);
#pragma unroll
      for (int j = c; j < c + 4; ++j)
#pragma unroll
        for (int s = j / kLanes; s < kBlock / kLanes; ++s)
          if (j > k) a[s][j] = fma(-a[s][k], below[j - c], a[s][j]);
    }
  }

  // Steps k to kEnd of the block at `corner`. The compiler will not unroll so long a loop.
  template <int k, int kEnd>
  DEVICE void eliminate(Rows& a, int corner, Real& pivot, Real& own_pivot) const {
    const auto root = Root<Real>::of(pivot);
    Real* const finished = column(k) + corner * (N + 2);
    if (lane == k) own_pivot = pivot;
#pragma unroll
    for (int s = k / kLanes; s < kBlock / kLanes; ++s)
      finished[s * kLanes + lane] = a[s][k] = root.divide(a[s][k]);
    if constexpr (k + 1 < kBlock) {
      // The next pivot needs only its own lane's numbers, so it need not wait for the broadcast.
      const Real* row = a[(k + 1) / kLanes];
      pivot = __shfl_sync(kAllLanes, fma(-row[k], row[k], row[k + 1]), (k + 1) % kLanes, kLanes);
    }
    __syncwarp();
    subtract_column<k>(a, finished);
    if constexpr ((k + 1) % kGroup == 0) this->flush_group(corner + k + 1 - kGroup);
    if constexpr (k + 1 < kEnd) eliminate<k + 1, kEnd>(a, corner, pivot, own_pivot);
  }

  // POTRF of the block at `corner`. Returns the pivot of this lane's first row.
  DEVICE Real factor_block(Rows& a, int corner) const {
    const int first = max(skip, corner);
    Real pivot = staged_row(first)[first], own_pivot = 1;
    __syncwarp();
    if (first == corner) eliminate<0, kGroup>(a, corner, pivot, own_pivot);
    if constexpr (kGroup < kMaxSkip)
      if (first < corner + kMaxSkip) eliminate<kGroup, kMaxSkip>(a, corner, pivot, own_pivot);
    if constexpr (kMaxSkip < kBlock) eliminate<kMaxSkip, kBlock>(a, corner, pivot, own_pivot);
    return own_pivot;
  }

  // Steps k to kEnd of the TRSM of the block under the first. Lane k has that one's pivot k.
  template <int k, int kEnd>
  DEVICE void solve(Rows& a, Root<Real> root) const {
    a[0][k] = root.in_lane(k).divide(a[0][k]);
    subtract_column<k>(a, column(k));
    if constexpr (k + 1 < kEnd) solve<k + 1, kEnd>(a, root);
  }

  DEVICE void solve_lower_block(Rows& a, Real pivot) const {
    const auto root = Root<Real>::of(pivot);
    if (skip == 0) solve<0, kGroup>(a, root);
    if constexpr (kGroup < kMaxSkip)
      if (skip < kMaxSkip) solve<kGroup, kMaxSkip>(a, root);
    solve<kMaxSkip, kBlock>(a, root);
#pragma unroll
    for (int k = 0; k < kBlock; ++k) column(k)[kBlock + lane] = a[0][k];
  }

  // SYRK of the last block, where it is staged. Patches of 4 x 8 need fewer reads than rows do.
  DEVICE void update_last_block() const {
    const int r = kBlock + lane % 8 * 4, c = kBlock + lane / 8 * 8;
    Real patch[8][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) read_four(patch[i], staged_row(c + i) + r);
#pragma unroll 1
    for (int first = skip; first < kBlock; first += 8)
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const Real* from = column(k) + first * (N + 1);
        Real across[4], down[8];
        read_four(across, from + r), read_four(down, from + c), read_four(down + 4, from + c + 4);
#pragma unroll
        for (int e = 0; e < 32; ++e)
          patch[e / 4][e % 4] = fma(-down[e / 4], across[e % 4], patch[e / 4][e % 4]);
      }
#pragma unroll
    for (int i = 0; i < 8; ++i)
      write_four(staged_row(c + i) + r, {patch[i][0], patch[i][1], patch[i][2], patch[i][3]});
  }

  DEVICE void factor() const {
    Rows a, lower;
    // Finished columns will overwrite the first block's stored rows.
    if (kInHalves && kInputByColumns)
      this->template read_staged<kBlock>(lower[0], kBlock + lane, 0);
#pragma unroll 1
    for (int corner = 0;; corner = kBlock) {
#pragma unroll
      for (int s = 0; s < kBlock / kLanes; ++s)
        this->template read_staged<kBlock>(a[s], corner + s * kLanes + lane, corner);
      const Real pivot = factor_block(a, corner);
      if (corner + kBlock == N) break;
      if constexpr (kInHalves) {
        cp_async_wait<0>();
        __syncwarp();
        keep_exponent(1);
        if (!kInputByColumns) this->template read_staged<kBlock>(lower[0], kBlock + lane, 0);
        solve_lower_block(lower, pivot);
        __syncwarp();
        update_last_block();
        __syncwarp();
      }
    }
    this->flush_rest();
  }

  // Whether the pivot of this lane's row s has failed. If so, its root is NaN from now on. Pivots
  // are only tested against their least values here, which keeps that off the critical path.
  DEVICE bool fails(int s) const {
    const int r = s * kLanes + lane;
    Real& root = column(r)[r];
    if (kBoundsPivots && root * root < least_pivot(__uint_as_float(this->exponents()[s] << 23))) {
      root = not_a_number();
      if (kWritesFactor) this->output[r * (this->n + 1)] = root;
    }
    return !(root > 0);
  }

  // The order of the first leading minor that is not positive definite, or zero.
  DEVICE int fault() const {
    int first = N;
    if (kBoundsPivots) __syncwarp();
#pragma unroll
    for (int s = kRows - 1; s >= 0; --s)
      if (const int r = s * kLanes + lane; this->holds(r) && fails(s)) first = r;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      first = min(first, __shfl_sync(kAllLanes, first, lane ^ distance, kLanes));
    __syncwarp();
    return first < N ? first - skip + 1 : 0;
  }
};

// Warps that should fit on a multiprocessor, which bounds their registers.
template <int N>
constexpr int kResidentWarps = (N <= 16   ? 24
                                : N <= 32 ? 16
                                          : 12) *
                               8 / (4 + sizeof(Real));

// The matrix that this thread has a part of, and its place in the batch.
template <int N, int kLanes, bool kWritesFactor = true>
DEVICE SmallMatrix<N, kLanes, kWritesFactor> own_matrix(const SmallParams& params, int64_t& index,
                                                        uint32_t block = blockIdx.x) {
  using Matrix = SmallMatrix<N, kLanes, kWritesFactor>;
  const int thread = reread_thread_index() % 32, place = thread / kLanes, n = params.n;
  index = int64_t(block) * Matrix::kPerWarp + place;
  const int skip = N - n >= Matrix::kMaxSkip ? Matrix::kMaxSkip
                   : N - n >= Matrix::kGroup ? Matrix::kGroup
                                             : 0;
  const int64_t offset = index * n * n - skip * (n + 1);
  return {{params.operands.input + offset, params.operands.output + offset,
           reinterpret_cast<Real*>(pinned_shared_memory()) + place * Matrix::kEntries, n, skip,
           index < params.batch ? skip + n : 0, thread % kLanes,
           rows_are_aligned(params.operands, n)}};
}

template <int N, int kLanes>
__global__ void __launch_bounds__(32, kResidentWarps<N>) small_kernel(const SmallParams params) {
  // The warp goes round together. A sound matrix is redone unshifted, to the same bits.
  int64_t index;
  int fault = 0;
#pragma unroll 1
  for (bool is_last = params.margins.shift == 0;; is_last = true) {
    const auto matrix = own_matrix<N, kLanes>(params, index);
    matrix.stage(fault ? params.margins.shift : 0.0f);
    matrix.factor();
    fault = matrix.fault();
    if (is_last || !__any_sync(kAllLanes, fault)) break;
  }
  const auto matrix = own_matrix<N, kLanes>(params, index);
  const int entries = params.n * params.n;
  if (fault && params.last_attempt == kAbandoned)
    for (int i = matrix.lane; i < entries; i += kLanes)
      params.operands.output[index * entries + i] = not_a_number();
  if (params.info && matrix.end && matrix.lane == 0) params.info[index] = fault;
}

}  // namespace potrf
