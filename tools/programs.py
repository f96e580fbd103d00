"""Whole programs, as people write them for torch. `python -m tools.programs` times them.

Each function takes its sizes, makes its data on the default device, and returns one step. Some have
a second form, `by_hand`, which is how a user of potrf would write that step.
"""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence

import potrf
from tools.operations import Work

linalg: Any = torch.linalg


def observations(*shape: int) -> tuple[Tensor, Tensor]:
    x = torch.rand(*shape, 3)
    return x, torch.sin(6 * x).sum(-1) + 0.3 * torch.randn(shape)


def covariances(batch: int, n: int) -> Tensor:
    samples = torch.randn(batch, n, 2 * n)
    return samples @ samples.mT / (2 * n) + 0.01 * torch.eye(n)


def gradient_in(loss: Tensor, *parameters: Tensor) -> Tensor:
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, parameters)])


# ---- By LU


def ridge(n: int, by_hand: bool = False) -> Work:
    x, y, eye = torch.randn(2 * n, n), torch.randn(2 * n), torch.eye(n)
    solve = potrf.spd_solve if by_hand else linalg.solve
    return lambda: solve(x.T @ x + 0.1 * eye, x.T @ y)


def alternating_least_squares(users: int, rank: int, by_hand: bool = False) -> Work:
    """Half a sweep, in which each user has 32 weighted ratings."""
    items, eye = torch.randn(users, 32, rank), torch.eye(rank)
    weights, ratings = 1 + torch.rand(users, 32, 1), torch.randn(users, 32, 1)
    solve = potrf.spd_solve if by_hand else linalg.solve

    def step() -> Tensor:
        weighted = (weights * items).mT
        found: Tensor = solve(torch.baddbmm(eye, weighted, items), weighted @ ratings)
        return found

    return step


def likelihood(batch: int, n: int, by_hand: bool = False) -> Work:
    """A Gaussian process's, with its gradient in the kernel's length, its height and the noise."""
    x, y = observations(batch, n)
    distances, eye, y = torch.cdist(x, x).square(), torch.eye(n), y[..., None]
    logs = torch.tensor([2.0, 0.0, -2.0], requires_grad=True)

    def step() -> Tensor:
        rate, height, noise = logs.exp()
        kernel = height * torch.exp(-rate * distances) + noise * eye
        if by_hand:
            factor = potrf.cholesky(kernel)
            weights = potrf.cholesky_solve(y, factor)
            logdet = 2 * factor.diagonal(0, -2, -1).log()
        else:
            weights, logdet = linalg.solve(kernel, y), linalg.slogdet(kernel).logabsdet
        return gradient_in((y * weights).sum() + logdet.sum(), logs)

    return step


def kfac(layers: int, n: int, by_hand: bool = False) -> Work:
    curvature, gradient, eye = covariances(layers, n), torch.randn(layers, n, n), torch.eye(n)
    invert = (lambda a: potrf.cholesky_inverse(potrf.cholesky(a))) if by_hand else linalg.inv
    return lambda: invert(curvature + 0.01 * eye) @ gradient


def kalman_smoother(tracks: int, n: int) -> Work:
    """Ten observations of half of each state, forward and then back."""
    eye, seen = torch.eye(n), n // 2
    move, look = 0.9 * eye + 0.2 * torch.randn(n, n) / n, torch.randn(seen, n) / n**0.5
    start, readings = covariances(tracks, n), torch.randn(10, tracks, seen, 1)

    def step() -> Tensor:
        mean, spread, past = start[..., :1], start, []
        for reading in readings:
            guess, failure = move @ mean, move @ spread @ move.T + 0.1 * eye
            past.append((mean, spread, guess, failure))
            gain = linalg.solve(look @ failure @ look.T + eye[:seen, :seen], look @ failure).mT
            mean, spread = guess + gain @ (reading - look @ guess), (eye - gain @ look) @ failure
        for earlier, its_spread, guess, failure in reversed(past):
            mean = earlier + linalg.solve(failure, move @ its_spread).mT @ (mean - guess)
        return mean

    return step


# ---- By Cholesky


