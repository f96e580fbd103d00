"""One way to call the kernels, on a CPU or a GPU."""

from pathlib import Path

import torch

import reference
from potrf import emulator
from potrf.cuda import CUDA_SOURCE
from potrf.factor.plan import Plan
from potrf.harness.cases.case import FAMILIES, Case
from potrf.harness.cases.hard_inputs import generate_hard_input
from potrf.leaderboard import entry
from potrf.runtime.binding import Attempt, gpu_kernels

ROOT = Path(__file__).resolve().parent.parent


class Backend:
    def input(self, batch, n, family="dense", cond=2, seed=1):
        if family in FAMILIES:
            return reference.generate_input(batch, n, cond, seed, family).to(self.device)
        return generate_hard_input(Case(batch, n, cond, seed, family), self.device)

    def factor(self, data, ladder=None, config=None, target=None):
        """The factor, in a buffer that starts as NaN, and the highest attempt that each matrix ran on.

        The attempts are None unless the tile kernel ran.
        """
        batch, n, _ = data.shape
        plan = self.plan(batch, n, ladder or entry.entry_ladder(n), config)
        target = torch.full_like(data, torch.nan) if target is None else target
        plan.enqueue(data, target)
        if plan.workspace is None:
            return target, None
        climbs = sum((plan.workspace.faults(attempt) != 0).int() for attempt in Attempt)
        return target, [Attempt(plan.steps[0].base_attempt + count) for count in climbs.tolist()]


class Host(Backend):
    device = torch.device("cpu")
    plan = staticmethod(emulator.host_plan)
    custom_kernel = staticmethod(emulator.custom_kernel)


class Gpu(Backend):
    device = torch.device("cuda")
    custom_kernel = staticmethod(entry.custom_kernel)

    def plan(self, batch, n, ladder, config=None):
        return Plan(gpu_kernels(CUDA_SOURCE, 0), batch, n, ladder, config)


def assert_passes(data, factor):
    passed, message = reference.check_implementation(data, factor)
    assert passed, message
    assert not factor.triu(1).any()


def error_of(factor, data):
    """The worst relative distance from the float64 factor."""
    truth, norm = torch.linalg.cholesky(data.double()), torch.linalg.matrix_norm
    return float((norm(factor - truth) / norm(truth)).max())
