"""Every function in float64: results, range, `info`, layouts, configs, the patch, derivatives."""

import contextlib
import functools
import itertools

import numpy
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import potrf
from potrf.factor.float64 import LARGE_SIDE, Float64Config, Float64Plan
from potrf.ops import coverage
from tests import ranges
from tests.backends import Emulator, Gpu, large_float64_tiles
from tests.operations import each_operation, random, report_of, upper_junk
from tests.test_solve_derivatives import FUNCTIONS
from tools.operations import OPERATIONS, TORCH
from tools.singular import integer_product

CONFIGS = {
    "forwarded": Float64Config(forwards=True),
    "flagged": Float64Config(),
    "large": Float64Config(LARGE_SIDE),
    "panels": Float64Config(LARGE_SIDE, panel=2),
}
each_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
close = functools.partial(assert_close, rtol=1e-11, atol=1e-11)


@pytest.fixture
def spd64(spd):
    """With all 53 bits in use."""
    return lambda *shape: spd(*shape).double() / 0.7


def factor_by(backend, a, config, layout=0):
    factor, info = (
        torch.full_like(a, torch.nan),
        torch.full(a.shape[:1], 77, dtype=torch.int32, device=a.device),
    )
    source = a.mT.contiguous() if layout & 1 else a.contiguous()
    plan = Float64Plan(backend.gpu, *a.shape[:2], layout, config)
    plan.enqueue(source.data_ptr(), factor.data_ptr(), info.data_ptr(), 0)
    return factor.mT if layout & 2 else factor, info


def backward_error(factor, a):
    """In more than float64, whose own errors would be as large."""
    factor, a = (each.cpu().numpy().astype(numpy.longdouble) for each in (factor, a))
    return float(numpy.linalg.norm(factor @ factor.T - a) / numpy.linalg.norm(a))


def kernel_matrix(n, noise):
    points = torch.rand(n, 2, generator=ranges.generator(), dtype=torch.float64)
    return (-8 * (points[:, None] - points).square().sum(-1)).exp() + noise * torch.eye(n)


@pytest.mark.parametrize("n", [1, 3, 4, 7, 16, 17, 32, 33, 63, 64, 65, 128, 129, 200])
def test_the_factor_is_torchs_from_either_triangle_in_any_layout(spd64, launches, n):
    a = spd64(3, n)
    expected, lower = torch.linalg.cholesky(a), a + upper_junk(a)
    shifted = torch.cat([a.new_zeros(1), lower.flatten()])[1:].view_as(a)
    for each in (lower, lower.mT.contiguous().mT, shifted):
        close(potrf.cholesky(each, precision="medium"), expected)
    close(potrf.cholesky(lower.mT, upper=True), expected.mT)
    by_columns = torch.full_like(a, torch.nan).mT
    close(potrf.cholesky(lower, out=by_columns), expected)
    assert len(launches) >= 5 and not by_columns.triu(1).any()


@each_config
@pytest.mark.parametrize(("n", "layout"), [(260, 0), (263, 1), (256, 2), (391, 3)])
def test_every_config_factors(backend, config, n, layout):
    a = torch.stack([ranges.dense(n, seed) for seed in range(2)]).double().to(backend.device)
    factor, info = factor_by(backend, a + upper_junk(a), config, layout)
    close(factor, torch.linalg.cholesky(a))
    assert not info.any() and not factor.triu(1).any()


@each_config
def test_any_order_of_the_blocks_gives_the_same_bits(config):
    a = torch.stack([ranges.dense(300), -ranges.dense(300)]).double()
    alone = factor_by(Emulator(resident_blocks=1), a, config)
    for seed, resident in enumerate((2, 5, 16)):
        factor, info = factor_by(Emulator(seed=seed, resident_blocks=resident), a, config)
        assert torch.equal(factor[0], alone[0][0]) and info.tolist() == [0, 1]


@pytest.mark.parametrize("fault", ["ld_acquire in await_progress", "mbarrier_wait in subtract"])
def test_a_missing_wait_shows(fault):
    a, config = ranges.dense(300).double()[None], CONFIGS["flagged"]
    right = factor_by(Emulator(), a, config)[0]
    assert not all(
        torch.equal(factor_by(Emulator(fault=fault, seed=seed), a, config)[0], right)
        for seed in range(3)
    )


@pytest.mark.parametrize("n", [20, 60, 120, 270])
@pytest.mark.parametrize("scale", [1, 1e-250, 1e250])
def test_the_backward_error_is_at_most_four_times_torchs(library, n, scale):
    graded = ranges.scaled(ranges.dense(n).double(), 20)
    for a in (
        ranges.dense(n).double(),
        kernel_matrix(n, n * 1e-13),
        ranges.penalty(n, 1e30).double(),
        graded,
    ):
        a = (a * scale).to(library.device)
        assert backward_error(potrf.cholesky(a), a) <= 4 * max(
            backward_error(torch.linalg.cholesky(a), a), 2**-53
        )


