// Mail: finished register tiles on their way to the tasks that are next in the pivots' chain.
//
// Layout. A mailbox is an array of slots in global memory. The warp that holds strip w of the
// sending tile writes one run of them, a slot per 16-column step, and warp w of each receiving
// task copies that run to its slot table.
//
// Waiting. A flag behind a fence costs two trips to L2 more than the data alone. So where
// tasks poll data, a sender first blanks its mailbox and raises a flag, long before it
// has anything to say, and receivers then poll the slots themselves until no word is blank.
// Otherwise a sender skips the blanking and raises the flag last.
#pragma once

#include "arch/sync.cuh"
#include "core/packed.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

constexpr uint32_t kBlank = 0xffffffffu;
constexpr int kMailBarrier = 3;

// A diagonal tile sends its lower triangle; the tile under it sends all of itself.
constexpr int kTriangleSlots = kSteps * (kSteps + 1) / 2;
constexpr int kSquareSlots = kSteps * kStrips;

DEVICE bool has_blank(uint4 v) { return max(max(v.x, v.y), max(v.z, v.w)) == kBlank; }

// Rounding to FP16 never gives a blank. In FP32 a blank is a NaN, and so is the word below it.
DEVICE uint4 without_blanks(uint4 v) {
  return {min(v.x, kBlank - 1), min(v.y, kBlank - 1), min(v.z, kBlank - 1), min(v.w, kBlank - 1)};
}

// One warp's run of slots. A triangle's run ends with a packed pivot slot, which has two parts.
template <class Precision, bool kTriangle>
struct Mail {
  Slot* run;  // null if nobody will read it
  int warp;
  Lane lane;
  int count;
  uint32_t* flag = nullptr;  // if set, is to become `raised` when the mail is complete
  uint32_t raised = 0;

  DEVICE Mail(Slot* mailbox, const TileView& view)
      : run(mailbox), warp(view.warp), lane(view.lane), count(kTriangle ? warp + 1 : kSteps) {
    if (run) run += kTriangle ? warp * (warp + 1) / 2 : warp * kSteps;
  }

  DEVICE bool has_two_parts(int step) const {
    return Precision::kParts == 2 || (kTriangle && step == count - 1);
  }

  DEVICE uint4* word(int step, int part) const { return &run[step].part[part][lane.index]; }

  DEVICE void blank() const {
    for (int step = 0; step < count; ++step) {
      st_relaxed(word(step, 0), {kBlank, kBlank, kBlank, kBlank});
      if (has_two_parts(step)) st_relaxed(word(step, 1), {kBlank, kBlank, kBlank, kBlank});
    }
  }

  // Raises the flag once every warp has sent its pivot slot. The first has time to wait for that.
  DEVICE void announce() const {
    if (!flag || warp > 0) return;
    bar_sync<kMailBarrier>(kWarps);
    red_release_max_if(lane.index == 0, flag, raised);
  }

  // Sends zeros, for any receiver that is already polling.
  DEVICE void cancel() const {
#pragma unroll 1
    for (int i = 0; run && i < 2 * count; ++i) st_relaxed(word(i / 2, i % 2), uint4{});
  }

  template <int kParts>
  DEVICE void send(int step, const SplitFragment<kParts>& fragment) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      if (run) st_relaxed(word(step, p), fragment.part[p]);
  }

  DEVICE void send_pivot(const SplitFragment<2>& words) const {
    send<2>(warp, {without_blanks(words.part[0]), without_blanks(words.part[1])});
    if (flag && warp > 0) bar_arrive<kMailBarrier>(kWarps);
  }

  // Starts copying the slots from `first` on, written or not.
  DEVICE void prefetch(int first, SlotTable& table) const {
    const auto copy = [&](bool wanted, int step, int part) {
      cp_async_16_if(wanted, &table[step][warp].part[part][lane.index], word(step, part));
    };
#pragma unroll
    for (int step = first; step < kSteps; ++step)
#pragma unroll
      for (int part = 0; part < Precision::kParts; ++part) copy(step < count, step, part);
    if (kIsHigh<Precision> && kTriangle) copy(first < count, warp, 1);
    cp_async_commit();
  }

  // Returns once every warp's slot of this step is in the table. Needs a prefetch first.
  DEVICE void receive(int step, SlotTable& table) const {
    cp_async_wait<0>();
    if (step < count) {
      const int last = has_two_parts(step);
      uint4& head = table[step][warp].part[0][lane.index];
      uint4& tail = table[step][warp].part[last][lane.index];
      const uint32_t next = table[min(step + 1, kSteps - 1)][warp].part[0][lane.index].x;
      // No branch comes between the loads and the votes, so they overlap.
      const bool is_late = __any_sync(kAllLanes, has_blank(head) | has_blank(tail));
      const bool next_is_late = __any_sync(kAllLanes, (step + 1 < count) & (next == kBlank));
      if (is_late) {
        uint4 new_head, new_tail;
        do {
          new_tail = new_head = ld_relaxed(word(step, 0));
          if (last) new_tail = ld_relaxed(word(step, 1));
        } while (__any_sync(kAllLanes, has_blank(new_head) || has_blank(new_tail)));
        head = new_head, tail = new_tail;
      }
      if (next_is_late) prefetch(step + 1, table);
    }
    __syncthreads();
  }
};

}  // namespace potrf
