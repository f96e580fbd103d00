"""Derivatives and transforms of the solves and the inverse, against torch's."""

import functools
import itertools
import math
from types import SimpleNamespace

import pytest
import torch
from torch.func import jacfwd, jacrev
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import potrf
from potrf.ops.cholesky import CHOLESKY_JITTERED
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.cholesky_solve import CHOLESKY_SOLVE
from potrf.ops.general_operators import GENERAL_INVERSE, GENERAL_SOLVE
from potrf.ops.product import PRODUCT, part_of, product
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.ops.spd_inverse import FACTORED_INVERSE, SPD_INVERSE, SPD_LOGDET
from potrf.ops.spd_solve import FACTORED_SOLVE, SPD_SOLVES
from potrf.solve.operands import PARTS
from tests.operations import random, upper_junk
from tests.test_derivatives import NESTINGS, compiled, nest
from tools import operations

BOOLEANS = (False, True)
close = functools.partial(assert_close, rtol=2e-3, atol=2e-3)


def inverse_of_square(factor, upper=False):
    return torch.linalg.inv(factor.mH @ factor if upper else factor @ factor.mH)


# torch 2.13's cholesky_inverse has a wrong forward derivative, which its own backward contradicts.
TORCH = SimpleNamespace(**vars(operations.TORCH) | {"cholesky_inverse": inverse_of_square})
TORCH.spd_inverse = torch.linalg.inv
TORCH.spd_logdet = lambda a: 2 * torch.linalg.cholesky(a).diagonal(0, -2, -1).log().sum(-1)
TORCH.gaussian_log_prob = lambda x, a: (
    -0.5
    * (
        (x[..., None, :] @ a.inverse() @ x[..., None])[..., 0, 0]
        + TORCH.spd_logdet(2 * math.pi * a)
    )
)
TORCH.cholesky_update = lambda a, v: torch.linalg.cholesky_ex(a.tril() @ a.tril().mT + v @ v.mT)


def triangular(upper, left, unitriangular):
    options = {"upper": upper, "left": left, "unitriangular": unitriangular}
    return lambda by, a, b: by.solve_triangular(a, b if left else b.mT, **options)


def factor_of(a, upper):
    """torch's formulas take the other triangle to be zero."""
    return a.triu() if upper else a.tril()


