"""cholesky_update. tests/test_solve_derivatives.py has its nested derivatives and transforms."""

import numpy
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import potrf
from tests import ranges
from tests.backends import Emulator, library_on
from tests.operations import random, upper_junk

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def exact_update(lower, v):
    lower, v = lower.double(), v.double()
    return torch.linalg.cholesky(lower @ lower.mT + v @ v.mT)


def assert_near(found, truth, roundings=10):
    assert found.shape == truth.shape and not found.triu(1).any()
    assert (found - truth).norm() <= roundings * torch.finfo(found.dtype).eps * truth.norm()


@each_dtype
@pytest.mark.parametrize(
    ("n", "k"), [(1, 1), (5, 3), (32, 1), (33, 8), (70, 19), (256, 2), (290, 1), (530, 9), (40, 0)]
)
def test_an_update_is_the_factor_of_the_sum_and_a_downdate_undoes_it(spd, n, k, dtype):
    lower = torch.linalg.cholesky(spd(2, n).to(dtype))
    v, before = random(lower, 2, n, k) / n**0.5, lower.clone()
    updated, info = potrf.cholesky_update(lower, v)
    assert_near(updated, exact_update(lower, v))
    restored, later = potrf.cholesky_update(updated, v, downdate=True)
    assert_near(restored, lower, 100)
    assert torch.equal(lower, before) and not info.any() and not later.any()


@pytest.mark.parametrize("n", [7, 300])
@pytest.mark.parametrize("downdate", [False, True])
def test_one_triangle_is_read_in_any_layout_and_with_any_signs(spd, n, downdate):
    lower = torch.linalg.cholesky(spd(2, n)).contiguous()
    v = 0.1 * random(lower, 2, n, 2) / n**0.5
    expected, junk = potrf.cholesky_update(lower, v, downdate=downdate).L, lower + upper_junk(lower)
    for each in (junk, junk.mT.contiguous().mT, junk.repeat_interleave(2, -1)[..., ::2]):
        assert torch.equal(
            potrf.cholesky_update(each, v.mT.contiguous().mT, downdate=downdate).L, expected
        )
    assert torch.equal(
        potrf.cholesky_update(junk.mT, v, downdate=downdate, upper=True).L, expected.mT
    )
    assert_near(
        potrf.cholesky_update(lower * random(lower, n).sign(), v, downdate=downdate).L, expected
    )


@pytest.mark.parametrize(("of_l", "of_v"), [((), (3,)), ((3,), ()), ((2, 1), (3,)), ((0,), ())])
def test_batches_broadcast(spd, of_l, of_v):
    lower = torch.linalg.cholesky(spd(*of_l, 5))
    v = random(lower, *of_v, 5, 2)
    updated, info = potrf.cholesky_update(lower, v)
    assert_near(updated, exact_update(lower, v))
    assert info.shape == updated.shape[:-2] and info.dtype == torch.int32


@each_dtype
@pytest.mark.parametrize(("n", "k"), [(6, 1), (100, 3), (600, 1), (300, 10)])
def test_a_downdate_that_leaves_no_factor_sets_info(spd, n, k, dtype):
    lower = torch.linalg.cholesky(spd(5, n).to(dtype))
    v, orders = 0.01 * random(lower, 5, n, k) / n, [1, n // 3, n, 0, 2]
    for matrix, order in enumerate(orders[:3]):
        v[matrix, order - 1, 0] = 9
    v[4, 1, -1] = torch.nan
    found, info = potrf.cholesky_update(lower, v, downdate=True)
    assert info.tolist() == orders
    assert torch.equal(found[3], potrf.cholesky_update(lower[3], v[3], downdate=True).L)
    eye = torch.eye(n).to(lower)
    assert potrf.cholesky_update(eye, eye[:, 2:3], downdate=True).info == 3


@pytest.mark.parametrize("n", [4, 300])
def test_a_factor_may_grow_from_zeros(spd, n):
    v = torch.eye(n).to(spd(1))[:, :3] + 0.1 * random(spd(1), n, 3)
    lower, info = potrf.cholesky_update(v.new_zeros(n, n), v)
    assert info == 4
    assert_close(lower @ lower.mT, v @ v.mT)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 2.0**100),
        (torch.float32, 2.0**-100),
        (torch.float64, 2.0**900),
        (torch.float64, 2.0**-900),
    ],
)
@pytest.mark.parametrize("downdate", [False, True])
def test_the_square_need_not_be_in_range(spd, dtype, scale, downdate):
    lower = torch.linalg.cholesky(spd(40).to(dtype))
    v = 0.01 * random(lower, 40, 2)
    scaled, plain = (
        potrf.cholesky_update(s * lower, s * v, downdate=downdate).L for s in (scale, 1)
    )
    assert_close(scaled / scale, plain, rtol=0, atol=torch.finfo(dtype).eps)


