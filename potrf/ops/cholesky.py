"""The operators that factor."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted
from potrf.ops.dispatch import (
    TORCH_CHOLESKY_EX,
    are_plain,
    check_by_torch,
    is_capturing,
    needs_gradient,
)
from potrf.ops.enqueue import can_write, enqueue, enqueue_jittered, enqueue_solve, mean_diagonal
from potrf.ops.operator import Operator
from potrf.ops.plan_cache import once_loaded
from potrf.ops.product import product
from potrf.ops.shapes import empty_info, product_shape
from potrf.ops.solve_triangular import solve
from potrf.ops.verdicts import check_info
from potrf.solve.triangular import gradient_plan


def refuse_capture(A: Tensor, instead: str) -> None:
    if is_capturing(A):
        raise RuntimeError(
            "potrf: checking for errors waits for the GPU, which a graph capture forbids: "
            f"call {instead}, and read its info after the replay"
        )


def run_kernels(
    A: Tensor, precision: str, check_errors: bool, mirrored: bool = False, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The lower factor, read from A's lower triangle or, if `mirrored`, from its upper one."""
    if check_errors:
        refuse_capture(A, "cholesky_ex")
    L, info = enqueue(A.mT if mirrored else A, precision, out)
    if check_errors:
        check_info(info)
    return L, info


def run_jittered(A: Tensor, jitters: Sequence[float], mirrored: bool, relative: bool) -> Tensors:
    return enqueue_jittered(A.mT if mirrored else A, jitters, relative)


def first_fault(L: Tensor, info: Tensor | None = None) -> Tensor:
    """Each factor's `info` by its diagonal, or the one that is given if that is earlier."""
    roots = L.detach().diagonal(0, -2, -1).real
    sound = ((roots > 0) & roots.isfinite()).cumprod(-1).sum(-1)
    if info is not None:
        sound = torch.where(info == 0, sound, sound.minimum(info - 1))
    return torch.where(sound == L.shape[-1], 0, sound + 1).int()


def factor_by_torch(
    A: Tensor, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    """For what the kernels do not cover. torch's own `info` can miss NaN and infinity."""
    L, info = TORCH_CHOLESKY_EX(A, upper=upper, check_errors=check_errors)
    info = first_fault(L, info)
    if check_errors:
        check_by_torch(info)
    return L, info


def jitter_by_torch(A: Tensor, jitters: Sequence[float], upper: bool, relative: bool) -> Tensors:
    """For what the kernels do not cover. So as not to wait, it factors all at every jitter."""
    eye = torch.eye(A.shape[-1], dtype=A.real.dtype, device=A.device)
    taken = eye.new_zeros(A.shape[:-2])
    scales = mean_diagonal(A.detach()) if relative else 1.0
    for jitter in jitters:
        _, info = factor_by_torch(A.detach() + taken[..., None, None] * eye, upper)
        taken = torch.where(info == 0, taken, jitter * scales)
    return *factor_by_torch(A + taken[..., None, None] * eye, upper), taken


# ---- With dA = dL Lᵀ + L dLᵀ, and so dL = L lower_half(L⁻¹ dA L⁻ᵀ)


def lower_half(M: Tensor) -> Tensor:
    """The lower triangular X for which X + Xᵀ agrees with M's lower triangle."""
    return 0.5 * (M.tril() + M.tril(-1))


def tangent(kept: Tensors, tangents: Tensors, *_: object) -> Tensor:
    (L,) = kept
    inner = solve(L.mT, solve(L, tangents[0], upper=False), upper=True, left=False)
    return product(L, lower_half(inner), "lower", "lower")


def gradients(kept: Tensors, G: Tensor, _wanted: Wanted, *_: object) -> Changes:
    (L,), G = kept, G.resolve_neg()
    if are_plain((L, G)) and not needs_gradient((L, G)):  # one plan, which skips what it knows
        return (once_loaded(enqueue_solve, gradient_plan, product_shape, L, G),)
    upper = L.mT
    inner = solve(upper, product(upper, G, "upper", "lower", "symmetric", 0.5), upper=True)
    return (solve(upper, inner.mT, upper=True).mT,)


FORMULAS = Formulas(lambda _, L, *__: (L,), tangent, gradients)

CHOLESKY, WAITING_CHOLESKY = (
    Operator(
        f"{name}(Tensor A, str precision, bool check_errors, bool mirrored=False) "
        "-> (Tensor, Tensor)",
        run_kernels,
        lambda A, *_: (A.new_empty(A.shape), empty_info(A)),
        FORMULAS,
        waits,
    )
    for name, waits in (("cholesky_ex", False), ("cholesky_waiting", True))
)

CHOLESKY_JITTERED = Operator(
    "cholesky_jittered(Tensor A, float[] jitter, bool mirrored, bool relative) "
    "-> (Tensor, Tensor, Tensor)",
    run_jittered,
    lambda A, *_: (A.new_empty(A.shape), empty_info(A), A.new_empty(A.shape[:-2])),
    FORMULAS,
)


def factor_lower(
    A: Tensor, precision: str, check_errors: bool, mirrored: bool, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The factor and `info`. The factor is `out` if the kernels could write there."""
    if out is not None and are_plain((A, out)) and can_write(out, A):
        torch.autograd.graph.increment_version(out)
        return once_loaded(run_kernels, A, precision, check_errors, mirrored, out)
    operator = WAITING_CHOLESKY if check_errors else CHOLESKY
    return cast("tuple[Tensor, Tensor]", operator(A, precision, check_errors, mirrored))
