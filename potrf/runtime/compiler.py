"""NVRTC's C interface. It imports nothing slow, so that a new process can compile at once."""

import ctypes
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from potrf.runtime.errors import BuildError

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
