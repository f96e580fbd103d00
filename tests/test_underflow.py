"""Matrices whose tiny entries count are redone in plain FP32, and no others are."""

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.tiled import PanelConfig, TileConfig, WideConfig
from tests import ranges

HIGHEST, UNGUARDED = AttemptPolicy("highest"), AttemptPolicy("highest", Attempt.ABANDONED)
KERNELS = {
    "per_block": (81, PerBlockConfig()),
    "resting per block": (144, PerBlockConfig()),
    "folded per block": (177, PerBlockConfig(7, folded=True)),
    "tiles": (289, TileConfig()),
    "wide": (676, WideConfig()),
    "panels": (529, PanelConfig(width=128)),
}
PENALTIES = (ranges.penalty, ranges.mass_penalty, ranges.shuffled_penalty, ranges.bordered)
SIZES = (1e8, 1e10, 1e14, 1e20, 1e35)
each_kernel = pytest.mark.parametrize(("n", "config"), KERNELS.values(), ids=KERNELS)
each_family = pytest.mark.parametrize(("n", "config"), [KERNELS["per_block"], KERNELS["tiles"]])


def solve_errors(a, solves, scales=1.0):
    """Each solve's distance from float64's, where all unknowns are near 1. It gets the system with
    its rows and columns times `scales`."""
    b = (a.double() @ ranges.smooth_solution(a.shape[-1]).to(a.device)).float()
    truth = torch.cholesky_solve(b.double(), torch.linalg.cholesky(a.double()))
    scales = (scales * torch.ones_like(a[..., 0]))[..., None]
    found = (scales * solve(scales * a * scales.mT, scales * b) for solve in solves)
    return [(x - truth).norm(dim=(-2, -1)) / truth.norm(dim=(-2, -1)) for x in found]


def by_torch(a, b):
    return torch.cholesky_solve(b, torch.linalg.cholesky(a))


def assert_solves_as_torch_does(a, solve, scales=1.0):
    """An error under two roundings is luck."""
    ours, torchs = solve_errors(a, (solve, by_torch), scales)
    assert (ours <= 4 * torchs.clamp(min=2**-23)).all(), (ours, torchs)


def solver(backend, config):
    return lambda a, b: torch.cholesky_solve(b, backend.factor(a, HIGHEST, config)[0])


def are_redone(backend, a, config):
    a = a.to(backend.device)
    factors = (backend.factor(a, policy, config)[0] for policy in (HIGHEST, UNGUARDED))
    return torch.ne(*factors).any((1, 2)).tolist()


def test_a_large_matrix_that_lacks_only_range_is_redone_on_the_tensor_cores(backend):
    """So its first column of tiles, which has no updates, is all that matches plain FP32's."""
    a = ranges.bordered(300, 1e30)[None].to(backend.device)
    plain = backend.factor(a, AttemptPolicy("highest", is_plain=True), TileConfig())[0].tril()
    factor, attempts = backend.factor(a, HIGHEST, TileConfig())
    assert attempts == [Attempt.PLAIN] and torch.equal(factor[..., :128], plain[..., :128])
    assert not torch.equal(factor, plain)
    torch.testing.assert_close(factor, plain)


@each_kernel
def test_every_kernel_keeps_a_penalty(backend, n, config):
    a = torch.stack([ranges.penalty(n, 1e30), ranges.mass_penalty(n, 1e16)])
    assert_solves_as_torch_does(a.to(backend.device), solver(backend, config))


@each_kernel
def test_every_kernel_writes_the_whole_factor_whether_a_guard_failure_stands_or_not(
    backend, n, config
):
    grid, nearly_singular = ranges.grid(n)[0], 1.3 + 1e-5 * torch.eye(n)
    a = torch.stack([ranges.scaled(grid, 12), grid / 4, ranges.penalty(n, 1e20), nearly_singular])
    factor = backend.factor(a.to(backend.device), HIGHEST, config)[0].cpu().double()
    roots = a.diagonal(0, 1, 2).double().sqrt()[..., None]
    assert ((factor @ factor.mT - a).abs() <= 2e-5 * roots * roots.mT).all()
    assert not factor.triu(1).any()


