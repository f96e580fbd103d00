"""The entry's process: it answers the calls of a Child until it is killed."""

import gc
import io
import os
import resource
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from potrf.harness.errors import BadInput, Fault, Skipped
from potrf.harness.worker import timing, tracing, training  # noqa: F401 (sealed before any entry)
from potrf.harness.worker.stage import Stage


def as_harness_error(error: Exception) -> Exception:
    if isinstance(error, BadInput | Fault | Skipped):
        return error
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return Skipped("too large: the checks ran out of memory")
    traceback.print_exception(error)
    return Fault(f"the checks raised {type(error).__name__}: {error}", spoils_process=True)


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
