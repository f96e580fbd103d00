#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
"""An entry for GPU MODE's cholesky leaderboard: left-looking, by square tiles, in CUDA.

Each column of tiles takes two launches, with a block for each tile of each matrix and a thread for
each entry.

To make it faster: give a thread several entries, multiply on the tensor cores, factor a small
matrix in one warp, and retry a failed matrix without waiting for the GPU.
"""

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

KERNELS = """
constexpr int kTile = 32;

// Subtracts the finished columns from a tile of A. The tile on the diagonal is factored too.
__global__ void update_column(const float* A, float* L, long n, int left) {
  // The extra column puts the entries of each column in different banks.
  __shared__ float of_rows[kTile][kTile + 1], of_columns[kTile][kTile + 1];
  A += blockIdx.x * n * n, L += blockIdx.x * n * n;
  const int r = threadIdx.y, c = threadIdx.x, row = left + blockIdx.y * kTile + r;
  const bool inside = row < n && left + c < n;
  float products = 0;
  for (int k = 0; k < left; k += kTile) {
    of_rows[r][c] = row < n ? L[row * n + k + c] : 0;
    of_columns[r][c] = left + r < n ? L[(left + r) * n + k + c] : 0;
    __syncthreads();
    for (int i = 0; i < kTile; ++i) products += of_rows[r][i] * of_columns[c][i];
    __syncthreads();
  }
  float entry = inside ? A[row * n + left + c] - products : 0;
  for (int j = 0; blockIdx.y == 0 && j < kTile && left + j < n; ++j) {
    float* column = of_rows[j];
    if (c == j) column[r] = entry;
    __syncthreads();
    const float root = sqrtf(column[j]), found = column[r] / root;
    if (c == j) entry = r >= j ? found : 0;
    if (c > j) entry -= found * (column[c] / root);
  }
  if (inside) L[row * n + left + c] = entry;
}

// Turns a tile B under the diagonal tile D into the X with X D^T = B. A warp substitutes in a row.
__global__ void solve_column(float* L, long n, int left) {
  __shared__ float D[kTile][kTile + 1];
  L += blockIdx.x * n * n;
  const int r = threadIdx.y, c = threadIdx.x, row = left + (blockIdx.y + 1) * kTile + r;
  D[r][c] = L[(left + r) * n + left + c];
  __syncthreads();
  if (row >= n) return;
  float entry = L[row * n + left + c];
  for (int j = 0; j < kTile; ++j) {
    const float found = __shfl_sync(0xffffffff, entry, j) / D[j][j];
    entry = c == j ? found : entry - found * D[c][j];
  }
  L[row * n + left + c] = entry;
}
"""

LAUNCHES = """
// The arguments A and L are addresses. Returns CUDA's error, or null.
const char* launch(size_t A, size_t L, int batch, int n) {
  const dim3 threads(kTile, kTile);
  for (int left = 0; left < n; left += kTile) {
    const int tiles = (n - left + kTile - 1) / kTile;
    update_column<<<dim3(batch, tiles), threads>>>((const float*)A, (float*)L, n, left);
    if (tiles > 1) solve_column<<<dim3(batch, tiles - 1), threads>>>((float*)L, n, left);
  }
  const cudaError_t error = cudaGetLastError();
  return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Leaving out torch's headers saves most of the build's time.
module = load_inline(
    "cholesky_entry",
    cpp_sources="#include <pybind11/pybind11.h>\nconst char* launch(size_t, size_t, int, int);",
    cuda_sources=KERNELS + LAUNCHES,
    functions="launch",
    with_pytorch_error_handling=False,
    no_implicit_headers=True,
)


def factor(A: torch.Tensor) -> torch.Tensor:
    L = torch.zeros_like(A)
    if error := module.launch(A.data_ptr(), L.data_ptr(), *A.shape[:2]):
        raise RuntimeError(error)
    return L


def custom_kernel(data: input_t) -> output_t:
    """A new tensor of lower triangular L with A = L L^T, for batch x n x n float32 matrices."""
    L = factor(data)
    passed = (L.diagonal(0, 1, 2) > 0).all(1)
    if passed.all():  # this waits for the GPU
        return L
    # An input is positive definite only up to rounding, so a pivot can fail. This shift mends that,
    # and takes a fifth of the check's tolerance.
    shifted = data.clone()
    shifted.diagonal(0, 1, 2).mul_(1 + 4 * data.shape[1] * torch.finfo(torch.float32).eps)
    return torch.where(passed[:, None, None], L, factor(shifted))
