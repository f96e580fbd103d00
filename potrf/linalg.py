"""The public functions."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch.overrides import handle_torch_function, is_tensor_like

from potrf.factor.attempts import Precision
from potrf.ops.arguments import (
    DTYPES,
    NARROW_DTYPES,
    PRECISIONS,
    ArgumentError,
    check_arguments,
    check_out,
    check_precision,
    either_keyword,
    fill_out,
)
from potrf.ops.cholesky import factor_lower
from potrf.ops.dispatch import TORCH_CHOLESKY, TORCH_CHOLESKY_EX

__all__ = [
    "DTYPES",
    "PRECISIONS",
    "ArgumentError",
    "CholeskyResult",
    "cholesky",
    "cholesky_ex",
    "kernels_cover",
]


class CholeskyResult(NamedTuple):
    L: torch.Tensor
    info: torch.Tensor


def kernels_cover(A: torch.Tensor) -> bool:
    """The whole rule for what runs on potrf's kernels. Everything else goes to torch."""
    return A.is_cuda and A.dtype == torch.float32


def is_stand_in(A: object) -> bool:
    """Whether `A` is no tensor, but has torch hand it calls through `__torch_function__`."""
    return not isinstance(A, torch.Tensor) and is_tensor_like(A)


def hand_over(
    A: object,
    ours: Callable[..., Any],
    torchs: Callable[..., Any],
    precision: str,
    **options: object,
) -> Any:
    """A trace records our function. Any other stand-in knows only torch's."""
    check_precision(precision)
    given = {name: each for name, each in options.items() if each is not None and each is not False}
    if isinstance(A, torch.fx.Proxy):
        return handle_torch_function(ours, (A,), A, precision=precision, **given)
    return torchs(A, **given)


def factor(
    A: torch.Tensor,
    upper: bool,
    check_errors: bool,
    precision: str,
    out: torch.Tensor | None = None,
) -> CholeskyResult:
    """The factor may be a view of `out`, if the kernels could write there."""
    if A.dtype in NARROW_DTYPES:
        L, info = factor(A.float(), upper, check_errors, precision)
        return CholeskyResult(L.to(A.dtype), info)
    if not kernels_cover(A):
        L, info = TORCH_CHOLESKY_EX(A, upper=upper, check_errors=check_errors)
        return CholeskyResult(L, info)
    if upper and out is not None:
        out = out.mT if out.dim() >= 2 else None
    L, info = factor_lower(A, precision, bool(check_errors), bool(upper), out)
    return CholeskyResult(L.mT if upper else L, info)


def cholesky(
    A: torch.Tensor | None = None,
    *,
    upper: bool = False,
    out: torch.Tensor | None = None,
    precision: Precision = "highest",
    input: torch.Tensor | None = None,
) -> torch.Tensor:
    """The Cholesky factor of each symmetric positive definite matrix in `A`.

    As `cholesky_ex`, but returns the factor alone, and waits for the GPU to learn if it exists.

    Raises:
        torch.linalg.LinAlgError: a matrix is not positive definite. The message names the first
            such batch element and the order of its failing leading minor.
    """
    A = either_keyword(A, input)
    if is_stand_in(A):
        result = hand_over(A, cholesky, TORCH_CHOLESKY, precision, upper=upper, out=out)
        return cast(torch.Tensor, result)
    check_arguments(A, precision)
    if out is not None:
        check_out(out, "out", A.dtype, A)
    L = factor(A, upper, True, precision, out).L
    return L if out is None else fill_out(out, L)


def cholesky_ex(
    A: torch.Tensor | None = None,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    precision: Precision = "highest",
    input: torch.Tensor | None = None,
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
    if is_stand_in(A):
        options = {"upper": upper, "check_errors": check_errors, "out": out}
        return cast(
            CholeskyResult, hand_over(A, cholesky_ex, TORCH_CHOLESKY_EX, precision, **options)
        )
    check_arguments(A, precision)
    if out is None:
        return factor(A, upper, check_errors, precision)
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair of tensors: (L, info)")
    check_out(out[0], "out[0]", A.dtype, A)
    check_out(out[1], "out[1]", torch.int32, A)
    L, info = factor(A, upper, check_errors, precision, out[0])
    return CholeskyResult(fill_out(out[0], L), fill_out(out[1], info))
