// A lane's share of one of Hopper's products.
//
// A product may read shared memory at any time from its start to the wait. So it reads at both, and
// gives NaN if the two differ. Its sums change only at the wait.
#pragma once

#include "races.h"
#include "tensor_cores.h"

namespace emulator {

struct Product {
  using Row = uint32_t[8];

  float* sums;
  Format format;
  int sum_bits;
  Descriptor a, b;  // a has no rows if the lanes have given it
  const void* code;
  Row rows[2 + 32];  // this lane's of a, and then of b

  // Half of a row's 32 bytes. The swizzle goes by the address, as the hardware's does.
  static const void* chunk(Descriptor operand, int row, int half) {
    const char* const rows = static_cast<const char*>(operand.rows);
    if (operand.group_bytes)
      return rows + row / 8 * operand.group_bytes + 128 * half + row % 8 * 16;
    const uintptr_t place = uintptr_t(rows) + 128 * row + 32 * operand.quarter + 16 * half;
    return reinterpret_cast<const void*>(place ^ (place >> 3 & 0x70));
  }

  // A warp's lanes share out the telling of the race detector.
  void read() {
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 % 4 * 16;
    for (int half = 0; half < 2; ++half) {
      for (int r = 0; r < 2 && a.rows; ++r)
        memcpy(rows[r] + 4 * half, chunk(a, top + 8 * r + lane / 4, half), 16);
      for (int i = 0; i < 32; ++i)
        memcpy(rows[2 + i] + 4 * half, chunk(b, i / 2 * 8 + lane % 4 * 2 + i % 2, half), 16);
      for (int r = lane; r < 128; r += 32) watch(chunk(b, r, half), 16, false, code);
    }
    if (a.rows) watch(chunk(a, top + lane / 2, lane % 2), 16, false, code);
  }

  template <Format kFormat>
  void add(bool is_steady) const {
    float wide[2 + 32][8 * kPerWord<kFormat>];
    widen<kFormat>(wide[0], rows[0], 8 * (2 + 32));
    for (int r = 0; r < 2 && kFormat == kFp16; ++r)
      for (float& each : wide[r]) each = -each;
    for (int i = 0; i < 64; ++i) {
      float& sum = sums[i / 8 * 8 + i % 2 * 4 + i / 2 % 2 * 2 + i / 4 % 2];
      sum = is_steady ? truncating_dot<kFormat>(sum, wide[i % 2], wide[2 + i / 2], sum_bits) : NAN;
    }
  }

  void finish() {
    const Product early = *this;
    read();
    const bool is_steady = !memcmp(early.rows, rows, sizeof rows);
    format == kFp16 ? add<kFp16>(is_steady) : add<kTf32>(is_steady);
  }
};

}  // namespace emulator
