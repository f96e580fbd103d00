// The main loop in float64: a ring of stages, from which a product is taken off a tile.
//
// Layout. A stage has one k-block of each operand. While the warps multiply one stage, copies are
// on their way to the next two. Every thread both copies and multiplies, as the largest tile leaves
// no registers for a producer warp.
//
// Waiting. There is one mbarrier, with a phase for each k-block. A warp arrives in the middle of
// the k-block before, once its own copies have landed. So warps may drift half a k-block apart, and
// one multiplies while another copies. Meeting at a barrier would idle the tensor cores a third of
// the time.
//
//     wait for k | copy k + 2 | multiply half of k | arrive for k + 1 | multiply the rest of k
#pragma once

#include "arch/mbarrier.cuh"
#include "pipeline/k_block.cuh"

namespace potrf::fp64 {

constexpr int kStages = 4, kAhead = kStages - 2;

template <int kSide>
struct alignas(128) Stage {
  double left[kSide * kBlockDepth], right[kSide * kBlockDepth];
};

template <int kSide>
using Stages = Stage<kSide>[kStages];

template <int kSide>
class Ring {
 public:
  // The block must meet before the ring is used.
  DEVICE Ring(Stages<kSide>& stages, Mbarrier& filled) : stages_(stages), filled_(filled) {
    if (threadIdx.x == 0) mbarrier_init(filled, kThreads<kSide> / 32);
  }

  // Subtracts columns [first, end) of a times the same of b, transposed. `first` is a multiple of
  // kBlockDepth. This warp may leave out all but its first `wanted` columns. The stages must be
  // free on entry, and are free again after the block's next barrier.
  DEVICE void subtract(WarpTile<kSide>& warp_tile, Operand a, Operand b, int first, int end,
                       int wanted, ThreadCoord coord) {
    a.view.columns = b.view.columns = end;
    const BlockProducer<kSide> of_a(a, coord.thread()), of_b(b, coord.thread());
    const auto fetch = [&](int k) {
      if (k < end) of_a.fetch(stage(k).left, k), of_b.fetch(stage(k).right, k);
      cp_async_commit();
    };
    const auto arrive_for = [&](int k) {
      cp_async_wait<kAhead - 1>();
      if (k < end) mbarrier_arrive(filled_);
    };
#pragma unroll 1
    for (int k = first; k < first + kAhead * kBlockDepth; k += kBlockDepth) fetch(k);
    const BlockReader left(of_a.order, coord.lane), right(of_b.order, coord.lane);
    arrive_for(first);
#pragma unroll 1
    for (int k = first; k < end; k += kBlockDepth, parity_ ^= 1) {
      mbarrier_wait(filled_, parity_);
      fetch(k + kAhead * kBlockDepth);
      const auto multiply = [&](int slices) {
        const double* const own_rows = stage(k).left + coord.warp_tile_top() * kBlockDepth;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (half == 1) arrive_for(k + kBlockDepth);
          const double2 upper = left(own_rows, 0, half), lower = left(own_rows, 1, half);
#pragma unroll
          for (int s = 0; s < slices; ++s)
            subtract_product(warp_tile[s], {{{upper.x, upper.y}, {lower.x, lower.y}}},
                             right(stage(k).right, s, half));
        }
      };
      wanted > kSide / 2 ? multiply(kSide / kSlice)
      : wanted > 0       ? multiply(kSide / kSlice / 2)
                         : multiply(0);
    }
  }

 private:
  DEVICE Stage<kSide>& stage(uint32_t k) const { return stages_[k / kBlockDepth % kStages]; }

  Stages<kSide>& stages_;
  Mbarrier& filled_;
  int parity_ = 0;
};

}  // namespace potrf::fp64
