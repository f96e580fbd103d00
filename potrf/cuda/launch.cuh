// Starting kernels, one at a time or as a CUDA graph. The host build replaces this file.
//
// Exported functions return zero or a CUDA error code.
#pragma once

#include "factor/job.cuh"
#include "queue.cuh"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define RETURN_ON_ERROR(call) \
  if (const int code = (call)) return code

struct Launch {
  void (*kernel)(Job);
  int64_t blocks;
  int threads;
  int shared_bytes;
};

inline int allow_shared_memory(const Launch& launch) {
  return cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              launch.shared_bytes);
}

inline int start(const Launch& launch, Job job, Queue queue) {
  void* arguments[] = {&job};
  return cudaLaunchKernel(launch.kernel, launch.blocks, launch.threads, arguments,
                          launch.shared_bytes, queue);
}

Launch choose_launch(const Job& job);

EXPORT const char* potrf_error_text(int code) { return cudaGetErrorString(cudaError_t(code)); }
