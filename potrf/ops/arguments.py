"""Checking arguments. Callers match torch's messages, so these keep torch's phrases."""

import warnings
from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor

from potrf.factor.attempts import Precision
from potrf.ops.dispatch import needs_gradient

PRECISIONS: tuple[Precision, ...] = ("highest", "high", "medium")
NARROW_DTYPES = (torch.float16, torch.bfloat16)
DTYPES = (torch.float32, *NARROW_DTYPES, torch.float64, torch.complex64, torch.complex128)
C_NAMES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "int",
    torch.int64: "long int",
}


class ArgumentError(ValueError, RuntimeError):
    """A bad argument. It is also a RuntimeError, which is what torch raises."""


def either_keyword(
    ours: Tensor | None, torchs: Tensor | None, name: str = "A", keyword: str = "input"
) -> Tensor:
    """torch's documents give an argument one name, and its parser another."""
    if torchs is None and ours is not None:
        return ours
    if torchs is None or ours is not None:
        raise TypeError(
            f"{name} must be a tensor, given once: by position, as {name}= or as {keyword}="
        )
    return torchs


def check_matrices(M: Tensor, name: str, verb: str = "must") -> None:
    if not isinstance(M, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(M).__name__}")
    if M.dim() < 2:
        raise ArgumentError(
            f"{name} {verb} have at least 2 dimensions, as matrices do, not shape {tuple(M.shape)}"
        )
    if M.layout != torch.strided:
        raise ArgumentError(f"{name} must be dense, not {M.layout}: use {name}.to_dense()")


def check_square(shape: Sequence[int]) -> None:
    if len(shape) < 2:
        raise ArgumentError(f"A must have at least 2 dimensions, not shape {tuple(shape)}")
    if shape[-1] != shape[-2]:
        raise ArgumentError(
            "A must be batches of square matrices, but they are "
            f"{shape[-2]} by {shape[-1]} matrices"
        )


def check_squares(A: Tensor, name: str = "A", verb: str = "must") -> None:
    check_matrices(A, name, verb)
    check_square(A.shape)
    if A.dtype not in DTYPES:
        raise ArgumentError(
            f"Expected a floating point or complex tensor as input: {name}'s dtype must be one of "
            f"{', '.join(map(str, DTYPES))}, not {A.dtype}"
        )


def check_alike(B: Tensor, A: Tensor, b: str = "b", a: str = "A") -> None:
    if B.device != A.device:
        raise ArgumentError(
            f"Expected {b} and {a} to be on the same device, but found {b} on {B.device} and {a} "
            f"on {A.device} instead"
        )
    if B.dtype != A.dtype:
        raise ArgumentError(
            f"Expected {b} and {a} to have the same dtype, but found {b} of type {B.dtype} and {a} "
            f"of type {A.dtype} instead"
        )


def check_points(x: Tensor, covariance: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    n = covariance.shape[-1]
    if x.dim() == 0 or x.shape[-1] != n:
        raise ArgumentError(
            f"x must have shape (*, {n}), as the covariance is {n} by {n}, not {tuple(x.shape)}"
        )
    if x.layout != torch.strided:
        raise ArgumentError(f"x must be dense, not {x.layout}: use x.to_dense()")
    check_alike(x, covariance, "x", "covariance")
    if x.is_complex():
        raise ArgumentError(f"x and the covariance must be real, not {x.dtype}")


def checked_jitters(jitter: float | Iterable[float], dtype: torch.dtype) -> list[float]:
    is_one = isinstance(jitter, str | bytes) or getattr(jitter, "ndim", None) == 0
    given = [*jitter] if isinstance(jitter, Iterable) and not is_one else [jitter]
    if not all(hasattr(each, "__float__") and not isinstance(each, str) for each in given):
        raise ArgumentError(f"jitter must be a number or several numbers, not {jitter!r}")
    jitters = [float(cast(float, each)) for each in given]
    if not all(
        0 <= each <= torch.finfo(torch.promote_types(dtype, torch.float32)).max for each in jitters
    ):
        raise ArgumentError(f"each jitter must be finite and not negative, unlike in {jitters}")
    return jitters


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def check_out(out: Tensor, name: str, dtype: torch.dtype, *inputs: Tensor) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(out).__name__}")
    if out.dtype != dtype:
        wanted, got = (C_NAMES.get(each, each) for each in (dtype, out.dtype))
        raise ArgumentError(
            f"Expected out tensor to have dtype {wanted}, but got {got} instead: "
            f"{name} must be {dtype}"
        )
    if out.device != (device := inputs[0].device):
        raise ArgumentError(
            f"Expected all tensors to be on the same device: {name} must be on {device}, "
            f"not {out.device}"
        )
    if needs_gradient((out, *inputs)):
        raise ArgumentError(
            "functions with out=... arguments don't support automatic differentiation"
        )


def check_wider_out(out: Tensor, dtype: torch.dtype, *inputs: Tensor) -> None:
    """For the functions whose `out` torch lets have another dtype."""
    if isinstance(out, Tensor) and not torch.can_cast(dtype, out.dtype):
        got = str(out.dtype).removeprefix("torch.").removesuffix("32").title()
        raise ArgumentError(f"out must be able to hold {dtype}, but got result with dtype {got}")
    check_out(out, "out", getattr(out, "dtype", dtype), *inputs)


def fill_out(out: Tensor, result: Tensor, by_columns: bool = False) -> Tensor:
    """Copies nothing if `result` is a view of all of `out`. `by_columns` is for a resized one."""
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                "An output with one or more elements was resized, "
                f"from {tuple(out.shape)} to {tuple(result.shape)}",
                stacklevel=3,
            )
        if by_columns:
            out.resize_(result.mT.shape).transpose_(-2, -1)
        else:
            out.resize_(result.shape)
    return out.copy_(result)
