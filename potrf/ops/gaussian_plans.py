"""The library's plans for a Gaussian's log-density, for a dense A in this layout and points X."""

import torch
from torch import Tensor

from potrf.ops.factor_plans import factoring_for
from potrf.ops.shapes import spd_solution_shape
from potrf.ops.solve_plans import Inverse
from potrf.runtime.allocator import dense_strides
from potrf.runtime.device import Device
from potrf.solve.gaussian import DensityGradientPlan, DensityPlan
from potrf.solve.operands import Form, Sizes
from potrf.solve.triangular import potrs_plan, trsm_plan


class LogDensity:
    def __init__(self, gpu: Device, dtype: torch.dtype, a: Sizes, layout: int, x: Form) -> None:
        shape, factor = spd_solution_shape(a, x[0]), (a, dense_strides(a))
        self.factoring = factoring_for(gpu, dtype, a, layout)
        self.solving = trsm_plan(gpu, dtype, factor, x, shape, upper=False, left=True, unit=False)
        self.density = DensityPlan(gpu, dtype, factor, shape)
        self.kernels = self.factoring.kernels + self.solving.kernels + self.density.kernels

    def run(self, A: Tensor, X: Tensor, queue: int) -> tuple[Tensor, Tensor]:
        """The log-densities and the factor."""
        L, _ = self.factoring.run(A, queue)
        return self.density.run(L, self.solving.run(L, X, queue), queue), L


class LogDensityGradient:
    """From the factor, where each matrix has a few points of its own."""

    def __init__(
        self, gpu: Device, dtype: torch.dtype, a: Sizes, _: int, x: Form, weights: Form
    ) -> None:
        factor = a, dense_strides(a)
        self.inverse = Inverse(gpu, dtype, factor, upper=False)
        self.solving = potrs_plan(gpu, dtype, factor, x, x[0], upper=False)
        self.gradient = DensityGradientPlan(gpu, dtype, weights, x[0])
        self.kernels = self.inverse.kernels + self.solving.kernels + self.gradient.kernels

    def run_gradient(
        self, L: Tensor, X: Tensor, weights: Tensor, queue: int
    ) -> tuple[Tensor, Tensor]:
        """A's and X's."""
        of_a = self.inverse.run(L, queue).mT
        return of_a, self.gradient.run(weights, self.solving.run(L, X, queue), of_a, queue)
