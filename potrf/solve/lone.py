"""TRSV for one matrix, by a plan that serves many orders and any strides.

A program that adds a point at a time solves with a new order at every step, and would spend longer
on a plan for each than on the solve.
"""

import struct
import threading

import torch

from potrf.factor.schedule import reset_launch
from potrf.factor.sizes import REG_TILE
from potrf.runtime.allocator import empty_on
from potrf.runtime.device import Device
from potrf.runtime.kernel import words_of
from potrf.solve.operands import WHOLE, Call
from potrf.solve.solve_kernels import SolveParams
from potrf.solve.triangular import BANDS, solve_steps

VIEWS = struct.Struct("Pqq4i" * 3)  # those of a Batch
CONTROL_WORD = SolveParams.control.offset // 8


def lone_order(n: int) -> int:
    """The largest order for which TRSV has the same kernel and grid."""
    grain = REG_TILE if n <= 2 * REG_TILE else 4 * REG_TILE
    return -(-n // grain) * grain


class LoneTrsvPlan:
    """T X = B or, if it `returns`, L Lᵀ X = B, where T is L or with `upper` Lᵀ."""

    def __init__(
        self,
        device: Device,
        dtype: torch.dtype,
        order: int,
        sides: int,
        upper: bool,
        unit: bool,
        returns: bool,
    ) -> None:
        self.transposes, upper = upper and returns, upper and not returns
        self.dtype, self.sides, self.band = dtype, sides, BANDS[upper][0]
        form = (sides, order), (order, 1)
        call = Call(dtype, form, form, form[0], by_columns=False)
        ((launcher, blocks, packed, _, self.words),) = solve_steps(
            device, call, call.first, call.second, call.result, upper, unit, returns
        )
        self.launch = launcher.own_launch(blocks, packed)
        self.reset = reset_launch(device, sentinels=self.words)
        self.own_words, self.reset_words = words_of(self.launch.params), words_of(self.reset.params)
        self.kernels = [self.launch.kernel, *[self.reset.kernel] * (self.words > 0)]
        self.empty, self.lock = empty_on(device.memory), threading.Lock()

    def run(self, T: torch.Tensor, B: torch.Tensor, n: int, queue: int) -> torch.Tensor:
        """`queue` must be torch's current one. The views are those of Xᵀ Tᵀ = Bᵀ."""
        sides, launch = self.sides, self.launch
        X = self.empty((n, sides), (1, n), self.dtype)
        t = T.data_ptr(), *T.stride()[:: -1 if self.transposes else 1], n, n, *self.band
        b = B.data_ptr(), *B.stride()[::-1], sides, n, *WHOLE
        with self.lock:
            if self.words:
                control = self.empty((self.words,), (1,), torch.int32)
                self.reset_words[0] = self.own_words[CONTROL_WORD] = control.data_ptr()
                self.reset.start(queue)
            VIEWS.pack_into(launch.params, 0, *t, *b, X.data_ptr(), n, 1, sides, n, *WHOLE)
            launch.start(queue)
        return X
