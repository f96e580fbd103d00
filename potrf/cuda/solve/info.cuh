// Whether any matrix of a batch has failed to factor.
//
// Layout. The grid's threads take `info`'s entries in turn.
//
// Waiting. Warps wait for nobody.
#pragma once

#include "solve/verdict.cuh"

namespace potrf {

struct InfoParams {
  const int* info;
  Verdict verdict;
  int64_t batch;
};

__global__ void info_kernel(const InfoParams params) {
  bool is_clear = true;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < params.batch;
       i += gridDim.x * blockDim.x)
    is_clear &= params.info[i] == 0;
  params.verdict.report(is_clear);
}

}  // namespace potrf
