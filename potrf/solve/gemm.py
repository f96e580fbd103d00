"""Products in which any matrix may be a triangle; see cuda/solve/gemm.cuh."""

import ctypes

from potrf.factor.sizes import REG_TILE, ceil_div
from potrf.runtime.allocator import dense_strides
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.operands import BATCH_SIZES, PARTS, Batch, Call, Form, Operand, Sizes, transposed
from potrf.solve.plan import SolvePlan, Step, check_grid
from potrf.solve.sizes import steps_for

SLAB = 32
MIN_PIECE_DEPTH = 1024  # a shorter piece would not repay the sum of the pieces


class GemmParams(Struct):
    _fields_ = (
        ("batch", Batch),
        ("scale", ctypes.c_float),
        *((name, ctypes.c_int) for name in ("mirrors", "pieces", "piece_depth")),
        ("piece_stride", ctypes.c_int64),
    )


def gemm_block(steps: int) -> Block:
    shared_bytes = 2 * 2 * steps * REG_TILE * SLAB * 4  # two stages, each with two parts of a slab
    sizes = f"kSlab == {SLAB} && 2 * sizeof(SlabStage<{steps}>) == {shared_bytes}"
    kernel = Kernel("solve/gemm.cuh", f"gemm_kernel<{steps}>", GemmParams, (sizes, *BATCH_SIZES))
    return kernel, 32 * steps, shared_bytes


def tiling_of(call: Call) -> tuple[int, int]:
    """The steps of a tile's side, and the number of tiles in the result."""
    rows, columns = call.shape[-2:]
    steps = steps_for(max(rows, columns))
    side = steps * REG_TILE
    return steps, call.count * ceil_div(rows, side) * ceil_div(columns, side)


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
    steps, tiles = tiling_of(call)
    depth, entries = ceil_div(a[-1], pieces * SLAB) * SLAB, call.count * c[-2] * c[-1]
    check_grid(tiles * pieces, call.shape)
    launcher = launcher_for(device, gemm_block, steps)
    packed = launcher.pack(
        *call.batch(a, transposed(b), c, bands), scale, mirrors, pieces, depth, entries
    )
    return launcher, tiles * pieces, packed, (a[0], b[0], c[0]), 0


def gemm_plan(
    device: Device, a: Form, b: Form, shape: Sizes, parts: tuple[str, str, str], scale: float
) -> SolvePlan:
    """Where the depth is cut into pieces, the result has a first dimension to be summed over."""
    call = Call(a, b, shape, by_columns=False)
    room = device.card.multiprocessors // max(tiling_of(call)[1], 1)
    pieces = max(1, min(room, a[0][-1] // MIN_PIECE_DEPTH))
    step = gemm_step(device, call, (call.first, call.second, call.result), parts, scale, pieces)
    if pieces == 1:
        return SolvePlan(device, shape, call.strides, step)
    return SolvePlan(device, (pieces, *shape), dense_strides((pieces, *shape)), step)
