"""Under potrf.patch(), torch's functions keep their results, derivatives and errors."""

import contextlib
import functools

import pytest
import torch
from torch.autograd import forward_ad
from torch.distributions import MultivariateNormal
from torch.func import jacfwd, jacrev
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import potrf
from tests.operations import random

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
