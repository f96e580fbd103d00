// The tile kernel's memory beside A and L. factor/workspace.py places each array.
#pragma once

#include "factor/attempt.cuh"
#include "factor/condition.cuh"
#include "factor/underflow.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tickets whose work has reported, plus kFaulted if any had a fault
  uint32_t finished;  // those whose every store is visible; counted only after a fault
  uint32_t padding[29];
};

constexpr uint32_t kFaulted = 1u << 31;

// Words only rise during a call. The first three hold stamp(attempt) plus their count. Each row
// has a line of L2 to itself, since writes to a line that many blocks poll take turns, and slowly.
struct alignas(128) RowFlags {
  uint32_t progress;   // this row's finished tiles, or in kPlain its finished steps
  uint32_t open[2];    // whether that tile, or the one to its left, may be polled
  uint32_t allowance;  // for the tiles under this row's diagonal tile; see guards/residual.cuh
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

// The control words, which are all zero when a call starts.
struct Control {
  Tally* tallies;               // for each attempt
  uint32_t* panel_tickets;      // for each panel after the first, at its first tile column
  uint32_t* faults[kAttempts];  // for each matrix: guard failures, or kPlain's `info`
  RowFlags* flags;              // for each tile row of each matrix
  Underflow* underflows;        // for each matrix, at kHighest
};

using TileSamples = Samples[kSteps];

// For each tile row of each matrix; see guards/condition.cuh.
struct RowEstimate {
  TileSamples y;
  TileSamples sums[2];  // by the parity of the last tile column that they include
};

struct Workspace {
  Control control;
  RowEstimate* estimates;
  char *triangles, *packed_l;  // see packed_l.cuh
  char* gemm_operand;          // this and the next are for panels; see panels.cuh
  const float* update;
  int64_t tiles;  // along a matrix's side

  DEVICE RowFlags& flags(int matrix, int row) const { return control.flags[matrix * tiles + row]; }
  DEVICE RowEstimate* estimates_of(int matrix) const { return estimates + matrix * tiles; }
};

}  // namespace potrf
