"""Measures the candidate routes on this GPU, and writes the winners to the route table.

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
from potrf.cuda import CUDA_SOURCE
from potrf.harness.checks import distance_between
from potrf.harness.files import replacing
from potrf.harness.timing import timed_on_gpu
from potrf.solver import route_table
from potrf.solver.binding import Card, Kernels, Rung, gpu_kernels
from potrf.solver.build import NO_GPU, BuildError
from potrf.solver.entry import LEAST_FAST_ORDER
from potrf.solver.plan import Ladder, Plan
from potrf.solver.replay import make_runner
from potrf.solver.route import Route, Rule
from potrf.solver.routing import default_route
from potrf.solver.workspace import tile_count

# Each point stands for the sizes that are nearer to it than to the next, on a log scale.
ORDERS = (256, 512, 1024, 2048, 4096, 8192, 16384, 32768)
TILE_ROWS = (32, 64, 128, 256, 512, 2048)
MOST_BYTES = 1 << 30  # of a point's input, unless it is one matrix
LEAST_GAIN = 0.02  # over the route of the point before, so that noise adds no rules


def candidates(card: Card, batch: int, n: int, fast: bool) -> Iterator[Route]:
    rows, blocks = batch * tile_count(n), card.multiprocessors
    can_pair = fast and card.shared_bytes >= 200 * 1024 and rows * tile_count(n) > blocks
    yield default_route(card, batch, n, fast)
    for paired, eager in itertools.product({False, can_pair}, (True, False)):
        if n <= 16384:
            for group_rows in (128, 256, 384, 512) if rows > 128 else (256,):
                yield Route(paired, eager, group_rows)
        for panel in (512, 1024, 2048) if n >= 4096 else ():
            for update in ("cublas", "triton") if fast else ("triton",):
                yield Route(paired, eager, panel=panel, update=update)


@dataclasses.dataclass
class Point:
    """One size's input, on which routes are tried."""

    kernels: Kernels
    batch: int
    n: int

    def __post_init__(self) -> None:
        self.data = reference.generate_input(self.batch, self.n, cond=2, seed=1)
        self.truth = reference.ref_kernel(self.data)
        self.factor = torch.empty_like(self.data)

    def seconds(self, route: Route, fast: bool) -> float:
        ladder = Ladder("high" if fast else "highest", Rung.ABANDONED, self.n >= LEAST_FAST_ORDER)
        runner = make_runner(Plan(self.kernels, self.batch, self.n, ladder, route))

        def call() -> None:
            runner(self.data.data_ptr(), self.factor.data_ptr())

        self.factor.fill_(torch.nan)
        first = timed_on_gpu(call)[0]
        times = [timed_on_gpu(call)[0] for _ in range(9 if first < 5e-3 else 2)]
        if (distance := distance_between(self.factor, self.truth)) > (2e-3 if fast else 2e-5):
            raise click.ClickException(f"{route} is {distance:.1e} from torch's factor")
        return statistics.median(times)

    def best_route(self, fast: bool, incumbent: Route | None) -> Route:
        routes = dict.fromkeys(candidates(self.kernels.card, self.batch, self.n, fast))
        times = {route: self.seconds(route, fast) for route in routes}
        best = min(times, key=lambda route: times[route] * (1 - LEAST_GAIN * (route == incumbent)))
        level = "high" if fast else "highest"
        click.echo(f"{self.batch}x{self.n} {level}: {times[best] * 1e6:.1f} us by {spell(best)}")
        return best


def upper_edge(point: int, points: Sequence[int]) -> float:
    later = [each for each in points if each > point]
    return round(math.sqrt(point * later[0])) if later else math.inf


def measure_rules(kernels: Kernels) -> list[Rule]:
    rules: dict[bool, list[Rule]] = {True: [], False: []}
    for n in ORDERS:
        if 4 * n * n * 8 > torch.cuda.get_device_properties(kernels.device).total_memory:
            break
        batches = {max(1, rows // tile_count(n)) for rows in TILE_ROWS}
        heights = [
            b * tile_count(n) for b in sorted(batches) if b == 1 or 4 * b * n * n <= MOST_BYTES
        ]
        for rows in heights:
            point = Point(kernels, rows // tile_count(n), n)
            for fast, found in rules.items():
                route = point.best_route(fast, found[-1].route if found else None)
                rule = Rule(fast, upper_edge(n, ORDERS), upper_edge(rows, heights), route)
                if found and (found[-1].most_n, found[-1].route) == (rule.most_n, route):
                    found.pop()
                found.append(rule)
            del point
    return rules[True] + rules[False]


def spell(route: Route) -> str:
    usual, fields = dataclasses.asdict(Route()), dataclasses.asdict(route)
    changed = (f"{name}={value!r}" for name, value in fields.items() if value != usual[name])
    return f"Route({', '.join(changed)})".replace("'", '"')


def table_text(table: Mapping[str, Sequence[Rule]]) -> str:
    lines = [
        f'"""{route_table.__doc__}"""\n',
        "from math import inf\n",
        "from potrf.solver.route import Route, Rule\n",
        "ROUTE_TABLE: dict[str, tuple[Rule, ...]] = {",
    ]
    for card, rules in sorted(table.items()):
        lines.append(f'    "{card}": (')
        lines += [
            f"        Rule({r.fast}, {r.most_n}, {r.most_rows}, {spell(r.route)})," for r in rules
        ]
        lines.append("    ),")
    return "\n".join([*lines, "}\n"])


@click.command(help=__doc__)
def main() -> None:
    if not torch.cuda.is_available():
        raise click.ClickException(NO_GPU)
    try:
        kernels = gpu_kernels(CUDA_SOURCE, torch.cuda.current_device())
    except BuildError as error:
        raise click.ClickException(str(error)) from None
    table = {**route_table.ROUTE_TABLE, kernels.card.name: measure_rules(kernels)}
    with replacing(Path(route_table.__file__)) as draft:
        draft.write_text(table_text(table), "utf-8")
    click.echo(f"wrote the rules for {kernels.card.name}: now run `make submission`")


if __name__ == "__main__":
    main()
