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
#include "factor/tiled/blanks.cuh"
#include "factor/tiled/io.cuh"
#include "factor/tiled/options.cuh"

namespace potrf {

constexpr int kMailBarrier = 3;

// A diagonal tile sends its lower triangle; the tile under it sends all of itself.
constexpr int kTriangleSlots = kSteps * (kSteps + 1) / 2;
constexpr int kSquareSlots = kSteps * kStrips;

// One warp's run of slots. A triangle's run ends with a packed pivot slot, which has two parts.
template <class Precision, bool kTriangle>
struct MailRun {
  uint4* first;  // this lane's first word
  int warp;
  Lane lane;

  MailRun() = default;

  DEVICE MailRun(Slot* mailbox, const TileView& view) : warp(view.warp), lane(view.lane) {
    first = &mailbox[kTriangle ? warp * (warp + 1) / 2 : warp * kSteps].part[0][lane.index];
    if (kPollsData) first = pinned(first);
  }

  DEVICE bool has(int step, int part) const {
    return part < Precision::kParts ? !kTriangle || step <= warp : kTriangle && step == warp;
  }

  DEVICE uint4* word(int step, int part) const { return first + (2 * step + part) * 32; }
};

// The sender's end.
template <class Precision, bool kTriangle>
struct Mail : MailRun<Precision, kTriangle> {
  bool is_read;
  uint32_t* flag = nullptr;  // if set, is to become `raised` when the mail is complete
  uint32_t raised = 0;

  // `mailbox` is null if nobody will read it.
  DEVICE Mail(Slot* mailbox, const TileView& view)
      : MailRun<Precision, kTriangle>(mailbox, view), is_read(mailbox) {}

  DEVICE void blank() const {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      if (kTriangle || i % 2 < Precision::kParts)
        st_relaxed_if(is_read && this->has(i / 2, i % 2), this->word(0, i), blanks());
  }

  // Raises the flag once every warp has sent its pivot slot. The first has time to wait for that.
  DEVICE void announce() const {
    if (!flag || this->warp > 0) return;
    bar_sync<kMailBarrier>(kWarps);
    red_release_max_if(this->lane.index == 0, flag, raised);
  }

  // Sends zeros, for any receiver that is already polling.
  DEVICE void cancel() const {
#pragma unroll 1
    for (int i = 0; i < 2 * kSteps; ++i)
      st_relaxed_if(is_read && this->has(i / 2, i % 2), this->word(0, i), uint4{});
  }

  template <int kParts>
  DEVICE void send(int step, const SplitFragment<kParts>& fragment) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p) st_relaxed_if(is_read, this->word(step, p), fragment.part[p]);
  }

  DEVICE void send_pivot(SplitFragment<2> words) const {
    if (!kIsHigh<Precision>) words = {without_blanks(words.part[0]), without_blanks(words.part[1])};
    send<2>(this->warp, words);
    if (flag && this->warp > 0) bar_arrive<kMailBarrier>(kWarps);
  }
};

// A receiver's end. One that polls takes a *delivery* of up to kMaxSteps at a time, through
// registers. Asking for any but the next would only make its wait longer.
template <class Precision, bool kTriangle>
struct Inbox : MailRun<Precision, kTriangle> {
  static constexpr int kMaxSteps = 2, kParts = kTriangle ? 2 : Precision::kParts;

  uint4 words[kMaxSteps * kParts] = {};

  using MailRun<Precision, kTriangle>::MailRun;

  DEVICE uint4& place(SlotTable& table, int step, int part) const {
    return table[step][this->warp].part[part][this->lane.index];
  }

  // Starts copying a whole run that is known to be there.
  DEVICE void copy_to(SlotTable& table) const {
    const auto copy = [&](int step, int part) {
      cp_async_16_if(this->has(step, part), &place(table, step, part), this->word(step, part));
    };
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int part = 0; part < Precision::kParts; ++part) copy(step, part);
    if (kParts > Precision::kParts) copy(this->warp, 1);
    cp_async_commit();
  }

  // Starts loading a delivery, written or not.
  DEVICE void ask(int step, int count = 1) {
#pragma unroll
    for (int i = 0; i < count * kParts; ++i)
      ld_relaxed_if(this->has(step + i / kParts, i % kParts), words[i],
                    this->word(step + i / kParts, i % kParts));
  }

  // Returns once the delivery that it has asked for is in the table.
  DEVICE void take(SlotTable& table, int step, int count = 1) {
    while (any_blank(words, count * kParts)) ask(step, count);
#pragma unroll
    for (int i = 0; i < count * kParts; ++i)
      if (this->has(step + i / kParts, i % kParts))
        place(table, step + i / kParts, i % kParts) = words[i];
  }
};

}  // namespace potrf
