"""Looking for configs that beat the rule on this card.

Sizes are cut into regions. A config overrides the rule in one only if, in every one of several
runs, it gains on the region's corners and middle together, and loses on none of them.
"""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import torch

from potrf.factor.attempts import AttemptPolicy
from potrf.factor.config import Config, Override
from potrf.factor.gemms import choose_gemm
from potrf.factor.per_block import MAX_PER_BLOCK_WARPS, PerBlockConfig
from potrf.factor.plan import make_plan
from potrf.factor.rules import config_by_rule
from potrf.factor.sizes import REG_TILE, TILE, ceil_div
from potrf.factor.tiled import PanelConfig, TileConfig, WideConfig
from potrf.harness.errors import Fault
from potrf.harness.runs.stopwatch import microseconds
from potrf.harness.worker.checks import distance_between
from potrf.leaderboard.runner import make_runner
from potrf.runtime.device import Card
from potrf.runtime.driver import Gpu

ORDER_EDGES = (64, 96, 128, 160, 192, 256, 320, 368, 512, 1024, 2048, 4096, 8192, 16384)
LOAD_EDGES = (0, 0.5, 1, 2, 4, 16)
MAX_INPUT_BYTES = 1 << 30
RUNS = 3
MIN_GAIN = 0.04
MAX_LOSS = 0.01

Shape = tuple[int, int]
# The time of each config at one shape, where None stands for the rule's.
Timer = Callable[[Shape, bool, PerBlockConfig | TileConfig | None], float]


@dataclasses.dataclass(frozen=True)
class Region:
    highest: bool
    orders: tuple[int, int]
    loads: tuple[float, float]

    def shapes(self, card: Card) -> list[Shape]:
        """The least and the largest batch of the least and the largest order, and one between. The
        least order is odd, so that its rows are not aligned."""
        low, high = self.orders
        middle = (low + high) // 2 // REG_TILE * REG_TILE
        shapes = []
        for n in (low + 1, high, middle):
            least, most = (
                int(each * card.multiprocessors / ceil_div(n, TILE)) for each in self.loads
            )
            batches = [(least + 1 + most) // 2] if n == middle else [least + 1, most]
            shapes += [(batch, n) for batch in batches if least < batch <= most]
        return list(dict.fromkeys(shapes))


def regions(card: Card, memory_bytes: int) -> Iterator[Region]:
    """Those whose every shape is quick to time, and fits in memory."""
    limit = min(MAX_INPUT_BYTES, memory_bytes // 10)
    edges = itertools.pairwise(ORDER_EDGES), itertools.pairwise(LOAD_EDGES), (False, True)
    for orders, loads, highest in itertools.product(*edges):
        region = Region(highest, orders, loads)
        sizes = [4 * batch * n * n for batch, n in region.shapes(card)]
        if sizes and max(sizes) <= limit:
            yield region


def candidates(card: Card, region: Region) -> list[PerBlockConfig | TileConfig]:
    n, crowded = region.orders[1], region.loads[1] > 1
    widths = [warps for warps in (2, 3, 4, 5, 6, 10) if warps <= n // REG_TILE]
    found: list[PerBlockConfig | TileConfig] = [
        PerBlockConfig(warps, folded)
        for warps in (*widths, MAX_PER_BLOCK_WARPS)
        for folded in (False, True)
    ]
    if n > TILE:
        groups = (64, 128, 256) if crowded else (256,)
        found += [TileConfig(rows) for rows in groups]
        found += [PanelConfig(), WideConfig()] * (n > 4096)
    return [config for config in found if config.fits(card, n)]


def best_override(card: Card, region: Region, timer: Timer) -> Override | None:
    shapes, configs = region.shapes(card), candidates(card, region)
    gains = dict.fromkeys(configs, math.inf)
    for _ in range(RUNS):
        ratios: dict[PerBlockConfig | TileConfig, list[float]] = {config: [] for config in gains}
        for shape in shapes:
            if ratios:
                # Making the input has slowed the card for whatever comes first.
                first = timer(shape, region.highest, None)
                times = {config: timer(shape, region.highest, config) for config in ratios}
                by_rule = min(first, timer(shape, region.highest, None))
                for config, found in ratios.items():
                    found.append(times[config] / by_rule)
            ratios = {config: each for config, each in ratios.items() if each[-1] <= 1 + MAX_LOSS}
        means = {config: statistics.geometric_mean(each) for config, each in ratios.items()}
        gains = {c: min(gains[c], 1 - mean) for c, mean in means.items() if 1 - mean >= MIN_GAIN}
    if not gains:
        return None
    return Override(region.highest, region.orders, region.loads, max(gains, key=gains.__getitem__))


def merged(overrides: Sequence[Override]) -> list[Override]:
    """Joins those that differ only in loads that meet."""
    result: list[Override] = []
    for each in sorted(overrides, key=lambda each: (each.highest, each.orders, each.loads)):
        last = result[-1] if result else each
        if last.loads[1] == each.loads[0] and dataclasses.replace(last, loads=each.loads) == each:
            each = dataclasses.replace(result.pop(), loads=(last.loads[0], each.loads[1]))
        result.append(each)
    return result


class GpuTimer:
    """Times a config on a random matrix, after checking its factor against the true one."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.shape: Shape | None = None

    def prepare(self, batch: int, n: int) -> None:
        self.shape, self.data, self.truth = (batch, n), torch.empty(0), torch.empty(0)
        draws = torch.Generator(self.gpu.memory).manual_seed(n)
        # The truth is known beforehand, as torch takes longer to factor than all the configs do.
        self.truth = torch.randn(batch, n, n, generator=draws, device=self.gpu.memory)
        self.truth.div_(2 * math.sqrt(n)).tril_(-1).diagonal(dim1=1, dim2=2).fill_(1)
        self.data = self.truth @ self.truth.mT

    def __call__(self, shape: Shape, highest: bool, chosen: Config | None) -> float:
        if shape != self.shape:
            self.prepare(*shape)
        gpu, policy = (
            self.gpu,
            AttemptPolicy("highest" if highest else "high", guards_residual=True),
        )
        config = chosen or config_by_rule(gpu.card, *shape, policy.precision)
        gemm = choose_gemm(gpu.card, policy.precision)
        runner = make_runner(make_plan(gpu, *shape, policy, config, gemm))

        def call(data: torch.Tensor) -> torch.Tensor:
            factor = torch.empty_like(data)
            runner.run(data.data_ptr(), factor.data_ptr())
            return factor

        factor = torch.full_like(self.data, torch.nan)
        runner.run(self.data.data_ptr(), factor.data_ptr())
        if (distance := distance_between(factor, self.truth)) > (2e-5 if highest else 2e-3):
            raise Fault(f"{config} is {distance:.1e} from the true factor at {shape[0]}x{shape[1]}")
        return microseconds(call, self.data, max_samples=3)


def tune(gpu: Gpu, progress: Callable[[int, int, Override | None], None]) -> list[Override]:
    memory = torch.cuda.get_device_properties(gpu.memory).total_memory
    todo, timer, found = list(regions(gpu.card, memory)), GpuTimer(gpu), []
    for done, region in enumerate(todo, 1):
        override = best_override(gpu.card, region, timer)
        found += [override] if override else []
        progress(done, len(todo), override)
    return merged(found)