FUNCTIONS = {
    "solve_triangular": triangular(False, True, False),
    "cholesky_solve": lambda by, a, b: by.cholesky_solve(b, factor_of(a, False)),
    "cholesky_inverse": lambda by, a, b: by.cholesky_inverse(factor_of(a, False)),
    "spd_solve": lambda by, a, b: by.spd_solve_ex(a + a.mT, b)[0],
    "spd_inverse": lambda by, a, b: by.spd_inverse(a + a.mT),
    "spd_logdet": lambda by, a, b: by.spd_logdet(a + a.mT)[..., None, None] * b,
    "gaussian_log_prob": lambda by, a, b: (
        by.gaussian_log_prob(b[..., 0], a + a.mT)[..., None, None] * b / b.shape[-2]
    ),
    "cholesky_update": lambda by, a, b: by.cholesky_update(a, b)[0],
}
VARIANTS = FUNCTIONS | {
    **{
        f"solve_triangular{options}": triangular(*options)
        for options in itertools.product(BOOLEANS, repeat=3)
    },
    "cholesky_solve, upper": lambda by, a, b: by.cholesky_solve(b, factor_of(a, True), True),
    "cholesky_inverse, upper": lambda by, a, b: by.cholesky_inverse(factor_of(a, True), True),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
each_variant = pytest.mark.parametrize("function", VARIANTS.values(), ids=VARIANTS)


def firm(spd, *shape):
    a = spd(*shape)
    return a + torch.eye(shape[-1]).to(a)


@each_function
@pytest.mark.parametrize(
    "transforms",
    # Compiling is slow, and tests/test_derivatives.py nests it with the rest in every way.
    [each for each in NESTINGS if compiled not in each[1:]],
    ids=lambda ts: " of ".join(t.__name__ for t in ts),
)
@pytest.mark.slow
def test_nestings_give_torchs_result(spd, function, transforms):
    def nested(by):
        return nest(transforms, lambda a: function(by, a, a[..., :1].cos()))(firm(spd, 1, 2))

    try:
        expected = nested(TORCH)
    except RuntimeError as refusal:
        pytest.skip(f"torch refuses this too: {str(refusal)[:60]}")
    close(nested(potrf), expected)


@each_variant
@pytest.mark.parametrize("modes", list(itertools.product((jacfwd, jacrev), repeat=2)))
def test_second_derivatives_in_both_operands_which_broadcast(spd, function, modes):
    def second(by):
        outer, inner = (functools.partial(mode, argnums=(0, 1)) for mode in modes)
        return outer(inner(lambda a, b: function(by, a, b).sin().sum()))(a, b)

    a = firm(spd, 2, 1, 2)
    b = random(a, 2, 2, 1)
    close(second(potrf), second(TORCH))


@each_variant
@pytest.mark.parametrize(("n", "columns"), [(20, 1), (70, 40), (140, 3)])
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_gradients_at_size(spd, function, n, columns, wanted):
    def gradients(by):
        a = firm(spd, n)
        inputs = a, random(a, n, columns)
        leaves = [inputs[i].requires_grad_() for i in wanted]
        loss = function(by, *inputs).sin().sum() + sum(each.sum() for each in leaves)
        return torch.autograd.grad(loss, leaves)

    close(gradients(potrf), gradients(TORCH))


@each_function
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, a: torch.autograd.grad(f(a).sgn().sum(), a),  # zeros that have no memory
        lambda f, a: torch.autograd.functional.jacobian(f, a, vectorize=True),
        lambda f, a: torch.autograd.grad(checkpoint(f, a, use_reentrant=False).sum(), a),
    ],
    ids=["lazy zeros", "batched", "checkpointed"],
)
def test_any_kind_of_gradient_is_taken(spd, function, differentiate):
    def of(by):
        return lambda a: function(by, by.cholesky_ex(a).L, a)

    close(*(differentiate(of(by), firm(spd, 2, 3).requires_grad_()) for by in (potrf, TORCH)))


def test_a_large_spd_solve_keeps_its_factor_for_every_order_of_derivative(spd, launches):
    def second(by):
        a = firm(spd, 70).requires_grad_()
        loss = FUNCTIONS["spd_solve"](by, a, random(a, 70, 2)).sin().sum()
        (first,) = torch.autograd.grad(loss, a, create_graph=True)
        return torch.autograd.grad(first.square().sum(), a)

    close(second(potrf), second(TORCH))
    assert [each.kernel.header.startswith("factor/") for each in launches].count(True) == 1


@each_function
@pytest.mark.parametrize("dims", [(0, None), (None, 0), (1, 3)])
def test_either_operand_may_be_mapped(spd, function, dims):
    a = firm(spd, 2, 2, 4)
    b = random(a, 2, 4, 3, 2) if dims[1] == 3 else random(a, 2, 4, 3)
    close(*(torch.vmap(functools.partial(function, by), dims)(a, b) for by in (potrf, TORCH)))


