"""At `highest`, solves take an inverse only where it is well-conditioned."""

import pytest
import torch

from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.tiled import TileConfig
from potrf.factor.workspace import TRIANGLE_BYTES, array_in

EYE = torch.eye(16, dtype=torch.float64)
SHIFT, UNDER = EYE.roll(1, 0).tril(), torch.ones_like(EYE).tril(-1)


def inverted_blocks(backend, data):
    """Which blocks of the first diagonal tile were handed off as inverses, and the factor."""
    unestimated = AttemptPolicy("highest", Attempt.ABANDONED)
    plan = backend.plan(1, data.shape[-1], unestimated, TileConfig())
    buffer, factor = plan.new_buffer(), torch.empty_like(data)
    plan.enqueue_in(buffer, data.data_ptr(), factor.data_ptr())
    assert not plan.layout.faults_in(buffer, Attempt.HIGHEST).any()
    tiles = array_in(buffer, plan.layout.triangles, torch.int32, TRIANGLE_BYTES // 1024, 256)
    return [k for k in range(8) if tiles[sum(range(8, 8 - k, -1)), 0] == 0], factor


def worst_residual(data, factor):
    """In the tiles that were solved against that tile, and in units of eps sqrt(a_ii a_jj)."""
    roots = data[0].diagonal().double().sqrt()
    residual = factor[0].double() @ factor[0].double().T - data[0]
    return float((residual / roots.outer(roots))[128:, :128].abs().max()) * 2**23


def with_block(unit_triangle):
    """L Lᵀ, whose third block on the diagonal is this. Every row has the same scale."""
    draws = torch.Generator().manual_seed(0)
    factor = torch.eye(160).double() + 0.02 * torch.randn(160, 160, generator=draws).tril(-1)
    factor[32:48, 32:48] = 0.2 * unit_triangle
    factor[32:48, 0] = (1.1 - factor[32:48].square().sum(1)).sqrt()
    return (factor @ factor.T).float()[None]


@pytest.mark.parametrize(
    ("unit_triangle", "is_inverted"),
    [
        (EYE + 0.19 * UNDER, True),
        (EYE + 0.21 * UNDER, False),
        (EYE - 0.74 * SHIFT, True),
        (EYE - 0.76 * SHIFT, False),
        (EYE - 1.2 * SHIFT, False),
    ],
    ids=["fair multipliers", "large multipliers", "fair inverse", "large inverse", "huge inverse"],
)
def test_each_condition_has_a_block_that_it_alone_refuses(backend, unit_triangle, is_inverted):
    data = with_block(unit_triangle).to(backend.device)
    inverted, factor = inverted_blocks(backend, data)
    assert inverted == [k for k in range(8) if k != 2 or is_inverted]
    assert worst_residual(data, factor) < 1


def test_a_ranked_input_takes_inverses(backend):
    data = backend.input(1, 256)
    inverted, factor = inverted_blocks(backend, data)
    assert inverted == list(range(8)) and worst_residual(data, factor) < 1
