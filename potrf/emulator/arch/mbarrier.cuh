// The twin of cuda/arch/mbarrier.cuh. A barrier's word holds the threads that it expects.
#pragma once

#include "arch/base.cuh"

namespace potrf {

using Mbarrier = uint64_t;

inline void mbarrier_init(Mbarrier& barrier, int warps) { barrier = 32 * warps; }

inline void mbarrier_arrive(Mbarrier& barrier) {
  emulator::block().arrive(emulator::block().latch(&barrier), barrier, false);
}

inline void mbarrier_wait(Mbarrier& barrier, CALLER) {
  if (!emulator::is_spoiled("mbarrier_wait", caller))
    emulator::block().await(emulator::block().latch(&barrier));
}

}  // namespace potrf
