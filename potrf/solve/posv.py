"""Factoring small matrices and solving with them in one launch; see cuda/solve/posv.cuh."""

import ctypes

import torch

from potrf.factor.attempts import Layout
from potrf.factor.control import check_grid
from potrf.factor.float64 import FRAMES, for_dtype
from potrf.factor.sizes import ceil_div
from potrf.factor.small import FRAME_LANES, MAX_SMALL_ORDER, SmallConfig, SmallParams
from potrf.runtime.allocator import allocator
from potrf.runtime.device import Card, Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.info import INFO_KERNEL
from potrf.solve.operands import BATCH_SIZES, Batch, Call, Form, Sizes, transposed
from potrf.solve.pivots import Verdict
from potrf.solve.sizes import DIVISOR_ENTRIES

MAX_TINY_ORDER = 8  # up to which one lane holds a matrix
MAX_FUSED_SIDES = 16  # a matrix's lanes take them in turn, where TRSM takes a tile at a time
MAX_SHARING_BLOCKS = 4  # for each multiprocessor, if blocks share right-hand sides
# The orders that a kernel is compiled for. Each past the tiny ones is a frame of the small kernel.
POSV_ORDERS = {
    dtype: sorted({*range(1, MAX_TINY_ORDER + 1), *frames}) for dtype, frames in FRAMES.items()
}


class PosvParams(Struct):
    _fields_ = (
        ("factoring", SmallParams),
        ("batch", Batch),
        ("verdict", Verdict),
        ("max_correction", ctypes.c_float),
        ("shares", ctypes.c_uint32),
        ("sides_in_share", ctypes.c_uint32),
    )


def is_fused(a_shape: Sizes, x_shape: Sizes) -> bool:
    """Each matrix must have right-hand sides of its own, or it would be factored many times."""
    return (
        0 < a_shape[-1] <= MAX_SMALL_ORDER
        and x_shape[-1] <= MAX_FUSED_SIDES
        and a_shape[:-2] == x_shape[:-2]
    )


def small_factor_sizes(dtype: torch.dtype, frame: int) -> tuple[str, int, tuple[str, ...]]:
    """A SmallFactor's template arguments and shared bytes, and the assumptions behind them."""
    small, arguments = SmallConfig(frame), f"{frame}, {FRAME_LANES[frame]}"
    size = dtype.itemsize * (small.shared_entries + DIVISOR_ENTRIES * small.per_warp * frame)
    return (
        arguments,
        size,
        (*small.kernel().assumes, f"SmallFactor<{arguments}>::kSharedBytes == {size}"),
    )


def posv_block(dtype: torch.dtype, order: int, layout: int, corrects: bool) -> Block:
    if order <= MAX_TINY_ORDER:
        family, arguments, shared_bytes = (
            "tiny_posv",
            str(order),
            dtype.itemsize * 32 * (order * order | 1),
        )
        assumes: tuple[str, ...] = (f"TinyFactor<{order}>::kSharedBytes == {shared_bytes}",)
    else:
        family, (arguments, shared_bytes, assumes) = "posv", small_factor_sizes(dtype, order)
    name = f"{family}_kernel<{arguments}, {str(corrects).lower()}>"
    kernel = Kernel(f"solve/{family}.cuh", name, PosvParams, (*assumes, *BATCH_SIZES))
    return Layout(layout).of(for_dtype(kernel, dtype)), 32, shared_bytes


def share_sides(card: Card, blocks: int, sides: int, at_once: int) -> tuple[int, int]:
    """How many blocks take the same matrices, and how many right-hand sides each of them takes."""
    turns = max(ceil_div(sides, at_once), 1)
    each = ceil_div(turns, max(MAX_SHARING_BLOCKS * card.multiprocessors // max(blocks, 1), 1))
    return ceil_div(turns, each), each * at_once


class PosvPlan:
    """For an A whose matrices lie one after another, in this layout. X has this shape.

    Any `max_correction` takes the kernel that can correct, which is also quicker for many sides.
    """

    def __init__(
        self,
        device: Device,
        dtype: torch.dtype,
        b: Form,
        shape: Sizes,
        layout: int,
        max_correction: float | None = None,
    ) -> None:
        self.new_result = allocator(device.memory, shape, dtype, by_columns=True)
        self.new_info = allocator(device.memory, shape[:-2], torch.int32)
        call, n = Call(dtype, b, b, shape, by_columns=True), shape[-2]
        order = next(each for each in POSV_ORDERS[dtype] if n <= each)
        is_tiny, corrects = n <= MAX_TINY_ORDER, max_correction is not None
        blocks = ceil_div(call.count, 32 if is_tiny else 32 // FRAME_LANES[order])
        groups = 1 if is_tiny else 4 * FRAME_LANES[order] // order  # as SmallFactor's kGroups
        at_once = groups * (4 if corrects and not is_tiny else 1)
        sharing = share_sides(device.card, blocks, shape[-1], at_once)
        self.blocks = blocks * sharing[0]
        check_grid(self.blocks, shape)
        self.launcher = launcher_for(device, posv_block, dtype, order, layout, corrects)
        self.kernels = [self.launcher.kernel, INFO_KERNEL]
        x, factoring = transposed(call.result), (call.count, n, 0, 0.0, 0.0)
        self.packed = self.launcher.pack(
            *factoring, *call.batch(x, transposed(call.second), x), max_correction or 0.0, *sharing
        )

    def run(
        self, A: torch.Tensor, B: torch.Tensor, queue: int, verdict: int = 0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """X and `info`. `verdict` is as for a PivotsPlan."""
        X, info = self.new_result(), self.new_info()
        if self.blocks:
            x = X.data_ptr()
            addresses = A.data_ptr(), 0, info.data_ptr(), x, B.data_ptr(), x, verdict
            self.launcher.start(self.blocks, self.packed, addresses, queue)
        return X, info
