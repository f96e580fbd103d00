"""The solves' promises that need a GPU: accuracy at size, memory, streams, graphs and repeats."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import potrf
from tests.backends import Gpu
from tests.operations import each_operation
from tools.operations import OPERATIONS, TORCH
from tools.solves import error_ratios, operands_for

pytestmark = pytest.mark.gpu
gpu = Gpu()
each_size = pytest.mark.parametrize(("batch", "n"), [(500, 6), (50, 50), (3, 700)])


@pytest.mark.parametrize(("batch", "n"), [(64, 100), (8, 513), (1, 2048), (1, 5001)])
@pytest.mark.parametrize(("family", "cond"), [("dense", 2), ("rbf", 3), ("matern", 2)])
def test_the_error_is_at_most_four_times_torchs(batch, n, family, cond):
    torch.manual_seed(0)
    assert max(error_ratios(gpu.input(batch, n, family, cond))) <= 4


@each_operation
@pytest.mark.parametrize("columns", [1, None])
@pytest.mark.parametrize(("batch", "n"), [(2000, 32), (100, 128), (16, 512), (8, 1001), (1, 3000)])
def test_extra_memory_is_small_and_grows_in_proportion(operation, batch, n, columns):
    def extra(batch):
        """The peak, less the result, over the operands."""
        operands = operands_for(
            operation, gpu.input(batch, n), columns if "solve" in operation.name else None
        )
        work = operation.prepare(potrf, *operands)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = work()
        used = operands[:1] if operation.name == "cholesky_inverse" else operands
        peak = torch.cuda.max_memory_allocated() - before
        return (peak - result.nbytes) / sum(each.nbytes for each in used)

    assert extra(batch) <= 1.25 and extra(10 * batch) <= 1.25


@pytest.mark.parametrize("name", ["solve_triangular", "cholesky_solve", "spd_solve"])
@pytest.mark.parametrize(("batch", "n", "columns"), [(70_000_000, 6, 1), (140_000, 128, 128)])
def test_more_than_two_billion_entries(name, batch, n, columns):
    one = operands_for(OPERATIONS[name], gpu.input(1, n), columns)
    x = OPERATIONS[name](potrf, *(each.repeat(batch, 1, 1) for each in one))
    assert (x == x[0]).all()
    torch.testing.assert_close(x[-1:], OPERATIONS[name](TORCH, *one), rtol=1e-2, atol=1e-2)


@each_operation
@each_size
def test_a_call_never_waits_and_can_be_captured(operation, batch, n):
    operands, later = (
        operands_for(operation, gpu.input(batch, n, seed=seed), None) for seed in (1, 2)
    )
    expected, graph = operation(potrf, *later), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = operation(potrf, *operands)
    graph.replay()
    for each, new in zip(operands, later, strict=True):
        each.copy_(new)
    graph.replay()
    assert torch.equal(result, expected)


@each_size
def test_so_can_jitter_and_patched_code(batch, n):
    def step():
        factor, _, jitter = potrf.cholesky_jittered(a, [0.5])
        with potrf.patch():
            return torch.cholesky_inverse(factor), jitter

    a, graph = gpu.input(batch, n), torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(graph):
        results = step()
    a[1] = 1
    graph.replay()
    torch.testing.assert_close(results, step(), rtol=0, atol=0)
    assert results[1].nonzero().tolist() == [[1]]


@each_operation
@each_size
def test_threads_on_their_own_streams(operation, batch, n):
    inputs = [operands_for(operation, gpu.input(batch, n, seed=seed), None) for seed in range(4)]
    expected = [operation(potrf, *each) for each in inputs]
    torch.cuda.synchronize()

    def work(operands, wanted):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(operands[0])
            torch.cuda._sleep(10**7)  # a call on any other stream would read the zeros
            late.copy_(operands[0])
            return torch.equal(operation(potrf, late, operands[1]), wanted)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, inputs, expected))


@pytest.mark.parametrize(("batch", "n", "columns"), [(1, 3000, 1), (300, 400, 3), (2, 1500, 700)])
def test_a_thousand_repeats_of_the_hand_offs_give_the_same_bits(batch, n, columns):
    operation = OPERATIONS["cholesky_solve"]
    work = operation.prepare(potrf, *operands_for(operation, gpu.input(batch, n), columns))
    first = work()
    assert not torch.stack([(work() != first).any() for _ in range(1000)]).any()


def density_with_gradient(a, b):
    a = a.detach().requires_grad_()
    return torch.autograd.grad(potrf.gaussian_log_prob(b[..., 0], a).sum(), a)[0]


FUNCTIONS = {
    "spd_solve in float64": lambda a, b: potrf.spd_solve_ex(a.double(), b.double()).X,
    "log-density": density_with_gradient,
    "update": lambda a, b: potrf.cholesky_update(a, b).L,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@each_size
def test_float64_and_the_gaussians_functions_keep_to_a_stream_and_can_be_captured(
    function, batch, n
):
    a, later, graph = gpu.input(batch, n), gpu.input(batch, n, seed=2), torch.cuda.CUDAGraph()
    b = a[..., :2].clone()
    expected = function(later, b)
    with torch.cuda.graph(graph):
        result = function(a, b)
    graph.replay()
    a.copy_(later)
    graph.replay()
    assert torch.equal(result, expected)
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(a)
        torch.cuda._sleep(10**7)
        assert torch.equal(function(late.copy_(later), b), expected)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize(("batch", "n"), [(2000, 32), (100, 128), (16, 512), (1, 3000)])
def test_their_memory_grows_in_proportion(function, batch, n):
    def peak(a):
        gc.collect()  # or an earlier test's garbage may be freed during the call
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function(a, a[..., :1])
        return (torch.cuda.max_memory_allocated() - before) / a.nbytes

    assert peak(gpu.input(10 * batch, n)) <= 1.05 * peak(gpu.input(batch, n)) < 6
