"""Compiling the kernels into a shared library, once per machine."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

MIN_CAPABILITY = (8, 0)
NO_GPU = "no GPU was found: the kernels need an NVIDIA GPU, its driver, and a CUDA build of torch"


class BuildError(RuntimeError):
    """The kernels cannot be built on this machine. The message says what to do."""


def build_folder() -> Path:
    """Where built libraries are kept: POTRF_BUILD_DIR, or the first usual, writable place."""
    if chosen := os.environ.get("POTRF_BUILD_DIR"):
        candidates = [Path(chosen)]
    else:
        usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        candidates = [Path(usual, "potrf"), Path(tempfile.gettempdir(), f"potrf-{os.getuid()}")]
    for folder in candidates:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        # Code is loaded from here, so a folder that another user made is not to be trusted.
        if os.access(folder, os.W_OK) and (chosen or folder.stat().st_uid == os.getuid()):
            return folder
    raise BuildError(f"cannot write to {candidates[0]}: set POTRF_BUILD_DIR to a writable folder")


def find_nvcc() -> str:
    """The path of nvcc: under CUDA_HOME, on PATH, or in the toolkit's usual place."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    candidates = [f"{home}/bin/nvcc"] if home else []
    for candidate in [*candidates, "nvcc", "/usr/local/cuda/bin/nvcc"]:
        if found := shutil.which(candidate):
            return found
    raise BuildError(
        "nvcc was not found: install the CUDA toolkit (12.0 or later), then put nvcc on PATH or "
        "set CUDA_HOME"
    )


def nvcc_command(capability: tuple[int, int]) -> list[str]:
    """The compiler and its flags for a GPU of this compute capability."""
    if capability < MIN_CAPABILITY:
        raise BuildError(
            f"this GPU has compute capability {capability[0]}.{capability[1]}: potrf needs 8.0 or "
            "later (A100, RTX 30 series or newer)"
        )
    if shutil.which("g++") is None and shutil.which("c++") is None:
        raise BuildError("g++ was not found: install it, as nvcc needs a host compiler")
    target = f"{capability[0]}{capability[1]}"
    # Hopper's own instructions have a twin that every other card runs; POTRF_PORTABLE=1 forces it.
    if capability == (9, 0) and os.environ.get("POTRF_PORTABLE", "0") in ("", "0"):
        target += "a"
    return [
        find_nvcc(),
        *("-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"),
        f"-gencode=arch=compute_{target},code=sm_{target}",
    ]


def compile_library(command: Sequence[str], source: str, suffix: str) -> Path:
    """The library that `command` makes of `source`, compiled now unless it is already there.

    Each build works in a folder of its own and is published by one rename. There is no lock, so a
    build that is killed, or runs beside another, holds nobody up.
    """
    version = subprocess.run([command[0], "--version"], capture_output=True, text=True).stdout
    key = hashlib.sha256("\0".join([*command, version, source]).encode()).hexdigest()
    library = build_folder() / f"potrf-{key[:20]}.so"
    if not library.exists():
        print(f"potrf: building the kernels, once, into {library.parent}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="building-", dir=library.parent) as folder:
            code, product = Path(folder, f"potrf{suffix}"), Path(folder, "potrf.so")
            code.write_text(source, "utf-8")
            result = subprocess.run(
                [*command, str(code), "-o", str(product)], capture_output=True, text=True
            )
            if result.returncode != 0:
                raise BuildError(f"{command[0]} could not build the kernels:\n{result.stderr}")
            product.replace(library)
    return library
