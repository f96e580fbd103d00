// What a launch of the tile kernel is told.
#pragma once

#include "factor/tiled/workspace.cuh"
#include "pipeline/fp16.cuh"
#include "schedule/tickets.cuh"
#include "schedule/words.cuh"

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
  Tickets matrices;
  int wide_columns;  // the first so many have wide tasks: a multiple of 4, and not all
  int late_fills;    // so many of the last tasks leave their zero fill to tickets of their own
  int stages;        // in the ring
};

struct TileParams {
  Matrix matrices;
  Words next_control;  // zeroed for the next call
  Workspace workspace;
  Panel panel;
  AttemptRange attempts;
  Schedule schedule;

  DEVICE int tiles() const { return workspace.tiles; }
  DEVICE int batch() const { return schedule.matrices.items; }
};

// A build that guards the residual takes matrices by rows alone. With the code for the other
// layouts too, it would not fit in the instruction cache.
template <bool kGuardsResidual>
DEVICE Matrix matrices_of(const TileParams& params) {
  Matrix matrices = params.matrices;
  if (kGuardsResidual) matrices.layout = 0;
  return matrices;
}

struct TilePlace {
  int matrix, row, column;

  DEVICE bool is_diagonal() const { return row == column; }
};

}  // namespace potrf
