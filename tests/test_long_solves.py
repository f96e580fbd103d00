"""Solves with few right-hand sides and a large order, which invert T's tiles where that is safe."""

import pytest
import torch

import potrf
from tests import ranges
from tests.backends import Emulator, library_on
from tests.operations import random, upper_junk

pytestmark = pytest.mark.slow

N = 1100


def backward_error(t, x, b):
    """The worst row's residual, over the sum of its terms."""
    t, x = t.double(), x.double()
    return float(((t @ x - b).abs() / (t.abs() @ x.abs()).clamp(min=1e-300)).max())


def triangles(like):
    noise = random(like, N, N).tril(-1)
    points = torch.linspace(0, 1, N).to(like)
    kernel = (-300 * (points[:, None] - points) ** 2).exp().double() + 1e-6 * torch.eye(N).to(like)
    ill = noise / N + torch.eye(N).to(like)
    ill[780:880, 780:880] += 1.5 * noise[780:880, 780:880]
    return {
        "dense": torch.linalg.cholesky(ranges.dense(N).to(like)),
        "kernel": torch.linalg.cholesky(kernel).to(like),
        "ill-conditioned": ill,
        "scaled": ranges.scaled((noise / N).cpu() + torch.eye(N), 8).to(like),
    }


@pytest.mark.parametrize("name", ["dense", "kernel", "ill-conditioned", "scaled"])
@pytest.mark.parametrize("upper", [False, True])
def test_any_triangle_has_a_small_backward_error(spd, launches, name, upper):
    t = triangles(spd(1))[name]
    t, junk = (t.mT, upper_junk(t).mT) if upper else (t, upper_junk(t))
    b = t @ random(t, N, 2)
    x = potrf.solve_triangular(t + junk, b, upper=upper)
    assert backward_error(t, x, b) < 10 * 2**-23  # substitution alone gives up to 7.6
    assert launches[-1].kernel.name == "long_trsv_kernel"


def error_in_small_integers(device):
    """One tile's inverse has entries up to 3^40. Substitution makes no error at all."""
    t, x = torch.eye(N, device=device), torch.ones(N, 1, device=device)
    t.diagonal(-1)[780:820] = -3
    return float((potrf.solve_triangular(t, t @ x, upper=False) - x).abs().max())


def test_a_tile_whose_inverse_would_not_serve_takes_substitution(library):
    assert error_in_small_integers(library.device) == 0


def test_without_its_check_it_would_be_wrong():
    emulator, check = Emulator(), "is_real && !(is_small("
    source = emulator.gpu.sources["solve/long_trsv.cuh"]
    assert check in source
    emulator.gpu.sources = {
        **emulator.gpu.sources,
        "solve/long_trsv.cuh": source.replace(check, f"false && {check}"),
    }
    with library_on(emulator):
        assert error_in_small_integers("cpu") > 1


def test_a_unit_diagonal_is_not_read_and_a_zero_spoils_only_what_follows(spd):
    t = triangles(spd(1))["dense"]
    b = random(t, N, 1)
    for options, count in (({"unitriangular": True}, N), ({}, 800)):
        t[800, 800] = 0
        ours, torchs = (
            by.solve_triangular(t, b, upper=False, **options) for by in (potrf, torch.linalg)
        )
        torch.testing.assert_close(ours[:count], torchs[:count], rtol=1e-4, atol=1e-4)
        assert not ours[count:801].isfinite().any()


def test_any_order_of_the_blocks_gives_the_same_bits():
    lower, results = torch.linalg.cholesky(ranges.dense(N)), []
    for seed, resident in enumerate((1, 3, 12)):
        with library_on(Emulator(seed=seed, resident_blocks=resident)):
            results.append(potrf.cholesky_solve(lower[:, :1], lower))
    assert all(torch.equal(each, results[0]) for each in results)
    torch.testing.assert_close(
        results[0], torch.cholesky_solve(lower[:, :1], lower), rtol=1e-4, atol=1e-4
    )
