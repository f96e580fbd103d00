"""The library's plans that solve, invert or judge."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from potrf.factor.control import reset_block
from potrf.ops.arguments import ArgumentError, check_square
from potrf.ops.factor_plans import factor_plan, factoring_for, lean_plan, plain_plan
from potrf.ops.shapes import spd_solution_shape, update_shape
from potrf.runtime.allocator import allocator, dense_strides
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel
from potrf.solve.asymmetry import AsymmetryPlan
from potrf.solve.gemm import gemm_block
from potrf.solve.operands import Form, Sizes
from potrf.solve.pivots import PivotsPlan
from potrf.solve.plan import SolvePlan
from potrf.solve.posv import PosvPlan, is_fused
from potrf.solve.sizes import MAX_STEPS
from potrf.solve.solve_kernels import solve_blocks
from potrf.solve.triangular import potri_plan, potrs_plan
from potrf.solve.update import UpdatePlan


def solve_plan(
    gpu: Device,
    dtype: torch.dtype,
    make: Callable[..., SolvePlan],
    shape_of: Callable[..., Sizes],
    first: Form,
    second: Form,
    *options: object,
) -> SolvePlan:
    """`shape_of` raises if the operands do not suit each other."""
    if len(first[0]) < 2 or len(second[0]) < 2:
        raise ArgumentError("the kernels take matrices, which have at least 2 dimensions")
    return make(gpu, dtype, first, second, shape_of(first[0], second[0], *options), *options)


class Kernels(NamedTuple):
    """A plan that only has kernels loaded."""

    kernels: list[Kernel]


def kernels_of_derivatives(
    _: object, dtype: torch.dtype, steps: int, *product_steps: int
) -> Kernels:
    """For solves of an order that takes so many steps, and products with those or the others."""
    blocks = [reset_block(), *solve_blocks(dtype, steps)]
    for side in {steps, *product_steps}:
        blocks += [gemm_block(dtype, each) for each in {side, min(side, MAX_STEPS[dtype])}]
    return Kernels([kernel for kernel, *_ in blocks])


def update_plan(
    gpu: Device, dtype: torch.dtype, factor: Form, v: Form, downdates: bool
) -> UpdatePlan:
    return UpdatePlan(gpu, dtype, factor, v, update_shape(factor[0], v[0]), downdates)


def asymmetry_plan(gpu: Device, dtype: torch.dtype, shape: Sizes, strides: Sizes) -> AsymmetryPlan:
    check_square(shape)
    return AsymmetryPlan(gpu, dtype, (shape, strides))


# ---- Those that factor first, for a dense A in this layout


class FactoredSolve:
    """A X = B in several launches, with the results of a PosvPlan."""

    def __init__(
        self, gpu: Device, dtype: torch.dtype, a: Sizes, layout: int, b: Form, shape: Sizes
    ) -> None:
        self.factoring = factoring_for(gpu, dtype, a, layout, lean_plan)
        self.solving = potrs_plan(
            gpu, dtype, (a, self.factoring.factor_form(a[-1])[1]), b, shape, upper=False
        )
        self.kernels = self.factoring.kernels + self.solving.kernels

    def run(self, A: Tensor, B: Tensor, queue: int) -> tuple[Tensor, Tensor]:
        L, info = self.factoring.run(A, queue)
        return self.solving.run(L, B, queue), info


def spd_solve_plan(
    gpu: Device, dtype: torch.dtype, a: Sizes, layout: int, b: Form
) -> PosvPlan | FactoredSolve:
    shape = spd_solution_shape(a, b[0])
    if is_fused(a, shape):
        return PosvPlan(gpu, dtype, b, shape, layout)
    return FactoredSolve(gpu, dtype, a, layout, b, shape)


def correcting_plan(
    gpu: Device, dtype: torch.dtype, a: Sizes, layout: int, b: Form, limit: float | None
) -> PosvPlan:
    return PosvPlan(gpu, dtype, b, spd_solution_shape(a, b[0]), layout, limit)


class KeptFactorSolve:
    """The same, for a caller that keeps the factor."""

    def __init__(self, gpu: Device, dtype: torch.dtype, a: Sizes, layout: int, b: Form) -> None:
        shape = spd_solution_shape(a, b[0])
        self.factoring = factoring_for(gpu, dtype, a, layout)
        self.solving = potrs_plan(gpu, dtype, (a, dense_strides(a)), b, shape, upper=False)
        self.kernels = self.factoring.kernels + self.solving.kernels

    def run(self, A: Tensor, B: Tensor, queue: int) -> tuple[Tensor, Tensor, Tensor]:
        """X, `info` and the factor."""
        L, info = self.factoring.run(A, queue)
        return self.solving.run(L, B, queue), info, L


class Inverse:
    """From a factor of this form."""

    def __init__(self, gpu: Device, dtype: torch.dtype, factor: Form, upper: bool) -> None:
        shape = factor[0]
        check_square(shape)
        self.new_room = allocator(gpu.memory, shape, dtype)
        self.inverting = potri_plan(gpu, dtype, factor, (shape, dense_strides(shape)), shape, upper)
        self.kernels = self.inverting.kernels

    def run(self, factor: Tensor, queue: int) -> Tensor:
        return self.inverting.run(factor, self.new_room(), queue)


class SpdInverse:
    def __init__(self, gpu: Device, dtype: torch.dtype, a: Sizes, layout: int) -> None:
        self.factoring = factoring_for(gpu, dtype, a, layout)
        self.inverse = Inverse(gpu, dtype, (a, dense_strides(a)), upper=False)
        self.kernels = self.factoring.kernels + self.inverse.kernels

    def run(self, A: Tensor, queue: int) -> tuple[Tensor, Tensor]:
        """The inverse and `info`."""
        L, info = self.factoring.run(A, queue)
        return self.inverse.run(L, queue), info


class SpdLogdet:
    make = staticmethod(factor_plan)

    def __init__(self, gpu: Device, dtype: torch.dtype, a: Sizes, layout: int) -> None:
        self.factoring = factoring_for(gpu, dtype, a, layout, self.make)
        self.pivots = PivotsPlan(gpu, dtype, a)
        self.kernels = self.factoring.kernels + self.pivots.kernels

    def run(self, A: Tensor, queue: int, verdict: int = 0) -> tuple[Tensor, Tensor]:
        """The log-determinant and the factor. `verdict` is as for a PivotsPlan."""
        L, info = self.factoring.run(A, queue)
        return self.pivots.run(A, L, info, queue, verdict), L


class PlainLogdet(SpdLogdet):
    """The tensor cores truncate, and so leave all pivots errors of one sign. Their sum can be ten
    times that of LU's errors, which cancel. Plain FP32's cancel too."""

    make = staticmethod(plain_plan)
