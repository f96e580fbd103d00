"""How the tile kernel is run, from the size of the problem and the hardware alone."""

import dataclasses
from typing import Literal

from potrf.solver.binding import Card
from potrf.solver.workspace import TILE, tile_count

Precision = Literal["highest", "high", "medium"]


@dataclasses.dataclass(frozen=True)
class Route:
    blocks_per_sm: int = 1
    eager: bool = True
    group: int = 0
    panel: int = 0
    update: str = "cublas"


def choose_route(card: Card, batch: int, n: int, precision: Precision) -> Route:
    if n > 48 * TILE:
        return Route(2, True, 0, 1024, "triton" if precision == "highest" else "cublas")
    if batch * tile_count(n) <= card.multiprocessors:
        return Route()
    return Route(2, False)
