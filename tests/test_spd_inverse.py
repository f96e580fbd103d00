"""spd_inverse and spd_logdet. tests/test_solve_derivatives.py has their derivatives."""

import pytest
import torch
from torch.testing import assert_close

import potrf
from tests import ranges
from tests.operations import upper_junk

TORCHS = {potrf.spd_inverse: torch.linalg.inv, potrf.spd_logdet: lambda a: a.slogdet()[1]}
each_function = pytest.mark.parametrize("function", TORCHS, ids=lambda each: each.__name__)


@each_function
@pytest.mark.parametrize("shape", [(1,), (2, 3, 7), (5, 33), (2, 70), (260,), (0, 4), (2, 0)])
def test_the_lower_triangle_alone_gives_torchs_result_in_any_layout(spd, function, shape):
    a = spd(*shape)
    expected, lower = TORCHS[function](a.double()).float(), a + upper_junk(a)
    for each in (lower, lower.mT.contiguous().mT, lower.repeat_interleave(2, -1)[..., ::2]):
        assert_close(function(each), expected, rtol=1e-4, atol=1e-4)


def test_the_inverse_is_exactly_symmetric_and_so_are_the_gradients(spd):
    a = spd(2, 70).requires_grad_()
    inverse = potrf.spd_inverse(a)
    losses = inverse[:, 0].sum(), potrf.spd_logdet(a).sum()
    for each in (inverse, *(torch.autograd.grad(loss, a)[0] for loss in losses)):
        assert torch.equal(each, each.mT)


@pytest.mark.parametrize("n", [3, 70, 260])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_matrix_that_is_not_definite_raises_or_gives_nan(spd, n, dtype):
    a = spd(4, n).to(dtype)
    expected = a.slogdet()[1]
    a[1, 1, 1], a[1, 2, 2] = -9, -9  # whose determinant may well be positive
    a[2] = 1
    with pytest.raises(torch.linalg.LinAlgError, match=r"element 1.*order 2"):
        potrf.spd_inverse(a)
    logdet = potrf.spd_logdet(a.requires_grad_())
    (gradient,) = torch.autograd.grad(logdet.sum(), a)
    assert logdet[1:3].isnan().all() and gradient[1:3].isnan().all()
    assert_close(logdet[::3], expected[::3], rtol=1e-4, atol=1e-4)
    assert_close(gradient[::3], a[::3].inverse(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-36, 1e36])
def test_a_determinant_may_be_far_outside_float32s_range(library, scale):
    a = (scale * ranges.dense(100)).to(library.device)
    assert_close(potrf.spd_logdet(a), a.double().logdet().float(), rtol=3e-7, atol=0)


@each_function
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.complex64])
def test_other_dtypes_keep_theirs(spd, function, dtype):
    a = spd(2, 5) + torch.eye(5).to(spd(1))
    found = function(a.to(dtype))
    assert found.dtype == (a.to(dtype).real.dtype if function is potrf.spd_logdet else dtype)
    assert_close(found.real.float(), TORCHS[function](a), rtol=1e-2, atol=1e-2)


@each_function
def test_bad_arguments_are_named(spd, function):
    for bad, cause in ((spd(3)[:2], "square"), (spd(3)[0], "2 dim"), (spd(3).int(), "dtype")):
        with pytest.raises(ValueError, match=cause):
            function(bad)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [20, 700])
def test_the_logdet_can_be_captured_and_the_inverse_is_refused(n):
    a, graph = ranges.dense(n).cuda(), torch.cuda.CUDAGraph()
    expected = potrf.spd_logdet(2 * a)
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="a graph capture forbids"):
            potrf.spd_inverse(a)
        logdet = potrf.spd_logdet(a)
    a *= 2
    graph.replay()
    assert torch.equal(logdet, expected)
