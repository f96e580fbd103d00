"""Times custom_kernel off the ranked grid: beside torch, and on both sides of each config's edge.

Exits 1 if a result is wrong, a shape is slower than torch, or an edge changes the time twofold.
"""

from collections.abc import Iterator

import click
import torch

import reference
from potrf.factor.rules import choose_config
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.results.records import FLAGGED_DISTANCE
from potrf.harness.runs.stopwatch import microseconds, present_gpu
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.entry import custom_kernel, entry_policy
from potrf.runtime.device import Card
from tools import reporting_errors

MAX_BYTES = 4 << 30
ORDERS = (
    2,
    7,
    13,
    27,
    50,
    90,
    150,
    201,
    300,
    401,
    512,
    600,
    901,
    1300,
    2500,
    3333,
    5000,
    7001,
    12000,
)
BATCHES = (1, 7, 60, 1000, 100_000)

Shape = tuple[int, int]


def max_batch(n: int) -> int:
    return min(BATCHES[-1], MAX_BYTES // (4 * n * n))


def config_of(card: Card, batch: int, n: int) -> object:
    precision = entry_policy(n).precision
    return precision, choose_config(card, batch, n, precision)


def edges(card: Card) -> Iterator[tuple[Shape, Shape]]:
    for n in range(ORDERS[0], ORDERS[-1]):
        for batch in sorted({min(batch, max_batch(n + 1)) for batch in BATCHES}):
            if config_of(card, batch, n) != config_of(card, batch, n + 1):
                yield (batch, n), (batch, n + 1)
    for n in ORDERS:
        for batch in range(1, min(max_batch(n), 5000)):
            if config_of(card, batch, n) != config_of(card, batch + 1, n):
                yield (batch, n), (batch + 1, n)


def measure(batch: int, n: int) -> tuple[float, float]:
    """Our time and torch's. A stall of the host can span a short turn, so those are taken twice."""
    data = reference.generate_input(batch, n, cond=2, seed=n)
    if distance_between(custom_kernel(data), reference.ref_kernel(data)) > FLAGGED_DISTANCE:
        raise click.ClickException(f"{batch}x{n} is over {FLAGGED_DISTANCE:g} from torch's factor")
    calls = (custom_kernel, reference.ref_kernel) * (2 if data.nbytes < MAX_BYTES // 8 else 1)
    turns = [microseconds(call, data) for call in calls]
    return min(turns[::2]), min(turns[1::2])


@click.command(help=__doc__)
@click.option("--worst", default=10, show_default=True, help="Rows to show in each table.")
@reporting_errors()
def main(worst: int) -> None:
    card = present_gpu().card
    pairs = list(edges(card))
    shapes = {(min(batch, max_batch(n)), n) for batch in BATCHES for n in ORDERS}
    shapes, times = shapes.union(*pairs), {}
    for done, shape in enumerate(sorted(shapes), 1):
        times[shape] = measure(*shape)
        if done % 50 == 0:
            say(f"{done} of {len(shapes)} shapes", aside=True)

    speeds = sorted((theirs / ours, shape) for shape, (ours, theirs) in times.items())
    show_table(
        ("shape", "time, µs", "times torch's speed"),
        (["{}x{}".format(*s), f"{times[s][0]:,.1f}", f"{x:.2f}"] for x, s in speeds[:worst]),
    )
    steps = [(times[a][0], times[b][0], "{}x{} to {}x{}".format(*a, *b)) for a, b in pairs]
    jumps = sorted(((max(a / b, b / a), a, b, name) for a, b, name in steps), reverse=True)
    show_table(
        ("edge", "before, µs", "after, µs", "change"),
        ([name, f"{a:,.1f}", f"{b:,.1f}", f"{x:.2f}"] for x, a, b, name in jumps[:worst]),
    )
    say(f"{len(times)} shapes and {len(pairs)} edges. Card: {torch.cuda.get_device_name()}")
    raise SystemExit(int(speeds[0][0] < 1 or jumps[0][0] >= 2))


if __name__ == "__main__":
    main()
