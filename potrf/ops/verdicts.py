"""Asking the GPU whether matrices are symmetric and definite. Each question waits.

The kernels answer by marking bytes of the host's memory, which spares a launch and a copy.
"""

import collections
import contextlib
import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from potrf.ops.dispatch import current_queue, raise_as_torch_does, wait_for_queue
from potrf.ops.plan_cache import NotLoaded, plan_for
from potrf.ops.solve_plans import asymmetry_plan
from potrf.solve.asymmetry import LEVELS
from potrf.solve.info import InfoPlan

NO_MARKS = bytes(len(LEVELS))
Marks = ctypes.c_char * len(NO_MARKS)
SETS_IN_A_PAGE = 32
# An answer takes the GPU about as long as this many looks at it take the host.
MAX_LOOKS = range(128)

pages: list[Tensor] = []  # never freed, as a kernel that was not waited for may still write there
# They take turns, so that such a kernel is long done. A late mark could only send a call to torch.
unused: collections.deque[Any] = collections.deque()


def clear_marks() -> Any:
    while len(unused) < SETS_IN_A_PAGE // 2:
        shape, pins = (SETS_IN_A_PAGE, len(NO_MARKS)), torch.cuda.is_available()
        pages.append(page := torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pins))
        unused.extend([Marks.from_address(row.data_ptr()) for row in page])
    marks = unused.popleft()
    marks.raw = NO_MARKS
    return marks


def final_marks(device: int, marks: Any) -> bytes:
    """Up to the last that is set, once all that is on the current stream has ended."""
    wait_for_queue(device)
    found: bytes = marks.raw.rstrip(b"\0")
    unused.append(marks)
    return found


def with_verdict(device: int, enqueue: Callable[..., Any], *arguments: object) -> tuple[Any, bool]:
    """What `enqueue(*arguments, address)` returns, and whether it left no mark at that address."""
    marks = clear_marks()
    try:
        results = enqueue(*arguments, ctypes.addressof(marks))
    finally:  # the marks are given back whatever is raised
        found = final_marks(device, marks)
    return results, not found


def check_info(info: Tensor, caller: str = "potrf.linalg.cholesky") -> None:
    """As `raise_as_torch_does`, but quicker for a batch. The kernels must run on `info`'s card."""
    if (batch := info.numel()) > 1:
        device = info.get_device()
        with contextlib.suppress(NotLoaded):
            plan = plan_for(InfoPlan, device, batch)
            if with_verdict(device, plan.run, info, current_queue(device))[1]:
                return
    raise_as_torch_does(info, caller)


class Survey(NamedTuple):
    asymmetry: float  # rounded up to one of LEVELS
    is_sparse: bool


def survey_of(A: Tensor, device: int, queue: int) -> Survey | None:
    """None if the asymmetry is past the last finite level. One block's mark settles that."""
    plan, marks = plan_for(asymmetry_plan, device, A.dtype, A.shape, A.stride()), clear_marks()
    plan.run(A, queue, ctypes.addressof(marks))
    for _ in MAX_LOOKS:
        if marks[-1] != b"\0":
            unused.append(marks)
            return None
    found = final_marks(device, marks)
    if len(found) == len(LEVELS):
        return None
    return Survey(LEVELS[len(found) - 1] if len(found) > 1 else 0.0, found[:1] == b"\1")
