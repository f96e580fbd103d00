// The tile kernel with time stamps, for tools/timeline.py. It needs POTRF_TIMELINE defined.
//
// Layout. Each tile of each matrix has a Record. They start where the next call's control words
// would, of which such a launch clears none.
#pragma once

#include "arch/clock.cuh"
#include "factor/tiled/kernel.cuh"

namespace potrf {

struct Record {
  uint64_t times[kMoments];  // when the block's last warp came to each
  uint64_t block;
};

DEVICE void note_moment(const TileParams& params, int matrix, int row, int column, Moment moment) {
  const int64_t tiles = params.workspace.tiles;
  Record* records = reinterpret_cast<Record*>(params.next_control.start);
  Record& record = records[(matrix * tiles + row) * tiles + column];
  if (threadIdx.x % 32 == 0) red_max_globaltimer(&record.times[moment]);
  if (threadIdx.x == 0 && moment == kDrawn) record.block = blockIdx.x;
}

}  // namespace potrf
