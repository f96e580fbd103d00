"""The public functions."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from potrf.factor.attempts import Precision
from potrf.ops import dispatch
from potrf.ops.arguments import (
    DTYPES,
    NARROW_DTYPES,
    PRECISIONS,
    ArgumentError,
    check_alike,
    check_matrices,
    check_out,
    check_precision,
    check_squares,
    check_wider_out,
    checked_jitters,
    either_keyword,
    fill_out,
)
from potrf.ops.cholesky import CHOLESKY_JITTERED, factor_lower, jitter_by_torch, refuse_capture
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.cholesky_solve import solve_factored
from potrf.ops.coverage import why_torch
from potrf.ops.patch import Patch
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.ops.spd_inverse import SPD_INVERSE, SPD_LOGDET, inverse_by_torch, logdet_by_torch
from potrf.ops.spd_solve import solve_spd
from potrf.ops.stand_ins import hand_over, is_stand_in

__all__ = [
    "DTYPES",
    "PRECISIONS",
    "ArgumentError",
    "CholeskyResult",
    "JitteredResult",
    "Patch",
    "SolveResult",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_solve",
    "patch",
    "solve_triangular",
    "spd_inverse",
    "spd_logdet",
    "spd_solve",
    "spd_solve_ex",
]


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


class JitteredResult(NamedTuple):
    L: Tensor
    info: Tensor
    jitter: Tensor


class SolveResult(NamedTuple):
    X: Tensor
    info: Tensor


# ---- Factoring


def factor(
    A: Tensor,
    upper: bool,
    check_errors: bool,
    precision: str,
    out: Tensor | None = None,
) -> CholeskyResult:
    """The factor may be a view of `out`, if the kernels could write there."""
    if A.dtype in NARROW_DTYPES:
        L, info = factor(A.float(), upper, check_errors, precision)
        return CholeskyResult(L.to(A.dtype), info)
    if why_torch(A) is not None:
        L, info = dispatch.TORCH_CHOLESKY_EX(A, upper=upper, check_errors=check_errors)
        return CholeskyResult(L, info)
    if upper and out is not None:
        out = out.mT if out.dim() >= 2 else None
    L, info = factor_lower(A, precision, bool(check_errors), bool(upper), out)
    return CholeskyResult(L.mT if upper else L, info)


def factor_into(
    out: Tensor, info_out: Tensor | None, A: Tensor, upper: bool, check_errors: bool, precision: str
) -> CholeskyResult:
    """As in torch, the outputs are filled before any error is raised."""
    if check_errors:
        refuse_capture(A, "cholesky_ex")
    L, info = factor(A, upper, False, precision, out)
    result = CholeskyResult(
        fill_out(out, L), info if info_out is None else fill_out(info_out, info)
    )
    if check_errors:
        dispatch.raise_as_torch_does(info)
    return result


def cholesky(
    A: Tensor | None = None,
    *,
    upper: bool = False,
    out: Tensor | None = None,
    precision: Precision = "highest",
    input: Tensor | None = None,
) -> Tensor:
    """The Cholesky factor of each symmetric positive definite matrix in `A`.

    As `cholesky_ex`, but returns the factor alone, and waits for the GPU to learn if it exists.

    Raises:
        torch.linalg.LinAlgError: a matrix is not positive definite. The message names the first
            such batch element and the order of its failing leading minor.
    """
    A = either_keyword(A, input)
    check_precision(precision)
    if is_stand_in(A):
        options = {"upper": upper or None, "out": out, "precision": precision}
        return cast(Tensor, hand_over(cholesky, dispatch.TORCH_CHOLESKY, [A], **options))
    check_squares(A)
    if out is None:
        return factor(A, upper, True, precision).L
    check_out(out, "out", A.dtype, A)
    return factor_into(out, None, A, upper, True, precision).L


def cholesky_ex(
    A: Tensor | None = None,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: tuple[Tensor, Tensor] | None = None,
    precision: Precision = "highest",
    input: Tensor | None = None,
) -> CholeskyResult:
    """The Cholesky factor of each matrix in `A`, and which have none. Never waits for the GPU.

    CUDA tensors of float32, float16 and bfloat16 run on potrf's kernels, on the current stream.
    Other devices, float64 and complex dtypes go to torch. The two 16-bit dtypes are computed in
    float32 on any device. The matrix is never changed to make it factor.

    Args:
        A: shape (*, n, n), with any strides. Only its lower triangles count, or with `upper` its
            upper ones.
        upper: return U with A = U^T U, and not L with A = L L^T.
        check_errors: wait, and raise as `cholesky` does.
        out: tensors that take the factor and `info`.
        precision: "highest" has float32's backward error. "high" has about a thousand times that,
            which a solve multiplies by A's condition number; "medium" suits only preconditioners.
            A matrix that their guards doubt is redone at "highest". See docs/accuracy.md.
        input: torch's other name for `A`.

    Returns:
        (L, info). `L` has A's shape and dtype. `info`, int32 of shape (*), is zero, or the order of
        the first leading minor that is not positive definite or not finite; that `L` is junk.
    """
    A = either_keyword(A, input)
    check_precision(precision)
    if is_stand_in(A):
        options = {"upper": upper or None, "check_errors": check_errors or None, "out": out}
        result = hand_over(
            cholesky_ex, dispatch.TORCH_CHOLESKY_EX, [A], precision=precision, **options
        )
        return cast(CholeskyResult, result)
    check_squares(A)
    if out is None:
        return factor(A, upper, check_errors, precision)
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair of tensors: (L, info)")
    check_out(out[0], "out[0]", A.dtype, A)
    check_out(out[1], "out[1]", torch.int32, A)
    return factor_into(out[0], out[1], A, upper, check_errors, precision)


def cholesky_jittered(
    A: Tensor, jitter: float | Iterable[float] = (1e-6, 1e-5, 1e-4), *, upper: bool = False
) -> JitteredResult:
    """As `cholesky_ex`, but a matrix that breaks down is tried again as A + jitter I.

    Each such matrix takes the jitters in turn, until one serves. The others are left alone, `A` is
    not changed, and the call never waits for the GPU.

    Returns:
        (L, info, jitter). `jitter`, of shape (*) and in float32 or float64, is what each matrix
        took: zero if it needed none, and the last if none served. Only then is its `info` set.
        Derivatives hold the jitter fixed.
    """
    if is_stand_in(A):
        return cast(
            JitteredResult, hand_over(cholesky_jittered, None, [A], jitter=jitter, upper=upper)
        )
    check_squares(A)
    jitters = checked_jitters(jitter)
    if A.dtype in NARROW_DTYPES:
        L, info, taken = cholesky_jittered(A.float(), jitters, upper=upper)
        return JitteredResult(L.to(A.dtype), info, taken)
    if why_torch(A) is not None:
        return JitteredResult(*jitter_by_torch(A, jitters, upper))
    L, info, taken = CHOLESKY_JITTERED(A, jitters, bool(upper))
    return JitteredResult(L.mT if upper else L, info, taken)


# ---- Solving. Devices and dtypes go as for `cholesky_ex`, and results lie by columns, as in torch.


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
    """X with A X = B, for any triangular A, to float32's accuracy. Never waits for the GPU.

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
    """X with L L^T X = B, to float32's accuracy. Never waits for the GPU.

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
    """The inverse of L L^T, to float32's accuracy and exactly symmetric. Never waits for the GPU.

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
        inverse = dispatch.TORCH_CHOLESKY_INVERSE(L, upper)
    return inverse if out is None else fill_out(out, inverse, by_columns=True)


