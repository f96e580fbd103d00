"""Blocks that wait for each other, interleaved by the emulator under many seeds."""

import dataclasses

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.solo import SoloConfig
from potrf.factor.tiled import TileConfig
from potrf.runtime.emulated import EmulatorError
from tests.backends import Emulator, assert_passes, library_on
from tests.operations import random
from tests.sanitized import lone_matrices, mixed_batch
from tests.test_kernels import each_config

pytestmark = pytest.mark.slow

POLICY = AttemptPolicy("high", Attempt.ABANDONED)
GUARDED = AttemptPolicy("high", guards_residual=True)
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
    policy, fault = AttemptPolicy("highest", Attempt.HIGHEST), "ld_acquire in await_flag"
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
    emulator = Emulator(fault="red_release_max_if in raise_flag", seed=7)
    with pytest.raises(EmulatorError, match=r"tile_kernel.*seed 7: deadlock"):
        emulator.factor(emulator.input(1, 260), POLICY, TileConfig(polls_data))


# ---- Mirror tiles that are cleared late


@pytest.mark.parametrize("wide", [False, True])
def test_a_mirror_tile_is_cleared_by_its_task_or_by_an_idle_block(wide):
    card = dataclasses.replace(Emulator().gpu.card, multiprocessors=2)
    emulator, config = Emulator(card=card), TileConfig(wide=wide)
    assert 0 < emulator.plan(1, 650, POLICY, config).steps()[0].params.schedule.late_mirrors < 14
    data = emulator.input(1, 650)
    factor, _ = emulator.factor(data, POLICY, config)
    assert_passes(data, factor)
    assert not factor.triu(1).any()


@pytest.mark.parametrize("hard", [0, 2])
def test_a_redo_clears_the_mirror_tiles_of_the_matrices_that_it_passes_over(hard):
    data = Emulator().input(3, 520)
    data[hard] = Emulator().input(1, 520, "lowrank", 4)
    for seed in range(3):
        factor, attempts = Emulator(seed=seed).factor(data, POLICY, TileConfig())
        assert attempts == [Attempt.HIGHEST if i == hard else Attempt.HIGH for i in range(3)]
        assert_passes(data, factor)


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_late_zeros_never_land_on_a_later_attempts_result(precision):
    data, policy = -torch.eye(260)[None], AttemptPolicy(precision, Attempt.ABANDONED)
    for seed in range(4):
        factor, _ = Emulator(seed=seed, resident_blocks=8).factor(data, policy, TileConfig())
        assert factor.isnan().all()


@pytest.mark.parametrize(("n", "polls_data"), [(640, False), (641, False), (640, True)])
def test_the_last_task_discards_a_short_history_that_nobody_polls(n, polls_data):
    """The emulator fills what is discarded with junk, which a later reader would spread."""
    emulator = Emulator(resident_blocks=12)
    data, plan = emulator.input(1, n), emulator.plan(1, n, GUARDED, TileConfig(polls_data))
    factor, buffer = torch.empty_like(data), plan.new_buffer().zero_()
    plan.enqueue_in(buffer, data.data_ptr(), factor.data_ptr())
    assert_passes(data, factor)
    starts = plan.layout.history, plan.layout.mail
    is_junk = {bool((buffer[start : start + 256] == 0x7B).all()) for start in starts}
    assert is_junk == {n <= 640 and not polls_data}


# ---- An attempt that is called off


def doubted_at(row, n=650):
    """This row is nearly the one above it."""
    mix = torch.eye(n)
    mix[row, row - 1], mix[row, row] = 1, 0.05
    return mix @ Emulator().input(1, n) @ mix.T


def tiles_solved_at_high(emulator, data, config):
    """How many tiles of the factor were stored, with no attempt to follow."""
    factor, _ = emulator.factor(data, AttemptPolicy("high", Attempt.HIGH), config)
    return int(factor[0, ::128, ::128].isfinite().tril().sum())


