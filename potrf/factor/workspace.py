"""The tile kernel's memory beside A and L: one buffer, and where each array lies in it.

cuda/factor/tiled/workspace.cuh says what the arrays hold.
"""

import ctypes
import itertools
import struct
from typing import NamedTuple

import torch

from potrf.factor.attempts import Attempt
from potrf.factor.sizes import TILE, ceil_div
from potrf.runtime.kernel import Struct

TALLY_BYTES = 128
ROW_FLAG_BYTES = 128
UNDERFLOW_BYTES = 24
ROW_ESTIMATE_BYTES = 3 << 10
TRIANGLE_BYTES = 36 << 10  # at `highest`, as is the next
PACKED_TILE_BYTES = 4 * TILE**2
ALIGNMENT = 512

WORKSPACE_SIZES = (
    f"kTile == {TILE} && sizeof(Triangle<Highest>) == {TRIANGLE_BYTES}",
    f"sizeof(Tally) == {TALLY_BYTES} && sizeof(RowFlags) == {ROW_FLAG_BYTES}",
    f"sizeof(Underflow) == {UNDERFLOW_BYTES} && sizeof(RowEstimate) == {ROW_ESTIMATE_BYTES}",
)


class Control(Struct):
    _fields_ = (
        ("tallies", ctypes.c_void_p),
        ("panel_tickets", ctypes.c_void_p),
        ("faults", ctypes.c_void_p * len(Attempt)),
        ("flags", ctypes.c_void_p),
        ("underflows", ctypes.c_void_p),
    )


class Workspace(Struct):
    _fields_ = (
        ("control", Control),
        ("estimates", ctypes.c_void_p),
        *((name, ctypes.c_void_p) for name in ("triangles", "packed_l", "gemm_operand", "update")),
        ("tiles", ctypes.c_int64),
    )


WORKSPACE_WORDS = struct.Struct(f"{ctypes.sizeof(Workspace) // 8}Q")
# The faults of the last attempt that factors are `info`.
INFO_WORD = Control.faults.offset // 8 + Attempt.PLAIN


class PanelRoom(NamedTuple):
    """What one matrix needs in a plan with panels."""

    packed_tiles: int = 0  # of the panel that has most
    operand_bytes: int = 0
    update_entries: int = 0


class WorkspaceLayout:
    """Offsets in bytes, for `batch` matrices of order `n`. The control words come first."""

    def __init__(self, batch: int, n: int, has_packed_l: bool, panels: PanelRoom) -> None:
        self.batch = batch
        self.tiles = ceil_div(n, TILE)

        self.panel_tickets = len(Attempt) * TALLY_BYTES
        self.faults = [self.panel_tickets + 4 * (self.tiles + each * batch) for each in Attempt]
        self.flags = ceil_div(self.faults[-1] + 4 * batch, ROW_FLAG_BYTES) * ROW_FLAG_BYTES
        self.underflows = self.flags + batch * self.tiles * ROW_FLAG_BYTES
        self.control_words = (self.underflows + batch * UNDERFLOW_BYTES) // 4

        def room(nbytes: int) -> int:
            return ceil_div(batch * nbytes, ALIGNMENT) * ALIGNMENT

        self.estimates = ceil_div(4 * self.control_words, ALIGNMENT) * ALIGNMENT
        self.triangles = self.estimates + room(self.tiles * ROW_ESTIMATE_BYTES)
        sizes = (
            (self.tiles - 1) * TRIANGLE_BYTES,
            panels.packed_tiles * PACKED_TILE_BYTES,
            panels.operand_bytes,
            4 * panels.update_entries,
        )
        _, self.packed_l, self.gemm_operand, self.update, end = itertools.accumulate(
            map(room, sizes), initial=self.triangles
        )
        # An attempt on whole matrices has no use for the panels' arrays.
        whole = has_packed_l * self.tiles * (self.tiles - 1) // 2 * PACKED_TILE_BYTES
        self.nbytes = max(end, self.packed_l + room(whole))
        # Those of a Workspace's pointers, in their order.
        self.offsets = 0, self.panel_tickets, *self.faults, self.flags, self.underflows
        self.offsets += self.estimates, self.triangles, self.packed_l
        self.offsets += self.gemm_operand, self.update

    def place(self, params: Struct, offset: int, start: int, info: int = 0) -> None:
        """Points the Workspace at this offset in `params` to a buffer, and to any `info`."""
        pointers = [start + each for each in self.offsets]
        pointers[INFO_WORD] = info or pointers[INFO_WORD]
        WORKSPACE_WORDS.pack_into(params, offset, *pointers, self.tiles)

    def at(self, start: int, info: int = 0) -> Workspace:
        workspace = Workspace()
        self.place(workspace, 0, start, info)
        return workspace

    def faults_in(self, buffer: torch.Tensor, attempt: Attempt) -> torch.Tensor:
        """For each matrix, zero unless this attempt faulted on it."""
        return array_in(buffer, self.faults[attempt], torch.int32, self.batch)


def array_in(buffer: torch.Tensor, offset: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return buffer[offset : offset + size].view(dtype).view(shape)
