// The emulated version of cuda/arch/bulk.cuh.
#pragma once

#include "arch/mbarrier.cuh"

namespace potrf {

#ifdef POTRF_AMPERE
constexpr bool kHasBulkCopies = false;
#else
constexpr bool kHasBulkCopies = true;
#endif

inline void cp_async_bulk(void* to, const void* from, int bytes, Mbarrier& barrier) {
  if (threadIdx.x % 32 == 0) emulator::start_bulk_copy(to, from, bytes, &barrier);
}

inline void fence_proxy_async() {}
inline void fence_proxy_async_global() {}

}  // namespace potrf
