// What a factor's diagonal says of its matrix: the log-determinant, and if it is clearly definite.
//
// Layout. A group of a warp's lanes takes one matrix, and they take the diagonal's entries in turn.
//
// Waiting. Warps wait for nobody.
#pragma once

#include "solve/verdict.cuh"

namespace potrf {

constexpr int kPivotsWarps = 4;

// A and L are dense, so their diagonals lie in the same places by rows or by columns.
struct PivotsParams {
  const Real* a;
  Real* l;  // a failed matrix's last entry becomes NaN, and with it all that is solved by it
  const int* info;
  Real* logdet;
  Verdict verdict;
  int64_t batch, n;
  int lanes_log2;  // of a group
};

__global__ void __launch_bounds__(32 * kPivotsWarps) pivots_kernel(const PivotsParams params) {
  const int64_t n = params.n, thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t own = thread >> params.lanes_log2, matrix = min(own, params.batch - 1);
  const int lanes = 1 << params.lanes_log2, lane = threadIdx.x % lanes;
  const bool has_failed = params.info[matrix];
  bool is_clear = !has_failed;
  double sum = 0;
#pragma unroll 4
  for (int64_t i = lane; own == matrix && i < n; i += lanes) {
    const int64_t place = matrix * n * n + i * (n + 1);
    const Real root = params.l[place];
    sum += log(root);
    if (params.verdict.mark) is_clear &= Verdict::is_clear(root, params.a[place]);
  }
  for (int distance = 1; distance < lanes; distance *= 2)
    sum += __shfl_sync(kAllLanes, sum, threadIdx.x % 32 ^ distance);
  if (params.verdict.mark) params.verdict.report(is_clear);
  if (lane > 0 || own != matrix) return;
  params.logdet[matrix] = has_failed ? not_a_number() : Real(2 * sum);
  if (has_failed) params.l[(matrix + 1) * n * n - 1] = not_a_number();
}

}  // namespace potrf
