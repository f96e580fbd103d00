// The emulated version of cuda/arch/setmaxnreg.cuh.
#pragma once

namespace potrf {

template <int kRegisters>
void setmaxnreg_dec() {}

template <int kRegisters>
void setmaxnreg_inc() {}

}  // namespace potrf
