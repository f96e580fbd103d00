"""The organizers' validation: an entry inside natural-gradient training of logistic regressions."""

import math
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault
from potrf.harness.results.training import Training
from potrf.harness.worker.checks import COPIES
from potrf.harness.worker.stage import Kernel, Stage

SAMPLES = 48
DAMPINGS = (3e-2, 3e-2, 3e-3, 3e-3, 1e-3, 1e-3, 3e-4, 3e-4, 3e-4, 1e-4, 1e-4, 1e-5)
DECAY = 1e-5
RATE = 0.15

UPPER_LIMIT = 1e-5


def hadamard_transform(x: Tensor) -> Tensor:
    """Orthonormal, along the last dimension, whose length is a power of two."""
    n = x.shape[-1]
    for level in range(n.bit_length() - 1):
        low, high = x.unflatten(-1, (-1, 2, 1 << level)).unbind(-2)
        x = torch.stack((low + high, low - high), -2).flatten(-3)
    return x / math.sqrt(n)


class Regressions:
    """A batch of logistic regressions."""

    def __init__(self, case: Case, device: torch.device) -> None:
        batch, n, generator = case.batch, case.n, torch.Generator(device).manual_seed(case.seed)
        signs = torch.randint(0, 2, (n,), generator=generator, device=device) * 2 - 1
        order = torch.randperm(n, generator=generator, device=device)
        raw = torch.randn(batch, SAMPLES, n, generator=generator, device=device)
        truth = torch.randn(batch, n, generator=generator, device=device) * (6 / math.sqrt(n))
        self.x = hadamard_transform(
            (raw * torch.logspace(0, -2.5, n, device=device))[..., order] * signs
        )
        self.targets = (self.x @ truth[..., None]).sigmoid()
        self.start = torch.zeros(batch, n, 1, device=device)

    def curvature(self, weights: Tensor, damping: float) -> Tensor:
        p = (self.x @ weights).sigmoid()
        matrix = self.x.mT @ ((p * (1 - p)).clamp_min(1e-6) * self.x) / SAMPLES
        matrix.diagonal(dim1=-2, dim2=-1).add_(damping + DECAY)
        return matrix

    def train(self, factorize: Callable[[int, Tensor], Tensor]) -> list[float]:
        """The loss before each step."""
        weights, losses = self.start, []
        for step, damping in enumerate(DAMPINGS, 1):
            logits = self.x @ weights
            losses.append(
                float(torch.nn.functional.binary_cross_entropy_with_logits(logits, self.targets))
            )
            gradient = self.x.mT @ (logits.sigmoid() - self.targets) / SAMPLES + DECAY * weights
            factor = factorize(step, self.curvature(weights, damping))
            weights = weights - RATE * torch.cholesky_solve(gradient, factor)
        return losses


def checked_residual(step: int, matrix: Tensor, factor: Tensor) -> float:
    if (factor.shape, factor.dtype, factor.device) != (matrix.shape, matrix.dtype, matrix.device):
        raise Fault(f"at step {step} the factor does not have the input's shape, dtype and device")
    if not factor.isfinite().all():
        raise Fault(f"at step {step} the factor is not finite")
    if step in (1, len(DAMPINGS)):
        if not (factor.diagonal(dim1=-2, dim2=-1) > 0).all():
            raise Fault(f"at step {step} the factor has a diagonal entry that is not positive")
        if factor.triu(1).abs().max() > UPPER_LIMIT:
            raise Fault(f"at step {step} the factor has an upper entry over {UPPER_LIMIT:g}")
    wide, norm = factor.double(), torch.linalg.matrix_norm
    return float((norm(wide @ wide.mT - matrix) / norm(matrix)).max())


def median_call(stage: Stage, kernel: Kernel, matrix: Tensor) -> float:
    times = []
    for _ in range(3 + 5):
        stage.synchronize()
        start = time.perf_counter()
        kernel(matrix.clone()).clone()
        stage.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def train_with_entry(stage: Stage, case: Case) -> Training:
    stage.admit(case, COPIES, calls=len(DAMPINGS))
    kernel, reference, residuals = stage.kernel, stage.reference.ref_kernel, []

    def factorize(step: int, matrix: Tensor) -> Tensor:
        factor = stage.call(matrix.clone())
        torch.backends.cuda.matmul.fp32_precision = "ieee"  # the entry may have turned TF32 on
        residuals.append(checked_residual(step, matrix, factor))
        return factor

    torch.backends.cuda.matmul.fp32_precision = "ieee"
    problem = Regressions(case, stage.device)
    theirs, ours = problem.train(lambda _, matrix: reference(matrix)), problem.train(factorize)
    regret = (ours[-1] - theirs[-1]) / (theirs[0] - theirs[-1])
    if not stage.has_gpu:
        return Training(residuals, regret, None)
    first = problem.curvature(problem.start, DAMPINGS[0])
    with stage.watching(Stage.CALL):
        seconds = median_call(stage, kernel, first)
    return Training(residuals, regret, (seconds, median_call(stage, reference, first)))
