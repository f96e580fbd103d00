"""Runs every kernel, route and rung once, for compute-sanitizer. Only they run on the GPU."""

import torch

from potrf.solver.entry import entry_ladder
from potrf.solver.plan import Ladder
from potrf.solver.replay import make_runner
from potrf.solver.route import Route
from tests.backends import Gpu, assert_passes

SMALL = [(n, None) for n in (3, 4, 7, 8, 9, 12, 15, 16, 17, 24, 25, 32, 33, 48, 49, 64)]
SOLO = [(n, Route(solo_warps=warps)) for n, warps in ((65, 3), (128, 24), (201, 5), (368, 24))]
TILES = [(n, Route(paired, eager)) for n in (260, 391) for paired in (0, 1) for eager in (0, 1)]
PANELS = [(391, Route(panel=256, update=name)) for name in ("cublas", "triton")]


def mixed_batch(n):
    """Matrices that end on each rung, in order."""
    x = torch.randn(n, n, generator=torch.Generator().manual_seed(n))
    easy = x @ x.mT / n + torch.eye(n)
    return torch.stack([easy, 1 + 1e-3 * torch.eye(n), torch.ones(n, n), -easy])


def run(n, route, ladder):
    data = mixed_batch(n)
    source, plan = data.cuda(), Gpu().plan(len(data), n, ladder, route)
    target = torch.empty_like(source)
    if route and route.panel:  # torch cannot capture a GEMM with its allocator's cache off
        plan.enqueue(source, target)
    else:
        runner = make_runner(plan)
        runner(source.data_ptr(), target.data_ptr())
    factor = target.cpu()
    if ladder.precision != "medium":
        assert_passes(data[:3], factor[:3])
    assert factor[3].isnan().all()


if __name__ == "__main__":
    last = entry_ladder(1).last_rung
    for n, route in SMALL + SOLO + TILES + PANELS:
        run(n, route, Ladder("high", last, guards_residual=True))
    run(*PANELS[1], Ladder("highest", last))
    run(*PANELS[0], Ladder("medium", last))
    print("all ran")
