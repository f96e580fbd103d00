"""Timing our own kernels in this process, warm: for tuning and for the tools."""

import statistics
from collections.abc import Callable

import torch

from potrf.harness.errors import BadInput
from potrf.harness.worker.clock import timed_on_gpu
from potrf.runtime.driver import Gpu, gpu_at
from potrf.runtime.errors import NO_GPU, BuildError

Call = Callable[[torch.Tensor], object]


def present_gpu() -> Gpu:
    if not torch.cuda.is_available():
        raise BadInput(NO_GPU)
    try:
        return gpu_at(torch.cuda.current_device())
    except BuildError as error:
        raise BadInput(str(error)) from None


def microseconds(call: Call, data: torch.Tensor, max_samples: int = 9) -> float:
    """The median time of a call from a flushed L2, over calls on up to 16 equal inputs."""
    count = max(1, min(16, (256 << 20) // data.nbytes))
    inputs = [data, *(data.clone() for _ in range(count - 1))]

    def sample() -> float:
        return timed_on_gpu(lambda: [call(each) for each in inputs])

    sample()
    samples = [sample()]
    while len(samples) < max_samples and sum(samples) < 0.02:
        samples.append(sample())
    return statistics.median(samples) / count * 1e6
