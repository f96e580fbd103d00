// The emulated version of cuda/arch/wgmma.cuh. Without POTRF_HAS_WGMMA, kernels take other cards'
// path.
#pragma once

#include "arch/bulk.cuh"
#include "arch/mma.cuh"

namespace potrf {

#ifndef POTRF_HAS_WGMMA
constexpr bool kHasWgmma = false;
#else
constexpr bool kHasWgmma = true;

struct Descriptor {
  const void* rows;
  int group_bytes;

  emulator::Descriptor moved_by(int bytes) const {
    return {static_cast<const char*>(rows) + bytes, 0, group_bytes};
  }
};

template <class WarpTile>
void wgmma_fence(WarpTile&) {}

template <bool kKeeps = true, class WarpTile>
void wgmma(WarpTile& c, emulator::Descriptor a, emulator::Descriptor b) {
  if (!kKeeps) memset(&c, 0, sizeof c);
  emulator::start_fp16_product(c[0].at[0], a, b);
}

inline void wgmma_commit() { emulator::commit_products(); }

template <class WarpTile>
void wgmma_wait(WarpTile&) {
  emulator::await_products(0);
}

inline void wgmma_wait_for_earlier(CALLER) {
  if (!emulator::is_spoiled("wgmma_wait_for_earlier", caller)) emulator::await_products(1);
}

#endif

}  // namespace potrf
