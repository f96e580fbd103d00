"""Which patched calls are left to torch, and how a patch's report counts them."""

import importlib.resources
import warnings

import pytest
import torch
import yaml
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import potrf
from potrf.ops import coverage, dispatch, replacement
from potrf.runtime.errors import BuildError
from tests.operations import each_operation, random, report_of
from tools.operations import OPERATIONS, TORCH

CHECK_CARD = coverage.check_card.__wrapped__


@each_operation
def test_what_is_not_covered_stays_with_torch(spd, launches, operation):
    for a in (spd(2, 5).cdouble(), spd(2, 5).cfloat(), spd(0, 5), spd(2, 0)):
        given = operation.operands(a.real, a.real)
        given = [each.to(a) for each in given]
        expected = operation(TORCH, *given)
        with potrf.patch():
            assert torch.equal(operation(TORCH, *given), expected)
    assert not launches


@pytest.mark.parametrize("cause", ["compute capability 7.5", "ROCm", "NVRTC was not found"])
def test_a_card_that_cannot_run_the_kernels_stays_with_torch_after_one_warning(
    library, is_ours, monkeypatch, cause
):
    def refuse(*_, **__):
        raise BuildError(cause)

    monkeypatch.setattr(coverage, "check_card", CHECK_CARD)
    monkeypatch.setattr(coverage, "cards_left_to_torch", set())
    capability = (7, 5) if "7.5" in cause else (9, 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.version, "hip", "7.0" if cause == "ROCm" else None)
    if "NVRTC" in cause:
        monkeypatch.setattr(library.gpu, "loaded", type(library.gpu.loaded)())
        monkeypatch.setattr(library.gpu, "load", refuse)
    with potrf.patch(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert not is_ours() and not is_ours()
    assert [cause in str(each.message) for each in caught] == [True]


def test_large_products_stay_with_torch_where_tf32_is_slow(spd, launches, monkeypatch):
    def kernels(n, columns):
        launches.clear()
        a = spd(n).requires_grad_()
        with potrf.patch():
            torch.cholesky_solve(random(a, n, columns), torch.linalg.cholesky(a)).sum().backward()
        return {each.kernel.name.partition("_")[0] for each in launches}

    monkeypatch.setattr(coverage, "has_fast_tf32", lambda _: False)
    monkeypatch.setattr(coverage, "MAX_SIDE_WITH_SLOW_TF32", 20)
    assert kernels(20, 30) == {"small", "trsm", "gemm"}
    assert kernels(21, 1) == {"small", "trsv", "gemm"}
    assert kernels(21, 21) == {"small"}


def test_the_operators_that_share_a_function_with_the_cpu_do():
    path = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    declared = yaml.load(path.read_text(), yaml.CBaseLoader)
    keys = {each["func"].partition("(")[0]: each.get("dispatch") for each in declared}
    for name in dispatch.SHARED_WITH_CPU:
        assert any(key.startswith(("CPU, CUDA", "CompositeExplicit")) for key in keys[name])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["solve_triangular", "cholesky_solve", "cholesky_inverse"])
def test_a_complex_call_with_a_gradient_goes_to_torch_by_either_key(name, monkeypatch):
    def results(device):
        x = torch.randn(2, 3, 9, 9, dtype=torch.cdouble, generator=torch.Generator().manual_seed(0))
        operands = [each.to(device).requires_grad_() for each in (x[0].tril(-1) + 4 * eye, x[1])]
        value = OPERATIONS[name](TORCH, *operands)
        assert value.device.type == device
        return value, torch.autograd.grad(value.abs().sum(), operands[0])[0].tril()

    eye, asked = torch.eye(9), []
    for answer in (replacement.are_on_current_card, lambda *_: False):
        monkeypatch.setattr(
            replacement,
            "are_on_current_card",
            lambda *pair, answer=answer: asked.append(answer(*pair)) or asked[-1],
        )
        with potrf.patch() as handle:
            assert_close(results("cuda"), results("cpu"), check_device=False)
        assert report_of(handle)[name][1] == (1 if name == "cholesky_inverse" else 2)
    assert asked == [True, False] * bool(dispatch.SHARED_WITH_CPU)


def test_a_report_counts_each_call_once_and_says_why_torch_took_it(spd):
    a = spd(3).requires_grad_()
    with potrf.patch() as outer:
        torch.linalg.cholesky(a).sum().backward()
        with potrf.patch() as inner:
            for other in (a.cdouble(), a.detach().cdouble(), a[:0, :0]):
                torch.linalg.cholesky_ex(other)
            checkpoint(torch.linalg.cholesky, a, use_reentrant=False)
            torch.linalg.solve_triangular(a.detach(), spd(3), upper=True, out=spd(3))
    torch.linalg.cholesky(a)
    assert report_of(outer) == {
        "cholesky": (2, 3, "torch.complex128 (2); an empty operand (1)"),
        "cholesky_solve": (0, 0, ""),
        "cholesky_inverse": (0, 0, ""),
        "solve_triangular": (1, 0, ""),
    }
    assert report_of(inner)["cholesky"][:2] == (1, 3)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_inverse_that_goes_to_torch_is_counted_once(spd, requires_grad):
    factor = spd(3).tril().cdouble()
    with potrf.patch() as handle:
        torch.cholesky_inverse(factor.clone().requires_grad_(requires_grad))
        torch.cholesky_inverse(factor, out=factor.clone())
    assert report_of(handle)["cholesky_inverse"] == (0, 2, "torch.complex128 (2)")
