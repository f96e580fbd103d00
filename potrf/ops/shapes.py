"""The shapes of results. Callers match torch's messages, so the errors keep torch's phrases."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from potrf.ops.arguments import ArgumentError, check_square

Shape = Sequence[int]


def broadcast(first: Shape, second: Shape, rows: int, columns: int) -> tuple[int, ...]:
    """Matrices of this size, in the batch that two operands broadcast to."""
    if (batch := first[:-2]) == second[:-2]:
        return *batch, rows, columns
    pairs = list(itertools.zip_longest(first[-3::-1], second[-3::-1], fillvalue=1))[::-1]
    for dim, (a, b) in enumerate(pairs):
        if a != b and a != 1 and b != 1:
            raise ArgumentError(
                f"The size of tensor a ({a}) must match the size of tensor b ({b}) at "
                f"non-singleton dimension {dim}"
            )
    return *(b if a == 1 else a for a, b in pairs), rows, columns


def solution_shape(a: Shape, b: Shape, _upper: bool, left: bool, _unit: bool) -> tuple[int, ...]:
    check_square(a)
    if a[-1] != b[-2 if left else -1]:
        raise ArgumentError(
            f"Incompatible shapes of A and B for the equation {'AX' if left else 'XA'} = B "
            f"({a[-2]}x{a[-1]} and {b[-2]}x{b[-1]})"
        )
    return broadcast(b, a, b[-2], b[-1])


def spd_solution_shape(a: Shape, b: Shape, *_: object) -> tuple[int, ...]:
    check_square(a)
    if a[-1] != b[-2]:
        raise ArgumentError(
            f"Incompatible matrix sizes for cholesky_solve: each A matrix is {a[-2]} by {a[-1]} "
            f"but each b matrix is {b[-2]} by {b[-1]}"
        )
    return broadcast(b, a, b[-2], b[-1])


def update_shape(factor: Shape, v: Shape) -> tuple[int, ...]:
    check_square(factor)
    if len(v) < 2 or v[-2] != factor[-1]:
        n = factor[-1]
        raise ArgumentError(f"V must have shape (*, {n}, k), as L is {n} by {n}, not {tuple(v)}")
    return broadcast(v, factor, factor[-1], factor[-1])


def product_shape(a: Shape, b: Shape, *_: object) -> tuple[int, ...]:
    if a[-1] != b[-2]:
        raise ArgumentError(f"shapes {tuple(a)} and {tuple(b)} cannot be multiplied")
    return broadcast(a, b, a[-2], b[-1])


def empty_by_columns(like: Tensor, shape: Shape) -> Tensor:
    return like.new_empty((*shape[:-2], shape[-1], shape[-2])).mT


def empty_info(A: Tensor) -> Tensor:
    return A.new_empty(A.shape[:-2], dtype=torch.int32)
