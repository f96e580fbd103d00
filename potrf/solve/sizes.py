"""Sizes that the solves share with the host. Tiles' sides count steps of 16 rows or columns."""

import torch

STEPS = (1, 2, 4, 8)
# A narrower tile serves only a matrix that it covers. With much work, float64 has 8 too.
MAX_STEPS = {torch.float32: 8, torch.float64: 4}
DIVISOR_ENTRIES = 3
K_BLOCK_DEPTH = 32  # a k-block's columns
RING_BYTES = 48  # its barriers'


def tf32_threads(steps: int) -> int:
    """The widest tile has four producer warps; see cuda/pipeline/tf32.cuh."""
    return 32 * (steps + 4 * (steps == 8))


def stages_bytes(steps: int) -> int:
    """Each has a k-block in two parts."""
    return (3 if steps == 8 else 2) * 2 * 16 * steps * K_BLOCK_DEPTH * 4


def steps_for(side: int) -> int:
    """The least side of a tile that covers `side`, or else the largest."""
    return 8 if side > 64 else 4 if side > 32 else 2 if side > 16 else 1
