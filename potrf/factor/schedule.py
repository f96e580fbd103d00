"""What the tasks of a launch share to order their work; see cuda/schedule/."""

import ctypes

import torch

from potrf.factor.tiled import RESET_KERNEL, RESET_WORDS, TILE_THREADS
from potrf.runtime.allocator import empty_on
from potrf.runtime.device import Device
from potrf.runtime.kernel import Struct
from potrf.runtime.launcher import Block, launcher_for

TICKET_WORDS = 4
MAX_BLOCKS = 2**31 - 1


class TooLarge(ValueError, RuntimeError):
    """A shape that the kernels cannot index."""


class Tickets(Struct):
    _fields_ = (("items", ctypes.c_uint32), ("group", ctypes.c_uint32))


def check_grid(blocks: int, shape: tuple[int, ...]) -> None:
    if blocks > MAX_BLOCKS:
        raise TooLarge(f"too many matrices for one call: split {tuple(shape)}")


def reset_block() -> Block:
    return RESET_KERNEL, TILE_THREADS, 0


def zeroed_words(device: Device, count: int, queue: int) -> torch.Tensor:
    """New control words, which a launch zeroes. `queue` must be torch's current one."""
    words, reset = (
        empty_on(device.memory)((count,), (1,), torch.int32),
        launcher_for(device, reset_block),
    )
    reset.start(-(-count // RESET_WORDS), reset.pack(count, 0), (words.data_ptr(), 0), queue)
    return words
