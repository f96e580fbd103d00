// The tile kernel's memory beside A and L. factor/workspace.py places each array.
//
// Each matrix has a triangle mailbox for each tile column but the last and, where tasks poll data,
// a square one after each.
#pragma once

#include "factor/attempt.cuh"
#include "factor/tiled/mail.cuh"
#include "factor/underflow.cuh"

namespace potrf {

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tasks that have reported, plus kFaulted if any had a fault
  uint32_t finished;  // tasks whose every store is visible; counted only after a fault
  uint32_t mirrors;   // tickets for those that are cleared late
  uint32_t padding[28];
};

constexpr uint32_t kFaulted = 1u << 31;

// Words only rise during a call. The first four hold stamp(attempt) plus their count.
struct RowFlags {
  uint32_t columns;        // tiles of this row that are in the history
  uint32_t coming;         // those and the next, once that is blanked and nearly solved
  uint32_t triangle_open;  // the mailbox of this row's diagonal tile may be read
  uint32_t square_open;    // so may that of the tile to its left
  uint32_t allowance;      // for the tiles under this row's diagonal tile; see guards.cuh
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

// The control words, which are all zero when a call starts.
struct Control {
  Tally* tallies;               // for each attempt
  uint32_t* panel_tickets;      // for each panel after the first, at its first tile column
  uint32_t* faults[kAttempts];  // for each matrix: Doubts, or kPlain's `info`
  RowFlags* flags;              // for each tile row of each matrix
  Underflow* underflows;        // for each matrix, at kHighest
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

  DEVICE Slot* triangle(int64_t matrix, int column) const {
    return mail + (matrix * (tiles - 1) + column) * mail_slots;
  }

  DEVICE Slot* square(int64_t matrix, int column) const {
    return triangle(matrix, column) + kTriangleSlots;
  }

  // Frees their room in L2, once nobody reads them. A block's threads share the work.
  DEVICE void discard_mailboxes(int64_t matrix, int thread) const {
    char* const start = reinterpret_cast<char*>(triangle(matrix, 0));
    const int bytes = (tiles - 1) * mail_slots * sizeof(Slot);
#pragma unroll 1
    for (int at = thread * kLineBytes; at < bytes; at += kThreads * kLineBytes)
      discard_l2(start + at);
  }
};

}  // namespace potrf
