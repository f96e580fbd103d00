"""The tile kernel's memory beside A and L: one buffer, and where each array lies in it.

cuda/factor/tiled/workspace.cuh says what the arrays hold.
"""

import ctypes
import itertools

import torch

from potrf.factor.attempts import Attempt
from potrf.factor.sizes import SLOT_BYTES, TILE, ceil_div
from potrf.runtime.kernel import Struct

TALLY_BYTES = 128
ROW_FLAG_BYTES = 20
UNDERFLOW_BYTES = 24
TRIANGLE_SLOTS = 36
SQUARE_SLOTS = 64
ALIGNMENT = 512

WORKSPACE_SIZES = (
    f"kTile == {TILE} && sizeof(Slot) == {SLOT_BYTES}",
    f"sizeof(Tally) == {TALLY_BYTES} && sizeof(RowFlags) == {ROW_FLAG_BYTES}",
    f"sizeof(Underflow) == {UNDERFLOW_BYTES}",
    f"kTriangleSlots == {TRIANGLE_SLOTS} && kSquareSlots == {SQUARE_SLOTS}",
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
        ("history", ctypes.c_void_p),
        ("gemm_history", ctypes.c_void_p),
        ("update", ctypes.c_void_p),
        ("mail", ctypes.c_void_p),
        ("tiles", ctypes.c_int),
        ("mail_slots", ctypes.c_int),
    )


class WorkspaceLayout:
    """Offsets in bytes, for `batch` matrices of order `n`. The control words come first."""

    def __init__(
        self, batch: int, n: int, polls_data: bool, update_entries: int, has_history: bool = True
    ) -> None:
        self.batch = batch
        self.tiles = ceil_div(n, TILE)
        self.side = (self.tiles - 1) * TILE  # of a matrix's history
        self.mail_slots = TRIANGLE_SLOTS + polls_data * SQUARE_SLOTS

        self.panel_tickets = len(Attempt) * TALLY_BYTES
        self.faults = [self.panel_tickets + 4 * (self.tiles + each * batch) for each in Attempt]
        self.flags = self.faults[-1] + 4 * batch
        self.underflows = self.flags + batch * self.tiles * ROW_FLAG_BYTES
        self.control_words = (self.underflows + batch * UNDERFLOW_BYTES) // 4

        history = has_history * 4 * batch * self.side**2
        mail = batch * (self.tiles - 1) * self.mail_slots * SLOT_BYTES
        sizes = 4 * self.control_words, history, mail, 4 * batch * update_entries
        self.history, self.mail, self.update, self.nbytes = itertools.accumulate(
            ceil_div(size, ALIGNMENT) * ALIGNMENT for size in sizes
        )
        self.gemm_history = self.history + history // 2  # the half that `high` leaves free

    def control_at(self, start: int) -> Control:
        faults = tuple(start + offset for offset in self.faults)
        return Control(
            start, start + self.panel_tickets, faults, start + self.flags, start + self.underflows
        )

    def at(self, start: int) -> Workspace:
        return Workspace(
            self.control_at(start),
            start + self.history,
            start + self.gemm_history,
            start + self.update,
            start + self.mail,
            self.tiles,
            self.mail_slots,
        )

    def faults_in(self, buffer: torch.Tensor, attempt: Attempt) -> torch.Tensor:
        """For each matrix, zero unless this attempt faulted on it."""
        return array_in(buffer, self.faults[attempt], torch.int32, self.batch)


def array_in(buffer: torch.Tensor, offset: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return buffer[offset : offset + size].view(dtype).view(shape)
