"""Plans that solve with a triangular matrix."""

import torch

from potrf.factor.control import TICKET_WORDS, check_grid
from potrf.factor.float64 import LARGE_SIDE
from potrf.factor.sizes import REG_TILE
from potrf.runtime.device import Device
from potrf.runtime.launcher import launcher_for
from potrf.solve.gemm import gemm_step, has_large_tiles
from potrf.solve.operands import PARTS, WHOLE, Call, Form, Operand, Sizes, transposed
from potrf.solve.plan import SolvePlan, Step
from potrf.solve.sizes import MAX_STEPS, steps_for
from potrf.solve.solve_kernels import (
    LONG_ROLES,
    MAX_SHORT_CHAIN,
    Known,
    chained_trsv_block,
    float64_trsm_block,
    long_trsv_block,
    trsm_block,
    trsv_block,
)

# TRSV reads T again for each right-hand-side block, and one of TRSM's holds 16 of those.
MAX_TRSV_RHS_BLOCKS = 4
# From so many tiles, and up to so many right-hand sides in all, inverting tiles repays its start.
MIN_LONG_CHAIN, MAX_LONG_CHAINS = 9, 4
# Of T, B and X, for a lower T and for an upper one.
BANDS = [(PARTS[f"strictly {part}"], WHOLE, WHOLE) for part in ("lower", "upper")]


