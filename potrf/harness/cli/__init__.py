"""The `potrf` command, which `python eval.py` also runs."""

import os
import signal
import sys
from typing import Any

import click

import potrf
from potrf.harness.cli import checking, measuring, profiling, protocol, starting, uploading
from potrf.harness.cli.terminal import say
from potrf.harness.errors import BadInput, Fault, Skipped
from potrf.harness.runs.child import with_seed

GROUPS = (starting, checking, measuring, profiling, uploading)


class Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, Skipped, Fault) as error:
            say(f"Error: {with_seed(error) if isinstance(error, Fault) else error}", aside=True)
            ctx.exit(1 if isinstance(error, Fault) else 2)
        except KeyboardInterrupt:
            say("Interrupted.", aside=True)
            ctx.exit(128 + signal.SIGINT)


@click.group(
    cls=Program,
    commands=[command for group in GROUPS for command in group.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(potrf.__version__, prog_name="potrf")
def program() -> None:
    """Checks, times and uploads entries for GPU MODE's cholesky leaderboard.

    An entry is any Python file that defines custom_kernel. It runs in a child process.

    Exit 0: all passed. 1: the entry failed. 2: bad usage or a bad file.

    With POPCORN_FD set, the arguments are MODE CASES_FILE, as the organizers' runner gives them.
    """


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwinding is what ends the child processes
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if "POPCORN_FD" in os.environ:
        sys.exit(protocol.serve(sys.argv[1:]))
    program()
