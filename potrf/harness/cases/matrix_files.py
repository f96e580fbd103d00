"""A user's own matrices, from any kind of file that has a reader."""

import functools
import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from potrf.harness.cases import array_files
from potrf.harness.cases.array_files import Check
from potrf.harness.cases.case import Case
from potrf.harness.cases.matrix_market import read_matrix_market
from potrf.harness.cases.number_tables import read_table
from potrf.harness.errors import BadInput
from potrf.harness.files import read_bytes

FAMILY = "file"
BYTES_PER_ENTRY = 48  # that reading and checking hold at once
MIN_ASYMMETRY = 1e-5  # that is refused, as a part of sqrt(A[i][i] A[j][j]), in float32 or wider

Reader = Callable[[Path, str | None, Check], Tensor]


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


def of_text(read: Callable[[Path, Check], np.ndarray]) -> Reader:
    def reader(path: Path, key: str | None, check: Check) -> Tensor:
        array_files.refuse_key(key)
        return torch.from_numpy(read(path, check))

    return reader


READERS: dict[str, Reader] = {
    ".npy": array_files.read_npy,
    ".npz": array_files.read_npz,
    ".mat": array_files.read_mat,
    ".safetensors": array_files.read_safetensors,
    **dict.fromkeys((".pt", ".pth"), array_files.read_pt),
    **dict.fromkeys((".mtx", ".mtx.gz"), of_text(read_matrix_market)),
    **dict.fromkeys((".csv", ".tsv", ".txt"), of_text(read_table)),
}
KEYED = re.compile(f"(.*(?:{'|'.join(map(re.escape, READERS))})):(.+)", re.IGNORECASE | re.DOTALL)


def file_and_key(given: Path) -> tuple[Path, str | None]:
    """Splits FILE:KEY, unless a file has that whole name."""
    found = None if os.path.exists(given) else KEYED.fullmatch(str(given))
    return (Path(found[1]), found[2]) if found else (given, None)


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
def read_matrices(given: Path) -> Tensor:
    """The matrices of FILE or FILE:KEY in float64, as a symmetric batch."""
    path, key = file_and_key(given)
    read_bytes(path, 0)
    try:
        reader = next((r for end, r in READERS.items() if path.name.lower().endswith(end)), None)
        if reader is None:
            raise BadInput(f"its name must end in {', '.join(READERS)}")
        with warnings.catch_warnings(action="ignore"):
            return symmetrized(reader(path, key, check_shape))
    except BadInput as error:
        is_named = str(error).startswith((f"{path}:", f"{path},"))
        raise BadInput(str(error) if is_named else f"{path}: {error}") from None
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
