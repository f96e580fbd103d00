"""Runs the tile kernel with time stamps on SHAPE, such as 1x4096, and shows who waited for whom.

It prints the mean time of each phase, for all tasks and along the critical path. The stamps
cost a little time themselves. Panels and later attempts are left out.
"""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import torch
from torch import Tensor

from potrf.factor.attempts import AttemptPolicy, Layout, Precision
from potrf.factor.plan import TiledPlan
from potrf.factor.rules import choose_config
from potrf.factor.schedule import Words
from potrf.factor.tiled import ResidentConfig, TileConfig
from potrf.harness.cases.case import read_shape
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.errors import BadInput
from potrf.harness.results.plot import check_plottable
from potrf.harness.runs.stopwatch import present_gpu
from potrf.harness.worker.clock import timed_on_gpu
from potrf.leaderboard.entry import entry_policy
from potrf.runtime.device import Device, Launch
from reference import generate_input
from tools import reporting_errors

MOMENTS = ("kAssigned", "kLoaded", "kUpdated", "kFirstStep", "kSolved", "kStored")
PHASES = ("load", "updates", "hand-off", "steps", "store")
LOADED, SOLVED = MOMENTS.index("kLoaded"), MOMENTS.index("kSolved")

Tile = tuple[int, int, int]  # its matrix, row and column


@dataclasses.dataclass(frozen=True)
class Task:
    block: int
    times: Sequence[int]  # of each moment, in ns from the first task's start

    def phases(self) -> list[int]:
        return [end - start for start, end in itertools.pairwise(self.times)]


Timeline = dict[Tile, Task]


def record(
    device: Device, data: Tensor, policy: AttemptPolicy, run: Callable[[Callable[[], None]], object]
) -> Timeline:
    """`run` is given the call to make, and its last one counts."""
    batch, n, _ = data.shape
    config = choose_config(device.card, batch, n, policy.precision)
    if not isinstance(config, TileConfig) or isinstance(config, ResidentConfig):
        raise BadInput(f"{batch}x{n} does not take the tile kernel, but {config}")
    plan = TiledPlan(device, batch, n, policy, config, None, Layout.BY_ROWS)
    launch = plan.whole_steps[0]
    assert isinstance(launch, Launch)
    tiles, factor = plan.layout.tiles, torch.empty_like(data)
    records = data.new_zeros(batch, tiles, tiles, len(MOMENTS) + 1, dtype=torch.int64)
    numbers = (f"{name} == {number}" for number, name in enumerate((*MOMENTS, "kMoments")))
    launch.kernel = launch.kernel._replace(
        header="factor/tile_kernel/timeline.cuh",
        name=launch.kernel.name.replace("<", "<Timed<", 1) + ">",
        assumes=(*launch.kernel.assumes, *numbers),
    )
    launch.params.next_control = Words(records.data_ptr(), 0)
    launch.params.attempts.last, plan.whole_steps = policy.base, [launch]
    run(lambda: plan.enqueue(data.data_ptr(), factor.data_ptr()))

    found = records.cpu()
    starts = found[..., 0]
    # A task that has no use for a moment passes it with the one before.
    times = found[..., :-1].cummax(-1).values - starts[starts > 0].min()
    return {
        (m, i, j): Task(int(found[m, i, j, -1]), times[m, i, j].tolist())
        for m, i, j in starts.nonzero().tolist()
    }


def awaited(timeline: Timeline, tile: Tile) -> Tile | None:
    """Of the tiles that this one needs, the last to be solved, unless it was there in time."""
    matrix, row, column = tile
    nearest = {(matrix, row, column - 1), (matrix, column, column)} - {tile}
    needed = [(timeline[each].times[SOLVED], each) for each in nearest if each in timeline]
    return max(needed)[1] if needed and max(needed)[0] > timeline[tile].times[LOADED] else None


def critical_path(timeline: Timeline) -> list[Tile]:
    """The task that ended last, after the one that it waited for, and so on."""
    chain = [max(timeline, key=lambda tile: timeline[tile].times[-1])]
    while earlier := awaited(timeline, chain[-1]):
        chain.append(earlier)
    return chain[::-1]


def summary(timeline: Timeline) -> list[list[str]]:
    rows = []
    for name, tiles in (("all", list(timeline)), ("critical path", critical_path(timeline))):
        for place in ("on", "under"):
            tasks = [timeline[t] for t in tiles if (t[1] == t[2]) == (place == "on")]
            means = map(statistics.mean, zip(*(task.phases() for task in tasks), strict=True))
            if tasks:
                rows.append([f"{name}, {place} the diagonal", str(len(tasks))])
                rows[-1] += (f"{each:,.0f}" for each in means)
    return rows


def draw(timeline: Timeline, title: str, path: Path) -> None:
    """A row for each block, a bar for each phase, and a line from each task to those it held up."""
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    def lines(tiles: Sequence[Tile]) -> list[list[tuple[float, float]]]:
        pairs = ((awaited(timeline, tile), tile) for tile in tiles)
        tasks = ((timeline[first], timeline[then]) for first, then in pairs if first)
        return [[(task.times[SOLVED] / 1e3, task.block) for task in pair] for pair in tasks]

    figure = Figure((16, 9), layout="constrained")
    axes = figure.subplots()
    for k, phase in enumerate(PHASES):
        bars = [[(time / 1e3, t.block) for time in t.times[k : k + 2]] for t in timeline.values()]
        axes.add_collection(LineCollection(bars, color=f"C{k}", linewidth=3, label=phase))
    waits, chain = lines(list(timeline)), lines(critical_path(timeline))
    axes.add_collection(LineCollection(waits, color="gray", linewidth=0.2, label="held up"))
    axes.add_collection(LineCollection(chain, color="black", linewidth=1, label="critical path"))
    axes.autoscale()
    axes.set(title=title, xlabel="µs", ylabel="block")
    figure.legend(loc="outside lower center", ncols=len(PHASES) + 2)
    figure.savefig(path)


@click.command(help=__doc__)
@click.argument("shape")
@click.option(
    "--precision",
    type=click.Choice(["high", "highest"]),
    help="The library at this precision, in place of the submission.",
)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw it here.")
@reporting_errors()
def main(shape: str, precision: Precision | None, plot: Path | None) -> None:
    batch, n = read_shape(shape)
    if plot:
        check_plottable(plot)
    gpu, policy = present_gpu(), AttemptPolicy(precision) if precision else entry_policy(n)
    data = generate_input(batch, n, cond=2, seed=0)
    timeline = record(gpu, data, policy, lambda call: [timed_on_gpu(call) for _ in range(3)])
    show_table(("tasks", "count", *(f"{each}, ns" for each in PHASES)), summary(timeline))
    end = max(task.times[-1] for task in timeline.values())
    title = f"{shape} at {policy.precision}: {end / 1e3:,.1f} µs on {torch.cuda.get_device_name()}"
    say(title)
    if plot:
        draw(timeline, title, plot)


if __name__ == "__main__":
    main()
