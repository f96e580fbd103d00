// The solo kernel's entry point, apart from factor/solo.cuh so that others can include that.
#pragma once

#include "factor/solo.cuh"

namespace potrf {

__global__ void __launch_bounds__(32 * kMaxSoloWarps, 1) solo_kernel(const SoloParams params) {
  factor_solo(params);
}

}  // namespace potrf
