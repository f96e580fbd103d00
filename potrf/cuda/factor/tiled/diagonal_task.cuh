// The task for a tile on the diagonal: SYRK, then POTRF. See task.cuh for what it waits for.
#pragma once

#include "factor/probe.cuh"
#include "factor/tiled/large_entries.cuh"
#include "factor/tiled/task.cuh"
#include "factor/tiled/underflow.cuh"

namespace potrf {

// In a large batch, finished matrices' history would crowd the others' out of L2. With more tiles
// than this, discarding it takes longer than it saves.
constexpr int kMaxDiscardedTiles = 5;

// One warp's part in taking the tile to the left from the mail, a step at a time. The first pivots
// wait for this, so the first warp leaves its last steps until it is ready to make them.
template <class Precision>
struct LeftTile {
  static constexpr int kParts = Precision::kParts, kFirstLate = 4;

  Inbox<Precision, false> inbox;
  SlotTable& table;

  // Returns this warp's own slot.
  DEVICE SplitFragment<kParts> receive(int step, bool waits = true) {
    inbox.take(table, step);
    SplitFragment<kParts> own;
#pragma unroll
    for (int p = 0; p < kParts; ++p) own.part[p] = inbox.words[p];
    if (step + 1 < kSteps) inbox.ask(step + 1);
    waits ? barrier_sync<kMailBarrier>(kWarps) : bar_arrive<kMailBarrier>(kWarps);
    return own;
  }

  DEVICE void subtract(Strip& strip) {
    inbox.ask(0);
#pragma unroll 1
    for (int step = 0; step < (inbox.warp ? kSteps : kFirstLate); ++step) {
      const NegatedA<kParts> own(receive(step));
      for_reg_tiles<0, kSteps>(inbox.warp + 1, [&](int b) {
        strip[b] =
            subtract_product(strip[b], own, table[step][b].template read<kParts>(inbox.lane));
      });
    }
  }

  DEVICE void subtract_late(RegTile& corner) {
#pragma unroll
    for (int step = kFirstLate; step < kSteps; ++step) {
      const SplitFragment<kParts> own = receive(step, step + 1 < kSteps);
      corner = subtract_product(corner, NegatedA<kParts>(own), own);
    }
  }
};

template <class Precision, bool kMayBeWide>
DEVICE void run_on_diagonal(Task<Precision, kMayBeWide>& task) {
  const TileParams& params = task.params;
  const TileView& view = task.view;
  TileShared& shared = task.shared;
  const int matrix = task.matrix, column = task.column;
  RowFlags& flags = task.flags(column);
  const bool is_last = column + 1 == params.workspace.tiles;
  const bool follows = kPollsData && column > first_column(params);
  Mail<Precision, true> mail(is_last ? nullptr : params.workspace.triangle(matrix, column), view);
  if (!kPollsData && !is_last)
    mail.flag = &flags.triangle_open, mail.raised = stamp(task.attempt) + 1;
  Strip strip;
  const NormSample sample(view, task.guards_residual());
  task.begin(strip, mail);
  const float norm = task.guards_residual() ? shared.norms.note_input(sample, view) : kMaxFloat;
  // The first tile has no time to spare for this.
  if (task.guards_residual() && column > 0 && has_large_entry(strip, view, shared.norms))
    return task.faults().template report_doubts<Precision>(kLargeEntry, view.lane);
  task.open(mail, &flags.triangle_open);
  task.prepare(strip);
  if (kIsPaired) task.renew_view();

  SlotTable& table = shared.steps.table;
  const DiagonalWarp<Precision> own(strip, view, shared.scales, table, shared.steps.scratch, mail,
                                    norm);
  if (follows) task.await_mailbox();
  task.subtract_history(&strip, first_column(params), column - follows);
  if (task.is_called_off()) return mail.cancel();
  __syncthreads();
  task.pass(kUpdated);
  LeftTile<Precision> left{{params.workspace.square(matrix, column - 1), view}, table};
  // The vote keeps the compiler from joining this test to those of the other warps' paths.
  const bool is_late = __any_sync(kAllLanes, follows && view.thread < 32);
  if (follows) left.subtract(strip);
  task.pass(kMailed);
  const float min_pivot = params.attempts.margins.min_pivot;
  Findings found = own.factor(strip, min_pivot, [&](RegTile& corner) {
    if (kPollsData && is_late) left.subtract_late(corner);
  });
  task.pass(kSolved);
  // The last task has waited, at first hand or not, until every other has done its reading.
  if (!kPollsData && !kOutputHoldsHistory && is_last && column < kMaxDiscardedTiles) {
    task.history().discard(params.workspace.tiles, view.thread);
    params.workspace.discard_mailboxes(matrix, view.thread);
    __syncwarp();
  }
  if (!kIsHigh<Precision> && column + view.warp == 0 && min_pivot > 0.0f &&
      view.n <= kMaxProbedOrder && starts_exact(found.corner, view.lane))
    found.doubts |= kExactStart;
  if constexpr (!kIsHigh<Precision>)
    found.doubts |= underflow_guard(task).on_diagonal(found.corner);
  if (task.guards_residual()) {
    const float allowance = shared.norms.judge(found, view, shared.scales, table);
    if (view.thread == 32) atomicCAS(&flags.allowance, 0u, __float_as_uint(allowance));
  }
  task.faults().template report_doubts<Precision>(found.doubts, view.lane);
  task.pass(kStored);
}

}  // namespace potrf
