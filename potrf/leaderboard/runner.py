"""Running one plan again and again, with as little work on the host as can be."""

from collections.abc import Callable, Sequence

import torch

from potrf.factor.panels import GemmStep, PanelGemm
from potrf.factor.plan import OneBlockPlan, Plan, TiledPlan
from potrf.factor.schedule import Words
from potrf.runtime.device import DEFAULT_QUEUE, Launch
from potrf.runtime.kernel import words_of

# Where a step takes the call's two addresses, and what enqueues it on a queue.
BoundStep = tuple[memoryview | list[int], Callable[[int], None]]


class Runner:
    """A plan with a workspace of its own, in versions that calls take turns with.

    It serves one queue, and one thread at a time. After a call that is cut short it is of no use.
    """

    def __init__(
        self,
        versions: list[list[BoundStep]],
        workspace: Sequence[torch.Tensor] = (),
        gemm: PanelGemm | None = None,
    ) -> None:
        self.versions, self.workspace, self.gemm = versions, workspace, gemm
        self.nbytes = sum(each.nbytes for each in workspace)

    def run(self, source: int, target: int, queue: int = DEFAULT_QUEUE) -> None:
        """Enqueues the factoring of the matrices at address `source` into `target`.

        `queue` must be torch's current one, where the GEMMs go.
        """
        for operands, start in self.versions[0]:
            operands[0], operands[1] = source, target
            start(queue)
        self.versions.reverse()


def tile_runner(plan: TiledPlan) -> Runner:
    """Calls take turns with two sets of control words, and each zeroes the set that the next one
    uses."""
    layout, steps = plan.layout, plan.steps()
    with torch.inference_mode(False):  # or only calls in that mode could write there
        buffer = plan.new_buffer()
    controls = buffer.new_zeros((2, layout.estimates))
    first, second = (each.data_ptr() for each in controls)

    def bound(step: Launch | GemmStep, own: int, other: int) -> BoundStep:
        if isinstance(step, GemmStep):
            return [0, 0], lambda _: step(buffer)
        workspace = layout.at(buffer.data_ptr()).replace(control=layout.at(own).control)
        launch = step.replace(workspace=workspace)
        if step is not steps[0]:
            return words_of(launch.params.matrices), launch.start_early
        launch.params.next_control = Words(other, layout.control_words)
        return words_of(launch.params.matrices), launch.start

    turns = (first, second), (second, first)
    versions = [[bound(step, *turn) for step in steps] for turn in turns]
    return Runner(versions, (buffer, controls), plan.gemm if steps is plan.panel_steps else None)


def make_runner(plan: Plan) -> Runner:
    if isinstance(plan, OneBlockPlan):
        return Runner([[(words_of(plan.operands), plan.launch.start)]])
    return tile_runner(plan)
