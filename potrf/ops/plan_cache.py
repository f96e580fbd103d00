"""The one cache of the library's plans, and what happens when a plan's kernels are not loaded.

A plan is for tensors of given forms on one card. It holds no GPU memory, and lists its `kernels`.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from potrf.ops.dispatch import untraced
from potrf.runtime.device import Device
from potrf.runtime.driver import gpu_at
from potrf.runtime.kernel import Kernel

MAX_PLANS = 256

Result = TypeVar("Result")


class NotLoaded(Exception):
    """A plan needs these kernels. The caller chooses whether to wait for them."""

    def __init__(self, plan: Any, gpu: Device, kernels: Sequence[Kernel]) -> None:
        self.plan, self.gpu, self.kernels = plan, gpu, kernels

    def load(self) -> None:
        """Those that are not built are compiled side by side."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.gpu.load, self.kernels))


@functools.lru_cache(maxsize=MAX_PLANS)
def plan_for(make: Callable[..., Any], device: int, *problem: object) -> Any:
    """The plan `make(gpu, *problem)`, if it can run at once. If not, this raises NotLoaded."""
    gpu = gpu_at(device)
    plan = make(gpu, *problem)
    if missing := [each for each in plan.kernels if each not in gpu.loaded]:
        raise NotLoaded(plan, gpu, missing)
    return plan


def shared_plan(make: Callable[..., Any], gpu: Device, *problem: object) -> Any:
    """The same, for a part of other plans. Their kernels are then asked for all together."""
    try:
        return plan_for(make, gpu.memory.index, *problem)
    except NotLoaded as missing:
        return missing.plan


@untraced
def once_loaded(call: Callable[..., Result], *arguments: object) -> Result:
    """Waits for whatever kernels the call lacks."""
    while True:
        try:
            return call(*arguments)
        except NotLoaded as missing:
            missing.load()
