// What a launch of the tile kernel is told.
#pragma once

#include "factor/tiled/workspace.cuh"

namespace potrf {

// What a kernel is compiled to do. Even a branch that is never taken costs the chain time.
#ifndef POTRF_POLLS
#define POTRF_POLLS false
#endif
#ifndef POTRF_PAIRED
#define POTRF_PAIRED false
#endif
#ifndef POTRF_GUARDS
#define POTRF_GUARDS false
#endif
#ifndef POTRF_PANELS
#define POTRF_PANELS false
#endif
constexpr bool kPollsData = POTRF_POLLS;        // tasks take mail while it is being written
constexpr bool kIsPaired = POTRF_PAIRED;        // two blocks share a multiprocessor's registers
constexpr bool kGuardsResidual = POTRF_GUARDS;  // kHigh also keeps the rules of guards.cuh
constexpr bool kTakesPanels = POTRF_PANELS;     // or else only whole matrices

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
  int late_mirrors;  // so many of the last tasks leave their mirror tiles to tickets of their own
};

struct Words {
  uint32_t* start;
  int64_t count;
};

struct TileParams {
  Operands operands;
  const Operands* replayed;  // if set, device memory that overrides `operands`
  Words next_control;        // zeroed for the next call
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

DEVICE Operands operands_of(const TileParams& params) {
  return params.replayed ? *params.replayed : params.operands;
}

// The whole grid shares the work.
DEVICE void clear(Words words) {
#pragma unroll 1
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < words.count; i += gridDim.x * kThreads)
    words.start[i] = 0;
}

}  // namespace potrf
