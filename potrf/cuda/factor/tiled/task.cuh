// One task of the tile kernel: one tile of one matrix, from A to L.
//
// Waiting. The task for tile (i, j) takes tiles (i, k) and (j, k), k < j, from the history as their
// rows' flags rise. Below the diagonal it then solves against tile (j, j), which comes by mail.
// Where tasks poll data, diagonal tile (j, j) gets tile (j, j - 1) by mail as well. So the chain
// from one diagonal tile to the next runs through mail alone, 16 columns at a time.
//
// A task that is called off before its steps cancels its mail and ends. Any other carries on with
// junk, as all do after a fault at `highest`. So nobody waits in vain.
#pragma once

#include "factor/probe.cuh"
#include "factor/tiled/diagonal.cuh"
#include "factor/tiled/faults.cuh"
#include "factor/tiled/history.cuh"
#include "factor/tiled/params.cuh"
#include "factor/tiled/signals.cuh"

namespace potrf {

struct StepMemory {
  SlotTable table;
  DiagonalScratch scratch;
};

struct TileShared {
  union {
    Stage stages[kStages];
    StepMemory steps;
  };
  Scales scales;
  Norms norms;
  Broadcaster::Words agreed[2];
};

// What a task waits for: a count of tile columns in the history, and one mailbox. Both are stamped.
struct Progress {
  uint32_t columns, mailbox;
};

// A precision whose GEMMs cannot read the history itself overloads this.
template <class Precision>
DEVICE void copy_for_gemms(Precision, const Workspace&, int64_t, const TileView&, const Strip&) {}

// The points that a task passes, whose times only timeline.cuh takes.
enum Moment { kDrawn, kLoaded, kLastColumnSeen, kUpdated, kMailed, kSolved, kStored, kMoments };

DEVICE void note_moment(const TileParams&, int matrix, int row, int column, Moment);
#ifndef POTRF_TIMELINE
DEVICE void note_moment(const TileParams&, int, int, int, Moment) {}
#endif

template <class Precision>
struct Task {
  static constexpr int kParts = Precision::kParts;

  const TileParams& params;
  TileShared& shared;
  Broadcaster& broadcast;
  int attempt;
  int matrix;
  int row, column;  // in tiles
  TileView view;
  Progress seen{};
  bool has_asked = false;  // for its mail

  DEVICE RowFlags& flags(int tile_row) const { return params.workspace.flags(matrix, tile_row); }
  DEVICE History<Precision> history() const {
    return {params.workspace.history, matrix, params.workspace.tiles, view};
  }

  DEVICE void pass(Moment moment) const { note_moment(params, matrix, row, column, moment); }

  DEVICE bool guards_residual() const {
    return kIsHigh<Precision> && params.attempts.guards_residual;
  }

  DEVICE Faults faults() const { return {params.workspace, attempt, matrix}; }

  // The vote shows the compiler that all lanes agree.
  DEVICE bool is_called_off() const {
    return kIsHigh<Precision> && __any_sync(kAllLanes, seen.mailbox & kCalledOff);
  }

  // Polls until progress reaches `minimum`. A trip to L2 is slow, so each one reads all three
  // flags.
  DEVICE const Broadcaster::Words& poll(Progress minimum) const {
    return broadcast.post<3>([&](int which) {
      RowFlags& of = flags(which == 0 ? row : column);
      const uint32_t* mailbox = row == column ? &of.square_open : &of.triangle_open;
      return await_flag(which < 2 ? &of.columns : mailbox,
                        which < 2 ? minimum.columns : minimum.mailbox);
    });
  }

  DEVICE void note(const Broadcaster::Words& polled) {
    seen = {min(polled[0], polled[1]), polled[2]};
    if (kIsHigh<Precision>) seen.mailbox |= (polled[0] | polled[1]) & kCalledOff;
  }

  // Acts as a barrier, and polls only if it must.
  DEVICE void await(Progress minimum) {
    if (seen.columns >= minimum.columns && seen.mailbox >= minimum.mailbox) return __syncthreads();
    const auto& polled = poll(minimum);
    __syncthreads();
    note(polled);
  }

  DEVICE void await_mailbox() { await({0, stamp(attempt) + 1}); }

