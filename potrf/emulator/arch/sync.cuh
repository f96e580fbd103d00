// The emulated version of cuda/arch/sync.cuh.
#pragma once

#include "arch/base.cuh"

namespace potrf {

inline void barrier_sync(int barrier, int warps, CALLER) {
  if (emulator::is_spoiled("barrier_sync", caller)) return;
  emulator::meet_at_barrier(barrier, 32 * warps, true);
}

inline void barrier_arrive(int barrier, int warps) {
  emulator::meet_at_barrier(barrier, 32 * warps, false);
}

inline void nanosleep(uint32_t) {}

inline uint32_t ld_acquire(const uint32_t* from, CALLER) {
  emulator::poll();
  return emulator::is_spoiled("ld_acquire", caller) ? INT32_MAX : *from;
}

inline void st_release(uint32_t* to, uint32_t word, CALLER) {
  if (emulator::is_spoiled("st_release", caller)) return;
  *to = word;
  emulator::publish(2);
}

inline void red_release_max_if(bool wanted, uint32_t* to, uint32_t word, CALLER) {
  if (wanted && !emulator::is_spoiled("red_release_max_if", caller)) st_release(to, max(*to, word));
}

inline uint32_t ld_relaxed(const uint32_t* from) {
  emulator::poll();
  return *from;
}

inline void st_relaxed(uint32_t* to, uint32_t word) { st_release(to, word); }

inline void ld_relaxed_if(bool wanted, uint4& v, const void* from) {
  if (!wanted) return;
  emulator::poll();
  v = *static_cast<const uint4*>(from);
}

// Whole warps store so, and a turn may end between two lanes.
inline void st_relaxed_if(bool wanted, void* to, uint4 v, CALLER) {
  if (!wanted || emulator::is_spoiled("st_relaxed_if", caller)) return;
  *static_cast<uint4*>(to) = v;
  emulator::publish(256);
}

inline void st_relaxed_if(bool wanted, void* to, uint2 v, CALLER) {
  if (!wanted || emulator::is_spoiled("st_relaxed_if", caller)) return;
  *static_cast<uint2*>(to) = v;
  emulator::publish(512);
}

// Launches never overlap here.
inline void griddepcontrol_launch_dependents() {}
inline void griddepcontrol_wait() {}

}  // namespace potrf
