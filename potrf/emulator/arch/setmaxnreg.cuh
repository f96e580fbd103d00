// The emulated version of cuda/arch/setmaxnreg.cuh.
#pragma once

#include "arch/base.cuh"

namespace potrf {

template <int kRegisters>
void setmaxnreg_dec() {
  emulator::trade_registers(kRegisters);
}

template <int kRegisters>
void setmaxnreg_inc() {
  emulator::trade_registers(kRegisters);
}

}  // namespace potrf
