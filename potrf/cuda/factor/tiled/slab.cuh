// Slabs: 128 bytes of each of a tile's rows in FP16, and their products in shared memory.
//
// Layout. A slab has 64 columns at `high`; at `highest` 32 high parts, then their 32 low parts.
// Each 32 columns are in the order in which lanes hold them, which no product of two rows can tell.
//
// In shared memory a strip's even rows come first, as the tensor cores number them, and 16-byte
// chunks are swizzled across the banks.
#pragma once

#include "arch/wgmma.cuh"
#include "factor/tiled/io.cuh"

namespace potrf {

constexpr int kSlabBytes = 128;

using Slab = char[kTile * kSlabBytes];

// A lane's share of two steps in its first or its second row.
DEVICE uint4 chunk_of(int row, Fragment earlier, Fragment later) {
  return row ? uint4{earlier.z, earlier.w, later.z, later.w}
             : uint4{earlier.x, earlier.y, later.x, later.y};
}

// At `high`, puts an odd step and the one before it in a tile's slabs in shared memory.
DEVICE void stage_steps(Slab* slabs, const TileView& view, int step, Fragment earlier,
                        Fragment later) {
  const int line = view.lane.index / 4, chunk = step / 2 % 2 * 4 + view.lane.index % 4;
  char* const to = slabs[step / 4] + (view.warp * kRegTile + line) * kSlabBytes;
#pragma unroll
  for (int h = 0; h < 2; ++h)
    reinterpret_cast<uint4*>(to + 8 * h * kSlabBytes)[chunk ^ line] = chunk_of(h, earlier, later);
}

// Call publish_slabs between writing slabs and the barrier after which they are read.
//
// subtract_slab takes the product of `rows` by each of kCount slabs off a strip, in at least its
// first `count` register tiles. It calls `meanwhile` once. Where products overlap, it waits
// only for the one before, and finish_products for the last. All have two twins.
#ifdef POTRF_HAS_WGMMA

template <class Precision>
constexpr bool kMayOverlap = kIsHigh<Precision>;

DEVICE void publish_slabs() { fence_proxy_async(); }

template <int kCount>
DEVICE void finish_products(Strip* strips) {
#pragma unroll
  for (int s = 0; s < kCount; ++s) wgmma_wait(strips[s]);
}

template <class Precision, int kCount = 1, bool kOverlaps = false, class Meanwhile>
DEVICE void subtract_slab(Strip* strips, const char* rows, const Slab* columns,
                          const TileView& view, int /* count */, Meanwhile meanwhile) {
  rows += view.warp / 4 * 64 * kSlabBytes;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int s = 0; s < kCount; ++s) wgmma_fence(strips[s]);
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i)
      wgmma(strips[i % kCount], rows, i / kCount, columns[i % kCount], i / kCount);
    wgmma_commit();
    meanwhile();
    kOverlaps ? wgmma_wait_for_earlier() : finish_products<kCount>(strips);
  } else {
    Strip sum{};  // which must stay out of the strip
#pragma unroll
    for (int s = 0; s < kCount; ++s) {
      wgmma_fence(sum);
      wgmma<false>(sum, rows, 2, columns[s], 0);
#pragma unroll
      for (int q = 1; q < 4; ++q) wgmma(sum, rows, q ^ 2, columns[s], q);
#pragma unroll
      for (int q = 0; q < 2; ++q) wgmma(sum, rows, q, columns[s], q);
      wgmma_commit();
      if (s == 0) meanwhile();
      wgmma_wait(sum);
#pragma unroll
      for (int b = 0; b < kSteps; ++b) strips[s][b] = strips[s][b] + sum[b];
    }
  }
}

#else

template <class Precision>
constexpr bool kMayOverlap = false;

DEVICE void publish_slabs() {}

template <int kCount>
DEVICE void finish_products(Strip*) {}

// The 16 x 16 fragment of a staged slab at this strip and quarter.
DEVICE Fragment staged_fragment(const char* slab, int strip, int quarter, int lane) {
  const int place = lane / 16 * 8 + lane % 8, chunk = 2 * quarter + lane / 8 % 2;
  return ldmatrix_x4(slab + (strip * kRegTile + place) * kSlabBytes + (chunk ^ lane % 8) * 16);
}

template <class Precision>
DEVICE void subtract_fragments(Strip& strip, const char* rows, const char* columns,
                               const TileView& view, int count) {
  // `highest` has no registers in which to keep its fragments' addresses.
  const int warp = view.warp,
            lane = kIsHigh<Precision> ? view.lane.index : fresh_thread_index() % 32;
  if constexpr (kIsHigh<Precision>) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const NegatedA<1> a(SplitFragment<1>{staged_fragment(rows, warp, quarter, lane)});
      for_reg_tiles<0, kSteps>(count, [&](int b) {
        strip[b] = subtract_product(strip[b], a, {staged_fragment(columns, b, quarter, lane)});
      });
    }
  } else {
    const auto read = [lane](SplitFragment<2>(&pair)[2], const char* slab, int which) {
#pragma unroll
      for (int i = 0; i < 4; ++i) pair[i % 2].part[i / 2] = staged_fragment(slab, which, i, lane);
    };
    SplitFragment<2> pair[2];
    read(pair, rows, warp);
    const NegatedA<2> left[2] = {NegatedA<2>(pair[0]), NegatedA<2>(pair[1])};
#pragma unroll
    for (int b = 0; b < kSteps; ++b) {
      if (b >= count) continue;
      read(pair, columns, b);
      strip[b] = subtract_products<2>(strip[b], left, pair);
    }
  }
}

template <class Precision, int kCount = 1, bool kOverlaps = false, class Meanwhile>
DEVICE void subtract_slab(Strip* strips, const char* rows, const Slab* columns,
                          const TileView& view, int count, Meanwhile meanwhile) {
  meanwhile();
#pragma unroll
  for (int s = 0; s < kCount; ++s)
    subtract_fragments<Precision>(strips[s], rows, columns[s], view, count);
}

#endif

}  // namespace potrf
