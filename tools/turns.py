"""Times whole programs by the wall clock, as they are and under potrf.patch().

Each way has a process of its own, so that torch's is never patched, and they take turns. Exits 1 if
a patch makes a program over 3% slower, or changes its result.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click
import torch

import potrf
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import wall_microseconds
from potrf.runtime.driver import why_no_gpu
from tools.operations import Work
from tools.programs import PROGRAMS, Program

MAX_DISTANCE = 1e-2
MAX_LOSS = 0.03
# The arguments of each way's patch.
WAYS: dict[str, dict[str, bool] | None] = {
    "torch": None,
    "patch()": {},
    "spd=True": {"spd": True},
    "by hand": {},
}

Ask = Callable[..., Any]  # runs a function of its arguments in one way's process

steps: list[Work] = []  # in a way's process: the program that is being timed


def start(way: str) -> None:
    """All take the same few cores, or the host's time would differ more between them."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-4:])
    if (options := WAYS[way]) is not None:
        potrf.patch(wait=True, **options)


@contextlib.contextmanager
def processes(*ways: str) -> Iterator[dict[str, Ask]]:
    def asker(pool: ProcessPoolExecutor) -> Ask:
        pool.submit(torch.cuda.init)  # so that they all start at once
        return lambda *call: pool.submit(*call).result()

    os.environ.setdefault("OMP_NUM_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {way: ProcessPoolExecutor(1, context, start, (way,)) for way in ways}
        yield {way: asker(stack.enter_context(pool)) for way, pool in pools.items()}


def in_turns(asks: dict[str, Ask], turns: int, *call: Any) -> dict[str, float]:
    """Each way's median answer. Every other round goes backward."""
    answers: dict[str, list[float]] = {way: [] for way in asks}
    for turn in range(turns):
        for way in list(asks)[:: -1 if turn % 2 else 1]:
            answers[way].append(asks[way](*call))
    return {way: statistics.median(each) for way, each in answers.items()}


def prepare(index: int, by_hand: bool) -> list[float]:
    """Some of the numbers in the step's result."""
    steps.clear()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    with torch.device("cuda"):
        steps.append(PROGRAMS[index].make(*PROGRAMS[index].sizes, *[True] * by_hand))
    result = steps[0]().detach().flatten()
    return result[:: 1 + len(result) // 10_000].tolist()


def time_step() -> float:
    return wall_microseconds(steps[0], 0.03) / 1000


def measure(program: Program, asks: dict[str, Ask], turns: int) -> tuple[dict[str, float], float]:
    """Each way's milliseconds, and how far the patches' results are from torch's."""
    asks = {way: ask for way, ask in asks.items() if way != "by hand" or program.has_by_hand}
    index = PROGRAMS.index(program)
    found = {way: torch.tensor(ask(prepare, index, way == "by hand")) for way, ask in asks.items()}
    errors = torch.stack([found[way] - found["torch"] for way in ("patch()", "spd=True")])
    return in_turns(asks, turns, time_step), float(errors.norm(dim=1).max() / found["torch"].norm())


@click.command(help=__doc__)
@click.option("--only", default="", metavar="REGEX", help="The programs whose titles match.")
@click.option("--turns", default=9, type=click.IntRange(1), show_default=True)
def main(only: str, turns: int) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException(why_no_gpu())
    rows, gains, is_sound = [], [], True
    with processes(*WAYS) as asks:
        for program in (each for each in PROGRAMS if re.search(only, each.title)):
            if not importlib.util.find_spec(program.needs):
                say(f"skipped: {program.title}, as {program.needs} is not installed", aside=True)
                continue
            times, distance = measure(program, asks, turns)
            gains.append([times["torch"] / times[way] for way in ("patch()", "spd=True")])
            is_sound &= distance <= MAX_DISTANCE and min(gains[-1]) * (1 + MAX_LOSS) >= 1
            row = [program.title, "x".join(map(str, program.sizes))]
            row += [f"{times[way]:.4g}" if way in times else "" for way in WAYS]
            rows.append([*row, *(f"{each:.2f}" for each in gains[-1]), f"{distance:.1e}"])
            say(" ".join(rows[-1]), aside=True)
    headings = [f"{way}, ms" for way in WAYS]
    show_table(("program", "size", *headings, "gain", "with spd", "distance"), rows, (0, 1))
    means = (f"{statistics.geometric_mean(each):.2f}×" for each in zip(*gains, strict=True))
    say(f"Geometric means: {', and with spd=True '.join(means)}")
    say(f"Card: {torch.cuda.get_device_name()}")
    raise SystemExit(not is_sound)
