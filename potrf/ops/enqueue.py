"""One call of the library, enqueued on the caller's stream.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

import functools

import torch

from potrf.factor.attempts import AttemptPolicy, Layout, Precision
from potrf.factor.gemms import choose_gemm
from potrf.factor.plan import Plan, make_plan
from potrf.factor.rules import choose_config
from potrf.factor.tuning import saved_overrides
from potrf.ops.dispatch import current_queue
from potrf.runtime.driver import gpu_at


@functools.lru_cache(maxsize=256)
def library_plan(device: int, batch: int, n: int, precision: Precision, layout: int) -> Plan:
    gpu = gpu_at(device)
    config = choose_config(gpu.card, batch, n, precision, saved_overrides(gpu.card))
    gemm = choose_gemm(gpu.card, precision)
    return make_plan(gpu, batch, n, AttemptPolicy(precision), config, gemm, Layout(layout))


def is_dense(matrices: torch.Tensor) -> bool:
    """Whether they lie one after another, each stored by rows or each by columns."""
    return matrices.is_contiguous() or matrices.mT.is_contiguous()


def can_write(out: torch.Tensor, A: torch.Tensor) -> bool:
    """Whether `out` can take A's factor as it is made. A retry reads A again."""
    if out.shape != A.shape or not is_dense(out) or out.is_inference():
        return False
    storages = (each.untyped_storage() for each in (out, A))
    (early, size), (late, _) = sorted((each.data_ptr(), each.nbytes()) for each in storages)
    return early + size <= late


def enqueue(
    A: torch.Tensor, precision: Precision, out: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower factors of float32 matrices of shape (*, n, n), and their `info`."""
    shape, device = A.shape, A.get_device()
    if A.dtype != torch.float32 or len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"the kernels take square float32 matrices, not {A.dtype} {tuple(shape)}")
    layout = 0 if out is None or out.is_contiguous() else Layout.OUTPUT_BY_COLUMNS.value
    if not A.is_contiguous():
        if is_dense(A):
            layout |= Layout.INPUT_BY_COLUMNS.value
        else:
            A = A.contiguous()
    L = torch.empty_like(A, memory_format=torch.contiguous_format) if out is None else out
    if 0 in shape:
        return L, A.new_zeros(shape[:-2], dtype=torch.int32)
    info = A.new_empty(shape[:-2], dtype=torch.int32)
    plan = library_plan(device, info.numel(), shape[-1], precision, layout)
    plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), current_queue(device))
    return L, info
