"""`info` for matrices that are singular, or nearly so."""

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy, Layout
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.tiled import PanelConfig, TileConfig, WideConfig
from tests.test_kernels import each_config
from tools.singular import count_wrong, integer_product, nearly_flat, repeated_row


@pytest.mark.parametrize("matrix", [[[49, 49], [49, 49]], [[49, 7], [7, 1]]])
def test_two_by_two(spd, matrix):
    assert potrf.cholesky_ex(spd(2).new_tensor(matrix)).info == 2


@pytest.mark.parametrize("n", [2, 3, 8, 17, 33, 64, 65, 100, 192, 260])
@pytest.mark.parametrize("kind", ["tiny pivot", "hidden by growth"])
def test_an_exactly_singular_matrix_is_reported_at_its_order(spd, backend, n, kind):
    shape = (1, (0, 4)) if kind == "hidden by growth" else (2 * int(n**0.5), (-3, 3))
    a, orders = integer_product(40 if n <= 100 else 4, n, *shape)
    assert torch.equal(potrf.cholesky_ex(a.to(backend.device)).info.cpu(), orders)


@pytest.mark.parametrize(("batch", "n"), [(600, 2), (300, 9), (100, 64), (60, 70), (24, 210)])
def test_a_repeated_row_seldom_passes(spd, backend, batch, n):
    """Its pivot is a rounding error, which is positive half the time."""
    a, orders = repeated_row(batch, n)
    info = potrf.cholesky_ex(a.to(backend.device)).info.cpu()
    assert (info == 0).float().mean() < 0.25 and torch.equal(info[info > 0], orders[info > 0])


@pytest.mark.parametrize("n", [2, 8, 20, 40, 64, 70, 210])
def test_every_call_draws_the_line_at_the_last_place_of_the_diagonal(spd, backend, n):
    """The last pivots are exact: a whole unit in the last place of their entries, and a half."""
    a = torch.eye(n).repeat(2, 1, 1)
    a[:, -1, 0] = a[:, 0, -1] = torch.tensor([1, 1 + 2**-12])
    a[:, -1, -1] = torch.tensor([1, 1 + 2**-11]) + 2**-23
    a = a.to(backend.device)
    assert potrf.cholesky_ex(a).info.tolist() == [0, n]
    assert potrf.spd_solve_ex(a, a[..., :1]).info.tolist() == [0, n]
    assert potrf.cholesky_jittered(a, [0, 0.5]).jitter.tolist() == [0, 0.5]
    assert potrf.spd_logdet(a).isnan().tolist() == [False, True]
    for points in (a[..., 0], a[..., 0].expand(3, 2, n)):
        found = potrf.gaussian_log_prob(points, a)
        assert found[..., 0].isfinite().all() and found[..., 1].isnan().all()
    assert backend.custom_kernel(a).isfinite().all()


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
    assert (factor[0].double() @ factor[0].double().mT - a[0]).abs().max() < 5e-7
    assert torch.equal(factor[0], backend.factor(a, AttemptPolicy("highest"), TileConfig())[0][0])


def test_only_a_pivot_within_rounding_errors_costs_a_plain_attempt(backend):
    a = torch.cat([backend.input(1, 260, "rbf", cond) for cond in (4, 6)])
    attempts = backend.factor(a, AttemptPolicy("highest"), TileConfig())[1]
    assert attempts[0] == Attempt.HIGHEST and attempts[1] >= Attempt.PLAIN


def test_a_large_singular_matrix_is_not_passed_on_its_rounding_errors(backend):
    """These leave `highest` a last pivot of up to 8e-6 of its diagonal entry. Wide tasks make no
    condition estimate."""
    a = integer_product(8, 1000, 18)[0][[0, 4]].to(backend.device)
    attempts = backend.factor(a, AttemptPolicy("highest", Attempt.HIGHEST), WideConfig())[1]
    assert attempts == [Attempt.PLAIN] * 2


