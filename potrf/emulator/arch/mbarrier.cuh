// The emulated version of cuda/arch/mbarrier.cuh. A barrier's word holds the threads that it
// expects.
#pragma once

#include "arch/base.cuh"

namespace potrf {

using Mbarrier = uint64_t;

inline void mbarrier_init(Mbarrier& barrier, int warps) { barrier = 32 * warps; }

inline void mbarrier_arrive(Mbarrier& barrier) { emulator::arrive_at_latch(&barrier, barrier); }

inline void mbarrier_wait(Mbarrier& barrier, int parity = 0, CALLER) {
  if (!emulator::is_spoiled("mbarrier_wait", caller)) emulator::await_latch(&barrier, parity);
}

}  // namespace potrf
