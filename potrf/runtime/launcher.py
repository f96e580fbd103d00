"""Launches that are cheap to plan: their parameters are bytes, and their kernel is bound once."""

import ctypes
import dataclasses
import functools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from potrf.runtime.device import Device, Launch
from potrf.runtime.kernel import Kernel, Struct, words_of

Block = tuple[Kernel, int, int]  # a kernel, and its block's threads and shared bytes


def flat_fields(kind: type[Struct], start: int = 0) -> Iterator[tuple[int, Any]]:
    """The offset and the type of each field, with a nested struct's fields in its place."""
    for name, inner, *_ in kind._fields_:
        offset = start + getattr(kind, name).offset
        yield from flat_fields(inner, offset) if issubclass(inner, Struct) else [(offset, inner)]


def packer_of(kind: type[Struct]) -> struct.Struct:
    """It takes the flat fields but for the pointers, which it zeroes. An array is bytes."""
    form = ""
    for offset, field in flat_fields(kind):
        if field is not ctypes.c_void_p:
            code = f"{ctypes.sizeof(field)}s" if issubclass(field, ctypes.Array) else field._type_
            form += f"{offset - struct.calcsize(form)}x{code}"
    return struct.Struct(f"{form}{ctypes.sizeof(kind) - struct.calcsize(form)}x")


class Launcher:
    """One kernel on one device, for every shape and every thread."""

    def __init__(self, device: Device, block: Block) -> None:
        self.kernel, threads, shared_bytes = block
        params = self.kernel.params()
        self.launch = Launch(device, self.kernel, 0, threads, shared_bytes, params)
        self.pack = packer_of(self.kernel.params).pack
        self.bytes, self.words = memoryview(params).cast("B"), words_of(params)
        fields = flat_fields(self.kernel.params)
        self.pointers = [offset // 8 for offset, field in fields if field is ctypes.c_void_p]
        self.lock = threading.Lock()

    def own_launch(self, blocks: int, packed: bytes) -> Launch:
        """For a plan that sets some of the parameters itself."""
        params = self.kernel.params.from_buffer_copy(packed)
        return dataclasses.replace(self.launch, blocks=blocks, params=params)

    def start(
        self, blocks: int, packed: bytes, addresses: Sequence[int], queue: int, early: bool = False
    ) -> None:
        """`packed` is from `pack`, and `addresses` go to the pointers, in their order.

        An `early` launch may overlap the one before it; see cuda/arch/sync.cuh.
        """
        words = self.words
        with self.lock:
            self.bytes[:] = packed
            for index, word in enumerate(self.pointers):
                words[word] = addresses[index]
            (self.launch.start_early if early else self.launch.start)(queue, blocks)


@functools.cache
def launcher_for(device: Device, describe: Callable[..., Block], *settings: object) -> Launcher:
    """`settings` choose among a few kernels, and so are never sizes."""
    return Launcher(device, describe(*settings))
