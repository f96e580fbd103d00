"""Sizes that the solves share with the host. Tiles' widths count steps of 16 columns."""

from potrf.factor.sizes import REG_TILE

STEPS = (1, 2, 4, 8)
MAX_STEPS = STEPS[-1]
DIVISOR_BYTES = 12


def steps_for(side: int) -> int:
    """The narrowest tile that covers `side`, or else the widest."""
    return next((steps for steps in STEPS if side <= steps * REG_TILE), MAX_STEPS)
