"""Solves with a triangular matrix; see cuda/solve/task.cuh."""

import ctypes
import dataclasses
import enum

from potrf.factor.sizes import REG_TILE, ceil_div
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct
from potrf.solve.gemm import gemm_step
from potrf.solve.operands import BATCH_SIZES, Batch, Operand, batch_of
from potrf.solve.plan import SolvePlan, Step
from potrf.solve.sizes import DIVISOR_BYTES, MAX_STEPS, steps_for

TICKET_WORDS = 4
# Each bundle of TRSV's reads T again, where TRSM's one bundle has room for 16 of them.
MAX_TRSV_BUNDLES = 4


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


def quad_matrix_bytes(order: int) -> int:
    return 4 * order * (order + 4)


@dataclasses.dataclass(frozen=True)
class SolveConfig:
    steps: int
    few: bool  # whether it is TRSV, for few right-hand sides, and not TRSM

    @property
    def width(self) -> int:
        return self.steps * REG_TILE

    @property
    def bundle(self) -> int:
        return self.steps if self.few else self.width

    @property
    def shared_bytes(self) -> int:
        common = quad_matrix_bytes(self.width) + DIVISOR_BYTES * self.width + 16
        return common + self.few * 8 * self.steps * self.width

    def kernel(self, upper: bool) -> Kernel:
        family = "trsv" if self.few else "trsm"
        sizes = (
            f"sizeof({family.title()}Shared<{self.steps}>) == {self.shared_bytes}",
            f"kMaxSteps == {MAX_STEPS} && kTicketWords == {TICKET_WORDS}",
        )
        name = f"{family}_kernel<{self.steps}, {str(upper).lower()}>"
        return Kernel(
            f"solve/{family}.cuh", name, SolveParams, (*sizes, *BATCH_SIZES, *KNOWN_NUMBERS)
        )

    def group(self, card: Card) -> int:
        """As many chains as the card holds blocks: fewer would wait, and more would leave L2."""
        return card.multiprocessors * (2 if self.few else 1)


def solve_config(n: int, right_sides: int) -> SolveConfig:
    steps = steps_for(n)
    return SolveConfig(steps, few=right_sides <= MAX_TRSV_BUNDLES * steps)


def solve_step(
    device: Device,
    t: Operand,
    b: Operand,
    x: Operand,
    upper: bool,
    unit: bool = False,
    known: Known = Known.NOTHING,
    scale: float = 1.0,
) -> Step:
    """X Tᵀ = scale B, where `t` is read in one triangle. A scale needs something `known`."""
    config = SolveConfig(steps_for(t.rows), few=False) if known else solve_config(t.rows, x.rows)
    operands = t.only("strictly upper" if upper else "strictly lower"), b, x
    tiles, chains = ceil_div(t.rows, config.width), x.count * ceil_div(x.rows, config.bundle)
    params = SolveParams(
        batch_of(operands), None, chains, config.group(device.card), unit, known, scale
    )
    grid = chains * tiles, 32 * config.steps, config.shared_bytes
    # TRSV's mail takes each tile of X but the last; TRSM has a flag for each chain.
    hand_overs = x.count * x.rows * (tiles - 1) * config.width if config.few else chains
    words = TICKET_WORDS + ceil_div(hand_overs, 4) * 4 if tiles > 1 else 0
    return Step(Launch(device, config.kernel(upper), *grid, params), operands, words)


def trsm_plan(
    device: Device,
    a: Operand,
    b: Operand,
    shape: tuple[int, ...],
    upper: bool,
    left: bool,
    unit: bool,
) -> SolvePlan:
    """A X = B, or with `left` false X A = B."""
    x = Operand.result(shape, by_columns=True)
    operands = (a, b.mT, x.mT) if left else (a.mT, b, x)
    return SolvePlan(x, [solve_step(device, *operands, upper == left, unit)])


def potrs_plan(
    device: Device, factor: Operand, b: Operand, shape: tuple[int, ...], upper: bool
) -> SolvePlan:
    """L Lᵀ X = B. The second solve is made in place."""
    x, lower = Operand.result(shape, by_columns=True), factor.mT if upper else factor
    forward = solve_step(device, lower, b.mT, x.mT, upper=False)
    return SolvePlan(x, [forward, solve_step(device, lower.mT, x.mT, x.mT, upper=True)])


def trtri_plan(
    device: Device, factor: Operand, _: Operand, shape: tuple[int, ...], upper: bool
) -> SolvePlan:
    """The upper triangle of L⁻ᵀ. The rest of the result may hold anything."""
    x, lower = Operand.result(shape, by_columns=False), factor.mT if upper else factor
    return SolvePlan(x, [solve_step(device, lower, x, x, upper=False, known=Known.INVERSE)])


def gradient_plan(device: Device, factor: Operand, g: Operand, shape: tuple[int, ...]) -> SolvePlan:
    """A's gradient from L's, G: Y L⁻¹ / 2, where Lᵀ Y = S and S mirrors Lᵀ G's lower triangle.

    Y's lower triangle is G's, and the result is symmetric. All steps are made in its place.
    """
    x, upper = Operand.result(shape, by_columns=False), factor.mT
    steps = (
        gemm_step(device, upper, g, x, ("upper", "lower", "symmetric"), 1.0),
        solve_step(device, upper, g.mT, x.mT, upper=True, known=Known.UPPER_PART),
        solve_step(device, upper, x, x, upper=True, known=Known.SYMMETRY, scale=0.5),
    )
    return SolvePlan(x, steps)
