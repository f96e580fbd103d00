"""Factoring small matrices and solving with them in one launch; see cuda/solve/posv.cuh."""

import dataclasses
import threading

import torch

from potrf.factor.attempts import Layout
from potrf.factor.sizes import ceil_div
from potrf.factor.small import FRAME_LANES, MAX_SMALL_ORDER, SmallConfig, SmallParams
from potrf.runtime.allocator import allocator
from potrf.runtime.device import Device, Launch
from potrf.runtime.kernel import Kernel, Struct
from potrf.solve.operands import BATCH_SIZES, Batch, Operand, batch_of
from potrf.solve.plan import Step
from potrf.solve.sizes import DIVISOR_BYTES

MAX_TINY_ORDER = 8  # up to which one lane holds a matrix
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


@dataclasses.dataclass(frozen=True)
class PosvConfig:
    kernel: Kernel
    per_warp: int  # matrices
    shared_bytes: int


def posv_config(n: int) -> PosvConfig:
    if n <= MAX_TINY_ORDER:
        family, factor, arguments = "tiny_posv", "TinyFactor", f"<{n}>"
        per_warp, shared_bytes, assumes = 32, 4 * 32 * (n * n | 1), BATCH_SIZES
    else:
        small = SmallConfig.for_order(n)
        family, factor = "posv", "SmallFactor"
        arguments, per_warp = f"<{small.frame}, {FRAME_LANES[small.frame]}>", small.per_warp
        shared_bytes = small.shared_bytes + DIVISOR_BYTES * per_warp * small.frame
        assumes = (*small.kernel().assumes, *BATCH_SIZES)
    assumes += (f"{factor}{arguments}::kSharedBytes == {shared_bytes}",)
    kernel = Kernel(f"solve/{family}.cuh", f"{family}_kernel{arguments}", PosvParams, assumes)
    return PosvConfig(kernel, per_warp, shared_bytes)


class PosvPlan:
    """For an A whose matrices lie one after another, in this layout. X has this shape."""

    def __init__(self, device: Device, b: Operand, shape: tuple[int, ...], layout: Layout) -> None:
        result, self.lock = Operand.result(shape, by_columns=True), threading.Lock()
        self.new_result = allocator(device.memory, shape, torch.float32, result.strides)
        self.new_info = allocator(device.memory, shape[:-2], torch.int32)
        x = result.mT
        config, operands = posv_config(b.rows), (x, b.mT, x)
        params = PosvParams(SmallParams(batch=x.count, n=b.rows), batch_of(operands))
        grid = ceil_div(x.count, config.per_warp), 32, config.shared_bytes
        kernel = layout.of(config.kernel)
        self.step = Step(Launch(device, kernel, *grid, params), operands)
        self.factoring = params.factoring

    def run(
        self, A: torch.Tensor, B: torch.Tensor, queue: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """X and `info`."""
        X, info = self.new_result(), self.new_info()
        if self.step.launch.blocks:
            with self.lock:
                self.step.point_at((A.data_ptr(), B.data_ptr(), X.data_ptr()))
                self.factoring.operands.input, self.factoring.info = A.data_ptr(), info.data_ptr()
                self.step.launch.start(queue)
        return X, info
