// The task for a tile under the diagonal: GEMM, then TRSM. See task.cuh for what it waits for.
//
// A *wide* task makes two tiles side by side, and so reads its own row's history once for both. It
// updates them together, parks the right one in shared memory, finishes the left one, and goes on
// as the right one's task.
#pragma once

#include "factor/tiled/task.cuh"
#include "factor/tiled/underflow.cuh"

namespace potrf {

// A precision whose GEMMs cannot read the history itself overloads this.
template <class Precision>
DEVICE void copy_for_gemms(Precision, const Workspace&, int64_t, const TileView&, const Strip&) {}

// Returns once every warp's slot of this step is in the table. The first steps have had time to
// arrive, and come together. So do later ones where tasks may be wide, and the chain matters less.
template <bool kMayBeWide, class Precision>
DEVICE void receive(Inbox<Precision, true>& inbox, int step, SlotTable& table) {
  constexpr int kFirst = Inbox<Precision, true>::kMaxSteps, kLater = kMayBeWide ? kFirst : 1;
  if (!kPollsData) return cp_async_wait<0>(), __syncthreads();
  const auto starts_delivery = [](int at) { return at >= kFirst && at % kLater == 0; };
  if (step == 0 || starts_delivery(step))
    inbox.take(table, step, step ? kLater : kFirst), __syncthreads();
  if (step + kLater < kSteps && starts_delivery(step + kLater)) inbox.ask(step + kLater, kLater);
}

// Solves the strip against the column's diagonal tile. The output can wait, so only the mail and
// the history are stored here, and the row's flags raised.
template <class Precision, bool kMayBeWide>
DEVICE void solve_strip(Task<Precision, kMayBeWide>& task, Strip& strip,
                        const Mail<Precision, false>& outgoing) {
  constexpr int kParts = Precision::kParts;
  const TileView& view = task.view;
  if (!task.kAsksEarly) task.find_outlets(outgoing.is_read);
  const uint32_t count = stamp(task.attempt) + task.column + 1;
  SlotTable& table = task.shared.steps.table;
  const auto eliminate = [&](const SplitFragment<kParts>& solved, int step, int b) {
    const auto below = table[step][b].template read<kParts>(view.lane);
    strip[b] = subtract_product(strip[b], NegatedA<kParts>(solved), below);
  };
  // A step needs only its own register tile, so the others take the last step while it solves.
  SplitFragment<kParts> earlier{};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const RightSolver<Precision> solver(strip[step]);
    if (kPollsData || step == 0) receive<kMayBeWide>(task.inbox, step, table);
    if (step == 0) task.pass(kMailed);
    if (step == kComingStep && task.kMayBeFresh)
      red_relaxed_max_if(task.is_fresh(task.column) && view.thread == kThreads - 1,
                         &task.own_flags->coming, count);
    strip[step] = solver.solve(table[step][step], view.lane);
#pragma unroll
    for (int b = 1; b < kSteps; ++b)
      if (step > 0 && b > step) eliminate(earlier, step - 1, b);
    const SplitFragment<kParts> solved = split<kParts>(strip[step]);
    if (step + 1 < kSteps) eliminate(solved, step, step + 1);
    outgoing.send(step, solved);
    if (step % 2) task.writer.store(step, earlier, solved);
    earlier = solved;
  }
  task.pass(kSolved);
  if (kIsPaired) task.renew_view();
  __syncthreads();
  raise_flag(&task.own_flags->columns, count);
}

// Rounds a solved strip as `high` has rounded it for the history. Returns false if the attempt is
// called off, which then shows in place of the allowance.
template <class Precision, bool kMayBeWide>
DEVICE bool round_and_guard(const Task<Precision, kMayBeWide>& task, Strip& solved) {
  if (!task.guards_residual()) {
#pragma unroll
    for (RegTile& x : solved) x = rounded(x);
    return true;
  }
  const uint32_t* const word = &task.flags(task.column).allowance;
  uint32_t allowance = ld_relaxed(word);
  const Errors errors = round_strip(solved, task.view, task.shared.scales);
  while (!allowance) allowance = ld_relaxed(word);
  if (__any_sync(kAllLanes, allowance == stamp(kHigh) + kCalledOff)) return false;
  task.faults().template report_doubts<Precision>(errors.doubts(__uint_as_float(allowance)),
                                                  task.view.lane);
  return true;
}

// What a wide task keeps in the slabs.
struct WideMemory {
  SlotTable table, parked;
  Scales right_scales;
};

