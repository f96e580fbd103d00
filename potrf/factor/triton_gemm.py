"""A panel's update at `highest`, by Triton wherever Triton can run."""

import functools

import torch

from potrf.factor.panels import PanelGemm
from potrf.factor.sizes import TILE
from potrf.runtime.errors import notify


def multiply_by_triton(rows: torch.Tensor, update: torch.Tensor) -> None:
    from potrf.factor import triton_kernel  # loads Triton, which few calls should wait for

    triton_kernel.launch_update(rows, update)


@functools.cache
def triton_failure() -> str | None:
    """Why Triton cannot run here, as found by trying. It needs a C compiler and Python.h."""
    rows = torch.zeros(1, TILE, 2 * TILE, dtype=torch.float16, device="cuda")
    update = rows.new_empty((1, TILE, TILE), dtype=torch.float32)
    try:
        multiply_by_triton(rows, update)
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


@functools.cache
def triton_can_run() -> bool:
    if failure := triton_failure():
        notify(f"the largest orders will be slower, as Triton cannot run here ({failure})")
    return not failure


TRITON_GEMM = PanelGemm(multiply_by_triton, triton_can_run, parts=2)
