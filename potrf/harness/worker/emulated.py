"""What stands in for our own submission.py where there is no GPU."""

import torch

from potrf.factor.emulated import emulated_plan
from potrf.leaderboard.entry import entry_policy
from potrf.runtime.emulated import EmulatedGpu


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The submission's custom_kernel, for CPU tensors."""
    batch, n, _ = data.shape
    data = data.contiguous()
    factor = torch.empty_like(data)
    plan = emulated_plan(EmulatedGpu(), batch, n, entry_policy(n))
    plan.enqueue(data.data_ptr(), factor.data_ptr())
    return factor
