"""torch's `solve`, `inv` and `slogdet` by Cholesky, for matrices that prove fit for it.

Each first takes whether to record its derivatives, which are those of a general matrix. Unless
every matrix of the batch is symmetric to within rounding and clearly definite, it gives the reason
in place of a result, or raises it as Declined.

Triangles that differ by no more than LU's own errors are taken as equal. Where they differ by a
little more, their mean is factored. That leaves the log-determinant an error of second order, and
a correction by the rest does the same for a solution or an inverse.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from potrf.factor.small import MAX_SMALL_ORDER
from potrf.ops.arguments import ArgumentError
from potrf.ops.dispatch import (
    current_queue,
    is_capturing,
)
from potrf.ops.enqueue import enqueue_fused, enqueue_spd, require_derivatives
from potrf.ops.general_operators import (
    GENERAL_SOLVE,
    Split,
    record_inverse,
    record_slogdet,
    run_inverse,
    run_solve,
)
from potrf.ops.shapes import spd_solution_shape
from potrf.ops.solve_plans import PlainLogdet, SpdLogdet
from potrf.ops.verdicts import Survey, survey_of, with_verdict
from potrf.solve.posv import MAX_FUSED_SIDES, is_fused

# The most asymmetry that is ignored; see cuda/solve/asymmetry.cuh. LU errs less on small matrices,
# so up to order 60 it is in proportion to the order.
MAX_IGNORED = 1.25
# Past the small kernel's orders, correcting for more takes a dozen launches. LU is then sooner
# done, unless the matrices are of this order, or have so many entries in all.
MIN_CORRECTED_ORDER, MIN_CORRECTED_ENTRIES = 256, 1 << 22
# On a sparse matrix LU rounds so seldom that it can be ten times as accurate as a Cholesky factor.
# That shows once the inverse enlarges errors so much.
MAX_SPARSE_GAIN = 50.0
NEARLY_SINGULAR = "not definite, or nearly singular"


class Declined(Exception):
    """The call is for torch. The argument says why, for a patch's report."""


