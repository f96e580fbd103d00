"""The commands that look for an entry's faults: test, audit and validate."""

from pathlib import Path

import click

from potrf.harness.cli import options, report, timings
from potrf.harness.cli.options import EXITS, Selection, finish
from potrf.harness.errors import BadInput
from potrf.harness.results.stats import QUICK
from potrf.harness.runs import audit, validation
from potrf.harness.runs.child import Child
from potrf.harness.runs.evaluate import evaluate, new_run
from potrf.harness.worker.stage import describe_machine


@click.command(epilog=EXITS)
@options.takes_entry_and_cases
@options.inputs
@options.max_distance
@options.timeout
def test(selection: Selection, entry: Path, max_distance: float | None, timeout: float) -> None:
    """Check an entry on the test cases, or on each SHAPE and --input."""
    cases = selection.cases("tests")
    with Child(entry, timeout) as child:
        run = new_run(child, QUICK)
        report.show_start(entry, run.machine)
        evaluate(child, run, (cases, []), QUICK, max_distance, report.show_progress)
    timings.show_run(run)
    finish(run.tests)


@click.command("audit", epilog=f"Families: {', '.join(audit.CONDS)}.\n\n{EXITS}")
@options.takes_entry_and_cases
@click.option(
    "--max-n",
    type=click.IntRange(1),
    metavar="N",
    default=16384,
    show_default=True,
    help="Leave out the ranked shapes of a larger order.",
)
@options.timeout
def run_audit(selection: Selection, entry: Path, max_n: int, timeout: float) -> None:
    """Look for a legal input that breaks an entry.

    Runs every family of input at each SHAPE, or else at the ranked shapes and beside them. An
    input counts only if torch passes on it. Each failure comes with a command that reproduces it.
    """
    shapes = selection.listed("benchmarks")
    with Child(entry, timeout) as child:
        machine = child.call(describe_machine)
        report.show_start(entry, machine)
        if not selection.shapes:
            shapes = audit.with_neighbours(
                [case for case in shapes if case.n <= max_n], machine.has_gpu
            )
        if not shapes:
            raise BadInput(
                f"{selection.file}: no shape is small enough for --max-n and this machine"
            )
        cases = audit.audit_cases(shapes, selection.family, selection.cond, selection.seed)
        outcomes = audit.audit(child, cases, report.show_audit_progress)
    report.show_audit(outcomes, machine, options.entry_argument(entry))
    finish(outcomes)


@click.command(epilog=EXITS)
@options.takes_entry
@options.timeout
def validate(entry: Path, timeout: float) -> None:
    """Run the organizers' training validation on an entry."""
    results = []
    with Child(entry, timeout) as child:
        machine = child.call(describe_machine)
        report.show_start(entry, machine)
        for case in validation.CASES:
            results.append(validation.validate(child, case))
            report.show_progress("validate", len(results), len(validation.CASES), results[-1][0])
    report.show_validation(results, machine)
    finish([outcome for outcome, _ in results])


COMMANDS = [test, run_audit, validate]
