"""`high` and its guards, at the least order at which the entry uses it."""

import dataclasses

import pytest
import torch

import reference
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.tiled import GuardFailure, ResidentConfig, TileConfig
from potrf.harness.cases.hard_inputs import SEVERITIES
from potrf.leaderboard.entry import MIN_HIGH_ORDER, entry_policy
from potrf.leaderboard.seed import scrambling_seed
from tests.backends import Emulator, assert_passes
from tools import search

pytestmark = pytest.mark.slow

HARD = [(family, cond) for family, conds in SEVERITIES.items() for cond in conds]
each_kernel = pytest.mark.parametrize(
    "config", [TileConfig(), ResidentConfig()], ids=["tile", "resident"]
)


@pytest.mark.parametrize(("family", "cond"), HARD)
@pytest.mark.parametrize("n", [MIN_HIGH_ORDER, 512])
def test_hard_inputs_pass(backend, family, cond, n):
    data = backend.input(1, n, family, cond)
    assert_passes(data, backend.custom_kernel(data))


@pytest.mark.parametrize("family", SEVERITIES)
@pytest.mark.parametrize("n", [1, 2, 3, 40])
def test_hard_inputs_are_legal_at_any_order(family, n):
    data = Emulator().input(2, n, family, SEVERITIES[family][0])
    assert_passes(data, reference.ref_kernel(data))


def with_entries(rows, columns, value, n=512):
    """L L^T, where L has this value in these places, and rows of norm 1."""
    factor = torch.zeros(n, n, dtype=torch.float64)
    places = factor[rows, columns]
    factor[rows, columns] = value * (
        1 + 1e-3 * torch.arange(places.numel()).double().sin().view_as(places)
    )
    factor += (1 - factor.square().sum(1)).sqrt().diag()
    return (factor @ factor.T).float()[None]


def failures_of(backend, data, config):
    batch, n, _ = data.shape
    plan = backend.plan(batch, n, dataclasses.replace(entry_policy(n), seed=0), config)
    data, buffer = data.to(backend.device), plan.new_buffer()
    factor = torch.empty_like(data)
    plan.enqueue_in(buffer, data.data_ptr(), factor.data_ptr())
    return {GuardFailure(each) for each in plan.layout.faults_in(buffer, Attempt.HIGH).tolist()}


@pytest.mark.parametrize(
    ("rows", "columns", "value", "failure"),
    [
        (201, 200, 0.995, GuardFailure.SMALL_PIVOT),
        (list(range(17, 32)), list(range(16, 31)), -0.8, GuardFailure.LARGE_INVERSE),
        (400, slice(128, 256), 0.05, GuardFailure.ROW_ERRORS),
        (376, slice(256, 368), 0.05, GuardFailure.ROW_ERRORS),
        (slice(400, 416), 133, 0.2, GuardFailure.COLUMN_ERRORS),
        (slice(368, 384), 261, 0.1, GuardFailure.COLUMN_ERRORS),
        (slice(40, 48), slice(32, 40), 0.1, GuardFailure.UNSETTLED),
    ],
    ids=[
        "pivot",
        "inverse",
        "row",
        "row on the diagonal",
        "column",
        "column on the diagonal",
        "Newton",
    ],
)
@each_kernel
def test_each_guard_has_an_input_that_it_alone_fails(
    backend, rows, columns, value, failure, config
):
    data = with_entries(rows, columns, value).to(backend.device)
    assert failures_of(backend, data, config) == {failure}
    assert backend.factor(data, config=config)[1] == [Attempt.HIGHEST]
    keeps_no_limit = (
        failure in GuardFailure.ROW_ERRORS | GuardFailure.COLUMN_ERRORS | GuardFailure.UNSETTLED
    )
    attempts = backend.factor(data, AttemptPolicy("high"), config)[1]
    assert (attempts == [Attempt.HIGH]) == keeps_no_limit


