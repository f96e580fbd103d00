// Conversion to FP8, which cards have from sm_89 on.
#pragma once

#include "arch/base.cuh"

namespace potrf {

DEVICE uint32_t cvt_e4m3x2(float first, float second) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  return pair;
}

}  // namespace potrf
