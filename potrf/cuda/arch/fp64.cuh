// Instructions for float64: the tensor cores, estimates, and accesses to memory.
#pragma once

#include "arch/base.cuh"

namespace potrf {

// c += a b for a 16 x 8 matrix a and an 8 x 8 one b, spread over the warp, with the roundings of
// FMAs. Lane 4 g + q has a's entries (g, q), (g + 8, q), (g, q + 4) and (g + 8, q + 4), b's (q, g)
// and (q + 4, g), and c's (g, 2 q), (g, 2 q + 1), (g + 8, 2 q) and (g + 8, 2 q + 1).
DEVICE void mma_m16n8k8(double (&c)[2][2], const double (&a)[4], double2 b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0][0]), "+d"(c[0][1]), "+d"(c[1][0]), "+d"(c[1][1])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b.x), "d"(b.y));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[i % 2][0]), "+d"(c[i % 2][1])
        : "d"(a[i]), "d"(i < 2 ? b.x : b.y));
#endif
}

// Each is good to 20 bits, and its last 32 are zeros. Both flush subnormal numbers to zero.
DEVICE double rcp_approx(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

DEVICE double rsqrt_approx(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}

// Copies one number, or writes a zero and reads nothing.
DEVICE void cp_async_or_zero(bool wanted, double* to, const double* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 8 : 0)
               : "memory");
}

DEVICE void cp_async_once(double* to, const double* from) { cp_async_or_zero(true, to, from); }

DEVICE double2 ld_cs(const double2* from) { return __ldcs(from); }

DEVICE void st_if(bool wanted, double* to, double x) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f64 [%1], %2;}" ::"r"(int(wanted)),
      "l"(to), "d"(x)
      : "memory");
}

DEVICE void st_cs_if(bool wanted, double* to, double2 v) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v2.f64 [%1], {%2, %3};}" ::"r"(
                   int(wanted)),
               "l"(to), "d"(v.x), "d"(v.y));
}

// Each word is read, or written, all at once.
DEVICE ulonglong2 ld_relaxed(const ulonglong2* from) {
  ulonglong2 v;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(v.x), "=l"(v.y) : "l"(from));
  return v;
}

DEVICE void st_relaxed(ulonglong2* to, ulonglong2 v) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(v.x), "l"(v.y));
}

}  // namespace potrf
