"""The types of GPU MODE's `cholesky` problem."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

input_t: TypeAlias = torch.Tensor  # batch x n x n, float32, symmetric positive definite
output_t: TypeAlias = torch.Tensor  # the same shape: lower triangular L with A = L L^T


class TestSpec(TypedDict):
    """The arguments of `reference.generate_input`."""

    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
