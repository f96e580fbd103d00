"""What the commands print of a run, a comparison and a profile."""

from collections.abc import Sequence

from potrf.harness.cases.case import Case
from potrf.harness.cli.report import (
    NONE,
    STATUS,
    accuracy_cells,
    digits,
    micros,
    show_messages,
    tally,
)
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.results.records import (
    FLAGGED_DISTANCE,
    Machine,
    Outcome,
    Rates,
    Run,
    floor_of,
    least_bytes,
)
from potrf.harness.results.stats import mean_of, verdict
from potrf.harness.results.traces import Activity
from potrf.harness.runs.compare import Comparison

MIN_HOST_SHARE = 0.1  # from which a shape is shown as bound by the host
SPEED = ("time, µs", "torch, µs", "ratio", "to its best", "TFLOP/s", "GB/s", "over floor")


def speed_cells(outcome: Outcome, rates: Rates | None) -> list[str]:
    if not outcome.is_timed:
        return [STATUS[outcome.status], *[NONE] * (len(SPEED) - 1)]
    case, ours, beside_torch = outcome.case, mean_of(outcome.samples), [NONE] * 3
    if outcome.torch_samples:
        torchs = mean_of(outcome.torch_samples).value, outcome.torch_at_best.value
        beside_torch = [digits(torchs[0] * 1e6), *(f"{digits(t / ours.value)}×" for t in torchs)]
    floor = floor_of(case, rates) if rates else None
    return [
        micros(ours),
        *beside_torch,
        digits(case.flops / ours.value / 1e12, 2),
        digits(least_bytes(case) / ours.value / 1e9, 2),
        f"{ours.value / floor[0]:.1f}× {floor[1]:<6}" if floor else NONE,
    ]


def show_headroom(run: Run, rates: Rates) -> None:
    gains = (f"{outcome.case.label} {gain * 1e6:,.1f}" for gain, outcome in run.gains(rates))
    say(f"µs off the score if a shape reached its floor: {', '.join(gains)}")
    if bound := [each for each in run.timed if each.host_share >= MIN_HOST_SHARE]:
        shares = ", ".join(f"{each.case.label} {each.host_share:.0%}" for each in bound)
        say(f"Bound by the host, with the part of the time that the GPU waits for it: {shares}")


def show_too_fast(run: Run) -> None:
    if labels := ", ".join(each.case.label for each in run.too_fast()):
        say(f"! flagged, as under half of the time that its bytes alone take: {labels}")


def show_score(run: Run) -> None:
    if not run.timed:
        say(f"No score: nothing was timed. Card: {run.machine.card}")
        return
    ours, count, total = run.score(), len(run.timed), len(run.benchmarks)
    partial = f" (partial: {count} of {total} shapes)" * (count < total)
    beside = ""
    if run.has_torch:
        batched, best = run.torch_score().value, run.torch_score_at_best().value
        beside = f"; torch {digits(batched * 1e6, 4)} µs; {digits(batched / ours.value)}× torch's"
        beside += f" speed, and {digits(best / ours.value)}× its best"
    say(f"Geometric mean{partial}: {micros(ours)} µs{beside}. Card: {run.machine.card}")


def show_run(run: Run) -> None:
    everything = run.tests + run.benchmarks
    if run.benchmarks:
        rows = (
            [o.case.label, *speed_cells(o, run.rates), *accuracy_cells(o)] for o in run.benchmarks
        )
        show_table(("shape", *SPEED, "residual", "distance"), rows)
    else:
        rows = ([o.case.label, STATUS[o.status], *accuracy_cells(o)] for o in run.tests)
        show_table(("case", "result", "residual", "distance"), rows)
    show_messages(everything)
    if far := [each.case.label for each in everything if each.is_farther_than(FLAGGED_DISTANCE)]:
        say(f"! flagged, as over {FLAGGED_DISTANCE:g} from torch's factor: {', '.join(far)}")
    show_too_fast(run)
    if run.rates and run.timed:
        show_headroom(run, run.rates)
    if run.tests:
        say(f"Tests: {tally(run.tests)}")
    if run.benchmarks:
        say(f"Shapes: {tally(run.benchmarks)}")
        show_score(run)


def show_comparison(old: Run, new: Run, comparison: Comparison) -> None:
    if mean := comparison.mean:
        rows = (
            [
                change.label,
                micros(change.previous),
                micros(change.current),
                f"{change.ratio.value:.3f} ±{change.ratio.error:.3f}",
                verdict(change.ratio),
            ]
            for change in [*comparison.changes, mean]
        )
        show_table(("shape", "Previous, µs", "Current, µs", "ratio", "verdict"), rows, left=(0, 4))
    for name, run in (("Previous", old), ("Current", new)):
        say(f"{name}: {run.entry} ({run.entry_sha256[:8]}) on {run.machine.card}, {run.loop} loop")
        show_messages(run.tests + run.benchmarks, f"{name.lower()} ")
        show_too_fast(run)
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if mean:
        say(f"Verdict on the mean: {verdict(mean.ratio)}")


def show_activities(case: Case, activities: Sequence[Activity], machine: Machine) -> None:
    if not activities:
        return say(f"{case.label}: the profiler saw no work in the call.")
    rows, gaps = [], 0.0
    origin = end = activities[0].start
    for each in activities:
        gap, end = max(0.0, each.start - end), max(end, each.start + each.duration)
        gaps += gap
        name = each.name.removeprefix("void ").replace("(anonymous namespace)::", "")
        rows.append(
            [f"{each.start - origin:,.1f}", f"{gap:,.1f}", f"{each.duration:,.1f}", name[:70]]
        )
    kind = "kernel" if machine.has_gpu else "operator"
    show_table(("start, µs", "gap before, µs", "time, µs", kind), rows, left=(3,))
    say(
        f"{case.label}: {len(rows)} {kind}{'s' * (len(rows) > 1)} in the range custom_kernel: "
        f"{end - origin:,.1f} µs, of which {gaps:,.1f} in gaps. Card: {machine.card}"
    )
