"""The `cholesky` problem: its inputs, torch's answer, and the check that an answer must pass."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from task import input_t, output_t

EPSILON = 2.0**-23
UPPER_LIMIT = 8.0  # both limits are in units of n eps ||A||
RESIDUAL_LIMIT = 20.0


@contextlib.contextmanager
def full_precision_products() -> Iterator[None]:
    """Turns TF32 off, whatever an entry has done to the setting."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class Draws:
    """One case's seeded random numbers, and the pieces that its family builds from."""

    def __init__(self, batch: int, n: int, seed: int) -> None:
        self.batch, self.n = batch, n
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(self.batch, *shape, dtype=torch.float32, device=self.device)

    def normal(self, columns: int) -> torch.Tensor:
        return self.empty(self.n, columns).normal_(generator=self.generator)

    def uniform(self, count: int, low: float, high: float) -> torch.Tensor:
        return self.empty(count).uniform_(low, high, generator=self.generator)

    def ramp(self, decades: float) -> torch.Tensor:
        return torch.logspace(0, -decades, self.n, dtype=torch.float32, device=self.device)

    def gram(self, columns: int, damping: float) -> torch.Tensor:
        x = self.normal(columns)
        product = (x @ x.mT).div_(columns)
        del x
        return symmetric(damped(product, damping))


def symmetric(a: torch.Tensor) -> torch.Tensor:
    return (a + a.mT).mul_(0.5).contiguous()


def damped(a: torch.Tensor, damping: float) -> torch.Tensor:
    a.diagonal(dim1=-2, dim2=-1).add_(damping)
    return a


def dense(draws: Draws, cond: int) -> torch.Tensor:
    return draws.gram(draws.n, 10.0 ** -max(cond, 2))


def diagonal(draws: Draws, cond: int) -> torch.Tensor:
    return torch.diag_embed(draws.ramp(max(cond, 1)).expand(draws.batch, -1))


def spectrum(draws: Draws, cond: int) -> torch.Tensor:
    q, r = torch.linalg.qr(draws.normal(draws.n))
    q = torch.where(r.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) < 0, -q, q)
    return symmetric(q * draws.ramp(max(cond, 1)) @ q.mT)


def lowrank(draws: Draws, cond: int) -> torch.Tensor:
    return draws.gram(max(1, min(draws.n // 8, 64)), 10.0 ** -max(cond, 3))


def rowscale(draws: Draws, cond: int) -> torch.Tensor:
    scales = draws.ramp(max(cond, 2) / 2)
    return symmetric(damped(scales[:, None] * draws.gram(draws.n, 1e-3) * scales, 1e-6))


def tridiagonal(draws: Draws, cond: int) -> torch.Tensor:
    a = torch.diag_embed(draws.uniform(draws.n, 1.5, 2.5))
    beside = draws.uniform(draws.n - 1, -0.25, 0.25)
    for offset in (-1, 1):
        a.diagonal(offset, dim1=-2, dim2=-1).copy_(beside)
    return a


FAMILIES: dict[str, Callable[[Draws, int], torch.Tensor]] = {
    family.__name__: family
    for family in (dense, diagonal, spectrum, lowrank, rowscale, tridiagonal)
}


def generate_input(batch: int, n: int, cond: int, seed: int, case: str = "dense") -> input_t:
    """`batch` matrices of order `n` from the family `case`, on the GPU if there is one."""
    if case.lower() not in FAMILIES:
        raise ValueError(f"unknown case {case!r}: choose from {', '.join(FAMILIES)}")
    if batch < 1 or n < 1:
        raise ValueError(f"batch and n must be positive, not {batch} and {n}")
    with full_precision_products():
        return FAMILIES[case.lower()](Draws(batch, n, seed), cond)


def ref_kernel(data: input_t) -> output_t:
    factor: torch.Tensor = torch.linalg.cholesky_ex(data).L
    return factor


def worst_scaled_norm(error: torch.Tensor, data: input_t) -> tuple[float, int]:
    """The batch's largest ||error|| / (n eps ||A||), and where it is. NaN counts as infinite."""

    def norm(a: torch.Tensor) -> torch.Tensor:
        sums: torch.Tensor = torch.linalg.vector_norm(a, 1, dim=-2)
        return sums.amax(-1).double()

    allowance = data.shape[-1] * EPSILON * norm(data).clamp_min(torch.finfo(torch.float32).tiny)
    worst, index = (norm(error) / allowance).nan_to_num(torch.inf, torch.inf).max(0)
    return float(worst), int(index)


def check_implementation(data: input_t, output: object) -> tuple[bool, str]:
    """Whether `output` is an acceptable factor of `data`, with the scaled residual or the fault."""
    if not isinstance(output, torch.Tensor):
        return False, f"the output is a {type(output).__name__}, not a tensor"
    for what, wanted, found in (
        ("shape", tuple(data.shape), tuple(output.shape)),
        ("device", data.device, output.device),
        ("dtype", torch.float32, output.dtype),
    ):
        if found != wanted:
            return False, f"the output's {what} is {found}, not {wanted}"
    if not output.isfinite().all():
        return False, "the output is not finite: it holds NaN or infinity"

    upper, index = worst_scaled_norm(output.triu(1), data)
    if upper > UPPER_LIMIT:
        return False, f"matrix {index} is not lower triangular: {upper:.3g} > {UPPER_LIMIT:g}"
    if not (output.diagonal(dim1=-2, dim2=-1) > 0).all():
        return False, "the output has a diagonal entry that is not positive"
    with full_precision_products():
        residual, index = worst_scaled_norm((output @ output.mT).sub_(data), data)
    if residual > RESIDUAL_LIMIT:
        return False, f"matrix {index} has scaled residual {residual:.4g} > {RESIDUAL_LIMIT:g}"
    return True, f"scaled residual {residual:.4g}"
