"""Looking for a legal input that breaks an entry. An input is legal if torch passes on it."""

import dataclasses
from collections.abc import Sequence

from potrf.harness.cases.case import Case
from potrf.harness.cases.hard_inputs import SEVERITIES
from potrf.harness.results.records import FLAGGED_DISTANCE, Outcome
from potrf.harness.runs.child import Child
from potrf.harness.runs.evaluate import Progress, hold_to_distance, recording
from potrf.harness.worker.checks import try_input

MAX_NEIGHBOURED_ORDER = 2048
CPU_BATCH, CPU_ORDER = 2, 512

# For each family, the values of `cond` that are run. The leaderboard's own come first.
CONDS: dict[str, tuple[int, ...]] = {
    "dense": (2, 5, 8),
    "diagonal": (2, 5, 30),
    "spectrum": (2, 5, 6),
    "lowrank": (2, 4, 5),
    "rowscale": (2, 5, 10),
    "tridiagonal": (2,),
    **SEVERITIES,
}


def with_neighbours(timed: Sequence[Case], has_gpu: bool) -> list[Case]:
    """The timed shapes, then the smaller ones with a matrix more and with a row more."""
    if not has_gpu:
        timed = [
            dataclasses.replace(case, batch=min(case.batch, CPU_BATCH))
            for case in timed
            if case.n <= CPU_ORDER
        ]
    cases = list(timed)
    for case in timed:
        if case.n <= MAX_NEIGHBOURED_ORDER:
            cases += [dataclasses.replace(case, batch=case.batch + 1)] * has_gpu
            cases.append(dataclasses.replace(case, n=case.n + 1))
    first_of_shape = {case.shape: case for case in reversed(cases)}
    return [case for case in dict.fromkeys(cases) if case == first_of_shape[case.shape]]


def audit_cases(
    shapes: Sequence[Case], family: str | None, cond: int | None, seed: int | None
) -> list[Case]:
    """Every family at each shape, or those that the last three arguments leave."""
    return [
        Case(shape.batch, shape.n, severity, shape.seed if seed is None else seed, name)
        for shape in shapes
        for name in ([family] if family else CONDS)
        for severity in (CONDS[name] if cond is None else [cond])
    ]


def audit(child: Child, cases: Sequence[Case], progress: Progress) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for case in cases:
        outcome = Outcome(case)
        with recording(outcome):
            outcome.accuracy = child.call(try_input, case)
        outcomes.append(hold_to_distance(outcome, FLAGGED_DISTANCE))
        progress("audit", len(outcomes), len(cases), outcome)
        if child.import_error:
            break
    return outcomes
