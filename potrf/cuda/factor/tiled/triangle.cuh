// A factored diagonal tile in the form that a solve needs, and TRSM against it.
//
// Layout. It is a run of segments for each step: the packed pivots, and then the split register
// tiles under them. It has the same form in shared and in global memory.
#pragma once

#include "core/packed.cuh"
#include "pipeline/copies.cuh"
#include "pipeline/fp16.cuh"

namespace potrf {

template <class Precision>
struct Triangle {
  static constexpr int kParts = Precision::kParts;
  static constexpr int kFirstRun = 2 + (kSteps - 1) * kParts;  // each later one is kParts shorter
  static constexpr int kSegments = kSteps * kFirstRun - kParts * kSteps * (kSteps - 1) / 2;

  uint4 segments[kSegments][32];

  DEVICE auto* run(int step) {
    return segments + (step * kFirstRun - kParts * (step * (step - 1) >> 1));
  }

  DEVICE SharedFragment& pivots(int step) { return reinterpret_cast<SharedFragment&>(*run(step)); }

  // Only its first kParts parts are its own.
  DEVICE SharedFragment& under(int step, int warp_tile) {
    return reinterpret_cast<SharedFragment&>(run(step)[2 + (warp_tile - step - 1) * kParts]);
  }
};

// Solves a warp tile against a triangle. It calls await_step(step) before it reads that step, and
// on_solved(step, x) with each result as it is rounded.
template <class Precision, class Await, class OnSolved>
DEVICE void solve_warp_tile(WarpTile& warp_tile, Triangle<Precision>& triangle, Lane lane,
                            Await await_step, OnSolved on_solved) {
  constexpr int kParts = Precision::kParts;
  const auto eliminate = [&](const SplitFragment<kParts>& solved, int step, int b) {
    const auto below = triangle.under(step, b).template read<kParts>(lane);
    warp_tile[b] = subtract_product(warp_tile[b], NegatedA<kParts>(solved), below);
  };
  // A step needs only its own register tile, so the others take the last step while it solves.
  SplitFragment<kParts> earlier{};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const RightSolver<Precision> solver(warp_tile[step]);
    await_step(step);
    warp_tile[step] = solver.solve(triangle.pivots(step), lane);
#pragma unroll
    for (int b = 1; b < kSteps; ++b)
      if (step > 0 && b > step) eliminate(earlier, step - 1, b);
    earlier = split<kParts>(warp_tile[step]);
    if (step + 1 < kSteps) eliminate(earlier, step, step + 1);
    on_solved(step, earlier);
  }
}

}  // namespace potrf
