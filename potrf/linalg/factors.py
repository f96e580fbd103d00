"""The public functions that give a factor."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from potrf.factor.attempts import Precision
from potrf.ops import dispatch
from potrf.ops.arguments import (
    NARROW_DTYPES,
    check_alike,
    check_matrices,
    check_out,
    check_precision,
    check_squares,
    checked_jitters,
    either_keyword,
    fill_out,
)
from potrf.ops.cholesky import (
    CHOLESKY_JITTERED,
    factor_by_torch,
    factor_lower,
    jitter_by_torch,
    refuse_capture,
)
from potrf.ops.cholesky_update import CHOLESKY_UPDATE, update_by_torch
from potrf.ops.coverage import why_torch
from potrf.ops.stand_ins import hand_over, is_stand_in


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


class JitteredResult(NamedTuple):
    L: Tensor
    info: Tensor
    jitter: Tensor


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
        return CholeskyResult(*factor_by_torch(A, upper, check_errors))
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

    Real CUDA tensors run on potrf's kernels, on the current stream. Other devices and complex
    dtypes go to torch, as does float64 on a card with slow FP64. The two 16-bit dtypes are computed
    in float32 on any device. The matrix is never changed to make it factor.

    Args:
        A: shape (*, n, n), with any strides. Only its lower triangles count, or with `upper` its
            upper ones.
        upper: return U with A = U^T U, and not L with A = L L^T.
        check_errors: wait, and raise as `cholesky` does.
        out: tensors that take the factor and `info`.
        precision: "highest" has float32's backward error. "high" has about a thousand times that,
            which a solve multiplies by A's condition number; "medium" suits only preconditioners.
            A matrix that fails their guards is redone at "highest". It has no effect on
            float64. See docs/accuracy.md.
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
    A: Tensor,
    jitter: float | Iterable[float] = (1e-6, 1e-5, 1e-4),
    *,
    upper: bool = False,
    relative: bool = False,
) -> JitteredResult:
    """As `cholesky_ex`, but a matrix that breaks down is tried again as A + jitter I.

    Each such matrix takes the jitters in turn, until one serves. The others are left alone, `A` is
    not changed, and the call never waits for the GPU. With `relative`, each jitter is multiplied by
    the mean of its matrix's diagonal.

    Returns:
        (L, info, jitter). `jitter`, of shape (*) and in float32 or float64, is what each matrix
        took: zero if it needed none, and the last if none served. Only then is its `info` set.
        Derivatives hold the jitter fixed.
    """
    if is_stand_in(A):
        options = {"jitter": jitter, "upper": upper, "relative": relative}
        return cast(JitteredResult, hand_over(cholesky_jittered, None, [A], **options))
    check_squares(A)
    jitters = checked_jitters(jitter, A.dtype)
    if A.dtype in NARROW_DTYPES:
        L, info, taken = cholesky_jittered(A.float(), jitters, upper=upper, relative=relative)
        return JitteredResult(L.to(A.dtype), info, taken)
    if why_torch(A) is not None:
        return JitteredResult(*jitter_by_torch(A, jitters, upper, relative))
    L, info, taken = CHOLESKY_JITTERED(A, jitters, bool(upper), bool(relative))
    return JitteredResult(L.mT if upper else L, info, taken)


def cholesky_update(
    L: Tensor, V: Tensor, *, downdate: bool = False, upper: bool = False
) -> CholeskyResult:
    """The factor of L L^T + V V^T, in k n^2 operations. Never waits for the GPU.

    It works on the factor itself, by rotations, and so is accurate where forming L L^T is not.

    Args:
        L: shape (*, n, n), with any strides. Only its lower triangle is read. It is not changed.
            An update may start from a singular one, such as zeros.
        V: shape (*, n, k). The batch dimensions broadcast.
        downdate: give the factor of L L^T - V V^T.
        upper: take `L` as an upper triangle U, and return the upper factor of U^T U + V V^T.

    Returns:
        (L, info), where `info` is as for `cholesky_ex`. Where a downdate sets it, L is junk.
    """
    if is_stand_in(L) or is_stand_in(V):
        return cast(
            CholeskyResult, hand_over(cholesky_update, None, [L, V], downdate=downdate, upper=upper)
        )
    check_squares(L, "L")
    check_matrices(V, "V")
    check_alike(V, L, "V", "L")
    if L.dtype in NARROW_DTYPES:
        result, info = cholesky_update(L.float(), V.float(), downdate=downdate, upper=upper)
        return CholeskyResult(result.to(L.dtype), info)
    update = CHOLESKY_UPDATE if why_torch(L) is None else update_by_torch
    result, info = update(L.mH if upper else L, V, bool(downdate))
    return CholeskyResult(result.mH if upper else result, info)
