"""Whether any matrix of a batch has failed to factor; see cuda/solve/info.cuh."""

import ctypes

import torch

from potrf.factor.sizes import ceil_div
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.pivots import Verdict

INFO_THREADS = 256


class InfoParams(Struct):
    _fields_ = (("info", ctypes.c_void_p), ("verdict", Verdict), ("batch", ctypes.c_int64))


INFO_KERNEL = Kernel("solve/info.cuh", "info_kernel", InfoParams)


def info_block() -> Block:
    return INFO_KERNEL, INFO_THREADS, 0


class InfoPlan:
    """For a dense `info` of so many entries, and not none."""

    def __init__(self, device: Device, batch: int) -> None:
        self.blocks = min(ceil_div(batch, INFO_THREADS), 4 * device.card.multiprocessors)
        self.launcher = launcher_for(device, info_block)
        self.kernels, self.packed = [INFO_KERNEL], self.launcher.pack(batch)

    def run(self, info: torch.Tensor, queue: int, verdict: int) -> None:
        """The byte at `verdict` is set unless `info` is all zero."""
        self.launcher.start(self.blocks, self.packed, (info.data_ptr(), verdict), queue)
