// The twin of cuda/arch/cp_async.cuh. Copies land as late as they may, so that a missing wait
// shows.
#pragma once

#include "arch/base.cuh"

namespace potrf {

inline void cp_async(void* to, const void* from, int bytes) {
  emulator::note_write(to, bytes);  // it writes at some time between now and its landing
  emulator::block().thread().uncommitted.push_back({to, from, bytes});
}

inline void cp_async_16(void* to, const void* from) { cp_async(to, from, 16); }
inline void cp_async_4_evict_first(void* to, const void* from) { cp_async(to, from, 4); }

inline void cp_async_16_if(bool wanted, void* to, const void* from) {
  if (wanted) cp_async_16(to, from);
}

inline void cp_async_commit() {
  emulator::Thread& thread = emulator::block().thread();
  thread.committed.emplace_back().swap(thread.uncommitted);
}

template <int kPending>
void cp_async_wait() {
  for (auto& groups = emulator::block().thread().committed; groups.size() > kPending;
       groups.erase(groups.begin())) {
    for (const emulator::Copy& copy : groups.front()) {
      emulator::note_write(copy.to, copy.bytes);
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }
}

}  // namespace potrf
