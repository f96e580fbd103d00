// A small matrix's way from A to shared memory, and from there to L.
//
// Layout. Each matrix has one buffer in shared memory. It first stages the input by rows, so that
// global loads are coalesced. It then takes each finished column of L, which serves both to
// broadcast the column and to stage the output. A matrix that leaves room sits some groups of rows
// into the N x N frame, so that the first steps, which cost most, are skipped. Other places hold
// junk, which never reaches a real entry.
#pragma once

#include "arch/cp_async.cuh"
#include "arch/global.cuh"
#include "factor/operands.cuh"

namespace potrf {

template <int N, int kLanes, bool kWritesFactor>
struct SmallFrame {
  static constexpr int kRows = N / kLanes;
  static constexpr int kPerWarp = 32 / kLanes;
  static constexpr int kRowLanes = N % 3 ? N / kPerChunk : kLanes;  // that share a stored row
  static constexpr bool kShortRows = N < 32;     // too short to move one at a time, unless aligned
  static constexpr int kGroup = N < 32 ? 4 : 8;  // steps between stores of finished rows
  static constexpr int kMaxSkip = (N > 48 && kWritesFactor ? 3 : 1) * kGroup;
  // The padding here, in staged_row and in column keeps accesses on different banks.
  static constexpr int kEntries = N * (N + 4) + kLanes;
  static constexpr int kSharedBytes = kPerWarp * kEntries * sizeof(Real);
  static_assert(kLanes % kRowLanes == 0 && kRowLanes * kPerChunk >= N && kSharedBytes <= 48 * 1024);

  const Real* input;  // row r of the N x N frame, as stored, is at r n, here and in the output
  Real* output;
  Real* buffer;
  int n;
  int skip, end;  // the matrix's place in the frame; `end` is zero past the end of the batch
  int lane;
  bool aligned;

  DEVICE Real* staged_row(int r) const { return buffer + r * (N + 4); }
  DEVICE Real* column(int c) const { return buffer + c * N + c / 4 * 4; }

  // A byte for each of this lane's rows, in the padding.
  DEVICE uint8_t* exponents() const { return reinterpret_cast<uint8_t*>(staged_row(N) + lane); }

  DEVICE bool holds(int r) const { return r >= skip && r < end; }

  // Deals out the entries of all the warp's matrices, in their order in memory. Calls
  // body(away, r, c), where `away` counts matrices from this lane's own.
  template <class Body>
  DEVICE void for_entries_of_warp(Body body) const {
    const int own = threadIdx.x / kLanes, count = __popc(__ballot_sync(kAllLanes, end)) / kLanes;
    const int over_n = ((1 << 20) + n - 1) / n;
#pragma unroll 4
    for (int e = threadIdx.x; e < count * n * n; e += 32) {
      const int row = e * over_n >> 20, matrix = row * over_n >> 20;
      body(matrix - own, skip + row - matrix * n, skip + e - row * n);
    }
  }

  // Whether a run of `count` entries of a stored row has any of the lower triangle.
  DEVICE static bool is_read(int r, int c, int count = 1) {
    return kInputByColumns ? c + count > r : c <= r;
  }

  // Starts copying the stored rows from `top` to `bottom`.
  DEVICE void request(int top, int bottom) const {
    if (aligned) {
      constexpr int kStride = kLanes / kRowLanes;
      const int c = lane % kRowLanes * kPerChunk, first = top + lane / kRowLanes,
                last = holds(c) ? bottom : 0;
      const Real* from = input + (first * n + c);
      // The widest frame is faster if it asks for its rows at a steady pace.
#pragma unroll(N > 48 ? 1 : 16)
      for (int r = first; r < last; r += kStride, from += kStride * n)
        if (is_read(r, c, kPerChunk)) cp_async_16(staged_row(r) + c, from);
    } else if constexpr (kShortRows) {
      for_entries_of_warp([&](int away, int r, int c) {
        if (is_read(r, c))
          cp_async_once(staged_row(r) + away * kEntries + c, input + ((away * n + r) * n + c));
      });
    } else {
#pragma unroll 4
      for (int r = top; r < bottom; ++r)
#pragma unroll
        for (int s = 0; s < kRows; ++s)
          if (const int c = skip + s * kLanes + lane;
              is_read(r, c) && (!kInputByColumns || c < end))
            cp_async_once(staged_row(r) + c, input + r * n + c);
    }
    cp_async_commit();
  }

