"""gaussian_log_prob. tests/test_solve_derivatives.py has its nested derivatives and transforms."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import potrf
from tests import ranges
from tests.operations import random, upper_junk
from tools.gaussians import log_prob_by_torch

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def with_gradients(log_prob, x, a):
    x, a = x.detach().requires_grad_(), a.detach().requires_grad_()
    value = log_prob(x, a)
    weights = torch.linspace(1, 2, value.numel()).view(value.shape).to(value)
    return value.detach(), *torch.autograd.grad(value, (x, a), weights)


def assert_is_torchs(x, a, given=None):
    expected = [each.to(a) for each in with_gradients(log_prob_by_torch, x.double(), a.double())]
    tolerance = 3000 * torch.finfo(a.dtype).eps
    found = with_gradients(potrf.gaussian_log_prob, x, a if given is None else given)
    for ours, truth in zip(found, expected, strict=True):
        assert ours.shape == truth.shape and (ours - truth).norm() <= tolerance * truth.norm()


@each_dtype
@pytest.mark.parametrize("n", [1, 3, 8, 17, 33, 64, 65, 140])
def test_the_lower_triangle_alone_gives_torchs_value_and_gradients(spd, n, dtype):
    a = spd(5, n).to(dtype)
    lower, x = a + upper_junk(a), random(a, n, 5).mT
    for each in (lower, lower.mT.contiguous().mT, lower.repeat_interleave(2, -1)[..., ::2]):
        assert_is_torchs(x, a, each)


@pytest.mark.parametrize("n", [4, 70])
@pytest.mark.parametrize(
    ("of_x", "of_a"),
    [
        ((), ()),
        ((), (3,)),
        ((5,), ()),
        ((40,), (1,)),
        ((2, 1, 5), (3, 1)),
        ((4, 3), (3,)),
        ((3, 1), (2, 1, 4)),
    ],
)
def test_batches_broadcast(spd, n, of_x, of_a):
    a = spd(*of_a, n)
    assert_is_torchs(random(a, *of_x, n), a)


@pytest.mark.parametrize(
    ("of_x", "of_a", "n"), [((0,), (0,), 3), ((0,), (), 3), ((0, 1), (2,), 70), ((2,), (2,), 0)]
)
def test_a_batch_or_an_order_may_be_empty(spd, of_x, of_a, n):
    a = spd(*of_a, n)
    value, _, of_covariance = with_gradients(potrf.gaussian_log_prob, random(a, *of_x, n), a)
    assert (
        value.shape == torch.broadcast_shapes(of_x, of_a)
        and not value.any()
        and not of_covariance.any()
    )


def test_a_shared_covariance_is_factored_once(spd, launches):
    potrf.gaussian_log_prob(random(spd(1), 7, 1, 50, 20), spd(3, 1, 20))
    assert [
        each.params.batch for each in launches if each.kernel.name.startswith("small_kernel")
    ] == [3]


@each_dtype
def test_a_small_order_takes_one_launch_for_the_value_and_one_for_the_gradient(
    spd, launches, dtype
):
    a = spd(9, 64).to(dtype)
    with_gradients(potrf.gaussian_log_prob, a[..., 0], a)
    assert len(launches) == 2


@each_dtype
@pytest.mark.parametrize(
    ("n", "points"), [(3, ()), (40, ()), (3, (2,)), (100, ()), (260, ()), (100, (12,))]
)
def test_a_covariance_that_is_not_definite_gives_nan(spd, n, points, dtype):
    a = spd(5, n).to(dtype)
    x = random(a, *points, 5, n)
    clean = with_gradients(potrf.gaussian_log_prob, x, a)
    a[1, 1, 1], a[2], a[3, -1, -1] = -1, 1, -1
    value, of_x, of_a = with_gradients(potrf.gaussian_log_prob, x, a)
    assert all(each.isnan().all() for each in (value[..., 1:4], of_x[..., 1:4, :], of_a[1:4]))
    assert torch.equal(value[..., ::4], clean[0][..., ::4]) and torch.equal(
        of_a[::4], clean[2][::4]
    )


def hard_covariances(n, count):
    points = torch.rand(count, n, 3, generator=ranges.generator())
    kernel = (-7 * (points[:, :, None] - points[:, None]).square().sum(-1)).exp()
    dense = torch.stack([ranges.dense(n, seed) for seed in range(count)])
    return (
        dense,
        ranges.scaled(dense[0], 12).expand(count, n, n),
        *(kernel + noise * torch.eye(n) for noise in (0.1, 1e-3)),
    )


def assert_as_accurate_as_torchs_recipe(n, device):
    for a in hard_covariances(n, 8):
        a = a.to(device)
        scales = a.diagonal(0, -2, -1).sqrt()
        sample = (torch.linalg.cholesky(a) @ random(a, 8, n, 1))[..., 0]
        for x in (sample, random(a, 8, n) * scales):
            truths = with_gradients(log_prob_by_torch, x.double(), a.double())
            results = (
                with_gradients(each, x, a) for each in (potrf.gaussian_log_prob, log_prob_by_torch)
            )
            weights = 1, scales, scales[..., None] * scales[:, None]
            for ours, torchs, truth, weight in zip(*results, truths, weights, strict=True):
                floor = 2**-23 * (truth * weight).norm()
                assert ((ours - truth) * weight).norm() <= 4 * max(
                    ((torchs - truth) * weight).norm(), floor
                )


@pytest.mark.parametrize("n", [30, 100])
@pytest.mark.slow
def test_the_errors_are_at_most_four_times_those_of_torchs_recipe(library, n):
    assert_as_accurate_as_torchs_recipe(n, library.device)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [256, 512, 2000])
def test_so_they_are_at_large_orders(n):
    assert_as_accurate_as_torchs_recipe(n, "cuda")


@pytest.mark.parametrize("of_x", [(2,), (3, 2)])
def test_derivatives_agree_with_differences(spd, of_x):
    def log_prob(x, a):
        return potrf.gaussian_log_prob(x, a + a.mT)

    a = spd(2, 3).double().requires_grad_()
    operands = random(a, *of_x, 3).requires_grad_(), a
    assert gradcheck(log_prob, operands, check_forward_ad=True)
    assert gradgradcheck(log_prob, operands, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_devices_and_narrow_dtypes(dtype):
    a = torch.stack([ranges.dense(6) + torch.eye(6), -torch.eye(6)]).to(dtype)
    value = potrf.gaussian_log_prob(a[:, None, 0], a)
    assert value.dtype == dtype and value[:, 1].isnan().all()
    assert_close(value[:, 0], log_prob_by_torch(a[:, 0].float(), a[0].float()).to(dtype))


def test_bad_arguments_are_named(spd):
    a = spd(2, 3)
    for x, covariance, cause in (
        (a[0, 0, :2], a, r"x must have shape \(\*, 3\)"),
        (a[0, 0, 0], a, "x must have shape"),
        (a[0], a, "must match the size"),
        (a[..., 0].double(), a, "x and covariance to have the same dtype"),
        (a[..., 0], a[:, :2], "square"),
        (a[..., 0].int(), a.int(), "dtype"),
        (a[..., 0].cfloat(), a.cfloat(), "must be real"),
    ):
        with pytest.raises(ValueError, match=cause):
            potrf.gaussian_log_prob(x, covariance)
    with pytest.raises(TypeError, match="x must be a tensor"):
        potrf.gaussian_log_prob([1.0, 2.0, 3.0], a)
