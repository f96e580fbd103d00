"""One way to call the kernels, in the emulator or on a GPU."""

import contextlib
import functools
from pathlib import Path
from unittest import mock

import torch

import reference
from potrf.factor.attempts import Attempt, Layout
from potrf.factor.emulated import emulated_plan
from potrf.factor.float64 import LARGE_SIDE, Float64Config
from potrf.factor.gemms import choose_gemm
from potrf.factor.plan import TiledPlan, make_plan
from potrf.factor.rules import choose_config
from potrf.harness.cases.case import FAMILIES, Case
from potrf.harness.cases.hard_inputs import generate_hard_input
from potrf.harness.worker import emulated
from potrf.leaderboard import entry
from potrf.ops import (
    coverage,
    enqueue,
    factor_plans,
    general,
    patch,
    plan_cache,
    replacement,
    verdicts,
)
from potrf.ops.operator import OPERATORS
from potrf.runtime.driver import gpu_at
from potrf.runtime.emulated import EmulatedGpu
from potrf.runtime.launcher import launcher_for
from potrf.solve import gemm, triangular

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
        plan.enqueue_in(buffer, data.data_ptr(), target.data_ptr())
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


def forget_plans():
    plan_cache.plan_for.cache_clear()
    launcher_for.cache_clear()


@contextlib.contextmanager
def large_float64_tiles():
    """The library takes them however little work there is."""
    rules = dict.fromkeys(("has_large_tiles", "has_large_rhs_blocks"), lambda *_: True)
    forget_plans()
    with (
        mock.patch.object(factor_plans, "float64_rule", lambda *_: Float64Config(LARGE_SIDE)),
        mock.patch.object(gemm, "has_large_tiles", lambda *_: True),
        mock.patch.multiple(triangular, **rules),
    ):
        yield
    forget_plans()


@contextlib.contextmanager
def library_on(backend):
    """With an emulator, the library and its patch take CPU tensors as they would CUDA ones."""
    if backend.device.type != "cpu":
        yield
        return

    installed, install_anew = {}, patch.installed.__wrapped__

    def install(one):
        installed[one] = installed.get(one) or install_anew(one)

    with (
        torch.library._scoped_library("potrf", "IMPL") as library,
        mock.patch.object(enqueue, "current_queue", lambda _: 0),
        mock.patch.object(general, "current_queue", lambda _: 0),
        mock.patch.multiple(verdicts, current_queue=lambda _: 0, wait_for_queue=lambda _: None),
        mock.patch.object(plan_cache, "gpu_at", lambda _: backend.gpu),
        mock.patch.object(factor_plans, "saved_overrides", lambda _: None),
        mock.patch.object(replacement, "DEVICE_KEY", "CPU"),
        mock.patch.multiple(
            coverage,
            is_on_nvidia=lambda _: True,
            check_card=lambda _: None,
            cards_left_to_torch=set(),
            has_fast_tf32=lambda _: True,
            has_fast_fp64=lambda _: True,
        ),
        mock.patch.object(patch, "installed", install),
    ):
        for operator in OPERATORS:
            kernel = functools.partial(plan_cache.once_loaded, operator.kernel)
            library.impl(operator.overload, kernel, "CPU")
        try:
            yield
        finally:
            for one, its_library in installed.items():
                its_library._destroy()
                getattr(torch.ops.aten, one.name).default._dispatch_cache.clear()
            torch.ops.aten.linalg_cholesky.default._dispatch_cache.clear()
            forget_plans()


def assert_passes(data, factor):
    passed, message = reference.check_implementation(data, factor)
    assert passed, message
    assert not factor.triu(1).any()


def error_of(factor, data):
    """The worst relative distance from the float64 factor."""
    truth, norm = torch.linalg.cholesky(data.double()), torch.linalg.matrix_norm
    return float((norm(factor - truth) / norm(truth)).max())
