// The tensor cores on TF32: FP32's range, and its first 11 bits. They ignore an operand's other
// bits.
#pragma once

#include "arch/wgmma.cuh"

namespace potrf {

// The bits that a sum keeps of each term, after the largest one's leading bit. Ampere and Ada also
// truncate the sum twice in each instruction, where later cards do so once.
constexpr int kSumBits = __CUDA_ARCH__ >= 900 ? 25 : 24;

// c += a b for a 16 x 8 matrix a and an 8 x 8 one b, spread over the warp. Lane 4 g + q has a's
// entries (g, q), (g + 8, q), (g, q + 4) and (g + 8, q + 4), and b's (q, g) and (q + 4, g).
DEVICE void mma_m16n8k8(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Keeps the compiler from putting off the making of an operand.
DEVICE void finish_now(uint4& a) { asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)); }

#ifdef POTRF_HAS_WGMMA

// Starts c += a b^T. Each of four warps has an `a` as mma_m16n8k8 takes it, and b is one quarter of
// 128 rows of 32 numbers. Unless it `keeps` c, it starts from zero.
template <class WarpTile>
DEVICE void wgmma_tf32(WarpTile& c, uint4 a, const void* b, int quarter, bool keeps) {
  const uint64_t swizzled = shared_address(b) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %69, 0; "
      "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, p, 1, 1;}"
      : ALL_PATCHES
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(swizzled + 2 * quarter), "r"(int(keeps)));
}

#endif

}  // namespace potrf
