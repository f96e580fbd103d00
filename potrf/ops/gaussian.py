"""The operators that give log N(x; 0, A) for each column x of X.

With alpha = A⁻¹ x, the gradient is -alpha in x, and (alpha alphaᵀ - A⁻¹) / 2 in A.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from potrf.factor.small import MAX_SMALL_ORDER
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.dispatch import TORCH_SOLVE_TRIANGULAR, are_plain, needs_gradient
from potrf.ops.enqueue import enqueue_density_gradient, enqueue_spd_solve
from potrf.ops.gaussian_plans import LogDensity, LogDensityGradient
from potrf.ops.operator import Operator
from potrf.ops.plan_cache import once_loaded
from potrf.ops.product import product
from potrf.ops.shapes import broadcast, spd_solution_shape
from potrf.ops.spd_inverse import FACTORED_INVERSE, SPD_LOGDET, factor_or_nan_by_torch
from potrf.ops.spd_solve import FACTORED_SOLVE
from potrf.solve.gaussian import MAX_FUSED_POINTS, SmallGaussianPlan


def has_own_points(A: Tensor, X: Tensor, most: int) -> bool:
    """Whether each matrix has from one to so many points, and shares none."""
    return A.shape[:-1] == X.shape[:-1] and 0 < X.shape[-1] <= most and X.numel() > 0


def is_small(A: Tensor, X: Tensor) -> bool:
    return A.shape[-1] <= MAX_SMALL_ORDER and has_own_points(A, X, 1)


def run_without_factor(A: Tensor, X: Tensor) -> Any:
    if is_small(A, X):
        return enqueue_spd_solve(SmallGaussianPlan, A, X)
    return enqueue_spd_solve(LogDensity, A, X)[0]


def empty_result(A: Tensor, X: Tensor) -> Tensor:
    shape = spd_solution_shape(A.shape, X.shape)
    return A.new_empty((*shape[:-2], shape[-1]))


def factor_of(A: Tensor, kept: Tensors) -> Tensor:
    return cast(Tensor, kept[0] if kept else SPD_LOGDET(A)[1])


def tangent(kept: Tensors, tangents: Changes) -> Tensor:
    (A, X, *factor), (dA, dX) = kept, tangents
    L = factor_of(A, factor)
    alpha = FACTORED_SOLVE(A, X, L)
    if dA is None:
        return -torch.sum(alpha * cast(Tensor, dX), -2)
    change = total(product(dA, alpha, scale=0.5), None if dX is None else -dX)
    return torch.sum(alpha * change, -2) - 0.5 * torch.sum(
        FACTORED_INVERSE(A, L) * dA, (-2, -1)
    ).unsqueeze(-1)


def gradients(kept: Tensors, G: Tensor, wanted: Wanted) -> Changes:
    """As for `cholesky`, A's gradient is symmetric."""
    A, X, *factor = kept
    G = G.resolve_neg().unsqueeze(-2)
    if wanted[0] and are_plain((A, X, G)) and not needs_gradient((A, X, G)):
        if is_small(A, X):
            return tuple(once_loaded(enqueue_density_gradient, SmallGaussianPlan, A, X, G))
        if factor and has_own_points(A, X, MAX_FUSED_POINTS):
            return tuple(once_loaded(enqueue_density_gradient, LogDensityGradient, factor[0], X, G))
    L = factor_of(A, factor)
    alpha = FACTORED_SOLVE(A, X, L)
    of_x = -G * alpha
    if not wanted[0]:
        return None, of_x
    outer = product(of_x, alpha.mT, keep="symmetric", scale=-0.5)
    return outer - 0.5 * G.sum(-1, keepdim=True) * FACTORED_INVERSE(A, L), of_x


FORMULAS = Formulas(lambda tensors, _, *factor: (*tensors, *factor), tangent, gradients)

LOG_DENSITY = Operator(
    "gaussian_log_prob(Tensor A, Tensor X) -> Tensor", run_without_factor, empty_result, FORMULAS
)
LOG_DENSITY_WITH_FACTOR = Operator(
    "gaussian_log_prob_with_factor(Tensor A, Tensor X) -> (Tensor, Tensor)",
    lambda A, X: enqueue_spd_solve(LogDensity, A, X),
    lambda A, X: (empty_result(A, X), A.new_empty(A.shape)),
    FORMULAS,
)


def log_density(A: Tensor, X: Tensor) -> Tensor:
    """The backward pass keeps the factor, unless one launch can make that anew and use it."""
    return cast(Tensor, LOG_DENSITY(A, X) if is_small(A, X) else LOG_DENSITY_WITH_FACTOR(A, X)[0])


def log_density_by_torch(A: Tensor, X: Tensor) -> Tensor:
    L, one_or_nan = factor_or_nan_by_torch(A)
    squares = TORCH_SOLVE_TRIANGULAR(L, X, upper=False).square().sum(-2)
    logs = L.diagonal(0, -2, -1).log().sum(-1, keepdim=True)
    constant = A.shape[-1] * math.log(2 * math.pi)
    return cast(Tensor, (-0.5 * (squares + constant) - logs) * one_or_nan.unsqueeze(-1))


def at_points(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, A: Tensor) -> Tensor:
    """`function` of A and of x's vectors as columns. Those that share a matrix go side by side."""
    if x.shape == A.shape[:-1]:
        return function(A, x.unsqueeze(-1)).squeeze(-1)
    batch = broadcast((*x.shape, 1), A.shape, 0, 0)[:-2]
    sizes = (1,) * (len(batch) + 2 - A.dim()) + A.shape[:-2]
    shared = [dim for dim, size in enumerate(sizes) if size == 1]
    own = [dim for dim, size in enumerate(sizes) if size != 1]
    matrices, points = ([batch[dim] for dim in dims] for dims in (own, shared))
    X = (
        x.expand(*batch, -1)
        .permute(*own, *shared, -1)
        .reshape(*matrices, math.prod(points), x.shape[-1])
    )
    found = function(A.reshape(*matrices, *A.shape[-2:]), X.mT)
    return found.reshape((*matrices, *points)).movedim([*range(len(batch))], own + shared)
