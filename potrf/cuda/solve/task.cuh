// The tasks of a triangular solve, X T^T = B: each row of B is a right-hand side.
//
// Layout. T is cut into square tiles, and the right-hand sides into bundles. A task finds one
// tile's width of one bundle's solutions. A chain is all the tasks of one bundle, which go from the
// first columns if T is lower triangular, and from the last if it is upper. X may be B itself.
//
// Waiting. A block runs one task, which waits only for those before it in its chain. It draws a
// ticket to learn which. Tickets go group by group of chains, and then position by position, so a
// launch cannot deadlock however few blocks are resident.
#pragma once

#include "arch/sync.cuh"
#include "core/gemm.cuh"
#include "core/substitute.cuh"
#include "solve/batch.cuh"

namespace potrf {

// A narrower tile serves only a T that it covers.
constexpr int kMaxSteps = 8;
constexpr int kTicketWords = 4;

// What is known of X beforehand, which spares some of its tiles. For the last two T is upper, and X
// takes B's place.
enum Known : int {
  kNothing,
  kInverse,    // B is the identity and T is lower. X's lower tiles are left unwritten
  kUpperPart,  // the batch has X's upper tiles in B's stead. They are left unwritten
  kSymmetry,   // X's lower tiles are copied from its upper ones
};

struct SolveParams {
  Batch batch;        // T without its diagonal, B and X
  uint32_t* control;  // zeros, if T has several tiles: the tickets, then the chains' hand-overs
  uint32_t chains, group;
  int unit_diagonal;
  int known;    // for TRSM, as is
  float scale;  // B's factor
};

template <int kSteps, bool kUpper>
struct SolveTask {
  static constexpr int kWidth = kSteps * kRegTile;
  static constexpr bool kHasChains = kSteps == kMaxSteps;

  View t, b, x;
  Seat seat;
  int tiles;  // along T's side
  uint32_t matrix, chain;
  int position;   // in the chain
  int top, left;  // its first right-hand side, and its first column

  DEVICE SolveTask(const SolveParams& params, int bundle, uint32_t& drawn) : seat(Seat::own()) {
    tiles = kHasChains ? (params.batch.first.a.rows + kWidth - 1) / kWidth : 1;
    chain = blockIdx.x, position = 0;
    if (tiles > 1) {
      if (threadIdx.x == 0) drawn = atomicAdd(params.control, 1u);
      __syncthreads();
      const uint32_t ticket = __shfl_sync(kAllLanes, drawn, 0);
      const uint32_t first = ticket / tiles / params.group * params.group;
      const uint32_t size = min(params.group, params.chains - first), rest = ticket - first * tiles;
      chain = first + rest % size, position = rest / size;
    }
    const uint32_t bundles = (params.batch.first.c.rows + bundle - 1) / bundle;
    matrix = chain / bundles, top = chain % bundles * bundle, left = left_at(position);
    const Views views = params.batch[matrix];
    t = views.a, b = views.b, x = views.c;
  }

  // A choice between references would put both in local memory.
  DEVICE View b_or_x(bool takes_b) const {
    View chosen = x;
    if (takes_b) chosen.data = b.data, chosen.down = b.down, chosen.across = b.across;
    return chosen;
  }

  DEVICE int left_at(int place) const { return in_order<kUpper>(place, tiles) * kWidth; }

  // T's diagonal in this task's columns, continued by ones. It may be read after a barrier. Returns
  // this thread's entry, or zero if T has none for it.
  DEVICE float put_diagonal(Divisor (&diagonal)[kWidth], bool is_unit) const {
    if (threadIdx.x >= kWidth) return 0.0f;
    const int i = left + threadIdx.x;
    const float entry = is_unit || i >= t.rows ? 1.0f : t.at(i, i);
    diagonal[threadIdx.x] = Divisor::of(entry);
    return i < t.rows ? entry : 0.0f;
  }

  // This warp's strip of the tile of T that has this task's rows and these columns.
  DEVICE FetchedRun<kSteps> fetch_of_t(int first_column) const {
    return ViewStrip(t, left + seat.strip_top(), first_column, seat.lane).fetch_run<kSteps>();
  }
};

}  // namespace potrf
