"""The product of two matrices, any of the three a triangle, for the other operators' derivatives.

It is as accurate as FP32 whatever autocast and the TF32 settings say.
"""

from typing import cast

from torch import Tensor

from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.enqueue import enqueue_solve
from potrf.ops.operator import Operator
from potrf.ops.shapes import product_shape
from potrf.solve.gemm import gemm_plan


def product(
    A: Tensor,
    B: Tensor,
    a: str = "whole",
    b: str = "whole",
    keep: str = "whole",
    scale: float = 1.0,
) -> Tensor:
    """The part `keep` of scale A B; "symmetric" is the lower triangle, mirrored.

    `a` and `b` name the parts outside which A and B are taken as zero, and are not read. They are
    facts about the values alone: A and B have derivatives everywhere.
    """
    return cast(Tensor, PRODUCT(A, B, a, b, keep, scale))


def triangle(upper: bool, strictly: bool = False) -> str:
    return "strictly " * strictly + ("upper" if upper else "lower")


def transposed(part: str) -> str:
    return part if part == "whole" else triangle("lower" in part, "strictly" in part)


def part_of(M: Tensor, part: str) -> Tensor:
    if part == "whole":
        return M
    return M.triu(int("strictly" in part)) if "upper" in part else M.tril(-("strictly" in part))


def multiply(
    A: Tensor,
    B: Tensor,
    a: str = "whole",
    b: str = "whole",
    keep: str = "whole",
    scale: float = 1.0,
) -> Tensor:
    C = enqueue_solve(gemm_plan, product_shape, A, B, (a, b, keep), scale)
    return C.sum(0) if C.dim() > max(A.dim(), B.dim()) else C


def tangent(kept: Tensors, tangents: Changes, a: str, b: str, keep: str, scale: float) -> Tensor:
    (A, B), (dA, dB) = kept, tangents
    return total(
        None if dA is None else product(dA, B, "whole", b, keep, scale),
        None if dB is None else product(A, dB, a, "whole", keep, scale),
    )


def gradients(
    kept: Tensors, G: Tensor, wanted: Wanted, a: str, b: str, keep: str, scale: float
) -> Changes:
    A, B = kept
    G = G.tril() + G.mT.tril(-1) if keep == "symmetric" else part_of(G, keep)
    return (
        product(G, B.mT, b=transposed(b), scale=scale) if wanted[0] else None,
        product(A.mT, G, a=transposed(a), scale=scale) if wanted[1] else None,
    )


PRODUCT = Operator(
    "product(Tensor A, Tensor B, str a, str b, str keep, float scale) -> Tensor",
    multiply,
    lambda A, B, *_: A.new_empty(product_shape(A.shape, B.shape)),
    Formulas(lambda tensors, _: tensors, tangent, gradients),
)
