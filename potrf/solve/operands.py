"""Batches of matrices with any strides, as the kernels take them; see cuda/solve/batch.cuh."""

import ctypes
import math
import struct

import torch

from potrf.factor.control import TooLarge
from potrf.runtime.allocator import dense_strides
from potrf.runtime.kernel import Struct

UNBOUNDED = 2**31 - 1
MAX_SIDE = 2**30  # so that the kernels' sums of indices fit in an int
MAX_BATCH_DIMS = 16
BATCH_SIZES: tuple[str, ...] = (f"kUnbounded == {UNBOUNDED} && kMaxBatchDims == {MAX_BATCH_DIMS}",)

Sizes = tuple[int, ...]
Form = tuple[Sizes, Sizes]  # a tensor's shape and strides
Diagonals = tuple[int, int]  # the least and the greatest column minus row

WHOLE = -UNBOUNDED, UNBOUNDED
PARTS: dict[str, Diagonals] = {
    "whole": WHOLE,
    "lower": (-UNBOUNDED, 0),
    "upper": (0, UNBOUNDED),
    "strictly lower": (-UNBOUNDED, -1),
    "strictly upper": (1, UNBOUNDED),
}


class Band(Struct):
    _fields_ = (("lowest", ctypes.c_int), ("highest", ctypes.c_int))


class View(Struct):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("down", ctypes.c_int64),
        ("across", ctypes.c_int64),
        ("rows", ctypes.c_int),
        ("columns", ctypes.c_int),
        ("band", Band),
    )


class Views(Struct):
    _fields_ = tuple((name, View) for name in "abc")


class BatchDim(Struct):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("size", *"abc"))


class Batch(Struct):
    _fields_ = (("first", Views), ("rank", ctypes.c_int), ("dims", BatchDim * MAX_BATCH_DIMS))


BATCH_DIM = struct.Struct("4q")


# The matrices of one of a call's tensors, or their transposes: that tensor's place among the first
# operand, the second and the result, then a View's strides and sides. A class would cost a plan
# twice as much.
Operand = tuple[int, int, int, int, int]


def transposed(operand: Operand) -> Operand:
    tensor, down, across, rows, columns = operand
    return tensor, across, down, columns, rows


class Call:
    """Two operands and a dense result, to whose batch they are broadcast. None has an address."""

    def __init__(
        self, dtype: torch.dtype, first: Form, second: Form, shape: Sizes, by_columns: bool
    ) -> None:
        (a, of_a), (b, of_b), of_c = first, second, dense_strides(shape, by_columns)
        if max(a[-2], a[-1], b[-2], b[-1]) > MAX_SIDE:
            raise TooLarge(f"potrf takes at most {MAX_SIDE} rows or columns: split {tuple(shape)}")
        self.first: Operand = 0, of_a[-2], of_a[-1], a[-2], a[-1]
        self.second: Operand = 1, of_b[-2], of_b[-1], b[-2], b[-1]
        self.result: Operand = 2, of_c[-2], of_c[-1], shape[-2], shape[-1]
        self.shape, self.strides, self.count = shape, of_c, math.prod(shape[:-2])
        self.dtype = dtype
        self.dims = batch_dims(first, second, (shape, of_c)) if self.count > 1 else []

    def batch(
        self, a: Operand, b: Operand, c: Operand, bands: tuple[Diagonals, ...] = (WHOLE,) * 3
    ) -> tuple[object, ...]:
        """The fields of a Batch, as a Launcher packs them."""
        dims = b""
        for size, strides in self.dims:
            dims += BATCH_DIM.pack(size, strides[a[0]], strides[b[0]], strides[c[0]])
        return a[1:] + bands[0] + b[1:] + bands[1] + c[1:] + bands[2] + (len(self.dims), dims)


def batch_dims(*forms: Form) -> list[tuple[int, list[int]]]:
    """The size of each dimension of the last form's batch, and each form's stride along it. The
    innermost is first, and they are joined where they can be."""
    shape = forms[-1][0]
    dims: list[tuple[int, list[int]]] = []
    for dim in range(-3, -len(shape) - 1, -1):
        strides = [own[dim] if -dim <= len(own) and sizes[dim] != 1 else 0 for sizes, own in forms]
        if dims and strides == [dims[-1][0] * inner for inner in dims[-1][1]]:
            dims[-1] = dims[-1][0] * shape[dim], dims[-1][1]
        elif shape[dim] != 1:
            dims.append((shape[dim], strides))
    if len(dims) > MAX_BATCH_DIMS:
        raise TooLarge(f"potrf takes at most {MAX_BATCH_DIMS} batch dimensions: reshape {shape}")
    return dims
