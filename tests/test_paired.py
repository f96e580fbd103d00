"""Paired blocks, two to a multiprocessor. They round just as lone ones do."""

import pytest
import torch

from potrf.factor.attempts import AttemptPolicy, Layout
from potrf.factor.rules import config_by_rule
from potrf.factor.tiled import TileConfig
from tests.backends import Emulator, assert_passes
from tests.test_configs import CARDS, H100
from tests.test_hand_overs import GUARDED, doubted_at

pytestmark = pytest.mark.slow

PAIRED = TileConfig(polls_data=False, paired=True)


@pytest.mark.parametrize("polls_data", [False, True])
@pytest.mark.parametrize("row", [5, 400])
def test_they_give_the_same_bits_as_lone_ones_with_a_redo_or_without(backend, row, polls_data):
    data = torch.cat([doubted_at(row).to(backend.device), backend.input(1, 650)])
    (paired, attempts), (lone, _) = (
        backend.factor(data, GUARDED, TileConfig(polls_data, paired=each)) for each in (True, False)
    )
    assert attempts == [GUARDED.base + 1, GUARDED.base] and torch.equal(paired, lone)


def test_and_by_columns(backend):
    data, layout = backend.input(2, 389), Layout.INPUT_BY_COLUMNS | Layout.OUTPUT_BY_COLUMNS
    source, targets = data.tril().mT.contiguous(), data.new_full((2, *data.shape), torch.nan)
    for config, target in zip((PAIRED, TileConfig(polls_data=False)), targets, strict=True):
        backend.plan(2, 389, GUARDED, config, layout).enqueue(source.data_ptr(), target.data_ptr())
    assert torch.equal(*targets)
    assert_passes(data, targets[0].mT)


def test_a_pair_leaves_l1_as_much_room_as_the_largest_lone_block():
    first = Emulator(card=H100).plan(60, 1024, GUARDED, PAIRED).steps()[0]
    assert first.blocks == 2 * H100.multiprocessors
    assert 2 * (first.shared_bytes + 1024) <= 196 << 10


def test_highest_runs_lone_blocks():
    (only,) = Emulator(card=H100).plan(60, 1024, AttemptPolicy("highest"), PAIRED).steps()
    assert only.blocks == H100.multiprocessors


def test_a_card_needs_room_for_both():
    assert PAIRED.fits(H100, 1024) and not PAIRED.fits(CARDS["A100"], 1024)


@pytest.mark.parametrize(
    ("card", "batch", "n", "precision", "is_taken"),
    [
        (H100, 60, 1024, "high", True),
        (H100, 1000, 513, "high", True),
        (H100, 16, 2048, "high", True),
        (H100, 30, 1024, "high", False),
        (H100, 8, 2048, "high", False),
        (H100, 1, 8192, "high", False),
        (H100, 60, 1024, "highest", False),
        (CARDS["B200"], 60, 1024, "high", False),
    ],
)
def test_the_rule_takes_them_for_long_runs_of_tasks_on_hopper(card, batch, n, precision, is_taken):
    assert config_by_rule(card, batch, n, precision).paired == is_taken
