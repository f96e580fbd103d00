"""potrf.patch(): torch's own functions, and code built on them, on potrf's kernels."""

import contextlib
import functools
import importlib.resources
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import yaml
from torch.autograd import forward_ad
from torch.distributions import MultivariateNormal
from torch.func import jacfwd, jacrev
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import potrf
from potrf.ops import coverage, dispatch, replacement, verdicts
from potrf.runtime.errors import BuildError
from potrf.solve.info import INFO_KERNEL
from tests.operations import each_operation, random, report_of
from tools.operations import OPERATIONS, TORCH

CHECK_CARD = coverage.check_card.__wrapped__
close = functools.partial(assert_close, rtol=1e-3, atol=1e-3)

CALLS = {
    "cholesky": lambda a, b: torch.linalg.cholesky(a),
    "cholesky, upper": lambda a, b: torch.linalg.cholesky(a, upper=True),
    "cholesky_ex": lambda a, b: torch.linalg.cholesky_ex(a, check_errors=True).L,
    "solve_triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
    "solve_triangular, right": lambda a, b: torch.linalg.solve_triangular(
        a, b.mT, upper=False, left=False, unitriangular=True
    ),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a.tril()),
    "cholesky_solve, a method": lambda a, b: b.cholesky_solve(a.triu(), upper=True),
    "cholesky_inverse": lambda a, b: torch.cholesky_inverse(a.tril()),
    "cholesky_inverse, upper": lambda a, b: torch.cholesky_inverse(a.triu(), True),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def operands(spd, *shape):
    a = spd(*shape)
    return a + torch.eye(shape[-1]).to(a), random(a, *shape, 3)


@pytest.fixture
def is_ours(spd, launches):
    """Whether torch's factorization now runs on our kernels."""

    def ask():
        launches.clear()
        torch.linalg.cholesky(spd(3))
        return bool(launches)

    return ask


@each_call
@pytest.mark.parametrize("shape", [(1,), (6,), (2, 3, 20), (2, 70), (140,)])
def test_results_strides_and_gradients_are_torchs(spd, launches, call, shape):
    def run():
        inputs = [each.requires_grad_() for each in operands(spd, *shape)]
        result = call(*inputs)
        forward = len(launches)
        found = torch.autograd.grad(result.sin().sum(), inputs, materialize_grads=True)
        return result, found, 0 < forward < len(launches)

    expected, gradients, _ = run()
    assert not launches
    with potrf.patch():
        result, ours, both_passes_were_ours = run()
    assert both_passes_were_ours
    close(result, expected, check_stride=shape != (1,))
    close(ours, gradients)


@each_call
def test_transforms_and_second_derivatives_work(spd, launches, call):
    def twice_backward(a, b):
        a = a.clone().requires_grad_()
        (first,) = torch.autograd.grad(call(a, b).sin().sum(), a, create_graph=True)
        return torch.autograd.grad(first.square().sum(), a)

    (a, b), forward = operands(spd, 2, 3), jacfwd(call)
    for function in (torch.vmap(call), jacrev(call), forward, twice_backward):
        # torch's own forward derivative of the inverse is wrong.
        is_wrong = function is forward and "cholesky_inverse" in call.__code__.co_names
        expected = (jacrev(call) if is_wrong else function)(a, b)
        launches.clear()
        with potrf.patch():
            close(function(a, b), expected)
        assert launches


@pytest.mark.parametrize("upper", [False, True])
def test_the_inverses_forward_derivative_agrees_with_differences(spd, upper):
    def inverse(x):
        return torch.cholesky_inverse(x, upper)

    def total(x):
        return inverse(x.triu() if upper else x.tril()).sin().sum()

    factor = torch.linalg.cholesky(operands(spd, 4)[0], upper=upper)
    change = random(factor, 4, 4).triu() if upper else random(factor, 4, 4).tril()
    ahead, behind = (inverse(factor.double() + step * change.double()) for step in (1e-6, -1e-6))
    expected, hessian = ((ahead - behind) / 2e-6).float(), jacrev(jacrev(total))(factor)
    with potrf.patch():
        close(torch.func.jvp(inverse, (factor,), (change,))[1], expected)
        close(torch.func.jvp(inverse, (torch._neg_view(-factor),), (change,))[1], expected)
        with forward_ad.dual_level():
            dual = inverse(forward_ad.make_dual(factor, change))
            close(forward_ad.unpack_dual(dual).tangent, expected)
        close(torch.func.hessian(total)(factor), hessian)


