"""Timing our own kernels in this process, warm: for tuning and for the tools."""

import statistics
from collections.abc import Callable

import torch

from potrf.harness.errors import BadInput
from potrf.harness.worker.clock import timed_on_cpu, timed_on_gpu
from potrf.runtime.driver import Gpu, gpu_at, why_no_gpu
from potrf.runtime.errors import BuildError

Call = Callable[[torch.Tensor], object]


def present_gpu() -> Gpu:
    if not torch.cuda.is_available():
        raise BadInput(why_no_gpu())
    try:
        return gpu_at(torch.cuda.current_device())
    except BuildError as error:
        raise BadInput(str(error)) from None


def median_microseconds(sample: Callable[[], float], max_samples: int, seconds: float) -> float:
    """The first sample is thrown away. The rest stop early once they sum to `seconds`."""
    sample()
    samples = [sample()]
    while len(samples) < max_samples and sum(samples) < seconds:
        samples.append(sample())
    return statistics.median(samples) * 1e6


def microseconds(call: Call, data: torch.Tensor, max_samples: int = 9, flushes: int = 1) -> float:
    """The median time of a call from a flushed L2, over calls on up to 16 equal inputs."""
    count = max(1, min(16, (256 << 20) // data.nbytes))
    inputs = [data, *(data.clone() for _ in range(count - 1))]

    def sample() -> float:
        return timed_on_gpu(lambda: [call(each) for each in inputs], flushes)

    return median_microseconds(sample, max_samples, 0.02) / count


def alone_microseconds(work: Callable[[], object], seconds: float = 0.02) -> float:
    """The median time of one call from a flushed L2."""
    return median_microseconds(lambda: timed_on_gpu(work), 25, seconds)


def wall_microseconds(work: Callable[[], object], seconds: float = 0.3) -> float:
    """The median time by the wall clock, from an idle GPU until it is idle again."""

    def finish() -> None:
        work()
        torch.cuda.synchronize()

    return median_microseconds(lambda: timed_on_cpu(finish), 200, seconds)
