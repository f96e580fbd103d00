"""Times whole programs written for torch, by the wall clock, with and without potrf.patch().

Exits 1 if the patch makes one slower, or changes its result. Two of them need GPyTorch.
"""

import importlib
import importlib.util
import statistics
from collections.abc import Callable

import click
import torch
from torch import Tensor

import potrf
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import present_gpu, wall_microseconds
from tools import reporting_errors
from tools.operations import Work

MAX_DISTANCE = 1e-2


def observations(batch: int, n: int) -> tuple[Tensor, Tensor]:
    x = torch.rand(batch, n, 3)
    return x, torch.sin(6 * x).sum(-1) + 0.3 * torch.randn(batch, n)


def covariances(batch: int, n: int) -> Tensor:
    samples = torch.randn(batch, n, 2 * n)
    return samples @ samples.mT / (2 * n) + 0.01 * torch.eye(n)


def gaussian_process(batch: int, n: int) -> Work:
    """The log likelihood's gradient in an RBF kernel's length, its height and the noise."""
    x, y = observations(batch, n)
    distances, eye = torch.cdist(x, x).square(), torch.eye(n)
    logs = torch.tensor([2.0, 0.0, -2.0], requires_grad=True)

    def step() -> Tensor:
        rate, height, noise = logs.exp()
        factor = torch.linalg.cholesky(height * torch.exp(-rate * distances) + noise * eye)
        fit = (y[..., None] * torch.cholesky_solve(y[..., None], factor)).sum()
        loss = 0.5 * fit + factor.diagonal(dim1=-2, dim2=-1).log().sum()
        return torch.autograd.grad(loss, logs)[0]

    return step


def gpytorch_process(batch: int, n: int) -> Work:
    """The same in GPyTorch, which is told to factor and not to iterate."""
    gpytorch = importlib.import_module("gpytorch")
    x, y = observations(batch, n)
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
    noise = gpytorch.likelihoods.GaussianLikelihood()
    parameters = [*kernel.parameters(), *noise.parameters()]

    def step() -> Tensor:
        with gpytorch.settings.max_cholesky_size(n):
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))
            loss = -noise(prior).log_prob(y).sum()
            return torch.cat([each.flatten() for each in torch.autograd.grad(loss, parameters)])

    return step


def gauss_newton(batch: int, n: int) -> Work:
    jacobian, residual = torch.randn(batch, 2 * n + 8, n), torch.randn(batch, 2 * n + 8, 1)

    def step() -> Tensor:
        factor = torch.linalg.cholesky_ex(jacobian.mT @ jacobian).L
        return torch.cholesky_solve(jacobian.mT @ residual, factor)

    return step


def gptq(_: int, n: int) -> Work:
    """The upper factor of a Hessian's inverse."""
    hessian = covariances(1, n)[0]
    cholesky: Callable[..., Tensor] = torch.linalg.cholesky
    return lambda: cholesky(torch.cholesky_inverse(cholesky(hessian)), upper=True)


def multivariate_normal(batch: int, n: int) -> Work:
    covariance = covariances(batch, n).requires_grad_()
    mean, x = torch.zeros(n), torch.randn(batch, n)

    def step() -> Tensor:
        normal = torch.distributions.MultivariateNormal(mean, covariance, validate_args=False)
        return torch.autograd.grad(normal.log_prob(x).sum(), covariance)[0]

    return step


def preconditioner(batch: int, n: int) -> Work:
    """As in K-FAC: a curvature's inverse times a gradient."""
    curvature, gradient = covariances(batch, n), torch.randn(batch, n, n)
    return lambda: torch.cholesky_inverse(torch.linalg.cholesky(curvature)) @ gradient


PROGRAMS: dict[Callable[[int, int], Work], tuple[tuple[int, int], ...]] = {
    gaussian_process: ((1, 4096), (64, 512)),
    gpytorch_process: ((1, 4096), (64, 512)),
    gauss_newton: ((100_000, 6), (16384, 32), (4096, 64), (1024, 128)),
    gptq: ((1, 4096), (1, 11008)),
    multivariate_normal: ((256, 128),),
    preconditioner: ((32, 1024),),
}


def distance_under_patch(step: Work) -> float:
    theirs = step()
    with potrf.patch():
        return float((step() - theirs).norm() / theirs.norm())


@click.command(help=__doc__)
@reporting_errors()
def main() -> None:
    device = present_gpu().memory
    steps = {}
    for program, shapes in PROGRAMS.items():
        if program is gpytorch_process and not importlib.util.find_spec("gpytorch"):
            say("skipped: GPyTorch is not installed", aside=True)
            continue
        for batch, n in shapes:
            torch.manual_seed(0)
            with device:
                steps[program.__name__.replace("_", " "), f"{batch}x{n}"] = program(batch, n)
    # These all come first, since an undone patch still costs each call a little.
    before = [wall_microseconds(step) for step in steps.values()]
    with potrf.patch():
        after = [wall_microseconds(step) for step in steps.values()]
    ratios = [theirs / ours for theirs, ours in zip(before, after, strict=True)]
    distances = [distance_under_patch(step) for step in steps.values()]
    rows = (
        [*name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{theirs / ours:.2f}", f"{distance:.1e}"]
        for name, theirs, ours, distance in zip(steps, before, after, distances, strict=True)
    )
    show_table(("program", "shape", "torch, µs", "patched, µs", "ratio", "distance"), rows, (0, 1))
    say(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}×")
    say(f"Card: {torch.cuda.get_device_name()}")
    raise SystemExit(min(ratios) < 1 or not all(each <= MAX_DISTANCE for each in distances))


if __name__ == "__main__":
    main()
