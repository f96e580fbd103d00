"""The operators that give a symmetric positive definite A's inverse and its log-determinant.

As for `cholesky`, A's gradient is symmetric.
"""

from typing import cast

import torch
from torch import Tensor

from potrf.ops.cholesky import refuse_capture
from potrf.ops.cholesky_inverse import inverse_by_solving
from potrf.ops.derivatives import Changes, Formulas, Tensors
from potrf.ops.dispatch import TORCH_CHOLESKY_EX
from potrf.ops.enqueue import enqueue_inverse, enqueue_spd
from potrf.ops.operator import Operator
from potrf.ops.product import product
from potrf.ops.shapes import empty_by_columns
from potrf.ops.solve_plans import SpdInverse, SpdLogdet
from potrf.ops.verdicts import check_info


def run_inverse(A: Tensor) -> Tensor:
    refuse_capture(A, "cholesky_ex and cholesky_inverse")
    inverse, info = enqueue_spd(SpdInverse, A)
    check_info(info)
    return cast(Tensor, inverse)


def change_of_inverse(X: Tensor, change: Tensor) -> Tensor:
    """-X S X, for the symmetric part S of the change. This map is its own adjoint."""
    return product(X, product(change + change.mT, X), keep="symmetric", scale=-0.5)


INVERSE_FORMULAS = Formulas(
    lambda _, X: (X,),
    lambda kept, tangents: change_of_inverse(kept[0], tangents[0]),
    lambda kept, G, _: (change_of_inverse(kept[0], G),),
)

SPD_INVERSE = Operator(
    "spd_inverse(Tensor A) -> Tensor",
    run_inverse,
    lambda A: empty_by_columns(A, A.shape),
    INVERSE_FORMULAS,
    waits=True,
)

# L only spares the work of factoring: the result is a function of A.
FACTORED_INVERSE = Operator(
    "factored_inverse(Tensor A, Tensor L) -> Tensor",
    lambda _, L: enqueue_inverse(L),
    lambda _, L: empty_by_columns(L, L.shape),
    INVERSE_FORMULAS,
)


def logdet_tangent(kept: Tensors, tangents: Tensors) -> Tensor:
    return torch.sum(FACTORED_INVERSE(*kept) * tangents[0], (-2, -1))


def logdet_gradients(kept: Tensors, G: Tensor, _: object) -> Changes:
    return (G[..., None, None] * FACTORED_INVERSE(*kept).mT,)


SPD_LOGDET = Operator(
    "spd_logdet(Tensor A) -> (Tensor, Tensor)",
    lambda A: enqueue_spd(SpdLogdet, A),
    lambda A: (A.new_empty(A.shape[:-2]), A.new_empty(A.shape)),
    Formulas(lambda tensors, _, L: (tensors[0], L), logdet_tangent, logdet_gradients),
)


# ---- For what the kernels do not cover


def inverse_by_torch(A: Tensor) -> Tensor:
    return inverse_by_solving(TORCH_CHOLESKY_EX(A, check_errors=True).L)


def factor_or_nan_by_torch(A: Tensor) -> tuple[Tensor, Tensor]:
    """The factor, and for each matrix 1 if that exists and NaN if not."""
    L, info = TORCH_CHOLESKY_EX(A)
    return L, torch.where(info == 0, 1.0, torch.nan).to(A.real.dtype)


def logdet_by_torch(A: Tensor) -> Tensor:
    L, one_or_nan = factor_or_nan_by_torch(A)
    return 2 * one_or_nan * L.diagonal(0, -2, -1).real.log().sum(-1)
