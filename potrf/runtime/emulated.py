"""A GPU on the CPU: the same device code, built by g++ against potrf/emulator."""

import ctypes
import dataclasses
import functools
import os
import platform
import shutil
import subprocess
import threading
from collections.abc import Mapping

import torch

from potrf.cuda import SOURCES
from potrf.emulator import (
    EMULATED_SOURCES,
    KERNEL_FLAGS,
    OUTCOMES,
    RACE_FLAGS,
    RUNTIME_FLAGS,
    entry_point,
)
from potrf.runtime.cache import build_once, scratch_folder
from potrf.runtime.device import Card, Launch, Start
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel, join_headers, reached_headers, translation_unit

RaceReport = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)

loading_runtime = threading.Lock()  # two copies would each hold half of a launch's state


class EmulatorError(RuntimeError):
    """A kernel did what would hang or crash a GPU."""


def compile_for_cpu(source: str, flags: list[str]) -> bytes:
    if (compiler := shutil.which("g++")) is None:
        raise BuildError("g++ was not found: install it to run the kernels on a CPU")
    with scratch_folder() as scratch:
        (scratch / "kernel.cpp").write_text(source, "utf-8")
        result = subprocess.run(
            [compiler, "kernel.cpp", *flags, "-o", "kernel.so"],
            cwd=scratch,
            env=os.environ | {"TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise BuildError(f"g++ cannot compile the kernel in {scratch.parent}:\n{result.stderr}")
        return (scratch / "kernel.so").read_bytes()


@functools.cache
def load_for_cpu(name: str, source: str, flags: str, mode: int = os.RTLD_LOCAL) -> ctypes.CDLL:
    recipe = "\0".join([platform.machine(), *platform.libc_ver(), flags, source])
    build = functools.partial(compile_for_cpu, source, flags.split())
    # The checked bytes are what is mapped, whatever then happens to their file.
    descriptor = os.memfd_create(name)
    os.write(descriptor, build_once(f"{name} for the emulator", recipe, build))
    return ctypes.CDLL(f"/proc/{os.getpid()}/fd/{descriptor}", mode)


@functools.cache
def load_runtime() -> ctypes.CDLL:
    """Kernels that are loaded later find its functions; see emulator/interface.h."""
    source = join_headers(reached_headers(["runtime.h"], EMULATED_SOURCES), EMULATED_SOURCES)
    return load_for_cpu("the runtime", source, RUNTIME_FLAGS, os.RTLD_GLOBAL)


@dataclasses.dataclass(eq=False)
class EmulatedGpu:
    """Runs each launch to its end before returning. See emulator/scheduler.h and faults.h."""

    seed: int = 0  # of the order in which blocks start and take turns
    resident_blocks: int = 4
    fault: str = ""  # such as "ld_acquire in await_flag"
    watches_races: bool = False
    has_wgmma: bool = False  # whether kernels take Hopper's own path
    is_ampere: bool = False  # whether it adds as Ampere and Ada do, and has no bulk copies
    sources: Mapping[str, str] = dataclasses.field(default_factory=lambda: SOURCES, repr=False)
    card: Card = dataclasses.field(default=Card((9, 0), 8, 4 << 20, 228 << 10))
    memory: torch.device = dataclasses.field(default=torch.device("cpu"))
    # For each race, a library and the offsets into it of the two accesses.
    races: set[tuple[str, int, int]] = dataclasses.field(default_factory=set)
    loaded: set[Kernel] = dataclasses.field(default_factory=set, repr=False)

    def load(self, kernel: Kernel) -> ctypes.CDLL:
        with loading_runtime:
            load_runtime()
        own = kernel.defining("POTRF_HAS_WGMMA 1") if self.has_wgmma else kernel
        own = own.defining("POTRF_AMPERE 1") if self.is_ampere else own
        source = translation_unit(own, {**self.sources, **EMULATED_SOURCES})
        source += entry_point(own.name, own.params.__name__)
        library = load_for_cpu(
            own.name, source, f"{KERNEL_FLAGS} {RACE_FLAGS * self.watches_races}"
        )
        self.loaded.add(kernel)
        return library

    def bind(self, launch: Launch, early: bool = False) -> Start:
        library, params = self.load(launch.kernel), ctypes.byref(launch.params)
        name = launch.kernel.name

        def on_race(first: int, second: int) -> None:
            self.races.add((library._name, first, second))

        def start(_: int, blocks: int = 0) -> None:
            grid = blocks or launch.blocks, launch.threads, launch.shared_bytes
            report = RaceReport(on_race) if self.watches_races else None
            settings = self.resident_blocks, self.seed, self.fault.encode(), report
            if outcome := load_runtime().launch(library.kernel, params, *grid, *settings):
                raise EmulatorError(f"{name}, with seed {self.seed}: {OUTCOMES[outcome]}")

        return start
