"""The operator that solves A X = B, or X A = B, for a triangular A."""

from typing import cast

from torch import Tensor

from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.enqueue import enqueue_lone_trsv, enqueue_solve
from potrf.ops.operator import Operator
from potrf.ops.product import part_of, product, triangle
from potrf.ops.shapes import empty_by_columns, solution_shape
from potrf.solve.triangular import trsm_plan


def solve(A: Tensor, B: Tensor, upper: bool, left: bool = True, unit: bool = False) -> Tensor:
    return cast(Tensor, SOLVE_TRIANGULAR(A, B, upper, left, unit))


def run_kernels(A: Tensor, B: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    X = enqueue_lone_trsv(A, B, upper, unit, False) if left else None
    return enqueue_solve(trsm_plan, solution_shape, A, B, upper, left, unit) if X is None else X


def tangent(kept: Tensors, tangents: Changes, upper: bool, left: bool, unit: bool) -> Tensor:
    """A dX = dB - dA X."""
    (A, X), (dA, dB) = kept, tangents
    if dA is not None:
        dA = part_of(dA, triangle(upper, unit))
        dA = product(dA, X, scale=-1.0) if left else product(X, dA, scale=-1.0)
    return solve(A, total(dA, dB), upper, left, unit)


def gradients(
    kept: Tensors, G: Tensor, wanted: Wanted, upper: bool, left: bool, unit: bool
) -> Changes:
    A, X = kept
    of_b = solve(A.mT, G, not upper, left, unit)
    pair = (of_b, X.mT) if left else (X.mT, of_b)
    of_a = product(*pair, keep=triangle(upper, unit), scale=-1.0) if wanted[0] else None
    return of_a, of_b


SOLVE_TRIANGULAR = Operator(
    "solve_triangular(Tensor A, Tensor B, bool upper, bool left, bool unitriangular) -> Tensor",
    run_kernels,
    lambda A, B, *options: empty_by_columns(A, solution_shape(A.shape, B.shape, *options)),
    Formulas(lambda tensors, X: (tensors[0], X), tangent, gradients),
)
