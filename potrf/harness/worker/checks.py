"""Checking an entry's outputs, and the faults that one call alone would not show."""

import itertools
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault, Skipped
from potrf.harness.results.records import NOT_LEGAL, Accuracy
from potrf.harness.worker.stage import Stage

COPIES = 10  # of the input, that `examine` and the entry's workspace may hold at once
SIGHTINGS = 3  # further calls on one tensor, for an entry that remembers only what it sees often
BY_ADDRESS = "it remembers results by address: an input refilled in place got its old factor"


def distance_between(factor: Tensor, truth: Tensor) -> float:
    """The batch's worst relative Frobenius distance."""

    def norm(a: Tensor) -> Tensor:
        rows: Tensor = torch.linalg.vector_norm(a, dim=-1)
        return rows.double().square().sum(-1).sqrt()

    return float((norm(factor - truth) / norm(truth)).nan_to_num(1e30, 1e30).max())


def torch_factor(data: Tensor) -> Tensor | None:
    factor, info = torch.linalg.cholesky_ex(data)
    return None if info.any() or not factor.isfinite().all() else factor


def extent(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def any_overlap(tensors: Sequence[Tensor]) -> bool:
    return any(b[0] < a[1] for a, b in itertools.pairwise(sorted(map(extent, tensors))))


def check_separate(outputs: Sequence[Tensor]) -> None:
    if any_overlap(outputs):
        raise Fault("it returned the same buffer twice: each call must return a new tensor")


def dirty(output: Tensor) -> None:
    """Fills an output that is about to be freed with NaN, which the next one must overwrite."""
    with torch.inference_mode():
        output.fill_(torch.nan)


def torch_passes(stage: Stage, data: Tensor) -> bool:
    truth = torch_factor(data)
    return truth is not None and bool(stage.reference.check_implementation(data, truth)[0])


def worst_row(data: Tensor, output: Tensor) -> str:
    """Where the residual is worst, as a clause. Rows count from 1."""
    if (output.shape, output.dtype, output.device) != (data.shape, data.dtype, data.device):
        return ""
    rows, what = (~output.isfinite()).any(2).float(), "the first such entry is"
    if not rows.any():
        residual = (output @ output.mT).sub_(data).abs_().sum(2)
        rows, what = residual / data.abs().sum(2).amax(1, keepdim=True), "the residual is worst"
    matrix, row = divmod(int(rows.argmax()), data.shape[1])
    return f"; {what} in row {row + 1} of matrix {matrix}"


class Probe:
    """An input for the entry, with the copy that its outputs are checked against."""

    def __init__(self, stage: Stage, pristine: Tensor) -> None:
        self.stage = stage
        self.pristine = pristine
        self.data = pristine.clone()
        self.accuracy = Accuracy()

    def excuse(self, failure: str) -> None:
        if not torch_passes(self.stage, self.pristine):
            raise Skipped(f"{NOT_LEGAL} either, so the entry is not to blame: {failure}")

    def call(self) -> Tensor:
        """One untimed call, whose output most likely starts as NaN."""
        dirty(torch.empty_like(self.data))
        try:
            return self.stage.call(self.data)
        except Fault as fault:
            if type(fault.__cause__).__name__.endswith("LinAlgError"):
                self.excuse(str(fault))
            raise

    def verify(self, output: Tensor, when: str = "") -> None:
        """The leaderboard's whole check."""
        if not torch.equal(self.data, self.pristine):
            raise Fault("it changed its input")
        if any_overlap([output, self.data]):
            raise Fault("it returned its input's buffer, not a new tensor")
        passed, message = self.stage.reference.check_implementation(self.pristine, output)
        if not passed:
            self.excuse(message)
            raise Fault(f"{when}{message}{worst_row(self.pristine, output)}")
        if residual := re.search(r"residual\D*(\d[\d.]*(?:e[+-]?\d+)?)", message):
            self.accuracy = self.accuracy.worst(Accuracy(float(residual[1])))

    def call_and_verify(self, when: str = "") -> Tensor:
        """Also measures the distance from torch's factor."""
        output = self.call()
        self.verify(output, when)
        if (truth := torch_factor(self.pristine)) is not None:
            self.accuracy = self.accuracy.worst(Accuracy(None, distance_between(output, truth)))
        return output

    def refill(self, content: Tensor) -> None:
        """New numbers in the same tensor. `.data` leaves its version counter alone: no hint."""
        self.pristine = content
        self.data.data.copy_(content)


def same_values(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device and torch.equal(a, b)


def examine(stage: Stage, case: Case) -> Accuracy:
    """Calls on the case's input, on another, and on the first tensor refilled in place."""
    stage.admit(case, COPIES, calls=3)
    probe = Probe(stage, stage.make_input(case))
    first = probe.call_and_verify()
    first_values = first.clone()

    content = stage.make_input(case.sibling(1))
    other = Probe(stage, content.mul_(4) if torch.equal(content, probe.pristine) else content)
    second = other.call()
    check_separate([first, second])
    other.verify(second, "right on the first call, but not on the second: ")
    del other

    for _ in range(0 if stage.host_build else SIGHTINGS):
        probe.call()
    probe.refill(content)
    third = probe.call()
    if same_values(third, first_values):
        raise Fault(BY_ADDRESS)
    check_separate([first, second, third])
    probe.verify(third, "right on the first calls, but not on an input refilled in place: ")
    if not torch.equal(first, first_values):
        raise Fault("a later call changed the first call's output")
    return probe.accuracy


def try_input(stage: Stage, case: Case) -> Accuracy:
    stage.admit(case, COPIES, calls=1)
    probe = Probe(stage, stage.make_input(case))
    if not torch_passes(stage, probe.pristine):
        raise Skipped(NOT_LEGAL)
    probe.call_and_verify()
    return probe.accuracy
