// The twin of cuda/arch/wgmma.cuh. Without POTRF_HAS_WGMMA, kernels take other cards' path.
#pragma once

#include "arch/mma.cuh"

namespace potrf {

#ifdef POTRF_HAS_WGMMA

inline void fence_proxy_async() {}

template <class Strip>
void wgmma_fence(Strip&) {}

template <bool kKeeps = true, class Strip>
void wgmma(Strip& c, const void* a, int a_quarter, const void* b, int b_quarter) {
  if (!kKeeps) memset(&c, 0, sizeof c);
  emulator::start_fp16_product(c[0].at[0], {a, a_quarter}, {b, b_quarter});
}

inline void wgmma_commit() { emulator::commit_products(); }

template <class Strip>
void wgmma_wait(Strip&) {
  emulator::await_products(0);
}

inline void wgmma_wait_for_earlier(CALLER) {
  if (!emulator::is_spoiled("wgmma_wait_for_earlier", caller)) emulator::await_products(1);
}

#endif

}  // namespace potrf
