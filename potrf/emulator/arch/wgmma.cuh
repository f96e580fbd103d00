// The twin of cuda/arch/wgmma.cuh. Without POTRF_HAS_WGMMA, kernels take other cards' path.
//
// A product may read shared memory at any time from its start to the wait. So it reads at both, and
// gives NaN if the two differ. Its sums change only at the wait.
#pragma once

#include "arch/mma.cuh"

namespace potrf {

#ifdef POTRF_HAS_WGMMA

// A quarter of one of the 128-byte rows that a descriptor describes.
struct QuarterRow {
  uint4 chunks[2];

  // The swizzle goes by the address, as the hardware's does.
  QuarterRow(const void* rows, int row, int quarter) {
    for (int i = 0; i < 2; ++i) {
      const uintptr_t place = uintptr_t(rows) + 128 * row + 32 * quarter + 16 * i;
      chunks[i] = *reinterpret_cast<const uint4*>(place ^ (place >> 3 & 0x70));
    }
  }

  uint32_t word(int k) const { return (&chunks[k / 4].x)[k % 4]; }
};

// A lane's share of a product. left(r, row) reads the row of its r-th sums, and widen(quarter, row)
// turns part of a row of b into kDepth numbers.
template <int kDepth, class Strip, class Left, class Widen>
void start_product(Strip& c, Left left, const void* b, int quarter, Widen widen) {
  using Operands = std::array<float[kDepth], 2 + 32>;
  const auto read = [=](Operands& rows) {
    for (int r = 0; r < 2; ++r) left(r, rows[r]);
    for (int i = 0; i < 32; ++i)
      widen(QuarterRow(b, i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, quarter), rows[2 + i]);
  };
  Operands early;
  read(early);
  emulator::block().thread().started_products.push_back([=, &c] {
    Operands late;
    read(late);
    const bool is_steady = !std::memcmp(&early, &late, sizeof late);
    for (int i = 0; i < 64; ++i) {
      float& sum = c[i / 8].at[i % 2][i / 2 % 2 * 2 + i / 4 % 2];
      sum = is_steady ? truncating_dot(sum, late[i % 2], late[2 + i / 2]) : NAN;
    }
  });
}

inline void fence_proxy_async() {}

template <class Strip>
void wgmma_fence(Strip&) {}

template <bool kKeeps = true, class Strip>
void wgmma(Strip& c, const void* a, int a_quarter, const void* b, int b_quarter) {
  if (!kKeeps) std::memset(&c, 0, sizeof c);
  const auto widen = [](const QuarterRow& from, float (&row)[16]) {
    for (int k = 0; k < 8; ++k) {
      const float2 pair = cvt_f32x2(from.word(k));
      row[2 * k] = pair.x, row[2 * k + 1] = pair.y;
    }
  };
  const auto left = [=](int r, float (&row)[16]) {
    widen(QuarterRow(a, threadIdx.x / 32 % 4 * 16 + 8 * r + threadIdx.x % 32 / 4, a_quarter), row);
    for (float& each : row) each = -each;
  };
  start_product<16>(c, left, b, b_quarter, widen);
}

inline void wgmma_commit() {
  emulator::Thread& thread = emulator::block().thread();
  thread.committed_products.emplace_back().swap(thread.started_products);
}

inline void wait_for_products(size_t pending) {
  for (auto& runs = emulator::block().thread().committed_products; runs.size() > pending;
       runs.erase(runs.begin()))
    for (const auto& finish : runs.front()) finish();
}

template <class Strip>
void wgmma_wait(Strip&) {
  wait_for_products(0);
}

inline void wgmma_wait_for_earlier(CALLER) {
  if (!emulator::is_spoiled("wgmma_wait_for_earlier", caller)) wait_for_products(1);
}

#endif

}  // namespace potrf
