// Packed L: the finished tiles in FP16, from which later tasks read.
//
// Layout. A tile under the diagonal is eight packed steps; see pipeline/fp16.cuh. The workspace has
// those of the launch's panel, column by column. Each diagonal tile but the last is a Triangle.
//
// A factor that nobody sees needs no zeros. If it is stored by columns, a row's packed tiles at
// `highest` can lie where its zeros would. Neighbours pool their places in powers of two, so that
// their segments make long runs. A last row that is not whole has only its live warp tiles.
#pragma once

#include "arch/global.cuh"
#include "factor/tiled/params.cuh"
#include "factor/tiled/triangle.cuh"

namespace potrf {

struct PackedTile : Segments {
  int step_segments;
};

template <class Precision, bool kIsInOutput>
struct PackedL {
  static constexpr int kParts = Precision::kParts;
  static constexpr int kStepSegments = sizeof(PackedStep<Precision>) / kSegmentBytes;
  static constexpr int kTileBytes = kSteps * sizeof(PackedStep<Precision>);

  const TileParams& params;

  // Of the panel's columns left of this one.
  DEVICE int tiles_before(int column) const {
    const int columns = column - params.panel.first;
    return columns * (params.tiles() - params.panel.first) - (columns * (columns + 1) >> 1);
  }

  DEVICE PackedTile tile(TilePlace place) const {
    const auto [matrix, row, column] = place;
    if (kIsInOutput) {
      const int pitch = params.matrices.pitch(), rows = min(kTile, pitch - row * kTile);
      // The tile next to the diagonal, which is polled, stays alone.
      const int run_log2 = rows < kTile ? 0 : min(4, 31 - __clz((row - 1 ^ column) | 1));
      const int pool = column >> run_log2 << run_log2;
      const int top = row * kTile + ((column - pool) * kTile >> run_log2);
      float* const first = params.matrices[matrix].output + int64_t(top) * pitch + pool * kTile;
      return {{reinterpret_cast<char*>(first), run_log2, 4 * pitch}, rows / kSteps};
    }
    const int64_t index = int64_t(matrix) * tiles_before(params.panel.end) +
                          (tiles_before(column) + row - column - 1);
    return {{params.workspace.packed_l + index * kTileBytes}, kStepSegments};
  }

  DEVICE Triangle<Precision>* triangle(int matrix, int column) const {
    return reinterpret_cast<Triangle<Precision>*>(params.workspace.triangles) +
           (int64_t(matrix) * (params.tiles() - 1) + column);
  }

  // Frees a whole matrix's room in L2, once nobody reads it. The consumers share the work.
  DEVICE void discard(int matrix, int thread) const {
    constexpr int kLineBytes = 128;
    const auto discard_bytes = [&](void* first, int bytes) {
#pragma unroll 1
      for (int at = thread * kLineBytes; at < bytes; at += kThreads * kLineBytes)
        discard_l2(static_cast<char*>(first) + at);
    };
    discard_bytes(tile({matrix, 1, 0}).first, tiles_before(params.tiles()) * kTileBytes);
    discard_bytes(triangle(matrix, 0), (params.tiles() - 1) * sizeof(Triangle<Precision>));
    __syncwarp();
  }
};

// Stores one lane's share of a packed tile.
template <class Precision>
struct PackedWriter {
  using Step = PackedStep<Precision>;
  static constexpr int kParts = Precision::kParts;

  char* first;
  int group_bytes, step_bytes;
  bool is_wanted;

  DEVICE PackedWriter(PackedTile tile, ThreadCoord coord, bool is_read)
      : first(pinned(tile.at(coord.warp * kParts) + 8 * Step::word_of(coord.lane))),
        group_bytes(kParts == 1 ? Step::kGroupBytes : tile.at(1) - tile.first),
        step_bytes(tile.at(tile.step_segments) - tile.first),
        is_wanted(is_read && coord.warp * kParts < tile.step_segments) {}

  DEVICE void store(int step, const SplitFragment<kParts>& x) const {
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i)
      st_relaxed_if(is_wanted, first + (step * step_bytes + i % 2 * group_bytes) + i / 2 * 256,
                    Step::row_of(x.part[i / 2], i % 2));
  }
};

}  // namespace potrf
