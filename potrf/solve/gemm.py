"""Products in which any matrix may be a triangle; see cuda/solve/gemm.cuh."""

import ctypes

import torch

from potrf.factor.control import check_grid
from potrf.factor.float64 import LARGE_SIDE, float64_block, ring_bytes
from potrf.factor.sizes import REG_TILE, ceil_div
from potrf.runtime.allocator import dense_strides
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.operands import BATCH_SIZES, PARTS, Batch, Call, Form, Operand, Sizes, transposed
from potrf.solve.plan import SolvePlan, Step
from potrf.solve.sizes import (
    K_BLOCK_DEPTH,
    MAX_STEPS,
    RING_BYTES,
    stages_bytes,
    steps_for,
    tf32_threads,
)

MIN_LARGE_ORDER = 385
MIN_LARGE_TILES = 7  # for each multiprocessor
MIN_PIECE_DEPTH = 1024  # a shorter piece would not repay the sum of the pieces


class GemmParams(Struct):
    _fields_ = (
        ("batch", Batch),
        ("scale", ctypes.c_float),
        *((name, ctypes.c_int) for name in ("mirrors", "pieces", "piece_depth")),
        ("piece_stride", ctypes.c_int64),
    )


def gemm_block(dtype: torch.dtype, steps: int) -> Block:
    if dtype is torch.float64:
        side = steps * REG_TILE
        size = ring_bytes(side) + 128
        assumes = f"sizeof(fp64::GemmShared<{side}>) == {size}", *BATCH_SIZES
        return float64_block(
            "solve/float64/gemm.cuh", "gemm_kernel", GemmParams, side, size, *assumes
        )
    size = stages_bytes(steps) + RING_BYTES * (steps == MAX_STEPS[dtype])
    sizes = f"kTf32BlockDepth == {K_BLOCK_DEPTH} && sizeof(GemmShared<{steps}>) == {size}"
    kernel = Kernel("solve/gemm.cuh", f"gemm_kernel<{steps}>", GemmParams, (sizes, *BATCH_SIZES))
    return kernel, tf32_threads(steps), size


def tiling_of(device: Device, call: Call, rows: int, columns: int) -> tuple[int, int]:
    """The steps of a tile's side, and the number of tiles in results of these sides."""
    steps = min(steps_for(max(rows, columns)), MAX_STEPS[call.dtype])
    if call.dtype is torch.float64 and has_large_tiles(device, call.count, rows, columns):
        steps = LARGE_SIDE // REG_TILE
    side = steps * REG_TILE
    return steps, call.count * ceil_div(rows, side) * ceil_div(columns, side)


def has_large_tiles(device: Device, count: int, rows: int, columns: int) -> bool:
    """For results in float64. Those tiles read less, but need more work to keep the card busy."""
    tiles = count * ceil_div(rows, LARGE_SIDE) * ceil_div(columns, LARGE_SIDE)
    return (
        min(rows, columns) >= MIN_LARGE_ORDER
        and tiles >= MIN_LARGE_TILES * device.card.multiprocessors
    )


def gemm_step(
    device: Device,
    call: Call,
    operands: tuple[Operand, Operand, Operand],
    parts: tuple[str, str, str],
    scale: float,
    pieces: int = 1,
) -> Step:
    """C = scale A B, from and to these parts. A "symmetric" C is its lower triangle, mirrored.

    Each further piece of the depth has a C of its own, after the one before.
    """
    (a, b, c), mirrors = operands, parts[2] == "symmetric"
    lowest, highest = PARTS[parts[1]]
    bands = PARTS[parts[0]], (-highest, -lowest), PARTS["lower" if mirrors else parts[2]]
    steps, tiles = tiling_of(device, call, c[-2], c[-1])
    depth, entries = (
        ceil_div(a[-1], pieces * K_BLOCK_DEPTH) * K_BLOCK_DEPTH,
        call.count * c[-2] * c[-1],
    )
    check_grid(tiles * pieces, call.shape)
    launcher = launcher_for(device, gemm_block, call.dtype, steps)
    packed = launcher.pack(
        *call.batch(a, transposed(b), c, bands), scale, mirrors, pieces, depth, entries
    )
    return launcher, tiles * pieces, packed, (a[0], b[0], c[0]), 0


def gemm_plan(
    device: Device,
    dtype: torch.dtype,
    a: Form,
    b: Form,
    shape: Sizes,
    parts: tuple[str, str, str],
    scale: float,
) -> SolvePlan:
    """Where the depth is cut into pieces, the result has a first dimension to be summed over."""
    call = Call(dtype, a, b, shape, by_columns=False)
    room = device.card.multiprocessors // max(tiling_of(device, call, *shape[-2:])[1], 1)
    pieces = max(1, min(room, a[0][-1] // MIN_PIECE_DEPTH))
    step = gemm_step(device, call, (call.first, call.second, call.result), parts, scale, pieces)
    plan = SolvePlan(device, call, step)
    if pieces > 1:
        plan.form = (pieces, *shape), dense_strides((pieces, *shape)), dtype
    return plan
