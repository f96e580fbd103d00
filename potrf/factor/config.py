"""A config says which kernel factors a batch, and how. An override is one that tuning found."""

import dataclasses

from potrf.factor.per_block import PerBlockConfig
from potrf.factor.sizes import TILE, ceil_div
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import TileConfig
from potrf.runtime.device import Card

Config = SmallConfig | PerBlockConfig | TileConfig


def load_of(card: Card, batch: int, n: int) -> float:
    """Rows of tiles for each multiprocessor."""
    return batch * ceil_div(n, TILE) / card.multiprocessors


@dataclasses.dataclass(frozen=True)
class Override:
    """A config that beat the rule throughout a range. Ranges leave out their lower ends."""

    highest: bool  # whether it is for that precision, or for the two lower ones
    orders: tuple[int, int]
    loads: tuple[float, float]
    config: PerBlockConfig | TileConfig

    def covers(self, card: Card, batch: int, n: int, highest: bool) -> bool:
        return (
            self.highest == highest
            and self.orders[0] < n <= self.orders[1]
            and self.loads[0] < load_of(card, batch, n) <= self.loads[1]
            and self.config.fits(card, n)
        )