@pytest.mark.parametrize(("batch", "n"), [(8, 128), (2, 700)])
def test_the_condition_estimate_lets_an_ordinary_kernel_matrix_through(backend, batch, n):
    a = backend.input(batch, n, "rbf", 4)
    unchecked = backend.factor(a, AttemptPolicy("highest", Attempt.ABANDONED))[0]
    assert torch.equal(backend.factor(a, AttemptPolicy("highest"))[0], unchecked)


@pytest.mark.parametrize("config", [PerBlockConfig(12), TileConfig()])
@pytest.mark.parametrize("layout", [Layout.BY_ROWS, Layout.OUTPUT_BY_COLUMNS])
def test_the_condition_estimate_finds_a_zero_pivot_that_errors_have_made_fair(
    backend, config, layout
):
    a, orders = (each.to(backend.device) for each in integer_product(8, 270, 5))
    factor, info = torch.empty_like(a), torch.empty_like(orders)
    plan = backend.plan(*a.shape[:2], AttemptPolicy("highest"), config, layout)
    plan.enqueue(a.data_ptr(), factor.data_ptr(), info.data_ptr())
    assert torch.equal(info, orders)


@pytest.mark.parametrize("config", [PerBlockConfig(12), TileConfig()])
def test_a_sound_factor_stands_after_the_condition_estimate(backend, config):
    """Brownian motion's covariance has a factor of integers."""
    steps = torch.arange(1, 301, device=backend.device)
    a = torch.stack([49.0 * torch.minimum(steps[:, None], steps), backend.input(1, 300)[0]] * 2)
    unchecked = backend.factor(a, AttemptPolicy("highest", Attempt.ABANDONED), config)[0]
    factor, attempts = backend.factor(a, AttemptPolicy("highest"), config)
    assert torch.equal(factor, unchecked) and attempts in (None, [Attempt.HIGHEST] * 4)


def chained(n, distance, growth):
    """Each row leans on one this far above it, so that the inverse grows with no tiny pivot."""
    factor = torch.eye(n) + growth ** (1 / ((n - 1) // distance)) * torch.eye(n).roll(distance, 0)
    return factor.tril() @ factor.tril().T


@pytest.mark.parametrize(
    ("n", "distance", "config"),
    [
        (100, 3, PerBlockConfig(3)),
        (199, 21, PerBlockConfig(12)),
        (230, 70, PerBlockConfig(8, folded=True)),
        (260, 21, TileConfig()),
        (400, 131, TileConfig()),
        (530, 262, PanelConfig(width=256)),
    ],
)
def test_the_condition_estimate_follows_growth_across_steps_and_tiles(backend, n, distance, config):
    a = torch.stack([chained(n, distance, growth) for growth in (100, 3000)]).to(backend.device)
    unchecked = backend.factor(a, AttemptPolicy("highest", Attempt.ABANDONED), config)[0]
    factor = backend.factor(a, AttemptPolicy("highest"), config)[0]
    assert [torch.equal(*pair) for pair in zip(factor, unchecked, strict=True)] == [True, False]


@pytest.mark.parametrize("config", [PerBlockConfig(12), TileConfig()])
def test_a_zero_pivot_is_found_whatever_the_first_rows_are(backend, config):
    a, orders = integer_product(8, 270, 5)
    a = torch.stack([torch.block_diag(3 * torch.eye(16), each) for each in a]).to(backend.device)
    factor, info = torch.empty_like(a), torch.empty_like(orders, device=backend.device)
    plan = backend.plan(*a.shape[:2], AttemptPolicy("highest"), config, Layout.BY_ROWS)
    plan.enqueue(a.data_ptr(), factor.data_ptr(), info.data_ptr())
    assert torch.equal(info.cpu(), orders + 16)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 5, 16, 64, 65, 128, 200, 512, 1000, 2048])
def test_it_is_wrong_no_more_often_than_torch(n):
    assert count_wrong(n)[1] == []
