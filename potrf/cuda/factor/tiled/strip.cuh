// Tiles of 128 x 128 numbers, spread over a block.
//
// Layout. A tile is cut into strips of 16 rows, and warp w holds strip w. A strip is a row of
// register tiles, one for each step of 16 columns.
#pragma once

#include "core/product.cuh"

namespace potrf {

constexpr int kTile = 128;
constexpr int kSteps = kTile / kRegTile;
constexpr int kStrips = kTile / kRegTile;

constexpr int kWarps = kStrips;
constexpr int kThreads = 32 * kWarps;

constexpr int kLineBytes = 128;  // of L2

using Strip = RegTile[kSteps];

// The finished register tiles of a tile in shared memory, by 16-column step and then by strip.
using SlotTable = Slot[kSteps][kStrips];

// The same memory as 128-wide rows of FP32 numbers: those of one strip.
DEVICE float* staging_rows(SlotTable& table, int strip) {
  return reinterpret_cast<float*>(table) + strip * kRegTile * kTile;
}

// Takes a step's solved register tile out of those to its right, up to `end`, and shifts them left.
// The step's own is thus always strip[0], and one short loop serves all steps.
template <int kParts>
DEVICE void eliminate_step(Strip& strip, const SplitFragment<kParts>& solved, int step, int end,
                           const SlotTable& table, Lane lane) {
  const NegatedA<kParts> left(solved);
  const Slot* below = reinterpret_cast<const Slot*>(table) + step * (kStrips + 1);
  for_reg_tiles<1, kSteps>(end - step, [&](int b) {
    strip[b - 1] = subtract_product(strip[b], left, below[b].template read<kParts>(lane));
  });
}

}  // namespace potrf
