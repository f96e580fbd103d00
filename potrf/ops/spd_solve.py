"""The operators that solve A X = B for a symmetric positive definite A."""

import functools
import itertools
from typing import cast

from torch import Tensor

from potrf.factor.small import MAX_SMALL_ORDER
from potrf.ops import cholesky_solve
from potrf.ops.cholesky import refuse_capture
from potrf.ops.derivatives import Changes, Formulas, Tensors, Wanted, total
from potrf.ops.dispatch import needs_gradient
from potrf.ops.enqueue import enqueue_spd_solve
from potrf.ops.operator import Operator
from potrf.ops.product import product
from potrf.ops.shapes import empty_by_columns, empty_info, spd_solution_shape
from potrf.ops.solve_plans import KeptFactorSolve, spd_solve_plan
from potrf.ops.verdicts import check_info


def run_kernels(keeps_factor: bool, waits: bool, A: Tensor, B: Tensor) -> Tensors:
    """X, `info`, and any factor that is kept."""
    if waits:
        refuse_capture(A, "spd_solve_ex")
    results: Tensors = enqueue_spd_solve(KeptFactorSolve if keeps_factor else spd_solve_plan, A, B)
    if waits:
        check_info(results[1])
    return results


def empty_solution(A: Tensor, B: Tensor, *_: Tensor) -> Tensor:
    return empty_by_columns(A, spd_solution_shape(A.shape, B.shape))


def solve_again(A: Tensor, B: Tensor, *factor: Tensor) -> Tensor:
    return cast(
        Tensor, FACTORED_SOLVE(A, B, *factor) if factor else SPD_SOLVES[False, False](A, B)[0]
    )


def tangent(kept: Tensors, tangents: Changes) -> Tensor:
    (X, A, *factor), (dA, dB, *_) = kept, tangents
    change = None if dA is None else product(dA, X, scale=-1.0)
    return solve_again(A, total(dB, change), *factor)


def gradients(kept: Tensors, G: Tensor, wanted: Wanted) -> Changes:
    """As for `cholesky`, A's gradient is symmetric."""
    X, A, *factor = kept
    Y = solve_again(A, G, *factor)
    if not wanted[0]:
        return None, Y
    return product(*cholesky_solve.crossed(Y, X), keep="symmetric", scale=-0.5), Y


FORMULAS = Formulas(
    lambda tensors, X, *rest: (X, tensors[0], *tensors[2:], *rest[1:]), tangent, gradients
)


def spd_operator(keeps_factor: bool, waits: bool) -> Operator:
    def shapes(A: Tensor, B: Tensor) -> Tensors:
        return empty_solution(A, B), empty_info(A), *[A.new_empty(A.shape)] * keeps_factor

    name = f"spd_solve_{'waiting' if waits else 'ex'}{'_with_factor' * keeps_factor}"
    schema = f"{name}(Tensor A, Tensor B) -> (Tensor, Tensor{', Tensor' * keeps_factor})"
    kernel = functools.partial(run_kernels, keeps_factor, waits)
    return Operator(schema, kernel, shapes, FORMULAS, waits)


# By whether they keep the factor, and whether they wait.
SPD_SOLVES = {key: spd_operator(*key) for key in itertools.product((False, True), repeat=2)}

# L only spares the work of factoring: the result is a function of A and B, and so are its
# derivatives. Those through L would take a solve of order n for each of n columns.
FACTORED_SOLVE = Operator(
    "factored_solve(Tensor A, Tensor B, Tensor L) -> Tensor",
    lambda _, B, L: cholesky_solve.run_kernels(B, L, False),
    empty_solution,
    FORMULAS,
)


def solve_spd(A: Tensor, B: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    """X and `info`. The backward pass keeps a large matrix's factor, and makes a small one anew."""
    # torch.compile can branch on a symbolic size, but cannot look a key up by one.
    if needs_gradient((A, B)) and A.shape[-1] > MAX_SMALL_ORDER:
        X, info, _ = SPD_SOLVES[True, check_errors](A, B)
    else:
        X, info = SPD_SOLVES[False, check_errors](A, B)
    return X, info
