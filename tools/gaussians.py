"""Times gaussian_log_prob with its gradient, and a rank-1 cholesky_update, beside torch's recipes.

Exits 1 if either is slower than torch's recipe.
"""

import functools
import statistics
from collections.abc import Callable

import click
import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

import potrf
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import alone_microseconds, present_gpu, wall_microseconds
from tools import reporting_errors
from tools.solves import matrices

SHAPES = (4096, 32), (256, 128), (64, 512), (1, 4096)
TURNS = 5


def log_prob_by_torch(x: Tensor, covariance: Tensor) -> Tensor:
    mean = x.new_zeros(x.shape[-1])
    found: Tensor = MultivariateNormal(mean, covariance, validate_args=False).log_prob(x)
    return found


def update_by_recipe(L: Tensor, V: Tensor) -> object:
    return torch.linalg.cholesky_ex(L @ L.mT + V @ V.mT)


def with_gradient(log_prob: Callable[[Tensor, Tensor], Tensor], x: Tensor, a: Tensor) -> object:
    return torch.autograd.grad(log_prob(x, a).sum(), a)


def show_densities(dtype: torch.dtype) -> bool:
    """By the wall clock. The host's pace drifts, hence turns."""
    rows, ratios = [], list[float]()
    for batch, n in SHAPES:
        a = matrices(batch, n, dtype).requires_grad_()
        x = torch.randn_like(a[..., 0])
        steps = [
            functools.partial(with_gradient, each, x, a)
            for each in (potrf.gaussian_log_prob, log_prob_by_torch)
        ]
        turns = [[wall_microseconds(each, 0.03) for each in steps] for _ in range(TURNS)]
        ours, torchs = (statistics.median(each) for each in zip(*turns, strict=True))
        ratios.append(torchs / ours)
        rows.append([f"{batch}x{n}", f"{ours:,.0f}", f"{torchs:,.0f}", f"{ratios[-1]:.2f}×"])
    rows.append(["mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×"])
    show_table(("log-density and gradient", "potrf, µs", "torch, µs", "ratio"), rows)
    return min(ratios) >= 1


def show_updates(dtype: torch.dtype) -> bool:
    """From a flushed L2."""
    rows, ratios = [], list[float]()
    for batch, n in (*SHAPES, (1, 16384)):
        a = matrices(batch, n, dtype)
        L, V = potrf.cholesky(a), torch.randn_like(a[..., :1])
        works = [
            functools.partial(each, L, V) for each in (potrf.cholesky_update, update_by_recipe)
        ]
        times = [
            *map(alone_microseconds, works),
            alone_microseconds(functools.partial(potrf.cholesky_ex, a)),
        ]
        ratios.append(times[1] / times[0])
        rows.append([f"{batch}x{n}", *(f"{each:,.1f}" for each in times), f"{ratios[-1]:.1f}×"])
    show_table(
        ("rank-1 update", "potrf, µs", "torch, µs", "potrf's factorization, µs", "over torch"), rows
    )
    return min(ratios) >= 1


@click.command(help=__doc__)
@click.option("--float64", is_flag=True, help="Time that dtype, and not float32.")
@reporting_errors()
def main(float64: bool) -> None:
    present_gpu()
    torch.manual_seed(0)
    passed = [
        show(torch.float64 if float64 else torch.float32) for show in (show_densities, show_updates)
    ]
    say(f"Card: {torch.cuda.get_device_name()}")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
