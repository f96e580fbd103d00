"""The entry's process: it answers the calls of a Child until it is terminated."""

import contextlib
import gc
import io
import os
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from potrf.harness.errors import BadInput, Fault, Skipped, Terminated
from potrf.harness.worker import timing, tracing, training  # noqa: F401 (sealed before any entry)
from potrf.harness.worker.stage import Stage


def as_harness_error(error: Exception) -> Exception:
    if isinstance(error, BadInput | Fault | Skipped):
        return error
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return Skipped("too large: the checks ran out of memory")
    traceback.print_exception(error)
    return Fault(f"the checks raised {type(error).__name__}: {error}", spoils_process=True)


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Lets the entry's `finally` blocks run. Up to torch 2.13 one of them removes load_inline's
    lock file, for which every later build would wait for ever."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except Terminated:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@unwinding_on_sigterm()
def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    entry, stage = Path(sys.argv[2]), None
    sys.argv, sys.dont_write_bytecode = [str(entry)], True
    gc.freeze()  # a collection that walks torch's modules would land in a sample
    while True:
        try:
            function, args, kwargs = connection.recv()
        except EOFError:
            return
        try:
            stage = stage or Stage(entry, lambda doing: connection.send(("doing", doing)))
            connection.send(("result", function(stage, *args, **kwargs)))
        except Exception as error:
            connection.send(("error", as_harness_error(error)))
