"""The solve, inverse and log-determinant of a nearly symmetric A, with a general A's derivatives.

Each is given A's Split. That only spares work: the results are functions of A and B.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from potrf.ops import cholesky_solve
from potrf.ops.cholesky_inverse import minus_sandwich
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, recorder, total
from potrf.ops.enqueue import enqueue_inverse
from potrf.ops.operator import Operator
from potrf.ops.product import multiply, product
from potrf.ops.shapes import empty_by_columns, spd_solution_shape


class Split(NamedTuple):
    """A = L Lᵀ + rest."""

    L: Tensor
    rest: Tensor  # empty if it is ignored

    def solve(self, B: Tensor) -> Tensor:
        """By L alone."""
        return cholesky_solve.run_kernels(B, self.L, False)

    def correction(self, X: Tensor) -> Tensor:
        """What such a solution lacks, to first order."""
        return self.solve(multiply(self.rest, X, scale=-1.0))


def run_solve(_: Tensor, B: Tensor, L: Tensor, rest: Tensor) -> Tensor:
    split = Split(L, rest)
    X = split.solve(B)
    return X.add_(split.correction(X)) if rest.numel() else X


def solve_tangent(kept: Tensors, tangents: Changes) -> Tensor:
    (X, A, *split), (dA, dB, *_) = kept, tangents
    change = None if dA is None else product(dA, X, scale=-1.0)
    return cast(Tensor, GENERAL_SOLVE(A, total(dB, change), *split))


def solve_gradients(kept: Tensors, G: Tensor, wanted: Wanted) -> Changes:
    X, A, L, rest = kept
    Y = GENERAL_SOLVE(A.mT, G, L, rest.mT)
    return product(Y, X.mT, scale=-1.0) if wanted[0] else None, Y


GENERAL_SOLVE = Operator(
    "general_solve(Tensor A, Tensor B, Tensor L, Tensor rest) -> Tensor",
    run_solve,
    lambda A, B, *_: empty_by_columns(A, spd_solution_shape(A.shape, B.shape)),
    Formulas(lambda tensors, X: (X, tensors[0], *tensors[2:]), solve_tangent, solve_gradients),
)


def run_inverse(_: Tensor, L: Tensor, rest: Tensor) -> Tensor:
    X = enqueue_inverse(L)
    if rest.numel():  # X is symmetric so far, and lies by columns
        X.mT.add_(multiply(X, multiply(rest.mT, X), scale=-1.0))
    return X


INVERSE_FORMULAS = Formulas(
    lambda _, X: (X,),
    lambda kept, tangents: minus_sandwich(kept[0], tangents[0]),
    lambda kept, G, _: (minus_sandwich(kept[0].mT, G),),
)
GENERAL_INVERSE = Operator(
    "general_inverse(Tensor A, Tensor L, Tensor rest) -> Tensor",
    run_inverse,
    lambda A, *_: empty_by_columns(A, A.shape),
    INVERSE_FORMULAS,
)
record_inverse = recorder("potrf_linalg_inv", 1, INVERSE_FORMULAS)

# As in torch, the sign has a derivative, which is zero.
record_slogdet = recorder(
    "potrf_linalg_slogdet",
    3,
    Formulas(
        lambda tensors, *_: tensors,
        lambda kept, tangents: torch.sum(GENERAL_INVERSE(*kept).mT * tangents[0], (-2, -1)),
        lambda kept, G, _: (G[..., None, None] * GENERAL_INVERSE(*kept).mT,),
    ),
    marks_constants=False,
)
