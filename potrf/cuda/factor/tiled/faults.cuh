// How a block tells the others, and the next attempt, that a matrix has faulted.
//
// Waiting. The first doubt at `high` also calls the attempt off for its matrix: it raises all the
// matrix's flags at once, which ends every wait on them. A factor that stands after all does the
// same to the attempt in plain FP32.
#pragma once

#include "factor/tiled/workspace.cuh"

namespace potrf {

// Above every count of an attempt's, and below the next attempt's stamp.
constexpr uint32_t kCalledOff = 1 << 15;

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
  DEVICE void call_off(Lane lane) const {
    uint32_t* const words = &workspace.flags(matrix, 0).columns;
    const int last = workspace.tiles * int(sizeof(RowFlags) / 4) - 1;
#pragma unroll 1
    for (int i = 0; i <= last; i += 32)
      atomicMax(words + min(i + lane.index, last), stamp(attempt) + kCalledOff);
  }

  // A whole warp makes the call. `high` keeps only its first doubts: later ones may be about junk.
  template <class Precision>
  DEVICE void report_doubts(uint32_t doubts, Lane lane) const {
    doubts = __reduce_or_sync(kAllLanes, doubts);
    if (!doubts) return;
    const bool is_first = lane.index == 0 && !(kIsHigh<Precision> ? atomicCAS(word(), 0u, doubts)
                                                                  : atomicOr(word(), doubts));
    if (!__any_sync(kAllLanes, is_first)) return;
    if (kIsHigh<Precision>) call_off(lane);
    announce();
  }
};

}  // namespace potrf
