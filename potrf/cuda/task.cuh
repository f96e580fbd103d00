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
  uint32_t agreed[2];
};
static_assert(sizeof(TileShared) <= 99 * 1024, "must fit every card from sm_80 on");

// Hands the whole block a word that its first thread works out, and acts as a barrier.
struct Broadcaster {
  uint32_t* words;
  int turn = 0;

  template <class Function>
  DEVICE uint32_t operator()(Function work_out) {
    turn ^= 1;
    if (threadIdx.x == 0) words[turn] = work_out();
    __syncthreads();
    return words[turn];
  }
};

DEVICE uint32_t await_flag(const uint32_t* flag, uint32_t least) {
  uint32_t seen;
  do seen = load_acquire(flag);
  while (seen < least);
  return seen;
}

// A barrier, after which `flag`, if any, publishes all that the block has stored. The last thread fences, as it is needed last.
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

  DEVICE void await_mailbox(const uint32_t* open) const {
    broadcast([&] { return await_flag(open, stamp(rung) + 1); });
  }

  // Loads and scales the tile, and subtracts the columns left of the panel. Meanwhile an eager
  // sender opens its mailbox. Returns the diagonal entry that this thread read.
  template <class Outgoing>
  DEVICE float begin(Strip& strip, const Outgoing& mail, uint32_t* open) const {
    const bool opens = job.eager && mail.run;
    const float diagonal = view.load_diagonal();
    view.load(strip);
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
      Block update;
#pragma unroll
      for (int h = 0; h < 2; ++h)
        unpack(update.at[h],
               load_once(reinterpret_cast<const float4*>(from + h * width + b * kBlock)));
      strip[b] = strip[b] - update;
    }
  }

  // Subtracts the panel's tile columns before `end`, as many at a time as are ready.
  template <bool kDiagonal>
  DEVICE void subtract_history(Strip& strip, int end) const {
    for (int done = job.first_column; done < end;) {
      const uint32_t ready = broadcast([&] {
        const uint32_t least = stamp(rung) + done + 1;
        const uint32_t theirs = await_flag(&flags(column).columns, least);
        return kDiagonal ? theirs : min(theirs, await_flag(&flags(row).columns, least));
      });
      const int next = min(int(ready - stamp(rung)), end);
      subtract_columns<Level, kDiagonal>(strip, history(), view, done, next, shared.stages);
      done = next;
    }
  }

  DEVICE void subtract_left_tile(Strip& strip) const {
    const Mail<Level, false> mail(workspace().square(matrix, column - 1), view.warp);
    SlotTable& table = shared.steps.table;
    mail.prefetch(0, table);
#pragma unroll 1
    for (int step = 0; step < kWarps; ++step) {
      mail.receive(step, table);
      const auto own = table[step][view.warp].template read<kParts>();
      for_blocks<0>(view.warp + 1, [&](int b) {
        strip[b] = subtract_product(strip[b], own, table[step][b].template read<kParts>());
      });
    }
  }

  DEVICE void run_on_diagonal() const {
    const bool is_last = column + 1 == workspace().tiles();
    const bool follows = job.eager && column > job.first_column;
    const Mail<Level, true> mail(is_last ? nullptr : workspace().triangle(matrix, column),
                                 view.warp);
    Strip strip;
    const float diagonal = begin(strip, mail, &flags(row).triangle_open);
    bool uneven = false;
    if (kIsFast<Level> && job.wants_even_diagonal && view.scaled_index() < job.n)
      uneven = diagonal > 2.0f * view.input[0] || 2.0f * diagonal < view.input[0];

    if (follows) await_mailbox(&flags(row).square_open);
    subtract_history<true>(strip, column - follows);
    __syncthreads();
    if (follows) subtract_left_tile(strip);
    const int order = factor_diagonal(strip, view, shared.scales, diagonal_shift(rung, job.n),
                                      shared.steps.table, shared.steps.scratch, mail);

    if (order || uneven) {
      record_fault(workspace().faults(rung) + matrix, order ? order : job.n);
      atomicMax(&workspace().tally(rung).faulted, 1u);
      __threadfence();
    }
    raise_flag(job.eager ? nullptr : &flags(row).triangle_open, stamp(rung) + 1);
    if (threadIdx.x == 32) atomicAdd(&workspace().tally(rung).verdicts, 1u);
  }

  DEVICE void run_below_diagonal() const {
    const bool leads = job.eager && row == column + 1 && row < job.end_column;
    const Mail<Level, false> outgoing(leads ? workspace().square(matrix, column) : nullptr,
                                      view.warp);
    Strip strip;
    begin(strip, outgoing, &flags(row).square_open);
    view.fill(view.left, view.top, 0, 0.0f);

    if (job.eager) await_mailbox(&flags(column).triangle_open);
    subtract_history<false>(strip, column);
    if (job.eager)
      __syncthreads();
    else
      await_mailbox(&flags(column).triangle_open);

    const Mail<Level, true> incoming(workspace().triangle(matrix, column), view.warp);
    SlotTable& table = shared.steps.table;
    incoming.prefetch(0, table);
    StripWriter writer(view, shared.scales);
#pragma unroll 1
    for (int step = 0; step < kWarps; ++step) {
      const RightSolver<Level> solver(strip[0]);
      incoming.receive(step, table);
      const Block x = solver.solve(table[step][step]);
      const SplitFragment<kParts> solved = split<kParts>(x);
      outgoing.send(step, solved);
      history().store(view, step, solved);
      if (kIsFast<Level> && job.coarse_history)
        store_coarse(job.coarse_history, matrix, workspace().tiles(), view, step, x);
      eliminate_step(strip, solved, step, kWarps, table);
      writer.append(x);
    }
    raise_flag(&flags(row).columns, stamp(rung) + column + 1);
  }
};
