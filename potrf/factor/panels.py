"""The back ends that form a panel's update from the history."""

from collections.abc import Callable

import torch

from potrf.factor.triton_gemm import triton_update

# A back end takes `rows`, the history from the panel's first row down and left of its first column;
# `depth`, the number of columns of L in them; and `update`, batch x height x width, which it sets
# to rows rows[:width]^T on and below the diagonal. Both may be parts of wider matrices.
UpdateBackEnd = Callable[[torch.Tensor, int, torch.Tensor], None]

# The FP8 history is kCoarseScale times the FP16 one; see cuda/history.cuh.
FP8_SCALE = 4.0


def cublas_update(rows: torch.Tensor, depth: int, update: torch.Tensor) -> None:
    if rows.shape[2] != depth:
        raise ValueError("cuBLAS cannot form three products: config `highest` to Triton")
    columns = rows[:, : update.shape[2]].mT
    if rows.dtype != torch.float16:
        unscale = torch.full((), 1 / FP8_SCALE, dtype=torch.float32, device=rows.device)
        for left, right, target in zip(rows, columns, update, strict=True):
            torch._scaled_mm(left, right, unscale, unscale, out_dtype=torch.float32, out=target)
    elif torch.backends.cuda.matmul.allow_fp16_accumulation:  # torch then refuses FP32 sums
        triton_update(rows, depth, update)
    else:
        torch.bmm(rows, columns, out_dtype=torch.float32, out=update)


UPDATE_BACK_ENDS: dict[str, UpdateBackEnd] = {"cublas": cublas_update, "triton": triton_update}
