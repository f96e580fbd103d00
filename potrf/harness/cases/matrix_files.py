"""A user's own matrices, from .npy, .pt, .mtx or .mtx.gz."""

import functools
import math
import os
import pickle
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from potrf.harness.cases.case import Case
from potrf.harness.cases.matrix_market import read_matrix_market
from potrf.harness.errors import BadInput
from potrf.harness.files import read_bytes

FAMILY = "file"
BYTES_PER_ENTRY = 48  # that reading and checking hold at once
MIN_ASYMMETRY = 1e-5  # that is refused, as a part of sqrt(A[i][i] A[j][j]), in float32 or wider


def check_shape(shape: Sequence[int]) -> None:
    """Before anything of that size is made."""
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise BadInput(f"not square: its shape is {tuple(shape)}, and must end in n, n")
    if 0 in shape:
        raise BadInput(f"empty: its shape is {tuple(shape)}")
    needed = BYTES_PER_ENTRY * math.prod(shape)
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise BadInput(
            f"too large: {tuple(shape)} needs {needed / 2**30:,.0f} GiB to check, "
            f"and this machine has {memory / 2**30:,.0f}"
        )


def from_numpy(array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise BadInput(f"not real: it holds {array.dtype}")
    return torch.from_numpy(np.array(array, "f2" if array.dtype.str[1:] == "f2" else "f8"))


def read_npy(path: Path) -> Tensor:
    array = np.lib.format.open_memmap(path, "r")
    check_shape(array.shape)
    return from_numpy(array)


def read_pt(path: Path) -> Tensor:
    try:
        tensor = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise BadInput("not a file of tensors alone: save one tensor with torch.save") from None
    if not isinstance(tensor, Tensor):
        raise BadInput(f"it holds a {type(tensor).__name__}: save one tensor with torch.save")
    check_shape(tensor.shape)
    if tensor.is_complex():
        raise BadInput(f"not real: it holds {tensor.dtype}")
    return tensor.detach().to_dense()


def read_mtx(path: Path) -> Tensor:
    return torch.from_numpy(read_matrix_market(path, check_shape))


READERS = {".npy": read_npy, ".pt": read_pt, ".mtx": read_mtx, ".mtx.gz": read_mtx}


def refuse_any(bad: Tensor, cause: str) -> None:
    """Rows and columns count from 1, as Matrix Market's and `info` do."""
    if bad.any():
        matrix, row, column = np.unravel_index(int(bad.byte().argmax()), bad.shape)
        where = f" of matrix {matrix}" * (len(bad) > 1)
        raise BadInput(f"{cause}, at row {row + 1}, column {column + 1}{where}")


def symmetrized(given: Tensor) -> Tensor:
    """A batch in float64, from both triangles if they agree, or from one alone."""
    rounding = torch.finfo(given.dtype).eps if given.is_floating_point() else 0
    a = given.double().reshape(-1, *given.shape[-2:])
    refuse_any(~a.isfinite(), "not finite: it holds NaN or infinity")
    refuse_any(~a.float().isfinite(), "not finite in float32: an entry is too large")
    has_lower, has_upper = (each.any(dim=(1, 2), keepdim=True) for each in (a.tril(-1), a.triu(1)))
    norms = a.diagonal(dim1=1, dim2=2).abs().sqrt() * math.sqrt(max(MIN_ASYMMETRY, 2 * rounding))
    differs = (a - a.mT).abs_() > norms[:, :, None] * norms[:, None]
    cause = "not symmetric (give both triangles, or one alone)"
    refuse_any(differs & has_lower & has_upper, cause)
    a = torch.where(has_lower, a, a.mT)
    return a.tril() + a.tril(-1).mT


def check_definite(a: Tensor) -> None:
    factor, info = torch.linalg.cholesky_ex(a)
    diagonal, n = a.diagonal(dim1=1, dim2=2), a.shape[1]
    is_lost = factor.diagonal(dim1=1, dim2=2).square() <= n * 2**-52 * diagonal
    is_lost |= (torch.arange(1, n + 1) == info[:, None]) | (diagonal.float() <= 0)
    refuse_any(is_lost.diag_embed(), "not positive definite: a pivot is not positive")


@functools.lru_cache(1)
def read_matrices(path: Path) -> Tensor:
    """The file's matrices in float64, as a symmetric batch."""
    read_bytes(path, 0)
    try:
        reader = next((r for end, r in READERS.items() if path.name.lower().endswith(end)), None)
        if reader is None:
            raise BadInput(f"its name must end in {', '.join(READERS)}")
        with warnings.catch_warnings(action="ignore"):
            return symmetrized(reader(path))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except Exception as error:  # each library has its own ways to refuse a damaged file
        raise BadInput(f"{path}: cannot be read: {type(error).__name__}: {error}") from None


def case_of_file(path: Path) -> Case:
    read_matrices.cache_clear()
    matrices = read_matrices(path)
    try:
        check_definite(matrices)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    return Case(len(matrices), matrices.shape[1], 0, 0, FAMILY, str(path.absolute()))
