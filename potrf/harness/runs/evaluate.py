"""Running an entry over lists of cases."""

import contextlib
import datetime
import hashlib
from collections.abc import Callable, Iterator, Sequence

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault, Skipped
from potrf.harness.results.records import Outcome, Run
from potrf.harness.results.stats import BRIEF, StoppingRule
from potrf.harness.runs.child import Child, with_seed
from potrf.harness.worker import checks, timing, tracing
from potrf.harness.worker.stage import describe_machine

# Told of each outcome: the step's name, how many of its cases are done, and of how many.
Progress = Callable[[str, int, int, Outcome], None]


@contextlib.contextmanager
def recording(outcome: Outcome) -> Iterator[None]:
    """Turns a fault or a skip into the outcome's status."""
    try:
        yield
    except Fault as fault:
        outcome.status, outcome.message = "fail", with_seed(fault)
    except Skipped as reason:
        outcome.status, outcome.message = "skip", str(reason)


def new_run(child: Child, rule: StoppingRule) -> Run:
    digest = hashlib.sha256(child.entry.read_bytes()).hexdigest()
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Run(str(child.entry), digest, now, rule.name, child.call(describe_machine))


def check_case(child: Child, case: Case) -> Outcome:
    outcome = Outcome(case)
    with recording(outcome):
        outcome.accuracy = child.call(checks.examine, case)
    return outcome


def time_case(child: Child, case: Case, rule: StoppingRule, in_context: bool) -> Outcome:
    """`in_context` also times what the entry is to be compared with."""
    outcome = check_case(child, case)
    if outcome.status != "pass":
        return outcome
    with recording(outcome):
        child.call(timing.begin_trial, case)
        outcome.samples = child.call(timing.time_entry, rule)
        if in_context:
            outcome.queued_samples = child.call(timing.time_queued)
            outcome.torch_samples, outcome.torch_looped_samples = child.call(
                timing.time_torch, BRIEF
            )
        outcome.accuracy = outcome.accuracy.worst(child.call(timing.end_trial))
    return outcome


def time_first_case(child: Child, case: Case, rule: StoppingRule, in_context: bool) -> Outcome:
    """As `time_case`, after the leaderboard's throwaway run. A fault in that run still counts."""
    throwaway = time_case(child, case, BRIEF, in_context=False)
    return time_case(child, case, rule, in_context) if throwaway.status == "pass" else throwaway


def hold_to_distance(outcome: Outcome, limit: float | None) -> Outcome:
    if limit is not None and outcome.status == "pass" and outcome.is_farther_than(limit):
        outcome.status = "fail"
        outcome.message = with_seed(
            f"it passes the check but is not the factor: its distance from torch's is "
            f"{outcome.accuracy.distance:.2e}, over {limit:g}"
        )
    return outcome


def check_streams(child: Child, outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.status == "pass":
            with recording(outcome):
                if not child.call(tracing.check_streams, outcome.case):
                    outcome.message = "the stream check did not run: the profiler sees no GPU work"


def evaluate(
    child: Child,
    run: Run,
    cases: tuple[Sequence[Case], Sequence[Case]],
    rule: StoppingRule,
    max_distance: float | None,
    progress: Progress,
) -> None:
    """Fills `run` with the outcomes of the tests and the benchmarks in `cases`."""
    tests, benchmarks = cases
    for case in tests:
        run.tests.append(hold_to_distance(check_case(child, case), max_distance))
        progress("test", len(run.tests), len(tests), run.tests[-1])

    if benchmarks and run.machine.has_gpu:
        with contextlib.suppress(Fault, Skipped):
            run.rates = child.call(timing.measure_rates)
    for case in benchmarks:
        if run.machine.host_build:
            outcome = check_case(child, case)
        else:
            measure = time_case if run.benchmarks else time_first_case
            outcome = measure(child, case, rule, in_context=run.machine.has_gpu)
        run.benchmarks.append(hold_to_distance(outcome, max_distance))
        progress("bench", len(run.benchmarks), len(benchmarks), outcome)

    if run.machine.has_gpu:
        check_streams(child, run.tests + run.benchmarks)
