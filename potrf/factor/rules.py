"""Choosing a route, from the problem's size and the hardware alone."""

import functools

from potrf.factor.config import Precision, Route
from potrf.factor.overrides import ROUTE_TABLE
from potrf.factor.solo import MOST_SOLO_WARPS, fits_solo
from potrf.factor.workspace import TILE, tile_count
from potrf.runtime.binding import Card


def default_route(card: Card, batch: int, n: int, fast: bool) -> Route:
    """A route for a card that has not been tuned."""
    tiles = tile_count(n)
    if n <= TILE or (fits_solo(card, n) and batch * tiles > card.multiprocessors / 2):
        return Route(solo_warps=MOST_SOLO_WARPS)
    # A matrix's live history, a quarter of it in FP16, should fit in L2. Past that, GEMMs win.
    if n * n * (1 if fast else 4) > 2 * card.l2_bytes and tiles > 16:
        return Route(panel=8 * TILE, update="cublas" if fast else "triton")
    crowded = batch * tiles > 2 * card.multiprocessors
    return Route(
        paired=fast and crowded and card.shared_bytes >= 200 * 1024,
        eager=not crowded,
        group_rows=round(card.multiprocessors / 64) * 128 or 128,
    )


@functools.lru_cache(maxsize=256)
def choose_route(card: Card, batch: int, n: int, precision: Precision) -> Route:
    fast = precision != "highest"
    for rule in ROUTE_TABLE.get(card.name, ()):
        if rule.fast == fast and n <= rule.most_n and batch * tile_count(n) <= rule.most_rows:
            return rule.route
    return default_route(card, batch, n, fast)
