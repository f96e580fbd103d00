"""The library's plans that factor."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, float64, int32

from potrf.factor.attempts import MAX_SHORT_SUM, AttemptPolicy, Layout, Precision
from potrf.factor.config import Config
from potrf.factor.float64 import SIDE, Float64Plan, float64_rule, small_float64_plan
from potrf.factor.gemms import choose_gemm
from potrf.factor.jitter import Retries, with_retries
from potrf.factor.plan import Plan, TiledPlan, make_plan
from potrf.factor.rules import choose_config, planned_order
from potrf.factor.sizes import REG_TILE, TILE, ceil_div
from potrf.factor.small import MAX_SMALL_ORDER
from potrf.factor.tiled import TileConfig
from potrf.factor.tuning import saved_overrides
from potrf.ops.plan_cache import shared_plan
from potrf.runtime.allocator import dense_strides, empty_on
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel
from potrf.solve.info import INFO_KERNEL
from potrf.solve.operands import Sizes

INPUT_BY_COLUMNS, OUTPUT_BY_COLUMNS = Layout.INPUT_BY_COLUMNS.value, Layout.OUTPUT_BY_COLUMNS.value


def factor_plan(gpu: Device, batch: int, n: int, precision: Precision, layout: int) -> Plan:
    config = choose_config(gpu.card, batch, n, precision, saved_overrides(gpu.card))
    if isinstance(config, TileConfig) and n > MAX_SHORT_SUM:  # its plan serves whole tiles
        whole = ceil_div(n, TILE) * TILE
        return cast(Plan, shared_plan(plan_by, gpu, config, batch, whole, precision, layout))
    return plan_by(gpu, config, batch, n, precision, layout)


def plan_by(
    gpu: Device, config: Config, batch: int, n: int, precision: Precision, layout: int
) -> Plan:
    gemm = choose_gemm(gpu.card, precision)
    return make_plan(gpu, batch, n, AttemptPolicy(precision), config, gemm, Layout(layout))


def plain_plan(gpu: Device, batch: int, n: int, precision: Precision, layout: int) -> Plan:
    """In plain FP32 alone. The factors' upper triangles may be junk."""
    if n <= MAX_SMALL_ORDER:
        return factor_plan(gpu, batch, n, precision, layout)
    policy, config = AttemptPolicy(precision, is_plain=True), TileConfig()
    return TiledPlan(gpu, batch, n, policy, config, None, Layout(layout))


def lean_plan(gpu: Device, batch: int, n: int, precision: Precision, layout: int) -> Plan:
    """If it is the tile kernel's, the factor's other triangle holds its packed L."""
    plan = factor_plan(gpu, batch, n, precision, layout)
    if not isinstance(plan, TiledPlan):
        return plan
    operands = plan.operands | Layout.OUTPUT_BY_COLUMNS | Layout.OUTPUT_HOLDS_PACKED_L
    return TiledPlan(
        gpu, batch, plan.n, plan.policy, TileConfig(plan.config.group_rows), None, operands
    )


def float64_plan(gpu: Device, batch: int, n: int, layout: int) -> Plan | Float64Plan:
    if n <= MAX_SMALL_ORDER:
        return small_float64_plan(gpu, batch, n, layout)
    return Float64Plan(gpu, batch, n, layout, float64_rule(gpu.card, batch, n))


def shared_order(dtype: torch.dtype, n: int) -> int:
    """The order whose Factoring serves n."""
    return -(-n // SIDE) * SIDE if dtype is float64 and n > MAX_SMALL_ORDER else planned_order(n)


class Factoring:
    """For a batch of dense matrices of any order whose `shared_order` is this one.

    In float32 its launches come from `make(gpu, count, order, precision, layout)`.
    """

    def __init__(
        self,
        gpu: Device,
        dtype: torch.dtype,
        batch: Sizes,
        order: int,
        precision: str,
        layout: int,
        make: Callable[..., Plan] = factor_plan,
    ) -> None:
        self.dtype, self.empty, count = dtype, empty_on(gpu.memory), math.prod(batch)
        self.info_form = tuple(batch), dense_strides(batch), int32
        self.plan: Plan | Float64Plan | None = None
        self.kernels: list[Kernel] = []
        if count and order:
            if dtype is float64:
                self.plan = float64_plan(gpu, count, order, layout)
            else:
                self.plan = make(gpu, count, order, precision, layout)
            self.kernels = [*self.plan.kernels, *[INFO_KERNEL] * (count > 1)]
        stored = self.plan.operands if isinstance(self.plan, TiledPlan) else layout
        self.by_columns = stored & OUTPUT_BY_COLUMNS > 0
        self.grain = REG_TILE if stored & Layout.OUTPUT_HOLDS_PACKED_L else 1
        self.latest = 0, self.factor_form(0)

    def factor_form(self, n: int) -> tuple[Sizes, Sizes, torch.dtype]:
        """Factors that hold packed L may have longer columns than A's."""
        side = -(-n // self.grain) * self.grain
        shape = *self.info_form[0], side, side
        return shape, dense_strides(shape, self.by_columns), self.dtype

    def run(self, A: Tensor, queue: int, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The factor and `info`."""
        n, (latest, form) = A.shape[-1], self.latest
        if n != latest:
            _, form = self.latest = n, self.factor_form(n)
        L, info = self.empty(*form) if out is None else out, self.empty(*self.info_form)
        if self.plan is None:
            return L, info.zero_()
        self.plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), queue, n)
        return L, info


def factoring_for(
    gpu: Device,
    dtype: torch.dtype,
    shape: Sizes,
    layout: int,
    make: Callable[..., Plan] = factor_plan,
) -> Factoring:
    """At `highest`, as a part of another plan."""
    problem = dtype, shape[:-2], shared_order(dtype, shape[-1]), "highest", layout, make
    return cast(Factoring, shared_plan(Factoring, gpu, *problem))


def jitter_plan(gpu: Device, dtype: torch.dtype, batch: int, n: int, layout: int) -> Retries:
    if dtype is float64:
        return with_retries(float64_plan(gpu, batch, n, layout))
    config = choose_config(gpu.card, batch, n, "highest", saved_overrides(gpu.card))
    return with_retries(plan_by(gpu, config, batch, n, "highest", layout))
