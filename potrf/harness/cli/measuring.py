"""The commands that time an entry: bench, eval, compare and profile."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import click

from potrf.harness.cases.case import Case
from potrf.harness.cli import options, report
from potrf.harness.cli.options import EXITS, FILE, Selection, finish
from potrf.harness.cli.terminal import say
from potrf.harness.errors import BadInput, Fault
from potrf.harness.files import check_writable, read_bytes, replacing
from potrf.harness.results import traces
from potrf.harness.results.plot import check_plottable, save_plot
from potrf.harness.results.result_files import is_result_file, load_run, save_run
from potrf.harness.results.stats import StoppingRule
from potrf.harness.runs.child import Child, describe_exit, kill_group, python_command
from potrf.harness.runs.compare import compare_runs, run_in_turns
from potrf.harness.runs.evaluate import evaluate, new_run
from potrf.harness.worker import tracing
from potrf.harness.worker.stage import Stage, describe_machine


def timing_command(name: str, with_tests: bool, summary: str) -> click.Command:
    @click.command(name, help=summary, epilog=EXITS)
    @options.selects_cases
    @options.submission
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
            check_writable(saved, entry, selection.file, plot)
        if plot:
            check_writable(plot, entry, selection.file)
            check_plottable(plot)
        with Child(entry, timeout) as child:
            run = new_run(child, rule)
            report.show_machine(run.machine)
            evaluate(child, run, cases, rule, max_distance, report.show_progress)
        report.show_run(run)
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

    A SHAPE is BATCHxN, such as 64x256. The default is the ranked cases.""",
)
evaluate_all = timing_command("eval", True, "Run test, then bench.")


@click.command(epilog=f"A slower entry has not failed. {EXITS}")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@options.selects_cases
@options.official
@options.timeout
def compare(old: Path, new: Path, selection: Selection, rule: StoppingRule, timeout: float) -> None:
    """Say whether NEW is faster than OLD.

    Both are entries, which are timed in turns, or both are files from `bench --json`.
    """
    if is_result_file(old) != is_result_file(new):
        raise BadInput("compare takes two entries or two result files, not one of each")
    if is_result_file(old):
        runs = [load_run(old), load_run(new)]
        for run in runs:
            run.benchmarks = [each for each in run.benchmarks if selection.admits(each.case)]
    else:
        cases = selection.cases("benchmarks")
        with Child(old, timeout) as first, Child(new, timeout) as second:
            runs = run_in_turns((first, second), cases, rule, report.show_progress)
        report.show_machine(runs[0].machine)
    comparison = compare_runs(*runs)
    report.show_comparison(runs[0], runs[1], comparison)
    outcomes = [outcome for run in runs for outcome in run.tests + run.benchmarks]
    if not comparison.changes and all(outcome.status != "fail" for outcome in outcomes):
        raise BadInput("nothing to compare: no case was timed in both runs")
    finish(outcomes)


def run_under_ncu(arguments: Sequence[str]) -> None:
    ncu = shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")
    if ncu is None:
        raise BadInput("--ncu needs Nsight Compute: install it, and put ncu on PATH")
    settings = ("--clock-control", "none")
    only_range = ("--nvtx", "--nvtx-include", f"{tracing.RANGE}/")
    command = [ncu, *settings, *only_range, *python_command("potrf.harness.cli"), *arguments]
    process = subprocess.Popen(command, start_new_session=True)
    try:
        if code := process.wait():
            raise Fault(f"ncu {describe_exit(code)}")
    finally:
        kill_group(process)


@click.command(epilog=EXITS)
@options.selects_cases
@options.submission
@click.option("--trace", type=FILE, metavar="FILE", help="Write a Chrome trace of the call.")
@click.option("--ncu", is_flag=True, help="Also run Nsight Compute on that call alone.")
@click.option("--once", is_flag=True, help="Only make the call, in this process, for a profiler.")
@options.timeout
def profile(
    selection: Selection, entry: Path, trace: Path | None, ncu: bool, once: bool, timeout: float
) -> None:
    """List the kernels of one call on one SHAPE, with their times and the gaps between them.

    The call is warm, and lies in an NVTX range named custom_kernel.
    """
    if len(selection.shapes) != 1:
        raise BadInput("profile takes one SHAPE, such as 64x256")
    (case,) = selection.cases("benchmarks")
    if once:
        read_bytes(entry, 0)
        return tracing.call_once_in_range(Stage(entry, lambda _: None), case, warm=True)
    if trace:
        check_writable(trace, entry, selection.file)
    with Child(entry, timeout) as child:
        machine = child.call(describe_machine)
        if ncu and not machine.has_gpu:
            raise BadInput("--ncu needs a GPU, and none was found")
        report.show_machine(machine)
        text = child.call(tracing.trace_case, case)
    if trace:
        with replacing(trace) as draft:
            draft.write_text(text, "utf-8")
    activities = traces.gpu_activities(text) if machine.has_gpu else traces.cpu_activities(text)
    if activities:
        report.show_activities(activities, machine)
        traces.check_default_stream(activities)
    else:
        say("The profiler saw no work in the call.")
    if ncu:
        choice = [f"--case={case.family}", f"--cond={case.cond}", f"--seed={case.seed}"]
        run_under_ncu(
            [
                "profile",
                case.shape,
                *choice,
                f"--submission={entry}",
                "--once",
            ]
        )


COMMANDS = [bench, evaluate_all, compare, profile]
