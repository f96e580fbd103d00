"""A plan: the launches that make one result from operands of given shapes and strides."""

from collections.abc import Sequence

import torch

from potrf.factor.control import new_control
from potrf.factor.schedule import RESET_KERNEL
from potrf.runtime.allocator import empty_on
from potrf.runtime.device import Device
from potrf.runtime.launcher import Launcher
from potrf.solve.operands import Call

# A launch whose parameters have a Batch, and after it at most a pointer to control words. It lists
# its blocks, its packed parameters, the tensors that the Batch's views lie in, and those words.
Step = tuple[Launcher, int, bytes, tuple[int, int, int], int]


class SolvePlan:
    """It holds no GPU memory. Each call takes its own from torch, so calls share nothing."""

    def __init__(self, device: Device, call: Call, *steps: Step) -> None:
        self.device, self.empty = device, empty_on(device.memory)
        self.form = tuple(call.shape), call.strides, call.dtype  # of the result
        self.steps: Sequence[Step] = () if 0 in call.shape else steps
        self.kernels, self.words = [], 0
        for launcher, _, _, _, words in self.steps:
            self.kernels.append(launcher.kernel)
            self.words += words
        if self.words:
            self.kernels.append(RESET_KERNEL)

    def run(self, first: torch.Tensor, second: torch.Tensor, queue: int) -> torch.Tensor:
        """`queue` must be torch's current one. The GPU gets each step as soon as it can have it."""
        result, free = self.empty(*self.form), 0
        at = first.data_ptr(), second.data_ptr(), result.data_ptr()
        for launcher, blocks, packed, (a, b, c), words in self.steps:
            if words and not free:
                control = new_control(self.device, self.words, queue)
                free = control.data_ptr()
            launcher.start(blocks, packed, (at[a], at[b], at[c], free), queue)
            free += 4 * words
        return result