@pytest.mark.parametrize("make", PENALTIES)
@pytest.mark.parametrize("n", [65, 260])
def test_a_penalty_of_any_size_is_solved_as_torch_solves_it(library, make, n):
    a = torch.stack([make(n, size) for size in SIZES])
    assert_solves_as_torch_does(a.to(library.device), potrf.spd_solve)


@pytest.mark.gpu
@pytest.mark.parametrize("make", PENALTIES)
@pytest.mark.parametrize("n", [65, 128, 200, 368, 512, 1000, 2049, 5000])
def test_so_it_is_at_any_order_alone_and_in_a_batch(make, n):
    a = torch.stack([make(n, size) for size in SIZES]).cuda()
    for each in (*a, a, a.repeat(60, 1, 1)) if n <= 1000 else (*a, a):
        assert_solves_as_torch_does(each, potrf.spd_solve)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [72, 136, 152, 200, 360, 600])
def test_blocks_that_share_a_multiprocessor_redo_their_matrices_to_the_same_bits(n):
    factor, info = potrf.cholesky_ex(ranges.penalty(n, 1e20).cuda().repeat(1500, 1, 1))
    assert not info.any() and (factor == factor[0]).all()


@pytest.mark.parametrize("n", [263, 324])
@pytest.mark.parametrize("hard", ["tiny entries", "nearly singular"])
def test_a_redo_reads_only_the_lower_triangle_in_either_layout(library, n, hard):
    a = ranges.bordered(n, 1e30) if hard == "tiny entries" else 1.3 + 1e-6 * torch.eye(n)
    a = a.to(library.device)
    expected = potrf.cholesky(a)
    blind = a.masked_fill(torch.ones_like(a).triu(1) == 1, torch.nan)
    for each in (blind, blind.mT.contiguous().mT):
        assert torch.equal(potrf.cholesky(each), expected)
        with potrf.patch(wait=True):
            assert torch.equal(torch.linalg.cholesky(each), expected)


@pytest.mark.parametrize("n", [81, 260])
def test_so_it_is_under_the_patch_as_an_upper_factor_and_with_a_jitter(library, n):
    def patched(a, b):
        with potrf.patch():
            return by_torch(a, b)

    def upper(a, b):
        return potrf.cholesky_solve(b, potrf.cholesky(a, upper=True), upper=True)

    def jittered(a, b):
        singular = a.clone()
        singular[0, 0] = -1e30
        factor, _, jitter = potrf.cholesky_jittered(singular, 2e30)
        assert jitter == 2e30
        exact = torch.linalg.cholesky(singular.double() + 2e30 * torch.eye(n).to(a))
        assert torch.allclose(factor[1:, 0].double(), exact[1:, 0], rtol=1e-6, atol=0)
        return potrf.cholesky_solve(b, potrf.cholesky_jittered(a).L)

    for solve in (patched, upper, jittered):
        assert_solves_as_torch_does(ranges.penalty(n, 1e30).to(library.device), solve)


@each_family
def test_weak_rows_are_found_where_the_diagonal_is_even(backend, n, config):
    makers = ranges.penalty, ranges.shuffled_penalty, ranges.bordered
    a = torch.stack([make(n, 1e24) for make in makers]).to(backend.device)
    scales = torch.stack([ranges.equilibrating_scales(each) for each in a])
    assert_solves_as_torch_does(a, solver(backend, config), scales)


@pytest.mark.parametrize(("n", "config"), [(87, PerBlockConfig()), (279, TileConfig())])
def test_so_is_any_weak_row_of_a_last_register_tile_that_is_not_whole(backend, n, config):
    a = ranges.dense(n).repeat(8, 1, 1)
    for each, row in zip(a[1:], range(n - 7, n), strict=True):
        entry = each[row, row].item()
        each[row] *= 1e-12
        each[:, row] *= 1e-12
        each[row, row] = entry
    assert are_redone(backend, a, config) == [False] + [True] * 7


