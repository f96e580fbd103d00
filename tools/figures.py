"""Measures the figures in docs/ that `potrf bench` does not give. Takes about half a minute."""

import functools
import statistics
import time
from collections.abc import Callable

import click
import torch

import potrf
import reference
from potrf.factor.config import Precision
from potrf.factor.plan import Ladder, Plan
from potrf.harness.cases.case_files import read_cases
from potrf.harness.cases.problem import packaged_file
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.entry import custom_kernel, entry_ladder, runners
from potrf.leaderboard.replay import make_runner
from potrf.runtime.binding import Attempt, Kernels
from tools.stopwatch import microseconds, present_kernels

LEVELS: tuple[Precision, ...] = ("highest", "high", "medium")
Call = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
LIBRARY: dict[str, Call] = {"torch": torch.linalg.cholesky_ex}
LIBRARY |= {level: functools.partial(potrf.cholesky_ex, precision=level) for level in LEVELS}


def show_precisions() -> None:
    """The library on the ranked inputs: time, and distance from the float64 factor."""
    rows, times = [], {name: list[float]() for name in LIBRARY}
    for case in read_cases(packaged_file("shapes.yaml"))["benchmarks"]:
        data = reference.generate_input(case.batch, case.n, case.cond, case.seed)
        truth = torch.linalg.cholesky(data.double())
        rows.append([case.shape])
        for name, call in LIBRARY.items():
            times[name].append(microseconds(call, data))
            rows[-1].append(
                f"{times[name][-1]:,.1f} ({distance_between(call(data)[0], truth):.1e})"
            )
    rows.append(["mean", *(f"{statistics.geometric_mean(each):,.1f}" for each in times.values())])
    show_table(("shape", *(f"{name}, µs (distance)" for name in LIBRARY)), rows)


def show_one_tiny_matrix() -> None:
    data = reference.generate_input(1, 4, cond=2, seed=0)[0]

    def wall(call: Callable[[torch.Tensor], object]) -> str:
        def batch() -> float:
            start = time.perf_counter()
            for _ in range(200):
                call(data)
            torch.cuda.synchronize()
            return (time.perf_counter() - start) / 200

        return f"{statistics.median(batch() for _ in range(9)) * 1e6:.1f}"

    rows = [
        [name, wall(getattr(potrf, name)), wall(getattr(torch.linalg, name))]
        for name in ("cholesky_ex", "cholesky")
    ]
    show_table(("one 4 x 4 matrix", "potrf, µs", "torch, µs"), rows)


def show_redone() -> None:
    rows = []
    for batch, n in ((16, 512), (640, 512), (2, 2048), (1, 4096), (1, 16384)):
        data = reference.generate_input(batch, n, cond=2, seed=0)
        times = [microseconds(custom_kernel, data)]
        for hard in (data[:1], data):
            hard.copy_(reference.generate_input(len(hard), n, cond=4, seed=0, case="lowrank"))
            times.append(microseconds(custom_kernel, data))
        rows.append([f"{batch}x{n}", *(f"{each:,.0f}" for each in times)])
    runners.clear()
    show_table(("shape", "none redone, µs", "one redone, µs", "all redone, µs"), rows)


def large_route_row(kernels: Kernels, n: int) -> list[str]:
    data = reference.generate_input(1, n, cond=2, seed=0)
    factor = torch.empty_like(data)
    plan = Plan(kernels, 1, n, entry_ladder(n))
    whole, fast = (
        make_runner(plan),
        make_runner(Plan(kernels, 1, n, Ladder("high", Attempt.HIGH, True))),
    )

    def step_by_step(source: torch.Tensor) -> None:
        assert plan.workspace
        plan.workspace.control.zero_()
        plan.enqueue(source, factor)

    calls: list[Callable[[torch.Tensor], None]] = [
        lambda source: whole(source.data_ptr(), factor.data_ptr()),
        step_by_step,
        lambda source: fast(source.data_ptr(), factor.data_ptr()),
    ]

    def rested(call: Callable[[torch.Tensor], None]) -> float:
        time.sleep(0.4)  # or the card's power limit slows whichever call comes at the wrong moment
        return microseconds(call, data)

    turns = [[rested(call) for call in calls] for _ in range(5)]
    times = (f"{statistics.median(each):,.0f}" for each in zip(*turns, strict=True))
    return [f"1x{n}", str(len(plan.steps)), *times, f"{plan.nbytes / data.nbytes:.2f}"]


@click.command(help=__doc__)
def main() -> None:
    kernels = present_kernels()
    show_precisions()
    show_one_tiny_matrix()
    show_redone()
    headings = ("steps", "graph, µs", "no graph, µs", "fast attempt alone, µs", "workspace / input")
    show_table(("shape", *headings), [large_route_row(kernels, n) for n in (16384, 32768)])
    say(f"Card: {kernels.card.name}")


if __name__ == "__main__":
    main()
