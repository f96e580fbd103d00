"""potrf.patch(spd=True): torch's solve, inv and slogdet, by Cholesky where that is right."""

import functools

import pytest
import torch
from torch.func import jacfwd, jacrev
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import potrf
from potrf.ops import general
from potrf.ops.general import MAX_IGNORED
from potrf.ops.plan_cache import once_loaded
from potrf.ops.verdicts import survey_of
from potrf.solve import posv
from tests import ranges
from tests.backends import forget_plans
from tests.operations import random, report_of

EPS = 2**-23
close = functools.partial(assert_close, rtol=1e-3, atol=1e-3)

CALLS = {
    "solve": lambda a, b: torch.linalg.solve(a, b),
    "inv": lambda a, b: torch.linalg.inv(a),
    "slogdet": lambda a, b: torch.linalg.slogdet(a).logabsdet,
}
FORMS = CALLS | {
    "solve, one vector": lambda a, b: torch.linalg.solve(a, b[(0,) * (b.dim() - 2)][:, 0]),
    "solve, vectors": lambda a, b: torch.linalg.solve(a, b[..., 0]),
    "solve, right": lambda a, b: torch.linalg.solve(a, b.mT, left=False),
    "solve, broadcast": lambda a, b: torch.linalg.solve(a, torch.stack([b, -b])),
    "solve, six": lambda a, b: torch.linalg.solve(a, torch.cat([b, b.sin()], -1)),
    "solve, many": lambda a, b: torch.linalg.solve(a.mT, b.repeat_interleave(13, -1)),
    "inv, torch.inverse": lambda a, b: torch.inverse(a),
    "inv, a method": lambda a, b: a.inverse(),
    "slogdet, torch.slogdet": lambda a, b: torch.stack(torch.slogdet(a)).prod(0),
    "slogdet, torch.logdet": lambda a, b: torch.logdet(a),
    "slogdet, a method": lambda a, b: a.logdet(),
}
each_call = pytest.mark.parametrize("name", CALLS)


@pytest.fixture
def small_ones_too(monkeypatch):
    """Nearly symmetric matrices are corrected for even where LU would be sooner done."""
    monkeypatch.setattr(general, "MIN_CORRECTED_ORDER", 0)


def asymmetry_of(a):
    survey = once_loaded(survey_of, a, a.get_device(), 0)
    return survey.asymmetry if survey else torch.inf


def roughened(a, size, seed=1):
    """Its entries have random relative errors of `size` eps, each triangle its own."""
    return (a.double() * (1 + size * EPS * random(a.double(), *a.shape, seed=seed))).float()


def with_gradients(call, a, b):
    inputs = a.clone().requires_grad_(), b.clone().requires_grad_()
    result = call(*inputs)
    weights = random(result, *result.shape, seed=7)
    return result.detach(), *torch.autograd.grad(result, inputs, weights, materialize_grads=True)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("shape", [(1,), (2, 3, 6), (2, 20), (140,)])
@pytest.mark.parametrize("roughness", [0, 5])
@pytest.mark.usefixtures("small_ones_too")
def test_results_strides_and_gradients_are_torchs(spd, name, shape, roughness):
    a = roughened(spd(*shape) + torch.eye(shape[-1]).to(spd(1)), roughness)
    call, b = FORMS[name], random(a, *shape, 3)
    expected = with_gradients(call, a, b)
    with potrf.patch(spd=True) as handle:
        found = with_gradients(call, a, b)
        plain = call(a, b)
        with torch.inference_mode():
            inferred = call(a, b)
    assert report_of(handle)[name.partition(",")[0]] == (3, 0, "")
    close(found, expected)
    for each in (found[0], plain, inferred):
        close(each, expected[0], check_stride=shape != (1,) and "vector" not in name)


@each_call
@pytest.mark.parametrize("roughness", [0, 5])
@pytest.mark.usefixtures("small_ones_too")
def test_higher_derivatives_and_transforms_are_torchs(spd, name, roughness):
    def third(a, b):
        a = a.clone().requires_grad_()
        found = CALLS[name](a, b)
        for seed in range(3):
            loss = (found.sin() * random(found, *found.shape, seed=seed)).sum()
            (found,) = torch.autograd.grad(loss, a, create_graph=True)
        return found

    def checkpointed(a, b):
        return with_gradients(functools.partial(checkpoint, call, use_reentrant=False), a, b)

    def batched(a, b):
        return torch.autograd.functional.jacobian(lambda a: call(a, b), a, vectorize=True)

    call, a = CALLS[name], roughened(spd(2, 4) + torch.eye(4).to(spd(1)), roughness)
    b = random(a, 2, 4, 3)
    for function in (third, batched, checkpointed, torch.vmap(call), jacrev(call), jacfwd(call)):
        expected = function(a, b)
        with potrf.patch(spd=True) as handle:
            close(function(a, b), expected)
        assert report_of(handle)[name][0] or function not in (third, batched)