def test_it_is_accurate_where_the_square_is_singular_in_float32(spd):
    lower = torch.linalg.cholesky(spd(40)) * torch.logspace(0, -6, 40).to(spd(1))
    v = lower @ random(lower, 40, 1)
    found, info = potrf.cholesky_update(lower, v)
    truth = exact_update(lower, v)
    assert info == 0 and (found - truth).norm() < 1e-6 * truth.norm()
    assert potrf.cholesky_ex(lower @ lower.mT + v @ v.mT).info != 0


def rotate(lower, v, sign):
    """LINPACK's way, in numpy and in place."""
    v = v.copy()
    for k in range(len(v)):
        root = numpy.sqrt(lower[k, k] ** 2 + sign * v[k] ** 2)
        c, s, lower[k, k] = root / lower[k, k], v[k] / lower[k, k], root
        lower[k + 1 :, k] = (lower[k + 1 :, k] + sign * s * v[k + 1 :]) / c
        v[k + 1 :] = c * v[k + 1 :] - s * lower[k + 1 :, k]


@each_dtype
@pytest.mark.parametrize("size", [0.03, 1])
@pytest.mark.slow
def test_a_thousand_updates_and_downdates_drift_no_more_than_plain_rotations(spd, dtype, size):
    start = torch.linalg.cholesky(spd(24).to(dtype))
    ours, plain = start, start.cpu().numpy().copy()
    for v in size * random(start, 500, 24, 1):
        for sign in (1, -1):
            ours = potrf.cholesky_update(ours, v, downdate=sign < 0).L
            rotate(plain, v[:, 0].cpu().numpy(), sign)
    assert (ours - start).norm() <= (torch.from_numpy(plain).to(start) - start).norm()


def test_any_order_of_the_blocks_gives_the_same_bits():
    lower, results = torch.linalg.cholesky(ranges.dense(600)).expand(2, -1, -1), []
    for seed, resident in enumerate((1, 2, 6)):
        with library_on(Emulator(seed=seed, resident_blocks=resident)):
            results.append(potrf.cholesky_update(lower, random(lower, 600, 2)).L)
    assert all(torch.equal(each, results[0]) for each in results)


@pytest.mark.parametrize("downdate", [False, True])
@pytest.mark.parametrize("upper", [False, True])
def test_derivatives_agree_with_differences(spd, downdate, upper):
    def update(factor, v):
        return potrf.cholesky_update(factor, v, downdate=downdate, upper=upper).L

    factor = (spd(2, 3).double() + torch.eye(3).to(spd(1))).requires_grad_()
    operands = factor, (0.2 * random(factor, 3, 2)).requires_grad_()
    assert gradcheck(update, operands, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(update, operands, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128, torch.float16])
def test_other_devices_and_dtypes(dtype):
    v = torch.randn(2, 6, 2, dtype=dtype, generator=ranges.generator())
    lower = torch.linalg.cholesky(ranges.dense(6) + torch.eye(6)).to(dtype)
    tolerances = {"rtol": 0, "atol": 50 * torch.finfo(dtype).eps}
    upper, info = potrf.cholesky_update(lower.mH, v, upper=True)
    assert_close(upper.mH @ upper, lower @ lower.mH + v @ v.mH, **tolerances)
    assert_close(
        potrf.cholesky_update(upper.mH, v, downdate=True).L, lower.expand(2, 6, 6), **tolerances
    )
    assert (
        not info.any() and potrf.cholesky_update(lower, 9 * lower[:, 2:3], downdate=True).info == 3
    )


def test_bad_arguments_are_named(spd):
    a = spd(2, 3)
    for factor, v, cause in (
        (a, a[:, :2], r"V must have shape \(\*, 3, k\)"),
        (a, a[0, 0], "V must have at least 2 dimensions"),
        (a, spd(3, 3), "must match the size"),
        (a, a.double(), "V and L to have the same dtype"),
        (a[:, :2], a, "square"),
    ):
        with pytest.raises(ValueError, match=cause):
            potrf.cholesky_update(factor, v)
