"""Newton's iteration for a pivot block at `high`, and when pivots take over."""

import pytest
import torch

from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.tiled import TileConfig
from potrf.runtime.device import Card
from tests.backends import Emulator, assert_passes
from tests.test_guards import each_kernel, failures_of

EYE = torch.eye(16)
PAIR = EYE[3].outer(EYE[9]) + EYE[9].outer(EYE[3])


def noise(size, count=1, n=16):
    draws = torch.randn(count, n, n, generator=torch.Generator().manual_seed(0)).tril(-1)
    return torch.eye(n) + size * (draws + draws.mT)


def worst_entry(backend, blocks, config):
    """Of the residual, for the matrix with these blocks on its diagonal. None may be redone."""
    data = torch.block_diag(*blocks)[None].to(backend.device)
    factor, attempts = backend.factor(data, AttemptPolicy("high"), config)
    assert attempts == [Attempt.HIGH]
    return float((factor.double() @ factor.double().mT - data).abs().max())


@each_kernel
@pytest.mark.parametrize(
    ("block", "iterates"),
    [
        (noise(0.05)[0], True),
        (EYE + 0.45 * PAIR, True),
        (EYE + 0.55 * PAIR, False),
        (0.76 * EYE + 0.24, False),
        (noise(0.05)[0, :12, :12], False),
    ],
    ids=["fair", "near the limit", "too large", "does not settle", "not whole"],
)
def test_each_condition_has_a_block_that_it_alone_leaves_to_pivots(
    backend, block, iterates, config
):
    """Pivots leave errors of FP32's size, and the iteration larger ones."""
    assert (worst_entry(backend, [*noise(0, 9), block], config) > 4e-6) == iterates


@pytest.mark.parametrize("size", [0, 1e-4, 1e-3, 0.01, 0.03, 0.06, 0.1])
def test_what_is_left_unsettled_is_within_a_rounding(backend, size):
    assert worst_entry(backend, noise(size, 24), TileConfig()) < 2**-11


@pytest.mark.parametrize("size", [1e-4, 5e-4, 1e-3, 2e-3, 4e-3])
def test_a_matrix_with_a_small_norm_is_iterated_far_enough_not_to_be_redone(backend, size):
    assert failures_of(backend, noise(size, n=512), TileConfig()) == {0}


def test_a_card_with_little_shared_memory_gives_the_same_bits():
    roomy, tight = Emulator(), Emulator(card=Card((8, 6), 8, 4 << 20, 100 << 10))
    data = roomy.input(1, 650)
    factor = tight.factor(data)[0]
    assert_passes(data, factor)
    assert torch.equal(factor, roomy.factor(data)[0])
