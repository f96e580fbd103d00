// The main loop in FP16: products of k-blocks in a ring's stages, taken off tiles of 128 x 128.
//
// Layout. Eight consumer warps hold a tile, 16 rows each. An operand is 128 rows, *packed* a step
// of 16 columns at a time. A k-block is 16 KiB of it: four steps at `high`, and two at `highest`,
// which has a high and a low part. A stage has one k-block of the left operand, and then one of
// each right operand.
//
//     step      = 16 groups of 8 rows: a warp's even rows, then its odd ones
//     group     = its high part, then any low part
//     part      = columns 0 to 7, then 8 to 15, each a core matrix of 8 rows x 16 bytes
//
// wgmma and ldmatrix both read core matrices without bank conflicts. So a k-block needs no swizzle,
// and one bulk copy brings it from global memory as it is.
#pragma once

#include "arch/wgmma.cuh"
#include "core/product.cuh"
#include "pipeline/ring.cuh"

namespace potrf {

constexpr int kTile = 128;
constexpr int kSteps = kTile / kRegTile;
constexpr int kWarps = kTile / kRegTile;  // that hold a tile
constexpr int kThreads = 32 * kWarps;
constexpr int kBlockBytes = 16 << 10;
constexpr int kMaxStages = 4;  // more would leave L1 too little room for a tile's loads

using WarpTile = RegTile[kSteps];

template <class Precision>
struct PackedStep {
  static constexpr int kParts = Precision::kParts, kGroupBytes = 256 * kParts;
  static constexpr int kInBlock = kBlockBytes / (2 * kWarps * kGroupBytes);

  uint2 words[kWarps][2][kParts][32];

  // Where a lane's four entries of a row lie in a part.
  DEVICE static int word_of(Lane lane) {
    return lane.index % 4 / 2 * 16 + lane.index / 4 * 2 + lane.index % 2;
  }

  DEVICE static uint2 row_of(Fragment f, int h) { return h ? uint2{f.z, f.w} : uint2{f.x, f.y}; }

  DEVICE void write(int warp, const SplitFragment<kParts>& x, Lane lane) {
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i)
      words[warp][i % 2][i / 2][word_of(lane)] = row_of(x.part[i / 2], i % 2);
  }

  // With the columns in another order, which a product of two such fragments cannot tell.
  DEVICE SplitFragment<kParts> read(int warp, Lane lane) const {
    SplitFragment<kParts> x;
#pragma unroll
    for (int p = 0; p < kParts; ++p)
      x.part[p] = ldmatrix_x4(&words[warp][lane.index / 16][p][lane.index % 16 * 2]);
    return x;
  }
};

// By mma.sync: takes kCount steps' product off at least the first `count` register tiles.
template <int kCount, class Precision>
DEVICE void subtract_steps(WarpTile& warp_tile, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int count, ThreadCoord coord) {
  if constexpr (kCount == 2 && !kIsHigh<Precision>) {
    const NegatedA<2> own[2] = {NegatedA<2>(left[0].read(coord.warp, coord.lane)),
                                NegatedA<2>(left[1].read(coord.warp, coord.lane))};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      if (b >= count) continue;
      const SplitFragment<2> other[2] = {right[0].read(b, coord.lane),
                                         right[1].read(b, coord.lane)};
      warp_tile[b] = subtract_products<2>(warp_tile[b], own, other);
    }
  } else {
#pragma unroll
    for (int s = 0; s < kCount; ++s) {
      const NegatedA<Precision::kParts> own(left[s].read(coord.warp, coord.lane));
      for_reg_tiles<0, kSteps>(count, [&](int b) {
        warp_tile[b] = subtract_product(warp_tile[b], own, right[s].read(b, coord.lane));
      });
    }
  }
}

// start_products takes the product of one k-block by each of kTiles others off a tile each, in at
// least their first `count` register tiles. Where kOverlaps, it returns when the call before it has
// ended, and finish_products waits for the last.
#ifdef POTRF_HAS_WGMMA

template <class Precision>
constexpr bool kOverlaps = kIsHigh<Precision>;