  // Loads and scales the tile, and subtracts the columns left of the panel. Meanwhile a sender
  // whose data is polled opens its mailbox.
  template <class Outgoing>
  DEVICE void begin(Strip& strip, const Outgoing& mail, uint32_t* open) {
    pass(kDrawn);
    const bool opens = params.schedule.polls_data && mail.run;
    const float shift = params.attempts.margins.shift;
    const float diagonal = jittered(view.load_diagonal(), shift);
    view.load(strip, shared.steps.table);
    if (opens) mail.blank();
    const auto& polled = poll({});
    view.fill_scales<Precision>(shared.scales, diagonal, params.attempts.seed);
    raise_flag(opens ? open : nullptr, stamp(attempt) + 1);
    note(polled);
    if (kJitters && row == column) view.jitter(strip, shift);
    view.apply_scales(strip, shared.scales);
    if (params.panel.first > 0) subtract_panel_update(strip);
    pass(kLoaded);
  }

  // The update is a row-major matrix with the shape of the panel, padded to whole tiles.
  DEVICE void subtract_panel_update(Strip& strip) const {
    const int corner = params.panel.first * kTile;
    const int64_t height = params.workspace.tiles * kTile - corner;
    const int width = params.panel.end * kTile - corner;
    const float* from = params.workspace.update + (matrix * height + view.row() - corner) * width +
                        view.column() - corner;
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float4 v = ld_cs_if(true, from + h * width + b * kRegTile);
        float* x = strip[b].at[h];
        x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
      }
    }
  }

  DEVICE Mail<Precision, true> incoming() const {
    return {params.workspace.triangle(matrix, column), view};
  }

  // The table lies in the stages that are free during the last slab.
  DEVICE void ask_for_mail() {
    static_assert(sizeof(SlotTable) <= (kStages - 1) * sizeof(Stage));
    incoming().prefetch(0, shared.steps.table);
    has_asked = true;
  }

  // Subtracts the panel's tile columns before `end`, as many at a time as are ready.
  template <bool kDiagonal>
  DEVICE void subtract_history(Strip& strip, int end) {
    pass(kLastColumnSeen);
    if (end <= params.panel.first) return;
    const HistoryRows own(history(), view.top, view.thread);
    const HistoryRows others = kDiagonal ? own : HistoryRows(history(), view.left, view.thread);
    for (int done = params.panel.first; done < end;) {
      await({stamp(attempt) + done + 1, 0});
      if (is_called_off()) return;
      pass(kLastColumnSeen);
      const int next = min(int(seen.columns - stamp(attempt)), end);
      subtract_columns<Precision, kDiagonal>(
          strip, own, others, view, done, next, shared.stages, [&] {
            if (!kDiagonal && next == end && seen.mailbox > stamp(attempt)) ask_for_mail();
          });
      done = next;
    }
  }

  DEVICE void subtract_left_tile(Strip& strip) const {
    const Mail<Precision, false> mail(params.workspace.square(matrix, column - 1), view);
    SlotTable& table = shared.steps.table;
    mail.prefetch(0, table);
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      mail.receive(step, table);
      const NegatedA<kParts> own(table[step][view.warp].template read<kParts>(view.lane));
      for_reg_tiles<0, kSteps>(view.warp + 1, [&](int b) {
        strip[b] = subtract_product(strip[b], own, table[step][b].template read<kParts>(view.lane));
      });
    }
  }

  DEVICE void run_on_diagonal() {
    const bool is_last = column + 1 == params.workspace.tiles;
    const bool follows = params.schedule.polls_data && column > params.panel.first;
    Mail<Precision, true> mail(is_last ? nullptr : params.workspace.triangle(matrix, column), view);
    if (!params.schedule.polls_data && !is_last)
      mail.flag = &flags(row).triangle_open, mail.raised = stamp(attempt) + 1;
    Strip strip;
    const NormSample sample(view, guards_residual());
    begin(strip, mail, &flags(row).triangle_open);
    const float norm = guards_residual() ? shared.norms.note_input(sample, view) : kMaxFloat;

    const DiagonalWarp<Precision> own(strip, view, shared.scales, shared.steps.table,
                                      shared.steps.scratch, mail, norm);
    if (follows) await_mailbox();
    subtract_history<true>(strip, column - follows);
    if (is_called_off()) return mail.cancel();
    __syncthreads();
    pass(kUpdated);
    if (follows) subtract_left_tile(strip);
    pass(kMailed);
    const float min_pivot = params.attempts.margins.min_pivot;
    Findings found = own.factor(strip, min_pivot);
    pass(kSolved);
    if (!kIsHigh<Precision> && column + view.warp == 0 && min_pivot > 0.0f &&
        view.n <= kMaxProbedOrder && starts_exact(found.corner, view.lane))
      found.doubts |= kExactStart;
    if (guards_residual()) {
      const float allowance = shared.norms.judge(found, view, shared.scales, shared.steps.table);
      if (view.thread == 32) st_relaxed(&flags(column).allowance, __float_as_uint(allowance));
    }
    faults().template report_doubts<Precision>(found.doubts, view.lane);
    pass(kStored);
  }

  // Rounds a solved strip as `high` has rounded it for the history.
  DEVICE void round_and_guard(Strip& solved) const {
    if (!guards_residual()) {
#pragma unroll
      for (RegTile& x : solved) x = rounded(x);
      return;
    }
    uint32_t allowance = ld_relaxed(&flags(column).allowance);
    const Errors errors = round_strip(solved, view, shared.scales);
    while (!allowance) allowance = ld_relaxed(&flags(column).allowance);
    faults().template report_doubts<Precision>(errors.doubts(__uint_as_float(allowance)),
                                               view.lane);
  }

  // Solves the strip against the column's diagonal tile. The output can wait, so only the mail and
  // the history are stored here.
  DEVICE void solve(Strip& strip, const Mail<Precision, false>& outgoing, bool has_readers) const {
    const Mail<Precision, true> incoming = this->incoming();
    SlotTable& table = shared.steps.table;
    const auto eliminate = [&](const SplitFragment<kParts>& solved, int step, int b) {
      const auto below = table[step][b].template read<kParts>(view.lane);
      strip[b] = subtract_product(strip[b], NegatedA<kParts>(solved), below);
    };
    // A step needs only its own register tile, so the others take the last step while it solves.
    SplitFragment<kParts> earlier{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const RightSolver<Precision> solver(strip[step]);
      if (params.schedule.polls_data || step == 0) incoming.receive(step, table);
      if (step == 0) pass(kMailed);
      strip[step] = solver.solve(table[step][step], view.lane);
#pragma unroll
      for (int b = 1; b < kSteps; ++b)
        if (step > 0 && b > step) eliminate(earlier, step - 1, b);
      const SplitFragment<kParts> solved = split<kParts>(strip[step]);
      if (step + 1 < kSteps) eliminate(solved, step, step + 1);
      outgoing.send(step, solved);
      if (step % 2 && has_readers) history().store(view, step, earlier, solved);
      earlier = solved;
    }
  }

  DEVICE void run_below_diagonal() {
    const bool leads = params.schedule.polls_data && row == column + 1 && row < params.panel.end;
    const Mail<Precision, false> outgoing(leads ? params.workspace.square(matrix, column) : nullptr,
                                          view);
    Strip strip;
    begin(strip, outgoing, &flags(row).square_open);
    // The mirror tile is cleared while the task would otherwise wait.
    const bool is_urgent = params.schedule.polls_data && column == params.panel.first;
    if (!is_urgent && !is_called_off()) view.clear_mirror();

    if (params.schedule.polls_data) await_mailbox();
    subtract_history<false>(strip, column);
    pass(kUpdated);
    if (!has_asked) await_mailbox();
    if (is_called_off()) return outgoing.cancel();
    if (!has_asked) ask_for_mail();

    solve(strip, outgoing, !leads || row + 1 < params.workspace.tiles);
    pass(kSolved);
    raise_flag(&flags(row).columns, stamp(attempt) + column + 1);
    if (params.schedule.polls_data) __syncthreads();  // or the flag would queue behind these stores
    if constexpr (kIsHigh<Precision>) round_and_guard(strip);
    StripWriter(view, shared.scales).store(strip, shared.steps.table);
    copy_for_gemms(Precision{}, params.workspace, matrix, view, strip);
    if (is_urgent) view.clear_mirror();
    pass(kStored);
  }
};

}  // namespace potrf
