"""What each command prints."""

import collections
import math
import shlex
from collections.abc import Sequence

from potrf.factor.config import Override
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.results.records import (
    FLAGGED_DISTANCE,
    NOT_LEGAL,
    Machine,
    Outcome,
    Rates,
    Run,
    floor_of,
    least_bytes,
)
from potrf.harness.results.stats import Estimate, mean_of, verdict
from potrf.harness.results.traces import Activity
from potrf.harness.results.training import RESIDUAL_LIMIT, Training
from potrf.harness.runs.compare import Comparison
from potrf.harness.upload.doctor import Part
from potrf.harness.upload.preflight import Finding

STATUS = {"pass": "pass", "fail": "FAIL", "skip": "skipped"}
NONE = "-"


def digits(value: float, count: int = 3) -> str:
    """At least `count` significant digits, with no exponent."""
    return f"{value:,.{max(0, count - 1 - math.floor(math.log10(value or 1)))}f}"


def micros(time: Estimate) -> str:
    return f"{digits(time.value * 1e6, 4)} ±{time.relative:.1%}"


def accuracy_cells(outcome: Outcome) -> list[str]:
    residual, distance = outcome.accuracy.residual, outcome.accuracy.distance
    flag = " !" * outcome.is_farther_than(FLAGGED_DISTANCE)
    return [
        NONE if residual is None else f"{residual:.3g}",
        NONE if distance is None else f"{distance:.1e}{flag}",
    ]


def speed_cells(outcome: Outcome, rates: Rates | None) -> list[str]:
    if not outcome.is_timed:
        return [STATUS[outcome.status], *[NONE] * 5]
    case, ours, torchs = outcome.case, mean_of(outcome.samples), mean_of(outcome.torch_samples)
    floor = floor_of(case, rates) if rates else None
    return [
        micros(ours),
        digits(torchs.value * 1e6),
        f"{digits(torchs.value / ours.value)}×",
        digits(case.flops / ours.value / 1e12, 2),
        digits(least_bytes(case) / ours.value / 1e9, 2),
        f"{ours.value / floor[0]:.1f}× {floor[1]:<6}" if floor else NONE,
    ]


def tally(outcomes: Sequence[Outcome]) -> str:
    count = collections.Counter(outcome.status for outcome in outcomes)
    return f"{count['pass']} passed, {count['fail']} failed, {count['skip']} skipped"


def show_machine(machine: Machine) -> None:
    if machine.host_build:
        say("No GPU found: the entry's kernels run on the CPU, in the emulator, untimed.")
    elif not machine.has_gpu:
        say("No GPU found: the entry runs on CPU tensors.")


def show_progress(step: str, done: int, total: int, outcome: Outcome) -> None:
    result = (
        f"{micros(mean_of(outcome.samples))} µs" if outcome.is_timed else STATUS[outcome.status]
    )
    say(f"{step} {done}/{total}  {outcome.case.label}  {result}", aside=True)


def show_messages(outcomes: Sequence[Outcome], prefix: str = "") -> None:
    """Each message once, with the cases that it concerns."""
    cases = collections.defaultdict(list)
    for outcome in outcomes:
        if outcome.message:
            cases[outcome.status, outcome.message].append(outcome.case.label)
    for (status, message), labels in cases.items():
        word = "note" if status == "pass" else STATUS[status]
        say(f"{word} {prefix}{', '.join(dict.fromkeys(labels))}: {message}")


def show_score(run: Run) -> None:
    if not run.timed:
        say(f"No score: nothing was timed. Card: {run.machine.card}")
        return
    ours, torchs, count, total = run.score(), run.torch_score(), len(run.timed), len(run.benchmarks)
    partial = f" (partial: {count} of {total} shapes)" * (count < total)
    say(
        f"Geometric mean{partial}: {micros(ours)} µs; torch {digits(torchs.value * 1e6, 4)} µs; "
        f"{digits(torchs.value / ours.value)}× torch's speed. Card: {run.machine.card}"
    )


