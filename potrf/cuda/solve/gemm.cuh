// C = scale A B^T, where any of the three may be a triangle; see core/gemm.cuh.
//
// Layout. A block makes one tile of C, and skips the slabs that A's or B's band leaves out. Where C
// has too few tiles to fill the card, the depth is cut into pieces, each with a C of its own.
//
// Waiting. Blocks wait for nobody.
#pragma once

#include "core/gemm.cuh"
#include "solve/batch.cuh"

namespace potrf {

struct GemmParams {
  Batch batch;
  float scale;
  int mirrors;  // whether C's band, a triangle, is mirrored to the other. If not, that gets zeros
  int pieces, piece_depth;
  int64_t piece_stride;  // from one piece's C to the next
};

// Narrows [first, end) to the columns in which the operand's rows have any entry.
DEVICE void clip_to_band(const Factor& operand, int height, int& first, int& end) {
  const Band band = operand.view.band;
  if (band.lowest != -kUnbounded) first = max(first, operand.top + band.lowest);
  if (band.highest != kUnbounded) end = min(end, operand.top + height + band.highest);
}

template <int kSteps>
__global__ void __launch_bounds__(32 * kSteps, kSteps == 8 ? 1 : 12 / kSteps)
    gemm_kernel(const __grid_constant__ GemmParams params) {
  constexpr int kWidth = kSteps * kRegTile;
  auto& stages = *reinterpret_cast<SlabStage<kSteps>(*)[2]>(pinned_shared_memory());
  uint32_t rest = blockIdx.x;
  const auto take = [&rest](uint32_t count) {
    const int digit = rest % count;
    return rest /= count, digit;
  };
  const int left = take((params.batch.first.c.columns + kWidth - 1) / kWidth) * kWidth;
  const int top = take((params.batch.first.c.rows + kWidth - 1) / kWidth) * kWidth;
  const int piece = take(params.pieces);
  const Views views = params.batch[rest];
  const Factor a{views.a, top}, b{views.b, left};
  View c = views.c;
  c.data += piece * params.piece_stride;

  RegTile strip[kSteps]{};
  if (c.band.meets(top, left, kWidth)) {
    int first = piece * params.piece_depth, end = min(a.view.columns, first + params.piece_depth);
    clip_to_band(a, kWidth, first, end), clip_to_band(b, kWidth, first, end);
    subtract_gemm<false>(strip, a, b, first / kSlab * kSlab, end, stages, Seat::own(),
                         ForProduct{});
  } else if (params.mirrors) {
    return;
  }

  const Seat seat = Seat::own();  // found anew, to leave the product its registers
  const auto strip_of = [&](View view, Band within) {
    view.band = within;
    return ViewStrip(view, top + seat.strip_top(), left, seat.lane);
  };
  const ViewStrip kept = strip_of(c, c.band);
#pragma unroll
  for (int e = 0; e < 8 * kSteps; ++e) {
    float& entry = strip[e / 8].at[e / 4 % 2][e % 4];
    entry =
        kept.own[e / 4 % 2].holds(e / 8 * kRegTile + e % 4) ? 0.0f - params.scale * entry : 0.0f;
  }
  strip_of(c, params.mirrors ? c.band : Band::whole()).store_run(strip);
  if (params.mirrors) strip_of(c.transposed(), c.band).store_run(strip);
}

}  // namespace potrf
