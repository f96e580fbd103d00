"""A plan: the launches that make one result from operands of given shapes and strides."""

from collections.abc import Sequence

import torch

from potrf.factor.tiled import RESET_KERNEL, RESET_WORDS, TILE_THREADS
from potrf.runtime.allocator import empty_on
from potrf.runtime.device import Device
from potrf.runtime.launcher import Block, Launcher, launcher_for
from potrf.solve.operands import UNBOUNDED, Sizes, TooLarge

# A launch whose parameters have a Batch, and after it at most a pointer to control words. It lists
# its blocks, its packed parameters, the tensors that the Batch's views lie in, and those words.
Step = tuple[Launcher, int, bytes, tuple[int, int, int], int]


def check_grid(blocks: int, shape: Sizes) -> None:
    if blocks > UNBOUNDED:
        raise TooLarge(f"too many matrices for one call: split {tuple(shape)}")


def reset_block() -> Block:
    return RESET_KERNEL, TILE_THREADS, 0


class SolvePlan:
    """It holds no GPU memory. Each call takes its own from torch, so calls share nothing."""

    def __init__(self, device: Device, shape: Sizes, strides: Sizes, *steps: Step) -> None:
        self.empty, self.shape, self.strides = empty_on(device.memory), tuple(shape), strides
        self.steps: Sequence[Step] = () if 0 in shape else steps
        self.kernels, self.words = [], 0
        for launcher, _, _, _, words in self.steps:
            self.kernels.append(launcher.kernel)
            self.words += words
        if self.words:
            self.reset = launcher_for(device, reset_block)
            self.kernels.append(RESET_KERNEL)

    def run(self, first: torch.Tensor, second: torch.Tensor, queue: int) -> torch.Tensor:
        """`queue` must be torch's current one. The GPU gets each step as soon as it can have it."""
        result, free = self.empty(self.shape, self.strides, torch.float32), 0
        at = first.data_ptr(), second.data_ptr(), result.data_ptr()
        for launcher, blocks, packed, (a, b, c), words in self.steps:
            if words and not free:
                control = self.empty((self.words,), (1,), torch.int32)
                free, reset = control.data_ptr(), self.reset
                reset.start(
                    -(-self.words // RESET_WORDS), reset.pack(self.words, 0), (free, 0), queue
                )
            launcher.start(blocks, packed, (at[a], at[b], at[c], free), queue)
            free += 4 * words
        return result
