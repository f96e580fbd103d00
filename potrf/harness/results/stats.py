"""When to stop sampling, and what the samples say."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Literal

# Two processes that run one entry differ by more than their samples' scatter: their memory lies
# differently. This much is added, in quadrature, to the uncertainty of each shape's ratio.
PROCESS_NOISE = 0.007
SIGMAS = 3.0
MIN_CHANGE = 0.01

Verdict = Literal["faster", "slower", "within noise"]


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # one standard error

    @property
    def relative(self) -> float:
        return self.error / self.value


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    name: str
    max_samples: int
    max_sampled: float  # seconds, the samples' sum
    max_elapsed: float  # seconds on the clock

    def is_met(self, samples: Sequence[float], elapsed: float) -> bool:
        if len(samples) >= self.max_samples:
            return True
        if len(samples) < 3 or elapsed < 0.1:
            return False
        precise = mean_of(samples).relative < 0.001
        return precise or sum(samples) >= self.max_sampled or elapsed >= self.max_elapsed


QUICK = StoppingRule("quick", 200, 10, 3)
BRIEF = StoppingRule("brief", 200, 10, 0.5)  # for torch beside an entry, and for a throwaway run
BENCHMARK = StoppingRule("benchmark", 200, 10, 120)
OFFICIAL = StoppingRule("official", 1000, 30, 120)


def collect(
    sample: Callable[[], float], rule: StoppingRule, clock: Callable[[], float] = time.monotonic
) -> list[float]:
    start, samples = clock(), [sample()]
    while not rule.is_met(samples, clock() - start):
        samples.append(sample())
    return samples


def mean_of(samples: Sequence[float]) -> Estimate:
    mean, count = statistics.fmean(samples), len(samples)
    scatter = math.fsum((sample - mean) ** 2 for sample in samples) / max(1, count - 1)
    return Estimate(mean, math.sqrt(scatter / count))


def ratio_of(top: Estimate, bottom: Estimate, noise: float = 0.0) -> Estimate:
    value = top.value / bottom.value
    return Estimate(value, value * math.hypot(top.relative, bottom.relative, noise))


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    value = statistics.geometric_mean(each.value for each in estimates)
    return Estimate(value, value * math.hypot(*(e.relative for e in estimates)) / len(estimates))


def verdict(ratio: Estimate) -> Verdict:
    """What a ratio of new time to old time shows."""
    change = math.log(ratio.value)
    if abs(change) <= max(SIGMAS * ratio.relative, MIN_CHANGE):
        return "within noise"
    return "faster" if change < 0 else "slower"
