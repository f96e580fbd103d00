"""Factoring small matrices and solving with them in one launch; see cuda/solve/posv.cuh."""

import threading

import torch

from potrf.factor.attempts import Layout
from potrf.factor.sizes import ceil_div
from potrf.factor.small import FRAME_LANES, MAX_SMALL_ORDER, SmallConfig, SmallParams
from potrf.runtime.device import Device, Launch
from potrf.runtime.kernel import Kernel, Struct
from potrf.solve.operands import BATCH_SIZES, Batch, Operand, batch_of
from potrf.solve.plan import Step

MAX_FUSED_SIDES = 16  # a matrix's lanes take them one by one, where TRSM takes a tile at a time


class PosvParams(Struct):
    _fields_ = (("factoring", SmallParams), ("batch", Batch))


def is_fused(a_shape: tuple[int, ...], x_shape: tuple[int, ...]) -> bool:
    """Each matrix must have right-hand sides of its own, or it would be factored many times."""
    return (
        0 < a_shape[-1] <= MAX_SMALL_ORDER
        and x_shape[-1] <= MAX_FUSED_SIDES
        and a_shape[:-2] == x_shape[:-2]
    )


def posv_shared_bytes(config: SmallConfig) -> int:
    return config.shared_bytes + 8 * config.per_warp * config.frame


def posv_kernel(config: SmallConfig) -> Kernel:
    arguments = f"<{config.frame}, {FRAME_LANES[config.frame]}>"
    size = f"SmallFactor{arguments}::kSharedBytes == {posv_shared_bytes(config)}"
    assumes = (size, *config.kernel().assumes, *BATCH_SIZES)
    return Kernel("solve/posv.cuh", f"posv_kernel{arguments}", PosvParams, assumes)


class PosvPlan:
    """For an A whose matrices lie one after another, in this layout. X has this shape."""

    def __init__(self, device: Device, b: Operand, shape: tuple[int, ...], layout: Layout) -> None:
        self.result, self.lock = Operand.result(shape, by_columns=True), threading.Lock()
        x = self.result.mT
        config, operands = SmallConfig.for_order(b.rows), (x, b.mT, x)
        params = PosvParams(SmallParams(batch=x.count, n=b.rows), batch_of(operands))
        grid = ceil_div(x.count, config.per_warp), 32, posv_shared_bytes(config)
        kernel = layout.of(posv_kernel(config))
        self.step = Step(Launch(device, kernel, *grid, params), operands)
        self.factoring = params.factoring

    def run(
        self, A: torch.Tensor, B: torch.Tensor, queue: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """X and `info`."""
        X = A.new_empty_strided(self.result.shape, self.result.strides)
        info = A.new_empty(self.result.shape[:-2], dtype=torch.int32)
        if self.step.launch.blocks:
            with self.lock:
                self.step.point_at((A.data_ptr(), B.data_ptr(), X.data_ptr()))
                self.factoring.operands.input, self.factoring.info = A.data_ptr(), info.data_ptr()
                self.step.launch.start(queue)
        return X, info
