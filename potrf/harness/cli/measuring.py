"""The commands that time an entry: bench, eval and compare."""

from pathlib import Path

import click

from potrf.harness.cases.case import Case
from potrf.harness.cases.problem import problem_file
from potrf.harness.cli import options, report, timings
from potrf.harness.cli.options import EXITS, FILE, Selection, finish
from potrf.harness.cli.terminal import say
from potrf.harness.errors import BadInput
from potrf.harness.files import check_writable
from potrf.harness.results.plot import check_plottable, save_plot
from potrf.harness.results.records import Run
from potrf.harness.results.result_files import is_result_file, load_run, save_run
from potrf.harness.results.stats import OFFICIAL, StoppingRule
from potrf.harness.runs.child import Child
from potrf.harness.runs.compare import compare_runs, run_in_turns, run_like
from potrf.harness.runs.evaluate import evaluate, new_run


def timing_command(name: str, with_tests: bool, summary: str) -> click.Command:
    @click.command(name, help=summary, epilog=EXITS)
    @options.takes_entry_and_cases
    @options.inputs
    @options.official
    @options.max_distance
    @click.option("--json", "saved", type=FILE, metavar="FILE", help="Save the run, for compare.")
    @click.option("--plot", type=FILE, metavar="FILE", help="Draw the run, as .png, .svg or .pdf.")
    @options.timeout
    def command(
        selection: Selection,
        entry: Path,
        rule: StoppingRule,
        max_distance: float | None,
        saved: Path | None,
        plot: Path | None,
        timeout: float,
    ) -> None:
        tests = read_tests(selection) if with_tests else []
        cases = tests, selection.cases("benchmarks")
        if saved:
            check_writable(saved, entry, plot, *selection.files)
        if plot:
            check_writable(plot, entry, *selection.files)
            check_plottable(plot)
        with Child(entry, timeout) as child:
            run = new_run(child, rule)
            report.show_start(entry, run.machine)
            evaluate(child, run, cases, rule, max_distance, report.show_progress)
        timings.show_run(run)
        if saved:
            save_run(run, saved)
        if plot and run.timed:
            save_plot(run, plot)
        elif plot:
            say(f"{plot} was not written, as nothing was timed.")
        finish(run.tests + run.benchmarks)

    return command


def read_tests(selection: Selection) -> list[Case]:
    """The file's tests as they stand: typed shapes and inputs choose only what is timed."""
    return Selection([], selection.file, None, None, None).cases("tests")


bench = timing_command(
    "bench",
    False,
    """Check and time an entry beside torch.

    A SHAPE is BATCHxN, such as 64x256. The default is the ranked cases. Samples are taken by the
    leaderboard's own loop.""",
)
evaluate_all = timing_command("eval", True, "Run test, then bench.")


def load_selected(path: Path, selection: Selection) -> Run:
    run = load_run(path)
    run.benchmarks = [each for each in run.benchmarks if selection.admits(each.case)]
    return run


@click.command(epilog=f"A slower entry has not failed. {EXITS}")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@options.selects_cases
@options.inputs
@options.official
@options.timeout
def compare(old: Path, new: Path, selection: Selection, rule: StoppingRule, timeout: float) -> None:
    """Say whether NEW is faster than OLD.

    Each is an entry, or a file from `bench --json`. Two entries are timed in turns; one is timed on
    the saved run's cases. With no submission.py here, that name means potrf's own.
    """
    paths = [
        problem_file(path.name) if path == Path("submission.py") else path for path in (old, new)
    ]
    saved = {path: load_selected(path, selection) for path in paths if is_result_file(path)}
    if saved:
        first = next(iter(saved.values()))
        rule = OFFICIAL if first.stopping_rule == OFFICIAL.name else rule
        for path in set(paths) - set(saved):
            with Child(path, timeout) as child:
                saved[path] = run_like(first, child, rule, report.show_progress)
        runs = [saved[path] for path in paths]
    else:
        cases = selection.cases("benchmarks")
        with Child(paths[0], timeout) as one, Child(paths[1], timeout) as other:
            runs = run_in_turns((one, other), cases, rule, report.show_progress)
        report.show_machine(runs[0].machine)
    comparison = compare_runs(*runs)
    timings.show_comparison(runs[0], runs[1], comparison)
    outcomes = [outcome for run in runs for outcome in run.tests + run.benchmarks]
    if not comparison.changes and all(outcome.status != "fail" for outcome in outcomes):
        raise BadInput("nothing to compare: no case was timed in both runs")
    finish(outcomes)


COMMANDS = [bench, evaluate_all, compare]
