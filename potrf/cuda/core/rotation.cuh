// The rotation that takes one entry of a vector v into the diagonal of a factor L.
//
// Where the angle is small, an entry gets its change in one addition, and the coefficients are
// those of the change. So a rotation costs about one rounding error, and a long run of them drifts
// little.
#pragma once

#include "core/doubles.cuh"

namespace potrf {

// A power of two that takes a magnitude near 1. Zero and the subnormal numbers get the largest.
DEVICE float normalizer(float size) {
  return __uint_as_float(0x7f000000 - min(__float_as_uint(size) & 0x7f800000, 0x7e800000u));
}

DEVICE double normalizer(double size) {
  return __longlong_as_double(
      int64_t(0x7fe00000 - min(__double2hiint(size) & 0x7ff00000, 0x7fd00000)) << 32);
}

// For normal numbers, to about a rounding error.
DEVICE double rsqrt_refined(double x) {
  const auto root = Root<double>::refined(x, rsqrt_approx(x));
  return root.high + root.low;
}

DEVICE float rcp_refined(float x) {
  const float estimate = rcp_approx(x);
  return fmaf(fmaf(-x, estimate, 1.0f), estimate, estimate);
}

DEVICE double rcp_refined(double x) {
  const auto root = Root<double>::from(x);
  return root.high + root.low;
}

// Scales a pair so that its squares are in range.
DEVICE void normalize(Real& l, Real& v) {
  const Real scale = normalizer(fmax(fabs(l), fabs(v)));
  l *= scale, v *= scale;
}

// Each is four numbers. `of` takes L's entry on the diagonal, which the rotation makes positive,
// and v's beside it.
template <bool kDowndates>
struct Rotation;

// Givens's.
template <>
struct alignas(16) Rotation<false> {
  Real whole, rest;  // their sum is the cosine, and `whole` is 0 or 1
  Real sine, unused;

  DEVICE static Rotation of(Real l, Real v) {
    normalize(l, v);
    if (l == 0 && v == 0) l = 1;
    const Real over_root = rsqrt_refined(fma(l, l, v * v));
    const Real cosine = l * over_root, sine = v * over_root;
    if (2 * cosine > 1) return {1, -sine * sine * rcp_refined(1 + cosine), sine, 0};
    return {0, cosine, sine, 0};
  }

  DEVICE void apply(Real& l, Real& v) const {
    const Real changed = fma(whole, l, fma(sine, v, rest * l));
    v = fma(whole, v, fma(rest, v, -sine * l)), l = changed;
  }
};

// Hyperbolic. It finds v from the new L, which keeps it stable. If no positive pivot is left, it is
// NaN.
template <>
struct alignas(16) Rotation<true> {
  Real secant_less_one, tangent, cosine_less_one, sine;

  DEVICE static Rotation of(Real l, Real v) {
    normalize(l, v);
    const Real square = (l - v) * (l + v), over_root = rsqrt_refined(square);
    const Real over_l = rcp_refined(l), sine = v * over_l, cosine = square * over_root * over_l;
    const Real change = l > 0 ? -sine * sine * rcp_refined(1 + cosine) : cosine - 1;
    return {-change * l * over_root, v * over_root, change, sine};
  }

  DEVICE void apply(Real& l, Real& v) const {
    l += fma(-tangent, v, secant_less_one * l);
    v += fma(-sine, l, cosine_less_one * v);
  }
};

}  // namespace potrf
