"""Batches of matrices with any strides, as the kernels take them; see cuda/solve/batch.cuh."""

import ctypes
import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Self

from potrf.runtime.kernel import Struct

UNBOUNDED = 2**31 - 1
MAX_SIDE = 2**30  # so that the kernels' sums of indices fit in an int
MAX_BATCH_DIMS = 16
BATCH_SIZES: tuple[str, ...] = (f"kUnbounded == {UNBOUNDED} && kMaxBatchDims == {MAX_BATCH_DIMS}",)

Sizes = tuple[int, ...]
Diagonals = tuple[int, int]  # the least and the greatest column minus row

PARTS: dict[str, Diagonals] = {
    "whole": (-UNBOUNDED, UNBOUNDED),
    "lower": (-UNBOUNDED, 0),
    "upper": (0, UNBOUNDED),
    "strictly lower": (-UNBOUNDED, -1),
    "strictly upper": (1, UNBOUNDED),
}


class TooLarge(ValueError, RuntimeError):
    """A shape that the kernels cannot index."""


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


class Role(enum.IntEnum):
    """Which of a call's tensors an operand lies in."""

    FIRST = 0
    SECOND = 1
    RESULT = 2


@dataclasses.dataclass(frozen=True)
class Operand:
    """A tensor of shape (*, rows, columns) without its address, and the part of it that counts."""

    role: Role
    shape: Sizes
    strides: Sizes
    band: Diagonals = PARTS["whole"]

    @classmethod
    def result(cls, shape: Sizes, by_columns: bool) -> Self:
        if by_columns:
            return cls.result((*shape[:-2], shape[-1], shape[-2]), False).mT
        room = [max(size, 1) for size in shape]
        return cls(Role.RESULT, shape, tuple(math.prod(room[d + 1 :]) for d in range(len(room))))

    @property
    def count(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def mT(self) -> Self:
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return type(self)(self.role, shape, strides, (-self.band[1], -self.band[0]))

    def only(self, part: str) -> Self:
        return dataclasses.replace(self, band=PARTS[part])

    def view(self) -> View:
        if max(self.rows, self.columns) > MAX_SIDE:
            raise TooLarge(f"potrf takes at most {MAX_SIDE} rows or columns, not {self.shape}")
        return View(None, *self.strides[-2:], self.rows, self.columns, Band(*self.band))

    def stride_along(self, dim: int) -> int:
        """For a dimension counted from the end, along which this may be broadcast."""
        return self.strides[dim] if -dim <= len(self.shape) and self.shape[dim] != 1 else 0


def batch_of(operands: Sequence[Operand]) -> Batch:
    """The first two are broadcast to the third's batch. Dimensions are joined where they can be."""
    shape = operands[2].shape
    dims: list[list[int]] = []
    for dim in range(-3, -len(shape) - 1, -1):
        strides = [each.stride_along(dim) for each in operands]
        if dims and strides == [dims[-1][0] * inner for inner in dims[-1][1:]]:
            dims[-1][0] *= shape[dim]
        elif shape[dim] != 1:
            dims.append([shape[dim], *strides])
    if len(dims) > MAX_BATCH_DIMS:
        raise TooLarge(f"potrf takes at most {MAX_BATCH_DIMS} batch dimensions: reshape {shape}")
    views = Views(*(each.view() for each in operands))
    return Batch(views, len(dims), tuple(BatchDim(*each) for each in dims))
