// One task of the tile kernel: one tile of one matrix, from A to L.
//
// Waiting. The task for tile (i, j) takes tiles (i, k) and (j, k), k < j, from the history as their
// rows' flags rise. Below the diagonal it then solves against tile (j, j), which comes by mail. In
// an eager job, diagonal tile (j, j) gets tile (j, j - 1) by mail as well. So the chain from one
// diagonal tile to the next runs through mail alone, 16 columns at a time.
//
// A task never stops early. After a fault it carries on with junk, so nobody waits in vain.
#pragma once

#include "diagonal.cuh"
#include "history.cuh"
#include "residual.cuh"
#include "workspace.cuh"

struct TileShared {
  union {
    Stage stages[kStages];
    struct {
      SlotTable table;
      DiagonalScratch scratch;
    } steps;
  };
  Scales scales;
  float row_sums[kWarps];
  uint32_t agreed[2][2];
};
static_assert(sizeof(TileShared) <= 99 * 1024, "must fit every card from sm_80 on");

// Hands the whole block a word that one or two of its threads work out, and acts as a barrier.
struct Broadcaster {
  uint32_t (*words)[2];
  int turn = 0;

  // The lesser of work_out(0) and work_out(1), which run side by side.
  template <class Function>
  DEVICE uint32_t least(Function work_out) {
    turn ^= 1;
    if (threadIdx.x < 2) words[turn][threadIdx.x] = work_out(threadIdx.x);
    __syncthreads();
    return min(words[turn][0], words[turn][1]);
  }

  template <class Function>
  DEVICE uint32_t operator()(Function work_out) {
    return least([&](int which) { return which ? ~0u : uint32_t(work_out()); });
  }
};

DEVICE uint32_t await_flag(const uint32_t* flag, uint32_t least) {
  uint32_t seen;
  do seen = load_acquire(flag);
  while (seen < least);
  return seen;
}

// A barrier, after which `flag`, if any, publishes all that the block has stored. The last thread
// fences, as it is needed last.
DEVICE void raise_flag(uint32_t* flag, uint32_t value) {
  __syncthreads();
  if (flag && threadIdx.x == kThreads - 1) store_release(flag, value);
}

template <class Level>
struct Task {
  static constexpr int kParts = Level::kParts;

  const Job& job;
  TileShared& shared;
  Broadcaster& broadcast;
  int rung;
  int matrix;
  int row, column;  // in tiles
  TileView view;

  DEVICE Workspace workspace() const { return {job}; }
  DEVICE RowFlags& flags(int tile_row) const { return workspace().flags(matrix)[tile_row]; }
  DEVICE History<Level> history() const { return {job.history, matrix, workspace().tiles()}; }

  DEVICE bool guards_residual() const { return kIsFast<Level> && job.guards_residual; }

  DEVICE void report_fault(int order) const {
    record_fault(workspace().faults(rung) + matrix, order);
    atomicOr(&workspace().tally(rung).verdicts, kFaulted);
    __threadfence();
  }

  // The fast level's faults are not shown to anyone, so a doubt needs no order of its own.
  DEVICE void report_doubt(bool doubt) const {
    if (__any_sync(kAllLanes, doubt) && view.lane.index == 0) report_fault(job.n);
  }

  DEVICE void await_mailbox(const uint32_t* open) const {
    broadcast([&] { return await_flag(open, stamp(rung) + 1); });
  }

  // Loads and scales the tile, and subtracts the columns left of the panel. Meanwhile an eager
  // sender opens its mailbox. Returns the diagonal entry that this thread read.
  template <class Outgoing>
  DEVICE float begin(Strip& strip, const Outgoing& mail, uint32_t* open) const {
    const bool opens = job.eager && mail.run;
    const float diagonal = view.load_diagonal();
    view.load(strip, shared.steps.table);
    if (opens) mail.blank();
    view.fill_scales<Level>(shared.scales, diagonal);
    raise_flag(opens ? open : nullptr, stamp(rung) + 1);
    view.apply_scales(strip, shared.scales);
    if (job.update) subtract_panel_update(strip);
    return diagonal;
  }

