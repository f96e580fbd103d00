// What a launch of the tile kernel is told.
#pragma once

#include "factor/tiled/workspace.cuh"

namespace potrf {

// A launch may make only some of its call's attempts.
struct AttemptRange {
  int base;  // the call's first, which every matrix takes
  int first, last;
  uint32_t seed;  // of kHigh's scrambling
  Margins margins;
};

// The tile columns that a launch factors.
struct Panel {
  int first, end;
};

struct Schedule {
  int group;         // matrices whose tasks are drawn together
  int prefetch;      // whether blocks ask L2 for the tiles of tasks yet to be drawn
  int wide_columns;  // the first so many have wide tasks: a multiple of 4, and not all
  int first_fresh;   // the first tile column whose tiles are fresh, where a kernel has any
  int late_mirrors;  // so many of the last tasks leave their mirror tiles to tickets of their own
};

struct Words {
  uint32_t* start;
  int64_t count;
};

struct TileParams {
  Operands operands;
  Words next_control;  // zeroed for the next call
  Workspace workspace;
  Panel panel;
  AttemptRange attempts;
  Schedule schedule;
  int batch, n;
};

DEVICE int first_column(const TileParams& params) { return kTakesPanels ? params.panel.first : 0; }
DEVICE int end_column(const TileParams& params) {
  return kTakesPanels ? params.panel.end : params.workspace.tiles;
}

// The whole grid shares the work.
DEVICE void clear(Words words) {
#pragma unroll 1
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < words.count; i += gridDim.x * kThreads)
    words.start[i] = 0;
}

}  // namespace potrf
