// The kernel that readies a workspace for a call.
#pragma once

#include "factor/tiled/params.cuh"

namespace potrf {

struct ResetParams {
  Words control, info;
};

__global__ void __launch_bounds__(kThreads) reset_kernel(const ResetParams params) {
  griddepcontrol_launch_dependents();
  clear(params.control);
  clear(params.info);
}

}  // namespace potrf
