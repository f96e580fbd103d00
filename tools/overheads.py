"""Times what potrf.patch() can cost, by the wall clock, beside a process that is never patched.

That is a short script's start, a call that goes on to torch, a new shape, and the check of a matrix
that is not symmetric.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import click
import torch
from torch import Tensor

from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import wall_microseconds
from potrf.runtime.driver import why_no_gpu
from tools.turns import Ask, in_turns, processes

linalg: Any = torch.linalg

# It prints the seconds from after torch's start, and the clock at its end.
SHORT_SCRIPT = """
import sys, time, torch
x = torch.randn(900, 900, device="cuda", requires_grad=True)
start = time.time()
if sys.argv[1] != "torch":
    import potrf
    potrf.patch()
for _ in range(20):
    factor = torch.linalg.cholesky(x @ x.T + 900 * torch.eye(900, device="cuda"))
    torch.cholesky_solve(x[:, :1], factor).sum().backward()
torch.cuda.synchronize()
print(start)
"""
CALLS: dict[str, Callable[[Tensor, Tensor], object]] = {
    "cholesky_ex": lambda a, _: linalg.cholesky_ex(a),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a),
    "cholesky_inverse": lambda a, _: torch.cholesky_inverse(a),
    "solve_triangular": lambda a, b: linalg.solve_triangular(a, b, upper=False),
}
PAIRS = 3  # of processes: two that do the same can differ by as much as a call's overhead
GENERAL_SHAPES = (1, 4), (1, 100), (4096, 16), (100_000, 6), (2000, 64), (64, 512), (1, 4096)


def script_seconds(way: str) -> float:
    """From torch's start on the card until the process has ended."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"POTRF_BUILD_DIR": empty, "CUDA_CACHE_PATH": empty} if "empty" in way else {}
        command = [sys.executable, "-c", SHORT_SCRIPT, way]
        start = float(subprocess.check_output(command, env=os.environ | caches))
        return time.time() - start


def host_microseconds(name: str, problems: list[tuple[Tensor, Tensor]]) -> float:
    """For one of the calls. Only torch's inverse waits for the GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for problem in problems:
        CALLS[name](*problem)
    return 1e6 * (time.perf_counter() - start) / len(problems)


def complex_call(name: str, requires_grad: bool) -> float:
    a = torch.eye(4, dtype=torch.complex64, device="cuda", requires_grad=requires_grad)
    return min(host_microseconds(name, [(a, a.detach())] * 30) for _ in range(8))


@functools.cache
def rotation() -> list[tuple[Tensor, Tensor]]:
    """More shapes than the library keeps plans for."""
    return [(torch.eye(n).cuda() + 0.5, torch.ones(n, 1).cuda()) for n in range(2, 602, 2)]


def new_shape(name: str) -> float:
    return wall_microseconds(lambda: host_microseconds(name, rotation()), 0) / len(rotation())


def general_solve(batch: int, n: int) -> float:
    a, b = torch.randn(batch, n, n, device="cuda"), torch.randn(batch, n, 1, device="cuda")
    return wall_microseconds(lambda: linalg.solve(a, b), 0.02)


def medians(pairs: list[dict[str, Ask]], turns: int, *call: Any) -> list[float]:
    """torch's answer and the patch's, each the median over its processes."""
    answers = [in_turns(asks, turns, *call).values() for asks in pairs]
    return [statistics.median(each) for each in zip(*answers, strict=True)]


@click.command(help=__doc__)
@click.option("--turns", default=5, type=click.IntRange(1), show_default=True)
@click.option("--starts", default=3, type=click.IntRange(0), help="Runs of the short script.")
def main(turns: int, starts: int) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException(why_no_gpu())
    cases: dict[str, tuple[Any, ...]] = {}
    for name in CALLS:
        cases[f"{name}, complex"] = complex_call, name, False
        cases[f"{name}, complex with a gradient"] = complex_call, name, True
    cases |= {f"{name}, a new shape": (new_shape, name) for name in CALLS}
    cases |= {f"solve, not symmetric, {b}x{n}": (general_solve, b, n) for b, n in GENERAL_SHAPES}
    with contextlib.ExitStack() as stack:
        pairs = [stack.enter_context(processes("torch", "spd=True")) for _ in range(PAIRS)]
        times = {title: medians(pairs, turns, *call) for title, call in cases.items()}
    rows = [[title, *(f"{t:,.1f}" for t in (a, b, b - a))] for title, (a, b) in times.items()]
    show_table(("call", "torch, µs", "patched, µs", "more"), rows)
    ways = "torch", "patched, with the usual cache", "patched, with empty caches"
    runs = [[script_seconds(way) for way in ways] for _ in range(starts)]
    for way, seconds in zip(ways, zip(*runs, strict=True), strict=bool(starts)):
        say(f"The short script, {way}: {statistics.median(seconds):.2f} s")
    say(f"Card: {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
