"""One call of the library, enqueued on the caller's stream.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

import functools

import torch

from potrf.factor.attempts import AttemptPolicy, Precision
from potrf.factor.gemms import choose_gemm
from potrf.factor.plan import Plan, make_plan
from potrf.factor.rules import choose_config
from potrf.ops.dispatch import current_queue
from potrf.runtime.driver import gpu_at


@functools.lru_cache(maxsize=256)
def library_plan(device: int, batch: int, n: int, precision: Precision) -> Plan:
    gpu = gpu_at(device)
    config = choose_config(gpu.card, batch, n, precision)
    gemm = choose_gemm(gpu.card, precision)
    return make_plan(gpu, batch, n, AttemptPolicy(precision), config, gemm)


def enqueue(A: torch.Tensor, precision: Precision) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower factors of float32 matrices of shape (*, n, n), and their `info`."""
    shape, device = A.shape, A.get_device()
    if A.dtype != torch.float32 or len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"the kernels take square float32 matrices, not {A.dtype} {tuple(shape)}")
    L = A.new_empty(shape)
    if 0 in shape:
        return L, A.new_zeros(shape[:-2], dtype=torch.int32)
    info, A = A.new_empty(shape[:-2], dtype=torch.int32), A.contiguous()
    plan = library_plan(device, info.numel(), shape[-1], precision)
    plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), current_queue(device))
    return L, info
