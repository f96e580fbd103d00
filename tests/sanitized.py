"""Runs a group of kernels through all their branches, for compute-sanitizer."""

import itertools
import sys

import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, TileConfig, WideConfig
from potrf.leaderboard.runner import make_runner
from tests import ranges
from tests.backends import Gpu, assert_passes, large_float64_tiles
from tests.operations import random
from tools.operations import OPERATIONS, TORCH

SMALL_ORDERS = (3, 4, 7, 8, 9, 12, 15, 16, 17, 24, 25, 32, 33, 48, 49, 64)
SOLVES = ("cholesky_solve", "spd_solve")
PER_BLOCK_CONFIGS = {
    65: PerBlockConfig(3),
    128: PerBlockConfig(),
    201: PerBlockConfig(7, True),
    368: PerBlockConfig(20, True),
}
GROUPS = {
    "small": [(n, SmallConfig.for_order(n), "high") for n in SMALL_ORDERS]
    + [(n, SmallConfig(64), "high") for n in (33, 40)],
    "per_block": [(n, config, "high") for n, config in PER_BLOCK_CONFIGS.items()],
    "tiles": [(n, TileConfig(), "high") for n in (260, 391)] + [(388, TileConfig(4), "high")],
    "wide": [(516, WideConfig(), "high"), (647, WideConfig(), "highest")],
    "resident": [(n, ResidentConfig(), "high") for n in (260, 391, 512)],
    "triton": [(647, PanelConfig(width=128), "highest")],
    "cublas": [(647, PanelConfig(width=128), precision) for precision in ("high", "medium")],
}


def mixed_batch(n):
    """Matrices that end on each attempt, in order."""
    x = torch.randn(n, n, generator=torch.Generator().manual_seed(n))
    easy = x @ x.mT / n + torch.eye(n)
    steps = torch.ones(n, n).tril()
    return torch.stack([easy, steps @ steps.mT, torch.ones(n, n), -easy])


def uneven_batch(n):
    """The library redoes the first for its underflow. It weighs and searches the second."""
    return torch.stack([ranges.penalty(n, 1e20), ranges.scaled(torch.eye(n), 10)])


def lone_matrices(n=516):
    """One that takes `high`, and one that skips it."""
    beside = torch.ones(n - 1)
    return mixed_batch(n)[:1], (3 * torch.eye(n) + beside.diag(1) + beside.diag(-1))[None]


def run(n, config, policy):
    data = mixed_batch(n)
    source, plan = data.cuda(), Gpu().plan(len(data), n, policy, config)
    target = torch.empty_like(source)
    runner = make_runner(plan)
    runner.run(source.data_ptr(), target.data_ptr())
    factor = target.cpu()
    if policy.precision != "medium":
        assert_passes(data[:3], factor[:3])
    assert factor[3].isnan().all()


def run_solves(device, orders=(3, 17, 50, 263)):
    """Each width of each kernel, for both triangles."""
    for n in orders:
        a = mixed_batch(n)[0]
        b = random(a, n, 37)
        for name, sides in [*itertools.product(SOLVES, (b[:, :3], b)), ("cholesky_inverse", b)]:
            operation = OPERATIONS[name]
            operands = operation.operands(a, sides)
            ours = operation(potrf, *(each.to(device) for each in operands)).cpu()
            torch.testing.assert_close(ours, operation(TORCH, *operands))


def run_jitter(device, orders=(3, 17, 100, 391)):
    for n in orders:
        result = potrf.cholesky_jittered(mixed_batch(n)[::2].to(device), [0, 0.5])
        assert result.jitter.tolist() == [0, 0.5] and not result.info.any()


def run_verdicts(device, orders=(3, 17, 263)):
    """With matrices that are symmetric, nearly so, and not, and one that is not definite."""
    for n in orders:
        a = mixed_batch(n)[:1].repeat(5, 1, 1)
        for each in (a, a + 1e-6 / n * a.triu(1).sign(), a + a.triu(1), torch.cat([a, -a])):
            expected = torch.linalg.solve(each, each[..., :2]), each.slogdet()[1]
            given = each.to(device)
            with potrf.patch(spd=True, wait=True):
                found = torch.linalg.solve(given, given[..., :2]), given.slogdet()[1]
            torch.testing.assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-3)


def run_long_solves(device, n=1030):
    """Chains of several blocks, with and without inverted tiles."""
    lower = torch.linalg.cholesky(mixed_batch(n)[0])
    for b in (lower[:, :1], lower[:, :5]):
        found = potrf.cholesky_solve(b.to(device), lower.to(device))
        torch.testing.assert_close(found.cpu(), torch.cholesky_solve(b, lower))


def run_float64(device, orders=(3, 17, 50, 100, 199, 330)):
    for n in orders:
        a = mixed_batch(n).double()
        assert potrf.cholesky_jittered(a.to(device), [0.5]).info.tolist() == [0, 0, 0, 1]
        for operation, columns in itertools.product(OPERATIONS.values(), (3, n)):
            if columns == n or "solve" in operation.name:
                operands = operation.operands(a[0], a[0, :, :columns])
                ours = operation(potrf, *(each.to(device) for each in operands)).cpu()
                torch.testing.assert_close(ours, operation(TORCH, *operands))


def run_large_float64(device):
    """With the tiles that only much work gets."""
    with large_float64_tiles():
        run_float64(device, [263])


def run_gaussians(device, orders=(3, 17, 64, 300)):
    for n, dtype in itertools.product(orders, (torch.float32, torch.float64)):
        a = mixed_batch(n)[::3].to(dtype).to(device).requires_grad_()
        value = potrf.gaussian_log_prob(a.detach()[..., 0], a)
        assert torch.autograd.grad(value.sum(), a)[0].isnan().any((1, 2)).tolist() == [False, True]
        eye = torch.eye(n).to(a).expand(2, n, n)
        for downdate in (False, True):
            v = torch.tensor([0.1, 2]).to(a)[:, None, None] * eye[..., 1:3]
            assert potrf.cholesky_update(eye, v, downdate=downdate).info.tolist() == [
                0,
                2 * downdate,
            ]


LIBRARY_GROUPS = {
    "solves": run_solves,
    "long solves": run_long_solves,
    "jitter": run_jitter,
    "verdicts": run_verdicts,
    "float64": run_float64,
    "large float64": run_large_float64,
    "gaussians": run_gaussians,
}

if __name__ == "__main__":
    if sys.argv[1] in LIBRARY_GROUPS:
        LIBRARY_GROUPS[sys.argv[1]]("cuda")
    for data in lone_matrices() if sys.argv[1] == "tiles" else ():
        policy = AttemptPolicy("high", guards_residual=True)
        assert_passes(data, Gpu().factor(data.cuda(), policy, TileConfig())[0].cpu())
    for n, config, precision in GROUPS.get(sys.argv[1], ()):
        print(n, config, precision, flush=True)
        is_ranked = sys.argv[1] != "triton"  # whose panels only the library has
        run(n, config, AttemptPolicy(precision, Attempt.ABANDONED, guards_residual=is_ranked))
        if not isinstance(config, PanelConfig):  # the condition estimate, and the other layout
            info = potrf.cholesky_ex(mixed_batch(n).cuda(), upper=True).info
            assert info.tolist() == [0, 0, 2, 1]
            assert not potrf.cholesky_ex(uneven_batch(n).cuda(), upper=True).info.any()
    print("all ran")
