// The tile kernel's memory beside A and L. factor/workspace.py places each array.
//
// Each matrix has a triangle mailbox for each tile column but the last and, where tasks poll data,
// a square one after each.
#pragma once

#include "factor/attempt.cuh"
#include "factor/tiled/mail.cuh"

namespace potrf {

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tasks that have reported, plus kFaulted if any had a fault
  uint32_t finished;  // tasks whose every store is visible; counted only after a fault
  uint32_t padding[29];
};

constexpr uint32_t kFaulted = 1u << 31;

// Words only rise during a call. The first three hold stamp(attempt) plus their count.
struct RowFlags {
  uint32_t columns;        // tiles of this row that are in the history
  uint32_t triangle_open;  // the mailbox of this row's diagonal tile may be read
  uint32_t square_open;    // so may that of the tile to its left
  uint32_t allowance;      // for the tiles under this row's diagonal tile; see guards.cuh
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

// Above every count of kHigh's, and below the next attempt's stamp.
constexpr uint32_t kCalledOff = 1 << 15;

// The control words, which are all zero when a call starts.
struct Control {
  Tally* tallies;               // for each attempt
  uint32_t* panel_tickets;      // for each panel after the first, at its first tile column
  uint32_t* faults[kAttempts];  // for each matrix: kHigh's first Doubts, and kPlain's `info`
  RowFlags* flags;              // for each tile row of each matrix
};

struct Workspace {
  Control control;
  char* history;
  char* gemm_history;   // for a precision whose GEMMs read a copy of their own
  const float* update;  // for a panel after the first, the product of all columns left of it
  Slot* mail;
  int tiles;       // along a matrix's side
  int mail_slots;  // for each tile column

  DEVICE RowFlags& flags(int64_t matrix, int row) const {
    return control.flags[matrix * tiles + row];
  }

  // Ends every wait of kHigh on a word of this matrix. A whole warp makes the call, and its lanes
  // leave the loop together: otherwise the compiler guards each later shuffle against divergence.
  DEVICE void call_off(int64_t matrix, Lane lane) const {
    uint32_t* const words = &flags(matrix, 0).columns;
    const int last = tiles * int(sizeof(RowFlags) / 4) - 1;
#pragma unroll 1
    for (int i = 0; i <= last; i += 32) atomicMax(words + min(i + lane.index, last), kCalledOff);
  }

  DEVICE Slot* triangle(int64_t matrix, int column) const {
    return mail + (matrix * (tiles - 1) + column) * mail_slots;
  }

  DEVICE Slot* square(int64_t matrix, int column) const {
    return triangle(matrix, column) + kTriangleSlots;
  }
};

// Lowers *fault to `order`, where zero stands for no fault.
DEVICE void record_fault(uint32_t* fault, uint32_t order) {
  if (atomicCAS(fault, 0u, order) != 0) atomicMin(fault, order);
}

}  // namespace potrf
