// The overloads for float64 of core/scalars.cuh's functions.
#pragma once

#include "arch/fp64.cuh"
#include "core/scalars.cuh"

namespace potrf {

template <>
struct Root<double> {
  double high, low;  // the reciprocal is their sum, and `high` has 21 bits

  // With e = 1 - pivot high^2, the reciprocal is high (1 + e / 2 + 3 e^2 / 8) to 57 bits.
  DEVICE static Root refined(double pivot, double high) {
    const double error = fma(-(pivot * high), high, 1.0);
    return {high, fma(error, 0.375, 0.5) * (high * error)};
  }

  // From the root itself.
  DEVICE static Root from(double root) {
    const double high = rcp_approx(root), error = fma(-root, high, 1.0);
    return {high, fma(error, error, error) * high};
  }

  // PTX's own way with subnormal numbers is a call, round which registers spill.
  DEVICE static Root of(double pivot) {
    const bool is_subnormal = pivot < 0x1p-1022;
    const double estimate = rsqrt_approx(is_subnormal ? pivot * 0x1p64 : pivot);
    return refined(pivot, is_subnormal ? estimate * 0x1p32 : estimate);
  }

  DEVICE Root in_lane(int lane) const {
    return {__shfl_sync(kAllLanes, high, lane), __shfl_sync(kAllLanes, low, lane)};
  }

  DEVICE double divide(double x) const { return fma(x, high, x * low); }
};

struct FourDoubles {
  double x, y, z, w;
};

DEVICE double2 chunk_of(const double* x) { return {x[0], x[1]}; }

DEVICE void read_chunk(double* x, const double* aligned) {
  const double2 v = *reinterpret_cast<const double2*>(aligned);
  x[0] = v.x, x[1] = v.y;
}

DEVICE void read_four(double* four, const double* aligned) {
  read_chunk(four, aligned), read_chunk(four + 2, aligned + 2);
}

DEVICE void write_four(double* aligned, FourDoubles v) {
  double2* const to = reinterpret_cast<double2*>(aligned);
  to[0] = {v.x, v.y}, to[1] = {v.z, v.w};
}

}  // namespace potrf
