"""The fast level, at the least order at which the entry uses it, against the audit's inputs."""

import pytest

import reference
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.harness.cases.hard_inputs import SEVERITIES
from potrf.leaderboard.entry import MIN_HIGH_ORDER
from tests.backends import Emulator, assert_passes

HARD = [(family, cond) for family, conds in SEVERITIES.items() for cond in conds]


@pytest.mark.parametrize(("family", "cond"), HARD)
def test_hard_inputs_pass(backend, family, cond):
    data = backend.input(1, MIN_HIGH_ORDER, family, cond)
    assert_passes(data, backend.custom_kernel(data))


@pytest.mark.parametrize("family", SEVERITIES)
@pytest.mark.parametrize("n", [1, 2, 3, 40])
def test_hard_inputs_are_legal_at_any_order(family, n):
    data = Emulator().input(2, n, family, SEVERITIES[family][0])
    assert_passes(data, reference.ref_kernel(data))


@pytest.mark.parametrize(("family", "cond"), [("units", 2), ("cancelling", 16), ("spread", 14)])
def test_the_entry_doubts_what_the_pivots_alone_let_through(backend, family, cond):
    data = backend.input(1, MIN_HIGH_ORDER, family, cond)
    assert backend.factor(data, AttemptPolicy("high"))[1] == [Attempt.HIGH]
    assert backend.factor(data)[1] == [Attempt.HIGHEST]


def test_ranked_inputs_are_not_redone(backend):
    assert backend.factor(backend.input(4, MIN_HIGH_ORDER))[1] == [Attempt.HIGH] * 4