@each_config
def test_the_first_doubt_ends_the_attempt(config):
    data = doubted_at(5)
    assert tiles_solved_at_high(Emulator(fault="atomicMax in call_off"), data, config) == 21
    assert tiles_solved_at_high(Emulator(resident_blocks=1), data, config) == 1
    # Other blocks may run far ahead while the one that doubts waits for its turn.
    emulators = (Emulator(seed=seed, resident_blocks=16) for seed in range(4))
    assert min(tiles_solved_at_high(each, data, config) for each in emulators) < 21


@each_kind_of_mail
@pytest.mark.parametrize("row", [5, 200, 388])
def test_wherever_tasks_are_called_off_the_next_attempt_gives_the_same_bits(polls_data, row):
    data, config = doubted_at(row, 390), TileConfig(polls_data)
    right = bits(Emulator(), data, config, AttemptPolicy("highest"))
    assert_passes(data, right.view(torch.float32))
    for seed in range(4):
        emulator = Emulator(seed=seed, resident_blocks=3 + 2 * seed)
        assert torch.equal(bits(emulator, data, config, GUARDED), right)


def with_large_entry(row, n=390):
    """Its diagonal task calls the attempt off as soon as it has loaded this row."""
    data = torch.eye(n)[None] + Emulator().input(1, n) / 100
    data[0, row, row - 20] = data[0, row - 20, row] = 0.7
    return data


@each_kind_of_mail
def test_a_large_entry_keeps_every_tile_under_its_own_unstored(polls_data):
    policy = AttemptPolicy("high", Attempt.HIGH, guards_residual=True)
    for seed in range(4):
        emulator = Emulator(seed=seed, resident_blocks=10)
        factor, _ = emulator.factor(with_large_entry(200), policy, TileConfig(polls_data))
        assert not factor[0, 128::128, 128::128].isfinite().tril(-1).any()


@each_kind_of_mail
@pytest.mark.parametrize("row", [150, 200, 300])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_redo_stores_nothing_before_the_attempt_that_it_follows_has_ended(polls_data, row, batch):
    data, config = with_large_entry(row).repeat(batch, 1, 1), TileConfig(polls_data)
    right = bits(Emulator(), data, config, AttemptPolicy("highest"))
    for seed in range(4):
        emulator = Emulator(seed=seed, resident_blocks=4 + 2 * seed)
        assert torch.equal(bits(emulator, data, config, GUARDED), right)


def test_a_block_that_skips_an_attempt_waits_for_no_other_block():
    emulator, data = Emulator(seed=3, resident_blocks=1), lone_matrices()[1]
    factor, attempts = emulator.factor(data, GUARDED, TileConfig())
    assert attempts == [Attempt.HIGHEST]
    assert_passes(data, factor)


def test_mail_that_is_not_cancelled_is_a_deadlock():
    emulator = Emulator(fault="st_relaxed_if in cancel", resident_blocks=8)
    with pytest.raises(EmulatorError, match="deadlock"):
        for emulator.gpu.seed in range(32):
            emulator.factor(doubted_at(5, 390), GUARDED, TileConfig())


# ---- Launches that are wrong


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
    """Both of cholesky_solve's chains, each of six tasks."""
    lower = torch.linalg.cholesky(mixed_batch(650)[0])
    with library_on(Emulator(**settings)):
        return potrf.cholesky_solve(random(lower, 650, columns), lower).view(torch.int32)


@pytest.mark.parametrize("columns", [1, 11, 40])
def test_any_order_of_a_solves_blocks_gives_the_same_bits(columns):
    alone = solved(columns, resident_blocks=1)
    for seed, resident in enumerate((2, 3, 8)):
        assert torch.equal(solved(columns, seed=seed, resident_blocks=resident), alone)


def test_a_missing_wait_in_a_solve_shows():
    fault, right = "ld_acquire in await_progress", solved(40)
    assert torch.equal(solved(40, fault=fault, resident_blocks=1), right)
    assert not all(torch.equal(solved(40, fault=fault, seed=seed), right) for seed in range(3))


def test_a_solves_flag_that_never_rises_is_a_deadlock():
    with pytest.raises(EmulatorError, match=r"trsm_kernel.*deadlock"):
        solved(40, fault="st_release in publish_progress")