// Loads a wide task's right tile, subtracts the columns left of both, and parks that one.
template <class Precision, bool kMayBeWide>
DEVICE void update_both(Task<Precision, kMayBeWide>& task, Strip (&strips)[2]) {
  static_assert(!kMayBeWide || sizeof(WideMemory) <= sizeof(BeforeScales));
  WideMemory& memory = reinterpret_cast<WideMemory&>(task.shared.slabs);
  const TileView &view = task.view, right = view.to_the_right();
  const float diagonal = right.load_diagonal();
  right.load(strips[1], memory.table);
  if (task.clears_mirror) right.clear_mirror();
  task.fill_scales(right, memory.right_scales, diagonal);
  __syncthreads();
  right.apply_scales(strips[1], memory.right_scales);
  if (kPollsData) task.await_mailbox();
  task.subtract_history(strips, 0, task.column, view.left, right.left);
  __syncthreads();
#pragma unroll
  for (int b = 0; b < kSteps; ++b) memory.parked[b][view.warp].write_tile(strips[1][b], view.lane);
}

// Makes a wide task, whose left tile is done, its right tile's task.
template <class Precision, bool kMayBeWide>
DEVICE void move_right(Task<Precision, kMayBeWide>& task, Strip& strip) {
  const SlotTable& parked = reinterpret_cast<WideMemory&>(task.shared.slabs).parked;
#pragma unroll
  for (int b = 0; b < kSteps; ++b) strip[b] = parked[b][task.view.warp].read_tile(task.view.lane);
  ++task.column, task.view = task.view.to_the_right();
  task.seen = {}, task.has_right_tile = task.has_asked = false;
  task.pass(kDrawn);
}

// Takes a strip that has had all its updates to L. Returns false if the attempt is called off.
template <class Precision, bool kMayBeWide>
DEVICE bool finish_strip(Task<Precision, kMayBeWide>& task, Strip& strip,
                         const Mail<Precision, false>& outgoing) {
  const TileParams& params = task.params;
  task.pass(kUpdated);
  if (!task.has_asked) task.await_mailbox();
  if (task.is_called_off()) return false;
  if (!task.has_asked) task.ask_for_mail();

  solve_strip(task, strip, outgoing);
  // The flag must not queue behind the stores. Where there are guards, they give it time enough.
  if (kPollsData && !task.guards_residual()) __syncthreads();
  if constexpr (kIsHigh<Precision>)
    if (!round_and_guard(task, strip)) return false;
  StripWriter(task.view, task.shared.scales).store(strip, task.shared.steps.table);
  copy_for_gemms(Precision{}, params.workspace, task.matrix, task.view, strip);
  if constexpr (!kIsHigh<Precision>)
    if (const uint32_t doubts = underflow_guard(task).under_diagonal(strip))
      task.faults().template report_doubts<Precision>(doubts, task.view.lane);
  return true;
}

template <class Precision, bool kMayBeWide>
DEVICE void run_under_diagonal(Task<Precision, kMayBeWide>& task) {
  const TileParams& params = task.params;
  const TileView& view = task.view;
  const int last = task.column + task.is_wide();
  const bool leads = kPollsData && task.row == last + 1 && task.row < end_column(params);
  const Mail<Precision, false> outgoing(
      leads ? params.workspace.square(task.matrix, last) : nullptr, view);
  Strip strips[2];
  Strip& strip = strips[0];
  task.begin(strip, outgoing);
  task.open(outgoing, &task.flags(task.row).square_open);
  task.prepare(strip);
  // The mirror tile is cleared while the task would otherwise wait.
  const bool is_urgent = kPollsData && last == first_column(params);
  if (task.clears_mirror && !is_urgent && !task.is_called_off()) view.clear_mirror();
  if constexpr (kMayBeWide)
    if (task.is_wide() && !task.is_called_off()) update_both(task, strips);

#pragma unroll 1
  for (const int done = task.is_wide() ? task.column : first_column(params);;
       move_right(task, strip)) {
    if (task.kFindsAddressesEarly) task.find_inbox(), task.find_outlets(leads && !task.is_wide());
    if (kPollsData) task.await_mailbox();
    task.subtract_history(&strip, done, task.column, view.left);
    if (!finish_strip(task, strip,
                      task.is_wide() ? Mail<Precision, false>(nullptr, view) : outgoing))
      return outgoing.cancel();
    if (task.clears_mirror && is_urgent) view.clear_mirror();
    task.pass(kStored);
    if (!task.is_wide()) return;
    __syncwarp();
  }
}

}  // namespace potrf
