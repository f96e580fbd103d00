"""The ways to factor matrices that are too large for the small kernel."""

import dataclasses
from typing import Literal

Precision = Literal["highest", "high", "medium"]


@dataclasses.dataclass(frozen=True)
class Config:
    paired: bool = False  # two blocks to a multiprocessor on the fast attempt: more work in flight
    polls_data: bool = True  # poll mail as it is written: a shorter chain, for more traffic
    group_rows: int = 256  # matrices are drawn in groups of this many tile rows, to stay in L2
    panel: int = 0  # columns between library GEMMs, a multiple of 128; zero for no GEMMs
    update: str = "cublas"  # the GEMMs' back end
    solo_warps: int = 0  # if set, the solo kernel runs instead, with at most this many warps
    prefetch: bool = False  # bring tiles into L2 early: shorter loads, but less room for history


@dataclasses.dataclass(frozen=True)
class Rule:
    """A config for orders up to `most_n`, in batches of up to `most_rows` tile rows."""

    fast: bool
    most_n: float
    most_rows: float
    config: Config
