"""The operator that solves A X = B, given the factor of A = L Lᵀ or, with `upper`, of A = Uᵀ U."""

from typing import cast

import torch
from torch import Tensor

from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.enqueue import enqueue_lone_trsv, enqueue_solve
from potrf.ops.operator import Operator
from potrf.ops.product import product
from potrf.ops.shapes import empty_by_columns, spd_solution_shape
from potrf.solve.triangular import potrs_plan


def solve_factored(B: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    return cast(Tensor, CHOLESKY_SOLVE(B, factor, upper))


def run_kernels(B: Tensor, factor: Tensor, upper: bool) -> Tensor:
    X = enqueue_lone_trsv(factor, B, upper, False, True)
    return enqueue_solve(potrs_plan, spd_solution_shape, factor, B, upper) if X is None else X


def tangent_of_square(factor: Tensor, change: Tensor, upper: bool) -> Tensor:
    """dA = dL Lᵀ + L dLᵀ."""
    L, dL = (factor.mT, change.mT) if upper else (factor, change)
    half = product(dL, L.mT, b="upper")
    return half + half.mT


def tangent(kept: Tensors, tangents: Changes, upper: bool) -> Tensor:
    (factor, X), (dB, change) = kept, tangents
    if change is not None:
        change = product(tangent_of_square(factor, change, upper), X, scale=-1.0)
    return solve_factored(total(dB, change), factor, upper)


def crossed(Y: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is Y Xᵀ + X Yᵀ."""
    return torch.cat([Y, X], -1), torch.cat([X, Y], -1).mT


def gradients(kept: Tensors, G: Tensor, wanted: Wanted, upper: bool) -> Changes:
    """With Y for B's gradient, L's is -(Y Xᵀ + X Yᵀ) L. As in torch, it is no triangle."""
    factor, X = kept
    Y = solve_factored(G, factor, upper)
    if not wanted[1]:
        return Y, None
    L = factor.mT if upper else factor
    tall, wide = crossed(Y, X)
    if 4 * X.shape[-1] < X.shape[-2]:
        of_l = product(tall, product(wide, L, b="lower"), scale=-1.0)
    else:
        of_l = product(product(tall, wide, keep="symmetric"), L, b="lower", scale=-1.0)
    return Y, of_l.mT if upper else of_l


CHOLESKY_SOLVE = Operator(
    "cholesky_solve(Tensor B, Tensor L, bool upper) -> Tensor",
    run_kernels,
    lambda B, L, _: empty_by_columns(L, spd_solution_shape(L.shape, B.shape)),
    Formulas(lambda tensors, X: (tensors[1], X), tangent, gradients),
)
