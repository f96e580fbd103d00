"""The torch operator `potrf::cholesky_ex`: its shapes, derivatives and batching rule."""

from typing import Any, cast

import torch
from torch import Tensor

from potrf.factor.attempts import Precision
from potrf.ops.dispatch import is_transformed, is_unobserved
from potrf.ops.enqueue import enqueue

NAME = "potrf::cholesky_ex"
torch.library.define(NAME, "(Tensor A, str precision, bool check_errors) -> (Tensor, Tensor)")
OPERATOR = torch.ops.potrf.cholesky_ex.default


def raise_on_breakdown(info: Tensor) -> None:
    if not info.any():
        return
    element = int(info.flatten().nonzero()[0])
    where = f"(Batch element {element}): " if info.dim() else ""
    raise torch.linalg.LinAlgError(  # type: ignore[attr-defined]
        f"potrf.cholesky: {where}the input is not positive-definite: the factorization stopped at "
        f"the leading minor of order {int(info.flatten()[element])}"
    )


def run_kernels(A: Tensor, precision: str, check_errors: bool) -> tuple[Tensor, Tensor]:
    L, info = enqueue(A, cast(Precision, precision))
    if check_errors:
        raise_on_breakdown(info)
    return L, info


def result_shapes(A: Tensor, precision: str, check_errors: bool) -> tuple[Tensor, Tensor]:
    return A.new_empty(A.shape), A.new_empty(A.shape[:-2], dtype=torch.int32)


def batch_rule(
    _: object, dims: tuple[int, ...], A: Tensor, precision: str, check_errors: bool
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    return OPERATOR(A.movedim(dims[0], 0), precision, check_errors), (0, 0)


def lower_half(M: Tensor) -> Tensor:
    """The lower triangular X for which X + X^T agrees with M's lower triangle."""
    return 0.5 * (M.tril() + M.tril(-1))


class Derivatives(torch.autograd.Function):
    """With dA = dL L^T + L dL^T, and so dL = L lower_half(L^-1 dA L^-T)."""

    generate_vmap_rule = True

    @staticmethod
    def forward(A: Tensor, precision: str, check_errors: bool) -> tuple[Tensor, Tensor]:
        return cast(tuple[Tensor, Tensor], OPERATOR(A, precision, check_errors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[object, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[0])
        ctx.save_for_forward(output[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor | None) -> tuple[Tensor, None, None]:
        (L,) = ctx.saved_tensors
        with torch.autocast(L.device.type, enabled=False):
            half = lower_half(L.mT @ grad)
        inner = torch.linalg.solve_triangular(L.mT, 0.5 * (half + half.mT), upper=True)
        return torch.linalg.solve_triangular(L, inner, upper=False, left=False), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> tuple[Tensor, None]:
        (L,) = ctx.saved_tensors
        inner = torch.linalg.solve_triangular(L, tangent, upper=False)
        inner = torch.linalg.solve_triangular(L.mT, inner, upper=True, left=False)
        with torch.autocast(L.device.type, enabled=False):
            return L @ lower_half(inner), None


torch.library.impl(NAME, "cuda", run_kernels)
torch.library.register_fake(NAME, result_shapes)
torch.library.register_vmap(NAME, batch_rule)
torch.library.register_autograd(NAME, Derivatives.backward, setup_context=Derivatives.setup_context)


def factor_lower(A: Tensor, precision: str, check_errors: bool) -> tuple[Tensor, Tensor]:
    function: Any = OPERATOR
    if not torch.compiler.is_compiling():
        if is_transformed():
            function = Derivatives.apply  # a registered derivative serves backward passes alone
        elif is_unobserved(A):
            function = run_kernels  # the dispatcher costs more than a small factorization
    return cast(tuple[Tensor, Tensor], function(A, precision, check_errors))
