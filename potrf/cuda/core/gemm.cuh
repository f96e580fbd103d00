// The product of two views, taken off a square tile that a block holds.
//
// Layout. The tile is kSteps register tiles on a side, and warp w holds the w-th strip of 16 rows.
// The product goes a slab of 32 columns at a time. A warp needs only its own rows of the left
// operand, which go straight to its registers. The right one goes through registers, where it is
// split, into one of two stages in shared memory.
//
// Waiting. The whole block makes the call, and meets once for each slab. Between meetings its first
// four warps multiply and then prepare the next slab, and any others do the reverse. So the tensor
// cores work for one half while the other splits and loads.
#pragma once

#include "arch/mma.cuh"
#include "arch/sync.cuh"
#include "core/tf32_product.cuh"
#include "core/view.cuh"

namespace potrf {

constexpr int kSlab = 32;
constexpr int kSlabTiles = kSlab / kRegTile;
constexpr int kSlabBarrier = 1;

// A slab in two parts, with 128 bytes to a row. Within a strip even rows come first, as the tensor
// cores number them. Word q of a tile's chunk i is its column 4 q + i, and a row's eight chunks are
// swizzled across the banks.
template <int kSteps>
struct SlabStage {
  uint32_t words[2][kSteps][2][8][8][4];  // by part, strip, row's parity, row / 2, chunk and word

  template <class Split>
  DEVICE void put(const Fetched<kSlabTiles>& slab, Split split, Seat seat) {
    const int g = seat.lane.index / 4, q = seat.lane.index % 4;
#pragma unroll
    for (int t = 0; t < kSlabTiles; ++t) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Tf32Row row = split.right(slab[t].at[h]);
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          const uint32_t four[4] = {row.part[p].x, row.part[p].y, row.part[p].z, row.part[p].w};
#pragma unroll
          for (int i = 0; i < 4; ++i) words[p][seat.warp][h][g][(4 * t + i) ^ g][q] = four[i];
        }
      }
    }
  }

  DEVICE Tf32Row row(int strip, int t, int h, Lane lane) const {
    const int g = lane.index % 8, chunk = (4 * t + lane.index / 8) ^ g;
    return {{ldmatrix_x4(words[0][strip][h][g][chunk]), ldmatrix_x4(words[1][strip][h][g][chunk])}};
  }
};

DEVICE void subtract_scaled(RegTile& tile, const RegTile& sum, float factor) {
#pragma unroll
  for (int e = 0; e < 8; ++e)
    tile.at[e / 4][e % 4] = fmaf(-factor, sum.at[e / 4][e % 4], tile.at[e / 4][e % 4]);
}

// subtract_staged takes `factor` times one slab's product off the strip. `publish_stage` goes
// between a stage's stores and the barrier before its use. Each has a twin for Hopper.
template <class Split, int kSteps>
DEVICE void subtract_staged(RegTile (&strip)[kSteps], Tf32Left (&left)[kSlabTiles],
                            const SlabStage<kSteps>& stage, float factor, Lane lane) {
#pragma unroll
  for (int b = 0; b < kSteps; ++b) {
    const auto right = [&](int t, int h) { return stage.row(b, t, h, lane); };
    subtract_scaled(strip[b], tf32_products<kSlabTiles, Split>(left, right), factor);
  }
}

template <int kSteps>
DEVICE void publish_stage(const SlabStage<kSteps>&) {}

#ifdef POTRF_HAS_WGMMA

template <class Split>
DEVICE void subtract_staged(RegTile (&strip)[8], Tf32Left (&left)[kSlabTiles],
                            const SlabStage<8>& stage, float factor, Lane) {
  RegTile sum[8];
  wgmma_fence(sum);
  const auto product = [&](int t, int p, int q) {
    wgmma_tf32(sum, left[t].part[p][0], stage.words[q], 2 * t, t > 0 || p == 0);
    wgmma_tf32(sum, left[t].part[p][1], stage.words[q], 2 * t + 1, true);
  };
  for_tf32_products<kSlabTiles>(product, [&] {
    wgmma_commit();
    wgmma_wait(sum);
#pragma unroll
    for (RegTile& tile : sum) tile = tile * (1 / Split::kLowScale);
    wgmma_fence(sum);
  });
  wgmma_commit();
  wgmma_wait(sum);
#pragma unroll
  for (int b = 0; b < 8; ++b) subtract_scaled(strip[b], sum[b], factor);
}

DEVICE void publish_stage(const SlabStage<8>&) { fence_proxy_async(); }

#endif

// Subtracts columns [first, end) of a times the same of b, transposed, from the last slab if
// kBackward. `first` is a multiple of kSlab. The stages must be free on entry, and are free again
// after the block's next barrier.
template <bool kBackward, int kSteps, class Split>
DEVICE void subtract_gemm(RegTile (&strip)[kSteps], Operand a, Operand b, int first, int end,
                          SlabStage<kSteps> (&stages)[2], Seat seat, Split split) {
  a.view.columns = b.view.columns = end;
  const ViewStrip of_a(a.view, a.top + seat.strip_top(), 0, seat.lane);
  const ViewStrip of_b(b.view, b.top + seat.strip_top(), 0, seat.lane);
  const int slabs = (end - first + kSlab - 1) / kSlab, lags = kSteps > 4 && seat.warp >= 4;
  const auto fetch = [&](const ViewStrip& from, int slab) {
    const int column = first + (kBackward ? slabs - 1 - slab : slab) * kSlab;
    return from.fetch<kSlabTiles>(slab < slabs ? column : end);
  };
  auto next_a = fetch(of_a, 0), next_b = fetch(of_b, 0);
  if (lags) {
    stages[0].put(next_b, split, seat);
    publish_stage(stages[0]);
    next_b = fetch(of_b, 1);
  }
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab) {
    if (lags) barrier_sync<kSlabBarrier>(kSteps);
    const auto left_of = [&](const RegTile& x) {
      return Tf32Left(split.left(x.at[0]), split.left(x.at[1]));
    };
    RegTile own[kSlabTiles] = {next_a[0], next_a[1]};
    const float unscale = split.prepare(own);
    Tf32Left left[kSlabTiles] = {left_of(own[0]), left_of(own[1])};
#pragma unroll
    for (int i = 0; i < 4 * kSlabTiles; ++i) finish_now(left[i / 4].part[i / 2 % 2][i % 2]);
    stages[(slab + lags) % 2].put(next_b, split, seat);
    publish_stage(stages[0]);
    // The loads come last, or publishing would wait for them.
    next_a = fetch(of_a, slab + 1), next_b = fetch(of_b, slab + 1 + lags);
    if (!lags) barrier_sync<kSlabBarrier>(kSteps);
    subtract_staged<Split>(strip, left, stages[slab % 2], unscale, seat.lane);
  }
}

}  // namespace potrf
