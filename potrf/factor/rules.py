"""Choosing a config, from the problem's size and the card's architecture and sizes alone."""

import math
from collections.abc import Sequence

from potrf.factor.attempts import Precision
from potrf.factor.config import Config, Override, load_of
from potrf.factor.overrides import OVERRIDES
from potrf.factor.per_block import MAX_PER_BLOCK_ORDER, MAX_PER_BLOCK_WARPS, PerBlockConfig
from potrf.factor.sizes import REG_TILE, TILE, ceil_div
from potrf.factor.small import MAX_SMALL_ORDER, SmallConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, TileConfig, WideConfig
from potrf.runtime.device import Card
from potrf.runtime.nvrtc import target_for

# An architecture with no overrides of its own takes those of one whose multiprocessors are alike.
ALIKE = {"sm_100": "sm_90", "sm_103": "sm_90"}
MAX_USEFUL_L2 = 50 << 20  # a larger cache comes with faster GEMMs, which make up for it
# A matrix's entries over L2's bytes, past which that precision's GEMMs beat wide tasks.
MAX_WIDE_OVER_L2 = {"highest": math.inf, "high": 25, "medium": 4}


def has_wgmma(card: Card) -> bool:
    return target_for(card.capability) == "sm_90a"


def per_block_rule(card: Card, batch: int, n: int) -> PerBlockConfig | None:
    """A multiprocessor takes up to six matrices at once, which share its 20 warps' registers."""
    each = ceil_div(batch, card.multiprocessors)
    for most in range(6 if n <= 80 else 5, 0, -1):
        count = ceil_div(each, ceil_div(each, most))  # as few as will make no more waves
        warps = MAX_PER_BLOCK_WARPS // count
        # Folding costs more than a third matrix gains.
        for config in PerBlockConfig(warps), PerBlockConfig(warps, folded=count <= 2):
            if config.fits(card, n) and card.blocks_that_fit(config.shared_bytes(n)) >= count:
                return config
    return None


def large_order_rule(card: Card, batch: int, n: int, precision: Precision) -> TileConfig | None:
    """For orders at which reading packed L takes longer than multiplying it."""
    tiles, highest = ceil_div(n, TILE), precision == "highest"
    over_l2 = n * n / min(card.l2_bytes, MAX_USEFUL_L2)
    # Wide tasks read a quarter less, but need enough work to hide their longer critical path.
    is_busy = tiles * load_of(card, batch, n) > (30 if highest else 36)
    if tiles >= 40 and is_busy and over_l2 < MAX_WIDE_OVER_L2[precision] and has_wgmma(card):
        return WideConfig()
    # GEMMs win once a matrix's live packed L has outgrown L2.
    if tiles > 16 and over_l2 > (10 if highest else 2.6):
        return PanelConfig(width=2048 if highest else 1024)
    return None


def tile_rule(card: Card, batch: int, n: int, highest: bool) -> TileConfig:
    tiles = ceil_div(n, TILE)
    # Whole matrices to a block spare all hand-offs, but the last of them may leave the card idle.
    resident = ResidentConfig()
    places = ceil_div(batch, card.multiprocessors) * card.multiprocessors
    if not highest and n % 4 == 0 and batch >= 0.85 * places and resident.fits(card, n):
        return resident
    # While the card has room, the critical path sets the time. After that, traffic does.
    if load_of(card, batch, n) <= (1.4 if tiles <= 16 else 0.9):
        return TileConfig(group_rows=256)
    return TileConfig()


def config_by_rule(card: Card, batch: int, n: int, precision: Precision) -> Config:
    if n <= MAX_SMALL_ORDER:
        # Frames of 24 and 48 pack more matrices into a warp, which only makes a small batch wait.
        is_few = n > 16 and batch <= 8 * card.multiprocessors
        return SmallConfig(32 * ceil_div(n, 32)) if is_few else SmallConfig.for_order(n)
    # A block to a matrix spares all hand-offs, but needs a batch that fills part of the card.
    highest = precision == "highest"
    always, if_full, part = (208, 368, 1 / 3) if highest else (160, 320, 1 / 2)
    is_full = batch >= part * card.multiprocessors
    if n <= (if_full if is_full else always) and (per_block := per_block_rule(card, batch, n)):
        return per_block
    return large_order_rule(card, batch, n, precision) or tile_rule(card, batch, n, highest)


def planned_order(n: int) -> int:
    """The largest order that the rules, the overrides and the launches treat as they do n.

    Its plan serves n too, unless that shifts the diagonal. So a program whose n changes at every
    step seldom plans anew. Past MAX_PER_BLOCK_ORDER, a rule's edge may move by less than a tile.
    """
    if n <= MAX_SMALL_ORDER:
        return n + -n % (4 if n <= REG_TILE else 8)
    return n + -n % (REG_TILE if n <= MAX_PER_BLOCK_ORDER else TILE) - (n % 4 > 0)


def shipped_overrides(card: Card) -> Sequence[Override]:
    return OVERRIDES.get(card.architecture, OVERRIDES.get(ALIKE.get(card.architecture, ""), ()))


def choose_config(
    card: Card,
    batch: int,
    n: int,
    precision: Precision,
    overrides: Sequence[Override] | None = None,
) -> Config:
    """The first override that covers the problem, or else what the rule gives."""
    highest = precision == "highest"
    for override in shipped_overrides(card) if overrides is None else overrides:
        if override.covers(card, batch, n, highest):
            return override.config
    return config_by_rule(card, batch, n, precision)
