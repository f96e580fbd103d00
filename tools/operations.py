"""The solves in one form, so that each can be run by potrf or by any of torch's ways."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

Work = Callable[[], Tensor]


def spd_solve_by_torch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    factor, info = torch.linalg.cholesky_ex(a)
    return torch.cholesky_solve(b, factor), info


def two_solves(b: Tensor, factor: Tensor) -> Tensor:
    solve: Callable[..., Tensor] = torch.linalg.solve_triangular
    return solve(factor.mT, solve(factor, b, upper=False), upper=True)


def solve_and_product(factor: Tensor) -> Tensor:
    eye = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    inverse: Tensor = torch.linalg.solve_triangular(factor, eye, upper=False)
    return inverse.mT @ inverse


# torch's functions under potrf's names, and with two of them replaced by what is often faster.
TORCH = SimpleNamespace(
    cholesky_ex=torch.linalg.cholesky_ex,
    solve_triangular=torch.linalg.solve_triangular,
    cholesky_solve=torch.cholesky_solve,
    cholesky_inverse=torch.cholesky_inverse,
    spd_solve_ex=spd_solve_by_torch,
)
DETOURS = SimpleNamespace(cholesky_solve=two_solves, cholesky_inverse=solve_and_product)


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    takes_factor: bool
    # From potrf or TORCH, a matrix or its factor, and right-hand sides, to the work that is timed.
    prepare: Callable[[Any, Tensor, Tensor], Work]

    def operands(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return torch.linalg.cholesky(a.double()).to(a) if self.takes_factor else a.clone(), b

    def __call__(self, by: Any, first: Tensor, b: Tensor) -> Tensor:
        return self.prepare(by, first, b)()

    def error(self, by: Any, first: Tensor, b: Tensor) -> float:
        """The relative distance from the float64 result."""
        truth = self(TORCH, first.double(), b.double())
        return float((self(by, first, b) - truth).norm() / truth.norm())


def backward(by: Any, a: Tensor, gradient: Tensor) -> Work:
    a = a.detach().requires_grad_()
    factor = by.cholesky_ex(a).L
    return lambda: torch.autograd.grad(factor, a, gradient, retain_graph=True)[0]


OPERATIONS = {
    name: Operation(name, takes_factor, prepare)
    for name, takes_factor, prepare in (
        ("solve_triangular", True, lambda by, L, b: lambda: by.solve_triangular(L, b, upper=False)),
        ("cholesky_solve", True, lambda by, L, b: lambda: by.cholesky_solve(b, L)),
        ("cholesky_inverse", True, lambda by, L, _: lambda: by.cholesky_inverse(L)),
        ("spd_solve", False, lambda by, a, b: lambda: by.spd_solve_ex(a, b)[0]),
        ("backward", False, backward),
    )
}
FACTORING = Operation("cholesky_ex", False, lambda by, a, _: lambda: by.cholesky_ex(a).L)
