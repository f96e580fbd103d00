"""Files of arrays, each read by its usual library.

A reader takes a path, a key or None, and a function that may refuse a shape. It calls that before
it makes anything of that size.
"""

import math
import pickle
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from potrf.harness.errors import BadInput

MAX_LISTED = 20  # keys
SPARSE_MEMBERS = {"format", "shape", "data"}  # which scipy's save_npz always writes

Check = Callable[[Sequence[int]], None]


def chosen_key(keys: Collection[str], key: str | None) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return next(iter(keys)) if key is None else key
    if not keys:
        raise BadInput("it holds no arrays")
    listed = ", ".join([*keys][:MAX_LISTED]) + ", ..." * (len(keys) > MAX_LISTED)
    cause = f"it holds {len(keys)} arrays" if key is None else f"it has no array {key!r}"
    raise BadInput(f"{cause}: choose one with FILE:KEY, from {listed}")


def refuse_key(key: str | None) -> None:
    if key is not None:
        raise BadInput(f"it holds one array, which has no name: leave out ':{key}'")


def from_numpy(array: Any) -> Tensor:
    """It may be one of scipy's sparse arrays, whose indices that library trusts unless asked."""
    if array.dtype.kind not in "biuf":
        raise BadInput(f"not real: it holds {array.dtype}")
    if hasattr(array, "check_format"):
        array.check_format(full_check=True)
    dense = array.toarray() if hasattr(array, "toarray") else array
    return torch.from_numpy(np.array(dense, "f2" if dense.dtype.str[1:] == "f2" else "f8"))


def from_torch(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        raise BadInput(f"not real: it holds {tensor.dtype}")
    return tensor.detach().to_dense()


def read_npy(path: Path, key: str | None, check_shape: Check) -> Tensor:
    refuse_key(key)
    array = np.lib.format.open_memmap(path, "r")
    check_shape(array.shape)
    return from_numpy(array)


def shapes_in_npz(path: Path) -> Iterator[tuple[str, Sequence[int]]]:
    with zipfile.ZipFile(path) as archive:
        for name in (each for each in archive.namelist() if each.endswith(".npy")):
            with archive.open(name) as member:
                is_first = np.lib.format.read_magic(member) == (1, 0)
                header = np.lib.format.read_array_header_1_0
                header = header if is_first else np.lib.format.read_array_header_2_0
                yield name.removesuffix(".npy"), header(member)[0]


def read_npz(path: Path, key: str | None, check_shape: Check) -> Tensor:
    shapes = dict(shapes_in_npz(path))
    with np.load(path) as arrays:
        if not shapes.keys() >= SPARSE_MEMBERS:
            check_shape(shapes[key := chosen_key(shapes, key)])
            return from_numpy(arrays[key])
        refuse_key(key)
        check_shape((math.isqrt(max(map(math.prod, shapes.values()))),) * 2)  # what is stored
        check_shape(arrays["shape"].tolist())
    import scipy.sparse  # which few runs should wait for

    return from_numpy(scipy.sparse.load_npz(path))


def read_mat(path: Path, key: str | None, check_shape: Check) -> Tensor:
    """MATLAB stacks matrices along the last dimensions."""
    import scipy.io

    try:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
    except NotImplementedError:
        raise BadInput("it is in MATLAB's format 7.3: save it again with -v7") from None
    shape = shapes[key := chosen_key(shapes, key)]
    if len(shape) < 2:
        raise BadInput(f"{key} is not a matrix of numbers")
    check_shape((*shape[2:], *shape[:2]))
    return from_numpy(scipy.io.loadmat(path, variable_names=[key])[key]).movedim((0, 1), (-2, -1))


def read_safetensors(path: Path, key: str | None, check_shape: Check) -> Tensor:
    from safetensors import safe_open

    with safe_open(path, "pt") as tensors:
        key = chosen_key(tensors.keys(), key)
        check_shape(tensors.get_slice(key).get_shape())
        return from_torch(tensors.get_tensor(key))


def tensors_in(saved: object, *place: object) -> Iterator[tuple[str, Tensor]]:
    """Each has the keys and indices that lead to it, joined by dots."""
    if isinstance(saved, Tensor):
        yield ".".join(map(str, place)), saved
    elif isinstance(saved, dict | list | tuple):
        for name, inner in saved.items() if isinstance(saved, dict) else enumerate(saved):
            yield from tensors_in(inner, *place, name)


def read_pt(path: Path, key: str | None, check_shape: Check) -> Tensor:
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise BadInput("not a file of tensors alone: save a tensor with torch.save") from None
    if isinstance(saved, Tensor):
        refuse_key(key)
    tensors = dict(tensors_in(saved))
    check_shape((tensor := tensors[chosen_key(tensors, key)]).shape)
    return from_torch(tensor)