@each_family
@pytest.mark.parametrize("size", [1e12, 1e24])
def test_so_are_weak_blocks(backend, n, config, size):
    blocks = (ranges.weak_block(n, size, first) for first in (5, 64, n - 3))
    a = torch.stack([ranges.mass_penalty(n, size), ranges.shuffled_mass_penalty(n, size), *blocks])
    a = a.to(backend.device)
    scales = torch.stack([ranges.equilibrating_scales(each) for each in a])
    assert_solves_as_torch_does(a, solver(backend, config), scales)


@each_family
def test_so_are_uneven_rows_that_only_the_fill_joins(backend, n, config):
    a = ranges.graded(n, 1e24)[None].to(backend.device)
    assert solve_errors(a, [solver(backend, config)])[0] < 1e-4
    unguarded = backend.factor(a, UNGUARDED, config)[0]
    assert solve_errors(a, [lambda _, b: torch.cholesky_solve(b, unguarded)])[0] > 1e-3


@pytest.mark.parametrize(("n", "config"), [KERNELS["folded per block"], KERNELS["tiles"]])
@pytest.mark.parametrize("size", [1e12, 1e24])
def test_so_they_are_after_the_caller_has_evened_the_diagonal(backend, n, config, size):
    a = torch.stack([ranges.graded(n, size), ranges.shuffled(ranges.graded(n, size))]).to(
        backend.device
    )
    scales = torch.stack([ranges.equilibrating_scales(each) for each in a])
    assert (solve_errors(a, [solver(backend, config)], scales)[0] < 2e-5).all()
    assert are_redone(backend, scales[..., None] * a * scales[:, None], config) == [True] * 2


@each_family
@pytest.mark.parametrize(("corner", "border"), [(1e30, 1.0), (1.0, 1e-15), (1e38, 1e-15)])
def test_a_bordered_matrixs_last_row_is_accurate(backend, n, config, corner, border):
    a = ranges.bordered(n, corner)[None].to(backend.device)
    a[0, -1, :-1] *= border
    truth = torch.linalg.cholesky(a.double(), upper=False)[0, -1, :-1]
    found = backend.factor(a, HIGHEST, config)[0][0, -1, :-1]
    assert (found - truth).norm() < 2e-6 * truth.norm()


@each_family
def test_a_matrix_that_is_merely_scaled_is_not_redone(backend, n, config):
    kernel = backend.input(1, n, "rbf", 2)[0].cpu()
    plain = ranges.dense(n), ranges.grid(n)[0], kernel, torch.eye(n)
    a = torch.stack([*(ranges.scaled(each, 15) for each in plain), ranges.penalty(n, 1e20)])
    assert are_redone(backend, a, config) == [False] * len(plain) + [True]


@each_family
def test_nor_is_one_whose_tiny_entries_do_no_harm(backend, n, config):
    points = torch.arange(n) / 3
    decaying = (-(points[:, None] - points).abs()).exp()
    padded = torch.block_diag(ranges.dense(n - 20), 1e30 * torch.eye(20))
    a = torch.stack([decaying, padded, torch.eye(n) + 1e-7 * ranges.dense(n), 1e30 * decaying])
    assert are_redone(backend, a, config) == [False] * 4


@each_family
def test_nor_is_one_that_only_starts_as_a_weak_block_does(backend, n, config):
    points = 40 * torch.rand(4, n, 1, generator=ranges.generator(), dtype=torch.float64)
    kernels = (-0.5 * (points - points.mT) ** 2).exp().float() + 0.1 * torch.eye(n)
    blocks = torch.block_diag(ranges.dense(20), ranges.dense(n - 20))
    cancelled = ranges.dense(n) + 4 * torch.eye(n)
    cancelled[0, 1:40] = cancelled[1:40, 0] = 1e-16
    cancelled[1, 2:40] = cancelled[2:40, 1] = 0
    assert not any(are_redone(backend, torch.stack([*kernels, blocks, cancelled]), config))