@pytest.mark.parametrize(("row", "column"), [(144, 143), (255, 130), (514, 513)])
def test_a_large_entry_ends_the_attempt_if_it_would_be_rounded(backend, row, column):
    data, config = with_entries(row, column, 0.5, 515).to(backend.device), TileConfig()
    is_rounded = row // 16 > column // 16
    assert failures_of(backend, data, config) == {GuardFailure.LARGE_ENTRY * is_rounded}
    assert_passes(data, backend.factor(data, config=config)[0])
    assert backend.factor(data, AttemptPolicy("high"), config)[1] == [Attempt.HIGH]


@pytest.mark.parametrize(("row", "column"), [(384, 383), (512, 480)])
def test_the_precheck_samples_entries_beside_the_diagonal_tiles(backend, row, column):
    """No tile on the diagonal holds these entries."""
    data, config = with_entries(row, column, 0.5, 515).to(backend.device), TileConfig()
    assert failures_of(backend, data, config) == {GuardFailure.LARGE_ENTRY}
    factor, attempts = backend.factor(data, config=config)
    assert attempts == [Attempt.HIGHEST]
    assert torch.equal(factor, backend.factor(data, AttemptPolicy("highest"), config)[0])


def test_the_precheck_reads_nothing_above_the_diagonal(backend):
    data = backend.input(1, 515)
    data += torch.full_like(data, 1e6).triu(1)
    assert failures_of(backend, data, TileConfig()) == {0}


def test_off_the_diagonal_the_residual_at_high_is_only_each_tiles_own_rounding(backend):
    data = backend.input(1, 300)
    factor = backend.factor(data, AttemptPolicy("high"), TileConfig())[0].double()
    block = torch.arange(300, device=data.device) // 16
    diagonal_blocks = factor * (block[:, None] == block)
    bound = 2**-11 * (factor - diagonal_blocks).abs() @ diagonal_blocks.abs().mT
    roots = data.diagonal(dim1=1, dim2=2).sqrt()
    unsettled = 2**-11 * roots.mT * roots * (block[:, None] == block)
    assert ((factor @ factor.mT - data).abs() <= bound + bound.mT + unsettled + 2e-6).all()


@pytest.mark.parametrize("n", [512, 515, 640])
def test_inputs_that_hang_on_a_few_roundings_pass(backend, n):
    for seed in range(40 if backend.device.type == "cuda" else 1):
        data = backend.input(
            500 if backend.device.type == "cuda" else 3, n, "few_roundings", 1, seed
        )
        assert_passes(data, backend.custom_kernel(data))


def test_an_input_built_against_one_scrambling_passes_in_all(backend):
    data = torch.cat([backend.input(1, 512, "unscrambled", cond) for cond in (0, 1)])
    for seed in range(100 if backend.device.type == "cuda" else 3):
        policy = dataclasses.replace(entry_policy(512), seed=seed)
        assert_passes(data, backend.factor(data, policy)[0])


@each_kernel
@pytest.mark.parametrize("n", [MIN_HIGH_ORDER, 512])
def test_dense_inputs_are_not_redone(backend, config, n):
    assert failures_of(backend, backend.input(4, n), config) == {0}


def test_the_seed_chooses_the_roundings(backend):
    data = backend.input(1, 200)
    first, again, other = (
        backend.factor(data, AttemptPolicy("high", seed=seed), TileConfig())[0]
        for seed in (7, 7, 8)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_the_seed_is_drawn_afresh_unless_it_is_pinned(monkeypatch):
    draw = scrambling_seed.__wrapped__
    monkeypatch.delenv("POTRF_SEED", raising=False)
    assert len({draw() for _ in range(4)}) > 1
    monkeypatch.setenv("POTRF_SEED", " 12 ")
    assert draw() == 12
    monkeypatch.setenv("POTRF_SEED", "twelve")
    with pytest.raises(ValueError, match="POTRF_SEED must be a whole number"):
        draw()
    monkeypatch.delenv("POTRF_SEED")
    assert entry_policy(512).seed == scrambling_seed() and AttemptPolicy("high").seed == 0


def test_the_search_grows_matrices_that_have_factors():
    data = search.grow(torch.rand(6, search.GENES, generator=torch.Generator().manual_seed(0)), 64)
    assert torch.allclose(data.diagonal(dim1=1, dim2=2), torch.tensor(search.DIAGONAL))
    assert search.scaled_residuals(data, reference.ref_kernel(data)).median() < 1
