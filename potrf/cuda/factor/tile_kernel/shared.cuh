// A block's shared memory, and the messages by which its warps pass work to each other.
#pragma once

#include "factor/attempts/verdict.cuh"
#include "factor/guards/residual.cuh"
#include "factor/tile_kernel/traits.cuh"
#include "factor/tiled/packed_l.cuh"
#include "pipeline/receiver.cuh"

namespace potrf {

template <class Traits>
using PackedLOf = PackedL<typename Traits::Precision, Traits::kPacksInOutput>;

// From the producer to the consumers and the receivers.
struct Assignment {
  enum Work : int { kNone, kTask = 1, kWide = 2, kZeroFill = 4, kRehearsal = 8 };

  TilePlace place;
  int work;  // kNone ends the attempt

  // The shuffles show the compiler that all lanes agree.
  DEVICE Assignment agreed() const {
    const auto first = [](int x) { return __shfl_sync(kAllLanes, x, 0); };
    return {{first(place.matrix), first(place.row), first(place.column)}, first(work)};
  }

  DEVICE int tiles() const { return work & kWide ? 2 : 1; }
  DEVICE TilePlace tile(int t) const { return {place.matrix, place.row, place.column + t}; }
};

// The ring's first two stages, when a task's updates are done. They bring it the triangle to solve
// against or, on the diagonal, the tile to its left. The latter then makes way for its own result.
constexpr int kHandOffStages = 2;

template <class Traits>
union HandOffArea {
  PackedStep<typename Traits::Precision> left_tile[kSteps];
  struct {
    Triangle<typename Traits::Precision> triangle;
    // Register tiles in FP32: those of a diagonal tile's warp tiles, or those that a wide task
    // parks.
    SharedFragment parked[Traits::kTiles * kWarps * (kSteps - 1) / 2];
  } own;
};

template <class Traits>
struct TileShared {
  struct alignas(128) Stage {
    char k_blocks[1 + Traits::kTiles][kBlockBytes];
  };
  static_assert(sizeof(HandOffArea<Traits>) <= kHandOffStages * sizeof(Stage));

  // Each attempt's mbarriers have a place of their own, as a used one may not be set up anew.
  Mbarrier of_earlier_attempt[kIsHigh<typename Traits::Precision> ? 1 : 32];
  RingBarriers<kMaxStages> ring;
  Mbarrier has_room;         // for the hand-off
  Mbarrier arrived[kSteps];  // each step of the hand-off
  Channel<Assignment, 1> assignments;
  Drawn drawn;

  // A warp may start a task while another is still ending the one before.
  struct alignas(16) {
    Scales scales[Traits::kTiles];
    Norms norms;
  } of_task[2];
  SharedFragment spares[kWarps];
  DiagonalScratch scratch;
  Samples samples[Traits::kEstimates ? kSteps : 1];

  // The ring's stages follow.
  DEVICE Stage* stages() {
    return reinterpret_cast<Stage*>(reinterpret_cast<char*>(this) + kBytes);
  }
  static constexpr int kBytes = 35 << 10;

  DEVICE HandOffArea<Traits>& hand_off() {
    return *reinterpret_cast<HandOffArea<Traits>*>(stages());
  }

  // For a whole warp. The counts are of warps.
  DEVICE void init(Lane lane) {
    static_assert(sizeof(TileShared) <= kBytes);
    if (lane.index > 0) return;
    ring.init(1 + Traits::kCopiesByLanes, kWarps);
#pragma unroll
    for (Mbarrier& step : arrived) mbarrier_init(step, 2);
    assignments.barriers.init(1, kWarps + kReceivers);
    mbarrier_init(has_room, 1);
    fence_proxy_async();
  }
};

// What all of a block's warps must agree on about one tile of a task.
struct TileWork {
  TilePlace place;
  bool is_wide;  // whether the tile to its right is updated too, and is the next
  bool is_rehearsal;
  int first;  // tile column that it has yet to subtract

  DEVICE TileWork(const TileParams& params, const Assignment& given, bool may_be_wide)
      : place(given.place),
        is_wide(may_be_wide && given.tiles() > 1),
        is_rehearsal(given.work & Assignment::kRehearsal),
        first(is_rehearsal ? place.column : params.panel.first) {}

  // Whether another of this launch's tasks reads the tile.
  DEVICE bool is_read(const TileParams& params) const {
    return !is_rehearsal &&
           place.column + 1 < (place.is_diagonal() ? params.tiles() : params.panel.end);
  }

  // The tile to a diagonal one's left is handed off, and so does not go through the ring.
  DEVICE bool has_left_tile() const { return place.is_diagonal() && place.column > first; }
  DEVICE int end() const { return place.column - has_left_tile(); }

  template <class Precision>
  DEVICE int k_blocks() const {
    return (end() - first) * (kSteps / PackedStep<Precision>::kInBlock);
  }

  DEVICE void move_right() { is_wide = false, first = place.column++; }
};

}  // namespace potrf
