// How a block tells the others, and the next attempt, that a matrix has faulted.
//
// Waiting. The first guard failure at `high` also aborts the attempt for its matrix: it raises all
// the matrix's flags at once, which ends every wait on them. A factor that stands after all does
// the same to the attempt in plain FP32.
#pragma once

#include "factor/tiled/workspace.cuh"
#include "schedule/progress.cuh"

namespace potrf {

// One matrix's faults in one attempt.
struct Faults {
  const Workspace& workspace;
  int attempt, matrix;

  DEVICE uint32_t* word() const { return workspace.control.faults[attempt] + matrix; }

  // Call after setting the word.
  DEVICE void announce() const {
    atomicOr(&workspace.control.tallies[attempt].verdicts, kFaulted);
    __threadfence();
  }

  // Lowers the word to `order`, where zero stands for no fault.
  DEVICE void report_breakdown(uint32_t order) const {
    if (atomicCAS(word(), 0u, order) != 0) atomicMin(word(), order);
    announce();
  }

  // The lanes leave the loop together, or the compiler would guard each later shuffle against
  // divergence.
  DEVICE void abort_attempt(Lane lane) const {
    const int last = workspace.tiles - 1;
#pragma unroll 1
    for (int first = 0; first <= last; first += 32) {
      RowFlags& flags = workspace.flags(matrix, min(first + lane.index, last));
      atomicMax(&flags.progress, stamp(attempt) + kAborted), atomicMax(&flags.allowance, 1u);
    }
  }

  // A whole warp makes the call. `high` keeps only its first guard failures: later ones may be
  // about junk.
  template <class Precision>
  DEVICE void report_failures(uint32_t failures, Lane lane) const {
    failures = __reduce_or_sync(kAllLanes, failures);
    if (!failures) return;
    const bool is_first = lane.index == 0 && !(kIsHigh<Precision> ? atomicCAS(word(), 0u, failures)
                                                                  : atomicOr(word(), failures));
    if (!__any_sync(kAllLanes, is_first)) return;
    if (kIsHigh<Precision>) abort_attempt(lane);
    announce();
  }
};

}  // namespace potrf
