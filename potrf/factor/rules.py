"""Choosing a config, from the problem's size and the hardware alone."""

import functools

from potrf.factor.config import Config, Precision
from potrf.factor.overrides import ROUTE_TABLE
from potrf.factor.solo import MAX_SOLO_WARPS, fits_solo
from potrf.factor.workspace import TILE, tile_count
from potrf.runtime.binding import Card


def default_config(card: Card, batch: int, n: int, fast: bool) -> Config:
    """A config for a card that has not been tuned."""
    tiles = tile_count(n)
    if n <= TILE or (fits_solo(card, n) and batch * tiles > card.multiprocessors / 2):
        return Config(solo_warps=MAX_SOLO_WARPS)
    # A matrix's live history, a quarter of it in FP16, should fit in L2. Past that, GEMMs win.
    if n * n * (1 if fast else 4) > 2 * card.l2_bytes and tiles > 16:
        return Config(panel=8 * TILE, update="cublas" if fast else "triton")
    crowded = batch * tiles > 2 * card.multiprocessors
    return Config(
        paired=fast and crowded and card.shared_bytes >= 200 * 1024,
        polls_data=not crowded,
        group_rows=round(card.multiprocessors / 64) * 128 or 128,
    )


@functools.lru_cache(maxsize=256)
def choose_config(card: Card, batch: int, n: int, precision: Precision) -> Config:
    fast = precision != "highest"
    for rule in ROUTE_TABLE.get(card.name, ()):
        if rule.fast == fast and n <= rule.most_n and batch * tile_count(n) <= rule.most_rows:
            return rule.config
    return default_config(card, batch, n, fast)