def growing_process(last: int) -> Work:
    """A Gaussian process that predicts each point from all those before it."""
    x, y = observations(last + 1)

    def step() -> Tensor:
        means = []
        for n in range(1, last + 1):
            kernel = torch.exp(-4 * (x[: n + 1, None] - x[:n]).square().sum(-1))
            factor = linalg.cholesky(kernel[:n] + 0.1 * torch.eye(n, device=x.device))
            means.append(kernel[n] @ torch.cholesky_solve(y[:n, None], factor))
        return torch.cat(means)

    return step


def growing_from_stored_kernel(last: int) -> Work:
    """The same, where the kernel has been evaluated on all points beforehand."""
    x, y = observations(last + 1)
    kernel = torch.exp(-4 * (x[:, None] - x).square().sum(-1)) + 0.1 * torch.eye(last + 1)

    def predict(n: int) -> Tensor:
        return kernel[n, :n] @ torch.cholesky_solve(y[:n, None], linalg.cholesky(kernel[:n, :n]))

    return lambda: torch.cat([predict(n) for n in range(1, last + 1)])


def normal_density(batch: int, n: int, by_hand: bool = False) -> Work:
    covariance, x = covariances(batch, n).requires_grad_(), torch.randn(batch, n)
    mean = torch.zeros(n)
    if by_hand:
        return lambda: gradient_in(potrf.gaussian_log_prob(x - mean, covariance).sum(), covariance)
    return lambda: gradient_in(MultivariateNormal(mean, covariance).log_prob(x).sum(), covariance)


def normal_divergence(batch: int, n: int) -> Work:
    own, other = (covariances(batch, n).requires_grad_() for _ in range(2))
    mean = torch.randn(batch, n)

    def step() -> Tensor:
        normals = MultivariateNormal(mean, own), MultivariateNormal(0 * mean, other)
        return gradient_in(kl_divergence(*normals).sum(), own, other)

    return step


def interior_point(batch: int, n: int) -> Work:
    """Twenty iterations on quadratic programs with x >= 0, in float64."""
    hessian, cost = covariances(batch, n).double(), torch.randn(batch, n, 1).double()

    def step() -> Tensor:
        x, slack = torch.ones_like(cost), torch.ones_like(cost)
        for _ in range(20):
            target = 0.2 * (x * slack).mean(1, keepdim=True)
            factor = linalg.cholesky(hessian + torch.diag_embed((slack / x)[..., 0]))
            dx = torch.cholesky_solve(target / x - hessian @ x - cost, factor)
            ds = (target - slack * dx) / x - slack
            length = 0.99 / torch.maximum(-dx / x, -ds / slack).amax(1, keepdim=True).clamp(min=1)
            x, slack = x + length * dx, slack + length * ds
        return x

    return step


def gptq_layer(n: int) -> Work:
    """Rounds a square layer column by column, and passes each error on to the later columns."""
    hessian, layer = covariances(1, n)[0], torch.randn(n, n)

    def step() -> Tensor:
        upper = linalg.cholesky(torch.cholesky_inverse(linalg.cholesky(hessian)), upper=True)
        weights, loss = layer.clone(), layer.new_zeros(())
        for left in range(0, n, 128):
            block = weights[:, left : left + 128]
            errors = torch.zeros_like(block)
            for i, row in enumerate(upper[left : left + 128, left : left + 128]):
                rounded = (4 * block[:, i]).round().clamp(-16, 15) / 4
                errors[:, i] = (block[:, i] - rounded) / row[i]
                block[:, i:] -= errors[:, i, None] * row[i:]
            weights[:, left + 128 :] -= errors @ upper[left : left + 128, left + 128 :]
            loss += errors.square().sum()
        return loss

    return step


def gaussian_mixture(components: int, n: int) -> Work:
    """One round of expectation and maximization, on 256 points for each dimension."""
    x, means = torch.randn(256 * n, n), 0.1 * torch.randn(components, n)
    spreads = covariances(components, n) + torch.eye(n)

    def step() -> Tensor:
        centred, factors = x - means[:, None], linalg.cholesky(spreads)
        distances = linalg.solve_triangular(factors, centred.mT, upper=False).square().sum(1)
        shares = (-0.5 * distances - factors.diagonal(0, 1, 2).log().sum(1, True)).softmax(0)
        found: Tensor = (shares[..., None] * centred).mT @ centred / shares.sum(1)[:, None, None]
        return found

    return step


