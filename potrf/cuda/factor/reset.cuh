// The kernel that readies control words for a call.
#pragma once

#include "schedule/sentinel.cuh"
#include "schedule/words.cuh"

namespace potrf {

struct ResetParams {
  Words sentinels, zeros, info;
};

__global__ void reset_kernel(const ResetParams params) {
  griddepcontrol_launch_dependents();
  params.sentinels.fill(kSentinel);
  params.zeros.fill(0);
  params.info.fill(0);
}

}  // namespace potrf
