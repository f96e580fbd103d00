"""A plan: the launches that make one result from operands of given shapes and strides."""

import dataclasses
import threading
from collections.abc import Sequence

import torch

from potrf.factor.tiled import reset_launch
from potrf.runtime.allocator import allocator
from potrf.runtime.device import Launch
from potrf.solve.operands import UNBOUNDED, Operand, TooLarge


@dataclasses.dataclass
class Step:
    """A launch whose parameters have a `batch` of these operands."""

    launch: Launch
    operands: Sequence[Operand]
    control_words: int = 0  # zeros that it needs, as its `control`

    def __post_init__(self) -> None:
        if self.launch.blocks > UNBOUNDED:
            raise TooLarge(f"too many matrices for one call: split {self.operands[2].shape}")
        first = self.launch.params.batch.first
        roles = (int(each.role) for each in self.operands)
        self.views = list(zip((first.a, first.b, first.c), roles, strict=True))

    def point_at(self, addresses: Sequence[int]) -> None:
        for view, role in self.views:
            view.data = addresses[role]


class SolvePlan:
    """It holds no GPU memory. Each call takes its own from torch, so calls share nothing."""

    def __init__(self, result: Operand, steps: Sequence[Step]) -> None:
        device = steps[0].launch.device
        self.steps = [] if 0 in result.shape else steps
        self.new_result = allocator(device.memory, result.shape, torch.float32, result.strides)
        words = sum(step.control_words for step in self.steps)
        self.new_control = allocator(device.memory, (words,), torch.int32)
        self.reset = reset_launch(device, words)
        self.lock = threading.Lock()

    def run(self, first: torch.Tensor, second: torch.Tensor, queue: int) -> torch.Tensor:
        """`queue` must be torch's current one. The GPU gets each step as soon as it can have it."""
        result, control = self.new_result(), None
        addresses = first.data_ptr(), second.data_ptr(), result.data_ptr()
        with self.lock:
            for step in self.steps:
                if step.control_words:
                    if control is None:
                        control = self.new_control()
                        free = self.reset.params.control.start = control.data_ptr()
                        self.reset.start(queue)
                    step.launch.params.control = free
                    free += 4 * step.control_words
                step.point_at(addresses)
                step.launch.start(queue)
        return result