def cholesky_qr2(rows: int, n: int) -> Work:
    def orthogonalize(x: Tensor) -> Any:
        upper = linalg.cholesky(x.T @ x, upper=True)
        return linalg.solve_triangular(upper, x, upper=True, left=False)

    tall = torch.randn(rows, n)
    return lambda: orthogonalize(orthogonalize(tall))


# ---- Through GPyTorch and BoTorch


def gpytorch_exact(n: int, by_hand: bool = False) -> Work:
    """As it comes, it iterates from n = 801. By hand it is told to factor, under the patch."""
    gpytorch = importlib.import_module("gpytorch")
    x, y = observations(n)
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
    noise = gpytorch.likelihoods.GaussianLikelihood()
    limit = n if by_hand else gpytorch.settings.max_cholesky_size.value()

    def step() -> Tensor:
        with gpytorch.settings.max_cholesky_size(limit):
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))
            loss = -noise(prior).log_prob(y)
            return gradient_in(loss, *kernel.parameters(), *noise.parameters())

    return step


def gpytorch_variational(inducing: int) -> Work:
    gpytorch = importlib.import_module("gpytorch")
    x, y = observations(2 * inducing)

    class Model(gpytorch.models.ApproximateGP):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            values = gpytorch.variational.CholeskyVariationalDistribution(inducing)
            super().__init__(gpytorch.variational.VariationalStrategy(self, x[:inducing], values))
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel())

        def forward(self, x: Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    model, noise = Model(), gpytorch.likelihoods.GaussianLikelihood()
    bound = gpytorch.mlls.VariationalELBO(noise, model, len(y))
    return lambda: gradient_in(-bound(model(x[inducing:]), y[inducing:]), *bound.parameters())


def botorch_fit(n: int) -> Work:
    """In float64, as BoTorch asks."""
    botorch, gpytorch = map(importlib.import_module, ("botorch", "gpytorch"))
    x, y = (each.double() for each in observations(n))

    def step() -> Tensor:
        model = botorch.models.SingleTaskGP(x, y[:, None])
        botorch.fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
        return torch.cat([each.detach().flatten() for each in model.parameters()])

    return step


@dataclasses.dataclass(frozen=True)
class Program:
    title: str
    make: Callable[..., Work]
    sizes: tuple[int, ...]
    has_by_hand: bool = False
    needs: str = "torch"


PROGRAMS = (
    Program("Ridge regression, by `solve`", ridge, (4096,), True),
    Program("Alternating least squares, by `solve`", alternating_least_squares, (20000, 64), True),
    Program("A likelihood and its gradient, by `solve` and `slogdet`", likelihood, (64, 512), True),
    Program("K-FAC, by `inv`", kfac, (16, 1024), True),
    Program("A Kalman smoother, by `solve`", kalman_smoother, (4096, 16)),
    Program("A Gaussian process that grows from n = 1", growing_process, (600,)),
    Program("The same, from a stored kernel matrix", growing_from_stored_kernel, (600,)),
    Program("CholeskyQR2", cholesky_qr2, (2**20, 64)),
    Program("A Gaussian mixture", gaussian_mixture, (32, 128)),
    Program("`MultivariateNormal`'s density and gradient", normal_density, (256, 64), True),
    Program("Its KL divergence and gradient", normal_divergence, (256, 64)),
    Program("GPTQ of a whole layer", gptq_layer, (4096,)),
    Program("An interior-point QP, in float64", interior_point, (512, 64)),
    Program("GPyTorch's exact model", gpytorch_exact, (4096,), True, "gpytorch"),
    Program("GPyTorch's variational model", gpytorch_variational, (1024,), needs="gpytorch"),
    Program("The same, with more inducing points", gpytorch_variational, (2500,), needs="gpytorch"),
    Program("BoTorch's fit, in float64", botorch_fit, (1024,), needs="botorch"),
)

if __name__ == "__main__":
    importlib.import_module("tools.turns").main()
