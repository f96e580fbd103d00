"""What other cards run, on this one: their branches of the device code, and their shared memory."""

import dataclasses

import pytest
import torch

import potrf
from potrf.cuda import SOURCES
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.schedule import RESET_KERNEL
from potrf.harness.worker.checks import distance_between
from potrf.ops import plan_cache
from potrf.runtime import driver, nvrtc
from tests.backends import Gpu, assert_passes, forget_plans
from tests.operations import each_operation, random
from tools.operations import TORCH

pytestmark = pytest.mark.gpu

# A compute capability, and a multiprocessor's shared memory in KiB.
CARDS = {"A100": ((8, 0), 164), "RTX3090": ((8, 6), 100), "B200": ((10, 0), 228)}


@pytest.fixture(params=CARDS)
def other(request, monkeypatch):
    """A back end that poses as that card, and on which the library now runs."""
    (major, minor), kibibytes = CARDS[request.param]
    monkeypatch.setenv("POTRF_PORTABLE", "1")
    number = f"{major}{minor}0"
    gpu = driver.Gpu(0, {name: s.replace("__CUDA_ARCH__", number) for name, s in SOURCES.items()})
    if gpu.card.shared_bytes < kibibytes << 10:
        pytest.skip("this card has too little shared memory")
    gpu.card = dataclasses.replace(
        gpu.card, capability=(major, minor), shared_bytes=kibibytes << 10
    )
    monkeypatch.setattr(Gpu, "gpu", gpu)
    monkeypatch.setattr(plan_cache, "gpu_at", lambda _: gpu)
    forget_plans()
    yield Gpu()
    forget_plans()


@pytest.mark.parametrize(("batch", "n"), [(3, 50), (2, 128), (500, 150), (200, 256), (2, 1100)])
def test_highest_is_as_near_as_ever_to_the_true_factor(other, batch, n):
    data = other.input(batch, n)
    truth = torch.linalg.cholesky(data.double())
    assert distance_between(potrf.cholesky(data), truth) < 2e-6


@pytest.mark.parametrize(("batch", "n"), [(2, 1100), (260, 512), (150, 701)])
def test_high_redoes_only_the_matrix_that_needs_it(other, batch, n):
    data = other.input(batch, n)
    data[-1] = other.input(1, n, "lowrank", cond=4)[0]
    factor, attempts = other.factor(data, AttemptPolicy("high", guards_residual=True))
    assert_passes(data, factor)
    assert attempts == [Attempt.HIGH] * (batch - 1) + [Attempt.HIGHEST]


@each_operation
def test_the_solves_are_as_accurate_as_torchs(other, operation):
    a = other.input(2, 400)
    operands = operation.operands(a, random(a, 2, 400, 400))
    assert operation.error(potrf, *operands) <= 4 * operation.error(TORCH, *operands)


@each_operation
def test_so_they_are_in_float64(other, operation):
    """An A100 has another instruction for its products."""
    a = other.input(2, 400).double()
    assert operation.error(potrf, *operation.operands(a, random(a, 2, 400, 400))) < 1e-13


def test_a_card_newer_than_the_compiler_runs_ptx(monkeypatch):
    gpu = driver.Gpu(0)
    major, minor = gpu.card.capability
    gpu.target = (
        f"sm_9{major}{minor}"  # named for the real card, as builds are kept by their target
    )
    monkeypatch.setattr(nvrtc.Nvrtc, "architectures", lambda _: [10 * major + minor])
    monkeypatch.setattr(Gpu, "gpu", gpu)
    data = Gpu().input(2, 700)
    assert_passes(data, Gpu().factor(data, AttemptPolicy("highest"))[0])
    assert b".target" in nvrtc.build_cubin(RESET_KERNEL, gpu.target, SOURCES).image
