"""Checking arguments. Callers match torch's messages, so these keep torch's phrases."""

import warnings

import torch
from torch import Tensor

PRECISIONS = ("highest", "high", "medium")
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


def either_keyword(A: Tensor | None, input: Tensor | None) -> Tensor:
    """torch's documents call the first argument `A`, and its parser calls it `input`."""
    if input is None and A is not None:
        return A
    if input is None or A is not None:
        raise TypeError("A must be a tensor, given once: by position, as A= or as input=")
    return input


def check_arguments(A: Tensor, precision: str) -> None:
    if not isinstance(A, Tensor):
        raise TypeError(f"A must be a tensor, not {type(A).__name__}")
    if A.dim() < 2:
        raise ArgumentError(
            f"A must have at least 2 dimensions, as square matrices do, not shape {tuple(A.shape)}"
        )
    if A.shape[-1] != A.shape[-2]:
        raise ArgumentError(
            f"A must be batches of square matrices, but they are {A.shape[-2]} by {A.shape[-1]} "
            "matrices"
        )
    if A.dtype not in DTYPES:
        raise ArgumentError(
            f"Expected a floating point or complex tensor as input: A's dtype must be one of "
            f"{', '.join(map(str, DTYPES))}, not {A.dtype}"
        )
    if A.layout != torch.strided:
        raise ArgumentError(f"A must be dense, not {A.layout}: use A.to_dense()")
    check_precision(precision)


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def check_out(out: Tensor, name: str, dtype: torch.dtype, A: Tensor) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(out).__name__}")
    if out.dtype != dtype:
        wanted, got = (C_NAMES.get(each, each) for each in (dtype, out.dtype))
        raise ArgumentError(
            f"Expected out tensor to have dtype {wanted}, but got {got} instead: "
            f"{name} must be {dtype}"
        )
    if out.device != A.device:
        raise ArgumentError(
            f"Expected all tensors to be on the same device: {name} must be on {A.device}, "
            f"not {out.device}"
        )
    if torch.is_grad_enabled() and (A.requires_grad or out.requires_grad):
        raise ArgumentError(
            "functions with out=... arguments don't support automatic differentiation"
        )


def fill_out(out: Tensor, result: Tensor) -> Tensor:
    """Copies nothing if `result` is a view of all of `out`."""
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                "An output with one or more elements was resized, "
                f"from {tuple(out.shape)} to {tuple(result.shape)}",
                stacklevel=3,
            )
        out.resize_(result.shape)
    return out.copy_(result)
