"""What the solo kernel can take; see cuda/solo.cuh."""

from potrf.factor.workspace import SLOT_BYTES
from potrf.runtime.binding import Card

STEP = 16
MAX_SOLO_WARPS = 24
MAX_SOLO_ORDER = 368
SOLO_FIXED_BYTES = 12 * 1024


def step_count(n: int) -> int:
    return -(-n // STEP)


def fits_solo(card: Card, n: int) -> bool:
    shelf = sum(range(step_count(n) // 2, step_count(n))) * SLOT_BYTES
    return n <= MAX_SOLO_ORDER and SOLO_FIXED_BYTES + shelf <= card.block_shared_bytes
