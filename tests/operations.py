"""The SPD family in one form, so that a test can run each member by potrf and by torch."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace

import pytest
import torch


def spd_solve_by_torch(a, b):
    factor, info = torch.linalg.cholesky_ex(a)
    return torch.cholesky_solve(b, factor), info


TORCH = SimpleNamespace(
    cholesky_ex=torch.linalg.cholesky_ex,
    solve_triangular=torch.linalg.solve_triangular,
    cholesky_solve=torch.cholesky_solve,
    cholesky_inverse=torch.cholesky_inverse,
    spd_solve_ex=spd_solve_by_torch,
)


@dataclasses.dataclass
class Operation:
    name: str
    takes_factor: bool
    call: Callable  # of potrf or TORCH, a matrix or its factor, and right-hand sides

    def operands(self, a, b):
        return torch.linalg.cholesky(a.double()).to(a) if self.takes_factor else a.clone(), b

    def __call__(self, by, first, b):
        return self.call(by, first, b)


def backward(by, a, gradient):
    a = a.detach().requires_grad_()
    return torch.autograd.grad(by.cholesky_ex(a).L, a, gradient)[0]


OPERATIONS = {
    each.name: each
    for each in (
        Operation(
            "solve_triangular", True, lambda by, L, b: by.solve_triangular(L, b, upper=False)
        ),
        Operation("cholesky_solve", True, lambda by, L, b: by.cholesky_solve(b, L)),
        Operation("cholesky_inverse", True, lambda by, L, _: by.cholesky_inverse(L)),
        Operation("spd_solve", False, lambda by, a, b: by.spd_solve_ex(a, b)[0]),
        Operation("backward", False, backward),
    )
}
each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def random(like, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(like)


def upper_junk(like, first_diagonal=1):
    return torch.full_like(like, torch.nan).triu(first_diagonal)


def distance(result, truth):
    return float((result - truth).norm() / truth.norm())
