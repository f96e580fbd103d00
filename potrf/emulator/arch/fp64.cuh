// The emulated version of cuda/arch/fp64.cuh.
#pragma once

#include "arch/cp_async.cuh"

namespace potrf {

inline void mma_m16n8k8(double (&c)[2][2], const double (&a)[4], double2 b) {
  double sums[4] = {c[0][0], c[0][1], c[1][0], c[1][1]};
  emulator::warp_product(sums, {a[0], a[1], a[2], a[3], b.x, b.y});
  memcpy(c, sums, sizeof sums);
}

inline double estimated(double x) {
  return fabs(x) < 0x1p-1022 ? 0 * x : reinterpret<double>(reinterpret<uint64_t>(x) >> 32 << 32);
}
inline double rcp_approx(double x) { return estimated(1 / estimated(x)); }
inline double rsqrt_approx(double x) { return estimated(rsqrt(estimated(x))); }

inline void cp_async_or_zero(bool wanted, double* to, const double* from) {
  static const double zero = 0;
  emulator::start_copy(to, wanted ? from : &zero, 8);
}

inline void cp_async_once(double* to, const double* from) { cp_async_or_zero(true, to, from); }

inline double2 ld_cs(const double2* from) { return *from; }

inline void st_if(bool wanted, double* to, double value) {
  if (wanted) *to = value;
}

inline void st_cs_if(bool wanted, double* to, double2 value) {
  if (wanted) *reinterpret_cast<double2*>(to) = value;
}

inline ulonglong2 ld_relaxed(const ulonglong2* from) {
  emulator::poll();
  return *from;
}

inline void st_relaxed(ulonglong2* to, ulonglong2 value) {
  *to = value;
  emulator::publish(256);
}

}  // namespace potrf
