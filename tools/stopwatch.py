"""What the tools that measure on a GPU share."""

import statistics
from collections.abc import Callable

import click
import torch

from potrf.cuda import CUDA_SOURCE
from potrf.harness.worker.timing import timed_on_gpu
from potrf.runtime.binding import Kernels, gpu_kernels
from potrf.runtime.build import NO_GPU, BuildError


def present_kernels() -> Kernels:
    if not torch.cuda.is_available():
        raise click.ClickException(NO_GPU)
    try:
        return gpu_kernels(CUDA_SOURCE, torch.cuda.current_device())
    except BuildError as error:
        raise click.ClickException(str(error)) from None


def microseconds(call: Callable[[torch.Tensor], object], data: torch.Tensor) -> float:
    """The median time of a call, sampled as the leaderboard does but on up to 16 equal inputs."""
    count = max(1, min(16, (256 << 20) // data.nbytes))
    inputs = [data, *(data.clone() for _ in range(count - 1))]

    def sample() -> float:
        return timed_on_gpu(lambda: [call(each) for each in inputs])[0]

    sample()
    samples = [sample()]
    while len(samples) < 9 and sum(samples) < 0.02:
        samples.append(sample())
    return statistics.median(samples) / count * 1e6
