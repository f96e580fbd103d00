// The main loop in TF32: the product of two views, taken off a square tile that a block holds.
//
// Layout. The tile is kSteps register tiles on a side, and consumer warp w holds warp tile w. The
// product goes a k-block of 32 columns at a time. A warp needs only its own rows of the left
// operand, which go straight to its registers. The right one passes through a producer's registers,
// where it is split, into a stage in shared memory. So it may have any strides and any range.
//
// Waiting. Either there are four producer warps and a ring, or the consumers are their own
// producers, and meet once for each k-block.
#pragma once

#include "arch/mma.cuh"
#include "core/tf32_product.cuh"
#include "core/view.cuh"
#include "pipeline/ring.cuh"

namespace potrf {

constexpr int kTf32BlockDepth = 32;
constexpr int kTf32BlockTiles = kTf32BlockDepth / kRegTile;
constexpr int kTf32Stages = 3, kTf32Producers = 4;

// A k-block in two parts, with 128 bytes to a row. Within a warp tile even rows come first, as the
// tensor cores number them. Word q of a tile's chunk i is its column 4 q + i, and a row's eight
// chunks are swizzled across the banks.
template <int kSteps>
struct Tf32Stage {
  uint32_t words[2][kSteps][2][8][8]
                [4];  // by part, warp tile, row's parity, row / 2, chunk and word

  template <class Split>
  DEVICE void put(const Fetched<kTf32BlockTiles>& k_block, Split split, ThreadCoord coord) {
    const int g = coord.lane.index / 4, q = coord.lane.index % 4;
#pragma unroll
    for (int t = 0; t < kTf32BlockTiles; ++t) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Tf32Row row = split.right(k_block[t].at[h]);
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          const uint32_t four[4] = {row.part[p].x, row.part[p].y, row.part[p].z, row.part[p].w};
#pragma unroll
          for (int i = 0; i < 4; ++i) words[p][coord.warp][h][g][(4 * t + i) ^ g][q] = four[i];
        }
      }
    }
  }

  DEVICE Tf32Row row(int warp_tile, int t, int h, Lane lane) const {
    const int g = lane.index % 8, chunk = (4 * t + lane.index / 8) ^ g;
    return {{ldmatrix_x4(words[0][warp_tile][h][g][chunk]),
             ldmatrix_x4(words[1][warp_tile][h][g][chunk])}};
  }
};

DEVICE void subtract_scaled(RegTile& tile, const RegTile& sum, float factor) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    tile.at[e / 4][e % 4] = fmaf(-factor, sum.at[e / 4][e % 4], tile.at[e / 4][e % 4]);
}

// subtract_staged takes `factor` times one k-block's product off the warp tile, and calls
// `meanwhile` once. Hopper has a version of its own.
template <class Split, int kSteps, class Meanwhile>
DEVICE void subtract_staged(RegTile (&warp_tile)[kSteps], Tf32Left (&left)[kTf32BlockTiles],
                            const Tf32Stage<kSteps>& stage, float factor, Lane lane,
                            Meanwhile meanwhile) {
  meanwhile();
#pragma unroll
  for (int b = 0; b < kSteps; ++b) {
    const auto right = [&](int t, int h) { return stage.row(b, t, h, lane); };
    subtract_scaled(warp_tile[b], tf32_products<kTf32BlockTiles, Split>(left, right), factor);
  }
}

#ifdef POTRF_HAS_WGMMA

template <class Split, class Meanwhile>
DEVICE void subtract_staged(RegTile (&warp_tile)[8], Tf32Left (&left)[kTf32BlockTiles],
                            const Tf32Stage<8>& stage, float factor, Lane, Meanwhile meanwhile) {
  RegTile sum[8];
  wgmma_fence(sum);
  const auto product = [&](int t, int p, int q) {
    wgmma_tf32(sum, left[t].part[p][0], stage.words[q], 2 * t, t > 0 || p == 0);
    wgmma_tf32(sum, left[t].part[p][1], stage.words[q], 2 * t + 1, true);
  };
  for_tf32_products<kTf32BlockTiles>(product, [&] {
    wgmma_commit();
    meanwhile();
    wgmma_wait(sum);
#pragma unroll
    for (RegTile& tile : sum) tile = tile * (1 / Split::kLowScale);
    wgmma_fence(sum);
  });
  wgmma_commit();
  wgmma_wait(sum);
#pragma unroll
  for (int b = 0; b < 8; ++b) subtract_scaled(warp_tile[b], sum[b], factor);
}

#endif

// Columns [first, end), where `first` starts a k-block. They go from the last if kBackward.
template <bool kBackward>
struct Depth {
  int first, end;

  DEVICE int k_blocks() const { return (end - first + kTf32BlockDepth - 1) / kTf32BlockDepth; }

