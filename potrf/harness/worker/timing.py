"""The leaderboard's loop of samples, and what is measured beside it."""

import functools
import math
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

from potrf.harness.cases.case import Case
from potrf.harness.cases.disguise import disguised
from potrf.harness.errors import Fault
from potrf.harness.results.records import Accuracy, Rates
from potrf.harness.results.stats import StoppingRule, collect
from potrf.harness.worker.checks import BY_ADDRESS, COPIES, Probe, check_separate, dirty
from potrf.harness.worker.clock import timed_on_cpu, timed_on_gpu
from potrf.harness.worker.stage import Kernel, Stage, as_tensor

# An entry remembers by content if new inputs take this much longer than old, round after round.
MAX_SLOWDOWN, SUSPECT_ROUNDS = 1.25, 6
HEAD_START_FLUSHES = 40  # keep the GPU busy for a few milliseconds
MAX_QUEUED_SECONDS = 1e-3  # a longer call hides the host's part


class Trial:
    """One case's inputs, each of which has had its untimed call on a clone."""

    def __init__(self, stage: Stage, case: Case) -> None:
        self.stage, self.probes = stage, []
        for index in range(case.inputs_per_sample):
            probe = Probe(stage, stage.make_input(case.sibling(index)))
            probe.call_and_verify(f"on input {index + 1} of the timed ones: ")
            probe.data = probe.pristine.clone()
            self.probes.append(probe)
        self.samples: list[float] = []

    def time_calls(self, kernel: Kernel, flushes: int = 1) -> float:
        """Seconds for one call, over one call on every input. The last outputs go at the end."""
        stage, inputs = self.stage, [probe.data for probe in self.probes]

        def work() -> None:
            stage.returned = [kernel(data) for data in inputs]

        return (timed_on_gpu(work, flushes) if stage.has_gpu else timed_on_cpu(work)) / len(inputs)

    def run_entry(self, flushes: int = 1) -> tuple[float, list[Tensor]]:
        kernel = self.stage.kernel
        with self.stage.watching(Stage.CALL):
            seconds = self.time_calls(kernel, flushes)
            outputs = [as_tensor(result) for result in self.stage.returned]
        if seconds <= 0:
            raise Fault("the call took no time on the default stream")
        check_separate(outputs)
        return seconds, outputs

    def sample(self, flushes: int = 1) -> float:
        """Every output gets the whole check, which leaves the host and the caches cold."""
        seconds, outputs = self.run_entry(flushes)
        for probe, output in zip(self.probes, outputs, strict=True):
            probe.verify(output, "right on the first calls, but not on a timed one: ")
            dirty(output)
        return seconds

    def sample_torch(self, kernel: Kernel) -> float:
        seconds = self.time_calls(kernel)
        for probe, output in zip(self.probes, self.stage.returned, strict=True):
            self.stage.reference.check_implementation(probe.pristine, output)
        return seconds


def begin_trial(stage: Stage, case: Case) -> None:
    stage.admit(case, COPIES * case.inputs_per_sample, calls=3)
    stage.trial = Trial(stage, case)


def time_entry(stage: Stage, rule: StoppingRule) -> list[float]:
    trial: Trial = stage.trial
    trial.samples = collect(trial.sample, rule)
    return trial.samples


def take_turn(stage: Stage, count: int) -> list[float]:
    """A process that has just been woken launches slowly, so the first sample is dropped."""
    trial: Trial = stage.trial
    samples = [trial.sample() for _ in range(1 + count)][1:]
    trial.samples += samples
    return samples


def time_queued(stage: Stage) -> list[float]:
    """Samples in which the host has a head start, so that the GPU never waits for it."""
    trial: Trial = stage.trial
    is_short = statistics.median(trial.samples) < MAX_QUEUED_SECONDS
    return [trial.sample(HEAD_START_FLUSHES) for _ in range(7 * is_short)]


def time_torch(stage: Stage, rule: StoppingRule) -> tuple[list[float], list[float]]:
    """One batched call, and a call for each matrix unless that is clearly slower."""
    trial: Trial = stage.trial
    batched, data = stage.reference.ref_kernel, trial.probes[0].data

    def looped(matrices: Tensor) -> Tensor:
        return torch.cat([batched(matrix) for matrix in matrices.split(1)])

    with stage.watching(Stage.CALL):
        stage.returned = []
    trial.time_calls(batched)
    samples = collect(lambda: trial.sample_torch(batched), rule)
    if len(data) > 1:
        one = min(timed_on_gpu(lambda: batched(data[:1])) for _ in range(3))
        if one * len(data) < 1.5 * statistics.median(samples):
            trial.time_calls(looped)
            return samples, collect(lambda: trial.sample_torch(looped), rule)
    return samples, []


def check_nothing_is_remembered(trial: Trial) -> None:
    """The loop repeats its inputs. So they are refilled with others that are exactly as hard."""
    originals = [probe.pristine for probe in trial.probes]
    # Allocated once: page faults in every round would make the new inputs look slower.
    disguises = [torch.empty_like(original) for original in originals]
    fresh, repeated = math.inf, []
    for seed in range(SUSPECT_ROUNDS):
        for probe, original, disguise in zip(trial.probes, originals, disguises, strict=True):
            probe.refill(disguised(original, seed, disguise))
        seconds, outputs = trial.run_entry()
        fresh = min(fresh, seconds)
        for probe, original, output in zip(trial.probes, originals, outputs, strict=True):
            try:
                probe.verify(output, "right on the timed inputs, but not on new ones: ")
            except Fault:
                if trial.stage.reference.check_implementation(original, output)[0]:
                    raise Fault(BY_ADDRESS) from None
                raise
        if fresh <= MAX_SLOWDOWN * statistics.median(trial.samples):
            return
        for probe, original in zip(trial.probes, originals, strict=True):
            probe.refill(original)
        repeated += [trial.sample() for _ in range(3)]
        if fresh <= MAX_SLOWDOWN * statistics.median(repeated):
            return
    raise Fault(
        f"it remembers results by content: new inputs take "
        f"{fresh / statistics.median(repeated):.1f} times as long as ones that it has seen"
    )


def end_trial(stage: Stage) -> Accuracy:
    trial: Trial = stage.trial
    worst = functools.reduce(Accuracy.worst, (probe.accuracy for probe in trial.probes))
    check_nothing_is_remembered(trial)
    del trial
    stage.release()
    return worst


def measure_rates(stage: Stage) -> Rates:
    """A large copy's bytes and a large FP16 product's operations, each the best of a few runs."""
    order = 8192
    a = torch.randn(2, order, order, dtype=torch.float16, device=stage.device)
    b = torch.empty_like(a)

    def best(work: Callable[[], object], repeats: int) -> float:
        return (
            min(timed_on_gpu(lambda: [work() for _ in range(repeats)]) for _ in range(5)) / repeats
        )

    copy = best(lambda: b.copy_(a), 8)
    product = best(lambda: torch.mm(a[0], a[1].mT, out=b[0]), 1)
    return Rates(2 * a.nbytes / copy, 2 * order**3 / product)
