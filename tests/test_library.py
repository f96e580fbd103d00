"""potrf.cholesky against torch. Without a GPU, the operator runs in the emulator."""

import itertools
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import potrf
from potrf.ops import cholesky as op
from potrf.ops import verdicts
from potrf.ops.factor_plans import Factoring
from potrf.solve.info import INFO_KERNEL
from tests.backends import ROOT, error_of

ORDERS = [5, 40, 100, 380]
each_order = pytest.mark.parametrize("n", ORDERS)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("shape", [(1,), (7,), (2, 3, 40), (2, 150), (0, 4), (3, 0), (2, 0, 200)])
def test_any_batch_shape_matches_torch(spd, shape, upper):
    a = spd(*shape)
    ours, theirs = potrf.cholesky_ex(a, upper=upper), torch.linalg.cholesky_ex(a, upper=upper)
    assert_close((ours.L, ours.info), (theirs.L, theirs.info))
    assert torch.equal(potrf.cholesky(a, upper=upper), ours.L)


@each_order
def test_views_match_torch(spd, n):
    a = spd(2, 2 * n)
    unaligned = a.new_empty(n * n + 1)[1:].view(n, n).copy_(a[0, :n, :n])
    for view in (
        a[:, ::2, ::2],
        a[0, :n, :n].expand(3, n, n),
        a[:, :n, :n].mT,
        unaligned,
        torch._neg_view(-a[:, :n, :n].contiguous()),
    ):
        assert_close(potrf.cholesky(view), torch.linalg.cholesky(view))