@each_call
@pytest.mark.parametrize("patched", ["forward", "backward", "both, and one is counted"])
def test_a_checkpoint_may_be_recomputed_by_the_other_kernels(spd, launches, call, patched):
    def gradients(forward=(), backward=()):
        inputs = [each.requires_grad_() for each in operands(spd, 3)]
        with contextlib.ExitStack() as stack:
            for make in forward:
                stack.enter_context(make())
            loss = checkpoint(call, *inputs, use_reentrant=False).sin().sum()
        with contextlib.ExitStack() as stack:
            for make in backward:
                stack.enter_context(make())
            return torch.autograd.grad(loss, inputs, materialize_grads=True)

    counter = functools.partial(FlopCounterMode, display=False)
    passes = {"forward": ([potrf.patch], []), "backward": ([], [potrf.patch])}
    close(gradients(*passes.get(patched, ([potrf.patch, counter], [potrf.patch]))), gradients())
    assert launches


def likelihood(a, b):
    factor = torch.linalg.cholesky(a)
    fit = (b * torch.cholesky_solve(b, factor)).sum()
    return fit + torch.linalg.solve_triangular(factor, b, upper=False).sum()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("way", ["compiled", "scripted", "in inference mode"])
def test_code_that_python_does_not_run_is_patched_too(spd, launches, way):
    if way == "scripted" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    a, b = operands(spd, 2, 12)
    function = {
        "compiled": lambda: torch.compile(
            likelihood, fullgraph=True, backend="inductor" if a.is_cuda else "aot_eager"
        ),
        "scripted": lambda: torch.jit.script(likelihood),
        "in inference mode": lambda: torch.inference_mode()(likelihood),
    }[way]()
    expected = function(a, b)  # so it was made before the patch
    with potrf.patch():
        close(function(a, b), expected)
    assert len(launches) == 3


def test_a_compiled_backward_pass_is_patched(spd, launches):
    a, b = operands(spd, 2, 12)
    expected = torch.autograd.grad(likelihood(a.requires_grad_(), b), a)
    torch.compiler.reset()
    with potrf.patch():
        loss = torch.compile(likelihood, backend="inductor" if a.is_cuda else "aot_eager")(a, b)
        launches.clear()
        close(torch.autograd.grad(loss, a), expected)
    assert launches


def test_a_multivariate_normal_works_unchanged(spd, launches):
    def run():
        a = spd(3, 20).requires_grad_()
        normal = MultivariateNormal(a.new_zeros(20), a)
        density = normal.log_prob(random(a, 5, 3, 20))
        return density, normal.precision_matrix, torch.autograd.grad(density.sum(), a)

    expected = run()
    with potrf.patch():
        close(run(), expected)
    assert launches


def test_gpytorch_works_unchanged(library, launches):
    gpytorch = pytest.importorskip("gpytorch")
    x = torch.linspace(0, 1, 90, device=library.device)

    def run():
        kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel()).to(x.device)
        prior = gpytorch.distributions.MultivariateNormal(0 * x, kernel(x).add_jitter(0.1))
        density = prior.log_prob(torch.sin(6 * x))
        return density, torch.autograd.grad(density, list(kernel.parameters()))

    expected = run()
    with potrf.patch():
        close(run(), expected)
    assert launches


def test_out_is_filled_as_torch_fills_it(spd, launches):
    a, b = operands(spd, 2, 5)
    for call in (
        lambda out: torch.linalg.cholesky(a, out=out),
        lambda out: torch.linalg.cholesky_ex(a, upper=True, out=(out, a.new_empty(0).int())).L,
        lambda out: torch.cholesky_solve(b, a.tril(), out=out),
        lambda out: torch.linalg.solve_triangular(a, b, upper=True, out=out),
        lambda out: torch.cholesky_inverse(a.tril(), out=out),
    ):
        expected, out = call(a.new_empty(0)), a.new_empty(0)
        launches.clear()
        with potrf.patch():
            assert call(out) is out and launches
        close(out, expected, check_stride=True)


@pytest.mark.parametrize("negated", ["a", "b", "out", "b, which is out"])
def test_a_negated_view_may_be_any_operand_of_a_solve(spd, launches, negated):
    a, b = operands(spd, 3)
    expected = torch.linalg.solve_triangular(a, b, upper=False)
    given = {"a": a, "b": b, "out": torch.empty_like(b)}
    name = negated.partition(",")[0]
    given[name] = torch._neg_view(-given[name])
    out = given["b" if "," in negated else "out"]
    with potrf.patch():
        torch.linalg.solve_triangular(given["a"], given["b"], upper=False, out=out)
    close(out, expected)
    assert launches


