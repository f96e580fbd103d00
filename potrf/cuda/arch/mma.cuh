// The tensor cores, as one warp drives them on any card.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// c += a b for a 16 x 16 FP16 matrix a and a 16 x 8 one b, spread over the warp.
DEVICE void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// The same with sums in FP16, where c0 and c1 are one word, and c2 and c3 another.
DEVICE void mma_m16n8k16_f16(uint32_t& upper, uint32_t& lower, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
      "{%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(upper), "+r"(lower)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Four 8 x 8 FP16 matrices from shared memory. Lane 8 i + r points at row r of matrix i.
DEVICE uint4 ldmatrix_x4(const void* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(shared_address(row))
               : "memory");
  return m;
}

}  // namespace potrf
