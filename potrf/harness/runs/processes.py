"""Starting processes that cannot outlive the harness."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from potrf.harness.cases.problem import PACKAGE

GRACE_SECONDS = 2  # from SIGTERM to SIGKILL


def python_command(module: str) -> list[str]:
    """Runs `main` of one of this package's modules, from this copy of the package, whatever files
    the working directory holds."""
    start = (
        f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); import potrf; sys.path.pop(0); "
        f"from {module} import main; main()"
    )
    return [sys.executable, "-P", "-c", start]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class ProcessGroup:
    """A process and all that it starts.

    A shell leads the group, and waits on a pipe from here. So however this process ends, even by
    SIGKILL, the pipe closes and the shell ends the group.
    """

    def __init__(self, command: Sequence[str | Path], **options: Any) -> None:
        watch = f"trap '' TERM; read _; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0"
        self.leader = subprocess.Popen(watch, shell=True, stdin=subprocess.PIPE, process_group=0)
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=self.leader.pid, **options
        )

    def close(self) -> None:
        if self.leader.returncode is None:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.leader.pid, signal.SIGTERM)
                self.process.wait(GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.leader.pid, signal.SIGKILL)
            self.leader.communicate()
        self.process.kill()  # it may have left the group
        self.process.wait()
