// Receivers: warps that bring another block's result to shared memory while it is being written.
//
// Layout. The result is a run of segments for each of its steps. Receivers take pieces of those
// runs in turn, so that several trips to L2 overlap. Each step has an mbarrier, which counts two
// warps, and for which the consumers wait.
//
// Waiting. The sender fills its result's place with sentinels and raises `open`, long before it has
// anything to send. A receiver then polls the segments themselves; see schedule/sentinel.cuh. Once
// the progress flag vouches for the whole result, it copies what is left instead.
#pragma once

#include "pipeline/copies.cuh"
#include "schedule/progress.cuh"
#include "schedule/sentinel.cuh"

namespace potrf {

constexpr int kReceivers = 3;

struct HandOffPlan {
  Segments from;  // either in one run, or each in a run of its own
  const uint32_t *open, *progress;
  uint32_t opened, complete;  // what those flags must reach
  // Step s has count - s * shrink segments. In global memory it starts where the last has ended,
  // and in shared memory `gap` segments later.
  int count, shrink, gap;
};

// The i-th piece of a hand-off, whose steps have kPieces each: one, or two of up to 8 segments.
template <int kPieces>
struct Piece {
  int step, start, length;
  char* to;

  DEVICE Piece(const HandOffPlan& plan, int i, char* area) : step(i / kPieces) {
    const int before = i % kPieces * 8, rest = plan.count - step * plan.shrink - before;
    start = step * plan.count - plan.shrink * (step * (step - 1) >> 1) + before;
    length = kPieces == 1 ? rest : min(rest, 8);
    to = area + (start + step * plan.gap) * kSegmentBytes;
  }

  DEVICE void announce(Mbarrier* arrived) const {
#pragma unroll
    for (int i = 0; i < 2; i += kPieces) mbarrier_arrive(arrived[step]);
  }
};

// The receivers share the work. Their segments are either in one run, or each in a run of its own.
DEVICE void fill_with_sentinels(Segments to, int count, int receiver, Lane lane) {
  const int pitch = to.at(1) - to.first;
  char* place = to.first + receiver * pitch + 16 * lane.index;
#pragma unroll 4
  for (int i = receiver; i < count; i += kReceivers, place += kReceivers * pitch)
    st_relaxed_if(true, place, uint4{kSentinel, kSentinel, kSentinel, kSentinel});
}

// Polls a receiver's pieces from the i-th on, kDepth segments at a time. If it polls long enough to
// see the progress flag rise, it returns the piece that it has not ended.
template <int kPieces, int kDepth, int kSteps>
DEVICE int poll_pieces(const HandOffPlan& plan, int pitch, int i, char* area,
                       Mbarrier (&arrived)[kSteps], Lane lane) {
  constexpr int kTriesPerFlag = 8;
  uint4 words[kDepth] = {};
#pragma unroll 1
  for (; i < kSteps * kPieces; i += kReceivers) {
    const Piece<kPieces> piece(plan, i, area);
    uint4* to = reinterpret_cast<uint4*>(piece.to) + lane.index;
    const char* from = plan.from.first + (piece.start * pitch + 16 * lane.index);
#pragma unroll 1
    for (int left = piece.length; left > 0; left -= kDepth) {
#pragma unroll 1
      for (int tries = 1;; ++tries) {
#pragma unroll
        for (int s = 0; s < kDepth; ++s) ld_relaxed_if(s < left, words[s], from + s * pitch);
        if (!any_sentinel(words)) break;
        if (tries % kTriesPerFlag == 0 && await_all(plan.progress, 1, 0, lane) >= plan.complete)
          return i;
      }
#pragma unroll
      for (int s = 0; s < kDepth; ++s)
        if (s < left) to[32 * s] = words[s];
      to += 32 * kDepth, from += kDepth * pitch;
    }
    piece.announce(arrived);
  }
  return i;
}

// One receiver's share of the steps. It calls await_room() before it writes to `area`. If the work
// is aborted, that is left with junk.
template <int kPieces, int kDepth, int kSteps, class AwaitRoom>
DEVICE void receive(const HandOffPlan& plan, char* area, Mbarrier (&arrived)[kSteps], int receiver,
                    Lane lane, AwaitRoom await_room) {
  uint32_t progress = kAborted;
  if (plan.count > 0)
    progress = await_either(plan.progress, plan.complete, plan.open, plan.opened, lane);
  await_room();
  int i = receiver;
  if (progress < plan.complete) {
    // Segments that lie apart take registers for their addresses.
    i = plan.from.run_log2 > 0
            ? poll_pieces<kPieces, kDepth>(plan, kSegmentBytes, i, area, arrived, lane)
            : poll_pieces<kPieces, kDepth / 2>(plan, plan.from.pitch, i, area, arrived, lane);
    if (i >= kSteps * kPieces) return;
    progress = await_all(plan.progress, 1, plan.complete, lane);
    fence_proxy_async();
  }
  fence_proxy_async_global();
#pragma unroll 1
  for (; i < kSteps * kPieces; i += kReceivers) {
    const Piece<kPieces> piece(plan, i, area);
    if (piece.length > 0 && !(progress & kAborted))
      plan.from.copy(piece.to, piece.start, piece.length, arrived[piece.step], lane);
    if (!plan.from.goes_in_bulk()) cp_async_commit(), cp_async_wait<0>();
    piece.announce(arrived);
  }
}

}  // namespace potrf