def show_run(run: Run) -> None:
    everything = run.tests + run.benchmarks
    if run.benchmarks:
        speed = ("time, µs", "torch, µs", "ratio", "TFLOP/s", "GB/s", "over floor")
        rows = (
            [o.case.label, *speed_cells(o, run.rates), *accuracy_cells(o)] for o in run.benchmarks
        )
        show_table(("shape", *speed, "residual", "distance"), rows)
    else:
        rows = ([o.case.label, STATUS[o.status], *accuracy_cells(o)] for o in run.tests)
        show_table(("case", "result", "residual", "distance"), rows)
    show_messages(everything)
    if far := [each.case.label for each in everything if each.is_farther_than(FLAGGED_DISTANCE)]:
        say(f"! flagged, as over {FLAGGED_DISTANCE:g} from torch's factor: {', '.join(far)}")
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
        say(f"{name}: {run.entry} ({run.entry_sha256[:8]}) on {run.machine.card}")
        show_messages(run.tests + run.benchmarks, f"{name.lower()} ")
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if mean:
        say(f"Verdict on the mean: {verdict(mean.ratio)}")


def show_activities(activities: Sequence[Activity], machine: Machine) -> None:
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
        f"{len(rows)} {kind}{'s' * (len(rows) > 1)} in the range custom_kernel: "
        f"{end - origin:,.1f} µs, of which {gaps:,.1f} in gaps. Card: {machine.card}"
    )


def show_audit_progress(step: str, done: int, total: int, outcome: Outcome) -> None:
    if done % 25 == 0 or done == total or outcome.status == "fail":
        show_progress(step, done, total, outcome)


def show_audit(outcomes: Sequence[Outcome], machine: Machine, entry: str) -> None:
    legal = [outcome for outcome in outcomes if outcome.message != NOT_LEGAL]
    rows = []
    for family in dict.fromkeys(outcome.case.family for outcome in legal):
        ran = [each for each in legal if each.case.family == family and each.status != "skip"]
        worst = max(ran, key=lambda each: each.accuracy.residual or 0, default=None)
        failures = sum(each.status == "fail" for each in ran)
        where = [accuracy_cells(worst)[0], worst.case.label] if worst else [NONE, NONE]
        rows.append([family, str(len(ran)), str(failures), *where])
    show_table(("family", "inputs", "failed", "worst passing residual", "at"), rows, left=(0, 4))
    for outcome in legal:
        if outcome.status == "fail":
            case = outcome.case
            choice = f"{case.shape} --case {case.family} --cond {case.cond} --seed {case.seed}"
            say(f"FAIL {case.label}: {outcome.message}")
            say(f"  potrf audit {choice} --submission {shlex.quote(entry)}")
    if skipped := {each.case.shape: each.message for each in legal if each.status == "skip"}:
        say("\n".join(f"skipped {shape}: {message}" for shape, message in skipped.items()))
    say(
        f"Inputs: {tally(legal)}; {len(outcomes) - len(legal)} more left out, "
        f"as torch does not pass on them. Card: {machine.card}"
    )


def show_validation(results: Sequence[tuple[Outcome, Training | None]], machine: Machine) -> None:
    rows, outcomes = [], [outcome for outcome, _ in results]
    for outcome, training in results:
        cells = [NONE] * 6
        if training:
            residuals = training.residuals
            cells[:3] = [f"{each:.1e}" for each in (residuals[0], residuals[-1], max(residuals))]
            cells[2] += " !" * (max(residuals) > RESIDUAL_LIMIT)
            cells[3] = f"{training.regret:.3%}"
            cells[4:] = [digits(each * 1e6) for each in training.seconds or ()] or cells[4:]
        rows.append([outcome.case.label, STATUS[outcome.status], *cells])
    headings = ("first residual", "last", "worst step", "gain given up", "call, µs", "torch, µs")
    show_table(("shape", "result", *headings), rows)
    show_messages(outcomes)
    if not machine.has_gpu:
        say("not run: the speed condition, which needs a GPU")
    say(f"Shapes: {tally(outcomes)}. Card: {machine.card}")


def show_tuning_progress(done: int, total: int, found: Override | None) -> None:
    if found or done % 10 == 0 or done == total:
        say(f"tune {done}/{total}  {found or ''}", aside=True)


def show_finding(finding: Finding, name: str) -> None:
    for violation in finding.violations:
        place = f"{name}, line {violation.line}" if violation.line else name
        say(f"FAIL     {finding.rule}: {place}: {violation.message}")
    if not finding.violations:
        note = f": {finding.note}" if finding.note else ""
        say(f"{'pass' if finding.ran else 'not run':<8} {finding.rule}{note}")


def show_parts(parts: Sequence[Part]) -> None:
    def state(part: Part) -> str:
        return "ok" if not part.advice else "problem" if part.needed else "optional"

    show_table(
        ("part", "state", "found"), ([p.name, state(p), p.found] for p in parts), left=(0, 1, 2)
    )
    for part in parts:
        if part.advice:
            say(f"{part.name}: {part.advice}")
