"""Panels: for the largest orders, a GEMM subtracts all columns left of each from it at once."""

import dataclasses
from collections.abc import Callable, Iterator

import torch

from potrf.factor.sizes import TILE
from potrf.factor.workspace import PanelRoom, WorkspaceLayout, array_in
from potrf.runtime.kernel import Kernel

MAX_LAST_PANEL = 6144


@dataclasses.dataclass(frozen=True)
class PanelGemm:
    """A way to form a panel's update from L's earlier columns; see cuda/factor/tiled/panels.cuh.

    `multiply(rows, update)` takes L from the panel's first row down and left of its first
    column. It sets `update`, batch x height x width, to rows rows[:width]^T on and below the
    diagonal. Both may be parts of wider matrices.
    """

    multiply: Callable[[torch.Tensor, torch.Tensor], None]
    can_run: Callable[[], bool]  # if not, the tile kernel does without panels
    dtype: torch.dtype = torch.float16
    parts: int = 1  # numbers for each entry of L
    kernel: Kernel | None = None  # the tile kernel that stores its operand, if not the usual one


@dataclasses.dataclass(frozen=True)
class GemmStep:
    """The update of columns [left, left + width) of the panel of `panel_width` from `corner`."""

    gemm: PanelGemm
    layout: WorkspaceLayout
    corner: int
    panel_width: int
    left: int
    width: int

    def __call__(self, buffer: torch.Tensor) -> None:
        gemm, layout, left = self.gemm, self.layout, self.left
        batch, side, height = (
            layout.batch,
            (layout.tiles - 1) * TILE,
            layout.tiles * TILE - self.corner,
        )
        operand = array_in(buffer, layout.gemm_operand, gemm.dtype, batch, side, side * gemm.parts)
        update = array_in(buffer, layout.update, torch.float32, batch, height, self.panel_width)
        rows = operand[:, self.corner + left - TILE :, : self.corner * gemm.parts]
        gemm.multiply(rows, update[:, left:, left : left + self.width])


def panel_widths(size: int, panel: int) -> dict[int, int]:
    """Each panel's width, by its first column.

    A short panel only waits for its pivots, so the last one is wide enough to have products to
    do meanwhile. Its update is held to a seventh of the matrix.
    """
    last = max(panel, min(MAX_LAST_PANEL, size * 3 // 8))
    corners = range(0, size - last + panel, panel)
    return dict.fromkeys(corners, panel) | {corners[-1]: size - corners[-1]}


def panel_room(gemm: PanelGemm, size: int, widths: dict[int, int]) -> PanelRoom:
    heights = {corner: size - corner for corner in widths}
    return PanelRoom(
        max(width * (2 * heights[corner] - width) for corner, width in widths.items())
        // (2 * TILE**2),
        (size - TILE) ** 2 * gemm.parts * gemm.dtype.itemsize,
        max(heights[corner] * width for corner, width in widths.items() if corner),
    )


def gemm_steps(
    gemm: PanelGemm, layout: WorkspaceLayout, corner: int, panel_width: int, width: int
) -> Iterator[GemmStep]:
    """A wide panel takes several GEMMs, which leave out most of its upper triangle."""
    for left in range(0, panel_width if corner else 0, width):
        yield GemmStep(gemm, layout, corner, panel_width, left, width)


def multiply_by_cublas(rows: torch.Tensor, update: torch.Tensor) -> None:
    torch.bmm(rows, rows[:, : update.shape[2]].mT, out_dtype=torch.float32, out=update)


def torch_sums_in_fp32() -> bool:
    return not torch.backends.cuda.matmul.allow_fp16_accumulation


CUBLAS_GEMM = PanelGemm(multiply_by_cublas, torch_sums_in_fp32)
