// The emulated version of cuda/arch/global.cuh.
#pragma once

#include "arch/base.cuh"

namespace potrf {

template <class Value>
Value* settled(Value* pointer) {
  return pointer;
}

inline float4 ld_cs_if(bool wanted, const float* from) {
  return wanted ? *reinterpret_cast<const float4*>(from) : float4{};
}

inline float4 ld_l2_128b_if(bool wanted, const float* from) { return ld_cs_if(wanted, from); }

inline float ld_one_l2_128b_if(bool wanted, const float* from) { return wanted ? *from : 0.0f; }

inline void st_if(bool wanted, float* to, float value) {
  if (wanted) *to = value;
}

inline void prefetch_l2(const void*) {}

inline void discard_l2(void* line) { memset(line, 0x7B, 128); }

inline void st_cs_if(bool wanted, float* to, float4 value) {
  if (wanted) *reinterpret_cast<float4*>(to) = value;
}

inline void st_cs(float* to, float value) { *to = value; }

}  // namespace potrf
