"""The tile kernel, for which many blocks share a matrix; see cuda/factor/tiled/."""

import ctypes
import dataclasses
import enum

from potrf.factor.attempts import ATTEMPT_NUMBERS, Margins, Operands
from potrf.factor.sizes import TILE, ceil_div
from potrf.factor.workspace import WORKSPACE_SIZES, Workspace
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct

TILE_THREADS = 256
MIN_STAGES = 3  # which every card from sm_80 on has room for
MAX_STAGES = 6
MAX_RESIDENT_TILES = 4
RESIDENT_SHARED_BYTES = 215 * 1024


class Doubt(enum.IntFlag):
    """Why a matrix faulted at `high` or `highest`; see cuda/factor/tiled/guards.cuh."""

    SMALL_PIVOT = 1
    LARGE_INVERSE = 2
    ROW_ERRORS = 4
    COLUMN_ERRORS = 8
    UNSETTLED = 16
    EXACT_START = 32


DOUBT_BITS = tuple(f"k{str(bit.name).title().replace('_', '')} == {bit.value}" for bit in Doubt)


class AttemptRange(Struct):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("base", "first", "last", "guards_residual")),
        ("seed", ctypes.c_uint32),
        ("margins", Margins),
    )


class Panel(Struct):
    _fields_ = (("first", ctypes.c_int), ("end", ctypes.c_int))


class Schedule(Struct):
    _fields_ = tuple((name, ctypes.c_int) for name in ("group", "polls_data", "prefetch"))


class Words(Struct):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_int64))


class TileParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("replayed", ctypes.c_void_p),
        ("next_control", Words),
        ("workspace", Workspace),
        ("panel", Panel),
        ("attempts", AttemptRange),
        ("schedule", Schedule),
        ("batch", ctypes.c_int),
        ("n", ctypes.c_int),
    )


class ResetParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("replayed", ctypes.c_void_p),
        ("control", Words),
        ("info", Words),
    )


RESET_KERNEL = Kernel(
    "factor/tiled/reset.cuh", "reset_kernel", ResetParams, (f"kThreads == {TILE_THREADS}",)
)


def reset_launch(device: Device, words: int) -> Launch:
    """It zeroes so many control words, once it is told where they start."""
    params = ResetParams(control=Words(None, words))
    return Launch(device, RESET_KERNEL, ceil_div(words, 8 * TILE_THREADS), TILE_THREADS, 0, params)


def tile_shared_bytes(stages: int) -> int:
    return (32 * stages + 3) * 1024


def stages_at_high(card: Card, blocks_per_sm: int = 1) -> int:
    """A slab at `high` takes less time to multiply than to fetch, so more in flight are faster."""
    has_room = card.blocks_that_fit(tile_shared_bytes(MAX_STAGES)) >= blocks_per_sm
    return MAX_STAGES if has_room else MIN_STAGES


def tile_kernel(
    first: str,
    retries: bool,
    blocks_per_sm: int = 1,
    stages: int = MIN_STAGES,
    header: str = "factor/tiled/kernel.cuh",
) -> Kernel:
    """The kernel that starts at the precision that the device code calls `first`."""
    name = f"tile_kernel<{first}, {str(retries).lower()}, {blocks_per_sm}>"
    block = f"kThreads == {TILE_THREADS} && sizeof(TileShared) <= {tile_shared_bytes(stages)}"
    assumes = block, *WORKSPACE_SIZES, *ATTEMPT_NUMBERS, *DOUBT_BITS
    return Kernel(header, name, TileParams, assumes, (f"POTRF_STAGES {stages}",))


RESIDENT_KERNEL = Kernel(
    "factor/tiled/resident.cuh",
    "resident_kernel",
    TileParams,
    (
        f"kThreads == {TILE_THREADS} && sizeof(ResidentShared) <= {RESIDENT_SHARED_BYTES}",
        f"kMaxResidentTiles == {MAX_RESIDENT_TILES}",
        *WORKSPACE_SIZES,
    ),
)


@dataclasses.dataclass(frozen=True)
class TileConfig:
    polls_data: bool = True  # take mail as it is written: a shorter chain, for more traffic
    blocks_per_sm: int = 1  # at `high`, two keep more work in flight
    group_rows: int = 256  # matrices are drawn in groups of this many tile rows, to stay in L2
    prefetch: bool = False  # bring tiles into L2 early: shorter loads, but less room for history
    panel: int = 0  # columns between GEMMs; zero for no GEMMs
    resident: bool = False  # at `high`, a block takes whole matrices, with no hand-overs

    def __post_init__(self) -> None:
        if self.blocks_per_sm not in (1, 2):
            raise ValueError(f"blocks_per_sm must be 1 or 2, not {self.blocks_per_sm}")
        if self.group_rows < 1:
            raise ValueError(f"group_rows must be positive, not {self.group_rows}")
        if self.panel < 0 or self.panel % TILE:
            raise ValueError(f"panel must be zero or a multiple of {TILE}, not {self.panel}")
        if self.resident and (self.panel or self.blocks_per_sm > 1):
            raise ValueError("resident goes with neither a panel nor two blocks_per_sm")

    def fits(self, card: Card, n: int) -> bool:
        if self.resident:
            is_small = n <= MAX_RESIDENT_TILES * TILE
            return is_small and card.block_shared_bytes >= RESIDENT_SHARED_BYTES
        return self.blocks_per_sm <= card.blocks_that_fit(tile_shared_bytes(MIN_STAGES))
