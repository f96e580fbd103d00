"""How far a batch of matrices is from symmetric; see cuda/solve/asymmetry.cuh."""

import ctypes
import math

import torch

from potrf.factor.control import check_grid
from potrf.factor.float64 import for_dtype
from potrf.factor.sizes import REG_TILE, ceil_div
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.info import INFO_KERNEL
from potrf.solve.operands import BATCH_SIZES, Batch, Call, Form

ASYMMETRY_WARPS = 8
PIECE_COLUMNS = 64
MAX_ORDER_OF_LANE = 8
# The most asymmetry at each level.
LEVELS = (*(2.0 ** (i // 8 - 4) * (1 + i % 8 / 8) for i in range(73)), math.inf)


class AsymmetryParams(Struct):
    _fields_ = (
        ("batch", Batch),
        ("marks", ctypes.c_void_p),
        ("matrices", ctypes.c_uint32),
        ("pieces", ctypes.c_uint32),
    )


def asymmetry_block(dtype: torch.dtype) -> Block:
    sizes = f"kAsymmetryWarps == {ASYMMETRY_WARPS} && kPieceColumns == {PIECE_COLUMNS}"
    assumes = (
        sizes,
        f"kLastLevel == {len(LEVELS) - 1} && kMaxOrderOfLane == {MAX_ORDER_OF_LANE}",
        *BATCH_SIZES,
    )
    kernel = Kernel("solve/asymmetry.cuh", "asymmetry_kernel", AsymmetryParams, assumes)
    return for_dtype(kernel, dtype), 32 * ASYMMETRY_WARPS, 4 * ASYMMETRY_WARPS


class AsymmetryPlan:
    """For square matrices with any strides."""

    def __init__(self, device: Device, dtype: torch.dtype, a: Form) -> None:
        call, n = Call(dtype, a, a, a[0], by_columns=False), a[0][-1]
        pieces = call.count * ceil_div(n, REG_TILE) * ceil_div(n, PIECE_COLUMNS)
        check_grid(pieces, call.shape)
        pieces = ceil_div(pieces, 32) if n <= MAX_ORDER_OF_LANE else pieces
        self.blocks = min(pieces, 2 * device.card.multiprocessors)
        self.launcher = launcher_for(device, asymmetry_block, dtype)
        self.kernels = [self.launcher.kernel, INFO_KERNEL]  # for LU's `info`, if it comes to that
        batch = call.batch(call.first, call.first, call.first)
        self.packed = self.launcher.pack(*batch, call.count, pieces)

    def run(self, A: torch.Tensor, queue: int, marks: int) -> None:
        """`marks` is the address of as many zero bytes as there are LEVELS."""
        self.launcher.start(self.blocks, self.packed, (A.data_ptr(), 0, 0, marks), queue)
