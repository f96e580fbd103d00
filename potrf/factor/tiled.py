"""The tile kernel, for which many blocks share a matrix; see cuda/factor/tiled/."""

import ctypes
import dataclasses
import enum
import functools

from potrf.factor.attempts import ATTEMPT_NUMBERS, Attempt, Margins, Operands
from potrf.factor.sizes import TILE, ceil_div
from potrf.factor.workspace import WORKSPACE_SIZES, Workspace
from potrf.runtime.device import Card, Device, Launch
from potrf.runtime.kernel import Kernel, Struct

TILE_THREADS = 256
# Slabs in shared memory. More are faster, until they leave L1 too small for a tile's loads.
MIN_SLABS = 6  # which every card from sm_80 on has room for
MAX_SLABS = 10
WIDE_SLABS = 12
MAX_NARROW_COLUMNS = 12  # of tiles
MAX_LATE_MIRRORS = 16  # for each block
RESET_WORDS = 8 * TILE_THREADS  # that a block of the reset kernel zeroes
MAX_RESIDENT_TILES = 4
RESIDENT_SHARED_BYTES = 195 * 1024


class Doubt(enum.IntFlag):
    """Why a matrix faulted at `high` or `highest`; see cuda/factor/tiled/guards.cuh."""

    SMALL_PIVOT = 1
    LARGE_INVERSE = 2
    ROW_ERRORS = 4
    COLUMN_ERRORS = 8
    UNSETTLED = 16
    EXACT_START = 32
    LARGE_ENTRY = 64
    UNDERFLOW = 128


DOUBT_BITS = tuple(f"k{str(bit.name).title().replace('_', '')} == {bit.value}" for bit in Doubt)


class AttemptRange(Struct):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("base", "first", "last")),
        ("seed", ctypes.c_uint32),
        ("margins", Margins),
    )


class Panel(Struct):
    _fields_ = (("first", ctypes.c_int), ("end", ctypes.c_int))


class Schedule(Struct):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in ("group", "prefetch", "wide_columns", "first_fresh", "late_mirrors")
    )


class Words(Struct):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_int64))


class TileParams(Struct):
    _fields_ = (
        ("operands", Operands),
        ("next_control", Words),
        ("workspace", Workspace),
        ("panel", Panel),
        ("attempts", AttemptRange),
        ("schedule", Schedule),
        ("batch", ctypes.c_int),
        ("n", ctypes.c_int),
    )


class ResetParams(Struct):
    _fields_ = (("control", Words), ("info", Words))


RESET_KERNEL = Kernel(
    "factor/tiled/reset.cuh", "reset_kernel", ResetParams, (f"kThreads == {TILE_THREADS}",)
)


def reset_launch(device: Device, words: int) -> Launch:
    """It zeroes so many control words, once it is told where they start."""
    params = ResetParams(control=Words(None, words))
    return Launch(device, RESET_KERNEL, ceil_div(words, RESET_WORDS), TILE_THREADS, 0, params)


def tile_shared_bytes(slabs: int) -> int:
    return (16 * slabs + 1) * 1024


def slabs_for(card: Card) -> int:
    return MAX_SLABS if tile_shared_bytes(MAX_SLABS) <= card.block_shared_bytes else MIN_SLABS


def kernel_of_tasks(name: str, slabs: int, header: str = "factor/tiled/kernel.cuh") -> Kernel:
    block = f"kThreads == {TILE_THREADS} && sizeof(TileShared) <= {tile_shared_bytes(slabs)}"
    assumes = block, *WORKSPACE_SIZES, *ATTEMPT_NUMBERS, *DOUBT_BITS
    return Kernel(header, name, TileParams, assumes, (f"POTRF_SLABS {slabs}",))


@functools.cache
def tile_kernel(first: Attempt, retries: bool, slabs: int) -> Kernel:
    return kernel_of_tasks(f"tile_kernel<{first.name.title()}, {str(retries).lower()}>", slabs)


def wide_kernel(attempt: Attempt) -> Kernel:
    return kernel_of_tasks(f"wide_kernel<{attempt.name.title()}>", WIDE_SLABS)


def polling(kernel: Kernel) -> Kernel:
    """The twin whose tasks take mail as it is written."""
    return kernel.defining("POTRF_POLLS true")


def for_panels(kernel: Kernel) -> Kernel:
    """The twin that takes a panel, in place of whole matrices."""
    return kernel.defining("POTRF_PANELS true")


PAIRED_KERNEL = kernel_of_tasks("paired_kernel<High>", MIN_SLABS).defining("POTRF_PAIRED true")


def plain_kernel(slabs: int) -> Kernel:
    return kernel_of_tasks("plain_kernel", slabs, "factor/tiled/plain_kernel.cuh")


def wide_columns(tiles: int) -> int:
    """The last columns wait for their pivots, which wide tasks would hold up."""
    return (tiles - min(MAX_NARROW_COLUMNS, ceil_div(tiles, 5))) // 4 * 4


def first_fresh_column(card: Card, batch: int, tiles: int) -> int:
    """Fresh tiles shorten the chain, for more traffic. That pays where the card holds the tasks of
    nearly three columns at once."""
    return tiles - 1 - card.multiprocessors * 3 // 8 // batch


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
    wide: bool = False  # two tiles to a task: less traffic, for a longer chain
    group_rows: int = 256  # matrices go in groups of about this many tile rows, to stay in L2
    prefetch: bool = False  # unless tasks poll: tiles reach L2 early, but crowd the history
    panel: int = 0  # columns between GEMMs; zero for no GEMMs
    resident: bool = False  # at `high`, a block takes whole matrices, with no hand-overs
    paired: bool = False  # at `high`, two blocks to a multiprocessor: more tasks, but slower

    def __post_init__(self) -> None:
        if self.group_rows < 1:
            raise ValueError(f"group_rows must be positive, not {self.group_rows}")
        if self.panel < 0 or self.panel % TILE:
            raise ValueError(f"panel must be zero or a multiple of {TILE}, not {self.panel}")
        if self.resident + self.wide + self.paired + bool(self.panel) > 1:
            raise ValueError("choose at most one of resident, wide, paired and panel")

    def fits(self, card: Card, n: int) -> bool:
        if self.resident:
            is_small = n <= MAX_RESIDENT_TILES * TILE
            return is_small and card.block_shared_bytes >= RESIDENT_SHARED_BYTES
        if self.paired:
            return card.blocks_that_fit(tile_shared_bytes(MIN_SLABS)) >= 2
        return card.block_shared_bytes >= tile_shared_bytes(WIDE_SLABS if self.wide else MIN_SLABS)
