"""Plans for the emulator, where exact sums on the CPU stand in for the GPU's GEMMs."""

import dataclasses

import torch

from potrf.factor.attempts import AttemptPolicy, Layout
from potrf.factor.config import Config
from potrf.factor.fp8_gemm import FP8_SCALE
from potrf.factor.gemms import choose_gemm
from potrf.factor.plan import Plan, make_plan
from potrf.factor.rules import choose_config
from potrf.runtime.emulated import EmulatedGpu


def emulated_plan(
    device: EmulatedGpu,
    batch: int,
    n: int,
    policy: AttemptPolicy,
    config: Config | None = None,
    operands: Layout = Layout.BY_ROWS,
) -> Plan:
    real = choose_gemm(device.card, policy.precision)

    def multiply(rows: torch.Tensor, update: torch.Tensor) -> None:
        values = rows.double() / (FP8_SCALE if real.kernel else 1)
        values = values.unflatten(2, (-1, real.parts, 32)).sum(3).flatten(2)
        update.copy_(values @ values[:, : update.shape[2]].mT)

    gemm = dataclasses.replace(real, multiply=multiply, can_run=lambda: True)
    config = config or choose_config(device.card, batch, n, policy.precision)
    return make_plan(device, batch, n, policy, config, gemm, operands)
