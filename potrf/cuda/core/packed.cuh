// Solves against a pivot fragment, as it is or *packed*: with what each of many solves would work
// out from it done once.
//
// Layout. At `high` a packed fragment is the pivot fragment's inverse, split for the tensor cores.
//
// At `highest` it is the companion, split in the same way, if that is fit for use. Any other shared
// fragment stays as it is. The first word tells which: a zero, or a pivot. Four lanes whose patches
// lie above the companion's diagonal carry the inverse of S in their high parts:
//
//     lane  0   1   2   3*       * lane 4 q + 3 has entries 4 q to 4 q + 3, in FP32
//           4   5   6   7*
//           8   9  10  11*
//          12  13  14  15*
//          ...
#pragma once

#include "core/pivot.cuh"
#include "core/trsm.cuh"

namespace potrf {

DEVICE bool carries_scales(Lane lane) { return lane.index % 4 == 3 && lane.index < 16; }

// A lane's part of what a solve at `highest` works out from the pivots.
struct PivotInverse {
  Lane lane;
  SharedFragment& shared_fragment;
  SplitFragment<2> words;  // the companion
  float4 scales;           // the inverse of S, in this lane's columns
  bool is_unfit;

  DEVICE explicit PivotInverse(const PivotTile<Highest>& pivots)
      : lane(pivots.lane),
        shared_fragment(pivots.shared_fragment),
        words(split<2>(pivots.companion.read_tile(lane))),
        scales(scales_of(lane.index % 4)),
        is_unfit(pivots.companion.part[0][0].x) {}

  // Entries 4 q to 4 q + 3 of the inverse of S.
  DEVICE float4 scales_of(int q) const {
    const auto scale = [&](int i) {
      return rsqrt_refined((shared_fragment.row(4 * q) + 4 * q +
                            (shared_fragment.row(i) - shared_fragment.row(0)))[i]);
    };
    return {scale(0), scale(1), scale(2), scale(3)};
  }

  // The whole packed fragment, in shared memory. It needs no more roots than a solve does.
  DEVICE void pack_into(SharedFragment& to) const {
    if (is_unfit) return to.write(shared_fragment.read<2>(lane), lane);
    if (!carries_scales(lane)) to.part[0][lane.index] = words.part[0];
    to.part[1][lane.index] = words.part[1];
    if (lane.index < 4) reinterpret_cast<float4&>(to.part[0][lane.column() + 3]) = scales;
  }
};

// Solves X L^T = tile. Building one does the work that needs no pivots.
template <class Precision>
struct RightSolver {
  SplitA tile;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b) {}

  // One warp may build it for another, and pass it through shared memory.
  struct Stored {
    SharedFragment tile;
  };

  DEVICE RightSolver(const Stored& from, Lane lane) : tile(from.tile, lane) {}
  DEVICE void store(Stored& to, Lane lane) const { tile.store(to.tile, lane); }

  DEVICE RegTile solve(SharedFragment& packed, Lane lane) const {
    return tile.times<Precision>(packed.read<2>(lane));
  }
};

template <>
struct RightSolver<Highest> {
  RegTile tile;
  SplitA moved;

  DEVICE explicit RightSolver(const RegTile& b) : tile(b), moved(b * (1 / kMoved)) {}

  struct Stored {
    SharedFragment tile, moved;
  };

  DEVICE RightSolver(const Stored& from, Lane lane)
      : tile(from.tile.read_tile(lane)), moved(from.moved, lane) {}

  DEVICE void store(Stored& to, Lane lane) const {
    to.tile.write_tile(tile, lane), moved.store(to.moved, lane);
  }

  // The inverse's diagonal of ones stays out of the product, and so stays exact.
  DEVICE RegTile times(const SplitFragment<2>& inverse, float4 scales) const {
    RegTile x = tile + moved.times<Highest>(inverse);
#pragma unroll
    for (float* row : x.at)
      row[0] *= scales.x, row[1] *= scales.y, row[2] *= scales.z, row[3] *= scales.w;
    return x;
  }

  template <bool kRolled = false>
  DEVICE RegTile solve(const PivotInverse& inverse) const {
    const RegTile x = times(inverse.words, inverse.scales);
    return inverse.is_unfit ? substitute_right<kRolled>(tile, inverse.shared_fragment, inverse.lane)
                            : x;
  }

  // Substitution goes on through a product with zero, so that no branch comes between the product
  // and the caller's next work, which can then overlap.
  template <bool kRolled = false>
  DEVICE RegTile solve(SharedFragment& packed, Lane lane) const {
    RightSolver rest = *this;
    SplitFragment<2> inverse = packed.read<2>(carries_scales(lane) ? Lane{1} : lane);
    float4 scales = reinterpret_cast<float4&>(packed.part[0][lane.column() + 3]);
    if (packed.part[0][0].x) {
      rest.tile = substitute_right<kRolled>(tile, packed, lane);
      rest.moved = SplitA(RegTile{}), inverse = {}, scales = {1.0f, 1.0f, 1.0f, 1.0f};
    }
    return rest.times(inverse, scales);
  }
};

}  // namespace potrf
