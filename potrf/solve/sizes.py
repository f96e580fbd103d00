"""Sizes that the solves share with the host. Tiles' sides count steps of 16 rows or columns."""

import torch

STEPS = (1, 2, 4, 8)
# A narrower tile serves only a matrix that it covers. With much work, float64 has 8 too.
MAX_STEPS = {torch.float32: 8, torch.float64: 4}
DIVISOR_ENTRIES = 3


def steps_for(side: int) -> int:
    """The least side of a tile that covers `side`, or else the largest."""
    return 8 if side > 64 else 4 if side > 32 else 2 if side > 16 else 1
