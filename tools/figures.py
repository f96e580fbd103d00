"""Measures the figures in docs/ that `potrf bench` does not give, mostly by a warm loop."""

import functools
import statistics
import time
from collections.abc import Callable

import click
import torch

import potrf
import reference
from potrf.harness.cases.case import Case
from potrf.harness.cases.case_files import read_cases
from potrf.harness.cases.hard_inputs import generate_hard_input
from potrf.harness.cases.problem import packaged_file
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import alone_microseconds, microseconds, present_gpu
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.entry import custom_kernel
from potrf.leaderboard.routes import routes
from potrf.ops.arguments import PRECISIONS
from tools import reporting_errors

Call = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
LIBRARY: dict[str, Call] = {"torch": torch.linalg.cholesky_ex}
LIBRARY |= {each: functools.partial(potrf.cholesky_ex, precision=each) for each in PRECISIONS}


def show_precisions() -> None:
    """The library on the ranked inputs: time, and distance from the float64 factor."""
    rows, times = [], {name: list[float]() for name in LIBRARY}
    for case in read_cases(packaged_file("shapes.yaml"))["benchmarks"]:
        data = reference.generate_input(case.batch, case.n, case.cond, case.seed)
        truth = torch.linalg.cholesky(data.double())
        rows.append([case.shape])
        # The lower of two turns, as a stall of the host can span one.
        turns = [[microseconds(call, data) for call in LIBRARY.values()] for _ in range(2)]
        for (name, call), both in zip(LIBRARY.items(), zip(*turns, strict=True), strict=True):
            times[name].append(min(both))
            rows[-1].append(
                f"{times[name][-1]:,.1f} ({distance_between(call(data)[0], truth):.1e})"
            )
    rows.append(["mean", *(f"{statistics.geometric_mean(each):,.1f}" for each in times.values())])
    show_table(("shape", *(f"{name}, µs (distance)" for name in LIBRARY)), rows)


def host_microseconds(call: Callable[[torch.Tensor], object], data: torch.Tensor) -> str:
    """The wall time of calls back to back, too few to fill the GPU's queue."""

    def run() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            call(data)
        return (time.perf_counter() - start) / 100

    return f"{statistics.median(run() for _ in range(25)) * 1e6:.1f}"


def show_host_times() -> None:
    calls: dict[str, Callable[[torch.Tensor], object]] = {
        "custom_kernel": custom_kernel,
        "potrf.cholesky_ex": potrf.cholesky_ex,
        "torch's cholesky_ex": torch.linalg.cholesky_ex,
        "potrf.cholesky": potrf.cholesky,
        "torch's cholesky": torch.linalg.cholesky,
    }
    inputs = [reference.generate_input(*shape, cond=2, seed=0) for shape in ((1, 4), (16, 512))]
    rows = ([name, *(host_microseconds(call, a) for a in inputs)] for name, call in calls.items())
    show_table(("the host's time for a call", "1x4, µs", "16x512, µs"), rows)


def show_redone() -> None:
    rows = []
    for batch, n in ((16, 512), (640, 512), (2, 2048), (1, 4096), (1, 16384)):
        data = reference.generate_input(batch, n, cond=2, seed=0)
        times = [microseconds(custom_kernel, data)]
        for hard in (data[:1], data):
            hard.copy_(reference.generate_input(len(hard), n, cond=4, seed=0, case="lowrank"))
            times.append(microseconds(custom_kernel, data))
        rows.append([f"{batch}x{n}", *(f"{each:,.0f}" for each in times)])
    routes.clear()
    show_table(("shape", "none redone, µs", "one redone, µs", "all redone, µs"), rows)


def show_nearly_singular() -> None:
    """The library on 1.3 + delta I, whose pivots after the first are about delta."""
    rows = []
    for batch, n in ((256, 128), (16, 512), (2, 2048), (1, 4096), (1, 8192)):
        eye = torch.eye(n, device="cuda").repeat(batch, 1, 1)
        times = [microseconds(potrf.cholesky_ex, 1.3 + delta * eye) for delta in (1, 1e-3, 1e-6)]
        times.append(microseconds(torch.linalg.cholesky_ex, 1.3 + eye))
        rows.append([f"{batch}x{n}", *(f"{each:,.0f}" for each in times)])
    show_table(("shape", "delta 1, µs", "1e-3, µs", "1e-6, µs", "torch, µs"), rows)


def show_uneven() -> None:
    """The library on matrices that its guard on underflow looks at, and on one that it redoes."""
    rows = []
    lone = ((1, n) for n in (128, 208, 256, 320, 512, 1024, 4096, 8192, 16384))
    for batch, n in ((256, 128), (16, 512), (640, 512), (2, 2048), *lone):
        data = reference.generate_input(batch, n, cond=2, seed=0)
        scales = torch.logspace(-15, 15, n, device="cuda")[torch.randperm(n)]
        bordered = data.clone()
        bordered[:, -1, -1] = 1e30
        inputs = data, scales[:, None] * data * scales, data.triu().tril(), bordered
        times = [microseconds(potrf.cholesky_ex, each) for each in inputs]
        times.append(microseconds(torch.linalg.cholesky_ex, data))
        for call in (potrf.cholesky_ex, torch.linalg.cholesky_ex):
            times.append(alone_microseconds(functools.partial(call, bordered)))
        rows.append([f"{batch}x{n}", *(f"{each:,.0f}" for each in times)])
    in_a_loop = "dense, µs", "scaled", "diagonal", "bordered", "torch"
    show_table(("shape", *in_a_loop, "bordered, one call", "torch, one call"), rows)


def show_errors() -> None:
    """Each precision's backward error, its factor's distance, and the error of a solve with it."""
    n, norm = 1024, torch.linalg.matrix_norm
    rows = []
    for family, cond in (("dense", 2), ("rbf", 3), ("laplacian", 0)):
        data = (
            reference.generate_input(1, n, cond, 0)
            if family == "dense"
            else generate_hard_input(Case(1, n, cond, 0, family), torch.device("cuda"))
        )
        a, ones = data.double(), data.new_ones(1, n, 1).double()
        truth, solution = torch.linalg.cholesky(a), torch.linalg.solve(a, ones)
        for name in ("torch", "highest", "high"):
            factor = LIBRARY[name](data)[0].double()
            errors = (
                norm(factor @ factor.mT - a) / norm(a),
                norm(factor - truth) / norm(truth),
                norm(torch.cholesky_solve(ones, factor) - solution) / norm(solution),
            )
            rows.append([family, name, *(f"{float(each):.1e}" for each in errors)])
    show_table(("n = 1024", "by", "backward error", "factor's", "solve's"), rows, left=(0, 1))


def show_logdet_errors() -> None:
    """The worst relative error in a batch of kernel matrices with noise 0.01."""
    data = generate_hard_input(Case(8, 1024, 2, 0, "rbf"), torch.device("cuda"))
    truth, found = data.double().logdet(), {"torch": data.logdet()}
    found["spd_logdet"] = potrf.spd_logdet(data)
    with potrf.patch(spd=True, wait=True):
        found["patch(spd=True)"] = data.logdet()
    rows = ([name, f"{(each / truth - 1).abs().max():.1e}"] for name, each in found.items())
    show_table(("log-determinants by", "error"), rows)


@click.command(help=__doc__)
@reporting_errors()
def main() -> None:
    present_gpu()
    torch.manual_seed(0)
    show_precisions()
    show_host_times()
    show_redone()
    show_nearly_singular()
    show_uneven()
    show_errors()
    show_logdet_errors()  # last, as a patch slows torch's calls even once it is undone
    say(f"Card: {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