@pytest.mark.parametrize("n", [5, 40, 140])
@pytest.mark.parametrize("exponent", [-1060, -1030, 1010])
def test_pivots_may_be_subnormal_or_huge(spd64, n, exponent):
    lower = (torch.ones(n, n).tril() + 2 * torch.eye(n)).to(spd64(1))
    root = 2.0 ** (exponent // 2)
    assert torch.equal(potrf.cholesky(lower @ lower.mT * root * root), lower * root)


@pytest.mark.parametrize(("n", "columns"), [(8, 1), (40, 40), (150, 2), (150, 40)])
@pytest.mark.parametrize("size", [5e-324, 1e-310, 1.7e308])
def test_a_diagonal_of_any_size_divides(spd64, n, columns, size):
    a = size * torch.eye(n).to(spd64(1))
    close(
        potrf.solve_triangular(a, a.new_full((n, columns), size), upper=False),
        a.new_ones(n, columns),
    )


@pytest.mark.parametrize("n", [2, 30, 64, 100, 260])
def test_info_is_the_first_minor_that_is_singular_negative_or_not_finite(spd64, n):
    singular, orders = integer_product(4, n, 1, (0, 4))
    spoiled = spd64(6, n)
    for matrix, value in zip(spoiled, (torch.nan, torch.inf, -1.0), strict=False):
        matrix[n // 2, n // 2] = value
    spoiled[3, -1, 0], spoiled[4] = torch.nan, torch.nan
    a = torch.cat([singular.to(spoiled), spoiled])
    expected = [*orders.tolist(), *[n // 2 + 1] * 3, n, 1, 0]
    factor, info = potrf.cholesky_ex(a)
    assert info.tolist() == expected == potrf.spd_solve_ex(a, a[..., :1]).info.tolist()
    close(factor[-1], torch.linalg.cholesky(a[-1]))


@pytest.mark.parametrize("n", [3, 40, 100, 200])
def test_only_the_matrices_that_fail_take_a_jitter_which_keeps_all_its_digits(spd64, n):
    a = spd64(4, n)
    a[1], a[2], a[3] = 1, -1e-8 * torch.eye(n), torch.nan
    jitters = [1e-12 / 3, 1e-7 / 3]
    factor, info, taken = potrf.cholesky_jittered(a, jitters)
    assert info.tolist() == [0, 0, 0, 1] and taken.tolist() == [0, *jitters, jitters[1]]
    shifted = a + taken[:, None, None] * torch.eye(n).to(a)
    assert_close((factor @ factor.mT)[:3], shifted[:3], rtol=0, atol=2e-14)
    assert torch.equal(factor[0], potrf.cholesky(a[0])) and not factor[:3].triu(1).any()
    assert potrf.cholesky_jittered(-a[:1], 1e300).jitter == 1e300


@each_operation
@pytest.mark.parametrize("n", [1, 5, 16, 17, 33, 64, 65, 130, 391])
def test_the_solves_are_torchs(spd64, launches, operation, n):
    a = spd64(2, n)
    for columns in (1, 7, min(n + 3, 140)) if "solve" in operation.name else (n,):
        assert operation.error(potrf, *operation.operands(a, random(a, 2, n, columns))) < 2e-14
    assert launches


@each_operation
@pytest.mark.parametrize("n", [130, 256, 301])
def test_so_they_are_with_large_tiles(spd64, launches, operation, n):
    a = spd64(1, n)
    with large_float64_tiles():
        assert operation.error(potrf, *operation.operands(a, random(a, 1, n, n))) < 2e-14
    assert any(str(LARGE_SIDE) in each.kernel.name for each in launches)


@pytest.mark.parametrize("tiles", [contextlib.nullcontext, large_float64_tiles])
def test_a_long_sums_first_term_does_not_absorb_all_the_others(library, tiles):
    """This inverse's first entry is 1, plus 599 terms that are each a quarter of its last place."""
    factor = torch.eye(600, dtype=torch.float64, device=library.device)
    factor[1:, 0] = 2.0**-27
    with tiles():
        assert 1 < potrf.cholesky_inverse(factor)[0, 0] <= 1 + 150 * 2.0**-52


@pytest.mark.parametrize(("n", "columns"), [(30, 20), (132, 70), (133, 71), (400, 2)])
def test_any_triangle_is_solved_from_either_side_in_either_layout(spd64, n, columns):
    a = spd64(n) + torch.eye(n).to(spd64(1))
    for upper, left, flips in itertools.product((False, True), repeat=3):
        options = {"upper": upper, "left": left, "unitriangular": left != flips}
        b = random(a, n, columns) if left else random(a, columns, n)
        junk = upper_junk(a, 1 - options["unitriangular"])
        given = a + (junk.mT if upper else junk), b
        given = [each.mT.contiguous().mT if flips else each for each in given]
        close(
            potrf.solve_triangular(*given, **options),
            torch.linalg.solve_triangular(a, b, **options),
        )


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_derivatives_agree_with_differences(spd64, function):
    operands = (spd64(2, 3) + torch.eye(3).to(spd64(1))).requires_grad_(), spd64(3).requires_grad_()
    ours = functools.partial(function, potrf)
    assert gradcheck(ours, operands, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(ours, operands, fast_mode=True)


@pytest.mark.parametrize("n", [6, 40, 140])
def test_the_patch_takes_it(spd64, n):
    def step(a):
        factor = torch.linalg.cholesky(a)
        terms = (
            torch.cholesky_solve(a[..., :2], factor),
            torch.cholesky_inverse(factor),
            torch.linalg.solve_triangular(factor, a, upper=False),
            torch.linalg.solve(a, a[..., :2] + 1),
            torch.linalg.inv(a),
            torch.logdet(a),
        )
        return *terms, torch.autograd.grad(sum(each.sin().sum() for each in terms), a)[0]

    a = spd64(2, n).requires_grad_()
    expected = step(a)
    with potrf.patch(spd=True) as handle:
        assert_close(step(a), expected, rtol=1e-9, atol=1e-9)
    assert set(report_of(handle).values()) == {(1, 0, "")}


@pytest.mark.parametrize("n", [6, 40, 140])
def test_an_asymmetry_that_float32_would_not_see_goes_to_lu(spd64, n):
    a = spd64(2, n)
    a = a + 1e-11 * a.triu(1)
    expected = torch.linalg.solve(a, a[..., :1])
    with potrf.patch(spd=True) as handle:
        assert_close(torch.linalg.solve(a, a[..., :1]), expected, rtol=0, atol=1e-14)
    assert report_of(handle)["solve"] == (0, 1, "not symmetric (1)")


def test_a_card_with_slow_fp64_leaves_it_to_torch_and_info_still_sees_nan(
    spd64, launches, monkeypatch
):
    monkeypatch.setattr(coverage, "has_fast_fp64", lambda _: False)
    a = spd64(2, 40)
    expected = torch.linalg.cholesky(a)
    with potrf.patch() as handle:
        assert torch.equal(torch.linalg.cholesky(a), expected)
    assert report_of(handle)["cholesky"] == (0, 1, f"{coverage.SLOW_FP64} (1)")
    a[0], a[1, 5, 5] = torch.nan, torch.inf
    assert potrf.cholesky_ex(a).info.tolist() == potrf.cholesky_jittered(a).info.tolist() == [1, 6]
    with pytest.raises(torch.linalg.LinAlgError):
        potrf.spd_solve(a[1], a[1])
    assert not launches


def test_operands_of_two_dtypes_are_refused_by_the_operators(spd):
    with pytest.raises(ValueError, match="both float32 or both float64"):
        torch.ops.potrf.cholesky_solve(spd(3), spd(3).double(), False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n"), [(300, 100), (300, 300), (3, 1001), (40, 1024), (1, 4100), (1, 7001)]
)
def test_at_size_the_residuals_are_at_most_four_times_torchs(batch, n):
    for one in (kernel_matrix(n, n * 1e-13), ranges.dense(n).double() / 0.7):
        a = one.cuda().repeat(batch, 1, 1)
        ours, torchs = potrf.cholesky(a), torch.linalg.cholesky(a)
        assert (ours == ours[0]).all() and (ours[0] @ ours[0].T - a[0]).norm() <= 4 * (
            torchs[0] @ torchs[0].T - a[0]
        ).norm()
        for b in (random(a, n, 1), random(a, n, n)):
            ours, theirs = (
                (a[0] @ by.cholesky_solve(b, torchs)[-1] - b).norm() for by in (potrf, TORCH)
            )
            assert ours <= 4 * theirs
    for name in ("cholesky_inverse", "backward"):
        assert OPERATIONS[name].error(potrf, *OPERATIONS[name].operands(a, a)) < 1e-13


@pytest.mark.gpu
@each_config
def test_a_thousand_repeats_give_the_same_bits(config):
    a = ranges.dense(1100).double().cuda().repeat(5, 1, 1)
    first = factor_by(Gpu(), a, config)[0]
    assert not torch.stack(
        [(factor_by(Gpu(), a, config)[0] != first).any() for _ in range(1000)]
    ).any()
