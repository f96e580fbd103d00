"""What measuring returns: plain data, which other modules print, plot and save."""

import dataclasses
import math
import statistics
from typing import Literal

from potrf.harness.cases.case import Case
from potrf.harness.results.stats import Estimate, geometric_mean, mean_of

FLAGGED_DISTANCE = 2e-3
PIVOT_SECONDS = 31e-9  # the shortest known chain from one pivot to the next, on an H100
NOT_LEGAL = "torch does not pass on this input"

Status = Literal["pass", "fail", "skip"]


@dataclasses.dataclass(frozen=True)
class Machine:
    card: str  # "CPU" where there is no GPU
    has_gpu: bool
    host_build: bool  # the kernels run in our emulator, or in Triton's interpreter
    versions: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Rates:
    """The most that this card was seen to do in a second."""

    bytes: float
    flops: float


@dataclasses.dataclass(frozen=True)
class Accuracy:
    residual: float | None = None  # the check's scaled residual
    distance: float | None = None  # from torch's factor, where torch has one

    def worst(self, other: "Accuracy") -> "Accuracy":
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)
        return Accuracy(*(max((x for x in pair if x is not None), default=None) for pair in pairs))


@dataclasses.dataclass
class Outcome:
    case: Case
    status: Status = "pass"
    message: str = ""
    accuracy: Accuracy = dataclasses.field(default_factory=Accuracy)
    samples: list[float] = dataclasses.field(default_factory=list)  # seconds for one call
    torch_samples: list[float] = dataclasses.field(default_factory=list)
    # torch called once for each matrix, where that might be faster
    torch_looped_samples: list[float] = dataclasses.field(default_factory=list)
    # the entry, with every call enqueued before the GPU starts on the first
    queued_samples: list[float] = dataclasses.field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return self.status == "pass" and bool(self.samples)

    @property
    def torch_at_best(self) -> Estimate:
        ways = filter(None, (self.torch_samples, self.torch_looped_samples))
        return min(map(mean_of, ways), key=lambda time: time.value)

    @property
    def host_share(self) -> float:
        """The part of the time for which the GPU waited for the host."""
        if not self.queued_samples:
            return 0.0
        return max(
            0.0, 1 - statistics.median(self.queued_samples) / statistics.median(self.samples)
        )

    def is_farther_than(self, limit: float) -> bool:
        return self.case.is_ranked_kind and (self.accuracy.distance or 0) > limit


@dataclasses.dataclass
class Run:
    entry: str
    entry_sha256: str
    created: str
    stopping_rule: str
    machine: Machine
    rates: Rates | None = None
    tests: list[Outcome] = dataclasses.field(default_factory=list)
    benchmarks: list[Outcome] = dataclasses.field(default_factory=list)
    loop: str = "ranked"  # or "warm", which has no check between samples

    @property
    def timed(self) -> list[Outcome]:
        return [outcome for outcome in self.benchmarks if outcome.is_timed]

    def score(self) -> Estimate:
        return geometric_mean([mean_of(outcome.samples) for outcome in self.timed])

    def torch_score(self) -> Estimate:
        return geometric_mean([mean_of(outcome.torch_samples) for outcome in self.timed])

    def torch_score_at_best(self) -> Estimate:
        return geometric_mean([outcome.torch_at_best for outcome in self.timed])

    @property
    def has_torch(self) -> bool:
        return all(outcome.torch_samples for outcome in self.timed)

    def gains(self, rates: Rates) -> list[tuple[float, Outcome]]:
        """The seconds that each shape would take off the score at its floor, the most first."""
        score, found = self.score().value, []
        for outcome in self.timed:
            ratio = min(1, floor_of(outcome.case, rates)[0] / mean_of(outcome.samples).value)
            found.append((score * (1 - ratio ** (1 / len(self.timed))), outcome))
        return sorted(found, key=lambda pair: -pair[0])

    def too_fast(self) -> list[Outcome]:
        """Those timed at under half of what moving their bytes takes."""
        rate = self.rates.bytes if self.rates else math.inf
        return [o for o in self.timed if mean_of(o.samples).value < least_bytes(o.case) / rate / 2]


def least_bytes(case: Case) -> float:
    """The lower triangles read, and the whole output written."""
    return case.nbytes + 2 * case.batch * case.n * (case.n + 1)


def floor_of(case: Case, rates: Rates) -> tuple[float, str]:
    """Seconds that no entry is expected to beat, and the limit that sets them."""
    return max(
        (least_bytes(case) / rates.bytes, "memory"),
        (case.flops / rates.flops, "math"),
        (case.n * PIVOT_SECONDS, "pivots"),
    )
