// Blanks: words that stand where numbers are still to come, so that a reader can poll for those.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

constexpr uint32_t kBlank = 0xffffffffu;

DEVICE uint4 blanks() { return {kBlank, kBlank, kBlank, kBlank}; }

DEVICE uint32_t largest_word(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

// In any lane's `count` runs of four words.
DEVICE bool any_blank(const uint4* runs, int count) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) largest = max(largest, largest_word(runs[i]));
  return __any_sync(kAllLanes, largest == kBlank);
}

// Rounding to FP16 never gives a blank. In FP32 a blank is a NaN, and so is the word below it.
DEVICE uint4 without_blanks(uint4 v) {
  return {min(v.x, kBlank - 1), min(v.y, kBlank - 1), min(v.z, kBlank - 1), min(v.w, kBlank - 1)};
}

}  // namespace potrf
