"""Looks for the input on which custom_kernel's residual is worst, by evolving one on the GPU.

The search knows the scrambling's seed, and may put each entry of L just short of a rounding tie.
Exits 1 if it breaks the leaderboard's limit with the guards on.
"""

import dataclasses
import math
from collections.abc import Callable

import click
import torch
from torch import Tensor

from potrf.factor.plan import make_plan
from potrf.factor.rules import choose_config
from potrf.factor.sizes import REG_TILE
from potrf.harness.cases.hard_inputs import fixed_dither
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import present_gpu
from potrf.leaderboard.entry import entry_policy
from tools import reporting_errors

GENES, POPULATION, PARENTS = 12, 192, 24
DIAGONAL = 1.5  # which `high` scales by 32 times the dither
LIMIT = 20


def grow(genes: Tensor, n: int) -> Tensor:
    """A matrix for each row of genes, which lie in [0, 1]."""
    near, far, decay, weight, rows, columns, weak, noise, signs, ties, last, shift = (
        genes.double().T[:, :, None, None]
    )
    i = torch.arange(n, device=genes.device)
    gap, same_block = i[:, None] - i, i[:, None] // REG_TILE == i // REG_TILE
    below = (gap > 0) & ~same_block
    toeplitz = torch.where(
        gap == 1, 3 * near - 1.5, (2 * far - 1) * (1.2 * decay) ** gap.clamp(0, 16)
    )
    blocks = torch.where(same_block & (gap >= 0), torch.where(gap == 0, 1.0, toeplitz), 0.0)
    blocks /= blocks.norm(dim=2, keepdim=True)

    # Rows along a diagonal block's weakest direction hardly show in A.
    corner = blocks[:, :REG_TILE, :REG_TILE]
    weakest = torch.linalg.solve_triangular(
        corner, corner.diagonal(0, 1, 2)[..., None], upper=False
    )
    weakest = (4 * weakest / weakest.norm(dim=1, keepdim=True)).mT[:, :, i % REG_TILE]
    random = torch.randn_like(blocks)
    flips = torch.where(random[:, :, i // REG_TILE] > 6 * signs, -1.0, 1.0)
    entries = (weak * weakest + 1 - weak) * flips + noise**3 * torch.randn_like(blocks)
    is_heavy = (i[:, None] + (16 * shift).floor()) % (n**rows).floor() == 0
    entries *= below & is_heavy & (i < n**columns)
    entries *= 0.99 * weight / entries.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(1e-9)
    entries[:, -1] = last[:, 0] ** 2 * below[-1] / math.sqrt(n)  # which sets the sampled norm

    scales = 32 * entries.new_tensor([fixed_dither(row) for row in range(n)])[:, None]
    kept = (entries * (math.sqrt(DIAGONAL) * scales)).half().double()
    steps = torch.ldexp(torch.ones_like(kept), kept.frexp().exponent - 11) * (kept != 0)
    entries = (kept + 0.49 * ties * steps) / scales
    factor: Tensor = entries + blocks * (DIAGONAL - entries.square().sum(2, keepdim=True)).sqrt()
    return (factor @ factor.mT).float()


def scaled_residuals(data: Tensor, factor: Tensor) -> Tensor:
    """Zero for a matrix that has no factor."""
    residual: Tensor = (factor.double() @ factor.double().mT - data).abs().sum(1).amax(1)
    return residual.div(data.abs().sum(1).amax(1) * data.shape[1] / 2**23).nan_to_num(0)


def evolve(score: Callable[[Tensor], Tensor], generations: int, device: torch.device) -> float:
    genes, worst = torch.rand(POPULATION, GENES, device=device), 0.0
    for _ in range(generations):
        scores, best = score(genes).topk(PARENTS)
        worst = max(worst, float(scores[0]))
        steps = 10 ** -(0.5 + 2 * torch.rand_like(genes[:, :1])) * torch.randn_like(genes)
        genes = (genes[best].repeat(POPULATION // PARENTS, 1) + steps).clamp(0, 1)
    return worst


def search(n: int, guarded: bool, runs: int) -> float:
    gpu = present_gpu()
    policy = dataclasses.replace(entry_policy(n), guards_residual=guarded, seed=0)
    config = choose_config(gpu.card, POPULATION, n, policy.precision)
    plan = make_plan(gpu, POPULATION, n, policy, config, None)

    def score(genes: Tensor) -> Tensor:
        data = grow(genes, n)
        factor = torch.empty_like(data)
        plan.enqueue(data.data_ptr(), factor.data_ptr())
        return scaled_residuals(data, factor)

    return max(evolve(score, 40, gpu.memory) for _ in range(runs))


@click.command(help=__doc__)
@click.argument("orders", nargs=-1, type=click.IntRange(REG_TILE, 1024), metavar="[N]...")
@click.option("--runs", type=click.IntRange(1), default=4, help="Searches from a fresh start.")
@reporting_errors()
def main(orders: tuple[int, ...], runs: int) -> None:
    torch.manual_seed(0)
    found = {n: [search(n, guarded, runs) for guarded in (True, False)] for n in orders or (512,)}
    rows = ([str(n), *(f"{each:.1f}" for each in worst)] for n, worst in found.items())
    show_table(("n", "worst residual", "with no guard on rounding errors"), rows)
    say(f"Card: {torch.cuda.get_device_name()}")
    raise SystemExit(int(any(guarded > LIMIT for guarded, _ in found.values())))


if __name__ == "__main__":
    main()
