"""The public functions that take a triangle.

Devices and dtypes go as for `cholesky_ex`, and results lie by columns, as in torch.
"""

from typing import cast

from torch import Tensor

from potrf.ops import dispatch
from potrf.ops.arguments import (
    NARROW_DTYPES,
    check_alike,
    check_matrices,
    check_out,
    check_squares,
    check_wider_out,
    either_keyword,
    fill_out,
)
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE, cholesky_inverse_by_torch
from potrf.ops.cholesky_solve import solve_factored
from potrf.ops.coverage import why_torch
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.ops.stand_ins import hand_over, is_stand_in


def solve_triangular(
    A: Tensor | None = None,
    B: Tensor | None = None,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
    input: Tensor | None = None,
) -> Tensor:
    """X with A X = B, for any triangular A, to its dtype's accuracy. Never waits for the GPU.

    A zero on A's diagonal gives infinities or NaN, and no error.

    Args:
        A: shape (*, n, n), with any strides. Only one triangle is read.
        B: shape (*, n, k), taken in A's dtype. The batch dimensions broadcast.
        upper: whether that triangle is the upper one.
        left: if false, solve X A = B, for B of shape (*, k, n).
        unitriangular: take A's diagonal as ones, and do not read it.
        out: a tensor that takes X.
        input: torch's other name for `A`.
    """
    A, B = either_keyword(A, input), cast(Tensor, B)
    if is_stand_in(A) or is_stand_in(B):
        options = {"upper": upper, "left": left, "unitriangular": unitriangular, "out": out}
        return cast(
            Tensor, hand_over(solve_triangular, dispatch.TORCH_SOLVE_TRIANGULAR, [A, B], **options)
        )
    check_squares(A)
    check_matrices(B, "B")
    if out is not None:
        check_out(out, "out", A.dtype, A, B)
    if A.dtype in NARROW_DTYPES:
        X = solve_triangular(A.float(), B, upper=upper, left=left, unitriangular=unitriangular)
        X = X.to(A.dtype)
    elif why_torch(A) is None:
        B = B if B.dtype == A.dtype else B.to(A.dtype)
        check_alike(B, A)
        X = SOLVE_TRIANGULAR(A, B, bool(upper), bool(left), bool(unitriangular))
    else:
        X = dispatch.TORCH_SOLVE_TRIANGULAR(
            A, B, upper=upper, left=left, unitriangular=unitriangular
        )
    return X if out is None else fill_out(out, X, by_columns=True)


def cholesky_solve(
    B: Tensor | None = None,
    L: Tensor | None = None,
    upper: bool = False,
    *,
    out: Tensor | None = None,
    input: Tensor | None = None,
    input2: Tensor | None = None,
) -> Tensor:
    """X with L L^T X = B, to its dtype's accuracy. Never waits for the GPU.

    Args:
        B: shape (*, n, k). The batch dimensions broadcast.
        L: shape (*, n, n), with any strides. Only its lower triangle is read.
        upper: take `L` as an upper triangle U, and solve U^T U X = B.
        out: a tensor that takes X.
        input, input2: torch's other names for `B` and `L`.
    """
    B, L = either_keyword(B, input, "B"), either_keyword(L, input2, "L", "input2")
    if is_stand_in(B) or is_stand_in(L):
        return cast(
            Tensor,
            hand_over(cholesky_solve, dispatch.TORCH_CHOLESKY_SOLVE, [B, L], upper=upper, out=out),
        )
    check_matrices(B, "b", "should")
    check_squares(L, "u", "should")
    check_alike(B, L)
    if out is not None:
        check_wider_out(out, L.dtype, L, B)
    if L.dtype in NARROW_DTYPES:
        X = cholesky_solve(B.float(), L.float(), upper).to(L.dtype)
    elif why_torch(L) is None:
        X = solve_factored(B, L, bool(upper))
    else:
        X = dispatch.TORCH_CHOLESKY_SOLVE(B, L, upper)
    return X if out is None else fill_out(out, X)


def cholesky_inverse(
    L: Tensor | None = None,
    upper: bool = False,
    *,
    out: Tensor | None = None,
    input: Tensor | None = None,
) -> Tensor:
    """The inverse of L L^T, to its dtype's accuracy and exactly symmetric. Never waits for the GPU.

    On a GPU a zero on L's diagonal gives infinities or NaN, and no error, as it does in torch.

    Args:
        L: shape (*, n, n), with any strides. Only its lower triangle is read.
        upper: take `L` as an upper triangle U, and invert U^T U.
        out: a tensor that takes the inverse.
        input: torch's other name for `L`.
    """
    L = either_keyword(L, input, "L")
    if is_stand_in(L):
        return cast(
            Tensor,
            hand_over(cholesky_inverse, dispatch.TORCH_CHOLESKY_INVERSE, [L], upper=upper, out=out),
        )
    check_squares(L, "L")
    if out is not None:
        check_wider_out(out, L.dtype, L)
    if L.dtype in NARROW_DTYPES:
        inverse = cholesky_inverse(L.float(), upper).to(L.dtype)
    elif why_torch(L) is None:
        inverse = CHOLESKY_INVERSE(L, bool(upper))
    else:
        inverse = cholesky_inverse_by_torch(L, upper)
    return inverse if out is None else fill_out(out, inverse, by_columns=True)
