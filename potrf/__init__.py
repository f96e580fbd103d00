"""Batched FP32 Cholesky factorization for NVIDIA GPUs."""
