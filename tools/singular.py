"""Counts wrong verdicts near singularity, beside torch's.

Exits 1 if, for any kind of matrix at any order, potrf is wrong more often.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

import click
import torch

import potrf
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.stopwatch import present_gpu
from tools import reporting_errors

ORDERS = (2, 3, 5, 16, 33, 64, 65, 100, 128, 160, 192, 200, 256, 384, 512, 700, 1024, 1500, 2048)
ENTRIES = ((-1, 1), (-2, 2), (-3, 3), (0, 4), (-9, 9))
LEAST_PIVOTS = (1, 2, 4, 7, 12, 20, 40)


def integer_product(
    batch: int, n: int, least_pivot: int, entries: tuple[int, int] = (-3, 3), device: str = "cpu"
) -> tuple[torch.Tensor, torch.Tensor]:
    """L L^T for small integers in L, one of whose pivots is zero, and that pivot's order."""
    draws = torch.Generator(device).manual_seed(n)

    def draw(least: int, most: int, *shape: int) -> torch.Tensor:
        return torch.randint(least, most + 1, (batch, *shape), generator=draws, device=device)

    below, pivots = draw(*entries, n, n).tril(-1), draw(least_pivot, least_pivot + 6, n)
    orders = draw(2, n)
    orders[::2] = n
    pivots[torch.arange(batch), orders - 1] = 0
    factor = (below + pivots.diag_embed()).float()
    return factor @ factor.mT, orders.int()


def repeated_row(batch: int, n: int, device: str = "cpu") -> tuple[torch.Tensor, torch.Tensor]:
    """Gram matrices of random points, one of which is given twice, and its second place's order."""
    draws = torch.Generator(device).manual_seed(n)
    points = torch.randn(batch, n, 2 * n, generator=draws, device=device)
    places = torch.rand(batch, n, generator=draws, device=device).argsort()[:, :2]
    first, second = places.sort().values.T
    gram, each = points @ points.mT, torch.arange(batch)
    gram = gram.tril() + gram.tril(-1).mT
    gram[each, second] = gram[each, first]
    gram[each, :, second] = gram[each, :, first]
    return gram, second.int() + 1


def nearly_flat(n: int, delta: float) -> torch.Tensor:
    """c + delta I, for 16 values of c."""
    return torch.linspace(0.5, 2, 16)[:, None, None] + delta * torch.eye(n)


def kinds(n: int) -> Iterator[tuple[str, str, torch.Tensor]]:
    """Each kind's family and name, and a batch of it. Only the family "definite" has factors."""
    for entries, least in itertools.product(ENTRIES, LEAST_PIVOTS):
        a, _ = integer_product(64 if n <= 512 else 16, n, least, entries, "cuda")
        yield "integer", f"entries in {entries}, a diagonal from {least}", a
    yield "repeated", "a repeated row", repeated_row(min(2**17 // n, 4096), n, "cuda")[0]
    for delta in (1e-4, 1e-5, 1e-6):
        yield "definite", f"c + {delta:g} I", nearly_flat(n, delta).cuda()


def count_wrong(n: int) -> tuple[Counter[str], list[str]]:
    """The table's counts, and the kinds on which potrf does worse."""
    counts, worse = Counter[str](), []
    for family, name, a in kinds(n):
        has_factor = family == "definite"
        ours, torchs = (
            int(((module.cholesky_ex(a).info == 0) != has_factor).sum())
            for module in (potrf, torch.linalg)
        )
        counts.update({family: len(a), f"{family}: potrf": ours, f"{family}: torch": torchs})
        if ours > torchs:
            worse.append(f"n = {n}, {name}: potrf is wrong on {ours} of {len(a)}, torch {torchs}")
    return counts, worse


@click.command(help=__doc__)
@reporting_errors()
def main() -> None:
    present_gpu()
    counts, worse = zip(*map(count_wrong, ORDERS), strict=True)
    rows = zip((*ORDERS, "all"), (*counts, sum(counts, Counter[str]())), strict=True)
    show_table(
        ("n", *counts[0]),
        ([str(n), *(f"{row[key]:,}" for key in counts[0])] for n, row in rows),
    )
    for line in itertools.chain(*worse):
        say(line)
    say(f"Card: {torch.cuda.get_device_name()}")
    raise SystemExit(int(any(worse)))


if __name__ == "__main__":
    main()
