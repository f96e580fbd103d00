"""An entry's process, as the harness sees it: whatever the entry does, it ends as a Fault here."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from potrf.harness.errors import BadInput, Fault, Skipped
from potrf.harness.files import read_bytes
from potrf.harness.runs.processes import ProcessGroup, describe_exit, python_command
from potrf.harness.worker.stage import Stage
from potrf.leaderboard.seed import SEED_VARIABLE, scrambling_seed

DEFAULT_TIMEOUT = 180.0

P = ParamSpec("P")
T = TypeVar("T")


def entry_seed() -> int:
    """POTRF_SEED for every entry of this run: the user's, or else one drawn now."""
    try:
        return scrambling_seed()
    except ValueError as error:
        raise BadInput(str(error)) from None


def with_seed(failure: object) -> str:
    return f"{failure} ({SEED_VARIABLE}={entry_seed()})"


class Child:
    """Runs functions of a Stage in a process of its own, which a fault may replace."""

    def __init__(self, entry: Path, timeout: float = DEFAULT_TIMEOUT) -> None:
        read_bytes(entry, 0)
        self.entry = entry
        self.timeout = timeout
        self.running: tuple[ProcessGroup, Connection] | None = None
        self.import_error: Fault | Skipped | None = None

    def __enter__(self) -> Self:
        self.running = self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> tuple[ProcessGroup, Connection]:
        env = {key: text for key, text in os.environ.items() if not key.startswith("POPCORN_")}
        env[SEED_VARIABLE] = str(entry_seed())
        ours, theirs = Pipe()
        with theirs:
            command = python_command("potrf.harness.worker.main")
            group = ProcessGroup(
                [*command, str(theirs.fileno()), self.entry],
                env=env,
                stdout=2,  # what an entry prints stays out of the results
                pass_fds=[theirs.fileno()],
            )
        return group, ours

    def let_exit(self) -> None:
        """Lets an idle child end by itself, so that a profiler attached to it can finish."""
        if self.running:
            group, connection = self.running
            connection.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                group.process.wait(self.timeout)
        self.stop()

    def stop(self) -> None:
        if self.running:
            (group, connection), self.running = self.running, None
            group.close()
            connection.close()

    def call(
        self, function: Callable[Concatenate[Stage, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """function(stage, ...) in the child. Raises Fault, Skipped or BadInput as it does."""
        if self.import_error:
            raise self.import_error
        group, connection = self.running = self.running or self.start()
        try:
            with contextlib.suppress(OSError):  # if the child is gone, `answer` says how
                connection.send((function, args, kwargs))
            result: T = self.answer(group, connection)
        except Fault as fault:
            if fault.spoils_process:
                self.stop()
            raise
        return result

    def answer(self, group: ProcessGroup, connection: Connection) -> Any:
        """Waits for a result. The timeout runs only while the child is in the entry's code."""
        process, doing, since = group.process, "", 0.0
        value: Any
        while True:
            try:
                kind, value = connection.recv() if connection.poll(0.05) else ("nothing", None)
            except (EOFError, OSError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self.timeout)
                group.close()
                kind = "nothing"
            if kind == "result":
                return value
            if kind == "doing":
                doing, since = value, time.monotonic()
                continue
            if kind == "error":
                error = value
            elif process.poll() is not None:
                during = f"during {doing}" if doing else "between calls of the entry"
                error = Fault(f"the process {describe_exit(process.returncode)} {during}", True)
            elif doing and time.monotonic() - since > self.timeout:
                error = Fault(
                    f"timed out: {doing} hangs, or takes over {self.timeout:g} s (--timeout)", True
                )
            else:
                continue
            if doing == Stage.IMPORT and isinstance(error, Fault | Skipped):
                self.import_error = error  # no other case need wait for the same failure
            raise error
