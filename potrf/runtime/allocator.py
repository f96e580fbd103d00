"""New tensors, at the least cost to the host."""

import functools
import math
from collections.abc import Callable, Sequence

import torch


def allocator(
    device: torch.device,
    shape: Sequence[int],
    dtype: torch.dtype,
    strides: Sequence[int] | None = None,
) -> Callable[[], torch.Tensor]:
    """A function that makes new tensors of one form, which by default is contiguous.

    The private entry that torch's compiled code takes to the allocator skips the dispatcher. It
    cannot be told a card, so it serves only where there is one.
    """
    strides = strides or [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    if device.type != "cuda" or torch.cuda.device_count() > 1:
        return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    return functools.partial(empty, tuple(shape), tuple(strides), dtype)
