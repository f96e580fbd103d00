#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
"""An entry for GPU MODE's cholesky leaderboard."""

import torch

from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    """A new tensor of lower triangular L with A = L L^T, for batch x n x n float32 matrices."""
    return torch.linalg.cholesky_ex(data).L