def if_symmetric(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function also gets A's Survey, in which an asymmetry that can be ignored is zero.

    A matrix that is not symmetric gains nothing, so this is asked before all else.
    """

    def checked(records: bool, A: Tensor, *others: Tensor, **options: bool) -> Any:
        queue = current_queue(device := A.get_device())
        if queue and is_capturing(A):  # the default stream cannot be captured
            return "in a graph capture"
        if (survey := survey_of(A, device, queue)) is None:
            return "not symmetric"
        if survey.asymmetry <= MAX_IGNORED * min(A.shape[-1] / 60, 1):
            survey = Survey(0.0, survey.is_sparse)
        return function(records, survey, A, *others, **options)

    return checked


def max_correction(asymmetry: float) -> float:
    """As a part of its solution. The error that it leaves is about its square, and LU's is about
    itself over the asymmetry."""
    return 0.25 / max(asymmetry, 1)


def gain_of(A: Tensor, apply: Callable[[Tensor], Tensor], power: int) -> float:
    """How much a linear map enlarges a vector with no pattern, at worst over the batch.

    It is measured as if A had a unit diagonal. The map takes solutions if `power` is -1, and
    right-hand sides if it is 1. It gives solutions.
    """
    n, roots = A.shape[-1], A.diagonal(0, -2, -1).sqrt().unsqueeze(-1)
    trial = torch.arange(1, n + 1, dtype=A.dtype, device=A.device).square_().sin_().unsqueeze(-1)
    sizes = torch.linalg.vector_norm(apply(trial * roots**power) * roots, dim=-2)
    return float(sizes.max()) / math.sqrt(n / 2)


@functools.cache
def identity(dtype: torch.dtype, device: torch.device, n: int) -> Tensor:
    """The copy ends before any stream can use it."""
    return torch.eye(n, dtype=dtype, device="cpu").to(device)


def solve_fused(A: Tensor, B: Tensor, limit: float | None) -> Tensor:
    """`limit` is a PosvPlan's `max_correction`."""
    X, is_clear = with_verdict(A.get_device(), enqueue_fused, A, B, limit)
    if not is_clear:
        raise Declined(NEARLY_SINGULAR)
    return cast(Tensor, X)


def checked_split(A: Tensor, survey: Survey, for_logdet: bool = False) -> tuple[Tensor, Split]:
    """With the log-determinant. That sums n errors, and so is held to stricter limits."""
    A, n, asymmetry = A.detach(), A.shape[-1], survey.asymmetry
    limit = max_correction(asymmetry) / max(n / 32 * for_logdet, 1)
    is_small = n <= MAX_SMALL_ORDER
    if asymmetry and is_small:  # a trial of the correction, in one launch
        solve_fused(A, identity(A.dtype, A.device, n)[:, -1:], limit)
    elif asymmetry and n < MIN_CORRECTED_ORDER and A.numel() < MIN_CORRECTED_ENTRIES:
        raise Declined("only nearly symmetric, and too small to gain")
    symmetric = torch.lerp(A, A.mT, 0.5) if asymmetry else A
    plan = PlainLogdet if for_logdet else SpdLogdet
    (logdet, L), is_clear = with_verdict(A.get_device(), enqueue_spd, plan, symmetric)
    if not is_clear:
        raise Declined(NEARLY_SINGULAR)
    split = Split(L, torch.sub(A, symmetric, out=symmetric) if asymmetry else L.new_empty(0, 0))
    if survey.is_sparse and not is_small and not gain_of(A, split.solve, 1) <= MAX_SPARSE_GAIN:
        raise Declined("sparse and ill-conditioned")
    if asymmetry and not is_small and not gain_of(A, split.correction, -1) <= limit:
        raise Declined(NEARLY_SINGULAR)
    return logdet, split


# ---- With torch's arguments


def fused_limit(survey: Survey, sides: int) -> float | None:
    """The kernel that can correct is also the quicker from four right-hand sides on."""
    if survey.asymmetry:
        return max_correction(survey.asymmetry)
    return 0.0 if sides >= 4 else None


def solve_left(records: bool, survey: Survey, A: Tensor, B: Tensor) -> Tensor:
    shape = spd_solution_shape(A.shape, B.shape)
    if not records and is_fused(A.shape, shape):
        return solve_fused(A, B, fused_limit(survey, shape[-1]))
    require_derivatives(A, B)
    split = checked_split(A, survey)[1]
    X = run_solve(A, B, *split)
    return cast(Tensor, GENERAL_SOLVE.record(X, A, B, *split) if records else X)


@if_symmetric
def linalg_solve(
    records: bool, survey: Survey, A: Tensor, B: Tensor, *, left: bool = True
) -> Tensor:
    are_vectors = B.dim() == 1 or B.shape == A.shape[:-1]
    if B.dim() == 0 or (are_vectors and not left):
        raise ArgumentError("B must be matrices, or vectors on the left")
    if are_vectors:
        return solve_left(records, survey, A, B.unsqueeze(-1)).squeeze(-1)
    if left:
        return solve_left(records, survey, A, B)
    return solve_left(records, survey, A.mT, B.mT).mT


@if_symmetric
def linalg_inv(records: bool, survey: Survey, A: Tensor) -> Any:
    require_derivatives(A, A)
    if (n := A.shape[-1]) <= MAX_FUSED_SIDES:
        X = solve_fused(A, identity(A.dtype, A.device, n), fused_limit(survey, n))
    else:
        X = run_inverse(A, *checked_split(A, survey)[1])
    return record_inverse(X, A) if records else X


@if_symmetric
def linalg_slogdet(records: bool, survey: Survey, A: Tensor) -> tuple[Tensor, Tensor]:
    if records:
        require_derivatives(A, A)
    logdet, split = checked_split(A, survey, for_logdet=True)
    sign = torch.ones_like(logdet)
    if records:
        logdet, sign = record_slogdet((logdet, sign), A, *split)
    return sign, logdet
