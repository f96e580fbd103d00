"""Factoring in float64: by the small kernel, or else by cuda/factor/float64/potrf.cuh."""

import ctypes
import dataclasses
from collections.abc import Sequence

import torch

from potrf.factor.attempts import AttemptPolicy, Layout, Operands
from potrf.factor.control import TICKET_WORDS, check_grid, new_control
from potrf.factor.plan import OneBlockPlan
from potrf.factor.schedule import RESET_KERNEL, Tickets
from potrf.factor.sizes import ceil_div
from potrf.factor.small import FRAME_LANES, SmallConfig
from potrf.runtime.device import Card, Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for

# The small kernel's frames. Those of float64 have lanes enough to move a row in one access.
FRAMES = {torch.float32: tuple(FRAME_LANES), torch.float64: (4, 8, 16, 32, 64)}
# The sides of tiles. The larger reads half as much, but has the longer critical path.
SIDE, LARGE_SIDE = 64, 128


def for_dtype(kernel: Kernel, dtype: torch.dtype) -> Kernel:
    """The same kernel, compiled for this scalar."""
    if dtype is torch.float32:
        return kernel
    return kernel.defining("POTRF_REAL double")._replace(first_headers=("core/doubles.cuh",))


def ring_bytes(side: int) -> int:
    return 4 * 2 * side * 16 * 8


def triangle_bytes(side: int) -> int:
    return 4 * side * (side + 8)


def step_bytes(side: int) -> int:
    return 3 * side * 8 * 8


def float64_block(
    header: str, name: str, params: type[Struct], side: int, shared_bytes: int, *assumes: str
) -> Block:
    """For a kernel of namespace fp64, whose template argument is its tiles' side."""
    kernel = Kernel(
        header, f"fp64::{name}<{side}>", params, (f"fp64::kThreads<{side}> == {2 * side}", *assumes)
    )
    return for_dtype(kernel, torch.float64), 2 * side, shared_bytes


class PotrfParams(Struct):
    _fields_ = (
        ("operands", Operands),
        *((name, ctypes.c_void_p) for name in ("info", "control", "forwarded", "taken")),
        ("jitter", ctypes.c_double),
        ("matrices", Tickets),
        *((name, ctypes.c_int) for name in ("n", "panel", "input_by_columns", "output_by_columns")),
    )


def potrf_block(side: int, least_bytes: int = 0) -> Block:
    size = max(ring_bytes(side), step_bytes(side) + triangle_bytes(side)) + 128
    assumes = f"sizeof(fp64::PotrfShared<{side}>) == {size}", f"kTicketWords == {TICKET_WORDS}"
    header = "factor/float64/potrf.cuh"
    return float64_block(
        header, "potrf_kernel", PotrfParams, side, max(size, least_bytes), *assumes
    )


@dataclasses.dataclass(frozen=True)
class Float64Config:
    side: int = SIDE
    forwards: bool = False  # tiles along the critical path, if they are not large
    panel: int = 1  # columns of tiles whose tasks run together, and share their reads in L2
    blocks: int = 2  # at most, on a multiprocessor. Fewer leave the pivots more of its FP64 units


def float64_rule(card: Card, batch: int, n: int) -> Float64Config:
    if n <= LARGE_SIDE:
        return Float64Config(LARGE_SIDE)
    tiles = ceil_div(n, SIDE)
    load = batch * tiles * (tiles + 4) / card.multiprocessors  # the work, over the critical path
    if load < 45:
        return Float64Config(forwards=True, blocks=1 if load < 12 + tiles / 4 else 2)
    # With three or five tiles on a side, too much of the large ones would be empty.
    return Float64Config(SIDE if tiles in (3, 5) else LARGE_SIDE, panel=2 if tiles > 160 else 1)


class Float64Plan:
    """One launch, with a block for each tile."""

    def __init__(
        self, device: Device, batch: int, n: int, layout: int, config: Float64Config
    ) -> None:
        tiles = ceil_div(n, config.side)
        self.device, self.blocks = device, batch * tiles * (tiles + 1) // 2
        check_grid(self.blocks, (batch, n, n))
        self.flag_words = ceil_div(TICKET_WORDS + batch * tiles, 32) * 32 if tiles > 1 else 0
        self.words = self.flag_words + config.forwards * batch * (tiles - 1) * 4 * config.side**2
        # Asking for more shared memory is the way to keep other blocks off a multiprocessor.
        least_bytes = device.card.shared_bytes // (config.blocks + 1)
        self.launcher = launcher_for(device, potrf_block, config.side, least_bytes)
        self.kernels = [self.launcher.kernel, *[RESET_KERNEL] * (tiles > 1)]
        self.batch, self.n, self.rest = batch, n, (config.panel, layout & 1, layout >> 1 & 1)

    def enqueue(
        self,
        source: int,
        target: int,
        info: int,
        queue: int,
        n: int = 0,
        jitter: float = 0.0,
        taken: int = 0,
    ) -> None:
        """As a OneBlockPlan's, for any `n` with as many tiles. `queue` must be the current one."""
        packed = self.launcher.pack(jitter, self.batch, self.batch, n or self.n, *self.rest)
        control = forwarded = 0
        if self.words:
            words = new_control(self.device, self.words, queue)
            control = words.data_ptr()
            forwarded = control + 4 * self.flag_words if self.words > self.flag_words else 0
        addresses = source, target, info, control, forwarded, taken
        self.launcher.start(self.blocks, packed, addresses, queue, early=control > 0)


class Float64Retries:
    """See factor/jitter.py."""

    def __init__(self, plan: Float64Plan) -> None:
        self.plan, self.kernels = plan, plan.kernels

    def enqueue(
        self, source: int, target: int, info: int, taken: int, jitters: Sequence[float], queue: int
    ) -> None:
        for jitter in jitters:
            self.plan.enqueue(source, target, info, queue, jitter=jitter, taken=taken)


def small_float64_plan(device: Device, batch: int, n: int, layout: int) -> OneBlockPlan:
    config = SmallConfig(min(frame for frame in FRAMES[torch.float64] if n <= frame))
    launch = config.launch(device, batch, n, AttemptPolicy("highest"))
    launch.kernel = Layout(layout).of(for_dtype(launch.kernel, torch.float64))
    launch.shared_bytes = 8 * config.shared_entries
    return OneBlockPlan(launch)
