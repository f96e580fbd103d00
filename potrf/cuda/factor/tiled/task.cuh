// A task of the tile kernel takes one tile of one matrix from A to L. This is what the tasks on the
// diagonal and those under it have in common.
//
// Waiting. The task for tile (i, j) takes tiles (i, k) and (j, k), k < j, from the history as their
// rows' flags rise. Below the diagonal it then solves against tile (j, j), which comes by mail.
// Where tasks poll data, diagonal tile (j, j) gets tile (j, j - 1) by mail as well. So the chain
// from one diagonal tile to the next runs through mail alone, 16 columns at a time. Along a row it
// may run through fresh tiles; see fresh.cuh.
//
// A task that is called off before its steps cancels its mail and ends. Any other carries on with
// junk, as all do after a fault at `highest`. So nobody waits in vain.
#pragma once

#include "factor/tiled/diagonal.cuh"
#include "factor/tiled/faults.cuh"
#include "factor/tiled/fresh.cuh"
#include "factor/tiled/tallies.cuh"

namespace potrf {

struct StepMemory {
  SlotTable table;
  DiagonalScratch scratch;
};

// The scales start in the last slab, which only a scaled tile under the diagonal fills. Without
// that overlap, a pair of blocks would leave L1 half the room.
struct BeforeScales {
  char gap[kStagedSlabs * sizeof(Slab) - sizeof(Scales::column)];
};
struct OverlappingScales : BeforeScales, Scales {};
static_assert(sizeof(StepMemory) <= sizeof(BeforeScales));

struct TileShared {
  union {
    Slab slabs[kStagedSlabs];
    StepMemory steps;
    OverlappingScales scales;
  };
  Norms norms;
  // At `highest`, those of the columns' scales: four to a word, by the parity of their tile column.
  uint32_t exponents[2][kTile / 4];
  Broadcaster::Words agreed[2];
};

// What a task waits for: a count of tile columns in the history, and one mailbox. Both are stamped.
struct Progress {
  uint32_t columns, mailbox;
};

// The points that a task passes, whose times only timeline.cuh takes.
enum Moment { kDrawn, kLoaded, kLastColumnSeen, kUpdated, kMailed, kSolved, kStored, kMoments };

DEVICE void note_moment(const TileParams&, int matrix, int row, int column, Moment);
#ifndef POTRF_TIMELINE
DEVICE void note_moment(const TileParams&, int, int, int, Moment) {}
#endif

template <class Precision, bool kMayBeWide = false>
struct Task {
  const TileParams& params;
  TileShared& shared;
  Broadcaster& broadcast;
  int attempt;
  int matrix;
  int row, column;  // in tiles
  TileView view;
  bool has_right_tile;  // still to make
  bool clears_mirror;   // or else leaves that to a block that has run out of tasks
  bool is_early;        // the attempt before may still be storing
  Progress seen{};
  bool has_asked = false;  // for its mail
  // What the steps under the diagonal read and write.
  Inbox<Precision, true> inbox;
  HistoryWriter<Precision> writer;
  RowFlags* own_flags;

  // For its mail, during the last product. A delivery needs registers to spare there.
  static constexpr bool kAsksEarly = !kPollsData || (kIsHigh<Precision> && !kIsPaired);
  // Those of its steps, before its waits and so off the chain. They too need spare registers.
  static constexpr bool kFindsAddressesEarly = kPollsData && kAsksEarly;
  static constexpr bool kMayBeFresh = kPollsData && kIsHigh<Precision> && !kMayBeWide && !kIsPaired;

  // Whether that column's tiles are. The last two columns have no task to their right.
  DEVICE bool is_fresh(int tile_column) const {
    return kMayBeFresh && tile_column >= params.schedule.first_fresh &&
           tile_column + 2 < end_column(params);
  }

  DEVICE bool is_wide() const { return kMayBeWide && has_right_tile; }

  // Frees the registers that would have kept it until now.
  DEVICE void renew_view() { view = TileView(params.operands, params.n, matrix, row, column); }

  DEVICE RowFlags& flags(int tile_row) const { return params.workspace.flags(matrix, tile_row); }
  DEVICE History<Precision> history() const {
    return {params.workspace.history, matrix, params.workspace.tiles, view};
  }

  DEVICE uint32_t* exponents(const TileView& of) const {
    return shared.exponents[of.left / kTile % 2];
  }

  DEVICE void fill_scales(const TileView& of, Scales& scales, float diagonal) const {
    of.fill_scales<Precision>(scales, diagonal, params.attempts.seed);
    if (kIsHigh<Precision> || kGuardsResidual) return;
    uint32_t word = exponent_of(row_scale<Highest>(diagonal, 0, 0)) << of.thread % 4 * 8;
    word |= __shfl_sync(kAllLanes, word, of.lane.index ^ 1);
    word |= __shfl_sync(kAllLanes, word, of.lane.index ^ 2);
    if (of.thread >= kTile && of.thread % 4 == 0) exponents(of)[of.thread % kTile / 4] = word;
  }

  DEVICE void pass(Moment moment) const { note_moment(params, matrix, row, column, moment); }

  DEVICE static bool guards_residual() { return kIsHigh<Precision> && kGuardsResidual; }

  DEVICE Faults faults() const { return {params.workspace, attempt, matrix}; }

  // The vote shows the compiler that all lanes agree.
  DEVICE bool is_called_off() const {
    return kIsHigh<Precision> && __any_sync(kAllLanes, seen.mailbox & kCalledOff);
  }

