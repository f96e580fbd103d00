"""A panel's update at `medium`: one FP8 product, by cuBLAS; see cuda/factor/tile_kernel/fp8.cuh."""

import torch

from potrf.factor.panels import PanelGemm
from potrf.factor.tiled import tile_kernel

FP8_CAPABILITY = (8, 9)
FP8_SCALE = 4  # of the operand in FP8, over packed L
FP8_KERNEL = tile_kernel("High")._replace(
    name="tile_kernel<MediumTraits>",
    header="factor/tile_kernel/fp8.cuh",
    assumes=(*tile_kernel("High").assumes, f"kFp8Scale == {FP8_SCALE}"),
)


def multiply_in_fp8(rows: torch.Tensor, update: torch.Tensor) -> None:
    columns = rows[:, : update.shape[2]].mT
    unscale = torch.full((), 1 / FP8_SCALE, dtype=torch.float32, device=rows.device)
    for left, right, target in zip(rows, columns, update, strict=True):
        torch._scaled_mm(left, right, unscale, unscale, out_dtype=torch.float32, out=target)


FP8_GEMM = PanelGemm(multiply_in_fp8, lambda: True, torch.float8_e4m3fn, 1, FP8_KERNEL)
