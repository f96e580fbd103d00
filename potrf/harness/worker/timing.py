"""Taking samples as the leaderboard does, and measuring what the card can do."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault
from potrf.harness.results.records import Accuracy, Rates
from potrf.harness.results.stats import QUICK, StoppingRule, collect
from potrf.harness.worker.checks import COPIES, Probe, as_tensor, check_separate, dirty
from potrf.harness.worker.stage import Stage

FLUSH_BYTES = 256 << 20

T = TypeVar("T")


@functools.cache
def flush_buffer() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")


def timed_on_gpu(work: Callable[[], T]) -> tuple[float, T]:
    """Seconds that `work` takes from a flushed L2, and its result."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    flush_buffer().fill_(42)
    start.record()
    result = work()
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) * 1e-3, result


def timed(stage: Stage, work: Callable[[], T]) -> tuple[float, T]:
    if stage.has_gpu:
        return timed_on_gpu(work)
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


class Trial:
    """One case's inputs, each of which has had its untimed call."""

    def __init__(self, stage: Stage, case: Case) -> None:
        self.probes = []
        for index in range(case.inputs_per_sample):
            probe = Probe(stage, stage.make_input(case.sibling(index)))
            probe.verify(probe.call(), f"on input {index + 1} of the timed ones: ")
            probe.data = probe.pristine.clone()
            self.probes.append(probe)
        self.inputs = [probe.data for probe in self.probes]


def begin_trial(stage: Stage, case: Case) -> None:
    stage.admit(case, COPIES * case.inputs_per_sample, calls=3)
    stage.trial = Trial(stage, case)
    torch.cuda.empty_cache()  # a second entry may need the room
    sample_entry(stage)  # the allocator grows here, and not in a sample that counts


def sample_entry(stage: Stage) -> float:
    """Seconds for one call, over one call on every input. Every output is checked."""
    trial: Trial = stage.trial
    kernel, inputs = stage.kernel, trial.inputs
    with stage.watching(Stage.CALL):
        seconds, results = timed(stage, lambda: [kernel(data) for data in inputs])
    outputs = [as_tensor(result) for result in results]
    check_separate(outputs)
    for probe, output in zip(trial.probes, outputs, strict=True):
        probe.verify(output, "right on the first calls, but not on a timed one: ")
    for output in outputs:
        dirty(output)
    if seconds <= 0:
        raise Fault("the call took no time on the default stream")
    return seconds / len(inputs)


def time_entry(stage: Stage, rule: StoppingRule) -> list[float]:
    return collect(lambda: sample_entry(stage), rule)


def take_turn(stage: Stage, count: int) -> list[float]:
    """A process that has just been woken launches slowly, so the first sample is dropped."""
    return [sample_entry(stage) for _ in range(1 + count)][1:]


def time_torch(stage: Stage) -> list[float]:
    kernel, inputs = stage.reference.ref_kernel, stage.trial.inputs

    def sample() -> float:
        return timed(stage, lambda: [kernel(data) for data in inputs])[0] / len(inputs)

    sample()
    return collect(sample, QUICK)


def end_trial(stage: Stage) -> Accuracy:
    worst: Accuracy = functools.reduce(
        Accuracy.worst, (probe.accuracy for probe in stage.trial.probes)
    )
    stage.trial = None
    torch.cuda.empty_cache()
    return worst


def measure_rates(stage: Stage) -> Rates:
    """A large copy's bytes and a large FP16 product's operations, each the best of a few runs."""
    order = 8192
    a = torch.randn(2, order, order, dtype=torch.float16, device=stage.device)
    b = torch.empty_like(a)

    def best(work: Callable[[], object], repeats: int) -> float:
        return (
            min(timed(stage, lambda: [work() for _ in range(repeats)])[0] for _ in range(5))
            / repeats
        )

    copy = best(lambda: b.copy_(a), 8)
    product = best(lambda: torch.mm(a[0], a[1].mT, out=b[0]), 1)
    return Rates(2 * a.nbytes / copy, 2 * order**3 / product)
