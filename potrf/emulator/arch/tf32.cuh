// The emulated version of cuda/arch/tf32.cuh.
#pragma once

#include "arch/wgmma.cuh"

namespace potrf {

inline void mma_m16n8k8(float& c0, float& c1, float& c2, float& c3, uint4 a, uint2 b) {
  mma(c0, c1, c2, c3, a, b, emulator::kTf32);
}

inline void finish_now(uint4&) {}

#ifdef POTRF_HAS_WGMMA

template <class WarpTile>
void wgmma_tf32(WarpTile& c, uint4 a, const void* b, int quarter, bool keeps) {
  if (!keeps) memset(&c, 0, sizeof c);
  emulator::start_tf32_product(c[0].at[0], &a.x, {b, quarter}, kSumBits);
}

#endif

}  // namespace potrf
