// What a consumer warp needs to end a task, whether its tile is on the diagonal or under it.
#pragma once

#include "factor/attempts/faults.cuh"
#include "factor/guards/condition.cuh"
#include "factor/guards/underflow.cuh"
#include "factor/tile_kernel/shared.cuh"
#include "factor/tiled/writer.cuh"

namespace potrf {

// A consumer warp's ends of its block's rings, which outlast its tasks.
template <class Traits>
struct ConsumerPorts {
  const TileParams& params;
  TileShared<Traits>& shared;
  Ring<kMaxStages> ring{shared.ring, params.schedule.stages};
  Channel<Assignment, 1>::End assignments{shared.assignments};
  int hand_offs = 0;  // that it has taken
};

template <class Traits>
struct TileTask {
  using Precision = typename Traits::Precision;
  static constexpr bool kGuardsResidual = Traits::kGuardsResidual;

  ConsumerPorts<Traits>& ports;
  const TileWork& work;
  const Scales& scales;
  Norms& norms;
  ThreadCoord coord = ThreadCoord::own();
  const TileParams& params = ports.params;
  TileShared<Traits>& shared = ports.shared;
  const TilePlace place = work.place;
  const TileView view{Traits::matrices(params), place, coord};

  DEVICE void mark(Moment moment) const { Traits::mark(params, place, moment); }
  DEVICE bool is_read() const { return work.is_read(params); }
  DEVICE PackedLOf<Traits> packed_l() const { return {params}; }
  // It stays with the warp, whichever warp tile that has.
  DEVICE SharedFragment& spare() const { return shared.spares[reread_thread_index() / 32]; }
  DEVICE WarpTileWriter writer() const { return {view, scales, spare()}; }

  DEVICE HandOffArea<Traits>& area() const { return shared.hand_off(); }
  DEVICE void await_step(int step) const {
    mbarrier_wait(shared.arrived[step], ports.hand_offs % 2);
  }

  // Gives the hand-off's stages back to the ring, whose bulk copies must follow these accesses.
  DEVICE void release_area() const {
    fence_proxy_async();
#pragma unroll
    for (int i = 0; i < kHandOffStages; ++i)
      ports.ring.wait(), ports.ring.release(ports.ring.advance());
    ++ports.hand_offs;
  }

  // Has a receiver raise the row's flag, once this warp has stored its share of packed L.
  DEVICE void publish() const {
    if (is_read()) barrier_arrive(kStoredBarrier, kWarps + 1);
  }

  // Returns a register tile as packed L has it.
  DEVICE static RegTile round(const RegTile& x, RoundingErrors& errors) {
    return kGuardsResidual ? errors.round(x) : kIsHigh<Precision> ? rounded(x) : x;
  }

  DEVICE uint32_t* allowance() const {
    return &params.workspace.flags(place.matrix, place.column).allowance;
  }

  DEVICE bool is_strict() const {
    return Traits::kIsStrict && params.attempts.margins.min_pivot > 0.0f;
  }
  DEVICE bool guards_condition() const { return Traits::kEstimates && is_strict(); }
  DEVICE RowEstimate* estimates() const { return params.workspace.estimates_of(place.matrix); }

  DEVICE UnderflowGuard underflow_guard() const {
    return {view, scales, params.workspace.control.underflows[place.matrix]};
  }

  DEVICE void report(uint32_t failures) const {
    const Faults faults{params.workspace, Traits::kAttempt, place.matrix};
    faults.report_failures<Precision>(failures, view.lane);
  }
};

}  // namespace potrf
