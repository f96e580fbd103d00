"""One call of the library, enqueued on the caller's stream.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from potrf.factor.attempts import AttemptPolicy, Layout, Precision
from potrf.factor.gemms import choose_gemm
from potrf.factor.jitter import Retries, with_retries
from potrf.factor.plan import Plan, TiledPlan, make_plan
from potrf.factor.rules import choose_config
from potrf.factor.sizes import ceil_div
from potrf.factor.tuning import saved_overrides
from potrf.ops.arguments import ArgumentError
from potrf.ops.dispatch import current_queue
from potrf.ops.shapes import empty_info, spd_solution_shape
from potrf.runtime.allocator import allocator
from potrf.runtime.driver import gpu_at
from potrf.solve.operands import Operand, Role, Sizes
from potrf.solve.plan import SolvePlan
from potrf.solve.posv import PosvPlan, is_fused

MAX_EXTRA_MEMORY = 1.25  # over that of a solve's operands


@functools.lru_cache(maxsize=256)
def library_plan(device: int, batch: int, n: int, precision: Precision, layout: int) -> Plan:
    gpu = gpu_at(device)
    config = choose_config(gpu.card, batch, n, precision, saved_overrides(gpu.card))
    gemm = choose_gemm(gpu.card, precision)
    return make_plan(gpu, batch, n, AttemptPolicy(precision), config, gemm, Layout(layout))


@functools.lru_cache(maxsize=256)
def allocators(device: torch.device, shape: Sizes) -> Sequence[Callable[[], Tensor]]:
    """For the factors of matrices of this shape, and for their `info`."""
    return allocator(device, shape, torch.float32), allocator(device, shape[:-2], torch.int32)


def is_dense(matrices: Tensor) -> bool:
    """Whether they lie one after another, each stored by rows or each by columns."""
    return matrices.is_contiguous() or matrices.mT.is_contiguous()


def can_write(out: Tensor, A: Tensor) -> bool:
    """Whether `out` can take A's factor as it is made. A retry reads A again."""
    if out.shape != A.shape or not is_dense(out) or out.is_inference():
        return False
    storages = (each.untyped_storage() for each in (out, A))
    (early, size), (late, _) = sorted((each.data_ptr(), each.nbytes()) for each in storages)
    return early + size <= late


def check_float32(first: Tensor, second: Tensor) -> None:
    """For callers of the operators themselves. The public functions have checked already."""
    if not (first.dtype == second.dtype == torch.float32 and first.device == second.device):
        found = " and ".join(f"{each.dtype} on {each.device}" for each in (first, second))
        raise ArgumentError(f"the kernels take float32 matrices on one device, not {found}")


def as_dense(A: Tensor) -> tuple[Tensor, int]:
    """Square float32 matrices as the kernels that factor can read them, and their Layout."""
    shape = A.shape
    if A.dtype != torch.float32 or len(shape) < 2 or shape[-1] != shape[-2]:
        raise ArgumentError(
            f"the kernels take square float32 matrices, not {A.dtype} {tuple(shape)}"
        )
    if A.is_contiguous():
        return A, 0
    return (A, Layout.INPUT_BY_COLUMNS.value) if is_dense(A) else (A.contiguous(), 0)


