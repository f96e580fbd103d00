// A k-block: 16 columns of an operand in float64, in shared memory, and the copies that fill it.
//
// Layout. It is cut into patches of 4 x 4, each of 128 bytes. A patch lies by rows or by columns,
// as the operand does, so copies keep their order. The tensor cores take one entry of a patch in
// each lane. So the operand's order changes only which entry that is, and one kernel serves all
// strides. A patch's four lines are swizzled, which spreads a copy of 128 bytes over all the banks.
#pragma once

#include "arch/cp_async.cuh"
#include "core/fp64_tile.cuh"

namespace potrf::fp64 {

constexpr int kBlockDepth = 16;

// How an operand lies in memory.
struct Order {
  bool by_columns;
  int is_backward;  // 1 if its lines run toward lower addresses

  DEVICE static Order of(const View& view) {
    const bool by_columns = view.down == 1 || view.down == -1;
    return {by_columns, (by_columns ? view.down : view.across) == -1};
  }

  // Of entry (r, k) in a k-block.
  DEVICE int place(int r, int k) const {
    const int line = by_columns ? k : r, word = by_columns ? r : k;
    return (r / 4 * 4 + k / 4) * 16 + (line ^ r / 4 ^ k / 4) % 4 * 4 + (word % 4 ^ is_backward);
  }
};

// One lane's reads of k-blocks.
struct BlockReader {
  uint32_t offsets[4];  // in bytes, by swizzle

  DEVICE BlockReader(Order order, Lane lane) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      offsets[i] = pinned(8 * (order.place(lane.index / 4, 4 * i + lane.index % 4) - 16 * i));
  }

  // Columns q and q + 4 of one half of a k-block, in row g + 8 i.
  DEVICE double2 operator()(const double* block, int i, int half) const {
    const auto entry = [&](int patch) {
      const char* const start = reinterpret_cast<const char*>(block) + offsets[(2 * i ^ patch) % 4];
      return reinterpret_cast<const double*>(start)[(8 * i + patch) * 16];
    };
    return {entry(2 * half), entry(2 * half + 1)};
  }
};

// One thread's copies of an operand's k-blocks. Entries outside its view come as zeros.
template <int kRows>
struct BlockProducer {
  Operand operand;
  Order order;
  Span whole;  // where all rows are there, and aligned
  int thread;

  DEVICE BlockProducer(Operand operand, int thread)
      : operand(operand), order(Order::of(operand.view)), thread(thread) {
    const View& view = operand.view;
    const int64_t step = order.by_columns ? view.down : view.across;
    const int64_t pitch = order.by_columns ? view.across : view.down;
    const bool is_aligned = (step == 1 || step == -1) &&
                            (uintptr_t(view.data - order.is_backward) | pitch * 8) % 16 == 0;
    const int last = operand.top + kRows - 1;
    whole = {view.span(last).begin,
             is_aligned && last < view.rows ? view.span(operand.top).end : 0};
  }

  // Calls copy(to, from, r, k) for this thread's runs of kRun entries.
  template <int kRun, class Copy>
  DEVICE void for_runs(double* block, int left, Copy copy) const {
    constexpr int kLanes = 16 / kRun, kLines = kThreads<kRows> / kLanes;
    constexpr int kStride = kLines > 16 ? kLines : 16;
    const int word = thread % kLanes * kRun + (kRun - 1) * order.is_backward;
#pragma unroll
    for (int first = 0; first < 16; first += kLines) {
      const int line = (first + thread / kLanes) % 16,
                square = kLines > 16 ? thread / kLanes / 16 : 0;
      const int r = 16 * square + (order.by_columns ? word : line),
                k = order.by_columns ? line : word;
      const double* from = &operand.view.at(operand.top + r, left + k);
#pragma unroll
      for (int top = 0; top < kRows; top += kStride, from += kStride * operand.view.down)
        copy(block + order.place(r, k) + top * kBlockDepth, from, operand.top + top + r, left + k);
    }
  }

  DEVICE void fetch(double* block, int left) const {
    if (whole.holds(left, kBlockDepth))
      return for_runs<2>(block, left,
                         [](double* to, const double* from, int, int) { cp_async_16(to, from); });
    for_runs<1>(block, left, [&](double* to, const double* from, int r, int k) {
      cp_async_or_zero(operand.view.transposed().span(k).holds(r), to, from);
    });
  }
};

}  // namespace potrf::fp64
