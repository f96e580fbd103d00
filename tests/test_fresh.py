"""Tiles of the history that the next tasks read as they are written; see tiled/fresh.cuh."""

import dataclasses

import pytest
import torch

from potrf.factor.attempts import AttemptPolicy
from potrf.factor.tiled import TileConfig
from potrf.runtime.emulated import EmulatorError
from tests.backends import Emulator, assert_passes
from tests.test_hand_overs import GUARDED, bits, doubted_at

pytestmark = pytest.mark.slow

ROOMY = dataclasses.replace(Emulator().gpu.card, multiprocessors=32)  # for every column to be fresh


def factor_from(backend, data, first_fresh):
    plan = backend.plan(*data.shape[:2], GUARDED, TileConfig())
    plan.steps()[0].params.schedule.first_fresh = first_fresh
    factor = torch.full_like(data, torch.nan)
    plan.enqueue_in(plan.new_buffer().fill_(0x7B), data.data_ptr(), factor.data_ptr())
    return factor


@pytest.mark.parametrize("n", [390, 640, 647])
def test_fresh_tiles_give_the_same_bits_as_others(backend, n):
    data = backend.input(2, n)
    stale = factor_from(backend, data, n)
    assert_passes(data, stale)
    for first_fresh in 0, 1, 2:
        assert torch.equal(factor_from(backend, data, first_fresh), stale)


@pytest.mark.parametrize("has_wgmma", [False, True])
def test_in_any_order_of_blocks(has_wgmma):
    data = Emulator().input(1, 650)
    alone = bits(Emulator(has_wgmma=has_wgmma, resident_blocks=1), data, TileConfig())
    for seed in range(4):
        emulator = Emulator(
            card=ROOMY, has_wgmma=has_wgmma, seed=seed, resident_blocks=5 + 4 * seed
        )
        assert torch.equal(bits(emulator, data, TileConfig()), alone)


def test_a_tile_that_is_not_blanked_is_read_too_soon():
    data, fault = Emulator().input(1, 650), "st_relaxed_if in blank_tile"
    right = bits(Emulator(), data, TileConfig())
    alone = Emulator(card=ROOMY, fault=fault, resident_blocks=1)
    assert torch.equal(bits(alone, data, TileConfig()), right)
    emulators = (Emulator(card=ROOMY, fault=fault, seed=i, resident_blocks=16) for i in range(4))
    assert not all(torch.equal(bits(each, data, TileConfig()), right) for each in emulators)


def test_a_tile_that_never_says_it_is_coming_is_a_deadlock():
    emulator = Emulator(card=ROOMY, fault="red_relaxed_max_if in solve_strip")
    with pytest.raises(EmulatorError, match="deadlock"):
        emulator.factor(emulator.input(1, 390), GUARDED, TileConfig())


@pytest.mark.parametrize("row", [5, 200, 300, 400])
def test_blanks_that_a_doubt_leaves_behind_do_not_reach_the_next_attempt(row):
    data = doubted_at(row)
    right = bits(Emulator(), data, TileConfig(), AttemptPolicy("highest"))
    for seed in range(2):
        emulator = Emulator(card=ROOMY, seed=seed, resident_blocks=7 + 9 * seed)
        assert torch.equal(bits(emulator, data, TileConfig(), GUARDED), right)
