// One warp's asynchronous copies to shared memory.
//
// They go in *segments* of 512 bytes, a warp's widest access. Where the card has bulk copies, one
// instruction starts each long run of segments. Otherwise every lane uses cp.async.
#pragma once

#include "arch/bulk.cuh"
#include "arch/cp_async.cuh"
#include "core/reg_tile.cuh"

namespace potrf {

constexpr int kSegmentBytes = 512;

// Segments in global memory, which lie in contiguous runs.
struct Segments {
  char* first;
  int run_log2 = 16;
  int pitch = 0;  // from one run to the next, in bytes

  DEVICE char* at(int i) const {
    return first + ((i >> run_log2) * pitch + (i & (1 << run_log2) - 1) * kSegmentBytes);
  }

  // A bulk copy takes as long to start as two or three segments do by cp.async.
  DEVICE bool goes_in_bulk() const { return kHasBulkCopies && run_log2 >= 2; }

  // `start` is in the first run, or starts one. The barrier's present phase waits for bulk copies.
  // The caller must see to the others.
  DEVICE void copy(char* to, int start, int count, Mbarrier& barrier, Lane lane) const {
    if (goes_in_bulk()) {
      const int run = min(count, 1 << run_log2);
      const char* from = at(start);
#pragma unroll 1
      for (; count > 0; count -= run, to += run * kSegmentBytes, from += pitch)
        cp_async_bulk(to, from, run * kSegmentBytes, barrier);
    } else {
      to += 16 * lane.index;
      const char* from = at(start) + 16 * lane.index;
      const int second = at(1) - first, pair = at(2) - first;
#pragma unroll 4
      for (int i = 0; i < count; i += 2, to += 2 * kSegmentBytes, from += pair) {
        cp_async_16(to, from);
        if (i + 1 < count) cp_async_16(to + kSegmentBytes, from + second);
      }
    }
  }
};

}  // namespace potrf
