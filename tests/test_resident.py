"""The resident kernel, where a block takes whole matrices at `high`."""

import pytest
import torch

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout
from potrf.factor.rules import config_by_rule
from potrf.factor.tiled import ResidentConfig, TileConfig
from potrf.leaderboard.entry import entry_policy
from potrf.leaderboard.runner import make_runner
from tests.backends import Emulator, assert_passes, error_of
from tests.sanitized import mixed_batch
from tests.test_configs import CARDS, H100
from tests.test_hand_offs import failing_at, tiles_solved_at_high

pytestmark = pytest.mark.slow

RESIDENT = ResidentConfig()
HIGH = AttemptPolicy("high")


@pytest.mark.parametrize("n", [100, 129, 256, 300, 385, 509, 512])
def test_it_is_as_accurate_as_the_tile_kernel(backend, n):
    data = backend.input(2, n) + 0.1 * torch.eye(n, device=backend.device)
    (ours, attempts), (tiled, _) = (backend.factor(data, HIGH, c) for c in (RESIDENT, TileConfig()))
    assert attempts == [Attempt.HIGH] * 2 and not ours.triu(1).any()
    assert error_of(ours, data) < 1.05 * error_of(tiled, data)


def test_a_blocks_matrices_do_not_touch_each_other(backend):
    """Each block takes an easy matrix after one that it gave up, and the other way round."""
    kinds, blocks = mixed_batch(260).to(backend.device), backend.gpu.card.multiprocessors
    order = (torch.arange(2 * blocks + 1) // blocks + torch.arange(2 * blocks + 1) % blocks) % 4
    policy = AttemptPolicy("high", Attempt.ABANDONED)
    alone = backend.factor(kinds, policy, RESIDENT)[0]
    factor, attempts = backend.factor(kinds[order], policy, RESIDENT)
    assert attempts == order.tolist()
    assert torch.equal(factor.view(torch.int32), alone[order].view(torch.int32))
    assert_passes(kinds[:3], alone[:3])


def test_a_guard_failure_on_a_last_tile_does_not_end_the_next_matrix(backend):
    blocks = backend.gpu.card.multiprocessors
    data = backend.input(blocks + 1, 200)
    data[0] = failing_at(190, 200)
    factor, attempts = backend.factor(data, HIGH, RESIDENT)
    assert attempts == [Attempt.HIGHEST] + [Attempt.HIGH] * blocks
    assert error_of(factor, data) < 1e-3


@pytest.mark.parametrize(("row", "tiles"), [(5, 1), (200, 5), (500, 10)])
def test_the_first_guard_failure_ends_the_matrix(row, tiles):
    assert tiles_solved_at_high(Emulator(), failing_at(row, 512), RESIDENT) == tiles


@pytest.mark.parametrize("n", [388, 391])
@pytest.mark.parametrize("layout", [Layout(bits) for bits in range(4)])
def test_layout_alignment_and_the_other_triangle_make_no_difference(backend, n, layout):
    data = backend.input(2, n)
    source, target = torch.full((2, data.numel() + 8), 7.0, device=data.device)
    inside = slice(1, 1 + data.numel())
    lower = data + torch.full_like(data, torch.nan).triu(1)
    source[inside] = (lower.mT if Layout.INPUT_BY_COLUMNS in layout else lower).flatten()
    plan = backend.plan(2, n, HIGH, RESIDENT, layout)
    plan.enqueue(source[inside].data_ptr(), target[inside].data_ptr())
    factor = target[inside].view_as(data)
    factor = factor.mT if Layout.OUTPUT_BY_COLUMNS in layout else factor
    assert torch.equal(factor, backend.factor(data, HIGH, RESIDENT)[0])
    assert target[0] == 7 and (target[inside.stop :] == 7).all()


def test_zero_fills_are_made_by_columns_in_full_rounds_and_in_the_last(backend):
    """Idle blocks make the last round's. Each round has a matrix that is redone."""
    data = backend.input(backend.gpu.card.multiprocessors + 2, 260)
    data[0] = data[-1] = failing_at(140, 260)
    target = torch.full_like(data, torch.nan)
    plan = backend.plan(len(data), 260, HIGH, RESIDENT, Layout.OUTPUT_BY_COLUMNS)
    plan.enqueue(data.data_ptr(), target.data_ptr())
    by_rows, attempts = backend.factor(data, HIGH, RESIDENT)
    assert attempts[0] == attempts[-1] == Attempt.HIGHEST and attempts[-2] == Attempt.HIGH
    assert torch.equal(target.mT, by_rows) and not by_rows.triu(1).any()


def test_a_runner_serves_call_after_call(backend):
    runner = make_runner(backend.plan(1, 512, entry_policy(512), RESIDENT))
    for seed, family in enumerate(("lowrank", "dense", "dense")):
        data = backend.input(1, 512, family, seed=seed)
        target = torch.full_like(data, torch.nan)
        runner.run(data.data_ptr(), target.data_ptr())
        assert torch.equal(target, backend.factor(data, config=RESIDENT)[0])
        assert_passes(data, target)


@pytest.mark.parametrize(
    ("card", "batch", "n", "precision", "is_taken"),
    [
        (H100, 640, 512, "high", True),
        (H100, 130, 400, "high", True),
        (CARDS["B200"], 640, 512, "high", True),
        (H100, 640, 512, "highest", False),
        (H100, 640, 516, "high", False),
        (H100, 640, 511, "high", False),
        (H100, 140, 512, "high", False),
        (CARDS["A100"], 640, 512, "high", False),
    ],
)
def test_the_rule_takes_it_for_aligned_batches_that_keep_the_card_busy(
    card, batch, n, precision, is_taken
):
    assert isinstance(config_by_rule(card, batch, n, precision), ResidentConfig) == is_taken