template <class Precision, int kTiles>
DEVICE void finish_products(WarpTile* warp_tiles) {
#pragma unroll
  for (int t = 0; t < kTiles * kOverlaps<Precision>; ++t) wgmma_wait(warp_tiles[t]);
}

template <int kTiles, class Precision>
DEVICE void start_products(WarpTile* warp_tiles, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int /* count */, ThreadCoord coord) {
  using Step = PackedStep<Precision>;
  constexpr int kInBlock = Step::kInBlock;
  const Descriptor a{left->words[coord.warp & 4], Step::kGroupBytes}, b{right, Step::kGroupBytes};
  const auto rows = [&](int s, int part) { return a.moved_by(s * sizeof(Step) + 256 * part); };
  const auto columns = [&](int t, int s, int part) {
    return b.moved_by(t * kBlockBytes + s * sizeof(Step) + 256 * part);
  };
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) wgmma_fence(warp_tiles[t]);
#pragma unroll
    for (int i = 0; i < kInBlock * kTiles; ++i)
      wgmma(warp_tiles[i % kTiles], rows(i / kTiles, 0), columns(i % kTiles, i / kTiles, 0));
    wgmma_commit();
    wgmma_wait_for_earlier();
  } else {
    WarpTile sum{};  // as in subtract_products, the tile stays out of the tensor cores
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      wgmma_fence(sum);
      wgmma<false>(sum, rows(0, 1), columns(t, 0, 0));
      wgmma(sum, rows(1, 1), columns(t, 1, 0));
#pragma unroll
      for (int i = 0; i < 4; ++i) wgmma(sum, rows(i % 2, 0), columns(t, i % 2, i < 2));
      wgmma_commit();
      wgmma_wait(sum);
#pragma unroll
      for (int b = 0; b < kSteps; ++b) warp_tiles[t][b] = warp_tiles[t][b] + sum[b];
    }
  }
}

#else

template <class Precision>
constexpr bool kOverlaps = false;

template <class Precision, int kTiles>
DEVICE void finish_products(WarpTile*) {}

template <int kTiles, class Precision>
DEVICE void start_products(WarpTile* warp_tiles, const PackedStep<Precision>* left,
                           const PackedStep<Precision>* right, int count, ThreadCoord coord) {
  constexpr int kInBlock = PackedStep<Precision>::kInBlock;
#pragma unroll
  for (int t = 0; t < kTiles; ++t)
    count > kSteps / 2
        ? subtract_steps<kInBlock>(warp_tiles[t], left, right + t * kInBlock, kSteps, coord)
        : subtract_steps<kInBlock>(warp_tiles[t], left, right + t * kInBlock, kSteps / 2, coord);
}

#endif

// What the consumers need to know of the stages that they are about to drain.
struct KBlocks {
  int count;
  bool is_symmetric;  // the left operand is the right one too, and only the lower triangle counts
  bool needs_fence;   // they come by cp.async, which is not in the async proxy
};

template <class Precision, int kTiles, class Stage>
DEVICE void subtract_k_blocks(WarpTile* warp_tiles, KBlocks blocks, Ring<kMaxStages>& ring,
                              const Stage* stages, ThreadCoord coord) {
  using Step = PackedStep<Precision>;
  if (blocks.count == 0) return;
  int k = 0, held = 0;
#pragma unroll 1
  do {
    const Step* const left = reinterpret_cast<const Step*>(stages + ring.stage);
    ring.wait();
    if (blocks.needs_fence) fence_proxy_async();
    start_products<kTiles>(warp_tiles, left, left + (blocks.is_symmetric ? 0 : Step::kInBlock),
                           blocks.is_symmetric ? coord.warp + 1 : kSteps, coord);
    if (!kOverlaps<Precision> || k > 0) ring.release(kOverlaps<Precision> ? held : ring.stage);
    held = ring.advance();
  } while (++k < blocks.count);
  finish_products<Precision, kTiles>(warp_tiles);
  if (kOverlaps<Precision>) ring.release(held);
}

}  // namespace potrf
