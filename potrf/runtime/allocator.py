"""Making tensors and testing their forms, at the least cost to the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

# From a shape, strides and a dtype to a new tensor.
Empty = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


@functools.cache
def empty_on(device: torch.device) -> Empty:
    """The private entry that torch's compiled code takes to the allocator skips the dispatcher. It
    cannot be told a card, so it serves only where there is one."""
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        return lambda *form: torch.empty_strided(*form[:2], dtype=form[2], device=device)
    empty: Empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return empty


def dense_strides(shape: Sequence[int], by_columns: bool = False) -> tuple[int, ...]:
    """Those of a contiguous tensor, or of matrices that lie one after another by columns."""
    if len(shape) == 2:
        return (1, shape[0] or 1) if by_columns else (shape[1] or 1, 1)
    strides, stride = [], 1
    if by_columns:
        rows, columns = shape[-2] or 1, shape[-1] or 1
        strides, stride, shape = [rows, 1], rows * columns, shape[:-2]
    for size in reversed(shape):
        strides.append(stride)
        stride *= size or 1
    return tuple(strides[::-1])


def allocator(
    device: torch.device, shape: Sequence[int], dtype: torch.dtype, by_columns: bool = False
) -> Callable[[], torch.Tensor]:
    """A function that makes new dense tensors of one form."""
    strides = dense_strides(shape, by_columns)
    return functools.partial(empty_on(device), tuple(shape), strides, dtype)


def form_test(like: torch.Tensor) -> Callable[[object], bool]:
    """A function that tells whether a tensor has this one's type, dtype, card, shape, strides and
    flags. It is torch.compile's own test, and a single call into C++."""
    guards: Any = torch._C._dynamo.guards.TensorGuards
    form = {"dynamic_dims_sizes": [[*like.shape]], "dynamic_dims_strides": [[*like.stride()]]}
    test: Callable[[object], bool] = guards(like, **form).check
    return test
