"""One call of the library, enqueued on the caller's stream. Any of these may raise NotLoaded.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, float32

from potrf.ops.arguments import ArgumentError
from potrf.ops.dispatch import current_queue
from potrf.ops.factor_plans import INPUT_BY_COLUMNS, OUTPUT_BY_COLUMNS, Factoring, jitter_plan
from potrf.ops.plan_cache import plan_for
from potrf.ops.solve_plans import Inverse, correcting_plan, kernels_of_derivatives, solve_plan
from potrf.solve.operands import Sizes
from potrf.solve.plan import SolvePlan
from potrf.solve.posv import PosvPlan
from potrf.solve.sizes import steps_for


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


def device_of(first: Tensor, second: Tensor) -> int:
    """It checks for callers of the operators themselves. The public functions have done so."""
    device = first.get_device()
    if first.dtype is not float32 or second.dtype is not float32 or second.get_device() != device:
        found = " and ".join(f"{each.dtype} on {each.device}" for each in (first, second))
        raise ArgumentError(f"the kernels take float32 matrices on one device, not {found}")
    return device


def as_dense(A: Tensor) -> tuple[Tensor, Sizes, int]:
    """Square float32 matrices as the kernels that factor can read them, their shape and Layout."""
    shape = A.shape
    if A.dtype is not float32 or len(shape) < 2 or shape[-1] != shape[-2]:
        raise ArgumentError(
            f"the kernels take square float32 matrices, not {A.dtype} {tuple(shape)}"
        )
    if A.is_contiguous():
        return A, shape, 0
    return (A, shape, INPUT_BY_COLUMNS) if is_dense(A) else (A.contiguous(), shape, 0)


def enqueue(
    A: Tensor, precision: str, out: Tensor | None = None, by_columns: bool = False
) -> tuple[Tensor, Tensor]:
    """The lower factors of matrices of shape (*, n, n), in `out` or new, and their `info`."""
    A, shape, layout = as_dense(A)
    if by_columns or (out is not None and not out.is_contiguous()):
        layout |= OUTPUT_BY_COLUMNS
    device = A.get_device()
    plan: Factoring = plan_for(Factoring, device, shape, precision, layout)
    return plan.run(A, current_queue(device), out)


def enqueue_jittered(A: Tensor, jitters: Sequence[float]) -> tuple[Tensor, Tensor, Tensor]:
    """As `enqueue`, and the jitter that each matrix took."""
    taken = A.new_zeros(A.shape[:-2])
    if not (jitters and A.numel()):
        return *enqueue(A, "highest"), taken
    A, shape, layout = as_dense(A)
    plan = plan_for(jitter_plan, A.get_device(), taken.numel(), shape[-1], layout)
    L, info = A.new_empty(shape), torch.empty_like(taken, dtype=torch.int32)
    addresses = A.data_ptr(), L.data_ptr(), info.data_ptr(), taken.data_ptr()
    plan.enqueue(*addresses, jitters, current_queue(A.get_device()))
    return L, info, taken


def enqueue_solve(
    make: Callable[..., SolvePlan],
    shape_of: Callable[..., Sizes],
    first: Tensor,
    second: Tensor,
    *options: object,
) -> Tensor:
    """The result of the plan that `make` gives for these operands."""
    device = device_of(first, second)
    forms = (first.shape, first.stride()), (second.shape, second.stride())
    plan: SolvePlan = plan_for(solve_plan, device, make, shape_of, *forms, *options)
    return plan.run(first, second, current_queue(device))


def enqueue_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    device = device_of(factor, factor)
    plan: Inverse = plan_for(Inverse, device, (factor.shape, factor.stride()), upper)
    return plan.run(factor, current_queue(device))


def enqueue_spd(make: Callable[..., object], A: Tensor, *more: int) -> Any:
    """The results of a plan that starts by factoring A. `more` is for its `run`."""
    A, shape, layout = as_dense(A)
    device = A.get_device()
    return plan_for(make, device, shape, layout).run(A, current_queue(device), *more)


def enqueue_spd_solve(make: Callable[..., object], A: Tensor, B: Tensor) -> Any:
    """The same with right-hand sides."""
    A, shape, layout = as_dense(A)
    device = device_of(A, B)
    plan = plan_for(make, device, shape, layout, (B.shape, B.stride()))
    return plan.run(A, B, current_queue(device))


def enqueue_fused(A: Tensor, B: Tensor, max_correction: float | None, verdict: int) -> Tensor:
    """For shapes that a PosvPlan takes."""
    A, shape, layout = as_dense(A)
    device, form = A.get_device(), (B.shape, B.stride())
    plan: PosvPlan = plan_for(correcting_plan, device, shape, layout, form, max_correction)
    return plan.run(A, B, current_queue(device), verdict)[0]


def require_derivatives(A: Tensor, B: Tensor) -> None:
    """Enqueues nothing, but needs the kernels of every derivative of a call on the square A and on
    its k right-hand sides, B. A product's result has sides of n, k or 2 k."""
    if A.dim() >= 2:  # if not, the call itself is refused
        n = A.shape[-1]
        k = B.shape[-2:].numel() // n
        steps = steps_for(n), steps_for(max(n, k)), steps_for(max(n, 2 * k))
        plan_for(kernels_of_derivatives, A.get_device(), *steps)
