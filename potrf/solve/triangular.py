"""Solves with a triangular matrix; see cuda/solve/task.cuh."""

import ctypes
import enum

from potrf.factor.sizes import REG_TILE
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.gemm import gemm_step
from potrf.solve.operands import (
    BATCH_SIZES,
    PARTS,
    WHOLE,
    Batch,
    Call,
    Form,
    Operand,
    Sizes,
    transposed,
)
from potrf.solve.plan import SolvePlan, Step, check_grid
from potrf.solve.sizes import DIVISOR_BYTES, MAX_STEPS, steps_for

TICKET_WORDS = 4
# Each bundle of TRSV's reads T again, where TRSM's one bundle has room for 16 of them.
MAX_TRSV_BUNDLES = 4
# Of T, B and X, for a lower T and for an upper one.
BANDS = [(PARTS[f"strictly {part}"], WHOLE, WHOLE) for part in ("lower", "upper")]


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
        *((name, ctypes.c_uint32) for name in ("chains", "group")),
        *((name, ctypes.c_int) for name in ("unit_diagonal", "known")),
        ("scale", ctypes.c_float),
    )


def solve_block(steps: int, few: bool, upper: bool) -> Block:
    """TRSV for `few` right-hand sides, or else TRSM."""
    family, width = "trsv" if few else "trsm", steps * REG_TILE
    shared_bytes = 4 * width * (width + 4) + DIVISOR_BYTES * width + 16 + few * 8 * steps * width
    assumes = (
        f"sizeof({family.title()}Shared<{steps}>) == {shared_bytes}",
        f"kMaxSteps == {MAX_STEPS} && kTicketWords == {TICKET_WORDS}",
        *BATCH_SIZES,
        *KNOWN_NUMBERS,
    )
    name = f"{family}_kernel<{steps}, {str(upper).lower()}>"
    return Kernel(f"solve/{family}.cuh", name, SolveParams, assumes), 32 * steps, shared_bytes


class Solves:
    """A call's solves of order n, for so many right-hand sides. Only TRSM uses what is known."""

    def __init__(self, device: Device, call: Call, n: int, sides: int, knows: bool = False) -> None:
        steps = steps_for(n)
        width, few = steps * REG_TILE, not knows and sides <= MAX_TRSV_BUNDLES * steps
        tiles, chains = -(-n // width), call.count * -(-sides // (steps if few else width))
        check_grid(chains * tiles, call.shape)
        self.call, self.kernel, self.blocks = (
            call,
            (device, solve_block, steps, few),
            chains * tiles,
        )
        # A group is as many chains as the card holds blocks: fewer would wait, and more leave L2.
        self.chains, self.group = chains, device.card.multiprocessors * (2 if few else 1)
        # TRSV's mail takes each tile of X but the last; TRSM has a flag for each chain.
        hand_overs = call.count * sides * (tiles - 1) * width if few else chains
        self.words = TICKET_WORDS + (hand_overs + 3) // 4 * 4 if tiles > 1 else 0

    def step(
        self,
        t: Operand,
        b: Operand,
        x: Operand,
        upper: bool,
        unit: bool = False,
        known: int = 0,
        scale: float = 1.0,
    ) -> Step:
        """X Tᵀ = scale B, where `t` is read in one triangle. A scale needs something `known`."""
        launcher, batch = launcher_for(*self.kernel, upper), self.call.batch(t, b, x, BANDS[upper])
        packed = launcher.pack(*batch, self.chains, self.group, unit, known, scale)
        return launcher, self.blocks, packed, (t[0], b[0], x[0]), self.words


def trsm_plan(
    device: Device, a: Form, b: Form, shape: Sizes, upper: bool, left: bool, unit: bool
) -> SolvePlan:
    """A X = B, or with `left` false X A = B."""
    call = Call(a, b, shape, by_columns=True)
    t, given, x = call.first, call.second, call.result
    t, given, x = (t, transposed(given), transposed(x)) if left else (transposed(t), given, x)
    step = Solves(device, call, x[-1], x[-2]).step(t, given, x, upper == left, unit)
    return SolvePlan(device, shape, call.strides, step)


def potrs_plan(device: Device, factor: Form, b: Form, shape: Sizes, upper: bool) -> SolvePlan:
    """L Lᵀ X = B. The second solve is made in place."""
    call = Call(factor, b, shape, by_columns=True)
    solves, x = Solves(device, call, shape[-2], shape[-1]), transposed(call.result)
    lower = transposed(call.first) if upper else call.first
    forward = solves.step(lower, transposed(call.second), x, False)
    return SolvePlan(
        device, shape, call.strides, forward, solves.step(transposed(lower), x, x, True)
    )


def potri_plan(device: Device, factor: Form, w: Form, shape: Sizes, upper: bool) -> SolvePlan:
    """The inverse of L Lᵀ, as W Wᵀ. The second operand is room for W, the upper triangle of L⁻ᵀ."""
    call = Call(factor, w, shape, by_columns=True)
    solves = Solves(device, call, shape[-1], shape[-1], knows=True)
    room, lower = call.second, transposed(call.first) if upper else call.first
    invert = solves.step(lower, room, room, upper=False, known=Known.INVERSE)
    operands = room, transposed(room), transposed(call.result)
    square = gemm_step(device, call, operands, ("upper", "lower", "symmetric"), 1.0)
    return SolvePlan(device, shape, call.strides, invert, square)


def gradient_plan(device: Device, factor: Form, gradient: Form, shape: Sizes) -> SolvePlan:
    """A's gradient from L's, G: Y L⁻¹ / 2, where Lᵀ Y = S and S mirrors Lᵀ G's lower triangle.

    Y's lower triangle is G's, and the result is symmetric. All steps are made in its place.
    """
    call = Call(factor, gradient, shape, by_columns=False)
    solves = Solves(device, call, shape[-1], shape[-1], knows=True)
    upper, g, x = transposed(call.first), call.second, call.result
    steps = (
        gemm_step(device, call, (upper, g, x), ("upper", "lower", "symmetric"), 1.0),
        solves.step(upper, transposed(g), transposed(x), upper=True, known=Known.UPPER_PART),
        solves.step(upper, x, x, upper=True, known=Known.SYMMETRY, scale=0.5),
    )
    return SolvePlan(device, shape, call.strides, *steps)
