"""The library's promises that need a GPU: accuracy at size, streams, graphs and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import potrf
from potrf.factor.attempts import AttemptPolicy
from potrf.factor.tiled import PanelConfig
from tests.backends import Gpu, error_of

pytestmark = pytest.mark.gpu
gpu = Gpu()
LARGE = 14600  # on Hopper, wide tasks; but panels at `medium`
each_config = pytest.mark.parametrize(("batch", "n"), [(50, 20), (5, 100), (3, 700), (1, LARGE)])


@pytest.mark.parametrize("n", [2, 5, 16, 33, 64, 128, 129, 512, 1000, 2048, 4096, 8192, 16384])
def test_the_error_is_at_most_four_times_torchs(n):
    a = gpu.input(8 if n <= 512 else 1, n, seed=48284)
    assert error_of(potrf.cholesky(a), a) <= 4 * error_of(torch.linalg.cholesky(a), a)


def test_so_is_that_of_the_triton_panels():
    a = gpu.input(1, 16384, seed=48284)
    factor = gpu.factor(a, AttemptPolicy("highest"), PanelConfig(width=1024))[0]
    assert error_of(factor, a) <= 4 * error_of(torch.linalg.cholesky(a), a)


@pytest.mark.parametrize("n", [30, 64, 128, 500, 2000, 6000, 12400])
@pytest.mark.parametrize(("family", "cond"), [("rbf", 1), ("rbf", 3), ("matern", 2), ("matern", 4)])
def test_the_residual_on_kernel_matrices_is_at_most_four_times_torchs(family, cond, n):
    a = gpu.input(1, n, family, cond)

    def residual(factor):
        return (factor.double() @ factor.double().mT - a).norm()

    assert residual(potrf.cholesky(a)) <= 4 * residual(torch.linalg.cholesky(a))


@pytest.mark.parametrize(
    ("batch", "n"), [(5_000_000, 3), (2_200_000, 32), (140_000, 128), (14_500, 388)]
)
def test_millions_of_matrices_and_more_than_two_billion_entries(batch, n):
    one = gpu.input(1, n)
    factors, info = potrf.cholesky_ex(one.expand(batch, n, n))
    assert not info.any() and (factors == factors[0]).all()
    torch.testing.assert_close(factors[-1], torch.linalg.cholesky(one[0]))


def test_one_matrix_of_more_than_two_billion_entries():
    n = 46400
    a = torch.full((n, n), 0.5, device="cuda")
    a.diagonal().fill_(1)
    factor, info = potrf.cholesky_ex(a)
    assert info == 0
    torch.testing.assert_close(factor @ factor[-1], a[-1], rtol=1e-3, atol=0)


@each_config
@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_a_call_never_waits_and_can_be_captured(batch, n, precision):
    a, later = gpu.input(batch, n), gpu.input(batch, n, seed=2)
    expected = potrf.cholesky(later, precision=precision)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a wait on the host would end the capture with an error
        factor, info = potrf.cholesky_ex(a, precision=precision)
    graph.replay()
    a.copy_(later)
    graph.replay()
    assert torch.equal(factor, expected) and not info.any()


@pytest.mark.parametrize("n", [20, 100, 700])
@pytest.mark.parametrize("name", ["cholesky", "cholesky_ex"])
def test_torchs_compiler_may_make_cuda_graphs(n, name):
    def step(a):
        result = getattr(potrf, name)(2 * a)
        return (result if name == "cholesky" else result.L) + 1

    torch.compiler.reset()
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        a = gpu.input(2, n, seed=seed)
        assert torch.equal(compiled(a), step(a))
    if name == "cholesky":
        with pytest.raises(torch.linalg.LinAlgError, match="leading minor of order 1"):
            compiled(-a)


def test_a_check_inside_a_capture_is_refused_before_it_spoils_anything():
    a, graph = gpu.input(2, 20), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="call cholesky_ex"):
            potrf.cholesky(a)
        factor = potrf.cholesky_ex(a).L
    graph.replay()
    assert torch.equal(factor, potrf.cholesky(a))


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
@pytest.mark.parametrize(("batch", "n"), [(500, 64), (50, 128), (600, 300), (1, LARGE)])
def test_the_upper_factor_takes_no_more_memory(batch, n, precision):
    a, peaks, factors = gpu.input(batch, n), [], []
    for upper in (False, True):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        factors.append(potrf.cholesky(a, upper=upper, precision=precision))
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[1] < peaks[0] + a.nbytes / 2 and torch.equal(factors[0], factors[1].mT)


@each_config
def test_threads_on_their_own_streams(batch, n):
    inputs = [gpu.input(batch, n, seed=seed) for seed in range(4)]
    expected = [potrf.cholesky(a) for a in inputs]

    def work(a, wanted):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(a)
            torch.cuda._sleep(10**7)  # a call on any other stream would read the zeros
            late.copy_(a)
            return all([torch.equal(potrf.cholesky_ex(late).L, wanted) for _ in range(5)])  # noqa: C419

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, inputs, expected))


@each_config
@pytest.mark.parametrize("precision", ["highest", "high"])
def test_tf32_and_autocast_change_nothing(batch, n, precision, monkeypatch):
    a = gpu.input(batch, n)
    expected = potrf.cholesky(a, precision=precision)
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.equal(potrf.cholesky(a, precision=precision), expected)


def test_a_gpytorch_regression_reaches_the_same_loss(monkeypatch):
    gpytorch = pytest.importorskip("gpytorch")
    x = torch.linspace(0, 1, 600, device="cuda")
    y = torch.sin(6 * x) + 0.2 * torch.randn(600, generator=torch.Generator().manual_seed(0)).cuda()

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    def fit():
        model = Model().cuda()
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(50):
            optimizer.zero_grad()
            loss = -likelihood(model(x), y)
            loss.backward()
            optimizer.step()
        return loss.item()

    theirs, calls = fit(), []
    monkeypatch.setattr(
        torch.linalg, "cholesky_ex", lambda a, **kw: calls.append(a) or potrf.cholesky_ex(a, **kw)
    )
    assert fit() == pytest.approx(theirs, abs=1e-4) and len(calls) >= 50
