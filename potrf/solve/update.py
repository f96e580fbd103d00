"""Updating a factor by a few columns; see cuda/solve/update.cuh."""

import ctypes

import torch

from potrf.factor.control import TICKET_WORDS, check_grid, new_control
from potrf.factor.float64 import for_dtype
from potrf.factor.schedule import RESET_KERNEL, Tickets
from potrf.factor.sizes import ceil_div
from potrf.runtime.allocator import allocator
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.operands import BATCH_SIZES, PARTS, WHOLE, Batch, Call, Form, Sizes

UPDATE_WARPS = 4
MAX_RANK = 8  # of one launch
SQUARE_ENTRIES = 2 * 32 * 33  # of a warp's shared memory


class UpdateParams(Struct):
    _fields_ = (
        ("batch", Batch),
        *((name, ctypes.c_void_p) for name in ("control", "info")),
        ("matrices", Tickets),
        ("warps", ctypes.c_int),
    )


def update_block(dtype: torch.dtype, downdates: bool, warps: int = 1, rank: int = 1) -> Block:
    assumes = (
        f"kUpdateWarps == {UPDATE_WARPS} && kTicketWords == {TICKET_WORDS}",
        f"sizeof(UpdateWarpShared) == {SQUARE_ENTRIES} * sizeof(Real)",
        *BATCH_SIZES,
    )
    kernel = Kernel(
        "solve/update.cuh", f"update_kernel<{str(downdates).lower()}>", UpdateParams, assumes
    )
    entries = 2 * 32 * 4 + warps * (SQUARE_ENTRIES + rank * 32)
    return for_dtype(kernel, dtype), 32 * warps, 16 + dtype.itemsize * entries


class UpdatePlan:
    """For a lower factor of this form, and a V of that one. The result has this shape."""

    def __init__(
        self,
        device: Device,
        dtype: torch.dtype,
        factor: Form,
        v: Form,
        shape: Sizes,
        downdates: bool,
    ) -> None:
        call, n, rank = Call(dtype, factor, v, shape, by_columns=False), shape[-1], v[0][-1]
        self.device = device
        self.new_factor = allocator(device.memory, shape, dtype)
        self.new_info = allocator(device.memory, shape[:-2], torch.int32)
        squares = ceil_div(n, 32)
        warps = max(min(squares, UPDATE_WARPS), 1)
        blocks = ceil_div(squares, warps)
        self.blocks = call.count * blocks
        check_grid(self.blocks, shape)
        most = max(min(rank, MAX_RANK), 1)
        self.launcher = launcher_for(device, update_block, dtype, downdates, warps, most)
        self.kernels = [self.launcher.kernel, *[RESET_KERNEL] * (blocks > 1)]
        rotations = call.count * squares * most * 32 * dtype.itemsize
        self.words = TICKET_WORDS + ceil_div(call.count, 4) * 4 + rotations if blocks > 1 else 0
        # Each launch's parameters, and the bytes from V's start to its columns. All but the first
        # work in place.
        self.launches = []
        for first in range(0, max(rank, 1), MAX_RANK):
            columns = (*call.second[:-1], min(MAX_RANK, rank - first))
            operands = call.result if first else call.first, columns, call.result
            batch = call.batch(*operands, (PARTS["lower"], WHOLE, WHOLE))
            packed = self.launcher.pack(*batch, call.count, call.count, warps)
            self.launches.append((packed, first * v[1][-1] * dtype.itemsize))

    def run(
        self, L: torch.Tensor, V: torch.Tensor, queue: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The new factor and `info`."""
        result, info = self.new_factor(), self.new_info()
        if not self.blocks:
            return result, info.zero_()
        source, target = L.data_ptr(), result.data_ptr()
        for packed, offset in self.launches:
            control = new_control(self.device, self.words, queue) if self.words else info
            addresses = source, V.data_ptr() + offset, target, control.data_ptr(), info.data_ptr()
            self.launcher.start(self.blocks, packed, addresses, queue)
            source = target
        return result, info
