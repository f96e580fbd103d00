"""The operator that inverts A, given its factor: with W = L⁻¹, the inverse is Wᵀ W."""

import torch
from torch import Tensor

from potrf.ops.cholesky_solve import tangent_of_square
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted
from potrf.ops.dispatch import TORCH_CHOLESKY_INVERSE, TORCH_CHOLESKY_SOLVE, is_in_forward_mode
from potrf.ops.enqueue import enqueue_inverse
from potrf.ops.operator import Operator
from potrf.ops.product import product
from potrf.ops.shapes import empty_by_columns, spd_solution_shape


def minus_sandwich(inverse: Tensor, change: Tensor) -> Tensor:
    return product(inverse, product(change, inverse), scale=-1.0)


def tangent(kept: Tensors, tangents: Tensors, upper: bool) -> Tensor:
    factor, inverse = kept
    return minus_sandwich(inverse, tangent_of_square(factor, tangents[0], upper))


def gradients(kept: Tensors, G: Tensor, _: Wanted, upper: bool) -> Changes:
    """As in torch, the factor's gradient is no triangle."""
    factor, inverse = kept
    of_l = product(minus_sandwich(inverse, G + G.mT), factor.mT if upper else factor, b="lower")
    return (of_l.mT if upper else of_l,)


CHOLESKY_INVERSE = Operator(
    "cholesky_inverse(Tensor L, bool upper) -> Tensor",
    enqueue_inverse,
    lambda L, _: empty_by_columns(L, spd_solution_shape(L.shape, L.shape)),
    Formulas(lambda tensors, inverse: (tensors[0], inverse), tangent, gradients),
)


# ---- For what the kernels do not cover


def inverse_by_solving(L: Tensor, upper: bool = False) -> Tensor:
    """Unlike torch's cholesky_inverse, this has the right forward derivative."""
    X = TORCH_CHOLESKY_SOLVE(torch.eye(L.shape[-1], dtype=L.dtype, device=L.device), L, upper)
    return 0.5 * X + 0.5 * X.mH


def cholesky_inverse_by_torch(L: Tensor, upper: bool) -> Tensor:
    return (inverse_by_solving if is_in_forward_mode() else TORCH_CHOLESKY_INVERSE)(L, upper)
