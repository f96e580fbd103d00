"""Building kernels while the program goes on.

NVRTC cannot be interrupted, and a process that exits while it runs may crash. So each kernel is
compiled by a process of its own, which is killed if the program ends first.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from potrf.runtime.cache import build_once, is_built
from potrf.runtime.compiler import Cubin
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel
from potrf.runtime.nvrtc import Recipe, find_nvrtc

# It enters the package without running its first file, which would import torch.
COMPILE = """
import json, os, sys, types
os.nice(10)
sys.modules["potrf"] = types.ModuleType("potrf")
sys.modules["potrf"].__path__ = sys.argv[1:2]
sys.path[:] = sys.argv[2:]
from potrf.runtime.compiler import BuildError, Nvrtc
path, *job = json.loads(input())
try:
    cubin = Nvrtc(path).compile(*job)
except BuildError as error:
    sys.exit(str(error))
sys.stdout.buffer.write(cubin.symbol + b"\\0" + cubin.image)
"""
# NVRTC's own cache would start the driver, only to keep a second copy.
ENVIRONMENT = {"CUDA_CACHE_DISABLE": "1", "CUDA_VISIBLE_DEVICES": ""}

compilers: set[subprocess.Popen[bytes]] = set()
builds: dict[tuple[Kernel, str], Future[None]] = {}  # by kernel and target
exiting = threading.Event()
cores = threading.Semaphore(len(os.sched_getaffinity(0)))
os.register_at_fork(after_in_child=compilers.clear)


def kill_compilers() -> None:
    for process in compilers.copy():
        process.kill()


@atexit.register
def stop_building() -> None:
    exiting.set()
    kill_compilers()


def compile_apart(source: str, name: str, options: Sequence[str]) -> Cubin:
    """As Nvrtc.compile. The process has a session of its own, so that Ctrl-C spares it."""
    job = json.dumps([find_nvrtc().path, source, name, options])
    command = [sys.executable, "-I", "-c", COMPILE, str(Path(__file__).parents[1]), *sys.path]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        process = subprocess.Popen(
            command, env=os.environ | ENVIRONMENT, start_new_session=True, **pipes
        )
    except OSError as error:
        raise BuildError(f"no process could be started to compile {name}: {error}") from None
    compilers.add(process)
    if exiting.is_set():
        process.kill()
    product, complaint = process.communicate(f"{job}\n".encode())
    compilers.discard(process)
    if process.returncode or not product:
        cause = complaint.decode(errors="replace").strip()
        raise BuildError(cause or f"the compiler of {name} ended with code {process.returncode}")
    symbol, _, image = product.partition(b"\0")
    return Cubin(symbol, image)


def build_apart(recipe: Recipe) -> None:
    """Puts the kernel in the cache, unless it is there."""
    build_once("", recipe.text, lambda: recipe.product(compile_apart))


def start_build(kernel: Kernel, target: str, sources: Mapping[str, str]) -> Future[None]:
    """It is done at once if the kernel is built already."""
    future: Future[None] = Future()
    recipe = Recipe(kernel, target, sources)

    def build() -> None:
        try:
            with cores:
                build_apart(recipe)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    if is_built(recipe.text):
        future.set_result(None)
    else:
        threading.Thread(target=build, name=f"potrf: {kernel.name}", daemon=True).start()
    return future


def are_built(gpu: Any, kernels: Iterable[Kernel]) -> bool:
    """Starts to build those that are not. Raises the BuildError of any that has failed."""
    keys = [(each, gpu.target) for each in kernels]
    builds.update({key: start_build(*key, gpu.sources) for key in keys if key not in builds})
    futures = [builds[key] for key in keys]
    done = [future.result() for future in futures if future.done()]
    return len(done) == len(futures)
