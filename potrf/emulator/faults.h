// Planted faults, by which a test shows that it would notice a real one.
//
// A fault is named "PRIMITIVE in FUNCTION", and spoils every call of the one from the other:
//
//   __syncthreads, __syncwarp             does nothing
//   barrier_sync, mbarrier_wait           does nothing
//   wgmma_wait_for_earlier                does nothing
//   ld_acquire                            finds any flag raised, so its caller does not wait
//   st_release, st_relaxed_if             is lost
//   red_release_max_if, atomicMax         is lost
//   mma_m16n8k16                          has the wrong sign
#pragma once

#include "interface.h"

#include <string>

namespace emulator {

inline std::string planted_fault;

bool is_spoiled(const char* primitive, const char* caller) {
  if (planted_fault.empty()) return false;
  const std::string call = std::string(primitive) + " in " + caller;
  return call.substr(0, call.find('<')) == planted_fault;
}

}  // namespace emulator