  // The update is a row-major matrix with the shape of the panel, padded to whole tiles.
  DEVICE void subtract_panel_update(Strip& strip) const {
    const int corner = job.first_column * kTile;
    const int64_t height = workspace().tiles() * kTile - corner;
    const int width = job.end_column * kTile - corner;
    const float* from =
        job.update + (matrix * height + view.row() - corner) * width + view.column() - corner;
#pragma unroll
    for (int b = 0; b < kWarps; ++b) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const float4 v = load_once_if(true, from + h * width + b * kBlock);
        float* x = strip[b].at[h];
        x[0] -= v.x, x[1] -= v.y, x[2] -= v.z, x[3] -= v.w;
      }
    }
  }

  // Subtracts the panel's tile columns before `end`, as many at a time as are ready.
  template <bool kDiagonal>
  DEVICE void subtract_history(Strip& strip, int end) const {
    for (int done = job.first_column; done < end;) {
      const uint32_t ready = broadcast.least([&](int which) {
        return await_flag(&flags(which ? row : column).columns, stamp(rung) + done + 1);
      });
      const int next = min(int(ready - stamp(rung)), end);
      subtract_columns<Level, kDiagonal>(strip, history(), view, done, next, shared.stages);
      done = next;
    }
  }

  DEVICE void subtract_left_tile(Strip& strip) const {
    const Mail<Level, false> mail(workspace().square(matrix, column - 1), view);
    SlotTable& table = shared.steps.table;
    mail.prefetch(0, table);
#pragma unroll 1
    for (int step = 0; step < kWarps; ++step) {
      mail.receive(step, table);
      const Subtrahend<kParts> own(table[step][view.warp].template read<kParts>(view.lane));
      for_blocks<0>(view.warp + 1, [&](int b) {
        strip[b] = subtract_product(strip[b], own, table[step][b].template read<kParts>(view.lane));
      });
    }
  }

  DEVICE void run_on_diagonal() const {
    const bool is_last = column + 1 == workspace().tiles();
    const bool follows = job.eager && column > job.first_column;
    const Mail<Level, true> mail(is_last ? nullptr : workspace().triangle(matrix, column), view);
    Strip strip;
    const NormSample sample(view, guards_residual());
    const float diagonal = begin(strip, mail, &flags(row).triangle_open);
    const float corner = view.input[0];
    if (guards_residual()) shared.row_sums[view.warp] = warp_sum(sample.lane_sum(), view.lane);

    if (follows) await_mailbox(&flags(row).square_open);
    subtract_history<true>(strip, column - follows);
    __syncthreads();
    if (follows) subtract_left_tile(strip);
    const int order = factor_diagonal(strip, view, shared.scales, diagonal_shift(rung, job.n),
                                      shared.steps.table, shared.steps.scratch, mail);
    if (!job.eager) raise_flag(&flags(row).triangle_open, stamp(rung) + 1);

    if (order && view.lane.index == 0) report_fault(order);
    if (!guards_residual()) return;
    auto& [table, scratch] = shared.steps;
    // The first of these shuffles, so every lane must reach it.
    report_doubt(has_large_shares(view, shared.scales, table) ||
                 is_uneven(view, diagonal, corner) ||
                 lost_too_much(view, shared.scales, scratch.columns[view.warp], shared.row_sums));
  }

  DEVICE void run_below_diagonal() const {
    const bool leads = job.eager && row == column + 1 && row < job.end_column;
    const Mail<Level, false> outgoing(leads ? workspace().square(matrix, column) : nullptr, view);
    Strip strip;
    begin(strip, outgoing, &flags(row).square_open);
    // The mirror tile is cleared while the task would otherwise wait.
    const bool is_urgent = job.eager && column == job.first_column;
    if (!is_urgent) view.fill(view.left, view.top, 0, 0.0f);

    if (job.eager) await_mailbox(&flags(column).triangle_open);
    subtract_history<false>(strip, column);
    if (job.eager)
      __syncthreads();
    else
      await_mailbox(&flags(column).triangle_open);

    const Mail<Level, true> incoming(workspace().triangle(matrix, column), view);
    SlotTable& table = shared.steps.table;
    incoming.prefetch(0, table);
    // The fast level's steps are short enough to unroll. Its results then wait in registers, and
    // the tasks that need the history do not wait for the output as well.
    const bool has_readers = !leads || row + 1 < workspace().tiles();
    StripWriter writer(view, shared.scales, shared.steps.scratch.spares[view.warp]);
    Strip results;
    SplitFragment<kParts> earlier{};
#pragma unroll(kIsFast<Level> ? kWarps : 1)
    for (int step = 0; step < kWarps; ++step) {
      const RightSolver<Level> solver(strip[0]);
      const Rounder<Level> round(shared.scales, step, view.lane);
      if (job.eager || step == 0) incoming.receive(step, table);
      const Block x = solver.solve(table[step][step], view.lane);
      const SplitFragment<kParts> solved = round(x);
      outgoing.send(step, solved);
      if (step + 1 < kWarps) eliminate_step(strip, solved, step, kWarps, table, view.lane);
      if (step % 2 && has_readers) history().store(view, step, earlier, solved);
      earlier = solved;
      if constexpr (kIsFast<Level>)
        results[step] = x;
      else
        writer.append(&x);
    }
    raise_flag(&flags(row).columns, stamp(rung) + column + 1);
    if constexpr (kIsFast<Level>) {
      if (job.eager) __syncthreads();  // or the flag would queue behind these stores
      writer.append<kWarps>(results);
      if (job.coarse_history)
        store_coarse(job.coarse_history, matrix, workspace().tiles(), view, results);
      if (guards_residual()) report_doubt(has_large_shares(view, shared.scales, results));
    }
    if (is_urgent) view.fill(view.left, view.top, 0, 0.0f);
  }
};
