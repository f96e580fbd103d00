// The tasks of a triangular solve, X T^T = B: each row of B is a right-hand side.
//
// Layout. T is cut into square tiles, and the right-hand sides into blocks. A task finds one tile's
// width of the solutions for one right-hand-side block. A *chain* is all of that block's tasks,
// which go from the first columns if T is lower triangular, and from the last if it is upper. X may
// be B itself.
//
// Waiting. A block runs one task, which waits only for those before it in its chain. Its ticket
// has the chain as its item, and the position as its step; see schedule/tickets.cuh.
#pragma once

#include "core/substitute.cuh"
#include "schedule/tickets.cuh"
#include "solve/batch.cuh"

namespace potrf {

// A narrower tile serves only a T that it covers.
constexpr int kMaxSteps = 32 / sizeof(Real);

// What is known of X beforehand, if T is upper, which spares some of X's tiles. For the last two, X
// takes B's place.
enum Known : int {
  kNothing,
  kInverse,    // B is the identity. X's upper tiles are zero, and are left unwritten
  kUpperPart,  // the batch has X's upper tiles in B's stead. They are left unwritten
  kSymmetry,   // X's lower tiles are copied from its upper ones
};

struct SolveParams {
  Batch batch;        // T without its diagonal, B and X
  uint32_t* control;  // sentinels, if a chain has several blocks: the tickets, then the hand-offs
  Tickets chains;
  int unit_diagonal;
  int known;    // for TRSM, as is
  float scale;  // B's factor
  int returns;  // for TRSV: whether a lower T's solve is followed by one with its transpose
};

DEVICE int tiles_along(const SolveParams& params, int width) {
  return (params.batch.first.a.rows + width - 1) / width;
}

DEVICE bool is_upper(const SolveParams& params) { return params.batch.first.a.band.lowest > 0; }

template <int kSteps, bool kUpper>
struct SolveTask {
  static constexpr int kWidth = kSteps * kRegTile;
  static constexpr bool kHasChains = kSteps >= kMaxSteps;

  View t, b, x;
  ThreadCoord coord;
  int tiles;  // along T's side
  uint32_t matrix, chain;
  int position;   // in the chain
  int top, left;  // its first right-hand side, and its first column

  DEVICE static int tiles_of(const SolveParams& params) {
    return kHasChains ? tiles_along(params, kWidth) : 1;
  }

  DEVICE SolveTask(const SolveParams& params, int bundle, Ticket ticket)
      : coord(ThreadCoord::own()),
        tiles(tiles_of(params)),
        chain(ticket.item),
        position(ticket.step) {
    const uint32_t bundles = (params.batch.first.c.rows + bundle - 1) / bundle;
    matrix = chain / bundles, top = chain % bundles * bundle, left = left_at(position);
    // An inverse's last rows have the longest chain, which should start first.
    if (kUpper && params.known == kInverse) top = (bundles - 1) * bundle - top;
    const Views views = params.batch[matrix];
    t = views.a, b = views.b, x = views.c;
  }

  // Makes it a task of the second solve, which is in place.
  DEVICE void turn_back() { t = t.transposed(), b = x; }

  // For a launch with one block for each task.
  DEVICE SolveTask(const SolveParams& params, int bundle, uint32_t& drawn)
      : SolveTask(params, bundle, params.chains.draw(params.control, tiles_of(params), drawn)) {}

  // A choice between references would put both in local memory.
  DEVICE View b_or_x(bool takes_b) const {
    View chosen = x;
    if (takes_b) chosen.data = b.data, chosen.down = b.down, chosen.across = b.across;
    return chosen;
  }

  DEVICE int left_at(int place) const { return in_order<kUpper>(place, tiles) * kWidth; }

  // T's diagonal in this task's columns, continued by ones. It may be read after a barrier. Returns
  // this thread's entry, or zero if T has none for it.
  DEVICE Real put_diagonal(Divisor<Real> (&diagonal)[kWidth], bool is_unit) const {
    if (threadIdx.x >= kWidth) return 0;
    const int i = left + threadIdx.x;
    const Real entry = is_unit || i >= t.rows ? 1 : t.at(i, i);
    diagonal[threadIdx.x] = Divisor<Real>::of(entry);
    return i < t.rows ? entry : 0;
  }

  // This warp's warp tile of the tile of T that has this task's rows and these columns.
  DEVICE FetchedRun<kSteps> fetch_of_t(int first_column) const {
    return WarpTileView(t, left + coord.warp_tile_top(), first_column, coord.lane)
        .fetch_run<kSteps>();
  }
};

}  // namespace potrf
