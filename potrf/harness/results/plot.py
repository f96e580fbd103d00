"""A run as a picture: each shape's time beside torch's and its floor."""

import importlib.util
from pathlib import Path

from potrf.harness.errors import BadInput
from potrf.harness.files import replacing
from potrf.harness.results.records import Run, floor_of
from potrf.harness.results.stats import mean_of

SUFFIXES = (".png", ".svg", ".pdf")


def check_plottable(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise BadInput(f"{path}: a plot's name must end in {', '.join(SUFFIXES)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise BadInput("--plot needs matplotlib: pip install matplotlib")


def save_plot(run: Run, path: Path) -> None:
    from matplotlib.figure import Figure

    timed = run.timed
    rows = range(len(timed))
    ours = [mean_of(outcome.samples).value * 1e6 for outcome in timed]
    figure = Figure(figsize=(8, 1.8 + 0.3 * len(timed)), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.scatter(
        ours, rows, color="#0072b2", label=Path(run.entry).name.replace("$", r"\$"), zorder=3
    )
    if run.rates:
        floors = [floor_of(outcome.case, run.rates)[0] * 1e6 for outcome in timed]
        axes.scatter(floors, rows, color="0.2", marker="|", s=120, label="floor", zorder=2)
    score = run.score().value
    title = f"{run.machine.card}, {run.loop} loop\ngeometric mean {score * 1e6:,.1f} µs"
    if run.has_torch:
        torchs = [outcome.torch_at_best.value * 1e6 for outcome in timed]
        axes.hlines(rows, ours, torchs, color="0.85", zorder=1)
        axes.scatter(torchs, rows, color="#d55e00", marker="s", label="torch at best", zorder=2)
        for row, our, their in zip(rows, ours, torchs, strict=True):
            place, ratio = (max(our, their), row), f"{their / our:.1f}×"
            axes.annotate(ratio, place, (8, -3), textcoords="offset points", fontsize=9)
        title += f", {run.torch_score_at_best().value / score:.1f} times torch's best speed"
    axes.set_title(title)
    axes.set(
        xscale="log", xlabel="µs for one call", ylabel="batch x n", ylim=(len(timed) - 0.4, -0.6)
    )
    axes.set_yticks(rows, [outcome.case.label for outcome in timed])
    axes.margins(x=0.1)
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
