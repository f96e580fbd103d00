// A kernel with no race: every hand-off is a __syncthreads. Half of the warps also meet at a
// barrier of their own, which is enough for some versions of racecheck to report one.
__global__ void kernel(float* out) {
  __shared__ float words[2][256];
  float sum = 0;
  for (int i = 0; i < 200; ++i) {
    words[i & 1][threadIdx.x] = i;
    __syncthreads();
    sum += words[i & 1][(threadIdx.x + 32 * (1 + i % 7)) % 256];
    if (threadIdx.x < 128) asm volatile("bar.sync 1, 128;" ::: "memory");
  }
  out[blockIdx.x * 256 + threadIdx.x] = sum;
}

int main() {
  float* out;
  cudaMalloc(&out, 8 * 256 * sizeof(float));
  kernel<<<8, 256>>>(out);
  return cudaDeviceSynchronize();
}
