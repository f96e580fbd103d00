"""Batched Cholesky factorization and solves for NVIDIA GPUs: a drop-in for torch's."""

from potrf.linalg import (
    CholeskyResult,
    JitteredResult,
    SolveResult,
    cholesky,
    cholesky_ex,
    cholesky_inverse,
    cholesky_jittered,
    cholesky_solve,
    cholesky_update,
    gaussian_log_prob,
    patch,
    solve_triangular,
    spd_inverse,
    spd_logdet,
    spd_solve,
    spd_solve_ex,
)

__all__ = [
    "CholeskyResult",
    "JitteredResult",
    "SolveResult",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_solve",
    "cholesky_update",
    "gaussian_log_prob",
    "patch",
    "solve_triangular",
    "spd_inverse",
    "spd_logdet",
    "spd_solve",
    "spd_solve_ex",
]
__version__ = "0.2.0"
