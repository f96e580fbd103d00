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
from potrf.runtime.kernel import words_of

MAX_SHORT_BURST = 16  # calls
MAX_BURST_GAP = 200e-6  # seconds from one to the next

Replay = Callable[[], None]
# The first launch's operands, its start and its replay; then each other's operands and replay.
Turn = tuple[memoryview, Callable[[int], None], Replay, list[tuple[memoryview, Replay]]]


class Runner(Protocol):
    nbytes: int  # of the workspace that it keeps

    def run(self, source: int, target: int) -> None:
        """Enqueues the factoring of the matrices at address `source` into `target`."""


class LaunchRunner:
    """A plan of launches alone, in versions that calls take turns with.

    Replaying a graph costs the host half as much as a launch, but more while the driver's code for
    it is cold. So the first launch is a graph only in a burst of calls that is long enough to repay
    that. Any other is replayed while the first one runs.
    """

    def __init__(self, versions: Sequence[Sequence[Launch]], *workspace: torch.Tensor) -> None:
        self.workspace, self.nbytes = workspace, sum(each.nbytes for each in workspace)
        self.graphs: list[Graph] = []
        self.turns = [self.turn(*launches) for launches in versions]
        self.burst, self.last_call = 0, 0.0

    def turn(self, first: Launch, *rest: Launch) -> Turn:
        later = [(words_of(each.params.operands), self.as_graph(each)) for each in rest]
        return words_of(first.params.operands), first.start, self.as_graph(first), later

    def as_graph(self, launch: Launch) -> Replay:
        if not isinstance(launch.device, Gpu):
            return functools.partial(launch.start, DEFAULT_QUEUE)
        with launch.device.current():
            self.graphs.append(graph := Graph(launch.device))
            return graph.instantiate(graph.add_launch(launch))

    def run(self, source: int, target: int) -> None:
        operands, start, replay, rest = self.turns[0]
        operands[0], operands[1] = source, target
        if self.burst > MAX_SHORT_BURST and monotonic() - self.last_call < MAX_BURST_GAP:
            replay()
        else:
            start(DEFAULT_QUEUE)
        for operands, replay in rest:
            operands[0], operands[1] = source, target
            replay()
        self.turns.reverse()
        now = monotonic()  # only now, since the GPU may be waiting
        self.burst = self.burst + 1 if now - self.last_call < MAX_BURST_GAP else 1
        self.last_call = now


def tile_runner(plan: TiledPlan, launches: Sequence[Launch]) -> LaunchRunner:
    """Calls take turns with two sets of control words, and each zeroes the set that the next one
    uses."""
    layout, buffer = plan.layout, plan.new_buffer()
    controls = buffer.new_zeros((2, layout.history))
    first, second = (each.data_ptr() for each in controls)
    workspace = layout.at(buffer.data_ptr())

    def version(own: int, other: int) -> list[Launch]:
        placed = workspace.replace(control=layout.control_at(own))
        steps = [each.replace(workspace=placed) for each in launches]
        steps[0].params.next_control = Words(other, layout.control_words)
        return steps

    return LaunchRunner([version(first, second), version(second, first)], buffer, controls)


class GraphRunner:
    """Launches and GEMMs as one CUDA graph. Its kernels find each call's operands in device memory,
    where the plan's reset kernel writes them before the replay."""

    def __init__(self, gpu: Gpu, plan: TiledPlan, steps: list[Step]) -> None:
        self.buffer = plan.new_buffer()
        self.nbytes = self.buffer.nbytes
        self.addresses = self.buffer.new_empty(2, dtype=torch.int64)
        start, replayed = self.buffer.data_ptr(), self.addresses.data_ptr()
        control = Words(start, plan.layout.control_words)
        self.reset = plan.reset.replace(replayed=replayed, control=control, info=Words())
        self.operands = words_of(self.reset.params.operands)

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
        self.operands[0], self.operands[1] = source, target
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
        return LaunchRunner([[plan.launch]])
    steps = plan.steps()
    launches = [step for step in steps if isinstance(step, Launch)]
    if len(launches) == len(steps):
        return tile_runner(plan, launches)
    if isinstance(plan.device, Gpu) and may_capture():
        return GraphRunner(plan.device, plan, steps)
    return StepRunner(plan)
