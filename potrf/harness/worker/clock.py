"""Timing some calls from a flushed L2, as the leaderboard does."""

from collections.abc import Callable
from time import perf_counter

import torch

FLUSH_BYTES = 256 << 20

# Taken before any entry runs: it could patch one for a single use, and so leave no trace.
record, elapsed_time = torch.cuda.Event.record, torch.cuda.Event.elapsed_time
synchronize = torch.cuda.synchronize


def flush_l2() -> None:
    """Not waited for: the host gets this much of a start on the GPU, and no more."""
    torch.empty(FLUSH_BYTES // 8, dtype=torch.int64, device="cuda").fill_(42)


def timed_on_gpu(work: Callable[[], object], flushes: int = 1) -> float:
    synchronize()
    for _ in range(flushes):
        flush_l2()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    record(start)
    work()
    record(end)
    synchronize()
    return float(elapsed_time(start, end)) * 1e-3


def timed_on_cpu(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began
