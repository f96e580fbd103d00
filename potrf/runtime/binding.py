"""The compiled kernels as Python sees them: plain C functions that take raw addresses."""

import ctypes
import dataclasses
import enum
import functools
from pathlib import Path

import torch

from potrf.runtime.build import compile_library, nvcc_command


class Attempt(enum.IntEnum):
    """The precision ladder; see cuda/job.cuh."""

    HIGH = 0
    HIGHEST = 1
    SHIFTED = 2
    ABANDONED = 3


class Job(ctypes.Structure):
    """One launch. Mirrors the struct of cuda/job.cuh, field for field."""

    _fields_ = (
        ("input", ctypes.c_void_p),
        ("output", ctypes.c_void_p),
        ("replayed", ctypes.c_void_p),
        ("info", ctypes.c_void_p),
        ("batch", ctypes.c_int64),
        ("n", ctypes.c_int),
        ("base_attempt", ctypes.c_int),
        ("first_attempt", ctypes.c_int),
        ("last_attempt", ctypes.c_int),
        ("guards_residual", ctypes.c_int),
        ("solo_warps", ctypes.c_int),
        ("first_column", ctypes.c_int),
        ("end_column", ctypes.c_int),
        ("group", ctypes.c_int),
        ("polls_data", ctypes.c_int),
        ("paired", ctypes.c_int),
        ("prefetch", ctypes.c_int),
        ("blocks", ctypes.c_int),
        ("control_words", ctypes.c_int64),
        ("control", ctypes.c_void_p),
        ("next_control", ctypes.c_void_p),
        ("history", ctypes.c_void_p),
        ("fp8_history", ctypes.c_void_p),
        ("mail", ctypes.c_void_p),
        ("update", ctypes.c_void_p),
    )

    def replace(self, **changes: int | None) -> "Job":
        """A copy with some fields changed."""
        copy = Job.from_buffer_copy(self)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy


@dataclasses.dataclass(frozen=True)
class Card:
    """What routes may know about the hardware."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # of one multiprocessor

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block may ask for."""
        return self.shared_bytes - 1024


class Kernels:
    """A loaded build of cuda/potrf.cu, ready to launch on one device."""

    def __init__(self, path: Path, device: torch.device, card: Card) -> None:
        self.device = device
        self.card = card
        self.library = ctypes.CDLL(str(path))
        self.library.potrf_error_text.restype = ctypes.c_char_p
        self.library.potrf_launch.argtypes = [ctypes.POINTER(Job), *[ctypes.c_void_p] * 4]
        self.check(self.library.potrf_prepare(card.block_shared_bytes))

    def check(self, code: int) -> None:
        if code:
            raise RuntimeError(f"potrf: CUDA error: {self.library.potrf_error_text(code).decode()}")

    def launch(self, job: Job, source: int, target: int, info: int = 0, queue: int = 0) -> None:
        """Enqueues `job` on the matrices at address `source`, with their factors at `target`."""
        if code := self.library.potrf_launch(job, source, target, info, queue):
            self.check(code)


def describe_gpu(index: int) -> Card:
    found = torch.cuda.get_device_properties(index)
    return Card(
        found.name,
        (found.major, found.minor),
        found.multi_processor_count,
        found.L2_cache_size,
        found.shared_memory_per_multiprocessor,
    )


@functools.cache
def gpu_kernels(source: str, index: int) -> Kernels:
    """The kernels for one GPU, built on first use."""
    card = describe_gpu(index)
    path = compile_library(nvcc_command(card.capability), source, ".cu")
    with torch.cuda.device(index):
        return Kernels(path, torch.device("cuda", index), card)
