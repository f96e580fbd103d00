"""`info` for matrices that are singular, or nearly so."""

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.solo import SoloConfig
from potrf.factor.tiled import TileConfig
from tests.test_kernels import each_config


def integer_product(batch, n, least_pivot, entries=(-3, 3)):
    """L L^T for small integers in L, one of whose pivots is zero, and that pivot's order."""
    draws = torch.Generator().manual_seed(n)
    factor = torch.randint(entries[0], entries[1] + 1, (batch, n, n), generator=draws).tril(-1)
    pivots = torch.randint(least_pivot, least_pivot + 7, (batch, n), generator=draws)
    orders = torch.randint(2, n + 1, (batch,), generator=draws)
    orders[::2] = n
    pivots[torch.arange(batch), orders - 1] = 0
    factor = (factor + pivots.diag_embed()).float()
    return factor @ factor.mT, orders.int()


def nearly_flat(n, delta):
    return torch.linspace(0.5, 2, 16)[:, None, None] + delta * torch.eye(n)


@pytest.mark.parametrize("matrix", [[[49, 49], [49, 49]], [[49, 7], [7, 1]]])
def test_two_by_two(spd, matrix):
    assert potrf.cholesky_ex(spd(2).new_tensor(matrix)).info == 2


@pytest.mark.parametrize("n", [2, 3, 8, 17, 33, 64, 65, 100, 192, 260])
@pytest.mark.parametrize("kind", ["tiny pivot", "hidden by growth"])
def test_an_exactly_singular_matrix_is_reported_at_its_order(spd, backend, n, kind):
    shape = (1, (0, 4)) if kind == "hidden by growth" else (2 * int(n**0.5), (-3, 3))
    a, orders = integer_product(40 if n <= 100 else 4, n, *shape)
    assert torch.equal(potrf.cholesky_ex(a.to(backend.device)).info.cpu(), orders)


@pytest.mark.parametrize(("n", "delta"), [(20, 1e-6), (65, 1e-6), (100, 1e-6), (400, 1e-5)])
def test_a_matrix_that_float32_can_factor_is_factored(spd, backend, n, delta):
    a = nearly_flat(n, delta)[:: 1 if n <= 100 else 5].to(backend.device)
    factor, info = potrf.cholesky_ex(a)
    assert not info.any() and not factor.triu(1).any()
    assert (factor.double() @ factor.double().mT - a).abs().max() < 5e-7


@each_config
def test_the_plain_attempt_follows_every_config(backend, config):
    a = torch.cat([nearly_flat(300, 1e-6)[8:9], backend.input(1, 300).cpu()]).to(backend.device)
    factor, attempts = backend.factor(a, AttemptPolicy("high"), config)
    assert attempts == [Attempt.PLAIN, Attempt.HIGH]
    assert torch.equal(factor[0], backend.factor(a, AttemptPolicy("highest"), SoloConfig(5))[0][0])


def test_only_a_pivot_within_rounding_errors_costs_a_plain_attempt(backend):
    a = torch.cat([backend.input(1, 260, "rbf", cond) for cond in (4, 6)])
    attempts = backend.factor(a, AttemptPolicy("highest"), TileConfig())[1]
    assert attempts[0] == Attempt.HIGHEST and attempts[1] >= Attempt.PLAIN


def test_a_large_singular_matrix_is_not_passed_on_its_rounding_errors(backend):
    """These leave `highest` a last pivot of up to 8e-6 of its diagonal entry."""
    a = integer_product(8, 1000, 18)[0][[0, 4]].to(backend.device)
    attempts = backend.factor(a, AttemptPolicy("highest", Attempt.HIGHEST))[1]
    assert attempts == [Attempt.PLAIN] * 2


def test_the_probe_lets_an_ordinary_kernel_matrix_through(backend):
    a = backend.input(8, 128, "rbf", 4)
    unprobed = backend.factor(a, AttemptPolicy("highest", Attempt.ABANDONED))[0]
    assert torch.equal(backend.factor(a, AttemptPolicy("highest"))[0], unprobed)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 5, 16, 64, 65, 128, 200, 512, 1000, 2048])
def test_it_is_wrong_no_more_often_than_torch(n):
    batch, root = 64 if n <= 512 else 8, n**0.5
    singular = [integer_product(batch, n, max(1, int(each * root)))[0] for each in (0, 0.6, 2)]
    definite = [nearly_flat(n, delta) for delta in (1e-5, 1e-6)]
    for family, has_factor in ((singular, False), (definite, True)):
        a = torch.cat(family).cuda()
        ours, torchs = (
            int(((module.cholesky_ex(a).info == 0) != has_factor).sum())
            for module in (potrf, torch.linalg)
        )
        assert ours <= torchs
