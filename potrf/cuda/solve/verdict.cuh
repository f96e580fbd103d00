// A byte of the host's memory, which is set unless every matrix of a batch is clearly
// definite.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

// The least pivot, over its entry of A's diagonal, that is clear of its rounding errors.
constexpr Real kMinClearPivot = 256 * kEpsilon;

struct Verdict {
  char* mark;  // null if nobody asks

  DEVICE static bool is_clear(Real of_l, Real of_a) {
    return of_l > 0 && of_l / of_a * of_l > kMinClearPivot;
  }

  // The whole warp calls this, so that at most one store crosses the bus.
  DEVICE void report(bool all_are_clear) const {
    if (__any_sync(kAllLanes, !all_are_clear) && threadIdx.x % 32 == 0) *mark = 1;
  }
};

}  // namespace potrf
