// The library's entry points: which kernel serves a job, and starting it.
#include "factor/small.cuh"
#include "factor/solo.cuh"
#include "factor/tiled/kernel.cuh"
#include "graph.cuh"
#include "launch.cuh"

template <int N, int kLanes>
Launch small_launch(int64_t batch) {
  using Matrix = SmallMatrix<N, kLanes>;
  const int64_t warps = (batch + Matrix::kPerWarp - 1) / Matrix::kPerWarp;
  return {small_kernel<N, kLanes>, warps, 32, Matrix::kSharedBytes};
}

Launch solo_launch(const Job& job) {
  const int steps = (job.n + kRegTile - 1) / kRegTile;
  const int l_shared = (slots_above(steps) - slots_above(steps / 2)) * sizeof(Slot);
  return {solo_kernel, job.batch, 32 * job.solo_warps, kSoloFixedBytes + l_shared};
}

Launch tile_launch(bool paired, int blocks) {
  return {paired ? paired_tile_kernel : tile_kernel, blocks, kThreads, sizeof(TileShared)};
}

Launch choose_launch(const Job& job) {
  if (job.n <= 4) return small_launch<4, 4>(job.batch);
  if (job.n <= 8) return small_launch<8, 4>(job.batch);
  if (job.n <= 12) return small_launch<12, 4>(job.batch);
  if (job.n <= 16) return small_launch<16, 8>(job.batch);
  if (job.n <= 24) return small_launch<24, 8>(job.batch);
  if (job.n <= 32) return small_launch<32, 16>(job.batch);
  if (job.n <= 48) return small_launch<48, 16>(job.batch);
  if (job.n <= 64) return small_launch<64, 32>(job.batch);
  return job.solo_warps ? solo_launch(job) : tile_launch(job.paired, job.blocks);
}

// Call once for each device, with that device current.
EXPORT int potrf_prepare(int most_shared_bytes) {
  RETURN_ON_ERROR(allow_shared_memory({solo_kernel, 1, 1, most_shared_bytes}));
  RETURN_ON_ERROR(allow_shared_memory(tile_launch(false, 1)));
  return allow_shared_memory(tile_launch(true, 1));
}

EXPORT int potrf_launch(const Job* planned, const float* input, float* output, int* info,
                        Queue queue) {
  Job job = *planned;
  job.operands = {input, output};
  job.info = info;
  return start(choose_launch(job), job, queue);
}
