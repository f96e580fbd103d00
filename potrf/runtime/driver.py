"""A real GPU, through the driver.

cuda-bindings would convert a launch's arguments each time. It also starts by asking the driver
for functions that it may lack, which compute-sanitizer reports as errors. So these use ctypes.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Mapping

import torch

from potrf.cuda import SOURCES
from potrf.runtime.device import Card, Launch, Start
from potrf.runtime.errors import NO_GPU, BuildError
from potrf.runtime.kernel import Kernel, words_of
from potrf.runtime.nvrtc import build_cubin, target_for

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # a CUfunction_attribute
DEFAULT_MAX_SHARED_BYTES = 48 << 10
# The CUlaunchAttribute of a programmatic dependent launch.
EARLY_START = (ctypes.c_uint64 * 9)(6, 1)
MIN_EARLY_START_DRIVER = 12030  # the first that can capture one
# By the driver's code. The BuildErrors are its ways to refuse an image: one that is invalid, is for
# another card, or is PTX that it cannot compile.
ERROR_KINDS: dict[int, type[RuntimeError]] = {
    2: torch.OutOfMemoryError,
    **dict.fromkeys((200, 209, 218, 221, 222, 223), BuildError),
}


class LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        *((f"{name}_{axis}", ctypes.c_uint) for name in ("grid", "block") for axis in "xyz"),
        ("shared_bytes", ctypes.c_uint),
        ("queue", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


QUEUE_WORD = LaunchConfig.queue.offset // 8


class OnePointer(ctypes.Structure):
    """A kernel's list of arguments."""

    _fields_ = (("address", ctypes.c_void_p),)


@functools.cache
def libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver_error(function: str, code: int) -> RuntimeError:
    text = ctypes.c_char_p()
    libcuda().cuGetErrorString(code, ctypes.byref(text))
    kind = ERROR_KINDS.get(code, RuntimeError)
    return kind(f"potrf: CUDA error {code} in {function}: {(text.value or b'unknown').decode()}")


def call_driver(function: str, *arguments: object) -> None:
    if code := getattr(libcuda(), function)(*arguments):
        raise driver_error(function, code)


def new_handle(function: str, *arguments: object) -> ctypes.c_void_p:
    """Calls one of the driver's functions whose first argument takes its result."""
    handle = ctypes.c_void_p()
    call_driver(function, ctypes.byref(handle), *arguments)
    return handle


def driver_cuda_version() -> int:
    """The newest CUDA that the driver runs, such as 12080 for 12.8. Zero if there is no driver."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        libcuda().cuDriverGetVersion(ctypes.byref(version))
    return version.value


def why_no_gpu() -> str:
    """For a torch that sees none."""
    major, rest = divmod(driver_cuda_version(), 1000)
    driver = f"NVIDIA's driver here runs CUDA {major}.{rest // 10}"
    if major and not torch.version.cuda:
        return f"{driver}, but torch {torch.__version__} has no CUDA: install a CUDA {major} build"
    if major and int(str(torch.version.cuda).partition(".")[0]) > major:
        return (
            f"{driver}, but torch {torch.__version__} needs CUDA {torch.version.cuda}: "
            f"install a CUDA {major} build of torch, or upgrade the driver"
        )
    return NO_GPU


def describe_gpu(index: int) -> Card:
    found = torch.cuda.get_device_properties(index)
    return Card(
        (found.major, found.minor),
        found.multi_processor_count,
        found.L2_cache_size,
        found.shared_memory_per_multiprocessor,
    )


class Gpu:
    """One card, in the context that torch uses, with the kernels that have been loaded there."""

    def __init__(self, index: int, sources: Mapping[str, str] = SOURCES) -> None:
        self.card = describe_gpu(index)
        self.memory = torch.device("cuda", index)
        self.target = target_for(self.card.capability)
        self.sources = sources
        self.loaded: dict[Kernel, ctypes.c_void_p] = {}
        self.roomy: set[int] = set()  # the functions that may ask for all of the shared memory
        self.loading = threading.RLock()
        ordinal = ctypes.c_int()
        call_driver("cuDeviceGet", ctypes.byref(ordinal), index)
        self.context = new_handle("cuDevicePrimaryCtxRetain", ordinal)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        call_driver("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            new_handle("cuCtxPopCurrent_v2")

    def load(self, kernel: Kernel) -> ctypes.c_void_p:
        if kernel not in self.loaded:
            cubin = build_cubin(kernel, self.target, self.sources)
            with self.loading, self.current():
                if kernel not in self.loaded:
                    module = new_handle("cuModuleLoadData", cubin.image)
                    self.loaded[kernel] = new_handle("cuModuleGetFunction", module, cubin.symbol)
        return self.loaded[kernel]

    def function(self, launch: Launch) -> ctypes.c_void_p:
        """The launch's kernel, loaded and allowed its shared memory."""
        function = self.loaded.get(launch.kernel) or self.load(launch.kernel)
        if launch.shared_bytes > DEFAULT_MAX_SHARED_BYTES and id(function) not in self.roomy:
            limit = MAX_DYNAMIC_SHARED_SIZE_BYTES, self.card.block_shared_bytes
            with self.current():
                call_driver("cuFuncSetAttribute", function, *limit)
            self.roomy.add(id(function))
        return function

    @functools.cached_property
    def may_start_early(self) -> bool:
        return self.card.capability >= (9, 0) and driver_cuda_version() >= MIN_EARLY_START_DRIVER

    def bind(self, launch: Launch, early: bool = False) -> Start:
        config = LaunchConfig(launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        if early and self.may_start_early:
            config.attributes, config.attribute_count = ctypes.addressof(EARLY_START), 1
        pointers = OnePointer(ctypes.addressof(launch.params))
        pointers.target = launch.params  # which keeps them alive
        arguments = ctypes.byref(config), self.function(launch), ctypes.byref(pointers), None
        enqueue = functools.partial(libcuda().cuLaunchKernelEx, *arguments)
        words = words_of(config)

        def start(queue: int, blocks: int = 0) -> None:
            words[QUEUE_WORD] = queue
            if blocks:
                config.grid_x = blocks
            # The driver refuses a kernel where another card is current or, in a new thread, none.
            if enqueue():
                with self.current():
                    call_driver("cuLaunchKernelEx", *arguments)

        return start


@functools.cache
def gpu_at(index: int) -> Gpu:
    return Gpu(index)
