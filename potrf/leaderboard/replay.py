"""Running one plan again and again, with as little work on the host as can be.

A runner keeps a workspace for its plan, so its calls must not overlap.
"""

import functools
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Protocol

import torch

from potrf.factor.plan import OneBlockPlan, Plan, Step, TiledPlan
from potrf.factor.tiled import Words
from potrf.runtime.device import DEFAULT_QUEUE, Launch
from potrf.runtime.driver import Gpu
from potrf.runtime.graph import Graph, may_capture

MAX_SHORT_BURST = 16  # calls
MAX_BURST_GAP = 200e-6  # seconds from one to the next


class Runner(Protocol):
    nbytes: int  # of the workspace that it keeps

    def run(self, source: int, target: int) -> None:
        """Enqueues the factoring of the matrices at address `source` into `target`."""


class LaunchRunner:
    """A plan of one launch, in versions that calls take turns with.

    Replaying a graph costs the host half as much as a launch, but more while the driver's code for
    it is cold. So graphs take over only in a burst of calls that is long enough to repay that.
    """

    def __init__(self, launches: Sequence[Launch], *workspace: torch.Tensor) -> None:
        self.workspace, self.nbytes = workspace, sum(each.nbytes for each in workspace)
        self.graphs: list[Graph] = []
        self.turns = [(each.params.operands, each.start, self.as_graph(each)) for each in launches]
        self.burst, self.last_call = 0, 0.0

    def as_graph(self, launch: Launch) -> Callable[[], None]:
        if not isinstance(launch.device, Gpu):
            return functools.partial(launch.start, DEFAULT_QUEUE)
        with launch.device.current():
            self.graphs.append(graph := Graph(launch.device))
            return graph.instantiate(graph.add_launch(launch))

    def run(self, source: int, target: int) -> None:
        operands, start, replay = self.turns[0]
        operands.input, operands.output = source, target
        now = monotonic()
        self.burst = self.burst + 1 if now - self.last_call < MAX_BURST_GAP else 1
        self.last_call = now
        if self.burst > MAX_SHORT_BURST:
            replay()
        else:
            start(DEFAULT_QUEUE)
        self.turns.reverse()


def tile_runner(plan: TiledPlan, launch: Launch) -> LaunchRunner:
    """Calls take turns with two sets of control words, and each launch zeroes the set that the next
    one uses."""
    layout, buffer = plan.layout, plan.new_buffer()
    controls = buffer.new_zeros((2, layout.history))
    first, second = (each.data_ptr() for each in controls)
    workspace = layout.at(buffer.data_ptr())
    launches = [
        launch.replace(
            workspace=workspace.replace(control=layout.control_at(own)),
            next_control=Words(other, layout.control_words),
        )
        for own, other in ((first, second), (second, first))
    ]
    return LaunchRunner(launches, buffer, controls)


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
        return LaunchRunner([plan.launch])
    steps = plan.steps()
    launches = [step for step in steps if isinstance(step, Launch)]
    if len(steps) == 1:
        return tile_runner(plan, launches[0])
    if isinstance(plan.device, Gpu) and (len(launches) == len(steps) or may_capture()):
        return GraphRunner(plan.device, plan, steps)
    return StepRunner(plan)
