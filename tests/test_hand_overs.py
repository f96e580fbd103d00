"""Blocks that wait for each other, interleaved by the emulator under many seeds."""

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.solo import SoloConfig
from potrf.factor.tiled import TileConfig
from potrf.runtime.emulated import EmulatorError
from tests.backends import Emulator, assert_passes, library_on
from tests.operations import random
from tests.sanitized import mixed_batch
from tests.test_kernels import each_config

POLICY = AttemptPolicy("high", Attempt.ABANDONED)
each_kind_of_mail = pytest.mark.parametrize("polls_data", [False, True])


def bits(emulator, data, config, policy=POLICY):
    return emulator.factor(data, policy, config)[0].view(torch.int32)


@each_config
def test_any_order_of_blocks_gives_the_same_bits(config):
    data = mixed_batch(390)[:2]
    alone = bits(Emulator(resident_blocks=1), data, config)
    assert_passes(data, alone.view(torch.float32))
    for seed, resident in enumerate((2, 3, 8, 16)):
        assert torch.equal(bits(Emulator(seed=seed, resident_blocks=resident), data, config), alone)


@each_kind_of_mail
def test_a_missing_wait_between_blocks_shows_only_when_they_are_interleaved(polls_data):
    data, config = Emulator().input(1, 390), TileConfig(polls_data)
    policy, fault = AttemptPolicy("highest"), "ld_acquire in await_flag"
    right = bits(Emulator(), data, config, policy)
    assert torch.equal(bits(Emulator(fault=fault, resident_blocks=1), data, config, policy), right)
    for seed in range(3):
        assert not torch.equal(bits(Emulator(fault=fault, seed=seed), data, config, policy), right)


def test_a_seed_repeats_its_order():
    data, config = Emulator().input(1, 390), TileConfig(polls_data=False)
    first, again = (
        bits(
            Emulator(fault="ld_acquire in await_flag", seed=5),
            data,
            config,
            AttemptPolicy("highest"),
        )
        for _ in range(2)
    )
    assert torch.equal(first, again)


@each_kind_of_mail
def test_a_flag_that_never_rises_is_a_deadlock(polls_data):
    emulator = Emulator(fault="st_release in raise_flag", seed=7)
    with pytest.raises(EmulatorError, match=r"tile_kernel.*seed 7: deadlock"):
        emulator.factor(emulator.input(1, 260), POLICY, TileConfig(polls_data))


def test_a_barrier_that_is_never_met_is_a_deadlock():
    emulator = Emulator()
    data, plan = emulator.input(1, 100), emulator.plan(1, 100, POLICY, SoloConfig(4))
    plan.launch.params.warps += 1
    with pytest.raises(EmulatorError, match="deadlock"):
        plan.enqueue(data.data_ptr(), data.data_ptr())


def test_too_little_shared_memory_is_found():
    emulator = Emulator()
    data, plan = emulator.input(1, 128), emulator.plan(1, 128, POLICY, SoloConfig())
    plan.launch.shared_bytes -= 1024
    with pytest.raises(EmulatorError, match="past the end of its shared memory"):
        plan.enqueue(data.data_ptr(), data.data_ptr())


# ---- The solves


def solved(columns, **settings):
    """Both of cholesky_solve's chains, each of three tasks."""
    lower = torch.linalg.cholesky(mixed_batch(270)[0])
    with library_on(Emulator(**settings)):
        return potrf.cholesky_solve(random(lower, 270, columns), lower).view(torch.int32)


@pytest.mark.parametrize("columns", [1, 11, 40])
def test_any_order_of_a_solves_blocks_gives_the_same_bits(columns):
    alone = solved(columns, resident_blocks=1)
    for seed, resident in enumerate((2, 3, 8)):
        assert torch.equal(solved(columns, seed=seed, resident_blocks=resident), alone)


def test_a_missing_wait_in_a_solve_shows():
    fault, right = "ld_acquire in subtract_chain", solved(40)
    assert torch.equal(solved(40, fault=fault, resident_blocks=1), right)
    assert not all(torch.equal(solved(40, fault=fault, seed=seed), right) for seed in range(3))


def test_a_solves_flag_that_never_rises_is_a_deadlock():
    with pytest.raises(EmulatorError, match=r"trsm_kernel.*deadlock"):
        solved(40, fault="st_release in trsm_kernel")
