// The small kernel: a matrix of order n <= N lives in the registers of kLanes lanes of one warp.
//
// Layout. Lane l holds rows l, l + kLanes, ... up to the diagonal. Each matrix has one buffer in
// shared memory. It first stages the input by rows, so that global loads are coalesced. It then
// takes each finished column of L, which serves both to broadcast the column and to stage the
// output. Places above the diagonal or past n hold junk, which never reaches a real entry.
//
// Waiting. A block is one warp, and waits for nobody. All arithmetic is plain FP32.
#pragma once

#include "job.cuh"

template <int N, int kLanes>
struct SmallMatrix {
  static constexpr int kRows = N / kLanes;
  static constexpr int kPerWarp = 32 / kLanes;
  static constexpr int kQuads = N / 4;
  static constexpr int kFlushRows = N == 64 ? 8 : N < 16 ? N : 16;
  // The padding here, in staged_row and in column keeps accesses on different banks.
  static constexpr int kFloats = N * (N + 4) + (kLanes < 4 ? 4 : kLanes);
  static constexpr int kSharedBytes = kPerWarp * kFloats * sizeof(float);
  static_assert(kLanes % kQuads == 0 && kSharedBytes <= 48 * 1024);

  const float* input;
  float* output;
  float* buffer;
  int n;  // zero for the spare lanes past the end of the batch
  int lane;
  bool aligned;

  DEVICE float* staged_row(int r) const { return buffer + r * (N + 4); }
  DEVICE float* column(int c) const { return buffer + c * N + c / 4 * 4; }

  DEVICE void stage(float shift) const {
    const int c = lane % kQuads * 4;
    if (aligned) {
#pragma unroll 4
      for (int r = c + lane / kQuads; r < n; r += kLanes / kQuads)
        copy_16_bytes(staged_row(r) + c, input + r * n + c);
    } else {
      for (int r = 0; r < n; ++r)
        for (int i = lane; i <= r; i += kLanes) copy_4_bytes(staged_row(r) + i, input + r * n + i);
    }
    commit_copies();
    await_copies<0>();
    __syncwarp();
    if (shift != 0.0f)
      for (int r = lane; r < n; r += kLanes) staged_row(r)[r] += shift * staged_row(r)[r];
  }

  // Writes out rows [first, first + kFlushRows), whose columns are all finished.
  template <bool kAligned>
  DEVICE void flush(int first) const {
    const int c = lane % kQuads * 4;
#pragma unroll 1
    for (int r = first + lane / kQuads * 4; r < min(first + kFlushRows, n);
         r += kLanes / kQuads * 4) {
      float columns[4][4] = {};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        if (c <= r) read_four(columns[j], column(c + j) + r);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto entry = [&](int j) { return j <= i || c < r ? columns[j][i] : 0.0f; };
        store_four<kAligned>(output + (r + i) * n + c, {entry(0), entry(1), entry(2), entry(3)},
                             r + i < n ? n - c : 0);
      }
    }
  }

  // Steps k and on. This is a recursion because the compiler will not unroll so long a loop.
  template <int k>
  DEVICE void eliminate(float (&a)[kRows][N], float pivot) const {
    const float scale = refine_inverse_root(pivot, rsqrtf(pivot));
#pragma unroll
    for (int s = k / kLanes; s < kRows; ++s) column(k)[s * kLanes + lane] = a[s][k] *= scale;
    if constexpr (k + 1 < N) {
      // The next pivot needs only its own lane's numbers, so it need not wait for the broadcast.
      const float* row = a[(k + 1) / kLanes];
      pivot = __shfl_sync(kAllLanes, fmaf(-row[k], row[k], row[k + 1]), (k + 1) % kLanes, kLanes);
    }
    __syncwarp();
#pragma unroll
    for (int c = (k + 1) / 4 * 4; c < N; c += 4) {
      float below[4];
      read_four(below, column(k) + c);
#pragma unroll
      for (int j = c; j < c + 4; ++j)
#pragma unroll
        for (int s = 0; s < kRows; ++s)
          if (j > k && s >= j / kLanes) a[s][j] = fmaf(-a[s][k], below[j - c], a[s][j]);
    }
    if constexpr ((k + 1) % kFlushRows == 0)
      aligned ? flush<true>(k + 1 - kFlushRows) : flush<false>(k + 1 - kFlushRows);
    if constexpr (k + 1 < N) eliminate<k + 1>(a, pivot);
  }

  DEVICE void factor() const {
    float a[kRows][N];
#pragma unroll
    for (int s = 0; s < kRows; ++s)
#pragma unroll
      for (int c = 0; c < (s + 1) * kLanes; c += 4)
        read_four(&a[s][c], staged_row(s * kLanes + lane) + c);
    __syncwarp();
    eliminate<0>(a, __shfl_sync(kAllLanes, a[0][0], 0, kLanes));
  }

  // The order of the first leading minor that is not positive definite, or zero.
  DEVICE int fault() const {
    int first = N;
#pragma unroll
    for (int s = kRows - 1; s >= 0; --s) {
      const int r = s * kLanes + lane;
      if (r < n && !(column(r)[r] > 0.0f)) first = r;
    }
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      first = min(first, __shfl_sync(kAllLanes, first, lane ^ distance, kLanes));
    __syncwarp();
    return first < N ? first + 1 : 0;
  }
};

template <int N, int kLanes>
__global__ void __launch_bounds__(32) small_kernel(const Job job) {
  using Matrix = SmallMatrix<N, kLanes>;
  const int place = threadIdx.x / kLanes;
  const int64_t index = int64_t(blockIdx.x) * Matrix::kPerWarp + place;
  const int64_t offset = index * job.n * job.n;
  const Matrix matrix{job.operands.input + offset,
                      job.operands.output + offset,
                      reinterpret_cast<float*>(shared_memory()) + place * Matrix::kFloats,
                      index < job.batch ? job.n : 0,
                      int(threadIdx.x % kLanes),
                      rows_are_aligned(job.operands, job.n)};

  // The warp climbs together. A sound matrix is redone unshifted, to the same bits.
  int fault = 0;
#pragma unroll 1
  for (int rung = kAccurate; rung <= min(job.last_rung, int(kShifted)); ++rung) {
    matrix.stage(fault ? diagonal_shift(rung, job.n) : 0.0f);
    matrix.factor();
    fault = matrix.fault();
    if (!__any_sync(kAllLanes, fault)) break;
  }
  if (fault && job.last_rung == kAbandoned)
    for (int i = matrix.lane; i < job.n * job.n; i += kLanes) matrix.output[i] = not_a_number();
  if (job.info && matrix.n && matrix.lane == 0) job.info[index] = fault;
}
