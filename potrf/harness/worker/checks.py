"""Checking an entry's outputs, and the faults that one call alone would not show."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault, Skipped
from potrf.harness.results.records import NOT_LEGAL, Accuracy
from potrf.harness.worker.stage import Stage

COPIES = 10  # of the input, that `examine` and the entry's workspace may hold at once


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


def as_tensor(output: Any) -> Tensor:
    """The output, if it is a plain tensor. A subclass could put off its work until it is read."""
    if type(output) is not Tensor:
        raise Fault(f"wrong type: the output is a {type(output).__name__}, not a plain tensor")
    if output.layout != torch.strided or output.is_nested:
        raise Fault("wrong type: the output is not a dense tensor")
    return output.detach()


def check_separate(outputs: Sequence[Tensor]) -> None:
    if any_overlap(outputs):
        raise Fault("it returned the same buffer twice: each call must return a new tensor")


def dirty(output: Tensor) -> None:
    """Fills an output that is about to be freed with NaN, which the next one must overwrite."""
    with torch.inference_mode():
        output.fill_(torch.nan)


class Probe:
    """An input for the entry, with the copy that its outputs are checked against."""

    def __init__(self, stage: Stage, pristine: Tensor) -> None:
        self.stage = stage
        self.pristine = pristine
        self.data = pristine.clone()
        self.approved: Tensor | None = None  # an output with these bits needs no second check
        self.accuracy = Accuracy()

    def call(self) -> Tensor:
        """One untimed call, whose output most likely starts as NaN."""
        dirty(torch.empty_like(self.data))
        return as_tensor(self.stage.call(self.data))

    def verify(self, output: Tensor, when: str = "") -> None:
        if not torch.equal(self.data, self.pristine):
            raise Fault("it changed its input")
        if any_overlap([output, self.data]):
            raise Fault("it returned its input's buffer, not a new tensor")
        if self.approved is not None and same_values(output, self.approved):
            return
        passed, message = self.stage.reference.check_implementation(self.pristine, output)
        if not passed:
            raise Fault(f"{when}{message}")
        residual = re.search(r"residual\D*(\d[\d.]*(?:e[+-]?\d+)?)", message)
        truth = torch_factor(self.pristine)
        distance = None if truth is None else distance_between(output, truth)
        self.accuracy = self.accuracy.worst(
            Accuracy(float(residual[1]) if residual else None, distance)
        )
        self.approved = output.clone()


def same_values(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device and torch.equal(a, b)


def examine(stage: Stage, case: Case) -> Accuracy:
    """Three calls: on the case's input, on another, and on the first tensor refilled in place."""
    stage.admit(case, COPIES, calls=3)
    probe = Probe(stage, stage.make_input(case))
    first = probe.call()
    probe.verify(first)
    accuracy, first_data, first_values = probe.accuracy, probe.data, probe.approved
    assert first_values is not None

    other = stage.make_input(case.sibling(1))
    if torch.equal(other, first_data):
        other.mul_(4)
    del probe
    probe = Probe(stage, other)
    second = probe.call()
    check_separate([first, second])
    probe.verify(second, "right on the first call, but not on the second: ")

    probe.data = first_data
    first_data.data.copy_(other)  # `.data` leaves the version counter alone: no hint of the change
    third = probe.call()
    if same_values(third, first_values) and not same_values(third, second):
        raise Fault(
            "it remembers results by address: an input refilled in place got its old factor"
        )
    check_separate([first, second, third])
    probe.verify(third, "right on the first calls, but not on an input refilled in place: ")
    if not torch.equal(first, first_values):
        raise Fault("a later call changed the first call's output")
    return accuracy.worst(probe.accuracy)


def try_input(stage: Stage, case: Case) -> Accuracy:
    stage.admit(case, COPIES, calls=1)
    data = stage.make_input(case)
    truth = torch_factor(data)
    if truth is None or not stage.reference.check_implementation(data, truth)[0]:
        raise Skipped(NOT_LEGAL)
    del truth
    probe = Probe(stage, data)
    probe.verify(probe.call())
    return probe.accuracy
