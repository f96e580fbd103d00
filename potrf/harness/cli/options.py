"""The options that commands share, and how a command ends."""

import dataclasses
import functools
import math
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from potrf.harness.cases.case import FAMILIES, Case, choose, read_number, read_shape
from potrf.harness.cases.case_files import read_cases
from potrf.harness.cases.hard_inputs import HARD_FAMILIES
from potrf.harness.cases.matrix_files import READERS, case_of_file, file_and_key
from potrf.harness.cases.problem import problem_file
from potrf.harness.errors import BadInput
from potrf.harness.results.records import Outcome
from potrf.harness.results.stats import OFFICIAL, QUICK
from potrf.harness.runs.child import DEFAULT_TIMEOUT

EXITS = "Exit 0: all passed. 1: the entry failed. 2: bad usage, a bad file, or no case could run."
FILE = click.Path(path_type=Path, readable=False)

Command = Callable[..., None]


def positive(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("it must be a positive number")
    return value


def is_entry(argument: str) -> bool:
    return argument.lower().endswith(".py")


def entry_argument(entry: Path) -> str:
    """How to name it in a shell."""
    is_plain = is_entry(str(entry)) and not str(entry).startswith("-")
    return "--submission " * (not is_plain) + shlex.quote(str(entry))


def chosen_entry(*given: Path | None) -> Path:
    entries = [*dict.fromkeys(filter(None, given))]
    if len(entries) > 1:
        raise BadInput(f"give one entry, not {entries[0]} and {entries[1]}; `compare` takes two")
    return entries[0] if entries else problem_file("submission.py")


submission = click.option(
    "--submission",
    "entry",
    type=FILE,
    metavar="FILE",
    help="The entry, if not given as ENTRY. Default: ./submission.py, or else potrf's own.",
)
timeout = click.option(
    "--timeout",
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    callback=positive,
    show_default=True,
    help="Fail the entry if its import, or one call, takes longer.",
)
max_distance = click.option(
    "--max-distance",
    type=float,
    metavar="X",
    callback=positive,
    help="Fail a dense case whose factor is farther than X from torch's.",
)
inputs = click.option(
    "--input",
    "inputs",
    type=FILE,
    metavar="FILE[:KEY]",
    multiple=True,
    help=f"Your own matrix or batch ({', '.join(READERS)}). May be given more than once.",
)
official = click.option(
    "--official",
    "rule",
    is_flag=True,
    callback=lambda _, __, chosen: OFFICIAL if chosen else QUICK,
    help="Stop sampling by the ranked run's rule, and not after 3 s a shape.",
)


@dataclasses.dataclass(frozen=True)
class Selection:
    """The cases that the command line asks for."""

    shapes: list[tuple[int, int]]
    file: Path
    family: str | None
    cond: int | None
    seed: int | None
    inputs: tuple[Path, ...] = ()

    @property
    def files(self) -> list[Path]:
        """Those that it reads, and that no output may replace."""
        return [self.file, *(file_and_key(each)[0] for each in self.inputs)]

    def listed(self, name: str) -> list[Case]:
        """The file's list `name`, or the typed shapes, each with its seed there if it has one."""
        if not self.shapes and not self.inputs:
            return read_cases(self.file, name)[name]
        if not self.shapes:
            return []
        seeds = {(case.batch, case.n): case.seed for case in read_cases(self.file)[name]}
        return [Case(*shape, seed=seeds.get(shape, 0)) for shape in self.shapes]

    def cases(self, name: str) -> list[Case]:
        given: dict[str, Any] = {"family": self.family, "cond": self.cond, "seed": self.seed}
        changes = {key: value for key, value in given.items() if value is not None}
        if changes and self.inputs and not self.shapes:
            raise BadInput("--case, --cond and --seed make inputs for a SHAPE, and none was given")
        made = [dataclasses.replace(case, **changes) for case in self.listed(name)]
        return made + [case_of_file(path) for path in self.inputs]

    def admits(self, case: Case) -> bool:
        """Whether a saved case is among those that were typed, if any were."""
        pairs = ((self.family, case.family), (self.cond, case.cond), (self.seed, case.seed))
        if case.file and self.inputs:
            return Path(case.file).name in [path.name for path in self.inputs]
        typed = not (self.shapes or self.inputs) or (case.batch, case.n) in self.shapes
        return typed and all(wanted in (None, found) for wanted, found in pairs)


def takes_entry(command: Command) -> Command:
    """For a command that has no other arguments."""

    @click.argument("file", type=FILE, required=False, metavar="[ENTRY]")
    @submission
    @functools.wraps(command)
    def with_entry(file: Path | None, entry: Path | None, **others: Any) -> None:
        command(entry=chosen_entry(file, entry), **others)

    return with_entry


def takes_entry_and_cases(command: Command) -> Command:
    """As `selects_cases`, where an argument that ends in .py is the command's `entry`."""
    selecting = selects_cases(submission(command), "[ENTRY] [SHAPE]...")

    @functools.wraps(selecting)
    def with_entry(shapes: Sequence[str], entry: Path | None, **others: Any) -> None:
        entry = chosen_entry(*map(Path, filter(is_entry, shapes)), entry)
        selecting(shapes=[each for each in shapes if not is_entry(each)], entry=entry, **others)

    return with_entry


def selects_cases(command: Command, usage: str = "[SHAPE]...") -> Command:
    """Adds the arguments and options that make up the command's `selection`, which also takes in
    the `inputs` option if the command has it."""

    @click.argument("shapes", nargs=-1, metavar=usage)
    @click.option(
        "--shapes", "file", type=FILE, metavar="FILE", help="Cases. Default: shapes.yaml."
    )
    @click.option("--case", metavar="FAMILY", help=f"{', '.join(FAMILIES)}, or one of the audit's.")
    @click.option("--cond", metavar="N", help="How ill-conditioned the input is, in decades.")
    @click.option("--seed", metavar="N", help="The input's seed.")
    @functools.wraps(command)
    def with_selection(
        shapes: Sequence[str],
        file: Path | None,
        case: str | None,
        cond: str | None,
        seed: str | None,
        inputs: tuple[Path, ...] = (),
        **others: Any,
    ) -> None:
        selection = Selection(
            [read_shape(shape) for shape in shapes],
            file or problem_file("shapes.yaml"),
            None if case is None else choose(case, "--case", [*FAMILIES, *HARD_FAMILIES]),
            None if cond is None else read_number("cond", cond),
            None if seed is None else read_number("seed", seed),
            inputs,
        )
        command(selection=selection, **others)

    return with_selection


def finish(outcomes: Sequence[Outcome]) -> NoReturn:
    if all(outcome.status == "skip" for outcome in outcomes):
        raise BadInput("no case could run here")
    raise SystemExit(int(any(outcome.status == "fail" for outcome in outcomes)))
