"""Arguments that are no tensors, but have torch hand them calls through `__torch_function__`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import handle_torch_function, is_tensor_like


def is_stand_in(argument: object) -> bool:
    return not isinstance(argument, torch.Tensor) and is_tensor_like(argument)


def hand_over(
    ours: Callable[..., Any],
    torchs: Callable[..., Any] | None,
    operands: Sequence[object],
    **options: object,
) -> Any:
    """A trace records our function. Any other stand-in knows only torch's, if that has one."""
    given = {name: each for name, each in options.items() if each is not None}
    if torchs is None or any(isinstance(each, torch.fx.Proxy) for each in operands):
        return handle_torch_function(ours, operands, *operands, **given)
    given.pop("precision", None)
    return torchs(*operands, **given)