@each_call
@pytest.mark.slow
def test_compiled_code_keeps_torchs_result(spd, name):
    a, b = spd(2, 5), random(spd(1), 2, 5, 3)
    expected = with_gradients(CALLS[name], a, b)
    torch.compiler.reset()
    with potrf.patch(spd=True):
        compiled = torch.compile(CALLS[name], fullgraph=True, backend="aot_eager")
        close(with_gradients(compiled, a, b), expected)


def unfit_matrices(n):
    a = ranges.dense(n)
    repeated, corner, infinite = a.clone(), a.clone(), a.clone()
    repeated[-1], repeated[:, -1] = a[0], a[0]
    repeated[-1, -1] = repeated[0, -1] = repeated[-1, 0] = a[0, 0]
    corner[0, -1] += 1e-3
    infinite[-1, -1] = torch.inf
    blind = torch.ones(n, n).triu(1) == 1
    return {
        "not symmetric": [random(a, n, n), corner, a.tril(), a.masked_fill(blind, torch.nan)],
        "not definite": [-a, a - torch.eye(n), repeated, 0 * a, 1.3 + 0 * a, infinite],
    }


@each_call
@pytest.mark.parametrize("n", [3, 20, 70, 150])
def test_any_other_matrix_gets_what_it_gets_without_spd(spd, name, n):
    def outcome(a):
        try:
            return CALLS[name](a, random(a, n, 2))
        except RuntimeError as error:
            return type(error), str(error)

    for why, matrices in unfit_matrices(n).items():
        for unfit in matrices:
            mixed = torch.stack([spd(n), unfit.to(spd(1)), spd(n)])
            with potrf.patch():
                expected = outcome(mixed)
            with potrf.patch(spd=True) as handle:
                found = outcome(mixed)
            if isinstance(expected, tuple):
                assert found == expected
            else:
                assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
            assert report_of(handle)[name][:2] == (0, 1) and why in report_of(handle)[name][2]


@pytest.mark.parametrize(
    "call",
    [
        lambda a: torch.linalg.solve(a, a[:, :2]),
        lambda a: torch.linalg.solve(a[:, :2], a),
        lambda a: torch.linalg.solve(a, a.double()),
        lambda a: torch.linalg.solve(a, a[0, 0], left=False),
        lambda a: torch.linalg.solve(a, a[0, 0, 0]),
        lambda a: torch.linalg.solve(a, a.repeat(2, 1, 1)),
        lambda a: torch.linalg.inv(a[0, 0]),
        lambda a: torch.linalg.inv(a.int()),
        lambda a: torch.linalg.inv(0 * a.double()),
        lambda a: torch.linalg.solve(0 * a[0], a),
        lambda a: torch.logdet(a[:, :2]),
    ],
)
def test_errors_are_torchs_own(spd, call):
    with pytest.raises(Exception) as theirs:
        call(spd(2, 3))
    with potrf.patch(spd=True), pytest.raises(theirs.type) as ours:
        call(spd(2, 3))
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize(("n", "is_ours"), [(20, True), (70, False)])
def test_a_few_nearly_symmetric_matrices_are_ours_only_if_one_launch_can_judge_them(
    spd, n, is_ours
):
    a = roughened(spd(3, n), 5)
    with potrf.patch(spd=True) as handle:
        for call in CALLS.values():
            call(a, a[..., :2])
    expected = (1, 0, "") if is_ours else (0, 1, "only nearly symmetric, and too small to gain (1)")
    assert [report_of(handle)[name] for name in CALLS] == [expected] * 3


@pytest.mark.parametrize("n", [7, 11, 15, 30, 50])
@pytest.mark.parametrize("limit", [None, 0.1])
def test_a_column_has_the_same_bits_whichever_lanes_take_it(spd, launches, monkeypatch, n, limit):
    a = roughened(spd(3, n), 5)
    b = random(a, 3, n, 16)

    def solve(sides):
        return once_loaded(general.solve_fused, a, sides, limit)

    alone = torch.cat([solve(column) for column in b.split(1, -1)], -1)
    close(alone, torch.linalg.solve(a, b))
    for most in (0, 1, posv.MAX_SHARING_BLOCKS):
        monkeypatch.setattr(posv, "MAX_SHARING_BLOCKS", most)
        forget_plans()
        for count in (2, 3, 4, 7, 9, 12, 15, 16):
            assert torch.equal(solve(b[..., :count]), alone[..., :count])
        assert (launches[-1].params.shares > 1) == (most > 0)


