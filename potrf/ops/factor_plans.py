"""The library's plans that factor."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, float32, float64, int32

from potrf.factor.attempts import MAX_SUSPECT_ORDER, AttemptPolicy, Layout, Precision
from potrf.factor.config import Config
from potrf.factor.float64 import Float64Plan, float64_rule, small_float64_plan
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
    if isinstance(config, TileConfig) and n > MAX_SUSPECT_ORDER:  # its plan serves whole tiles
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
        return cast(Plan, shared_plan(small_float64_plan, gpu, batch, planned_order(n), layout))
    return Float64Plan(gpu, batch, n, layout, float64_rule(gpu.card, batch, n))


class Factoring:
    """For dense matrices of shape (*, n, n). Its launches are shared with nearby orders.

    In float32 they come from `make(gpu, batch, n, precision, layout)`.
    """

    def __init__(
        self,
        gpu: Device,
        dtype: torch.dtype,
        shape: Sizes,
        precision: str,
        layout: int,
        make: Callable[..., Plan] = factor_plan,
    ) -> None:
        batch, self.n, self.empty = tuple(shape[:-2]), shape[-1], empty_on(gpu.memory)
        by_columns = layout & OUTPUT_BY_COLUMNS > 0
        self.factor_form = tuple(shape), dense_strides(shape, by_columns), dtype
        self.info_form = batch, dense_strides(batch), int32
        self.plan: Plan | Float64Plan | None = None
        self.kernels: list[Kernel] = []
        if 0 in shape:
            return
        if dtype is float64:
            plan = float64_plan(gpu, math.prod(batch), self.n, layout)
        else:
            plan = shared_plan(
                make, gpu, math.prod(batch), planned_order(self.n), precision, layout
            )
        self.plan, self.kernels = plan, [*plan.kernels, INFO_KERNEL] if batch else plan.kernels

    def run(self, A: Tensor, queue: int, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The factor and `info`."""
        L, info = self.empty(*self.factor_form) if out is None else out, self.empty(*self.info_form)
        if self.plan is None:
            return L, info.zero_()
        self.plan.enqueue(A.data_ptr(), L.data_ptr(), info.data_ptr(), queue, self.n)
        return L, info


def lean_factoring(gpu: Device, dtype: torch.dtype, shape: Sizes, layout: int) -> Factoring:
    """For factors that nobody sees, which may have longer columns than A's."""
    lean = Factoring(gpu, dtype, shape, "highest", layout, lean_plan)
    if isinstance(lean.plan, TiledPlan):
        padded = (*shape[:-2], *[ceil_div(shape[-1], REG_TILE) * REG_TILE] * 2)
        lean.factor_form = padded, dense_strides(padded, by_columns=True), float32
    return lean


def jitter_plan(gpu: Device, dtype: torch.dtype, batch: int, n: int, layout: int) -> Retries:
    if dtype is float64:
        is_small = n <= MAX_SMALL_ORDER
        return with_retries(
            (small_float64_plan if is_small else float64_plan)(gpu, batch, n, layout)
        )
    config = choose_config(gpu.card, batch, n, "highest", saved_overrides(gpu.card))
    return with_retries(plan_by(gpu, config, batch, n, "highest", layout))
