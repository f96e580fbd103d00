"""One way to call the kernels, in the emulator or on a GPU."""

from pathlib import Path

import torch

import reference
from potrf.factor.attempts import Attempt, Layout
from potrf.factor.emulated import emulated_plan
from potrf.factor.gemms import choose_gemm
from potrf.factor.plan import TiledPlan, make_plan
from potrf.factor.rules import choose_config
from potrf.harness.cases.case import FAMILIES, Case
from potrf.harness.cases.hard_inputs import generate_hard_input
from potrf.harness.worker import emulated
from potrf.leaderboard import entry
from potrf.runtime.driver import gpu_at
from potrf.runtime.emulated import EmulatedGpu

ROOT = Path(__file__).resolve().parent.parent


class Backend:
    def input(self, batch, n, family="dense", cond=2, seed=1):
        if family in FAMILIES:
            return reference.generate_input(batch, n, cond, seed, family).to(self.device)
        return generate_hard_input(Case(batch, n, cond, seed, family), self.device)

    def factor(self, data, policy=None, config=None, target=None):
        """The factor, in a buffer that starts as NaN, and the last attempt made on each matrix.

        The attempts are None unless the tile kernel ran. Its workspace starts as junk.
        """
        batch, n, _ = data.shape
        plan = self.plan(batch, n, policy or entry.entry_policy(n), config)
        target = torch.full_like(data, torch.nan) if target is None else target
        if not isinstance(plan, TiledPlan):
            plan.enqueue(data.data_ptr(), target.data_ptr())
            return target, None
        buffer = plan.new_buffer().fill_(0x7B)
        plan.enqueue(data.data_ptr(), target.data_ptr(), buffer=buffer)
        retries = sum((plan.layout.faults_in(buffer, each) != 0).int() for each in Attempt)
        return target, [Attempt(plan.policy.base + count) for count in retries.tolist()]


class Emulator(Backend):
    device = torch.device("cpu")
    custom_kernel = staticmethod(emulated.custom_kernel)

    def __init__(self, **settings):
        self.gpu = EmulatedGpu(**settings)

    def plan(self, batch, n, policy, config=None, layout=Layout.BY_ROWS):
        return emulated_plan(self.gpu, batch, n, policy, config, layout)


class Gpu(Backend):
    device = torch.device("cuda")
    custom_kernel = staticmethod(entry.custom_kernel)

    @property
    def gpu(self):
        return gpu_at(0)

    def plan(self, batch, n, policy, config=None, layout=Layout.BY_ROWS):
        card = self.gpu.card
        config = config or choose_config(card, batch, n, policy.precision)
        return make_plan(
            self.gpu, batch, n, policy, config, choose_gemm(card, policy.precision), layout
        )


def assert_passes(data, factor):
    passed, message = reference.check_implementation(data, factor)
    assert passed, message
    assert not factor.triu(1).any()


def error_of(factor, data):
    """The worst relative distance from the float64 factor."""
    truth, norm = torch.linalg.cholesky(data.double()), torch.linalg.matrix_norm
    return float((norm(factor - truth) / norm(truth)).max())
