"""The public functions that factor a matrix on the way to their result."""

from typing import NamedTuple, cast

from torch import Tensor

from potrf.ops import dispatch
from potrf.ops.arguments import (
    NARROW_DTYPES,
    check_alike,
    check_matrices,
    check_points,
    check_squares,
)
from potrf.ops.cholesky import (
    factor_by_torch,
)
from potrf.ops.coverage import why_torch
from potrf.ops.gaussian import at_points, log_density, log_density_by_torch
from potrf.ops.spd_inverse import SPD_INVERSE, SPD_LOGDET, inverse_by_torch, logdet_by_torch
from potrf.ops.spd_solve import solve_spd
from potrf.ops.stand_ins import hand_over, is_stand_in


class SolveResult(NamedTuple):
    X: Tensor
    info: Tensor


def factor_and_solve(A: Tensor, B: Tensor, check_errors: bool) -> SolveResult:
    check_squares(A)
    if isinstance(B, Tensor) and (B.dim() == 1 or B.shape == A.shape[:-1]):
        X, info = factor_and_solve(A, B.unsqueeze(-1), check_errors)
        return SolveResult(X.squeeze(-1), info)
    check_matrices(B, "B")
    check_alike(B, A)
    if A.dtype in NARROW_DTYPES:
        X, info = factor_and_solve(A.float(), B.float(), check_errors)
        return SolveResult(X.to(A.dtype), info)
    if why_torch(A) is None:
        return SolveResult(*solve_spd(A, B, check_errors))
    L, info = factor_by_torch(A, False, check_errors)
    return SolveResult(dispatch.TORCH_CHOLESKY_SOLVE(B, L), info)


def spd_solve(A: Tensor, B: Tensor) -> Tensor:
    """X with A X = B, for symmetric positive definite A.

    As `spd_solve_ex`, but returns X alone, and waits for the GPU to learn if A has a factor.

    Raises:
        torch.linalg.LinAlgError: as `cholesky` does.
    """
    if is_stand_in(A) or is_stand_in(B):
        return cast(Tensor, hand_over(spd_solve, None, [A, B]))
    return factor_and_solve(A, B, check_errors=True).X


def spd_solve_ex(A: Tensor, B: Tensor) -> SolveResult:
    """X with A X = B, and which matrices of A are not positive definite. Never waits for the GPU.

    Args:
        A: shape (*, n, n). Only its lower triangles count.
        B: shape (*, n, k), whose batch dimensions broadcast with A's. As in `torch.linalg.solve`, a
            shape of (n,), or of exactly (*, n), stands for vectors, and X is then vectors too.

    Returns:
        (X, info), where `info` is that of `cholesky_ex(A)`. Where it is set, X is junk.
    """
    if is_stand_in(A) or is_stand_in(B):
        return cast(SolveResult, hand_over(spd_solve_ex, None, [A, B]))
    return factor_and_solve(A, B, check_errors=False)


def spd_inverse(A: Tensor) -> Tensor:
    """The inverse of each symmetric positive definite matrix in `A`, exactly symmetric.

    `A` has shape (*, n, n), and only its lower triangles count. The call waits for the GPU to learn
    if A has a factor.

    Raises:
        torch.linalg.LinAlgError: as `cholesky` does.
    """
    if is_stand_in(A):
        return cast(Tensor, hand_over(spd_inverse, None, [A]))
    check_squares(A)
    if A.dtype in NARROW_DTYPES:
        return spd_inverse(A.float()).to(A.dtype)
    return cast(Tensor, SPD_INVERSE(A) if why_torch(A) is None else inverse_by_torch(A))


def spd_logdet(A: Tensor) -> Tensor:
    """The logarithm of each matrix's determinant, of shape (*). Never waits for the GPU.

    `A` has shape (*, n, n), and only its lower triangles count. A matrix that is not positive
    definite gives NaN, and so does its gradient.
    """
    if is_stand_in(A):
        return cast(Tensor, hand_over(spd_logdet, None, [A]))
    check_squares(A)
    if A.dtype in NARROW_DTYPES:
        return spd_logdet(A.float()).to(A.dtype)
    return cast(Tensor, SPD_LOGDET(A)[0] if why_torch(A) is None else logdet_by_torch(A))


def gaussian_log_prob(x: Tensor, covariance: Tensor) -> Tensor:
    """The logarithm of the density at `x` of a Gaussian with mean zero. Never waits for the GPU.

    A covariance that is not positive definite gives NaN, and so do its gradients.

    Args:
        x: shape (*, n). For another mean, subtract that first.
        covariance: shape (*, n, n). Only its lower triangles count. The batch dimensions broadcast,
            and a covariance that many points share is factored once.

    Returns:
        The batch's shape. The covariance's gradient is symmetric, as it is for `cholesky`.
    """
    if is_stand_in(x) or is_stand_in(covariance):
        return cast(Tensor, hand_over(gaussian_log_prob, None, [x, covariance]))
    check_squares(covariance, "covariance")
    check_points(x, covariance)
    if x.dtype in NARROW_DTYPES:
        return gaussian_log_prob(x.float(), covariance.float()).to(x.dtype)
    return at_points(
        log_density if why_torch(covariance) is None else log_density_by_torch, x, covariance
    )
