// cuda/launch.cuh on a CPU. Blocks run one after another, so the first draws every ticket.
#pragma once

#include "factor/job.cuh"

#include <mutex>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define RETURN_ON_ERROR(call) \
  if (const int code = (call)) return code

using Queue = void*;

struct Launch {
  void (*kernel)(Job);
  int64_t blocks;
  int threads;
  int shared_bytes;
};

inline int allow_shared_memory(const Launch&) { return 0; }

inline int start(const Launch& launch, Job job, Queue) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> guard(one_at_a_time);
  gridDim.x = launch.blocks;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    block_state.reset(new BlockState);
    block_state->threads = launch.threads;
    std::memset(block_state->shared, 0xff, launch.shared_bytes);  // NaN, until it is written
    if (!fibers.run_block(launch.threads, [&] { launch.kernel(job); })) return 1;
  }
  return 0;
}

EXPORT const char* potrf_error_text(int) { return "the host build's threads wait for ever"; }
