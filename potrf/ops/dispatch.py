"""What the operators need of torch that torch keeps private."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def current_queue(device: int) -> int:
    """torch.cuda.current_stream(device).cuda_stream, without the cost of making an object."""
    return int(torch._C._cuda_getCurrentRawStream(device))


def is_transformed() -> bool:
    """Whether a transform of torch.func, or forward-mode differentiation, is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_unobserved(A: Tensor) -> bool:
    """Whether torch's dispatcher would do nothing with this call but pass it on."""
    return (
        type(A) is Tensor
        and not (A.requires_grad or A.is_neg() or torch._C._is_tracing())
        and not torch._C._len_torch_dispatch_stack()
        and not torch.overrides.has_torch_function_unary(A)
    )
