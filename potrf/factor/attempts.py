"""What every kernel that factors is given; see cuda/factor/attempt.cuh."""

import ctypes
import dataclasses
import enum
from typing import Literal

from potrf.runtime.kernel import Struct

Precision = Literal["highest", "high", "medium"]


class Attempt(enum.IntEnum):
    """A matrix that faults in one attempt is factored again in the next."""

    HIGH = 0
    HIGHEST = 1
    SHIFTED = 2
    ABANDONED = 3


ATTEMPT_NUMBERS = tuple(f"k{each.name.title()} == {each.value}" for each in Attempt)


@dataclasses.dataclass(frozen=True)
class AttemptPolicy:
    """The attempts that a caller allows."""

    precision: Precision
    last: Attempt = Attempt.HIGHEST
    guards_residual: bool = False  # whether `high` must also keep the leaderboard's limit

    @property
    def base(self) -> Attempt:
        return Attempt.HIGHEST if self.precision == "highest" else Attempt.HIGH


class Operands(Struct):
    _fields_ = (("input", ctypes.c_void_p), ("output", ctypes.c_void_p))
