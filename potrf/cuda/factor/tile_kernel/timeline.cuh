// The tile kernel with time stamps, for tools/timeline.py.
//
// Layout. Each tile of each matrix has a Record. They start where the next call's control words
// would, of which such a launch zeroes none.
#pragma once

#include "arch/clock.cuh"
#include "factor/tile_kernel/kernel.cuh"

namespace potrf {

struct Record {
  uint64_t times[kMoments];  // when the last consumer warp came to each
  uint64_t block;
};

template <class Traits>
struct Timed : Traits {
  DEVICE static void mark(const TileParams& params, TilePlace place, Moment moment) {
    const int64_t tiles = params.tiles();
    Record* records = reinterpret_cast<Record*>(params.next_control.start);
    Record& record = records[(place.matrix * tiles + place.row) * tiles + place.column];
    if (threadIdx.x % 32 == 0) red_max_globaltimer(&record.times[moment]);
    if (threadIdx.x == 0 && moment == kAssigned) record.block = blockIdx.x;
    __syncwarp();
  }
};

}  // namespace potrf