  // Polls until progress reaches `minimum`. A trip to L2 is slow, so each one reads all the flags:
  // the mailbox's, then those of the rows that the update reads.
  DEVICE const Broadcaster::Words& poll(Progress minimum) const {
    return broadcast.post<3 + kMayBeWide>([&](int which) {
      RowFlags& of = flags(which == 1 ? row : column + (is_wide() && which == 3));
      const uint32_t* mailbox = row == column ? &of.square_open : &of.triangle_open;
      return await_flag(which ? &of.columns : mailbox, which ? minimum.columns : minimum.mailbox);
    });
  }

  DEVICE void note(const Broadcaster::Words& polled) {
    const uint32_t last = polled[2 + kMayBeWide];
    seen = {min(polled[1], min(polled[2], last)), polled[0]};
    if (kIsHigh<Precision>) seen.mailbox |= (polled[1] | polled[2] | last) & kCalledOff;
  }

  // Acts as a barrier, and polls only if it must.
  DEVICE void await(Progress minimum) {
    if (seen.columns >= minimum.columns && seen.mailbox >= minimum.mailbox) return __syncthreads();
    const auto& polled = poll(minimum);
    __syncthreads();
    note(polled);
  }

  DEVICE void await_mailbox() { await({0, stamp(attempt) + 1}); }

  // Loads the tile and finds its scales. A sender whose data is polled blanks its mailbox too.
  template <class Outgoing>
  DEVICE void begin(Strip& strip, const Outgoing& mail) {
    pass(kDrawn);
    const float diagonal = jittered(view.load_diagonal(), params.attempts.margins.shift);
    view.load(strip, shared.steps.table);
    if (!kIsHigh<Precision> && is_early) broadcast([&] { return await_stores(params, kHigh); });
    if (kPollsData && mail.is_read) mail.blank();
    const auto& polled = poll({});
    fill_scales(view, shared.scales, diagonal);
    __syncthreads();
    note(polled);
  }

  // Lets the receivers poll that mailbox.
  template <class Outgoing>
  DEVICE void open(const Outgoing& mail, uint32_t* flag) const {
    raise_flag(kPollsData && mail.is_read ? flag : nullptr, stamp(attempt) + 1);
  }

  // Scales the tile, and subtracts the columns left of the panel.
  DEVICE void prepare(Strip& strip) const {
    if (kJitters && row == column) view.jitter(strip, params.attempts.margins.shift);
    view.apply_scales(strip, shared.scales);
    if (first_column(params) > 0) subtract_panel_update(strip);
    pass(kLoaded);
  }

  // The update is a row-major matrix with the shape of the panel, padded to whole tiles.
  DEVICE void subtract_panel_update(Strip& strip) const {
    const int corner = first_column(params) * kTile;
    const int64_t height = params.workspace.tiles * kTile - corner;
    const int width = end_column(params) * kTile - corner;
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

  DEVICE void find_inbox() { inbox = {params.workspace.triangle(matrix, column), view}; }

  // A tile in the last row that goes by mail has no reader in the history.
  DEVICE void find_outlets(bool sends_mail) {
    writer = {history(), view, !sends_mail || row + 1 < params.workspace.tiles};
    own_flags = pinned(&flags(row));
  }

  DEVICE void ask_for_mail() {
    if (!kFindsAddressesEarly) find_inbox();
    if (!kPollsData) find_outlets(false);
    kPollsData ? inbox.ask(0, inbox.kMaxSteps) : inbox.copy_to(shared.steps.table);
    has_asked = true;
  }

  // Subtracts tile columns [done, end), as many at a time as are ready. Under the diagonal, `lefts`
  // has the first column of each strip.
  template <class... Int>
  DEVICE void subtract_history(Strip* strips, int done, int end, Int... lefts) {
    constexpr bool kEndsInSteps = sizeof...(lefts) == 1;
    pass(kLastColumnSeen);
    if (!kEndsInSteps && end <= done) return;
    const HistoryRows rows[] = {{history(), view.top, view.thread},
                                {history(), lefts, view.thread}...};
    while (done < end - (kEndsInSteps && is_fresh(end - 1))) {
      await({stamp(attempt) + done + 1, 0});
      if (is_called_off()) return;
      pass(kLastColumnSeen);
      const int next = min(int(seen.columns - stamp(attempt)), end);
      subtract_columns<Precision>(strips, rows, view, done, next, shared.slabs, [&] {
        if (kEndsInSteps && kAsksEarly && next == end && seen.mailbox > stamp(attempt))
          ask_for_mail();
      });
      done = next;
    }
    if constexpr (kEndsInSteps && kMayBeFresh) {
      if (is_fresh(column)) blank_tile(history(), view);
      if (done < end && await_coming())
        subtract_fresh_column(*strips, rows, view, done, shared.slabs, [&] { ask_for_mail(); });
    }
  }

  // Of the last update's two tiles. Returns false if the attempt is called off.
  DEVICE bool await_coming() {
    const auto& polled = broadcast.post<2>([&](int which) {
      return await_flag(&flags(which ? row : column).coming, stamp(attempt) + column);
    });
    __syncthreads();
    seen.mailbox |= (polled[0] | polled[1]) & kCalledOff;
    pass(kLastColumnSeen);
    return !is_called_off();
  }
};

}  // namespace potrf