@each_order
def test_only_one_triangle_is_read(spd, n):
    a = spd(n)
    lower = a + torch.full_like(a, torch.nan).triu(1)
    assert torch.equal(potrf.cholesky(lower), potrf.cholesky(a))
    assert torch.equal(potrf.cholesky(lower.mT.contiguous(), upper=True), potrf.cholesky(a).mT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_are_computed_in_float32(spd, dtype):
    a = spd(2, 20).to(dtype)
    assert_close(potrf.cholesky(a), potrf.cholesky(a.float()).to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_other_types_go_to_torch(spd, dtype):
    a = spd(2, 20).to(dtype)
    assert torch.equal(potrf.cholesky(a), torch.linalg.cholesky(a))


def test_cpu_tensors_go_to_torch():
    a = torch.eye(9) + 0.3
    assert torch.equal(potrf.cholesky(a, precision="high"), torch.linalg.cholesky(a))


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
@pytest.mark.parametrize("n", [*ORDERS, 19, 300])
def test_info_is_the_first_failing_minor(spd, n, precision):
    a = spd(5, n)
    a[1, 0, 0], a[2, n // 2, n // 2], a[2, -1, -1], a[3, -1, 1], a[4, -2, -2] = (
        0,
        -1,
        -1,
        99,
        torch.nan,
    )
    info = potrf.cholesky_ex(a, precision=precision).info
    assert info.dtype == torch.int32 and info.tolist() == [0, 1, n // 2 + 1, n, n - 1]
    assert torch.equal(info[:4], torch.linalg.cholesky_ex(a[:4]).info)


@each_order
def test_a_singular_matrix_is_reported_and_never_shifted(spd, n):
    a = spd(3, n)
    a[1] = 1
    with pytest.raises(
        torch.linalg.LinAlgError, match=r"\(Batch element 1\): The factorization could not"
    ):
        potrf.cholesky(a)
    with pytest.raises(
        torch.linalg.LinAlgError, match="leading minor of order 2 is not positive-definite"
    ):
        potrf.cholesky_ex(a[1], check_errors=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"A": torch.ones(3)}, "must have at least 2 dimensions"),
        ({"A": torch.ones(2, 3)}, "must be batches of square matrices"),
        ({"A": torch.eye(2).long()}, "Expected a floating point or complex"),
        ({"A": torch.eye(2).to_sparse()}, "dense"),
        ({"A": torch.eye(2), "precision": "fast"}, "highest, high, medium"),
        ({"A": torch.eye(2), "out": torch.eye(2).double()}, "out must be"),
        ({"A": torch.eye(2), "out": torch.eye(2).int()}, "but got int instead"),
        ({"A": torch.eye(2), "out": torch.eye(2).to("meta")}, "to be on the same device"),
        ({"A": torch.eye(2).requires_grad_(), "out": torch.eye(2)}, "differentiation"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(RuntimeError, match=cause):
        potrf.cholesky(**arguments)


def test_out_is_filled_resized_and_may_be_the_input(spd):
    a = spd(2, 10)
    expected, out = potrf.cholesky(a), (a.new_empty(0), a.new_empty(0, dtype=torch.int32))
    result = potrf.cholesky_ex(a, out=out)
    assert result.L is out[0] and torch.equal(out[0], expected) and out[1].tolist() == [0, 0]
    assert potrf.cholesky(a, out=a) is a and torch.equal(a, expected)


def test_resizing_out_warns_in_torchs_words(spd):
    with pytest.warns(UserWarning, match="An output with one or more elements was resized"):
        assert potrf.cholesky(spd(4), out=spd(2)).shape == (4, 4)


@pytest.mark.parametrize("n", [7, 8, 39, 40, 100, 101, 260, 391])
@pytest.mark.parametrize("by_columns", list(itertools.product((False, True), repeat=2)), ids=str)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.slow
def test_either_layout_is_read_and_written_in_place(spd, monkeypatch, n, by_columns, upper):
    a = spd(3, n)
    a[1] = 1.3 + 1e-6 * torch.eye(n)  # reaches the attempt in plain FP32
    expected = potrf.cholesky(a).mT if upper else potrf.cholesky(a)
    junk = torch.full_like(a, torch.nan)
    source, out = (
        each.mT.contiguous().mT if flip else each
        for each, flip in zip(
            (a + (junk.tril(-1) if upper else junk.triu(1)), junk), by_columns, strict=True
        )
    )
    seen, run = [], Factoring.run

    def spy(plan, A, queue, target):
        seen.append((A.data_ptr(), target.data_ptr()))
        return run(plan, A, queue, target)

    monkeypatch.setattr(Factoring, "run", spy)
    version = out._version
    assert potrf.cholesky(source, upper=upper, out=out) is out and torch.equal(out, expected)
    assert seen == [(source.data_ptr(), out.data_ptr())] and out._version > version


def test_orders_that_share_a_plan_may_take_turns(spd):
    for n in (370, 13, 381, 15, 70, 370, 79, 13):
        a = spd(2, n)
        torch.testing.assert_close(
            potrf.cholesky(a), torch.linalg.cholesky(a), rtol=1e-4, atol=1e-4
        )
        x = potrf.spd_solve(a, a[..., 0])
        torch.testing.assert_close(x, torch.eye(n).to(a)[:1].expand(2, n), rtol=0, atol=1e-4)


def test_the_first_argument_has_both_of_torchs_names(spd):
    a = spd(5)
    assert torch.equal(potrf.cholesky(input=a), potrf.cholesky(A=a))
    assert torch.equal(potrf.cholesky_ex(input=a).L, potrf.cholesky_ex(A=a).L)
    for arguments in ({}, {"A": a, "input": a}, {"A": [[1.0]]}):
        with pytest.raises(TypeError, match="A must be a tensor"):
            potrf.cholesky(**arguments)


@pytest.mark.parametrize("to", [torch.float64, torch.complex64, torch.bfloat16, "cpu", "meta"])
def test_it_can_take_the_place_of_torchs_functions(monkeypatch, to):
    a = (4 * torch.eye(3)).to(to)
    monkeypatch.setattr(torch.linalg, "cholesky", potrf.cholesky)
    monkeypatch.setattr(torch.linalg, "cholesky_ex", potrf.cholesky_ex)
    assert_close((torch.linalg.cholesky(a), torch.linalg.cholesky_ex(a).L), (a / 2, a / 2))


@pytest.mark.parametrize(
    "transform", [torch.vmap, lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")]
)
def test_what_goes_to_torch_nests_as_torchs_does(transform):
    a = 4 * torch.eye(3)[None]
    assert_close(transform(lambda a: potrf.cholesky(a))(a), a / 2)


def test_an_object_that_stands_in_for_a_tensor_gets_the_call_that_torch_would_give_it():
    class StandIn:
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            return function, arguments, options or {}

    a = StandIn()
    assert potrf.cholesky(a, upper=True) == torch.linalg.cholesky(a, upper=True)
    assert potrf.cholesky_ex(input=a) == torch.linalg.cholesky_ex(a)


def test_a_linear_operator_factors_itself(spd):
    operators = pytest.importorskip("linear_operator.operators")
    a = spd(6)
    for upper in (False, True):
        factor = potrf.cholesky(operators.DenseLinearOperator(a), upper=upper)
        assert_close(factor.to_dense(), torch.linalg.cholesky(a, upper=upper))


def test_a_symbolic_trace_keeps_our_functions(spd):
    def both(a):
        factor, info = potrf.cholesky_ex(a, precision="high")
        return potrf.cholesky(a, upper=True) + factor, info, potrf.cholesky_ex(a).L

    a, traced = spd(2, 6), torch.fx.symbolic_trace(both)
    assert {potrf.cholesky, potrf.cholesky_ex} <= {node.target for node in traced.graph.nodes}
    assert_close(traced(a), both(a), rtol=0, atol=0)


def test_vmap(spd):
    a = spd(3, 2, 12)
    assert torch.equal(torch.vmap(potrf.cholesky, 1, 1)(a), potrf.cholesky(a))


def test_compile_makes_one_graph(spd):
    def loss(a):
        return potrf.cholesky_ex(a).L.sum() + potrf.cholesky(a, upper=True).square().sum()

    a = spd(2, 12).requires_grad_()
    compiled = torch.compile(loss, fullgraph=True, backend="inductor" if a.is_cuda else "aot_eager")
    assert_close(compiled(a), loss(a))
    assert_close(torch.autograd.grad(compiled(a), a), torch.autograd.grad(loss(a), a))


def test_a_tracer_sees_the_operator(spd):
    graph = make_fx(lambda a: potrf.cholesky_ex(a).L)(spd(2, 12)).graph
    assert op.CHOLESKY.overload in [node.target for node in graph.nodes]


@pytest.mark.parametrize(
    ("operator", "rest"), [(op.CHOLESKY, [False]), (op.WAITING_CHOLESKY, [True, True])]
)
def test_opcheck(spd, operator, rest):
    results = torch.library.opcheck(
        operator.overload, (spd(2, 12).requires_grad_(), "highest", *rest)
    )
    assert set(results.values()) == {"SUCCESS"}


@each_order
def test_autocast_changes_nothing(spd, n):
    a = spd(n)
    with torch.autocast(a.device.type):
        inside = potrf.cholesky(a)
    assert torch.equal(inside, potrf.cholesky(a))


@pytest.mark.parametrize("precision", ["highest", "high"])
@each_order
def test_equal_matrices_give_equal_bits(spd, n, precision):
    factors = potrf.cholesky(spd(n).expand(5, n, n), precision=precision)
    assert (factors == factors[0]).all()


@pytest.mark.parametrize("n", [2, 3, 8, 30, 64, 100, 300])
def test_the_default_is_about_as_accurate_as_torch(spd, backend, n):
    a = backend.input(16 if n < 100 else 2, n)
    assert error_of(potrf.cholesky(a), a) <= 4 * error_of(torch.linalg.cholesky(a), a)


def test_import_builds_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("POTRF_BUILD_DIR", str(tmp_path))
    script = "import sys, potrf; assert 'triton' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
    assert not list(tmp_path.iterdir())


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