def factor_and_solve(A: Tensor, B: Tensor, check_errors: bool) -> SolveResult:
    check_squares(A)
    if isinstance(B, Tensor) and (B.dim() == 1 or B.shape == A.shape[:-1]):
        X, info = factor_and_solve(A, B.unsqueeze(-1), check_errors)
        return SolveResult(X.squeeze(-1), info)
    check_matrices(B, "B")
    check_alike(B, A)
    if A.dtype in NARROW_DTYPES:
        X, info = factor_and_solve(A.float(), B.float(), check_errors)
        return SolveResult(X.to(A.dtype), info)
    if why_torch(A) is None:
        return SolveResult(*solve_spd(A, B, check_errors))
    L, info = dispatch.TORCH_CHOLESKY_EX(A, check_errors=check_errors)
    return SolveResult(dispatch.TORCH_CHOLESKY_SOLVE(B, L), info)


def spd_solve(A: Tensor, B: Tensor) -> Tensor:
    """X with A X = B, for symmetric positive definite A.

    As `spd_solve_ex`, but returns X alone, and waits for the GPU to learn if A has a factor.

    Raises:
        torch.linalg.LinAlgError: as `cholesky` does.
    """
    if is_stand_in(A) or is_stand_in(B):
        return cast(Tensor, hand_over(spd_solve, None, [A, B]))
    return factor_and_solve(A, B, check_errors=True).X


