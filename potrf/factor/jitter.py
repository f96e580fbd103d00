"""Factoring again, with a jitter on their diagonals, the matrices that failed.

See cuda/factor/jitter/. Nothing here asks the GPU which those are.
"""

import ctypes
import dataclasses
import threading
from collections.abc import Sequence

import torch

from potrf.factor.attempts import Attempt, Operands
from potrf.factor.float64 import Float64Plan, Float64Retries
from potrf.factor.per_block import PerBlockParams
from potrf.factor.plan import OneBlockPlan, Plan, TiledPlan
from potrf.factor.schedule import Words
from potrf.factor.small import SmallParams
from potrf.factor.tiled import CONSUMER_THREADS
from potrf.factor.workspace import Control
from potrf.runtime.device import Launch
from potrf.runtime.kernel import Kernel, Struct

MACRO = "POTRF_JITTERS true"


class SmallJitterParams(Struct):
    _fields_ = (("factoring", SmallParams), ("taken", ctypes.c_void_p), ("jitter", ctypes.c_double))


class PerBlockJitterParams(Struct):
    _fields_ = (
        ("factoring", PerBlockParams),
        ("taken", ctypes.c_void_p),
        ("jitter", ctypes.c_double),
    )


class MarkParams(Struct):
    _fields_ = (
        ("words", Words),
        ("control", Control),
        ("taken", ctypes.c_void_p),
        ("jitter", ctypes.c_float),
        ("batch", ctypes.c_int),
    )


MARK_KERNEL = Kernel(
    "factor/jitter/mark.cuh", "mark_kernel", MarkParams, (f"kThreads == {CONSUMER_THREADS}",)
)


def jitter_kernel(kernel: Kernel) -> Kernel:
    """The specialization of the small kernel or the per-block one."""
    params = SmallJitterParams if kernel.params is SmallParams else PerBlockJitterParams
    family, _, arguments = kernel.name.partition("_kernel")
    header, name = f"factor/jitter/{family}.cuh", f"{family}_jitter_kernel{arguments}"
    return kernel.defining(MACRO)._replace(header=header, name=name, params=params)


class OneBlockRetries:
    """A launch for each jitter."""

    def __init__(self, plan: OneBlockPlan) -> None:
        kernel = jitter_kernel(plan.launch.kernel)
        params = kernel.params(factoring=plan.launch.params)
        self.plan, self.lock = plan, threading.Lock()
        self.launch = dataclasses.replace(plan.launch, kernel=kernel, params=params)
        self.kernels = [*plan.kernels, kernel]

    def enqueue(
        self, source: int, target: int, info: int, taken: int, jitters: Sequence[float], queue: int
    ) -> None:
        """It follows the plan's own `enqueue`. `taken` has a zero for each matrix."""
        params = self.launch.params
        with self.lock:
            params.factoring.operands = Operands(source, target)
            params.factoring.info, params.taken = info, taken
            for jitter in jitters:
                params.jitter = jitter
                self.launch.start(queue)


class TiledRetries:
    """For each jitter, a launch that marks the failed matrices and one that factors them."""

    def __init__(self, plan: TiledPlan) -> None:
        self.plan, self.lock = plan, threading.Lock()
        params = MarkParams(batch=plan.batch)
        self.mark = Launch(plan.device, MARK_KERNEL, 1, CONSUMER_THREADS, 0, params)
        self.launch = plan.launch(Attempt.HIGHEST, Attempt.PLAIN)
        self.launch.params.attempts.base = Attempt.HIGH
        self.kernels = [*plan.kernels, MARK_KERNEL, self.launch.kernel]

    def enqueue(
        self, source: int, target: int, info: int, taken: int, jitters: Sequence[float], queue: int
    ) -> None:
        plan, buffer = self.plan.reserve()
        retries = self if plan is self.plan else TiledRetries(plan)
        for first, matrix, factor in self.plan.pieces(plan.batch, source, target, plan.n):
            results = info + 4 * first, taken + 4 * first
            retries.enqueue_in(buffer, matrix, factor, *results, jitters, queue)

    def enqueue_in(
        self,
        buffer: torch.Tensor,
        source: int,
        target: int,
        info: int,
        taken: int,
        jitters: Sequence[float],
        queue: int,
    ) -> None:
        layout = self.plan.layout
        workspace = layout.at(buffer.data_ptr(), info)
        marking, factoring = self.mark.params, self.launch.params
        with self.lock:
            marking.words = Words(buffer.data_ptr(), layout.control_words)
            marking.control, marking.taken = workspace.control, taken
            factoring.matrices.input, factoring.matrices.output = source, target
            factoring.workspace = workspace
            for jitter in jitters:
                marking.jitter = factoring.matrices.jitter = jitter
                self.mark.start(queue)
                self.launch.start(queue)


Retries = OneBlockRetries | TiledRetries | Float64Retries


def with_retries(plan: Plan | Float64Plan) -> Retries:
    """`plan` must be the library's, at `highest` or in float64."""
    if isinstance(plan, Float64Plan):
        return Float64Retries(plan)
    return TiledRetries(plan) if isinstance(plan, TiledPlan) else OneBlockRetries(plan)
