"""Hopper's own path, in the emulator. The other tests take that of the other cards there."""

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.tiled import ResidentConfig, TileConfig, WideConfig
from potrf.runtime.emulated import EmulatorError
from tests.backends import Emulator, error_of, library_on
from tests.operations import each_operation, random
from tools.operations import TORCH

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("precision", "limit"), [("high", 1e-3), ("highest", 1e-6)])
def test_the_tile_kernel_factors(precision, limit):
    hopper = Emulator(has_wgmma=True)
    data = hopper.input(1, 390)
    factor, attempts = hopper.factor(data, AttemptPolicy(precision), TileConfig())
    assert error_of(factor, data) < limit and attempts == [AttemptPolicy(precision).base]


@pytest.mark.parametrize("n", [260, 512])
def test_the_resident_kernel_factors(n):
    hopper = Emulator(has_wgmma=True)
    data = hopper.input(2, n)
    factor, attempts = hopper.factor(data, AttemptPolicy("high"), ResidentConfig())
    assert error_of(factor, data) < 1e-3 and attempts == [Attempt.HIGH] * 2


@each_operation
def test_the_solves_are_as_accurate_as_torchs(operation):
    hopper = Emulator(has_wgmma=True)
    a = hopper.input(1, 270)
    operands = operation.operands(a, random(a, 1, 270, 270))
    with library_on(hopper):
        assert operation.error(potrf, *operands) <= 4 * operation.error(TORCH, *operands)


@pytest.mark.parametrize("config", [TileConfig(), WideConfig()])
def test_a_product_is_awaited_before_its_stage_is_released(config):
    data, policy = Emulator().input(1, 900), AttemptPolicy("high")
    for fault, attempt in (
        ("", Attempt.HIGH),
        ("wgmma_wait_for_earlier in start_products", Attempt.HIGHEST),
    ):
        hopper = Emulator(has_wgmma=True, fault=fault, resident_blocks=1)
        assert hopper.factor(data, policy, config)[1] == [attempt]


def test_a_producer_that_does_not_wait_for_an_empty_stage_fails():
    lower = torch.linalg.cholesky(Emulator().input(1, 270))
    hopper = Emulator(has_wgmma=True, fault="mbarrier_wait in acquire")
    with library_on(hopper), pytest.raises(EmulatorError, match="deadlock"):
        potrf.cholesky_inverse(lower)
