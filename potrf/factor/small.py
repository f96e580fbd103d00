"""The small kernel, for which a matrix lives in registers; see cuda/factor/small.cuh."""

import ctypes
import dataclasses
import functools
from typing import Self

from potrf.factor.attempts import ATTEMPT_NUMBERS, AttemptPolicy, Margins, Operands, ranked
from potrf.factor.sizes import ceil_div
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct

# For each frame's order, the lanes that share a matrix.
FRAME_LANES = {4: 4, 8: 4, 12: 4, 16: 8, 24: 8, 32: 16, 48: 16, 64: 32}
MAX_SMALL_ORDER = max(FRAME_LANES)


class SmallParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("info", ctypes.c_void_p),
        ("batch", ctypes.c_int64),
        ("n", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("margins", Margins),
    )


@dataclasses.dataclass(frozen=True)
class SmallConfig:
    frame: int  # the order that the kernel is compiled for; smaller ones fit too

    def __post_init__(self) -> None:
        if self.frame not in FRAME_LANES:
            raise ValueError(f"frame must be one of {list(FRAME_LANES)}, not {self.frame}")

    @classmethod
    def for_order(cls, n: int) -> Self:
        return cls(min(frame for frame in FRAME_LANES if n <= frame))

    def fits(self, card: Card, n: int) -> bool:
        return n <= self.frame

    @property
    def per_warp(self) -> int:
        return 32 // FRAME_LANES[self.frame]

    @property
    def shared_entries(self) -> int:
        return self.per_warp * (self.frame * (self.frame + 4) + FRAME_LANES[self.frame])

    @functools.cache  # noqa: B019, as there are few configs
    def kernel(self) -> Kernel:
        arguments = f"<{self.frame}, {FRAME_LANES[self.frame]}>"
        sizes = (
            f"SmallMatrix{arguments}::kPerWarp == {self.per_warp}",
            f"SmallMatrix{arguments}::kSharedBytes == {self.shared_entries} * sizeof(Real)",
        )
        name = f"small_kernel{arguments}"
        return Kernel("factor/small.cuh", name, SmallParams, (*sizes, *ATTEMPT_NUMBERS))

    def launch(self, device: Device, batch: int, n: int, policy: AttemptPolicy) -> Launch:
        params = SmallParams(batch=batch, n=n, last_attempt=policy.last, margins=policy.margins(n))
        blocks = ceil_div(batch, self.per_warp)
        kernel = ranked(self.kernel()) if policy.guards_residual else self.kernel()
        return Launch(device, kernel, blocks, 32, 4 * self.shared_entries, params)
