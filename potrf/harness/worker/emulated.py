"""What stands in for our own submission.py where there is no GPU."""

import torch

from potrf.factor.emulated import emulated_plan
from potrf.factor.rules import choose_config
from potrf.leaderboard.entry import entry_layout, entry_policy
from potrf.runtime.emulated import EmulatedGpu


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The submission's custom_kernel, for CPU tensors."""
    batch, n, _ = data.shape
    data = data.clone(memory_format=torch.contiguous_format)
    factor = torch.empty_like(data)
    gpu, policy = EmulatedGpu(), entry_policy(n)
    config = choose_config(gpu.card, batch, n, policy.precision)
    plan = emulated_plan(gpu, batch, n, policy, config, entry_layout(config, n))
    plan.enqueue(data.data_ptr(), factor.data_ptr())
    return factor
