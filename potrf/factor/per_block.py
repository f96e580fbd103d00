"""The per-block kernel, for which a matrix lives in one block; see cuda/factor/per_block.cuh."""

import ctypes
import dataclasses

from potrf.factor.attempts import (
    ATTEMPT_NUMBERS,
    AttemptPolicy,
    Margins,
    Operands,
    ranked,
)
from potrf.factor.sizes import FRAGMENT_BYTES, REG_TILE, ceil_div
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct

MIN_PER_BLOCK_WARPS = 2
MAX_PER_BLOCK_WARPS = 20
MAX_PER_BLOCK_ORDER = 368
PER_BLOCK_FIXED_BYTES = 14 * 1024
SAMPLES_BYTES = 128  # for each step
# Where the pivots gain more from a scheduler of their own than the workers lose.
RESTING_ORDERS = range(116, 257, 4)
# Where a batch that is limited by memory gains from `fills_first`.
FILLING_ORDERS = range(81, 257)


class PerBlockParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
        ("warps", ctypes.c_int),
        ("fills_first", ctypes.c_int),
    )


PER_BLOCK_KERNEL = Kernel(
    "factor/per_block_kernel.cuh",
    "per_block_kernel",
    PerBlockParams,
    (
        f"kRegTile == {REG_TILE} && sizeof(SharedFragment) == {FRAGMENT_BYTES}",
        f"kMaxPerBlockWarps == {MAX_PER_BLOCK_WARPS} && kMaxPerBlockOrder == {MAX_PER_BLOCK_ORDER}",
        f"kPerBlockFixedBytes == {PER_BLOCK_FIXED_BYTES}",
        f"sizeof(Samples) == {SAMPLES_BYTES}",
        *ATTEMPT_NUMBERS,
    ),
)
RESTING_PER_BLOCK_KERNEL = PER_BLOCK_KERNEL.defining("POTRF_RESTS true")
FOLDED_PER_BLOCK_KERNEL = PER_BLOCK_KERNEL.defining("POTRF_FOLDS true")
PER_BLOCK_KERNELS = (PER_BLOCK_KERNEL, RESTING_PER_BLOCK_KERNEL, FOLDED_PER_BLOCK_KERNEL)


@dataclasses.dataclass(frozen=True)
class PerBlockConfig:
    warps: int = MAX_PER_BLOCK_WARPS  # at most: no warp tile has work for more than one
    folded: bool = False  # a quarter less shared memory, for a warp to every other warp tile

    def __post_init__(self) -> None:
        if self.warps not in range(MIN_PER_BLOCK_WARPS, MAX_PER_BLOCK_WARPS + 1):
            raise ValueError(
                f"warps must be {MIN_PER_BLOCK_WARPS} to {MAX_PER_BLOCK_WARPS}: {self.warps}"
            )

    def shared_bytes(self, n: int) -> int:
        steps = ceil_div(n, REG_TILE)
        first = (steps - 1) // 2 if self.folded else 0
        fragments = sum(i + 1 for i in range(first, steps))
        return PER_BLOCK_FIXED_BYTES + FRAGMENT_BYTES * fragments + SAMPLES_BYTES * steps

    def fits(self, card: Card, n: int) -> bool:
        if self.folded and self.warps <= ceil_div(n, REG_TILE) // 2:
            return False
        return (
            REG_TILE < n <= MAX_PER_BLOCK_ORDER and self.shared_bytes(n) <= card.block_shared_bytes
        )

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        steps, is_alone = ceil_div(n, REG_TILE), batch <= device.card.multiprocessors
        if self.folded:
            kernel, warps = FOLDED_PER_BLOCK_KERNEL, min(self.warps, steps)
        elif is_alone and n in RESTING_ORDERS and self.warps == MAX_PER_BLOCK_WARPS:
            kernel, warps = RESTING_PER_BLOCK_KERNEL, steps + (steps - 2) // 3  # every fourth rests
        else:
            kernel, warps = PER_BLOCK_KERNEL, min(self.warps, steps)
        kernel = ranked(kernel) if policy.guards_residual else kernel
        params = PerBlockParams(
            n=n, last_attempt=policy.last, margins=policy.margins(n), warps=warps
        )
        params.fills_first = n in FILLING_ORDERS and 4 * batch * n * n > 2 * device.card.l2_bytes
        return Launch(device, kernel, batch, 32 * warps, self.shared_bytes(n), params)
