// A task of C = scale A B^T, where any of the three may be a triangle.
//
// Layout. A block makes one tile of C, and skips the columns that A's or B's band leaves out. Where
// C has too few tiles to fill the card, the depth is cut into pieces, each with a C of its own.
//
// Waiting. Blocks wait for nobody.
#pragma once

#include "solve/batch.cuh"

namespace potrf {

struct GemmParams {
  Batch batch;
  float scale;
  int mirrors;  // whether C's band, a triangle, is mirrored to the other. If not, that gets zeros
  int pieces, piece_depth;
  int64_t piece_stride;  // from one piece's C to the next
};

struct GemmTask {
  Operand a, b;  // their `top` are the tile's first row and its first column
  View c;
  int first, end;  // of the columns that are multiplied
  bool is_in_band;

  DEVICE GemmTask(const GemmParams& params, int side) {
    uint32_t rest = blockIdx.x;
    const auto take = [&rest](uint32_t count) {
      const int digit = rest % count;
      return rest /= count, digit;
    };
    const int left = take((params.batch.first.c.columns + side - 1) / side) * side;
    const int top = take((params.batch.first.c.rows + side - 1) / side) * side;
    const int piece = take(params.pieces);
    const Views views = params.batch[rest];
    a = {views.a, top}, b = {views.b, left}, c = views.c;
    c.data += piece * params.piece_stride;
    is_in_band = c.band.meets(top, left, side);
    first = piece * params.piece_depth, end = min(a.view.columns, first + params.piece_depth);
    clip_to_band(a, side), clip_to_band(b, side);
  }

  // Narrows [first, end) to the columns in which so many of the operand's rows have any entry.
  DEVICE void clip_to_band(const Operand& operand, int rows) {
    const Band band = operand.view.band;
    if (band.lowest != -kUnbounded) first = max(first, operand.top + band.lowest);
    if (band.highest != kUnbounded) end = min(end, operand.top + rows + band.highest);
  }

  // Where the tile goes, and where it goes too if C is mirrored.
  DEVICE View output(bool mirrors) const { return c.within(mirrors ? c.band : Band::whole()); }
  DEVICE View mirror() const { return c.transposed().within(c.band); }
};

}  // namespace potrf
