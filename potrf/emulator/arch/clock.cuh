// The emulated version of cuda/arch/clock.cuh. Its clock only counts its readings, so it shows
// their order.
#pragma once

#include "arch/base.cuh"

namespace potrf {

inline void red_max_globaltimer(uint64_t* latest) {
  static uint64_t now = 0;
  *latest = ++now;
}

}  // namespace potrf
