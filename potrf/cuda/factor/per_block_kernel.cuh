// The per-block kernel's entry point, apart from factor/per_block.cuh so that others can include
// that.
#pragma once

#include "factor/per_block.cuh"

namespace potrf {

__global__ void __launch_bounds__(32 * kMaxPerBlockWarps, 1)
    per_block_kernel(const PerBlockParams params) {
  factor_per_block(params);
}

}  // namespace potrf
