"""How a launch of the solo kernel is sized; see cuda/solo.cuh."""

from potrf.solver.binding import Card
from potrf.solver.workspace import SLOT_BYTES

STEP = 16
MOST_SOLO_WARPS = 20
MOST_SOLO_ORDER = 1024
SOLO_FIXED_BYTES = 15 * 1024


def step_count(n: int) -> int:
    return -(-n // STEP)


def shelf_slots(card: Card, n: int) -> tuple[int, int]:
    """How many of the shelf's slots fit in shared memory, and how many spill to global memory."""
    steps = step_count(n)
    needed = ((steps + 1) // 2 + 1) * (steps // 2 + 1)
    kept = min(needed, (card.block_shared_bytes - SOLO_FIXED_BYTES) // SLOT_BYTES)
    return kept, needed - kept
