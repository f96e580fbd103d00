"""cholesky_jittered, on each of the kernels that factor."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import potrf
from tests.operations import upper_junk

pytestmark = pytest.mark.slow

JITTERS = (1e-3, 1e-2, 1e-1)


def needy(spd, n):
    """Matrices that need no jitter, each of JITTERS, none, and more than any."""
    a = spd(6, n)
    least = torch.linalg.eigvalsh(a.double())[:, 0].float()
    wanted = torch.tensor([0.1, -5e-4, -5e-3, -5e-2, 0.2, -0.5]).to(a)
    return a + (wanted - least)[:, None, None] * torch.eye(n).to(a)


def shifted(a, jitter):
    return a + jitter[..., None, None] * torch.eye(a.shape[-1]).to(a)


@pytest.mark.parametrize("n", [323, 340])
@pytest.mark.parametrize("upper", [False, True])
def test_the_folded_per_block_kernel_takes_a_jitter_in_either_layout(
    library, spd, launches, n, upper
):
    a = needy(spd, n)[:2].repeat(library.gpu.card.multiprocessors // 4, 1, 1)
    source = (a + upper_junk(a)).mT.contiguous() if upper else a + upper_junk(a)
    factor, info, jitter = potrf.cholesky_jittered(source, JITTERS[:1], upper=upper)
    assert launches and all("POTRF_FOLDS true" in each.kernel.defines for each in launches)
    assert not info.any() and jitter[:2].tolist() == pytest.approx([0, JITTERS[0]])
    lower = factor.mT if upper else factor
    assert_close(lower.double() @ lower.double().mT, shifted(a, jitter).double(), rtol=0, atol=4e-6)


@pytest.mark.parametrize(
    ("n", "upper"),
    [(n, False) for n in (1, 3, 8, 13, 32, 50, 100, 201, 390)]
    + [(n, True) for n in (3, 32, 50, 201, 260)],
)
def test_each_matrix_takes_the_first_jitter_that_serves(spd, n, upper):
    a = needy(spd, n)
    source = (a + upper_junk(a)).mT.contiguous() if upper else a + upper_junk(a)
    pristine = source.clone()
    factor, info, jitter = potrf.cholesky_jittered(source, JITTERS, upper=upper)
    assert_close(jitter, a.new_tensor([0, *JITTERS, 0, JITTERS[-1]]), rtol=0, atol=0)
    expected = potrf.cholesky_ex(shifted(a, jitter), upper=upper)
    assert torch.equal(info, expected.info) and info.bool().tolist() == [False] * 5 + [True]
    assert torch.equal(factor[:5], expected.L[:5])
    assert_close(source, pristine, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("n", "upper"), [(8, False), (50, True), (100, True), (390, False)])
def test_a_relative_jitter_goes_by_each_matrixs_mean_diagonal(spd, n, upper, dtype):
    a = needy(spd, n).to(dtype)
    a *= a.new_tensor([1, 1e-20, 1e37, 3, 1e10, 7])[:, None, None]
    means = a.double().diagonal(0, 1, 2).mean(1)
    for each in (a, a.cpu()):
        factor, info, jitter = potrf.cholesky_jittered(each, JITTERS, upper=upper, relative=True)
        wanted = means * means.new_tensor([0, *JITTERS, 0, JITTERS[-1]])
        assert_close(jitter, wanted.to(each), rtol=1e-6, atol=0)
        expected = potrf.cholesky_ex(shifted(each, jitter), upper=upper)
        assert torch.equal(info, expected.info) and info.bool().tolist() == [False] * 5 + [True]
        assert torch.equal(factor[:5], expected.L[:5])


@pytest.mark.parametrize("n", [5, 100, 390])
def test_the_default_mends_a_kernel_matrix_with_repeated_points(library, n):
    x = torch.linspace(0, 1, n, device=library.device).round(decimals=1)
    x[1] = x[0]
    a = torch.exp(-((x[:, None] - x) ** 2))
    factor, info, jitter = potrf.cholesky_jittered(a)
    assert potrf.cholesky_ex(a).info != 0 and info == 0 and jitter > 0
    assert_close(factor @ factor.mT, shifted(a, jitter), rtol=0, atol=4e-6)


@pytest.mark.parametrize("n", [5, 100, 390])
def test_no_jitter_mends_a_nan(spd, n):
    a = spd(2, n)
    a[0, 3, 3] = torch.nan
    result = potrf.cholesky_jittered(a)
    assert result.info.tolist() == [4, 0] and result.jitter.tolist() == pytest.approx([1e-4, 0])
    assert torch.equal(result.L[1], potrf.cholesky_ex(a).L[1])


@pytest.mark.parametrize("to", [torch.float64, torch.complex64, torch.float16, "cpu"])
def test_other_types_and_devices_take_the_same_jitters(to):
    a = torch.tensor([1, -5e-4, -5e-3, -1])[:, None, None].mul(torch.eye(3)).to(to)
    factor, info, jitter = potrf.cholesky_jittered(a, JITTERS)
    assert info.tolist() == [0, 0, 0, 1] and factor.dtype == a.dtype
    assert jitter.tolist() == pytest.approx([0, *JITTERS])
    assert_close((factor @ factor.mH)[:3], shifted(a, jitter)[:3].to(a), rtol=1e-2, atol=0)


@pytest.mark.parametrize("shape", [(4,), (2, 3, 4), (0, 4), (2, 0)])
@pytest.mark.parametrize("jitter", [0.5, [], iter, torch.tensor([0.5])], ids=str)
def test_any_batch_shape_and_any_number_of_jitters(spd, shape, jitter):
    a = spd(*shape)
    factor, info, taken = potrf.cholesky_jittered(a, iter([0.5]) if jitter is iter else jitter)
    assert torch.equal(factor, potrf.cholesky(a))
    assert info.shape == taken.shape == shape[:-1] and not info.any() and not taken.any()


@pytest.mark.parametrize("jitter", [-1e-6, [1e-6, float("nan")], [float("inf")], 1e39])
def test_a_bad_jitter_is_named(jitter):
    with pytest.raises(ValueError, match="each jitter must be finite and not negative"):
        potrf.cholesky_jittered(torch.eye(2), jitter)


def eager_jacobian(function):
    return lambda a: torch.autograd.functional.jacobian(function, a)


@pytest.mark.parametrize("relative", [False, True])
def test_derivatives_hold_the_jitter_fixed(spd, relative):
    a = needy(spd, 4)[:5]
    jitter = potrf.cholesky_jittered(a, JITTERS, relative=relative).jitter
    for transform in (eager_jacobian, torch.func.jacrev, torch.func.jacfwd):
        ours = transform(lambda a: potrf.cholesky_jittered(a, JITTERS, relative=relative).L)(a)
        theirs = transform(lambda a: torch.linalg.cholesky(shifted(a, jitter)))(a)
        assert_close(ours, theirs, rtol=1e-2, atol=1e-3)


def test_it_can_be_mapped_and_compiled(spd):
    def call(a):
        return potrf.cholesky_jittered(a, JITTERS, upper=True)

    a = needy(spd, 6)[:4].unflatten(0, (2, 2))
    compiled = torch.compile(call, fullgraph=True, backend="inductor" if a.is_cuda else "aot_eager")
    for transformed in (torch.vmap(call, 1, 1), compiled):
        assert_close(transformed(a), call(a), rtol=0, atol=0)


@pytest.mark.parametrize("jitter", [torch.tensor(0.5), torch.tensor([0.0, 0.5]), np.array(0.5)])
def test_a_jitter_may_be_a_tensor_or_an_array(library, jitter):
    assert potrf.cholesky_jittered(torch.ones(3, 3, device=library.device), jitter).jitter == 0.5


@pytest.mark.parametrize("jitter", ["15", "1e-6", b"1", ["1e-6"], None])
def test_a_jitter_that_is_no_number_is_refused(jitter):
    with pytest.raises(ValueError, match="jitter must be a number or several numbers"):
        potrf.cholesky_jittered(torch.eye(2), jitter)
