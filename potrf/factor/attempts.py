"""What every kernel that factors is given; see cuda/factor/attempt.cuh."""

import ctypes
import dataclasses
import enum
from typing import Literal

from potrf.runtime.kernel import Kernel, Struct

Precision = Literal["highest", "high", "medium"]

# The least pivot that `highest` takes as clear of its rounding errors, in Margins' units.
# Larger orders err more.
MAX_SHORT_SUM = 192
MIN_PIVOT_OF_SHORT_SUM, MIN_PIVOT = 32.0, 256.0


class Attempt(enum.IntEnum):
    """A matrix that faults in one attempt is factored again in the next."""

    HIGH = 0
    HIGHEST = 1
    PLAIN = 2
    ABANDONED = 3


ATTEMPT_NUMBERS = tuple(f"k{each.name.title()} == {each.value}" for each in Attempt)


class Margins(Struct):
    _fields_ = (("min_pivot", ctypes.c_float), ("shift", ctypes.c_float))


@dataclasses.dataclass(frozen=True)
class AttemptPolicy:
    """The attempts that a caller allows."""

    precision: Precision
    last: Attempt = Attempt.PLAIN
    guards_residual: bool = False  # whether `high` must also keep the leaderboard's limit
    seed: int = 0  # of the scrambling at `high`
    is_plain: bool = False  # whether plain FP32 is its only attempt, which the tile kernel makes

    @property
    def base(self) -> Attempt:
        if self.is_plain:
            return Attempt.PLAIN
        return Attempt.HIGHEST if self.precision == "highest" else Attempt.HIGH

    def margins(self, n: int) -> Margins:
        """A caller that abandons a matrix wants any factor that it can get, even with the diagonal
        times 1 + 4 n eps. Any other wants to know whether the matrix as given has one."""
        if self.last == Attempt.ABANDONED:
            return Margins(0, n * 2**-21)
        return Margins(MIN_PIVOT_OF_SHORT_SUM if n <= MAX_SHORT_SUM else MIN_PIVOT, 0)


def ranked(kernel: Kernel) -> Kernel:
    """The leaderboard's build of a kernel with no attempt at `high`, which has fewer checks."""
    return kernel.defining("POTRF_RANKED true")


class Operands(Struct):
    _fields_ = (("input", ctypes.c_void_p), ("output", ctypes.c_void_p))


class Layout(enum.IntFlag):
    """How the operands are stored."""

    BY_ROWS = 0
    INPUT_BY_COLUMNS = 1
    OUTPUT_BY_COLUMNS = 2
    OUTPUT_HOLDS_PACKED_L = 4  # in its other triangle; its order is rounded up to a multiple of 16
    ROWS_ALIGNED = 8  # each starts on a 16-byte boundary
    ROWS_UNALIGNED = 16  # some may not; with neither of these, the kernel finds out

    def of(self, kernel: Kernel) -> Kernel:
        """The same kernel, compiled for this layout; see cuda/factor/operands.cuh."""
        return kernel.defining(f"POTRF_LAYOUT {self.value}") if self else kernel
