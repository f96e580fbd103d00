"""What the commands print, but for timings."""

import collections
import math
from collections.abc import Sequence
from pathlib import Path

from potrf.factor.config import Override
from potrf.harness.cases.problem import packaged_file
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.results.records import (
    FLAGGED_DISTANCE,
    NOT_LEGAL,
    Machine,
    Outcome,
)
from potrf.harness.results.stats import Estimate, mean_of
from potrf.harness.results.training import RESIDUAL_LIMIT, Training
from potrf.harness.upload.doctor import Part
from potrf.harness.upload.preflight import Finding
from potrf.runtime.driver import why_no_gpu
from potrf.runtime.errors import NO_GPU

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


def tally(outcomes: Sequence[Outcome]) -> str:
    count = collections.Counter(outcome.status for outcome in outcomes)
    return f"{count['pass']} passed, {count['fail']} failed, {count['skip']} skipped"


def show_entry(entry: Path) -> None:
    is_ours = entry.resolve() == packaged_file("submission.py")
    say(f"Entry: {entry}" + ", which is potrf's own" * is_ours)


def show_start(entry: Path, machine: Machine) -> None:
    show_entry(entry)
    show_machine(machine)


def show_machine(machine: Machine) -> None:
    if not machine.has_gpu and (cause := why_no_gpu()) != NO_GPU:
        say(f"{cause}.")
    if machine.host_build:
        say("No GPU found: the entry's kernels run on the CPU, in an emulator, untimed.")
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
            say(f"  potrf audit {entry} {choice}")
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
        word = "note" if violation.is_accepted else "FAIL"
        say(f"{word:<8} {finding.rule}: {place}: {violation.message}")
    if not finding.refusals:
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
