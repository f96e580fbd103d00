"""The kernels of a Gaussian's log-density; see cuda/solve/gaussian.cuh."""

import ctypes

import torch
from torch import Tensor

from potrf.factor.attempts import Layout
from potrf.factor.control import check_grid
from potrf.factor.float64 import FRAMES, for_dtype
from potrf.factor.sizes import ceil_div
from potrf.factor.small import SmallConfig, SmallParams
from potrf.runtime.allocator import allocator, dense_strides
from potrf.runtime.device import Device
from potrf.runtime.kernel import Kernel, Struct
from potrf.runtime.launcher import Block, launcher_for
from potrf.solve.operands import BATCH_SIZES, Batch, Call, Form, Sizes, transposed
from potrf.solve.posv import small_factor_sizes

GAUSSIAN_WARPS = 8
MAX_FUSED_POINTS = 8  # of one matrix, whose terms the gradient's kernel sums in turn


class DensityParams(Struct):
    _fields_ = (("batch", Batch), ("points", ctypes.c_int64), ("lanes_log2", ctypes.c_int))


class DensityGradientParams(Struct):
    _fields_ = (("batch", Batch), ("of_points", ctypes.c_void_p), ("rows", ctypes.c_int64))


class SmallGaussianParams(Struct):
    _fields_ = (("factoring", SmallParams), ("batch", Batch))


def density_block(dtype: torch.dtype, is_gradient: bool) -> Block:
    name, params = (
        ("density_gradient", DensityGradientParams) if is_gradient else ("density", DensityParams)
    )
    assumes = f"kGaussianWarps == {GAUSSIAN_WARPS}", *BATCH_SIZES
    return (
        for_dtype(Kernel("solve/gaussian.cuh", f"{name}_kernel", params, assumes), dtype),
        32 * GAUSSIAN_WARPS,
        0,
    )


def small_gaussian_block(dtype: torch.dtype, frame: int, layout: int, is_gradient: bool) -> Block:
    arguments, shared_bytes, assumes = small_factor_sizes(dtype, frame)
    name = f"small_gaussian_kernel<{arguments}, {str(is_gradient).lower()}>"
    kernel = Kernel("solve/small_gaussian.cuh", name, SmallGaussianParams, (*assumes, *BATCH_SIZES))
    return Layout(layout).of(for_dtype(kernel, dtype)), 32, shared_bytes


class DensityPlan:
    """From factors of this form, and from Z = L⁻¹ X, which is dense and by columns."""

    def __init__(self, device: Device, dtype: torch.dtype, factor: Form, z: Sizes) -> None:
        shape = (*z[:-2], 1, z[-1])
        call = Call(dtype, factor, (z, dense_strides(z, by_columns=True)), shape, by_columns=False)
        points, lanes_log2 = call.count * z[-1], min((z[-2] // 4).bit_length(), 5)
        self.blocks = ceil_div(points << lanes_log2, 32 * GAUSSIAN_WARPS)
        check_grid(self.blocks, z)
        self.new_result = allocator(device.memory, (*z[:-2], z[-1]), dtype)
        self.launcher = launcher_for(device, density_block, dtype, False)
        self.kernels = [self.launcher.kernel]
        self.packed = self.launcher.pack(
            *call.batch(call.first, call.second, call.result), points, lanes_log2
        )

    def run(self, L: Tensor, Z: Tensor, queue: int) -> Tensor:
        result = self.new_result()
        if self.blocks:
            self.launcher.start(
                self.blocks, self.packed, (L.data_ptr(), Z.data_ptr(), result.data_ptr()), queue
            )
        return result


class DensityGradientPlan:
    """From the results' gradients, of this form, and from A⁻¹ X, which is dense and by columns."""

    def __init__(self, device: Device, dtype: torch.dtype, weights: Form, x: Sizes) -> None:
        shape = (*x[:-1], x[-2])
        call = Call(dtype, weights, (x, dense_strides(x, by_columns=True)), shape, by_columns=False)
        rows = call.count * x[-2]
        self.blocks = ceil_div(rows, GAUSSIAN_WARPS)
        check_grid(self.blocks, shape)
        self.new_of_points = allocator(device.memory, x, dtype)
        self.launcher = launcher_for(device, density_block, dtype, True)
        self.kernels = [self.launcher.kernel]
        self.packed = self.launcher.pack(*call.batch(call.first, call.second, call.result), rows)

    def run(self, weights: Tensor, alpha: Tensor, inverse: Tensor, queue: int) -> Tensor:
        """X's gradient. A's takes the place of its symmetric and dense inverse."""
        of_points = self.new_of_points()
        addresses = weights.data_ptr(), alpha.data_ptr(), inverse.data_ptr(), of_points.data_ptr()
        self.launcher.start(self.blocks, self.packed, addresses, queue)
        return of_points


class SmallGaussianPlan:
    """For dense matrices of this shape and Layout, with one point each. With the form of the
    results' gradients, it is for the gradient."""

    def __init__(
        self,
        device: Device,
        dtype: torch.dtype,
        a: Sizes,
        layout: int,
        x: Form,
        weights: Form | None = None,
    ) -> None:
        results = (*a[:-2], 1, 1)
        call = Call(dtype, weights or (results, dense_strides(results)), x, x[0], by_columns=False)
        frame = next(each for each in FRAMES[dtype] if a[-1] <= each)
        self.blocks = ceil_div(call.count, SmallConfig(frame).per_warp)
        check_grid(self.blocks, a)
        shapes = (a, x[0]) if weights else (results[:-1],)
        self.allocators = [allocator(device.memory, shape, dtype) for shape in shapes]
        self.launcher = launcher_for(
            device, small_gaussian_block, dtype, frame, layout, bool(weights)
        )
        self.kernels = [self.launcher.kernel]
        batch = call.batch(call.first, transposed(call.second), transposed(call.result))
        self.packed = self.launcher.pack(call.count, a[-1], 0, 0.0, 0.0, *batch)

    def run(self, A: Tensor, X: Tensor, queue: int) -> Tensor:
        result = self.allocators[0]()
        self.launcher.start(
            self.blocks,
            self.packed,
            (A.data_ptr(), 0, 0, result.data_ptr(), X.data_ptr(), 0),
            queue,
        )
        return result

    def run_gradient(
        self, A: Tensor, X: Tensor, weights: Tensor, queue: int
    ) -> tuple[Tensor, Tensor]:
        of_a, of_x = self.allocators[0](), self.allocators[1]()
        addresses = (
            A.data_ptr(),
            of_a.data_ptr(),
            0,
            weights.data_ptr(),
            X.data_ptr(),
            of_x.data_ptr(),
        )
        self.launcher.start(self.blocks, self.packed, addresses, queue)
        return of_a, of_x
