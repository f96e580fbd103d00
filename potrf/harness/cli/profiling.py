"""The command that shows where one call's time goes."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import click

from potrf.harness.cli import options, report, timings
from potrf.harness.cli.options import EXITS, FILE, Selection
from potrf.harness.errors import BadInput, Fault
from potrf.harness.files import check_writable, read_bytes, replacing
from potrf.harness.results import traces
from potrf.harness.runs.child import Child
from potrf.harness.runs.processes import ProcessGroup, describe_exit, python_command
from potrf.harness.worker import tracing
from potrf.harness.worker.stage import Stage, describe_machine


def run_under_ncu(arguments: Sequence[str]) -> None:
    ncu = shutil.which("ncu") or shutil.which("/usr/local/cuda/bin/ncu")
    if ncu is None:
        raise BadInput("--ncu needs Nsight Compute: install it, and put ncu on PATH")
    settings = ("--clock-control", "none")
    only_range = ("--nvtx", "--nvtx-include", f"{tracing.RANGE}/")
    command = [ncu, *settings, *only_range, *python_command("potrf.harness.cli"), *arguments]
    with contextlib.closing(ProcessGroup(command)) as group:
        if code := group.process.wait():
            raise Fault(f"ncu {describe_exit(code)}")


@click.command(epilog=EXITS)
@options.takes_entry_and_cases
@options.inputs
@click.option("--trace", type=FILE, metavar="FILE", help="Write a Chrome trace of the call.")
@click.option("--ncu", is_flag=True, help="Also run Nsight Compute on that call alone.")
@click.option("--once", is_flag=True, help="Only make the call, in this process, for a profiler.")
@options.timeout
def profile(
    selection: Selection, entry: Path, trace: Path | None, ncu: bool, once: bool, timeout: float
) -> None:
    """List the kernels of one call on a SHAPE or on each --input, with their times and gaps.

    The call is warm, and lies in an NVTX range named custom_kernel.
    """
    if len(selection.shapes) > 1 or not (selection.shapes or selection.inputs):
        raise BadInput("profile takes one SHAPE, such as 64x256, or --input FILE")
    cases = selection.cases("benchmarks")
    if trace:
        if len(cases) > 1:
            raise BadInput("--trace holds one call: give one SHAPE or one --input")
        check_writable(trace, entry, *selection.files)
    if once:
        read_bytes(entry, 0)
        stage = Stage(entry, lambda _: None)
        for case in cases:
            tracing.call_once_in_range(stage, case, warm=True)
        return
    with Child(entry, timeout) as child:
        machine = child.call(describe_machine)
        if ncu and not machine.has_gpu:
            raise BadInput("--ncu needs a GPU, and none was found")
        report.show_start(entry, machine)
        texts = [child.call(tracing.trace_case, case) for case in cases]
    if trace:
        with replacing(trace) as draft:
            draft.write_text(texts[0], "utf-8")
    for case, text in zip(cases, texts, strict=True):
        activities = traces.gpu_activities(text) if machine.has_gpu else traces.cpu_activities(text)
        timings.show_activities(case, activities or [], machine)
        traces.check_default_stream(activities or [])
        if ncu:
            made = [
                case.shape,
                f"--case={case.family}",
                f"--cond={case.cond}",
                f"--seed={case.seed}",
            ]
            choice = [f"--input={case.file}"] if case.file else made
            run_under_ncu(["profile", *choice, f"--submission={entry}", "--once"])


COMMANDS = [profile]
