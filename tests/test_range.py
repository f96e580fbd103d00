"""Every function over the whole of FP32's range, and the tensor cores' truncation."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import potrf
from tests import ranges
from tests.backends import Emulator, library_on
from tests.operations import random
from tools.operations import OPERATIONS, TORCH

LARGEST = torch.finfo(torch.float32).max
each_kernel = pytest.mark.parametrize(("n", "columns"), [(8, 1), (40, 40), (150, 2), (150, 40)])


@each_kernel
@pytest.mark.parametrize("size", [1e-45, 1e-39, LARGEST])
def test_a_diagonal_of_any_size_divides(spd, n, columns, size):
    a = size * torch.eye(n).to(spd(1))
    x = potrf.solve_triangular(a, a.new_full((n, columns), size), upper=False)
    torch.testing.assert_close(x, torch.ones_like(x), rtol=2**-22, atol=0)


@each_kernel
def test_a_right_hand_side_may_hold_the_largest_number(spd, n, columns):
    a = torch.eye(n).to(spd(1))
    b = a.new_ones(n, columns)
    b[0], b[1], a[-1, 0] = LARGEST, -LARGEST, 0.25
    expected = torch.linalg.solve_triangular(a.double(), b.double(), upper=False).float()
    torch.testing.assert_close(potrf.solve_triangular(a, b, upper=False), expected)


def test_so_may_each_term_of_a_solve_or_of_the_inverse(spd):
    x = (0.8 + 0.1 * random(spd(1), 150, 40).tanh()) * LARGEST
    a = 0.1 * torch.eye(150).to(x)
    a[128:, :22] = 0.9137 * torch.eye(22)
    found = potrf.solve_triangular(a, (a.double() @ x.double()).float(), upper=False)
    torch.testing.assert_close(found, x, rtol=1e-5, atol=0)
    lower = x[:, 0].rsqrt().diag()
    torch.testing.assert_close(potrf.cholesky_inverse(lower), x[:, 0].diag())


@each_kernel
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [(1, 1e-38), (1e-38, 1e-38), (1e-38, 1e-20), (1e-38, 0.1), (1e38, 1), (1e38, 1e37)],
)
def test_a_solve_at_either_end_is_as_accurate_as_torchs(spd, n, columns, of_a, of_b):
    operation, a = OPERATIONS["solve_triangular"], spd(n)
    lower, b = operation.operands(a, random(a, n, columns))
    operands = lower * of_a, b * of_b
    assert operation.error(potrf, *operands) <= 4 * max(operation.error(TORCH, *operands), 2**-24)


@pytest.mark.parametrize("n", [40, 200])
def test_an_inverse_of_subnormal_numbers_is_rounded_to_the_nearest(library, n):
    a, operation = 5e37 * (ranges.grid(n)[0] + torch.eye(n)), OPERATIONS["cholesky_inverse"]
    operands = operation.operands(a.to(library.device), a)
    errors = operation(potrf, *operands) - operation(TORCH, operands[0].double(), a)
    assert errors.square().mean().sqrt() < 2**-149


@pytest.mark.parametrize("n", [40, 200])
@pytest.mark.parametrize("scale", [1e-37, 1e37])
def test_so_is_a_log_determinants_gradient(spd, n, scale):
    def gradient(by, a):
        a = a.clone().requires_grad_()
        return torch.autograd.grad(by.cholesky_ex(a).L.diagonal().log().sum(), a)[0].double()

    a = spd(n) * scale
    truth = gradient(TORCH, a.double())
    assert (gradient(potrf, a) - truth).norm() <= 4 * (gradient(TORCH, a) - truth).norm()


# For each function, the powers of A's scales that its second operand's rows have, and that undo
# those of its result's rows and of its columns.
SCALINGS = {
    "cholesky": (0, -1, 0),
    "cholesky_jittered": (0, -1, 0),
    "solve_triangular": (1, 0, 0),
    "cholesky_solve": (1, 1, 0),
    "spd_solve": (1, 1, 0),
    "cholesky_inverse": (0, 1, 1),
    "backward": (-1, 1, 1),
}


def result_of(name, by, a, b):
    if name in OPERATIONS:
        operation = OPERATIONS[name]
        first, _ = operation.operands(a.float(), b)
        return operation(by, first.to(a), b)
    return (getattr(by, name, by.cholesky_ex)(a) if "jit" in name else by.cholesky_ex(a))[0]


@pytest.mark.parametrize("name", SCALINGS)
@settings(max_examples=12)
@given(
    n=st.sampled_from([7, 40, 100, 150, 260]),
    make=st.sampled_from([ranges.dense, lambda n: ranges.grid(n)[0] + torch.eye(n)]),
    ends=st.tuples(*[st.one_of(st.sampled_from([-62, 62]), st.integers(-62, 62))] * 2),
    columns=st.sampled_from([6, 40]),
    seed=st.integers(0, 99),
)
def test_any_function_is_as_accurate_as_torch_however_entries_span_the_range(
    library, name, n, make, ends, columns, seed
):
    """A's rows and columns are scaled at random between the ends. Right-hand sides use the rest of
    the range. Errors are measured with all those scales undone, so that every entry counts."""
    draw = ranges.generator(seed)
    exponents = ends[0] + (ends[1] - ends[0]) * torch.rand(n, 1, generator=draw).double()
    scales, (of_b, of_rows, of_columns) = 2**exponents, SCALINGS[name]
    room = 122 - max(map(abs, ends))
    sides = 2 ** torch.linspace(-room, room, columns).double() if "solve" in name else 1.0
    a = (scales * make(n) * scales.T).float().to(library.device)
    b = torch.randn(n, columns if "solve" in name else n, generator=draw) * scales**of_b * sides
    b = b.float().to(a.device)
    undo = (scales**of_rows * (scales.T if of_columns else 1.0) / sides).to(a.device)

    truth = undo * result_of(name, TORCH, a.double(), b.double())
    ours, torchs = ((undo * result_of(name, by, a, b) - truth).norm() for by in (potrf, TORCH))
    assert ours <= 4 * max(torchs, 2**-24 * truth.norm())


# ---- Tensor cores truncate their sums, and terms of one sign would add that up


def laplacian(n, band):
    """Its inverse, and every term of each sum on the way there, is positive."""
    weights = (1 + torch.rand(n, n, generator=ranges.generator())).triu(1).tril(band)
    weights = weights + weights.T
    return (weights.sum(1) * 1.0001).diag() - weights


def assert_unbiased(name, n, band, device):
    a, operation = laplacian(n, band), OPERATIONS[name]
    operands = operation.operands(a, random(a, n, 33).abs())
    truth = operation(TORCH, *(each.double() for each in operands))
    ours = operation(potrf, *(each.to(device) for each in operands)).cpu()
    assert abs(float((ours / truth - 1).mean())) < 4 * 2**-23
    assert (ours - truth).norm() <= 4 * (operation(TORCH, *operands) - truth).norm()


@pytest.mark.parametrize("is_ampere", [False, True], ids=["Hopper", "Ampere"])
@pytest.mark.parametrize(
    ("name", "n", "band"),
    [
        *(("cholesky_solve", 400, band) for band in (1, 25, 400)),
        *(("cholesky_solve", 1024, band) for band in (10, 150)),
        ("cholesky_inverse", 400, 25),
    ],
)
def test_either_cards_truncation_leaves_no_bias(is_ampere, name, n, band):
    with library_on(Emulator(is_ampere=is_ampere)):
        assert_unbiased(name, n, band, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cholesky_solve", "cholesky_inverse"])
@pytest.mark.parametrize("n", [400, 1024])
@pytest.mark.parametrize("band", [1, 10, 25, 150, 400])
def test_nor_does_this_cards(name, n, band):
    assert_unbiased(name, n, band, "cuda")
