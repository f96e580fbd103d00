"""Wide tasks, each of which makes two tiles. They round just as narrow ones do."""

import pytest
import torch

from potrf.factor.attempts import AttemptPolicy, Layout
from potrf.factor.rules import config_by_rule
from potrf.factor.tiled import GuardFailure, TileConfig, WideConfig, wide_columns
from tests.backends import Emulator
from tests.test_configs import CARDS, H100
from tests.test_guards import failures_of, with_entries
from tests.test_hand_offs import GUARDED, bits, failing_at

pytestmark = pytest.mark.slow

WIDE, HIGHEST = WideConfig(), AttemptPolicy("highest")


def test_the_wide_columns_come_in_fours_and_leave_some():
    assert [wide_columns(tiles) for tiles in (1, 4, 5, 10, 64, 128)] == [0, 0, 4, 8, 52, 116]
    assert all(wide_columns(tiles) < tiles for tiles in range(1, 600))


@pytest.mark.parametrize(
    ("batch", "n", "policy"), [(3, 513, HIGHEST), (2, 772, GUARDED), (1, 1540, GUARDED)]
)
def test_they_give_the_same_bits_as_narrow_ones(backend, batch, n, policy):
    data = backend.input(batch, n)
    (wide, attempts), (narrow, _) = (
        backend.factor(data, policy, kind(12)) for kind in (WideConfig, TileConfig)
    )
    assert attempts == [policy.base] * batch and torch.equal(wide, narrow)


@pytest.mark.parametrize("policy", [GUARDED, HIGHEST])
def test_so_they_do_with_hoppers_products(policy):
    hopper = Emulator(has_wgmma=True)
    data = hopper.input(1, 520)
    assert torch.equal(bits(hopper, data, WIDE, policy), bits(hopper, data, TileConfig(), policy))


def test_and_by_columns(backend):
    data, layout = backend.input(1, 645), Layout.INPUT_BY_COLUMNS | Layout.OUTPUT_BY_COLUMNS
    source, target = data.tril().mT.contiguous(), torch.full_like(data, torch.nan)
    backend.plan(1, 645, HIGHEST, WIDE, layout).enqueue(source.data_ptr(), target.data_ptr())
    assert torch.equal(target.mT, backend.factor(data, HIGHEST, TileConfig())[0])


def test_and_with_packed_l_in_the_output(backend):
    data, layout = backend.input(1, 645), Layout.OUTPUT_BY_COLUMNS | Layout.OUTPUT_HOLDS_PACKED_L
    target = data.new_full((1, 656, 656), torch.nan)
    backend.plan(1, 645, HIGHEST, WIDE, layout).enqueue(data.data_ptr(), target.data_ptr())
    factor = target.mT[:, :645, :645].tril()
    assert torch.equal(factor, backend.factor(data, HIGHEST, TileConfig())[0])


@pytest.mark.parametrize("row", [5, 200, 300, 400])
def test_any_order_of_blocks_and_any_guard_failure_give_the_same_bits(row):
    data = torch.cat([failing_at(row), Emulator().input(1, 650)])
    right = bits(Emulator(), data, TileConfig(), GUARDED)
    for seed, resident in enumerate((3, 16)):
        assert torch.equal(
            bits(Emulator(seed=seed, resident_blocks=resident), data, WIDE, GUARDED), right
        )


@pytest.mark.parametrize("column", [5, 133], ids=["left", "right"])
def test_the_guards_see_both_tiles(backend, column):
    data = with_entries(slice(400, 416), column, 0.2, 640)
    assert failures_of(backend, data, WIDE) == {GuardFailure.COLUMN_ERRORS}


@pytest.mark.parametrize(
    ("card", "batch", "n", "precision", "is_taken"),
    [
        (H100, 1, 16384, "high", True),
        (H100, 2, 8192, "high", True),
        (H100, 1, 60000, "highest", True),
        (H100, 1, 8192, "high", False),
        (H100, 1, 40000, "high", False),
        (H100, 1, 16384, "medium", False),
        (H100, 30, 2048, "highest", False),
        (CARDS["B200"], 1, 16384, "high", False),
    ],
)
def test_the_rule_takes_them_for_large_orders_on_hopper(card, batch, n, precision, is_taken):
    assert isinstance(config_by_rule(card, batch, n, precision), WideConfig) == is_taken
