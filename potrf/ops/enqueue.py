"""One call of the library, enqueued on the caller's stream. Any of these may raise NotLoaded.

Each call takes its own workspace from torch's allocator. So calls on different streams and threads
share nothing, and a CUDA graph can capture one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from potrf.ops.arguments import ArgumentError
from potrf.ops.coverage import KERNEL_DTYPES
from potrf.ops.dispatch import current_queue
from potrf.ops.factor_plans import (
    INPUT_BY_COLUMNS,
    OUTPUT_BY_COLUMNS,
    Factoring,
    jitter_plan,
    shared_order,
)
from potrf.ops.plan_cache import plan_for
from potrf.ops.solve_plans import (
    Inverse,
    correcting_plan,
    kernels_of_derivatives,
    solve_plan,
    update_plan,
)
from potrf.solve.lone import LoneTrsvPlan, lone_order
from potrf.solve.operands import MAX_SIDE, Sizes
from potrf.solve.plan import SolvePlan
from potrf.solve.posv import PosvPlan
from potrf.solve.sizes import steps_for
from potrf.solve.triangular import MAX_TRSV_RHS_BLOCKS
from potrf.solve.update import UpdatePlan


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
    device, dtype = first.get_device(), first.dtype
    if dtype not in KERNEL_DTYPES or second.dtype is not dtype or second.get_device() != device:
        found = " and ".join(f"{each.dtype} on {each.device}" for each in (first, second))
        raise ArgumentError(
            f"the kernels take matrices on one device, both float32 or both float64, not {found}"
        )
    return device


def as_dense(A: Tensor) -> tuple[Tensor, Sizes, int]:
    """Square matrices as the kernels that factor can read them, their shape and Layout."""
    shape = A.shape
    if A.dtype not in KERNEL_DTYPES or len(shape) < 2 or shape[-1] != shape[-2]:
        raise ArgumentError(
            f"the kernels take square matrices of float32 or float64, not {A.dtype} {tuple(shape)}"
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
    device, dtype = A.get_device(), A.dtype
    order = shared_order(dtype, shape[-1])
    plan: Factoring = plan_for(Factoring, device, dtype, shape[:-2], order, precision, layout)
    return plan.run(A, current_queue(device), out)


def mean_diagonal(A: Tensor) -> Tensor:
    """What a relative jitter is multiplied by. The sum need not be in A's range."""
    return (A.diagonal(0, -2, -1).real / A.shape[-1]).sum(-1)


def enqueue_jittered(
    A: Tensor, jitters: Sequence[float], is_relative: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """As `enqueue`, and the jitter that each matrix took."""
    taken = A.new_zeros(A.shape[:-2])
    if not (jitters and A.numel()):
        return *enqueue(A, "highest"), taken
    A, shape, layout = as_dense(A)
    retries = plan_for(jitter_plan, A.get_device(), A.dtype, taken.numel(), shape[-1], layout)
    L, info = A.new_empty(shape), torch.empty_like(taken, dtype=torch.int32)
    results, queue = (L.data_ptr(), info.data_ptr()), current_queue(A.get_device())
    retries.plan.enqueue(A.data_ptr(), *results, queue)
    if not is_relative:
        retries.enqueue(A.data_ptr(), *results, taken.data_ptr(), jitters, queue)
        return L, info, taken
    # The kernels add one number to all matrices. So they get zero, and a copy that is shifted.
    A = A.detach()
    shifted, scales, zeros = A.clone(), mean_diagonal(A), torch.zeros_like(taken)
    for jitter in jitters:
        taken = torch.where(info == 0, taken, jitter * scales)
        torch.add(A.diagonal(0, -2, -1), taken.unsqueeze(-1), out=shifted.diagonal(0, -2, -1))
        retries.enqueue(shifted.data_ptr(), *results, zeros.data_ptr(), [0.0], queue)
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
    plan: SolvePlan = plan_for(solve_plan, device, first.dtype, make, shape_of, *forms, *options)
    return plan.run(first, second, current_queue(device))


def enqueue_lone_trsv(
    T: Tensor, B: Tensor, upper: bool, unit: bool, returns: bool
) -> Tensor | None:
    """The result of a LoneTrsvPlan, or None if that does not take these operands."""
    t, b = T.shape, B.shape
    if len(t) != 2 or len(b) != 2:
        return None
    n, sides = b
    if not (0 < n == t[0] == t[1] <= MAX_SIDE and 0 < sides <= MAX_TRSV_RHS_BLOCKS):
        return None
    device, order = device_of(T, B), lone_order(n)
    plan: LoneTrsvPlan = plan_for(LoneTrsvPlan, device, T.dtype, order, sides, upper, unit, returns)
    return plan.run(T, B, n, current_queue(device))


def enqueue_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    device = device_of(factor, factor)
    plan: Inverse = plan_for(Inverse, device, factor.dtype, (factor.shape, factor.stride()), upper)
    return plan.run(factor, current_queue(device))


def enqueue_spd(make: Callable[..., object], A: Tensor, *more: int) -> Any:
    """The results of a plan that starts by factoring A. `more` is for its `run`."""
    A, shape, layout = as_dense(A)
    device = A.get_device()
    return plan_for(make, device, A.dtype, shape, layout).run(A, current_queue(device), *more)


def enqueue_spd_solve(make: Callable[..., object], A: Tensor, B: Tensor) -> Any:
    """The same with right-hand sides."""
    A, shape, layout = as_dense(A)
    device = device_of(A, B)
    plan = plan_for(make, device, A.dtype, shape, layout, (B.shape, B.stride()))
    return plan.run(A, B, current_queue(device))


def enqueue_fused(A: Tensor, B: Tensor, max_correction: float | None, verdict: int) -> Tensor:
    """For shapes that a PosvPlan takes."""
    A, shape, layout = as_dense(A)
    device, form = A.get_device(), (B.shape, B.stride())
    plan: PosvPlan = plan_for(correcting_plan, device, A.dtype, shape, layout, form, max_correction)
    return plan.run(A, B, current_queue(device), verdict)[0]


def enqueue_density_gradient(
    make: Callable[..., object], A: Tensor, X: Tensor, weights: Tensor
) -> Any:
    """A's and X's. A may be the matrices or their factors, as the plan takes them."""
    A, shape, layout = as_dense(A)
    device, forms = A.get_device(), ((X.shape, X.stride()), (weights.shape, weights.stride()))
    plan = plan_for(make, device, A.dtype, shape, layout, *forms)
    return plan.run_gradient(A, X, weights, current_queue(device))


def enqueue_update(factor: Tensor, V: Tensor, downdates: bool) -> tuple[Tensor, Tensor]:
    device, forms = device_of(factor, V), ((factor.shape, factor.stride()), (V.shape, V.stride()))
    plan: UpdatePlan = plan_for(update_plan, device, V.dtype, *forms, downdates)
    return plan.run(factor, V, current_queue(device))


def require_derivatives(A: Tensor, B: Tensor) -> None:
    """Enqueues nothing, but needs the kernels of every derivative of a call on the square A and on
    its k right-hand sides, B. A product's result has sides of n, k or 2 k."""
    if A.dim() >= 2:  # if not, the call itself is refused
        n = A.shape[-1]
        k = B.shape[-2:].numel() // n
        steps = steps_for(n), steps_for(max(n, k)), steps_for(max(n, 2 * k))
        plan_for(kernels_of_derivatives, A.get_device(), A.dtype, *steps)
