"""The kernels that solve with a triangular matrix; see cuda/solve/task.cuh."""

import ctypes
import enum

import torch

from potrf.factor.control import TICKET_WORDS
from potrf.factor.float64 import (
    LARGE_SIDE,
    float64_block,
    for_dtype,
    ring_bytes,
    step_bytes,
    triangle_bytes,
)
from potrf.factor.schedule import Tickets
from potrf.factor.sizes import REG_TILE, ceil_div
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block
from potrf.solve.operands import BATCH_SIZES, Batch
from potrf.solve.sizes import DIVISOR_ENTRIES, MAX_STEPS, RING_BYTES, stages_bytes, tf32_threads

MAX_SHORT_CHAIN = 5  # of tiles, that one block can take
LONG_ROLES = 3  # the blocks of each position in a long chain


class Known(enum.IntEnum):
    """What is known of X beforehand."""

    NOTHING = 0
    INVERSE = 1
    UPPER_PART = 2
    SYMMETRY = 3


KNOWN_NUMBERS = tuple(f"k{each.name.title().replace('_', '')} == {each.value}" for each in Known)


class SolveParams(Struct):
    _fields_ = (
        ("batch", Batch),
        ("control", ctypes.c_void_p),
        ("chains", Tickets),
        *((name, ctypes.c_int) for name in ("unit_diagonal", "known")),
        ("scale", ctypes.c_float),
        ("returns", ctypes.c_int),
    )


def assumptions(dtype: torch.dtype, shared: str, size: int) -> tuple[str, ...]:
    sizes = f"kMaxSteps == {MAX_STEPS[dtype]} && kTicketWords == {TICKET_WORDS}"
    return f"sizeof({shared}) == {size}", sizes, *BATCH_SIZES, *KNOWN_NUMBERS


def substituting_block(
    dtype: torch.dtype, header: str, name: str, shared: str, steps: int, vectors: int
) -> Block:
    """Its shared memory has T's tile on the diagonal, and so many vectors."""
    width = steps * REG_TILE
    size = dtype.itemsize * width * (width + 4 + DIVISOR_ENTRIES + vectors) + 16
    kernel = Kernel(f"solve/{header}.cuh", name, SolveParams, assumptions(dtype, shared, size))
    return for_dtype(kernel, dtype), 32 * steps, size


def trsv_block(dtype: torch.dtype, steps: int) -> Block:
    vectors = steps * (MAX_SHORT_CHAIN if steps == MAX_STEPS[dtype] else 1)
    return substituting_block(
        dtype, "trsv", f"trsv_kernel<{steps}>", f"TrsvShared<{steps}>", steps, vectors
    )


def chained_trsv_block(dtype: torch.dtype) -> Block:
    steps, name = MAX_STEPS[dtype], "chained_trsv_kernel"
    return substituting_block(dtype, "trsv", name, "ChainedTrsvShared", steps, 3 * steps)


def long_trsv_block() -> Block:
    """The size of its shared memory holds LONG_ROLES to the device code's."""
    names = "long_trsv", "long_trsv_kernel", "LongTrsvShared"
    return substituting_block(torch.float32, *names, MAX_STEPS[torch.float32], LONG_ROLES + 4)


def trsm_block(steps: int, upper: bool, has_chain: bool) -> Block:
    width, chain = steps * REG_TILE, str(has_chain).lower()
    size = stages_bytes(steps) if has_chain else 4 * width * (width + 4)
    size += 4 * DIVISOR_ENTRIES * width + RING_BYTES + 48
    assumes = assumptions(torch.float32, f"TrsmShared<{steps}, {chain}>", size)
    name = f"trsm_kernel<{steps}, {str(upper).lower()}, {chain}>"
    threads = tf32_threads(steps) if has_chain else 32 * steps
    return Kernel("solve/trsm.cuh", name, SolveParams, assumes), threads, size


def float64_trsm_block(side: int, has_ring: bool) -> Block:
    """It serves both triangles."""
    head, triangle = ceil_div(8 * DIVISOR_ENTRIES * side + 20, 128) * 128, triangle_bytes(side)
    whole = head + triangle * (side < LARGE_SIDE) + ring_bytes(side)
    size = whole if has_ring else head + triangle + step_bytes(side)
    assumes = assumptions(torch.float64, f"fp64::TrsmShared<{side}>", whole)
    return float64_block("solve/float64/trsm.cuh", "trsm_kernel", SolveParams, side, size, *assumes)


def solve_blocks(dtype: torch.dtype, steps: int) -> list[Block]:
    """All that a solve may take whose order has so many steps, by `steps_for`."""
    own, both = min(steps, MAX_STEPS[dtype]), (False, True)
    blocks = [trsv_block(dtype, own)]
    if steps == 8:
        blocks.append(chained_trsv_block(dtype))
    if dtype is torch.float64:
        return blocks + [float64_trsm_block(each * REG_TILE, True) for each in {own, steps}]
    blocks += [trsm_block(steps, upper, False) for upper in both]
    if steps == 8:
        blocks += [*(trsm_block(steps, upper, True) for upper in both), long_trsv_block()]
    return blocks
