"""What the tasks of a launch share to order their work; see cuda/schedule/."""

import ctypes

from potrf.factor.sizes import ceil_div
from potrf.runtime.device import Device, Launch
from potrf.runtime.kernel import Kernel, Struct

RESET_THREADS = 256
RESET_WORDS = 8 * RESET_THREADS  # that a block fills


class Tickets(Struct):
    _fields_ = (("items", ctypes.c_uint32), ("group", ctypes.c_uint32))


class Words(Struct):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_int64))


class ResetParams(Struct):
    _fields_ = (("sentinels", Words), ("zeros", Words), ("info", Words))


RESET_KERNEL = Kernel("factor/reset.cuh", "reset_kernel", ResetParams)


def reset_launch(device: Device, sentinels: int = 0, zeros: int = 0) -> Launch:
    """It writes so many sentinels, or so many zeros, once it is told where they start."""
    params = ResetParams(Words(None, sentinels), Words(None, zeros))
    blocks = ceil_div(sentinels + zeros, RESET_WORDS)
    return Launch(device, RESET_KERNEL, blocks, RESET_THREADS, 0, params)
