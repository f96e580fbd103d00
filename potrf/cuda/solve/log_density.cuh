// A Gaussian's log-density.
//
// With A = L L^T and z = L^-1 x, it is -(|z|^2 + n log 2 pi) / 2 - sum log l_ii. With alpha = A^-1
// x, its gradient is -alpha in x, and (alpha alpha^T - A^-1) / 2 in A.
#pragma once

#include "core/scalars.cuh"

namespace potrf {

// Row i's term. It is NaN unless that row of L has a positive pivot.
DEVICE double log_density_term(Real root, Real z) {
  constexpr double kHalfLogTwoPi = 0.91893853320467274178;
  return root > 0 ? -0.5 * z * z - log(root) - kHalfLogTwoPi : not_a_number();
}

}  // namespace potrf