def spd_solve_ex(A: Tensor, B: Tensor) -> SolveResult:
    """X with A X = B, and which matrices of A are not positive definite. Never waits for the GPU.

    Args:
        A: shape (*, n, n). Only its lower triangles count.
        B: shape (*, n, k), whose batch dimensions broadcast with A's. As in `torch.linalg.solve`, a
            shape of (n,), or of exactly (*, n), stands for vectors, and X is then vectors too.

    Returns:
        (X, info), where `info` is that of `cholesky_ex(A)`. Where it is set, X is junk.
    """
    if is_stand_in(A) or is_stand_in(B):
        return cast(SolveResult, hand_over(spd_solve_ex, None, [A, B]))
    return factor_and_solve(A, B, check_errors=False)


def spd_inverse(A: Tensor) -> Tensor:
    """The inverse of each symmetric positive definite matrix in `A`, exactly symmetric.

    `A` has shape (*, n, n), and only its lower triangles count. The call waits for the GPU to learn
    if A has a factor.

    Raises:
        torch.linalg.LinAlgError: as `cholesky` does.
    """
    if is_stand_in(A):
        return cast(Tensor, hand_over(spd_inverse, None, [A]))
    check_squares(A)
    if A.dtype in NARROW_DTYPES:
        return spd_inverse(A.float()).to(A.dtype)
    return cast(Tensor, SPD_INVERSE(A) if why_torch(A) is None else inverse_by_torch(A))


def spd_logdet(A: Tensor) -> Tensor:
    """The logarithm of each matrix's determinant, of shape (*). Never waits for the GPU.

    `A` has shape (*, n, n), and only its lower triangles count. A matrix that is not positive
    definite gives NaN, and so does its gradient.
    """
    if is_stand_in(A):
        return cast(Tensor, hand_over(spd_logdet, None, [A]))
    check_squares(A)
    if A.dtype in NARROW_DTYPES:
        return spd_logdet(A.float()).to(A.dtype)
    return cast(Tensor, SPD_LOGDET(A)[0] if why_torch(A) is None else logdet_by_torch(A))


# ---- For code that calls torch


def patch(*, spd: bool = False, wait: bool = False) -> Patch:
    """Has torch's own functions run on potrf's kernels, in every thread, from now on.

    They are `torch.linalg.cholesky`, `cholesky_ex` and `solve_triangular`, `torch.cholesky_solve`
    and `torch.cholesky_inverse`, with their backward passes. Results keep torch's strides. A call
    stays with torch unless its operands are float32, not empty, and on a card that potrf supports.

    Args:
        spd: also take `torch.linalg.solve`, `inv`, `slogdet` and `torch.logdet`. Each waits for the
            GPU to learn if its matrices are symmetric and definite. If not, torch's LU runs.
        wait: have a call wait for kernels that are not built yet. Otherwise it runs on torch while
            they build in the background, unless torch is in deterministic mode.

    Returns:
        An object whose `undo()` ends this patch, as does the end of a `with` block over it. Its
        `report()` says which calls ran where. Patches nest: potrf runs until all have ended.
    """
    return Patch(spd, wait)
