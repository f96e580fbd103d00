"""Running one plan again and again, with as little work on the host as can be.

A runner keeps a workspace for its plan, so its calls must not overlap.
"""

import functools
from typing import Protocol

import torch

from potrf.factor.plan import OneBlockPlan, Plan, Step, TiledPlan
from potrf.factor.tiled import Words
from potrf.runtime.device import DEFAULT_QUEUE, Launch
from potrf.runtime.driver import Gpu
from potrf.runtime.graph import Graph, may_capture


class Runner(Protocol):
    nbytes: int  # of the workspace that it keeps

    def run(self, source: int, target: int) -> None:
        """Enqueues the factoring of the matrices at address `source` into `target`."""


class OneBlockRunner:
    nbytes = 0

    def __init__(self, plan: OneBlockPlan) -> None:
        self.plan = plan
        self.operands, self.start = plan.operands, plan.launch.start

    def run(self, source: int, target: int) -> None:
        operands = self.operands
        operands.input, operands.output = source, target
        self.start(DEFAULT_QUEUE)


class SingleLaunchRunner:
    """Calls take turns with two sets of control words, and each launch zeroes the set that the next
    one uses."""

    def __init__(self, plan: TiledPlan, launch: Launch) -> None:
        layout, self.buffer = plan.layout, plan.new_buffer()
        self.nbytes = self.buffer.nbytes
        self.controls = self.buffer.new_zeros((2, layout.history))
        first, second = (each.data_ptr() for each in self.controls)
        workspace = layout.at(self.buffer.data_ptr())
        self.launches = [
            launch.replace(
                workspace=workspace.replace(control=layout.control_at(own)),
                next_control=Words(other, layout.control_words),
            )
            for own, other in ((first, second), (second, first))
        ]
        self.turns = [(each.params.operands, each.start) for each in self.launches]

    def run(self, source: int, target: int) -> None:
        operands, start = self.turns[0]
        operands.input, operands.output = source, target
        start(DEFAULT_QUEUE)
        self.turns.reverse()


class GraphRunner:
    """Several steps as one CUDA graph. Its kernels find each call's operands in device memory,
    where the plan's reset kernel writes them before the replay."""

    def __init__(self, gpu: Gpu, plan: TiledPlan, steps: list[Step]) -> None:
        self.buffer = plan.new_buffer()
        self.nbytes = self.buffer.nbytes
        self.addresses = self.buffer.new_empty(2, dtype=torch.int64)
        start, replayed = self.buffer.data_ptr(), self.addresses.data_ptr()
        control = Words(start, plan.layout.control_words)
        self.reset = plan.reset.replace(replayed=replayed, control=control, info=Words())
        self.operands = self.reset.params.operands

        with torch.cuda.device(gpu.memory), gpu.current():
            self.graph = Graph(gpu)
            for step in steps:
                if isinstance(step, Launch):
                    workspace = plan.layout.at(start)
                    self.graph.add_launch(step.replace(replayed=replayed, workspace=workspace))
                else:
                    self.graph.add_torch_work(functools.partial(step, self.buffer))
            self.replay = self.graph.instantiate()

    def run(self, source: int, target: int) -> None:
        self.operands.input, self.operands.output = source, target
        self.reset.start(DEFAULT_QUEUE)
        self.replay()


class StepRunner:
    """Steps one by one, where GEMMs may not be captured. They are long, and hide their launches."""

    def __init__(self, plan: TiledPlan) -> None:
        self.plan, self.buffer = plan, plan.new_buffer()
        self.nbytes = self.buffer.nbytes

    def run(self, source: int, target: int) -> None:
        self.plan.enqueue(source, target, buffer=self.buffer)


def make_runner(plan: Plan) -> Runner:
    if isinstance(plan, OneBlockPlan):
        return OneBlockRunner(plan)
    steps = plan.steps()
    launches = [step for step in steps if isinstance(step, Launch)]
    if len(steps) == 1:
        return SingleLaunchRunner(plan, launches[0])
    if isinstance(plan.device, Gpu) and (len(launches) == len(steps) or may_capture()):
        return GraphRunner(plan.device, plan, steps)
    return StepRunner(plan)
