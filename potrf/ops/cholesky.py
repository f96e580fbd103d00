"""The torch operators that factor: their shapes, derivatives and batching rule."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from potrf.factor.attempts import Precision
from potrf.ops.derivatives import Changes, Formulas, Tensors, register_derivatives
from potrf.ops.dispatch import is_unobserved, raise_as_torch_does, untraced
from potrf.ops.enqueue import can_write, enqueue

LIBRARY = torch.library.Library("potrf", "FRAGMENT")


def run_kernels(
    A: Tensor, precision: str, check_errors: bool, mirrored: bool = False, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The lower factor, read from A's lower triangle or, if `mirrored`, from its upper one."""
    if check_errors and A.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "potrf: checking for errors waits for the GPU, which a graph capture forbids: "
            "call cholesky_ex, and read its info after the replay"
        )
    L, info = enqueue(A.mT if mirrored else A, cast(Precision, precision), out)
    if check_errors:
        raise_as_torch_does(info, "potrf.linalg.cholesky")
    return L, info


def result_shapes(A: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return A.new_empty(A.shape), A.new_empty(A.shape[:-2], dtype=torch.int32)


def batch_rule(
    operator: Callable[..., Tensors], _: object, dims: tuple[int, ...], A: Tensor, *rest: object
) -> tuple[Tensors, tuple[int, int]]:
    return operator(A.movedim(dims[0], 0), *rest), (0, 0)


# ---- With dA = dL L^T + L dL^T, and so dL = L lower_half(L^-1 dA L^-T)


def lower_half(M: Tensor) -> Tensor:
    """The lower triangular X for which X + X^T agrees with M's lower triangle."""
    return 0.5 * (M.tril() + M.tril(-1))


def tangent_of_factor(kept: Tensors, tangents: Tensors) -> Changes:
    (L,) = kept
    inner = torch.linalg.solve_triangular(L, tangents[0], upper=False)
    inner = torch.linalg.solve_triangular(L.mT, inner, upper=True, left=False)
    with torch.autocast(L.device.type, enabled=False):
        return L @ lower_half(inner), None


def gradient_of_input(kept: Tensors, gradients: Tensors) -> Changes:
    (L,) = kept
    with torch.autocast(L.device.type, enabled=False):
        half = lower_half(L.mT @ gradients[0])
    inner = torch.linalg.solve_triangular(L.mT, 0.5 * (half + half.mT), upper=True)
    return (torch.linalg.solve_triangular(L, inner, upper=False, left=False),)


FORMULAS = Formulas(lambda _, results: results[:1], tangent_of_factor, gradient_of_input)


def define(name: str, *tags: torch.Tag) -> Any:
    arguments = "Tensor A, str precision, bool check_errors, bool mirrored=False"
    LIBRARY.define(f"{name}({arguments}) -> (Tensor, Tensor)", tags=tags)
    operator = getattr(torch.ops.potrf, name).default
    LIBRARY.impl(name, untraced(run_kernels), "CUDA")
    torch.library.register_fake(operator, result_shapes, lib=LIBRARY)
    torch.library.register_vmap(operator, functools.partial(batch_rule, operator), lib=LIBRARY)
    register_derivatives(LIBRARY, operator, FORMULAS)
    return operator


OPERATOR = define("cholesky_ex")
# The same, for calls that check errors: they wait, so torch.compile must keep them out of graphs.
WAITING_OPERATOR = define("cholesky_waiting", torch.Tag.cudagraph_unsafe)


def factor_lower(
    A: Tensor, precision: str, check_errors: bool, mirrored: bool, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The factor and `info`. The factor is `out` if the kernels could write there."""
    if not is_unobserved(A):
        operator = WAITING_OPERATOR if check_errors else OPERATOR
        return cast(tuple[Tensor, Tensor], operator(A, precision, check_errors, mirrored))
    # The dispatcher costs more than a small factorization.
    if out is None or not (is_unobserved(out) and can_write(out, A)):
        return run_kernels(A, precision, check_errors, mirrored)
    torch.autograd.graph.increment_version(out)
    return run_kernels(A, precision, check_errors, mirrored, out)
