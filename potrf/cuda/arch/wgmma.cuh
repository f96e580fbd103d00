// Hopper's tensor cores, which four warps drive together and which read shared memory.
#pragma once

#include "arch/bulk.cuh"

namespace potrf {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && !defined(POTRF_PORTABLE)
#define POTRF_HAS_WGMMA
constexpr bool kHasWgmma = true;

// Describes rows of 32 bytes in core matrices, each of which is 16 bytes of 8 rows. The two of a
// group of 8 rows are adjacent, and groups lie `group_bytes` apart.
struct Descriptor {
  uint32_t low, high;

  DEVICE Descriptor(const void* rows, int group_bytes)
      : low(shared_address(rows) / 16 + (8 << 16)), high(group_bytes / 16) {}

  DEVICE uint64_t moved_by(int bytes) const { return uint64_t(high) << 32 | low + bytes / 16; }
};

#define HALF_PATCH(p, h) "+f"(p[0][h]), "+f"(p[0][2 + h]), "+f"(p[1][h]), "+f"(p[1][2 + h])
#define PATCH(b) HALF_PATCH(c[b].at, 0), HALF_PATCH(c[b].at, 1)
#define ALL_PATCHES PATCH(0), PATCH(1), PATCH(2), PATCH(3), PATCH(4), PATCH(5), PATCH(6), PATCH(7)

// Call before a run of products into c.
template <class WarpTile>
DEVICE void wgmma_fence(WarpTile& c) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_PATCHES::"memory");
}

// Starts c -= a b^T, for 64 rows a and 128 rows b of 16 FP16 numbers. Unless it keeps c, that
// counts as zero.
template <bool kKeeps = true, class WarpTile>
DEVICE void wgmma(WarpTile& c, uint64_t a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, %66, -1, 1, 0, 0;"
      : ALL_PATCHES
      : "l"(a), "l"(b), "n"(int(kKeeps)));
}

DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <class WarpTile>
DEVICE void wgmma_wait(WarpTile& c) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_PATCHES::"memory");
}

// Waits for all the committed runs but the last, and so frees their operands.
DEVICE void wgmma_wait_for_earlier() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
#else
constexpr bool kHasWgmma = false;
#endif

}  // namespace potrf
