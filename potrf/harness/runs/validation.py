"""Running the organizers' validation on an entry."""

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault
from potrf.harness.results.records import Outcome
from potrf.harness.results.training import Training
from potrf.harness.runs.child import Child
from potrf.harness.runs.evaluate import recording
from potrf.harness.worker.training import train_with_entry

SHAPES = ((4096, 32), (1024, 64), (256, 128), (64, 256), (16, 512), (4, 1024), (2, 2048), (1, 4096))
CASES = [Case(batch, n, seed=20260726 + index) for index, (batch, n) in enumerate(SHAPES)]


def validate(child: Child, case: Case) -> tuple[Outcome, Training | None]:
    outcome, training = Outcome(case), None
    with recording(outcome):
        training = child.call(train_with_entry, case)
        if shortfalls := training.shortfalls():
            raise Fault("; ".join(shortfalls))
    return outcome, training
