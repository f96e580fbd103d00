"""What an operation asks of a GPU: its sizes, its memory, and launches."""

import dataclasses
import functools
from collections.abc import Container, Hashable
from typing import Protocol

import torch

from potrf.runtime.kernel import Kernel, Struct

# A queue is the driver's handle of an ordered line of GPU work.
DEFAULT_QUEUE = 0


@dataclasses.dataclass(frozen=True)
class Card:
    """What a config may depend on."""

    capability: tuple[int, int]
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # of one multiprocessor

    @property
    def architecture(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block may ask for."""
        return self.shared_bytes - 1024

    def blocks_that_fit(self, shared_bytes: int) -> int:
        """How many blocks with this much shared memory one multiprocessor has room for."""
        return self.shared_bytes // (shared_bytes + self.shared_bytes - self.block_shared_bytes)


class Start(Protocol):
    def __call__(self, queue: int, blocks: int = 0, /) -> None:
        """Enqueues a launch, with its parameters as they now are, and any new number of blocks."""


class Device(Hashable, Protocol):
    card: Card
    memory: torch.device

    @property
    def loaded(self) -> Container[Kernel]: ...

    def load(self, kernel: Kernel) -> object:
        """Compiles it first, unless it is built."""

    def bind(self, launch: "Launch", early: bool = False) -> Start: ...


@dataclasses.dataclass
class Launch:
    """A kernel and its grid. One thread at a time may set `params` and call `start`."""

    device: Device
    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    params: Struct

    def replace(self, **changes: object) -> "Launch":
        """The same launch, with a copy of its parameters in which these differ."""
        return dataclasses.replace(self, params=self.params.replace(**changes))

    @functools.cached_property
    def start(self) -> Start:
        """Enqueues the kernel on a queue. The kernel is built when this is first asked for."""
        return self.device.bind(self)

    @functools.cached_property
    def start_early(self) -> Start:
        """The same, but it may overlap the kernel before it; see cuda/arch/sync.cuh."""
        return self.device.bind(self, early=True)
