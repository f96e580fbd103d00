// All that tells one build of the tile kernel from another.
#pragma once

#include "arch/bulk.cuh"
#include "factor/tiled/params.cuh"

namespace potrf {

// The points that a task passes, whose times only timeline.cuh takes.
enum Moment { kAssigned, kLoaded, kUpdated, kFirstStep, kSolved, kStored, kMoments };

enum Feature : int {
  kWideTasks = 1,        // a task may make two tiles of a row, and read that row once for both
  kResidualGuards = 2,   // at `high`, for the leaderboard; see guards/residual.cuh
  kPackedLInOutput = 4,  // at `highest`; see tiled/packed_l.cuh
};

template <class TensorPrecision, int kFeatures>
struct TileTraits {
  using Precision = TensorPrecision;
  using GemmFormat = TensorPrecision;  // of the operand that a panel leaves for later panels
  static constexpr int kAttempt = kIsHigh<Precision> ? kHigh : kHighest;
  static constexpr int kTiles = kFeatures & kWideTasks ? 2 : 1;  // the most that a task makes
  static constexpr bool kIsRanked = kFeatures & kResidualGuards;
  static constexpr bool kGuardsResidual = kIsRanked && kIsHigh<Precision>;
  // Whether it can guard against underflow and near singularity, which only the library minds.
  static constexpr bool kIsStrict = !kIsRanked && !kIsHigh<Precision>;
  static constexpr bool kPacksInOutput = kFeatures & kPackedLInOutput;
  // Whether some k-blocks come by cp.async, whose end counts as a second producer's arrival.
  static constexpr bool kCopiesByLanes = kPacksInOutput || !kHasBulkCopies;
  static constexpr bool kTakesPanels = kTiles == 1 && !kPacksInOutput;
  // Whether it can make the condition estimate, for which wide tasks lack the registers.
  static constexpr bool kEstimates = kIsStrict && kTiles == 1;
  // Whether the same launch can make the later attempts too.
  static constexpr bool kRetries = kTiles == 1;

  // Where warps can trade registers, 504 are shared by two consumers and one of the other warps.
  static constexpr int kConsumerRegisters = kIsHigh<Precision> || kTiles == 1 ? 216 : 232;
  static constexpr int kProducerRegisters = 504 - 2 * kConsumerRegisters;
  // The segments that a receiver has in flight.
  static constexpr int kPollDepth = kIsHigh<Precision> ? 9 : kTiles == 1 ? 8 : 4;

  DEVICE static Matrix matrices(const TileParams& params) { return matrices_of<kIsRanked>(params); }
  DEVICE static void mark(const TileParams&, TilePlace, Moment) {}
};

}  // namespace potrf
