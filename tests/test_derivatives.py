"""Derivatives and transforms, alone and nested, against torch's."""

import itertools
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functionalize, grad, jacfwd, jacrev
from torch.testing import assert_close

import potrf


def compiled(function, on_gpu="inductor"):
    def call(a):
        torch.compiler.reset()
        return torch.compile(function, backend=on_gpu if a.is_cuda else "aot_eager")(a)

    return call


def mapped(function):
    return lambda a: torch.vmap(function, 1)(torch.stack([a, 2 * a], 1))


def by_duals(function):
    def tangent(a):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(a, a * a))).tangent

    return tangent


def by_backward(function):
    def gradient(a):
        a = a if a.requires_grad else a.clone().requires_grad_()
        return torch.autograd.grad(function(a).square().sum(), a, create_graph=True)[0]

    return gradient


TRANSFORMS = (jacfwd, jacrev, mapped, functionalize, by_duals, by_backward, compiled)
NESTINGS = [(each,) for each in TRANSFORMS] + list(itertools.product(TRANSFORMS, repeat=2))


def nest(transforms, cholesky):
    def function(a):
        return cholesky(a).sin()

    for transform in reversed(transforms):
        if transform is compiled and functionalize in transforms:
            # Inductor's kernels read a functional tensor's null pointer, with torch's own too.
            function = compiled(function, "aot_eager")
        else:
            function = transform(function)
    return function


@pytest.mark.parametrize("transforms", NESTINGS, ids=lambda ts: " of ".join(t.__name__ for t in ts))
@pytest.mark.slow
def test_every_nesting_gives_torchs_result(spd, transforms):
    a = spd(2, 3)
    try:
        expected = nest(transforms, torch.linalg.cholesky)(a)
    except RuntimeError as refusal:
        pytest.skip(f"torch refuses this too: {str(refusal)[:60]}")
    assert_close(nest(transforms, potrf.cholesky)(a), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("modes", list(itertools.product((jacfwd, jacrev), repeat=3)))
@pytest.mark.slow
def test_third_derivatives_of_either_triangle(spd, modes):
    upper = modes.count(jacfwd) % 2 == 1
    ours, theirs = (
        nest(modes, lambda a, module=module: module.cholesky_ex(a, upper=upper).L)(spd(2))
        for module in (potrf, torch.linalg)
    )
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("transform", "right"),
    [
        (lambda f: jacfwd(jacfwd(f)), -0.03125),
        (lambda f: compiled(jacfwd(f)), 0.25),
        (lambda f: compiled(grad(f)), 0.25),
        (functionalize, 2),
    ],
)
def test_the_square_root_of_four(spd, transform, right):
    four = torch.full_like(spd(1), 4)
    assert transform(lambda a: potrf.cholesky(a).sum())(four).item() == right


def test_the_operator_itself_has_a_forward_derivative(spd):
    four = torch.full_like(spd(1), 4)
    assert jacfwd(lambda a: torch.ops.potrf.cholesky_ex(a, "highest", True)[0])(four).item() == 0.25


def test_the_factor_is_not_kept_alive_by_its_own_node(spd):
    factor = potrf.cholesky(spd(3).requires_grad_())
    alive = weakref.ref(factor)
    del factor
    assert alive() is None
