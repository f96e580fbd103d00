// Where the tile kernel's counters, flags and mailboxes lie. solver/workspace.py sizes them.
//
// The control words, all zero when a call starts, are in this order:
//   a Tally for each rung;
//   a ticket counter for each panel of the bottom rung, indexed by its first tile column;
//   each matrix's fault, for each rung;
//   the RowFlags of each tile row of each matrix.
// Each matrix has a triangle mailbox for each tile column but the last, and in an eager job a
// square one after each.
#pragma once

#include "factor/tiled/mail.cuh"

struct Tally {
  uint32_t tickets;
  uint32_t verdicts;  // tasks that have reported, plus kFaulted if any had a fault
  uint32_t finished;  // tasks whose every store is visible; counted only after a fault
  uint32_t padding[29];
};

constexpr uint32_t kFaulted = 1u << 31;

// Flags only rise during a call: each holds stamp(rung) plus its count.
struct RowFlags {
  uint32_t columns;        // tiles of this row that are in the history
  uint32_t triangle_open;  // the mailbox of this row's diagonal tile may be read
  uint32_t square_open;    // so may that of the tile to its left
};

DEVICE uint32_t stamp(int attempt) { return attempt << 16; }

struct Workspace {
  const Job& job;

  DEVICE int tiles() const { return (job.n + kTile - 1) / kTile; }
  DEVICE Tally& tally(int attempt) const { return reinterpret_cast<Tally*>(job.control)[attempt]; }
  DEVICE uint32_t* panel_tickets() const { return &tally(kAttempts).tickets; }

  DEVICE uint32_t* tickets(int attempt) const {
    return job.first_column > 0 ? panel_tickets() + job.first_column : &tally(attempt).tickets;
  }

  DEVICE uint32_t* faults(int attempt) const {
    return panel_tickets() + tiles() + attempt * job.batch;
  }

  DEVICE RowFlags* flags(int64_t matrix) const {
    return reinterpret_cast<RowFlags*>(faults(kAttempts)) + matrix * tiles();
  }

  DEVICE Slot* triangle(int64_t matrix, int column) const {
    const int slots = kTriangleSlots + (job.polls_data ? kSquareSlots : 0);
    return reinterpret_cast<Slot*>(job.mail) + (matrix * (tiles() - 1) + column) * slots;
  }

  DEVICE Slot* square(int64_t matrix, int column) const {
    return triangle(matrix, column) + kTriangleSlots;
  }
};
