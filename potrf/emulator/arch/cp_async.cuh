// The emulated version of cuda/arch/cp_async.cuh.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

inline void cp_async_16(void* to, const void* from) { emulator::start_copy(to, from, 16); }
inline void cp_async_4(float* to, const float* from) { emulator::start_copy(to, from, 4); }
inline void cp_async_once(float* to, const float* from) { emulator::start_copy(to, from, 4); }

inline void cp_async_mbarrier_arrive(Mbarrier& barrier) {
  emulator::attach_copies(&barrier), mbarrier_arrive(barrier);
}

inline void cp_async_commit() { emulator::commit_copies(); }

template <int kPending>
void cp_async_wait() {
  emulator::await_copies(kPending);
}

}  // namespace potrf
