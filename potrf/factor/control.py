"""The control words of a launch that has a block for each task."""

import torch

from potrf.factor.schedule import RESET_KERNEL, RESET_THREADS, RESET_WORDS
from potrf.runtime.allocator import empty_on
from potrf.runtime.device import Device
from potrf.runtime.launcher import Block, launcher_for

TICKET_WORDS = 4
MAX_BLOCKS = 2**31 - 1


class TooLarge(ValueError, RuntimeError):
    """A shape that the kernels cannot index."""


def check_grid(blocks: int, shape: tuple[int, ...]) -> None:
    if blocks > MAX_BLOCKS:
        raise TooLarge(f"too many matrices for one call: split {tuple(shape)}")


def reset_block() -> Block:
    return RESET_KERNEL, RESET_THREADS, 0


def new_control(device: Device, count: int, queue: int) -> torch.Tensor:
    """Words that a launch fills with sentinels. `queue` must be torch's current one."""
    words = empty_on(device.memory)((count,), (1,), torch.int32)
    reset = launcher_for(device, reset_block)
    reset.start(-(-count // RESET_WORDS), reset.pack(count, 0, 0), (words.data_ptr(), 0, 0), queue)
    return words