def enqueue(A: Tensor, precision: Precision, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The lower factors of float32 matrices of shape (*, n, n), and their `info`."""
    A, layout = as_dense(A)
    shape, device = A.shape, A.get_device()
    if out is not None and not out.is_contiguous():
        layout |= Layout.OUTPUT_BY_COLUMNS.value
    if 0 in shape:
        return A.new_empty(shape) if out is None else out, empty_info(A).zero_()
    new_factor, new_info = allocators(A.device, shape)
    L, info = new_factor() if out is None else out, new_info()
    plan = library_plan(device, info.numel(), shape[-1], precision, layout)
    plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), current_queue(device))
    return L, info


@functools.lru_cache(maxsize=256)
def jitter_plan(device: int, batch: int, n: int, layout: int) -> Retries:
    return with_retries(library_plan(device, batch, n, "highest", layout))


def enqueue_jittered(A: Tensor, jitters: Sequence[float]) -> tuple[Tensor, Tensor, Tensor]:
    """As `enqueue`, and the jitter that each matrix took."""
    taken = A.new_zeros(A.shape[:-2])
    if not (jitters and A.numel()):
        return *enqueue(A, "highest"), taken
    A, layout = as_dense(A)
    L, info = A.new_empty(A.shape), torch.empty_like(taken, dtype=torch.int32)
    plan = jitter_plan(A.get_device(), info.numel(), A.shape[-1], layout)
    addresses = A.data_ptr(), L.data_ptr(), info.data_ptr(), taken.data_ptr()
    plan.enqueue(*addresses, jitters, current_queue(A.get_device()))
    return L, info, taken


@functools.lru_cache(maxsize=1024)
def solve_plan(
    make: Callable[..., SolvePlan],
    shape_of: Callable[..., Sizes],
    device: int,
    first: tuple[Sizes, Sizes],
    second: tuple[Sizes, Sizes],
    options: tuple[object, ...],
) -> SolvePlan:
    """`first` and `second` are shapes and strides. `shape_of` raises if they do not suit."""
    shape = shape_of(first[0], second[0], *options)
    operands = Operand(Role.FIRST, *first), Operand(Role.SECOND, *second)
    return make(gpu_at(device), *operands, shape, *options)


def enqueue_solve(
    make: Callable[..., SolvePlan],
    shape_of: Callable[..., Sizes],
    first: Tensor,
    second: Tensor,
    *options: object,
) -> Tensor:
    """The result of the plan that `make` gives for these operands."""
    check_float32(first, second)
    device = first.get_device()
    forms = (first.shape, first.stride()), (second.shape, second.stride())
    plan = solve_plan(make, shape_of, device, *forms, options)
    return plan.run(first, second, current_queue(device))


@functools.lru_cache(maxsize=256)
def fused_plan(device: int, a: Sizes, layout: int, b: tuple[Sizes, Sizes]) -> PosvPlan | None:
    shape = spd_solution_shape(a, b[0])
    if not is_fused(a, shape):
        return None
    return PosvPlan(gpu_at(device), Operand(Role.SECOND, *b), shape, Layout(layout))


def enqueue_fused(A: Tensor, layout: int, B: Tensor) -> tuple[Tensor, Tensor] | None:
    """X with A X = B and A's `info`, if one launch can give them. A is from `as_dense`."""
    check_float32(A, B)
    device = A.get_device()
    plan = fused_plan(device, A.shape, layout, (B.shape, B.stride()))
    return None if plan is None else plan.run(A, B, current_queue(device))


@functools.lru_cache(maxsize=256)
def lean_plan(device: int, batch: int, n: int, layout: int, room: int) -> TiledPlan | None:
    """The tile kernel's plan with no history of its own, and with no polling if its mail would take
    more than `room` bytes."""
    plan = library_plan(device, batch, n, "highest", layout)
    if not isinstance(plan, TiledPlan):
        return None
    operands = Layout(layout) | Layout.OUTPUT_BY_COLUMNS | Layout.OUTPUT_HOLDS_HISTORY
    plans = [
        TiledPlan(plan.device, batch, n, plan.policy, config, None, operands)
        for config in (plan.config, dataclasses.replace(plan.config, polls_data=False))
    ]
    return plans[plans[0].layout.nbytes > room]


def enqueue_lean(A: Tensor, layout: int, B: Tensor) -> tuple[Tensor, Tensor]:
    """As `enqueue`, in little memory, for a solve with B: the factors' upper triangles are junk."""
    batch, n, device = A.shape[:-2], A.shape[-1], A.get_device()
    room = int(MAX_EXTRA_MEMORY * (A.nbytes + B.nbytes)) - A.nbytes
    plan = lean_plan(device, batch.numel(), n, layout, room) if A.numel() else None
    if plan is None:
        return enqueue(A, "highest")
    side = ceil_div(n, 4) * 4
    L = A.new_empty((*batch, side, side)).mT[..., :n, :n]
    info = empty_info(A)
    plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), current_queue(device))
    return L, info
