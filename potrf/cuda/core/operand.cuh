// Split register tiles that wait in shared memory to be multiplied, on either side.
//
// Layout. Each part of a shared fragment holds a fragment's first word for all lanes, then its
// second, and so on. So ldmatrix can read it in the order of either operand, and no register has to
// be moved.
#pragma once

#include "core/product.cuh"

namespace potrf {

DEVICE void write_operand(SharedFragment& shared_fragment, const SplitFragment<2>& x, Lane lane) {
#pragma unroll
  for (int p = 0; p < 2; ++p) {
    uint32_t* const to = reinterpret_cast<uint32_t*>(shared_fragment.part[p]) + lane.index;
    to[0] = x.part[p].x, to[32] = x.part[p].y, to[64] = x.part[p].z, to[96] = x.part[p].w;
  }
}

DEVICE Fragment read_high_part(const SharedFragment& shared_fragment, Lane lane) {
  return ldmatrix_x4(shared_fragment.part[0] + lane.index);
}

// As subtract_products. Where there are several, the large terms have a sum of their own, so that
// two chains of products overlap.
template <int kCount>
DEVICE RegTile subtract_operands(const RegTile& c, const SharedFragment* left,
                                 const SharedFragment* right, Lane lane) {
  const int crossed = lane.index % 8 + lane.index / 8 % 2 * 16 + lane.index / 16 * 8;
  RegTile large{}, sum{};
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    uint4 a[2], b[2];
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      a[p] = ldmatrix_x4(left[k].part[p] + crossed);
      b[p] = ldmatrix_x4(right[k].part[p] + lane.index);
    }
    add_product(sum, a[1], b[0]);
    add_product(sum, a[0], b[1]);
    add_product(kCount > 1 ? large : sum, a[0], b[0]);
  }
  return c - (kCount > 1 ? large + sum : sum);
}

DEVICE RegTile subtract_operands(RegTile c, const SharedFragment* left, const SharedFragment* right,
                                 int count, Lane lane) {
#pragma unroll 1
  for (; count >= 4; count -= 4, left += 4, right += 4)
    c = subtract_operands<4>(c, left, right, lane);
  if (count & 2) c = subtract_operands<2>(c, left, right, lane), left += 2, right += 2;
  return count & 1 ? subtract_operands<1>(c, left, right, lane) : c;
}

}  // namespace potrf
