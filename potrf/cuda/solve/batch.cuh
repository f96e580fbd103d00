// What every kernel of this folder is given: two batches of matrices, and one for its result.
#pragma once

#include "core/view.cuh"

namespace potrf {

constexpr int kMaxBatchDims = 16;

// One dimension of the batch. An operand that is broadcast along it has a stride of zero.
struct BatchDim {
  int64_t size;
  int64_t a, b, c;
};

struct Views {
  View a, b, c;
};

struct Batch {
  Views first;
  int rank;
  BatchDim dims[kMaxBatchDims];  // the innermost first

  DEVICE Views operator[](uint32_t index) const {
    Views views = first;
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      const BatchDim& dim = dims[d];
      const uint32_t outer = d + 1 < rank ? index / uint32_t(dim.size) : 0;
      const uint32_t place = index - outer * uint32_t(dim.size);
      views.a.data += place * dim.a, views.b.data += place * dim.b, views.c.data += place * dim.c;
      index = outer;
    }
    return views;
  }
};

}  // namespace potrf
