// TRSV: a triangular solve with few right-hand sides, in plain FP32. See solve/task.cuh.
//
// Layout. A bundle has as many right-hand sides as the block has warps. To subtract what the chain
// has found, warp w takes the w-th strip of each tile of T, for all of them. To substitute, it
// takes the w-th right-hand side, and each lane four of its entries.
//
// Waiting. Solutions pass along a chain by mail. No word of mail is zero, so a task polls the words
// themselves, with the tile of T that they will multiply already in its registers.
#pragma once

#include "solve/task.cuh"

namespace potrf {

template <int kSteps>
struct TrsvShared {
  static constexpr int kWidth = kSteps * kRegTile;

  QuadMatrix<kWidth> triangle;
  Divisor diagonal[kWidth];
  alignas(16) float known[2][kSteps][kWidth];  // by parity of position, and by right-hand side
  uint32_t ticket;
};

// One lane's words of one right-hand side's mail, which has a tile's width for each position.
struct Letters {
  uint4* first;

  // The complement of a NaN that no arithmetic makes is zero, and becomes that of another NaN.
  DEVICE static uint32_t seal(float x) { return max(~__float_as_uint(x), 1u); }
  DEVICE static float open(uint32_t word) { return __uint_as_float(~word); }

  DEVICE void send(int position, const float (&x)[4]) const {
    st_relaxed_if(true, first + 32 * position, {seal(x[0]), seal(x[1]), seal(x[2]), seal(x[3])});
  }

  DEVICE float4 receive(int position) const {
    uint4 words{};
    do ld_relaxed_if(true, words, first + 32 * position);
    while (!(words.x && words.y && words.z && words.w));
    return {open(words.x), open(words.y), open(words.z), open(words.w)};
  }
};

// Leaves, for each of `count` right-hand sides, the product of the chain's solutions with this
// task's rows of T. It lies in `known`, at the parity of the task's own position.
template <bool kUpper>
DEVICE void multiply_chain(const SolveTask<kMaxSteps, kUpper>& task, int count, Letters letters,
                           TrsvShared<kMaxSteps>& shared) {
  const auto [warp, lane] = task.seat;
  float sums[kMaxSteps][2] = {};
#pragma unroll 1
  for (int position = 0; position < task.position; ++position) {
    auto& known = shared.known[position % 2];
    const auto fetched = task.fetch_of_t(task.left_at(position));
    if (warp < count) write_four(known[warp] + 4 * lane.index, letters.receive(position));
    __syncthreads();
    RegTile strip[kMaxSteps];
#pragma unroll
    for (int b = 0; b < kMaxSteps; ++b) strip[b] = fetched[b];
#pragma unroll
    for (int s = 0; s < kMaxSteps; ++s) {
      if (s >= count) break;
      float parts[2][2] = {};
#pragma unroll
      for (int b = 0; b < kMaxSteps; ++b) {
        float x[4];
        read_four(x, known[s] + b * kRegTile + lane.column());
#pragma unroll
        for (int e = 0; e < 8; ++e)
          parts[e / 4][b % 2] = fmaf(strip[b].at[e / 4][e % 4], x[e % 4], parts[e / 4][b % 2]);
      }
#pragma unroll
      for (int h = 0; h < 2; ++h) sums[s][h] += parts[h][0] + parts[h][1];
    }
  }
#pragma unroll
  for (int s = 0; s < kMaxSteps; ++s) {
    if (s >= count) break;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float sum = sums[s][h];
      sum += __shfl_sync(kAllLanes, sum, lane.index ^ 1);
      sum += __shfl_sync(kAllLanes, sum, lane.index ^ 2);
      if (lane.column() == 0)
        shared.known[task.position % 2][s][task.seat.strip_top() + lane.row() + h] = sum;
    }
  }
}

template <int kSteps, bool kUpper>
__global__ void __launch_bounds__(32 * kSteps, 16 / kSteps)
    trsv_kernel(const __grid_constant__ SolveParams params) {
  using Task = SolveTask<kSteps, kUpper>;
  auto& shared = *reinterpret_cast<TrsvShared<kSteps>*>(pinned_shared_memory());
  const Task task(params, kSteps, shared.ticket);
  const auto [warp, lane] = task.seat;
  const int count = min(kSteps, task.x.rows - task.top), own = task.top + warp;
  const int q = lane.index % (Task::kWidth / 4), first = task.left + 4 * q;
  const int64_t box = int64_t(task.matrix) * task.x.rows + own;
  const Letters letters{reinterpret_cast<uint4*>(params.control + kTicketWords) +
                        box * (task.tiles - 1) * 32 + lane.index};

  const Span span = task.x.span(own).from(first);
  float x[1][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) x[0][i] = span.holds(i) ? task.b.at(own, first + i) : 0;
  const auto triangle = task.fetch_of_t(task.left);
  task.put_diagonal(shared.diagonal, params.unit_diagonal);
#pragma unroll
  for (int b = 0; b < kSteps; ++b)
    shared.triangle.put(triangle[b], task.seat.strip_top(), b * kRegTile, lane);
  if constexpr (Task::kHasChains) multiply_chain(task, count, letters, shared);
  __syncthreads();
  if (warp >= count) return;

  if constexpr (Task::kHasChains) {
#pragma unroll
    for (int i = 0; i < 4; ++i) x[0][i] -= shared.known[task.position % 2][warp][4 * q + i];
  }
  const int turns = (min(Task::kWidth, task.t.rows - task.left) + 3) / 4;
  // The triangle from this lane's row of quads on. Unless that address is pinned, the compiler
  // reads a slow special register for it at every turn.
  const auto& below =
      shared_at<QuadMatrix<Task::kWidth>>(pinned(shared_address(&shared.triangle.rows[0][0][q])));
  substitute_in_any_range<kUpper>(x, Neighbours<32>{q}, turns, shared.diagonal,
                                  [&](int, int column) { return below(0, column); });
  if (task.position + 1 < task.tiles) letters.send(task.position, x[0]);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (q == lane.index && span.holds(i)) task.x.at(own, first + i) = x[0][i];
}

}  // namespace potrf