def has_large_rhs_blocks(device: Device, count: int, sides: int, n: int) -> bool:
    """For TRSM in float64. Their chains are slower, so there must be many."""
    chains, multiprocessors = count * -(-sides // LARGE_SIDE), device.card.multiprocessors
    tasks = chains * -(-n // LARGE_SIDE)
    return min(sides, n) > 96 and 5 * chains > multiprocessors and tasks > 1.9 * multiprocessors


def trsm_step(
    device: Device,
    call: Call,
    operands: tuple[Operand, Operand, Operand],
    upper: bool,
    unit: bool = False,
    known: int = 0,
    scale: float = 1.0,
) -> Step:
    """X Tᵀ = scale B, for the operands T, B and X, of which T is read in one triangle."""
    t, b, x = operands
    sides, n = x[-2:]
    side = min(steps_for(n), MAX_STEPS[call.dtype]) * REG_TILE
    if call.dtype is torch.float32:
        launcher = launcher_for(device, trsm_block, side // REG_TILE, upper, n > side)
    else:
        if (has_large_tiles if known else has_large_rhs_blocks)(device, call.count, sides, n):
            side = LARGE_SIDE
        launcher = launcher_for(device, float64_trsm_block, side, n > side)
    tiles, chains = -(-n // side), call.count * -(-sides // side)
    check_grid(chains * tiles, call.shape)
    # A group is as many chains as the card holds blocks: fewer would wait, and more leave L2.
    group = device.card.multiprocessors * (2 if side < LARGE_SIDE else 1)
    packed = launcher.pack(*call.batch(t, b, x, BANDS[upper]), chains, group, unit, known, scale, 0)
    words = TICKET_WORDS + chains if tiles > 1 else 0  # a flag for each chain
    return launcher, chains * tiles, packed, (t[0], b[0], x[0]), words


def solve_steps(
    device: Device,
    call: Call,
    t: Operand,
    b: Operand,
    x: Operand,
    upper: bool,
    unit: bool,
    returns: bool,
) -> tuple[Step, ...]:
    """X Tᵀ = B. If it `returns`, T is lower, and a solve with its transpose follows in place."""
    dtype, sides, n = call.dtype, x[-2], x[-1]
    steps = min(steps_for(n), MAX_STEPS[dtype])
    width, chains = steps * REG_TILE, call.count * -(-sides // steps)
    tiles, solutions = -(-n // width), call.count * sides
    tasks = (1 + returns) * tiles  # in a chain
    if sides > MAX_TRSV_RHS_BLOCKS * steps:
        first = trsm_step(device, call, (t, b, x), upper, unit)
        if not returns:
            return (first,)
        return first, trsm_step(device, call, (transposed(t), x, x), True, unit)
    if tiles <= (MAX_SHORT_CHAIN if chains >= device.card.multiprocessors else 2):
        launcher, blocks, words = launcher_for(device, trsv_block, dtype, steps), chains, 0
    elif tiles >= MIN_LONG_CHAIN and solutions <= MAX_LONG_CHAINS and dtype is torch.float32:
        launcher, chains = launcher_for(device, long_trsv_block), solutions
        blocks = chains * tasks * LONG_ROLES
        words = TICKET_WORDS + chains * tasks * (LONG_ROLES + 1) * width  # the solver has two
    else:
        launcher, blocks = launcher_for(device, chained_trsv_block, dtype), chains * tasks
        words = TICKET_WORDS + solutions * tasks * width * dtype.itemsize // 4
    check_grid(blocks, call.shape)
    group = 2 * device.card.multiprocessors
    packed = launcher.pack(*call.batch(t, b, x, BANDS[upper]), chains, group, unit, 0, 1.0, returns)
    return ((launcher, blocks, packed, (t[0], b[0], x[0]), words),)


def trsm_plan(
    device: Device,
    dtype: torch.dtype,
    a: Form,
    b: Form,
    shape: Sizes,
    upper: bool,
    left: bool,
    unit: bool,
) -> SolvePlan:
    """A X = B, or with `left` false X A = B."""
    call = Call(dtype, a, b, shape, by_columns=True)
    t, given, x = call.first, call.second, call.result
    t, given, x = (t, transposed(given), transposed(x)) if left else (transposed(t), given, x)
    return SolvePlan(
        device, call, *solve_steps(device, call, t, given, x, upper == left, unit, False)
    )


def potrs_plan(
    device: Device, dtype: torch.dtype, factor: Form, b: Form, shape: Sizes, upper: bool
) -> SolvePlan:
    """L Lᵀ X = B."""
    call = Call(dtype, factor, b, shape, by_columns=True)
    lower = transposed(call.first) if upper else call.first
    given, x = transposed(call.second), transposed(call.result)
    return SolvePlan(device, call, *solve_steps(device, call, lower, given, x, False, False, True))


def potri_plan(
    device: Device, dtype: torch.dtype, factor: Form, w: Form, shape: Sizes, upper: bool
) -> SolvePlan:
    """The inverse X of A = L Lᵀ, as Wᵀ W. The second operand is room for W = L⁻¹.

    W solves W L = I, as in LAPACK. That bounds the residual A X - I, and L W = I would not.
    """
    call = Call(dtype, factor, w, shape, by_columns=True)
    room, t = transposed(call.second), call.first if upper else transposed(call.first)
    invert = trsm_step(device, call, (t, room, room), upper=True, known=Known.INVERSE)
    operands = transposed(room), room, transposed(call.result)
    square = gemm_step(device, call, operands, ("upper", "lower", "symmetric"), 1.0)
    return SolvePlan(device, call, invert, square)


def gradient_plan(
    device: Device, dtype: torch.dtype, factor: Form, gradient: Form, shape: Sizes
) -> SolvePlan:
    """A's gradient from L's, G: Y L⁻¹ / 2, where Lᵀ Y = S and S mirrors Lᵀ G's lower triangle.

    Y's lower triangle is G's, and the result is symmetric. All steps are made in its place.
    """
    call = Call(dtype, factor, gradient, shape, by_columns=False)
    upper, g, x = transposed(call.first), call.second, call.result
    steps = (
        gemm_step(device, call, (upper, g, x), ("upper", "lower", "symmetric"), 1.0),
        trsm_step(
            device, call, (upper, transposed(g), transposed(x)), upper=True, known=Known.UPPER_PART
        ),
        trsm_step(device, call, (upper, x, x), upper=True, known=Known.SYMMETRY, scale=0.5),
    )
    return SolvePlan(device, call, *steps)