@pytest.mark.parametrize("upper", BOOLEANS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(
    "transforms",
    [(jacfwd,), (jacfwd, jacrev), (jacrev, jacfwd), (compiled, jacfwd)],
    ids=lambda ts: " of ".join(t.__name__ for t in ts),
)
def test_an_inverse_that_runs_on_torch_has_the_right_forward_derivative(transforms, dtype, upper):
    def derivative(by):
        def inverse(x):
            factor = factor_of(x + (1j * (x - x.mT) if dtype.is_complex else 0), upper)
            X = by(factor, upper)
            return torch.view_as_real(X) if dtype.is_complex else X

        x = torch.linspace(0, 1, 18, dtype=torch.float64).view(2, 3, 3) + 2 * torch.eye(3)
        return functools.reduce(lambda f, transform: transform(f), transforms[::-1], inverse)(x)

    torch.compiler.reset()
    assert_close(derivative(potrf.cholesky_inverse), derivative(inverse_of_square))


@each_function
def test_compile_makes_one_graph_for_any_size(spd, function):
    torch.compiler.reset()
    for n in (5, 7):
        a = firm(spd, 2, n).requires_grad_()
        backend = "inductor" if a.is_cuda else "aot_eager"
        ours = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
        results = [call(by, a, a[..., :3]).sum() for call, by in ((ours, potrf), (function, TORCH))]
        close(*((each, torch.autograd.grad(each, a)) for each in results))


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        (SOLVE_TRIANGULAR, [False, True, False]),
        (CHOLESKY_SOLVE, [True]),
        (CHOLESKY_INVERSE, [False]),
        (CHOLESKY_JITTERED, [[1e-3], False, True]),
        *((each, []) for each in SPD_SOLVES.values()),
        (SPD_INVERSE, []),
        (SPD_LOGDET, []),
        (FACTORED_INVERSE, []),
        (GENERAL_SOLVE, []),
        (GENERAL_INVERSE, []),
        (FACTORED_SOLVE, []),
        (PRODUCT, ["lower", "whole", "symmetric", 0.5]),
    ],
    ids=lambda each: getattr(getattr(each, "overload", None), "__name__", ""),
)
def test_opcheck(spd, operator, options):
    names = [each.name for each in operator.overload._schema.arguments[: operator.count]]
    spares = ("L", "rest") if names[0] == "A" else ()  # which have no derivatives
    tensors = [firm(spd, 2, 6).requires_grad_(name not in spares) for name in names]
    assert set(torch.library.opcheck(operator.overload, (*tensors, *options)).values()) == {
        "SUCCESS"
    }


# ---- The product that the formulas use


@pytest.mark.parametrize("keep", [*PARTS, "symmetric"])
@pytest.mark.parametrize(
    ("n", "a", "b"),
    [(20, "whole", "strictly upper"), (50, "lower", "lower"), (140, "upper", "strictly lower")],
)
def test_a_product_reads_and_keeps_only_the_parts_that_it_is_told(spd, n, a, b, keep):
    x, y = (part_of(random(spd(1), n, n, seed=n + i), part) for i, part in enumerate((a, b)))
    expected = -2 * (x.double() @ y.double()).float()
    lower = expected.tril()
    expected = lower + lower.mT.triu(1) if keep == "symmetric" else part_of(expected, keep)
    junk = upper_junk(x, -n)
    x, y = (torch.where(each == 0, junk, each) for each in (x, y))
    assert_close(product(x, y, a, b, keep, -2.0), expected, rtol=1e-5, atol=2e-5)


def test_a_long_thin_product_is_cut_into_pieces(spd, launches):
    x = random(spd(1), 2, 3, 5000)
    assert_close(product(x, x.mT), (x.double() @ x.mT.double()).float(), rtol=1e-5, atol=1e-4)
    assert launches[0].params.pieces > 1


@pytest.mark.parametrize("n", [3, 100, 256, 401])
def test_the_factors_plain_backward_pass_reads_one_triangle_and_agrees_with_torch(spd, n):
    a = spd(2, n).requires_grad_()
    weights = random(a, 2, n, n).tril()
    junk = torch.full_like(weights, torch.nan).triu(1)
    (ours,) = torch.autograd.grad(potrf.cholesky(a), a, weights + junk)
    (truth,) = torch.autograd.grad(torch.linalg.cholesky(a.double()), a, weights.double())
    assert (ours - truth).norm() < 2e-6 * truth.norm()