@pytest.mark.parametrize("n", [7, 15])
def test_one_column_whose_correction_is_too_large_declines_the_call(spd, n):
    a = roughened(spd(3, n), 20)
    for column in range(14):
        b = a.new_zeros(3, n, 14)
        once_loaded(general.solve_fused, a, b, 1e-9)
        b[2, :, column] = 1
        with pytest.raises(general.Declined):
            once_loaded(general.solve_fused, a, b, 1e-9)


@pytest.mark.parametrize("n", [7, 30, 100])
@pytest.mark.usefixtures("small_ones_too")
def test_a_correction_that_is_too_large_to_trust_leaves_the_call_to_torch(library, monkeypatch, n):
    """The matrix is nearly singular, though its pivots do not show it."""
    factor = torch.eye(n) - {7: 400, 30: 150, 100: 60}[n] ** (1 / (n - 1)) * torch.ones(n - 1).diag(
        -1
    )
    a = (factor @ factor.T).to(library.device)
    noise = 20 * EPS * a[-1, -1] / n**0.5 * random(a, n, n).triu(1)
    monkeypatch.setattr(general, "MAX_SPARSE_GAIN", torch.inf)
    with potrf.patch(spd=True) as handle:
        for each in (a, a + noise):
            torch.linalg.solve(each, random(a, n, 4)), torch.logdet(each)
    expected = 1, 1, "not definite, or nearly singular (1)"
    assert report_of(handle)["solve"] == report_of(handle)["slogdet"] == expected


@each_call
def test_a_sparse_matrix_is_ours_only_if_it_is_well_conditioned(library, name):
    with potrf.patch(spd=True) as handle:
        series = (-0.5 * ((torch.arange(100) - torch.arange(100)[:, None]) / 2) ** 2).exp()
        for a in (laplacian(100) + torch.eye(100), laplacian(100), series + 1e-3 * torch.eye(100)):
            a = ranges.scaled(symmetric(a), 3).to(library.device)
            CALLS[name](a, a[:, :1])
    assert report_of(handle)[name] == (2, 1, "sparse and ill-conditioned (1)")


def test_a_patch_takes_them_only_while_one_has_asked(spd, launches):
    with potrf.patch():
        with potrf.patch(spd=True):
            torch.logdet(spd(3))
        assert launches
        launches.clear()
        torch.logdet(spd(3))
    assert not launches