  // Of the k-th k-block. One past the last has no columns.
  DEVICE int column(int k) const {
    return k < k_blocks() ? first + (kBackward ? k_blocks() - 1 - k : k) * kTf32BlockDepth : end;
  }

  DEVICE WarpTileView warp_tile_of(Operand operand, ThreadCoord coord) const {
    operand.view.columns = end;
    return {operand.view, operand.top + coord.warp_tile_top(), 0, coord.lane};
  }
};

// One warp tile of an operand on its way in, a k-block ahead.
template <bool kBackward>
struct WarpTileFeed {
  Depth<kBackward> depth;
  WarpTileView rows;
  Fetched<kTf32BlockTiles> next;

  DEVICE WarpTileFeed(Operand operand, Depth<kBackward> depth, ThreadCoord coord)
      : depth(depth),
        rows(depth.warp_tile_of(operand, coord)),
        next(rows.fetch<kTf32BlockTiles>(depth.column(0))) {}

  // Call when the k-th has been taken from `next`.
  DEVICE void advance(int k) { next = rows.fetch<kTf32BlockTiles>(depth.column(k + 1)); }
};

// The two ways to have the stages filled. Each gives a consumer the k-th with `await`.
template <int kSteps, bool kBackward, class Split>
struct OwnStages {
  Tf32Stage<kSteps> (&stages)[2];
  WarpTileFeed<kBackward> feed;
  ThreadCoord coord;
  Split split;

  DEVICE const Tf32Stage<kSteps>& await(int k) {
    stages[k % 2].put(feed.next, split, coord);
    if (kHasWgmma && kSteps == 8) fence_proxy_async();
    feed.advance(k);
    __syncthreads();
    return stages[k % 2];
  }
  DEVICE void release() {}
};

struct ProducedStages {
  using Stages = Tf32Stage<8>[kTf32Stages];

  Stages& stages;
  Ring<kTf32Stages> ring;

  // The fence would wait for a producer's loads, so the consumers make it, before theirs.
  DEVICE const Tf32Stage<8>& await(int) const {
    ring.wait();
    if (kHasWgmma) fence_proxy_async();
    return stages[ring.stage];
  }
  DEVICE void release() { ring.release(ring.advance()); }

  // For a producer warp, which takes two warp tiles.
  template <bool kBackward, class Split>
  DEVICE void produce(Operand right, Depth<kBackward> depth, ThreadCoord coord, Split split) {
    const ThreadCoord coords[2] = {{coord.warp % kTf32Producers, coord.lane},
                                   {coord.warp % kTf32Producers + kTf32Producers, coord.lane}};
    WarpTileFeed<kBackward> feeds[2] = {{right, depth, coords[0]}, {right, depth, coords[1]}};
#pragma unroll 1
    for (int k = 0; k < depth.k_blocks(); ++k) {
      ring.acquire();
#pragma unroll
      for (int i = 0; i < 2; ++i)
        stages[ring.stage].put(feeds[i].next, split, coords[i]), feeds[i].advance(k);
      ring.commit();
    }
  }
};

// Where warps can trade registers, 504 are shared by two consumers and a producer.
constexpr int kTf32ConsumerRegisters = kHasWgmma ? 208 : 192;
constexpr int kTf32ProducerRegisters = 504 - 2 * kTf32ConsumerRegisters;

template <int kSteps>
constexpr int kTf32Threads = 32 * (kSteps == 8 ? kSteps + kTf32Producers : kSteps);

// Subtracts these columns of `left` times the same of the stages' operand, transposed.
template <int kSteps, bool kBackward, class Stages, class Split>
DEVICE void subtract_gemm(RegTile (&warp_tile)[kSteps], Operand left, Depth<kBackward> depth,
                          Stages& stages, ThreadCoord coord, Split& split) {
  WarpTileFeed<kBackward> feed(left, depth, coord);
#pragma unroll 1
  for (int k = 0; k < depth.k_blocks(); ++k) {
    RegTile own[kTf32BlockTiles] = {feed.next[0], feed.next[1]};
    const float unscale = split.prepare(own);
    const auto parts_of = [&](const RegTile& x) {
      return Tf32Left(split.left(x.at[0]), split.left(x.at[1]));
    };
    Tf32Left parts[kTf32BlockTiles] = {parts_of(own[0]), parts_of(own[1])};
#pragma unroll
    for (int i = 0; i < 4 * kTf32BlockTiles; ++i) finish_now(parts[i / 4].part[i / 2 % 2][i % 2]);
    const Tf32Stage<kSteps>& stage = stages.await(k);
    subtract_staged<Split>(warp_tile, parts, stage, unscale, coord.lane, [&] { feed.advance(k); });
    stages.release();
  }
}

}  // namespace potrf
