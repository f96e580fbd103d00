// Dividing by an entry of a triangular matrix's diagonal, which may be any number.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

// The entry's reciprocal to twice the scalar's precision. A quotient then takes the time of two
// instructions, and one that the scalar can hold exactly comes out exactly.
template <class Scalar>
struct Divisor {
  static constexpr Scalar kLarge = sizeof(Scalar) == 4 ? 0x1p120 : 0x1p960;
  static constexpr Scalar kScale = sizeof(Scalar) == 4 ? 0x1p24 : 0x1p64;

  Scalar scale;      // a power of two, which is 1 unless the reciprocal would leave the range
  Scalar high, low;  // the reciprocal is scale high + low

  DEVICE static Divisor of(Scalar entry) {
    const Scalar size = fabs(entry), scale = size < 1 / kLarge ? kScale
                                             : size > kLarge   ? 1 / kScale
                                                               : 1;
    const Scalar high = 1 / (entry * scale), low = fma(-entry * scale, high, Scalar(1)) * high;
    return {scale, high, low == low ? low * scale : 0};
  }

  // A caller that knows the scale to be 1, as it is for any square root, may leave it out.
  template <bool kScales>
  DEVICE Scalar divide(Scalar x) const {
    return fma(kScales ? x * scale : x, high, x * low);
  }
};

}  // namespace potrf
