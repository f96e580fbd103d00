"""The public functions."""

from potrf.linalg.factors import (
    CholeskyResult,
    JitteredResult,
    cholesky,
    cholesky_ex,
    cholesky_jittered,
    cholesky_update,
)
from potrf.linalg.solves import cholesky_inverse, cholesky_solve, solve_triangular
from potrf.linalg.spd import (
    SolveResult,
    gaussian_log_prob,
    spd_inverse,
    spd_logdet,
    spd_solve,
    spd_solve_ex,
)
from potrf.ops.arguments import DTYPES, PRECISIONS, ArgumentError
from potrf.ops.patch import Patch

__all__ = [
    "DTYPES",
    "PRECISIONS",
    "ArgumentError",
    "CholeskyResult",
    "JitteredResult",
    "Patch",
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


def patch(*, spd: bool = False, wait: bool = False) -> Patch:
    """Has torch's own functions run on potrf's kernels, in every thread, from now on.

    They are `torch.linalg.cholesky`, `cholesky_ex` and `solve_triangular`, `torch.cholesky_solve`
    and `torch.cholesky_inverse`, with their backward passes. Results keep torch's strides. A call
    stays with torch unless its operands are float32 or float64, not empty, and on a card that potrf
    supports.

    Args:
        spd: also take `torch.linalg.solve`, `inv`, `slogdet` and `torch.logdet`. Each waits for the
            GPU to learn if its matrices are symmetric and definite. If not, torch's LU runs.
        wait: have a call wait for kernels that are not built yet. Otherwise it runs on torch while
            they build in the background, unless torch is in deterministic mode.

    Returns:
        An object whose `undo()` ends this patch, as does the end of a `with` block over it. Its
        `report()` says which calls ran where. Patches nest: potrf runs until all have ended.
    """
    return Patch(spd, wait)
