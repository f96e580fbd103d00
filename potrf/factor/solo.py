"""The solo kernel, for which a matrix lives in one block; see cuda/factor/solo.cuh."""

import ctypes
import dataclasses

from potrf.factor.attempts import (
    ATTEMPT_NUMBERS,
    MAX_WARY_ORDER,
    AttemptPolicy,
    Margins,
    Operands,
    ranked,
)
from potrf.factor.sizes import FRAGMENT_BYTES, REG_TILE, ceil_div
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct

MIN_SOLO_WARPS = 2
MAX_SOLO_WARPS = 20
MAX_SOLO_ORDER = 368
SOLO_FIXED_BYTES = 14 * 1024
# Where the pivots gain more from a scheduler of their own than the workers lose.
RESTING_ORDERS = range(116, 257, 4)


class SoloParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
        ("warps", ctypes.c_int),
    )


SOLO_KERNEL = Kernel(
    "factor/solo_kernel.cuh",
    "solo_kernel",
    SoloParams,
    (
        f"kRegTile == {REG_TILE} && sizeof(SharedFragment) == {FRAGMENT_BYTES}",
        f"kMaxSoloWarps == {MAX_SOLO_WARPS} && kMaxSoloOrder == {MAX_SOLO_ORDER}",
        f"kSoloFixedBytes == {SOLO_FIXED_BYTES}",
        f"kMaxWaryOrder == {MAX_WARY_ORDER}",
        *ATTEMPT_NUMBERS,
    ),
)
RESTING_SOLO_KERNEL = SOLO_KERNEL.defining("POTRF_RESTS true")
FOLDED_SOLO_KERNEL = SOLO_KERNEL.defining("POTRF_FOLDS true")
SOLO_KERNELS = (SOLO_KERNEL, RESTING_SOLO_KERNEL, FOLDED_SOLO_KERNEL)


@dataclasses.dataclass(frozen=True)
class SoloConfig:
    warps: int = MAX_SOLO_WARPS  # at most: no warp tile has work for more than one
    folded: bool = False  # a quarter less shared memory, for a warp to every other warp tile

    def __post_init__(self) -> None:
        if self.warps not in range(MIN_SOLO_WARPS, MAX_SOLO_WARPS + 1):
            raise ValueError(f"warps must be {MIN_SOLO_WARPS} to {MAX_SOLO_WARPS}: {self.warps}")

    def shared_bytes(self, n: int) -> int:
        steps = ceil_div(n, REG_TILE)
        first = (steps - 1) // 2 if self.folded else 0
        return SOLO_FIXED_BYTES + FRAGMENT_BYTES * sum(i + 1 for i in range(first, steps))

    def fits(self, card: Card, n: int) -> bool:
        if self.folded and self.warps <= ceil_div(n, REG_TILE) // 2:
            return False
        return REG_TILE < n <= MAX_SOLO_ORDER and self.shared_bytes(n) <= card.block_shared_bytes

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        steps, is_alone = ceil_div(n, REG_TILE), batch <= device.card.multiprocessors
        if self.folded:
            kernel, warps = FOLDED_SOLO_KERNEL, min(self.warps, steps)
        elif is_alone and n in RESTING_ORDERS and self.warps == MAX_SOLO_WARPS:
            kernel, warps = RESTING_SOLO_KERNEL, steps + (steps - 2) // 3  # every fourth rests
        else:
            kernel, warps = SOLO_KERNEL, min(self.warps, steps)
        kernel = ranked(kernel) if policy.guards_residual else kernel
        params = SoloParams(n=n, last_attempt=policy.last, margins=policy.margins(n), warps=warps)
        return Launch(device, kernel, batch, 32 * warps, self.shared_bytes(n), params)
