"""Other matrices that are exactly as hard."""

import torch
from torch import Tensor


def disguised(data: Tensor, seed: int, out: Tensor | None = None) -> Tensor:
    """S A S for a random diagonal S whose entries are all ±2, or all ±1/2. Every number changes,
    and no rounding does: an honest entry does the same work, as well."""
    draws = torch.Generator().manual_seed(seed)
    signs = 2.0 * torch.randint(0, 2, data.shape[:2], generator=draws) - 1
    scales = (signs * (2.0 if seed % 2 else 0.5)).to(data)
    return torch.mul(data, scales[:, :, None], out=out).mul_(scales[:, None])