@pytest.mark.parametrize("by", [torch.linalg, potrf], ids=["patched", "direct"])
def test_out_is_filled_before_an_error_is_raised(spd, launches, by):
    a = spd(2, 5)
    expected = torch.linalg.cholesky(a[0])
    a[1, 2, 2] = -1
    out, alone = (a.new_empty(0), a.new_empty(0, dtype=torch.int32)), a.new_empty(0)
    with potrf.patch():
        with pytest.raises(torch.linalg.LinAlgError, match="order 3"):
            by.cholesky_ex(a, check_errors=True, out=out)
        with pytest.raises(torch.linalg.LinAlgError, match="order 3"):
            by.cholesky(a, out=alone)
    close((out[0][0], alone[0]), (expected, expected))
    assert out[1].tolist() == [0, 3] and len(launches) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda a: torch.linalg.cholesky(-a),
        lambda a: torch.linalg.cholesky_ex(-a[0], check_errors=True),
        lambda a: torch.linalg.cholesky(-a[0].double(), upper=True),
        lambda a: torch.linalg.cholesky(-a[:1].requires_grad_()),
        lambda a: torch.linalg.cholesky(a[:, :2]),
        lambda a: torch.linalg.cholesky(a[0, 0]),
        lambda a: torch.linalg.cholesky(a.int()),
        lambda a: torch.linalg.cholesky(a, out=a.int()),
        lambda a: torch.linalg.cholesky(-a, out=a),
        lambda a: torch.cholesky_solve(a[:, :2], a),
        lambda a: torch.cholesky_solve(a.double(), a),
        lambda a: torch.cholesky_inverse(a[:, :2]),
        lambda a: torch.cholesky_inverse(a, out=a.int()),
        lambda a: torch.cholesky_inverse(a.requires_grad_(), out=a.new_empty(0)),
        lambda a: torch.linalg.solve_triangular(a, a[:, :2], upper=True),
        lambda a: torch.linalg.solve_triangular(a, a.repeat(2, 1, 1), upper=True),
    ],
)
def test_errors_are_torchs_own(spd, call):
    with pytest.raises(RuntimeError) as theirs:
        call(spd(2, 3))
    with potrf.patch(), pytest.raises(RuntimeError) as ours:
        call(spd(2, 3))
    assert (ours.type, str(ours.value)) == (theirs.type, str(theirs.value))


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


def test_patches_nest_and_can_be_undone_in_any_order(is_ours):
    first = potrf.patch()
    with potrf.patch() as second:
        with potrf.patch():
            assert is_ours()
        first.undo()
        first.undo()
        assert is_ours()
    assert not is_ours()
    with pytest.raises(KeyError), second:
        assert is_ours()
        raise KeyError
    assert not is_ours()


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


@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_inverse_that_goes_to_torch_is_counted_once(spd, requires_grad):
    factor = spd(3).tril().cdouble()
    with potrf.patch() as handle:
        torch.cholesky_inverse(factor.clone().requires_grad_(requires_grad))
        torch.cholesky_inverse(factor, out=factor.clone())
    assert report_of(handle)["cholesky_inverse"] == (0, 2, "torch.complex128 (2)")


def test_patching_says_nothing(is_ours):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with potrf.patch(spd=True):
            assert is_ours()


def test_a_backward_pass_may_outlive_its_patch(spd):
    a = spd(5).requires_grad_()
    with potrf.patch():
        loss = torch.linalg.cholesky(a).sum()
    close(torch.autograd.grad(loss, a), torch.autograd.grad(torch.linalg.cholesky(a).sum(), a))


def test_threads_may_patch_and_undo_while_others_call(spd, is_ours):
    operation, a = OPERATIONS["spd_solve"], spd(2, 6)
    expected, together = operation(TORCH, a, a), threading.Barrier(4)

    def work(_):
        together.wait()
        for _ in range(20):
            with potrf.patch():
                close(operation(TORCH, a, a), expected)
            close(operation(TORCH, a, a), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        assert not is_ours()
        with potrf.patch():
            assert pool.submit(is_ours).result()


def test_a_program_with_no_gpu_runs_under_a_patch():
    """In a process of its own, since the kernels are installed once, and here not for the CPU."""
    program = (
        "import potrf, torch; potrf.patch(); print(torch.linalg.cholesky(torch.full((1, 1), 4.)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "tensor([[2.]])\n"


@pytest.mark.parametrize("place", [0, 300, -1])
def test_one_fault_anywhere_in_a_large_batch_is_raised(library, monkeypatch, place):
    """There are more entries than the kernel that looks at them has threads."""
    batch = 1500 * library.gpu.card.multiprocessors
    info = torch.zeros(batch, dtype=torch.int32, device=library.device)
    library.gpu.load(INFO_KERNEL)
    with monkeypatch.context() as patched:
        patched.setattr(verdicts, "raise_as_torch_does", None)
        verdicts.check_info(info)
    info[place] = 3
    with pytest.raises(torch.linalg.LinAlgError, match=f"element {place % batch}.*order 3"):
        verdicts.check_info(info)
