"""NVRTC. It imports nothing slow, so that a new process can compile at once."""

import ctypes
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from potrf.runtime.errors import BuildError

MIN_NVRTC = (12, 6)


@dataclasses.dataclass(frozen=True)
class Cubin:
    symbol: bytes  # the kernel's mangled name
    image: bytes  # machine code or, for a card newer than the compiler, PTX
    log: str = ""


def call_nvrtc(function: str, *arguments: object) -> Any:
    code, *results = getattr(nvrtc, function)(*arguments)
    if code != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BuildError(f"{function}: {nvrtc.nvrtcGetErrorString(code)[1].decode()}")
    return results[0] if len(results) == 1 else results


def fetch_output(program: object, what: str) -> bytes:
    output = bytearray(call_nvrtc(f"nvrtcGet{what}Size", program))
    call_nvrtc(f"nvrtcGet{what}", program, output)
    return bytes(output)


class Nvrtc:
    """The library at `path`. A process can have only one: cuda-bindings takes the first loaded."""

    def __init__(self, path: str) -> None:
        self.path = path
        ctypes.CDLL(path)
        major, minor = call_nvrtc("nvrtcVersion")
        self.title = f"NVRTC {major}.{minor}"
        if (major, minor) < MIN_NVRTC:
            raise BuildError(f"{self.title} at {path} is too old: potrf needs 12.6 or later")
        # NVRTC opens this by its name alone, and a wheel's folder is on no search path.
        for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major}.{minor}"):
            ctypes.CDLL(str(builtins))

    def architectures(self) -> list[int]:
        """Those that it can compile for, such as 90 for compute capability 9.0."""
        return list(call_nvrtc("nvrtcGetSupportedArchs"))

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

    def compile(self, source: str, name: str, options: Sequence[str]) -> Cubin:
        flags = [each.encode() for each in options]
        program = call_nvrtc("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
        try:
            call_nvrtc("nvrtcAddNameExpression", program, name.encode())
            (code,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            log = fetch_output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if code != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise BuildError(f"{self.title} cannot compile {name} ({options[0]}):\n{log}")
            symbol = call_nvrtc("nvrtcGetLoweredName", program, name.encode())
            form = "PTX" if options[0].startswith("-arch=compute_") else "CUBIN"
            return Cubin(symbol, fetch_output(program, form), log)
        finally:
            call_nvrtc("nvrtcDestroyProgram", program)
