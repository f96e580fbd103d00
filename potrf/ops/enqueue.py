"""One call of the library: a new plan, enqueued on the caller's stream.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

import functools

import torch

from potrf.cuda import CUDA_SOURCE
from potrf.factor.config import Precision
from potrf.factor.plan import Ladder, Plan
from potrf.runtime.binding import Attempt, gpu_kernels


def new_plan(device: int, batch: int, n: int, precision: Precision) -> Plan:
    return Plan(gpu_kernels(CUDA_SOURCE, device), batch, n, Ladder(precision))


@functools.lru_cache(maxsize=256)
def shared_plan(device: int, batch: int, n: int, precision: Precision) -> Plan | None:
    """The plan, if it has no workspace and so can serve every call."""
    plan = new_plan(device, batch, n, precision)
    return None if plan.workspace else plan


def current_queue(device: int) -> int:
    """torch.cuda.current_stream(device).cuda_stream, without the cost of making an object."""
    return int(torch._C._cuda_getCurrentRawStream(device))


def enqueue(A: torch.Tensor, precision: Precision) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower factors of float32 matrices of shape (*, n, n), and their `info`."""
    if A.dtype != torch.float32 or A.dim() < 2 or A.shape[-1] != A.shape[-2]:
        raise ValueError(
            f"the kernels take square float32 matrices, not {A.dtype} {tuple(A.shape)}"
        )
    device, n = A.get_device(), A.shape[-1]
    if A.is_cuda and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return enqueue(A, precision)
    L = A.new_empty(A.shape)
    if A.numel() == 0:
        return L, A.new_zeros(A.shape[:-2], dtype=torch.int32)
    info = A.new_empty(A.shape[:-2], dtype=torch.int32)
    problem = device, info.numel(), n, precision
    plan = shared_plan(*problem) or new_plan(*problem)
    plan.enqueue(A.contiguous(), L, info.data_ptr(), current_queue(device))
    if plan.workspace:
        info.view(-1).copy_(plan.workspace.faults(Attempt.HIGHEST))
    return L, info