  // The same for the top half of the widest frame, whose rows need half as many lanes.
  DEVICE void request_top_half() const {
    if (!aligned) return request(skip, min(N / 2, end));
    constexpr int kHalfRow = kRowLanes / 2;
    const int c = lane % kHalfRow * kPerChunk;
#pragma unroll
    for (int top = 0; top < N / 2; top += kLanes / kHalfRow)
      if (const int r = top + lane / kHalfRow; holds(c) && c <= r && r < end)
        cp_async_16(staged_row(r) + c, input + r * n + c);
    cp_async_commit();
  }

  DEVICE void shift_diagonal(Real shift) const {
    for (int r = lane; r < end; r += kLanes) staged_row(r)[r] = shifted(staged_row(r)[r], shift);
  }

  // Reads kCount entries of row r of A, from column `left`.
  template <int kCount>
  DEVICE void read_staged(Real* entries, int r, int left) const {
#pragma unroll
    for (int c = 0; c < kCount; ++c)
      if (kInputByColumns)
        entries[c] = staged_row(left + c)[r];
      else if (c % 4 == 0)
        read_four(entries + c, staged_row(r) + left + c);
  }

  // Writes out a group's rows, whose columns are all finished, if rows are aligned.
  DEVICE void flush_aligned(int first) const {
    const int c = lane % kRowLanes * kPerChunk;
#pragma unroll
    for (int top = first; top < first + kGroup; top += kLanes / kRowLanes * kPerChunk) {
      // A lane past the group reads its last rows again: later columns are still being written.
      const int own = top + lane / kRowLanes * kPerChunk, r = min(own, first + kGroup - kPerChunk);
      const bool is_wanted = aligned && holds(c) && holds(r) && r == own;
      Real columns[kPerChunk][kPerChunk];
#pragma unroll
      for (int j = 0; j < kPerChunk; ++j) read_chunk(columns[j], column(min(c, r) + j) + r);
#pragma unroll
      for (int i = 0; i < kPerChunk; ++i) {
        Real row[kPerChunk];
#pragma unroll
        for (int j = 0; j < kPerChunk; ++j) row[j] = (j <= i ? c <= r : c < r) ? columns[j][i] : 0;
        st_cs_if(is_wanted, output + (r + i) * n + c, chunk_of(row));
      }
    }
  }

  DEVICE void flush_unaligned(int first) const {
#pragma unroll 1
    for (int c = skip + lane; c < end; c += kLanes) {
      Real rows[kGroup] = {};
#pragma unroll
      for (int i = 0; i < kGroup; i += 4)
        if (c < first + kGroup) read_four(rows + i, column(c) + first + i);
#pragma unroll
      for (int r = first; r < first + kGroup; ++r)
        if (r < end) output[r * n + c] = c <= r ? rows[r - first] : 0;
    }
  }

  // Writes what can be written once this group's steps are done.
  DEVICE void flush_group(int first) const {
    if (!kWritesFactor || kOutputByColumns) return;
    flush_aligned(first);
    if (!aligned && !kShortRows) flush_unaligned(first);
  }

  // Writes what flush_group could not.
  DEVICE void flush_rest() const {
    if (!kWritesFactor) return;
    if (kOutputByColumns)
      for_entries_of_warp([&](int away, int c, int r) {
        output[(away * n + c) * n + r] = c <= r ? column(c)[away * kEntries + r] : 0;
      });
    else if (kShortRows && !aligned)
      for_entries_of_warp([&](int away, int r, int c) {
        output[(away * n + r) * n + c] = c <= r ? column(c)[away * kEntries + r] : 0;
      });
  }
};

}  // namespace potrf
