"""torch's Cholesky operators on potrf's kernels, with torch's arguments and strides.

Each first takes whether to record its derivatives. Any may raise NotLoaded. One that records does
so unless its backward pass could run at once too, since that cannot be left to torch.
"""

from typing import Any

from torch import Tensor

from potrf.ops import cholesky
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.cholesky_solve import CHOLESKY_SOLVE
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, recorder
from potrf.ops.enqueue import enqueue, require_derivatives
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.ops.verdicts import check_info


def factor_tangent(kept: Tensors, tangents: Tensors, upper: bool) -> Tensor:
    return (
        cholesky.tangent([kept[0].mT], tangents).mT if upper else cholesky.tangent(kept, tangents)
    )


def factor_gradients(kept: Tensors, G: Tensor, wanted: Wanted, upper: bool) -> Changes:
    L, G = (kept[0].mT, G.mT) if upper else (kept[0], G)
    return cholesky.gradients([L], G, wanted)


record_factor = recorder(
    "potrf_linalg_cholesky_ex",
    1,
    Formulas(cholesky.FORMULAS.keep, factor_tangent, factor_gradients),
)


def linalg_cholesky_ex(
    records: bool, A: Tensor, *, upper: bool = False, check_errors: bool = False
) -> Any:
    """torch's factor lies by columns, whether it is the lower or the upper one."""
    if records:
        require_derivatives(A, A)
    if upper and A.dim() >= 2:
        results = enqueue(A.mT, "highest")
        results[0].transpose_(-2, -1)
    else:
        results = enqueue(A, "highest", None, True)
    if check_errors:
        check_info(results[1], "linalg.cholesky_ex")
    return record_factor(results, A, upper) if records else results


def linalg_solve_triangular(
    records: bool,
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Any:
    """Unlike the others, it is handed negated views as they are."""
    if records:
        require_derivatives(A, B)
    values = (A.resolve_neg(), B.resolve_neg()) if A.is_neg() or B.is_neg() else (A, B)
    X = SOLVE_TRIANGULAR.kernel(*values, upper, left, unitriangular)
    return SOLVE_TRIANGULAR.record(X, A, B, upper, left, unitriangular) if records else X


def cholesky_solve(records: bool, B: Tensor, factor: Tensor, upper: bool = False) -> Any:
    if records:
        require_derivatives(factor, B)
    X = CHOLESKY_SOLVE.kernel(B, factor, upper)
    return CHOLESKY_SOLVE.record(X, B, factor, upper) if records else X


def cholesky_inverse(records: bool, factor: Tensor, upper: bool = False) -> Any:
    if records:
        require_derivatives(factor, factor)
    inverse = CHOLESKY_INVERSE.kernel(factor, upper)
    return CHOLESKY_INVERSE.record(inverse, factor, upper) if records else inverse
