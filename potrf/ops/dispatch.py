"""What the operators need of torch that torch keeps private."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

# torch's own functions, whatever a program has since put in torch.linalg.
TORCH_CHOLESKY = torch._C._linalg.linalg_cholesky  # type: ignore[attr-defined]
TORCH_CHOLESKY_EX = torch._C._linalg.linalg_cholesky_ex  # type: ignore[attr-defined]
TORCH_SOLVE_TRIANGULAR = torch._C._linalg.linalg_solve_triangular  # type: ignore[attr-defined]
TORCH_SOLVE_EX = torch._C._linalg.linalg_solve_ex  # type: ignore[attr-defined]
TORCH_INV_EX = torch._C._linalg.linalg_inv_ex  # type: ignore[attr-defined]
TORCH_CHOLESKY_SOLVE = torch._C._VariableFunctions.cholesky_solve
TORCH_CHOLESKY_INVERSE = torch._C._VariableFunctions.cholesky_inverse

# A context in which the calls that a kernel makes skip the Autograd keys, as in torch's own.
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView

# For these operators of aten's, the CPU's key and CUDA's lead to one C++ function, which picks its
# routines by its tensors' device. Only the dispatcher's switch of the current card differs. That is
# known of the releases of torch up to 2.13 alone.
SHARED_WITH_CPU = ("linalg_solve_triangular", "cholesky_solve", "cholesky_inverse") * (
    torch.__version__ < "2.14.dev0"
)
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

Function = TypeVar("Function", bound=Callable[..., Any])


def current_queue(device: int) -> int:
    """torch.cuda.current_stream(device).cuda_stream, without the cost of making an object."""
    return int(torch._C._cuda_getCurrentRawStream(device))


def wait_for_queue(device: int) -> None:
    """torch.cuda.current_stream(device).synchronize(), at half the cost."""
    number, _, kind = torch._C._cuda_getCurrentStream(device)
    stream: Any = torch._C._CudaStreamBase
    stream(stream_id=number, device_index=device, device_type=kind).synchronize()


def are_on_current_card(first: Tensor, second: Tensor) -> bool:
    return first.get_device() == second.get_device() == torch._C._cuda_getDevice()


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch._C._cuda_isCurrentStreamCapturing()


def check_by_torch(info: Tensor, caller: str = "potrf.linalg.cholesky") -> None:
    """Waits for a factorization's `info`, and raises LinAlgError unless it is all zero."""
    torch._linalg_check_errors(info, caller, is_matrix=info.dim() == 0)


def raise_as_torch_does(info: Tensor, caller: str = "potrf.linalg.cholesky") -> None:
    """The same for a real tensor. It spares one matrix the reduction that torch starts with."""
    if info.numel() != 1 or info.item():
        check_by_torch(info, caller)


def active_modes() -> bool:
    """Whether a mode would see every call of torch's. A default device is not counted."""
    modes = torch.overrides._get_current_function_mode_stack()
    has_mode = any(type(mode).__module__ != "torch.utils._device" for mode in modes)
    return has_mode or torch._C._len_torch_dispatch_stack() > 0


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether torch's dispatcher would do no more with a call than note it for a backward pass."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch.overrides.has_torch_function(tensors)
    ):
        return False
    for each in tensors:
        if type(each) not in PLAIN_TYPES or not torch._C._has_storage(each):
            return False
        if each.is_neg() or each._is_zerotensor():  # whose memory does not hold their values
            return False
    return True


def plain_keys(device_key: str) -> int:
    """The bits of the keys that a kernel at the Autograd key gets, if the next is the device's."""
    names = device_key, f"Autograd{device_key}"
    device, autograd = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, n)) for n in names)
    return (device | autograd).raw_repr()


def saved_tensors_are_hooked() -> bool:
    """Whether something, such as checkpointing, takes over the tensors that a node saves."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def needs_gradient(tensors: Sequence[Tensor]) -> bool:
    for each in tensors:  # a generator would cost twice as much
        if each.requires_grad:
            return torch.is_grad_enabled()
    return False


# ---- For an operator's kernel at the Autograd key, which sees one level of differentiation


class Node(_SingleLevelFunction):
    """A torch.autograd.Function that leaves the other levels of torch.func to the dispatcher."""

    @classmethod
    def record(cls, *arguments: Any) -> Any:
        was_allowed = _functorch.get_single_level_autograd_function_allowed()
        _functorch.set_single_level_autograd_function_allowed(True)
        try:
            return cls.apply(*arguments)  # type: ignore[attr-defined]
        finally:
            _functorch.set_single_level_autograd_function_allowed(was_allowed)


def call_below_autograd(operator: Any, keys: Any, *arguments: object) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def untraced(function: Function) -> Function:
    """Where torch.compile has fallen back to running a frame, it would compile what that calls.

    This spares the function, and all that it calls. torch.compiler.disable would do the same, but
    it takes seconds to import the compiler, and adds to every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def primal_of(dual: Tensor) -> Tensor:
    """torch has one level of forward mode, which a compiled graph enters unseen by forward_ad."""
    return torch._unpack_dual(dual, 0)[0]


def is_in_forward_mode() -> bool:
    """A tensor may then have a tangent that an inner transform hides from `has_tangent`."""
    return forward_ad._current_level >= 0


def has_tangent(tensor: Tensor) -> bool:
    return torch._unpack_dual(tensor, 0)[1] is not None


def forward_mode_resumed() -> AbstractContextManager[None]:
    """For a Node's jvp. torch turns forward mode off there, for the outer levels too."""
    return forward_ad._set_fwd_grad_enabled(True)
