"""Batched FP32 Cholesky factorization for NVIDIA GPUs: a drop-in for `torch.linalg.cholesky`."""

from potrf.linalg import CholeskyResult, cholesky, cholesky_ex

__all__ = ["CholeskyResult", "cholesky", "cholesky_ex"]
__version__ = "0.1.0"
