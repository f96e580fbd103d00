"""The memory that the tile kernel needs beside its input and output; see cuda/workspace.cuh."""

import torch

from potrf.runtime.binding import Attempt

TILE = 128
TALLY_WORDS = 32
ROW_FLAG_WORDS = 3
SLOT_BYTES = 1024
TRIANGLE_SLOTS = 36
SQUARE_SLOTS = 64


def tile_count(n: int) -> int:
    return -(-n // TILE)


class Workspace:
    """Control words, history and mailboxes for `batch` matrices of order `n`."""

    def __init__(self, batch: int, n: int, polls_data: bool, device: torch.device) -> None:
        self.batch = batch
        self.tiles = tile_count(n)
        self.tasks = batch * self.tiles * (self.tiles + 1) // 2
        self.side = (self.tiles - 1) * TILE
        self.first_fault = len(Attempt) * TALLY_WORDS + self.tiles
        words = self.first_fault + batch * (len(Attempt) + self.tiles * ROW_FLAG_WORDS)
        slots = batch * (self.tiles - 1) * (TRIANGLE_SLOTS + polls_data * SQUARE_SLOTS)
        self.control = torch.zeros(words, dtype=torch.int32, device=device)
        self.history = torch.empty(batch * self.side**2 * 4, dtype=torch.uint8, device=device)
        self.mail = torch.empty(slots * SLOT_BYTES, dtype=torch.uint8, device=device)

    @property
    def nbytes(self) -> int:
        return self.control.nbytes + self.history.nbytes + self.mail.nbytes

    def faults(self, attempt: Attempt) -> torch.Tensor:
        """For each matrix, the order of the leading minor at which this attempt failed, or zero."""
        return self.control.narrow(0, self.first_fault + attempt * self.batch, self.batch)

    def halves(self, parts: int) -> torch.Tensor:
        """The history of the level that keeps `parts` FP16 numbers for each entry."""
        halves = self.history.view(torch.float16)[: self.batch * self.side**2 * parts]
        return halves.view(self.batch, self.side, self.side * parts)

    def coarse(self) -> torch.Tensor:
        """The FP8 history. It lies in the half of the buffer that the fast level leaves free."""
        entries = self.batch * self.side**2
        eighths = self.history[2 * entries : 3 * entries].view(torch.float8_e4m3fn)
        return eighths.view(self.batch, self.side, self.side)
