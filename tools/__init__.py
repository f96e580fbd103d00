"""Tools for working on this repository. Run them from its root: `python -m tools.NAME`."""

import contextlib
from collections.abc import Iterator

import click

from potrf.harness.errors import BadInput, Fault
from potrf.runtime.errors import BuildError


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends a tool with an error's message and exit code 1, and not with a traceback."""
    try:
        yield
    except (BadInput, BuildError, Fault) as error:
        raise click.ClickException(str(error)) from None
