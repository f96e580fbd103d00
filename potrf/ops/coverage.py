"""The rule for what runs on potrf's kernels. Everything else goes to torch."""

import functools
import warnings

import torch
from torch import Tensor, float32, float64

from potrf.runtime.errors import BuildError
from potrf.runtime.nvrtc import target_for

KERNEL_DTYPES = frozenset((float32, float64))
MAX_SIDE_WITH_SLOW_TF32 = 256
# The cards whose FP64 is rated at half their FP32 or more. On the others, with a sixtieth,
# arithmetic alone sets the time, and torch does no more of that than potrf.
FAST_FP64 = (8, 0), (9, 0), (10, 0)
SLOW_FP64 = "float64, on a card with slow FP64"
UNSUPPORTED = "the kernels cannot run on this card"

Reason = str | torch.dtype  # a dtype stands for itself, as that costs a call nothing

cards_left_to_torch: set[int] = set()


def why_torch(A: Tensor, other: Tensor | None = None, multiplies: bool = False) -> Reason | None:
    """Why a call goes to torch, or None if it does not.

    A direct call goes by A alone, and raises if the kernels then cannot take it. A patched one must
    never fail or lose time where torch would not. It also gives its `other` operand, or A again,
    and whether it or its backward pass `multiplies` in TF32.
    """
    if (dtype := A.dtype) not in KERNEL_DTYPES:
        return dtype
    if other is None and not is_on_nvidia(A):
        return UNSUPPORTED
    device = A.get_device()
    if dtype is float64 and not has_fast_fp64(device):
        return SLOW_FP64
    if other is None:
        return None
    if other is not A and (other.dtype is not dtype or other.get_device() != device):
        return "operands of two dtypes or devices"
    if not (A.numel() and other.numel()):
        return "an empty operand"
    check_card(device)
    if device in cards_left_to_torch:
        return UNSUPPORTED
    if multiplies and dtype is float32 and not has_fast_tf32(device):
        sides = *A.shape[-2:], *other.shape[-2:]
        if min(sides, default=0) > MAX_SIDE_WITH_SLOW_TF32:
            return "large products, on a card with slow TF32"
    return None


def is_on_nvidia(tensor: Tensor) -> bool:
    return tensor.is_cuda and not torch.version.hip


def leave_to_torch(device: int, cause: object) -> None:
    """From now on, with one warning."""
    if device not in cards_left_to_torch:
        cards_left_to_torch.add(device)
        warnings.warn(f"potrf.patch() leaves cuda:{device} to torch, as {cause}", stacklevel=1)


@functools.cache
def check_card(device: int) -> None:
    if torch.version.hip:
        leave_to_torch(device, "this is a ROCm build of torch, and potrf needs an NVIDIA GPU")
        return
    try:
        target_for(torch.cuda.get_device_capability(device))
    except BuildError as error:
        leave_to_torch(device, error)


@functools.cache
def has_fast_tf32(device: int) -> bool:
    """Whether three TF32 products take less time than one in FP32, by the card's rated speeds."""
    major, minor = torch.cuda.get_device_capability(device)
    return major in (9, 10) or (major, minor) == (8, 0)


@functools.cache
def has_fast_fp64(device: int) -> bool:
    return torch.cuda.get_device_capability(device) in FAST_FP64
