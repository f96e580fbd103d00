"""The commands for getting started on a machine: init, doctor, build and tune."""

from pathlib import Path

import click
import torch

from potrf.factor.tuning import save_overrides
from potrf.harness.cases.problem import PACKAGE, packaged_file
from potrf.harness.cli import report
from potrf.harness.cli.options import FILE, entry_argument
from potrf.harness.cli.terminal import progress_bar, say
from potrf.harness.errors import BadInput
from potrf.harness.runs.build import build_library, card_of
from potrf.harness.runs.stopwatch import present_gpu
from potrf.harness.runs.tune import tune
from potrf.harness.upload.doctor import examine_machine
from potrf.runtime.cache import unsaved_builds, writable_folder
from potrf.runtime.driver import describe_gpu, why_no_gpu
from potrf.runtime.errors import BuildError

TEMPLATES = {
    **{
        name: PACKAGE / f"harness/templates/{name}_entry.py" for name in ("torch", "triton", "cuda")
    },
    "potrf": packaged_file("submission.py"),
}


@click.command(epilog="Exit 0: it was written. 2: it exists, or cannot be written.")
@click.argument("file", type=FILE, default="submission.py")
@click.option(
    "--template",
    type=click.Choice(list(TEMPLATES), case_sensitive=False),
    default="torch",
    show_default=True,
    help="One call of torch, short kernels in Triton or in CUDA, or potrf's own entry.",
)
def init(file: Path, template: str) -> None:
    """Write a starting entry to FILE, or else to submission.py. Never overwrites."""
    source = TEMPLATES[template].read_bytes()
    try:
        with file.open("xb") as entry:
            entry.write(source)
    except FileExistsError:
        raise BadInput(f"{file} exists, and is left as it is: give another name") from None
    except OSError as error:
        raise BadInput(f"{file}: cannot be written: {error.strerror}") from None
    say(f"Wrote {file}. Check and time it with: potrf eval {entry_argument(file)}")


@click.command(epilog="Exit 0: the kernels can run on a GPU here. 1: they cannot.")
def doctor() -> None:
    """Report the card, driver, compilers, packages and build cache, and what to fix."""
    parts = list(examine_machine())
    report.show_parts(parts)
    raise SystemExit(int(any(part.advice and part.needed for part in parts)))


@click.command(epilog="Exit 0: all are built. 2: no such target, no compiler, or no room.")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
def build(targets: tuple[str, ...]) -> None:
    """Build every kernel that the library can use, so that no call has to.

    It builds for this machine's cards, or with no need of a GPU for each TARGET, such as sm_90.
    """
    if not (targets or torch.cuda.is_available()):
        raise BadInput(
            f"{why_no_gpu()}. To build for another machine, name a target, such as sm_90"
        )
    cards = (
        map(card_of, targets) if targets else map(describe_gpu, range(torch.cuda.device_count()))
    )
    try:
        for card in dict.fromkeys(cards):
            folder = writable_folder()
            with progress_bar(f"Building for {card.architecture}") as show_progress:
                count = build_library(card, show_progress)
            if unsaved_builds:
                raise BadInput(f"{len(unsaved_builds)} kernels could not be saved in {folder}")
            say(f"{count} kernels for {card.architecture} are in {folder}")
    except BuildError as error:
        raise BadInput(str(error)) from None


@click.command(
    "tune", epilog="Exit 0: saved. 1: a config gave a wrong factor. 2: no GPU, or no room."
)
def run_tune() -> None:
    """Find the fastest configs for this card, and save them for the library.

    Each config is checked, and timed by a warm loop. The file goes beside the built kernels.
    """
    gpu = present_gpu()
    try:
        writable_folder()
        found = tune(gpu, report.show_tuning_progress)
        path = save_overrides(gpu.card, found)
    except BuildError as error:
        raise BadInput(str(error)) from None
    say(f"Saved {len(found)} overrides in {path}")


COMMANDS = [init, doctor, build, run_tune]
