"""Two entries, or two saved runs, side by side."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Sequence

from potrf.harness.cases.case import Case
from potrf.harness.errors import BadInput, Fault
from potrf.harness.results.records import Outcome, Run
from potrf.harness.results.stats import (
    PROCESS_NOISE,
    Estimate,
    StoppingRule,
    geometric_mean,
    mean_of,
    ratio_of,
)
from potrf.harness.runs.child import Child
from potrf.harness.runs.evaluate import (
    Progress,
    check_case,
    check_streams,
    evaluate,
    new_run,
    recording,
)
from potrf.harness.worker import timing
from potrf.harness.worker.stage import Stage

MIN_TURNS = 8
TURN_SAMPLES = 3


@dataclasses.dataclass(frozen=True)
class Change:
    label: str
    previous: Estimate
    current: Estimate
    ratio: Estimate  # current over previous


@dataclasses.dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    mean: Change | None
    warnings: list[str]


def all_pass(outcomes: Sequence[Outcome]) -> bool:
    return all(outcome.status == "pass" for outcome in outcomes)


def time_in_turns(children: Sequence[Child], case: Case, rule: StoppingRule) -> list[Outcome]:
    """Turns go A B B A, so that a drift in the card's speed falls on both alike. Each gives its
    median, so that a stall of the host falls on neither."""
    outcomes = []
    for child in children:
        outcomes.append(check_case(child, case))
        with contextlib.suppress(Fault):
            child.call(Stage.release)
    sides = list(zip(children, outcomes, strict=True))
    for child, outcome in sides:
        if all_pass(outcomes):
            with recording(outcome):
                child.call(timing.begin_trial, case)

    def has_enough(outcome: Outcome) -> bool:
        samples = outcome.samples
        elapsed = time.monotonic() - start
        is_slow = elapsed >= 5 * rule.max_elapsed and len(samples) >= 2
        return is_slow or (len(samples) >= MIN_TURNS and rule.is_met(samples, elapsed))

    start = time.monotonic()
    while all_pass(outcomes) and not all(map(has_enough, outcomes)):
        for child, outcome in sides:
            with recording(outcome):
                outcome.samples.append(
                    statistics.median(child.call(timing.take_turn, TURN_SAMPLES))
                )
        sides.reverse()
    for child, outcome in sides:
        if all_pass(outcomes):
            with recording(outcome):
                outcome.accuracy = child.call(timing.end_trial)
    return outcomes


def timeable_run(child: Child, rule: StoppingRule) -> Run:
    run = new_run(child, rule)
    if run.machine.host_build:
        raise BadInput(f"{run.entry}: cannot be timed with no GPU. Saved results can be compared")
    return run


def run_like(saved: Run, child: Child, rule: StoppingRule, progress: Progress) -> Run:
    """The entry on a saved run's cases."""
    run = timeable_run(child, rule)
    evaluate(child, run, ([], [each.case for each in saved.timed]), rule, None, progress)
    return run


def run_in_turns(
    children: Sequence[Child], cases: Sequence[Case], rule: StoppingRule, progress: Progress
) -> list[Run]:
    runs = [timeable_run(child, rule) for child in children]
    if runs[0].machine.has_gpu:
        runs[0].rates = runs[1].rates = children[0].call(timing.measure_rates)
    for done, case in enumerate(cases, 1):
        outcomes = time_in_turns(children, case, rule)
        for run, outcome in zip(runs, outcomes, strict=True):
            run.benchmarks.append(outcome)
        progress("compare", done, len(cases), max(outcomes, key=lambda each: each.status != "pass"))
    for child, run in zip(children, runs, strict=True):
        if run.machine.has_gpu:
            check_streams(child, run.benchmarks)
    return runs


def differences(old: Run, new: Run) -> list[str]:
    """What, other than the entries, differs between two runs."""
    found = []
    if old.machine.card != new.machine.card:
        found.append(f"the cards differ: {old.machine.card} before, {new.machine.card} now")
    if old.stopping_rule != new.stopping_rule:
        found.append(
            f"the stopping rules differ: {old.stopping_rule} before, {new.stopping_rule} now"
        )
    if old.loop != new.loop:
        found.append(
            f"the loops differ: {old.loop} before, {new.loop} now. The ranked loop checks between "
            "samples, which makes small shapes slower"
        )
    for name, run, other in (("previous", old, new), ("current", new, old)):
        theirs = {outcome.case.label for outcome in other.timed}
        if alone := [each.case.label for each in run.timed if each.case.label not in theirs]:
            found.append(f"the cases differ: only the {name} run timed {', '.join(alone)}")
    return found


def compare_runs(old: Run, new: Run) -> Comparison:
    """Over the cases that both runs timed."""
    changes, warnings, unmatched = [], differences(old, new), old.timed
    for outcome in new.timed:
        case = outcome.case
        alike = [each for each in unmatched if each.case.label == case.label]
        if not alike:
            continue
        match = min(alike, key=lambda each: each.case != case)
        unmatched.remove(match)
        if match.case != case and not case.file:
            warnings.append(f"the cases differ: {case.label} has another seed or cond")
        previous, current = mean_of(match.samples), mean_of(outcome.samples)
        changes.append(
            Change(case.label, previous, current, ratio_of(current, previous, PROCESS_NOISE))
        )
    if not changes:
        return Comparison([], None, warnings)
    mean = Change(
        "geometric mean",
        geometric_mean([change.previous for change in changes]),
        geometric_mean([change.current for change in changes]),
        geometric_mean([change.ratio for change in changes]),
    )
    return Comparison(changes, mean, warnings)