@pytest.mark.parametrize("n", [2, 7, 17, 65, 130])
def test_a_difference_anywhere_is_seen_whatever_the_strides(spd, n):
    a = spd(3, 2, n)
    assert asymmetry_of(a) == 0
    places = {(1, 0), (n - 1, 0), (n - 1, n - 2), (n // 2, n // 2 - 1), (min(n - 1, 64), n // 3)}
    for (r, c), flips in zip(sorted(places), (0, 1, 0, 1, 0), strict=False):
        wide = torch.zeros(2, 3, n, 2 * n).to(a)
        view = wide[..., ::2].transpose(0, 1).copy_(a)
        view[2, 1, r, c] += 0.01
        for each in (view, view.contiguous()):
            assert asymmetry_of(each.mT if flips else each) == torch.inf


def test_asymmetry_is_the_same_at_any_scale_and_a_bias_counts_for_more(spd):
    def measure(a):
        return asymmetry_of(a.to(spd(1)))

    a = roughened(ranges.dense(100), 5)
    assert MAX_IGNORED < measure(a) == measure(ranges.scaled(a, 15))
    signs, even = random(a, 100, 100).sign().triu(1), torch.eye(100)
    assert measure(even + 1e-7 * signs.abs()) > 3 * measure(even + 1e-7 * signs)


def spectrum(n, decades, seed):
    q = torch.linalg.qr(torch.randn(n, n, generator=ranges.generator(seed))).Q
    return q * torch.logspace(0, -decades, n) @ q.T


def kernel_matrix(n, noise, seed):
    x = torch.rand(n, 3, generator=ranges.generator(seed))
    return torch.exp(-7 * torch.cdist(x, x).square()) + noise * torch.eye(n)


def symmetric(a):
    return 0.5 * (a + a.T)


def laplacian(n):
    return 2 * torch.eye(n) - torch.ones(n - 1).diag(1) - torch.ones(n - 1).diag(-1)


# From an order and a seed to a matrix, and whether potrf must take it.
FAMILIES = {
    "definite": (ranges.dense, True),
    "as a product leaves it": (lambda n, seed: spectrum(n, 2, seed), True),
    "as cdist leaves it": (lambda n, seed: kernel_matrix(n, 0.1, seed), True),
    "badly scaled": (lambda n, seed: ranges.scaled(ranges.dense(n, seed), 8, seed), True),
    "general": (lambda n, seed: random(torch.ones(1), n, n, seed=seed), False),
    **{
        f"nearly singular, 1e{d}": (lambda n, seed, d=d: symmetric(spectrum(n, d, seed)), False)
        for d in (4, 6)
    },
    **{
        f"rough by {r}": (lambda n, seed, r=r: roughened(ranges.dense(n, seed), r, seed), r < 20)
        for r in (0.7, 3, 15, 1000)
    },
    **{
        f"rough by {r}, and nearly singular": (
            lambda n, seed, r=r: roughened(symmetric(spectrum(n, 4.5, seed)), r, seed),
            False,
        )
        for r in (0.7, 15)
    },
    "a Laplacian": (lambda n, seed: (1 + seed / 7) * laplacian(n), False),
    "a Laplacian under noise": (
        lambda n, seed: laplacian(n) + 3e-6 / n**0.5 * random(torch.ones(1), n, n, seed=seed),
        False,
    ),
}


def error_ratios(name, a):
    """Ours over torch's, in the result and in each gradient. Under two roundings is luck."""
    b = random(a, *a.shape[:-1], 2)
    truth, theirs = (
        with_gradients(CALLS[name], a.to(t), b.to(t)) for t in (torch.float64, a.dtype)
    )
    with potrf.patch(spd=True) as handle:
        ours = *with_gradients(CALLS[name], a, b), CALLS[name](a, b)
    ratios = [
        float((x - exact).norm() / max((y - exact).norm(), EPS * exact.norm()))
        for x, y, exact in zip(ours, (*theirs, theirs[0]), (*truth, truth[0]), strict=True)
        if exact.any()
    ]
    return ratios, report_of(handle)[name][0] // 2


@each_call
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("batch", "n"),
    [
        (30, 12),
        pytest.param(6, 100, marks=pytest.mark.slow),
        *(pytest.param(*each, marks=pytest.mark.gpu) for each in ((60, 64), (8, 600))),
    ],
)
@pytest.mark.usefixtures("small_ones_too")
def test_the_error_is_at_most_four_times_torchs(library, name, family, batch, n):
    if library.device.type == "cpu" and batch * n > 600:
        pytest.skip("too large for the emulator")
    make, must_take = FAMILIES[family]
    a = torch.stack([make(n, seed) for seed in range(batch)]).to(library.device)
    ratios, taken = error_ratios(name, a)
    assert max(ratios) <= 4 and taken >= must_take


@each_call
@pytest.mark.usefixtures("small_ones_too")
def test_so_it_is_in_a_batch_that_mixes_them(library, name):
    fit = [make(20, seed) for make, takes in FAMILIES.values() if takes for seed in range(3)]
    rest = [make(20, 0) for make, takes in FAMILIES.values() if not takes]
    for matrices, expected in ((fit, 1), (fit + rest, 0)):
        ratios, taken = error_ratios(name, torch.stack(matrices).to(library.device))
        assert max(ratios) <= 4 and taken == expected


@pytest.mark.gpu
def test_torch_runs_in_a_capture():
    a, graph = ranges.dense(20).cuda().repeat(3, 1, 1), torch.cuda.CUDAGraph()
    expected = torch.linalg.slogdet(a).logabsdet
    with potrf.patch(spd=True) as handle, torch.cuda.graph(graph):
        found = torch.linalg.slogdet(a).logabsdet
    graph.replay()
    assert torch.equal(found, expected) and "capture" in report_of(handle)["slogdet"][2]


@pytest.mark.gpu
@each_call
def test_the_verdict_is_on_the_callers_stream(name):
    a, b = ranges.dense(100).cuda(), torch.ones(100, 1).cuda()
    other = a + 0.1 * a.triu(1)
    expected = CALLS[name](other, b)
    with potrf.patch(spd=True), torch.cuda.stream(torch.cuda.Stream()):
        CALLS[name](a, b)
        torch.cuda._sleep(10**7)
        close(CALLS[name](a.copy_(other), b), expected)
