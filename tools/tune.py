"""Measures the candidate routes on this GPU, and writes the winners to the config table.

Takes about a minute. Other cards' rules are kept. Run `make submission` afterwards.
"""

import dataclasses
import itertools
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click
import torch

if not __package__:  # run as a file, and not with -m
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

import reference
from potrf.factor import overrides as route_table
from potrf.factor.config import Config, Rule
from potrf.factor.plan import Ladder, Plan
from potrf.factor.solo import MAX_SOLO_WARPS, fits_solo, step_count
from potrf.factor.workspace import TILE, tile_count
from potrf.harness.files import replacing
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.entry import MIN_HIGH_ORDER
from potrf.leaderboard.replay import make_runner
from potrf.runtime.binding import Attempt, Card, Kernels
from tools.stopwatch import microseconds, present_kernels

# Each order stands for those up to its band's edge, and each count of tile rows for its neighbours.
BANDS = {72: 80, 96: 104, 128: 128, 144: 160, 192: 224, 256: 288, 352: 368, 416: 448, 512: 724}
BANDS |= {1024: 1448, 2048: 2896, 4096: 5792, 8192: 11584, 16384: 23168, 32768: 46340}
TILE_ROWS = (32, 64, 128, 256, 512, 2048)
MAX_BYTES = 1 << 30  # of a point's input, unless it is one matrix
MIN_GAIN = 0.02  # over the config of the point before, so that noise adds no rules


def candidates(card: Card, batch: int, n: int, fast: bool) -> Iterator[Config]:
    if fits_solo(card, BANDS[n]):
        widths = [warps for warps in (3, 4, 5, 6, 8, 12, 16) if warps <= step_count(n)]
        yield from (Config(solo_warps=warps) for warps in [*widths, MAX_SOLO_WARPS])
        if n <= TILE:
            return
    rows = batch * tile_count(n)
    crowded = rows * tile_count(n) > card.multiprocessors
    can_pair = fast and crowded and card.shared_bytes >= 200 * 1024
    for paired, polls_data in itertools.product({False, can_pair}, (True, False)):
        if n <= 16384:
            for group_rows in (256, 128, 192, 384, 512) if rows > 128 else (256,):
                yield Config(paired, polls_data, group_rows)
                if rows > 128 and not polls_data and n <= 1024:
                    yield Config(paired, polls_data, group_rows, prefetch=True)
        for panel in (512, 1024, 2048) if n >= 4096 else ():
            for update in ("cublas", "triton") if fast else ("triton",):
                yield Config(paired, polls_data, panel=panel, update=update)


@dataclasses.dataclass
class Point:
    """One size's input, on which routes are tried."""

    kernels: Kernels
    batch: int
    n: int

    def __post_init__(self) -> None:
        self.data = reference.generate_input(self.batch, self.n, cond=2, seed=1)
        self.truth = reference.ref_kernel(self.data)

    def time(self, config: Config, fast: bool) -> float:
        ladder = Ladder("high" if fast else "highest", Attempt.ABANDONED, self.n >= MIN_HIGH_ORDER)
        runner = make_runner(Plan(self.kernels, self.batch, self.n, ladder, config))

        def call(data: torch.Tensor) -> torch.Tensor:
            factor = torch.empty_like(data)
            runner(data.data_ptr(), factor.data_ptr())
            return factor

        torch.full_like(self.data, torch.nan)  # the next output takes this memory
        if (distance := distance_between(call(self.data), self.truth)) > (2e-3 if fast else 2e-5):
            raise click.ClickException(f"{config} is {distance:.1e} from torch's factor")
        return microseconds(call, self.data)


def best_route(points: Sequence[Point], fast: bool, incumbent: Config | None) -> Config:
    """The config with the least geometric mean over `points`, of which the first names them all."""
    card, batch, n = points[0].kernels.card, points[0].batch, points[0].n
    times = {
        config: statistics.geometric_mean(point.time(config, fast) for point in points)
        for config in candidates(card, batch, n, fast)
    }
    best = min(times, key=lambda config: times[config] * (1 - MIN_GAIN * (config == incumbent)))
    level = "high" if fast else "highest"
    click.echo(f"{batch}x{n} {level}: {times[best]:.1f} µs by {spell(best)}")
    return best


def measure_rules(kernels: Kernels) -> list[Rule]:
    rules: dict[bool, list[Rule]] = {True: [], False: []}
    for n, most_n in BANDS.items():
        if 10 * 4 * n * n > torch.cuda.get_device_properties(kernels.device).total_memory:
            break
        # On rows that are not aligned, the solo kernel wants fewer matrices in flight.
        orders = (n, n - 1) if fits_solo(kernels.card, most_n) else (n,)
        batches = sorted({max(1, rows // tile_count(n)) for rows in TILE_ROWS})
        batches = [batch for batch in batches if batch == 1 or 4 * batch * n * n <= MAX_BYTES]
        for batch, larger in itertools.pairwise([*batches, 0]):
            most_rows = round(math.sqrt(batch * larger) * tile_count(n)) or math.inf
            points = [Point(kernels, batch, order) for order in orders]
            for fast, found in rules.items():
                config = best_route(points, fast, found[-1].config if found else None)
                if found and (found[-1].most_n, found[-1].config) == (most_n, config):
                    found.pop()
                found.append(Rule(fast, most_n, most_rows, config))
            del points
    return rules[True] + rules[False]


def spell(config: Config) -> str:
    usual, fields = dataclasses.asdict(Config()), dataclasses.asdict(config)
    changed = (f"{name}={value!r}" for name, value in fields.items() if value != usual[name])
    return f"Config({', '.join(changed)})".replace("'", '"')


def table_text(table: Mapping[str, Sequence[Rule]]) -> str:
    lines = [
        f'"""{route_table.__doc__}"""\n',
        "from math import inf\n",
        "from potrf.factor.config import Config, Rule\n",
        "ROUTE_TABLE: dict[str, tuple[Rule, ...]] = {",
    ]
    for card, rules in sorted(table.items()):
        lines.append(f'    "{card}": (')
        lines += [
            f"        Rule({r.fast}, {r.most_n}, {r.most_rows}, {spell(r.config)})," for r in rules
        ]
        lines.append("    ),")
    return "\n".join([*lines, "}\n"])


@click.command(help=__doc__)
def main() -> None:
    kernels = present_kernels()
    table = {**route_table.ROUTE_TABLE, kernels.card.name: measure_rules(kernels)}
    with replacing(Path(route_table.__file__)) as draft:
        draft.write_text(table_text(table), "utf-8")
    click.echo(f"wrote the rules for {kernels.card.name}: now run `make submission`")


if __name__ == "__main__":
    main()
