"""The public functions."""

import warnings
from typing import NamedTuple

import torch

from potrf.factor.attempts import Precision
from potrf.ops.cholesky import factor_lower

PRECISIONS = ("highest", "high", "medium")
NARROW_DTYPES = (torch.float16, torch.bfloat16)
DTYPES = (torch.float32, *NARROW_DTYPES, torch.float64, torch.complex64, torch.complex128)


class CholeskyResult(NamedTuple):
    L: torch.Tensor
    info: torch.Tensor


class ArgumentError(ValueError, RuntimeError):
    """A bad argument. It is also a RuntimeError, which is what torch raises."""


def kernels_cover(A: torch.Tensor) -> bool:
    """The whole rule for what runs on potrf's kernels. Everything else goes to torch."""
    return A.is_cuda and A.dtype == torch.float32


def check_arguments(A: torch.Tensor, precision: str) -> None:
    if not isinstance(A, torch.Tensor):
        raise TypeError(f"A must be a tensor, not {type(A).__name__}")
    if A.dim() < 2 or A.shape[-1] != A.shape[-2]:
        raise ArgumentError(f"A must be square matrices, of shape (*, n, n), not {tuple(A.shape)}")
    if A.dtype not in DTYPES:
        raise ArgumentError(
            f"A's dtype must be one of {', '.join(map(str, DTYPES))}, not {A.dtype}"
        )
    if A.layout != torch.strided:
        raise ArgumentError(f"A must be dense, not {A.layout}: use A.to_dense()")
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def check_out(out: torch.Tensor, name: str, dtype: torch.dtype, A: torch.Tensor) -> None:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(out).__name__}")
    if out.dtype != dtype or out.device != A.device:
        raise ArgumentError(
            f"{name} must be {dtype} on {A.device}, not {out.dtype} on {out.device}"
        )
    if torch.is_grad_enabled() and (A.requires_grad or out.requires_grad):
        raise ArgumentError("out= does not support automatic differentiation")


def fill_out(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    if out.shape != result.shape:
        if out.numel():
            message = f"out was resized from {tuple(out.shape)} to {tuple(result.shape)}"
            warnings.warn(message, stacklevel=3)
        out.resize_(result.shape)
    return out.copy_(result)


def factor(A: torch.Tensor, upper: bool, check_errors: bool, precision: str) -> CholeskyResult:
    if A.dtype in NARROW_DTYPES:
        L, info = factor(A.float(), upper, check_errors, precision)
        return CholeskyResult(L.to(A.dtype), info)
    if not kernels_cover(A):
        L, info = torch.linalg.cholesky_ex(A, upper=upper, check_errors=check_errors)
        return CholeskyResult(L, info)
    L, info = factor_lower(A.mT if upper else A, precision, bool(check_errors))
    return CholeskyResult(L.mT if upper else L, info)


def cholesky(
    A: torch.Tensor,
    *,
    upper: bool = False,
    out: torch.Tensor | None = None,
    precision: Precision = "highest",
) -> torch.Tensor:
    """The Cholesky factor of each symmetric positive definite matrix in `A`.

    As `cholesky_ex`, but returns the factor alone, and waits for the GPU to learn if it exists.

    Raises:
        torch.linalg.LinAlgError: a matrix is not positive definite. The message names the first
            such batch element and the order of its failing leading minor.
    """
    check_arguments(A, precision)
    if out is not None:
        check_out(out, "out", A.dtype, A)
    L = factor(A, upper, True, precision).L
    return L if out is None else fill_out(out, L)


def cholesky_ex(
    A: torch.Tensor,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    precision: Precision = "highest",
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
        precision: "highest" is as accurate as float32. "high" is about 4e-4 from the true factor,
            and "medium" about 5e-2. A matrix that their guards doubt is redone at "highest".

    Returns:
        (L, info). `L` has A's shape and dtype. `info`, int32 of shape (*), is zero, or the order of
        the first leading minor that is not positive definite or not finite; that `L` is junk.
    """
    check_arguments(A, precision)
    if out is None:
        return factor(A, upper, check_errors, precision)
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair of tensors: (L, info)")
    check_out(out[0], "out[0]", A.dtype, A)
    check_out(out[1], "out[1]", torch.int32, A)
    L, info = factor(A, upper, check_errors, precision)
    return CholeskyResult(fill_out(out[0], L), fill_out(out[1], info))
