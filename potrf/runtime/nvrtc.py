"""Compiling a kernel with NVRTC, which torch's CUDA wheels bring. It needs no toolkit."""

import ctypes
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from cuda import pathfinder

from potrf.runtime.cache import build_once
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel, translation_unit

MIN_CAPABILITY = (8, 0)
MIN_NVRTC = (12, 6)


@dataclasses.dataclass(frozen=True)
class Cubin:
    symbol: bytes  # the kernel's mangled name
    image: bytes  # machine code or, for a card newer than the compiler, PTX
    log: str = ""


class Nvrtc:
    def __init__(self, path: str) -> None:
        self.path = path
        self.library = ctypes.CDLL(path)
        self.library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self.version = major.value, minor.value
        self.title = f"NVRTC {major.value}.{minor.value}"
        if self.version < MIN_NVRTC:
            raise BuildError(f"{self.title} at {path} is too old: potrf needs 12.6 or later")
        # NVRTC opens this by its name alone, and a wheel's folder is on no search path.
        for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major.value}.{minor.value}"):
            ctypes.CDLL(str(builtins))

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            raise BuildError(f"{function}: {self.library.nvrtcGetErrorString(code).decode()}")

    def architectures(self) -> list[int]:
        """Those that it can compile for, such as 90 for compute capability 9.0."""
        count = ctypes.c_int()
        self.call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self.call("nvrtcGetSupportedArchs", numbers)
        return list(numbers)

    def nearest_target(self, target: str) -> str:
        """The newest that it knows and that a card of `target` can run.

        Machine code runs on the later cards of its own generation. Any later card runs PTX, which
        the driver compiles.
        """
        wanted = int(target.removeprefix("sm_").removesuffix("a"))
        newest = max(each for each in self.architectures() if each <= wanted)
        if newest == wanted:
            return target
        return f"sm_{newest}" if newest // 10 == wanted // 10 else f"compute_{newest}"

    def fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self.call(f"nvrtcGet{what}", program, buffer)
        return buffer.raw

    def compile(self, source: str, name: str, options: Sequence[str]) -> Cubin:
        program, symbol, expression = ctypes.c_void_p(), ctypes.c_char_p(), name.encode()
        flags = (ctypes.c_char_p * len(options))(*(each.encode() for each in options))
        self.call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), None, 0, None, None)
        try:
            self.call("nvrtcAddNameExpression", program, expression)
            failed = self.library.nvrtcCompileProgram(program, len(flags), flags)
            log = self.fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise BuildError(f"{self.title} cannot compile {name} ({options[0]}):\n{log}")
            self.call("nvrtcGetLoweredName", program, expression, ctypes.byref(symbol))
            form = "PTX" if options[0].startswith("-arch=compute_") else "CUBIN"
            return Cubin(symbol.value or b"", self.fetch(program, form), log)
        finally:
            self.call("nvrtcDestroyProgram", ctypes.byref(program))


@functools.cache
def find_nvrtc() -> Nvrtc:
    """The NVRTC that torch has loaded, or else a wheel's, or else the one under CUDA_HOME."""
    try:
        return Nvrtc(str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path))
    except (pathfinder.DynamicLibNotFoundError, OSError):
        raise BuildError(
            "NVRTC was not found: install a CUDA build of torch, which brings it, or set CUDA_HOME"
        ) from None


def target_for(capability: tuple[int, int]) -> str:
    if capability < MIN_CAPABILITY:
        raise BuildError(
            f"this GPU has compute capability {capability[0]}.{capability[1]}: potrf needs 8.0 or "
            "later (A100, RTX 30 series or newer)"
        )
    # Hopper's own instructions have a twin that every other card runs; POTRF_PORTABLE=1 forces it.
    native = capability == (9, 0) and os.environ.get("POTRF_PORTABLE", "0") in ("", "0")
    return f"sm_{capability[0]}{capability[1]}{'a' * native}"


def options_for(target: str) -> list[str]:
    line_info = os.environ.get("POTRF_LINE_INFO", "0") not in ("", "0")
    return [f"-arch={target}", "-std=c++17", *["-lineinfo"] * line_info]


def build_cubin(kernel: Kernel, target: str, sources: Mapping[str, str]) -> Cubin:
    """The kernel's machine code, compiled now unless it is on disk."""
    source = translation_unit(kernel, sources)

    def build() -> bytes:
        nvrtc = find_nvrtc()
        cubin = nvrtc.compile(source, kernel.name, options_for(nvrtc.nearest_target(target)))
        return cubin.symbol + b"\0" + cubin.image

    # The compiler need not be there to be asked, so torch's CUDA version stands for its own.
    recipe = "\0".join([str(torch.version.cuda), *options_for(target), kernel.name, source])
    symbol, _, image = build_once(kernel.name, recipe, build).partition(b"\0")
    return Cubin(symbol, image)
