"""Printing. Every string is shown as plain text, since it may come from a user's file."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
STYLES = {"pass": "green", "FAIL": "bold red", "skipped": "yellow", "not run": "yellow"}


def plain(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def styled(text: str) -> Text:
    line = Text(plain(text))
    first = next((word for word in STYLES if text.startswith(word)), "")
    line.stylize(STYLES.get(first, ""), 0, len(first))
    return line


def say(text: str = "", aside: bool = False) -> None:
    """A line of the result or, with `aside`, of the progress on stderr."""
    Console(file=sys.stderr if aside else sys.stdout).print(styled(text), soft_wrap=True)


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """On stderr. It gives a function that takes how many are done, and of how many."""
    columns = title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(file=sys.stderr)) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """A table in its full width, whatever the terminal's. Columns not in `left` align right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if index in left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(styled, row))
    Console(width=1000).print(table)
