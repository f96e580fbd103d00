"""An entry's process, as the harness sees it: whatever the entry does, it ends as a Fault here."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from potrf.harness.cases.problem import PACKAGE
from potrf.harness.errors import Fault
from potrf.harness.files import read_bytes
from potrf.harness.worker.stage import Stage

DEFAULT_TIMEOUT = 180.0

P = ParamSpec("P")
T = TypeVar("T")


def python_command(module: str) -> list[str]:
    """Runs `main` of one of this package's modules, from this copy of the package, whatever files
    the working directory holds."""
    start = (
        f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); import potrf; sys.path.pop(0); "
        f"from {module} import main; main()"
    )
    return [sys.executable, "-P", "-c", start]


def kill_group(process: subprocess.Popen[Any]) -> None:
    """Ends a process that was started in a session of its own, and all that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class Child:
    """Runs functions of a Stage in a process of its own, which a fault may replace."""

    def __init__(self, entry: Path, timeout: float = DEFAULT_TIMEOUT) -> None:
        read_bytes(entry, 0)
        self.entry = entry
        self.timeout = timeout
        self.running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self.load_fault: Fault | None = None

    def __enter__(self) -> Self:
        self.running = self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [
                    *python_command("potrf.harness.worker.main"),
                    str(theirs.fileno()),
                    str(os.getpid()),
                    self.entry,
                ],
                env={
                    key: text for key, text in os.environ.items() if not key.startswith("POPCORN_")
                },
                stdin=subprocess.DEVNULL,
                stdout=2,  # what an entry prints stays out of the results
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return process, ours

    def let_exit(self) -> None:
        """Lets an idle child end by itself, so that a profiler attached to it can finish."""
        if self.running:
            process, connection = self.running
            connection.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(self.timeout)
        self.stop()

    def stop(self) -> None:
        if self.running:
            (process, connection), self.running = self.running, None
            kill_group(process)
            connection.close()

    def call(
        self, function: Callable[Concatenate[Stage, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """function(stage, ...) in the child. Raises Fault, Skipped or BadInput as it does."""
        if self.load_fault:
            raise self.load_fault
        process, connection = self.running = self.running or self.start()
        try:
            with contextlib.suppress(OSError):  # if the child is gone, `answer` says how
                connection.send((function, args, kwargs))
            result: T = self.answer(process, connection)
        except Fault as fault:
            if fault.spoils_process:
                self.stop()
            raise
        return result

    def answer(self, process: subprocess.Popen[bytes], connection: Connection) -> Any:
        """Waits for a result. The timeout runs only while the child is in the entry's code."""
        doing, since = "", 0.0
        value: Any
        while True:
            try:
                kind, value = connection.recv() if connection.poll(0.05) else ("nothing", None)
            except (EOFError, OSError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self.timeout)
                kill_group(process)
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
            if doing == Stage.IMPORT and isinstance(error, Fault):
                self.load_fault = error  # no other case need wait for the same failure
            raise error
