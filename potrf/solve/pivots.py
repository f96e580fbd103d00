"""The log-determinant, and whether a matrix is clearly definite; see cuda/solve/pivots.cuh."""

import ctypes
import math

import torch

from potrf.factor.control import check_grid
from potrf.factor.float64 import for_dtype
from potrf.factor.sizes import ceil_div
from potrf.runtime.allocator import allocator
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.operands import Sizes

PIVOTS_WARPS = 4


class Verdict(Struct):
    _fields_ = (("mark", ctypes.c_void_p),)


class PivotsParams(Struct):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("a", "l", "info", "logdet")),
        ("verdict", Verdict),
        *((name, ctypes.c_int64) for name in ("batch", "n")),
        ("lanes_log2", ctypes.c_int),
    )


def pivots_block(dtype: torch.dtype) -> Block:
    assumes = (f"kPivotsWarps == {PIVOTS_WARPS}",)
    kernel = Kernel("solve/pivots.cuh", "pivots_kernel", PivotsParams, assumes)
    return for_dtype(kernel, dtype), 32 * PIVOTS_WARPS, 0


class PivotsPlan:
    """For dense matrices of this shape, and their dense factors."""

    def __init__(self, device: Device, dtype: torch.dtype, shape: Sizes) -> None:
        batch, lanes_log2 = math.prod(shape[:-2]), min((shape[-1] // 4).bit_length(), 5)
        self.blocks = ceil_div(batch << lanes_log2, 32 * PIVOTS_WARPS)
        check_grid(self.blocks, shape)
        self.new_logdet = allocator(device.memory, shape[:-2], dtype)
        self.launcher = launcher_for(device, pivots_block, dtype)
        self.kernels = [self.launcher.kernel]
        self.packed = self.launcher.pack(batch, shape[-1], lanes_log2)

    def run(
        self, A: torch.Tensor, L: torch.Tensor, info: torch.Tensor, queue: int, verdict: int = 0
    ) -> torch.Tensor:
        """The log-determinants, which are NaN where `info` is set.

        The byte at `verdict`, if that is given, is set unless every matrix is clearly definite.
        """
        logdet = self.new_logdet()
        if self.blocks:
            addresses = A.data_ptr(), L.data_ptr(), info.data_ptr(), logdet.data_ptr(), verdict
            self.launcher.start(self.blocks, self.packed, addresses, queue)
        return logdet
