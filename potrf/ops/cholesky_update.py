"""The operator that gives the factor of L Lᵀ + V Vᵀ or, as a downdate, of L Lᵀ - V Vᵀ."""

import torch
from torch import Tensor

from potrf.ops import cholesky
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.dispatch import TORCH_SOLVE_TRIANGULAR
from potrf.ops.enqueue import enqueue_update
from potrf.ops.operator import Operator
from potrf.ops.product import product
from potrf.ops.shapes import empty_info, update_shape


def empty_results(L: Tensor, V: Tensor, _: bool) -> tuple[Tensor, Tensor]:
    result = L.new_empty(update_shape(L.shape, V.shape))
    return result, empty_info(result)


def tangent(kept: Tensors, tangents: Changes, downdate: bool) -> Tensor:
    (L, V, result), (dL, dV) = kept, tangents
    half = total(
        None if dL is None else product(dL.tril(), L.tril().mT, b="upper"),
        None if dV is None else product(dV, V.mT, scale=-1.0 if downdate else 1.0),
    )
    return cholesky.tangent([result], [half + half.mT])


def gradients(kept: Tensors, G: Tensor, wanted: Wanted, downdate: bool) -> Changes:
    L, V, result = kept
    (of_a,) = cholesky.gradients([result], G, wanted)
    assert of_a is not None
    return (
        product(of_a, L.tril(), b="lower", keep="lower", scale=2.0) if wanted[0] else None,
        product(of_a, V, scale=-2.0 if downdate else 2.0) if wanted[1] else None,
    )


CHOLESKY_UPDATE = Operator(
    "cholesky_update(Tensor L, Tensor V, bool downdate) -> (Tensor, Tensor)",
    enqueue_update,
    empty_results,
    Formulas(lambda tensors, result, _: (*tensors, result), tangent, gradients),
    broadcasts_all=True,
)


def update_by_torch(L: Tensor, V: Tensor, downdate: bool) -> tuple[Tensor, Tensor]:
    """For what the kernels do not cover. It never forms L Lᵀ either, but takes n³ operations."""
    shape = update_shape(L.shape, V.shape)
    L, V = L.tril().expand(shape), V.expand(*shape[:-1], -1)
    info = None
    if downdate:
        P = TORCH_SOLVE_TRIANGULAR(L, V, upper=False)
        inner, info = cholesky.factor_by_torch(
            torch.eye(shape[-1], dtype=L.dtype, device=L.device) - P @ P.mH
        )
        result = L @ inner
    else:
        result = torch.linalg.qr(torch.cat([L, V], -1).mH).R.mH
    diagonal = result.diagonal(0, -2, -1).unsqueeze(-2)
    result = result * torch.where(diagonal == 0, 1, diagonal.sgn().conj())
    return result, cholesky.first_fault(result, info)
