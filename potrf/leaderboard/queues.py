"""Where the caller's work goes, so that the submission's can follow it.

The submission makes no queue, and switches to none. On the leaderboard the current queue is the
default one, and so all work is there, as its rules demand. torch tells native extensions which
queue is current through DLPack's exchange API, a public table of C functions.
"""

import ctypes
import functools
from collections.abc import Callable

import torch

DLPACK_MAJOR_VERSION = 1
DLPACK_CUDA = 2  # a DLDeviceType


class ExchangeApi(ctypes.Structure):
    """DLPack's DLPackExchangeAPI."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("earlier_version", ctypes.c_void_p),
        ("tensor_functions", ctypes.c_void_p * 4),
        ("get_current_queue", ctypes.PYFUNCTYPE(ctypes.c_int)),
    )


def find_queue_getter() -> Callable[..., int]:
    """It takes a device's type and index, and where to put the queue."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ExchangeApi), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    while table.contents.version[0] != DLPACK_MAJOR_VERSION:
        table = ctypes.cast(table.contents.earlier_version, ctypes.POINTER(ExchangeApi))
    getter: Callable[..., int] = table.contents.get_current_queue
    return getter


get_current_queue = find_queue_getter()


def queue_question(device: int) -> tuple[Callable[[], int], memoryview]:
    """A function, and the one word in which it leaves that card's current queue."""
    answer = ctypes.c_uint64()
    arguments = ctypes.c_int(DLPACK_CUDA), ctypes.c_int(device), ctypes.byref(answer)
    return functools.partial(get_current_queue, *arguments), memoryview(answer).cast("B").cast("Q")


def callers_queue(device: int) -> int:
    ask, answer = queue_question(device)
    ask()
    return answer[0]


def check_not_capturing(device: int) -> None:
    """torch's generator gives its offset only outside a capture, and asking does no harm."""
    try:
        with torch.cuda.device(device):
            torch.cuda.default_generators[device].get_offset()
    except RuntimeError as error:
        raise RuntimeError(
            "custom_kernel cannot be captured in a CUDA graph, as it keeps a workspace: "
            "capture potrf.cholesky_ex instead"
        ) from error
