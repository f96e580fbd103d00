"""Sizes that the solves share with the host. Tiles' widths count steps of 16 columns."""

STEPS = (1, 2, 4, 8)
MAX_STEPS = STEPS[-1]
DIVISOR_BYTES = 12


def steps_for(side: int) -> int:
    """The narrowest tile that covers `side`, or else the widest."""
    return MAX_STEPS if side > 64 else 4 if side > 32 else 2 if side > 16 else 1
