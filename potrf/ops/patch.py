"""Putting potrf's kernels behind torch's own operators, in the dispatcher.

Each operator gets two kernels. The one at the Autograd key takes plain eager calls, and gives them
potrf's backward pass. The one at the device's key takes the rest, such as those of compiled code
and of torch.func, whose derivatives are then torch's formulas over potrf's solves.

The dispatcher's table cannot be changed safely while another thread calls through it. So the
kernels are installed once, and pass every call on to torch's own while no patch is in force.
"""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from potrf.ops import cholesky
from potrf.ops.arguments import ArgumentError, check_square
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.cholesky_solve import CHOLESKY_SOLVE
from potrf.ops.derivatives import Changes, Formulas, Results, Tensors, Wanted, recorder
from potrf.ops.dispatch import are_plain, needs_gradient, raise_as_torch_does, untraced
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.runtime.errors import BuildError
from potrf.runtime.nvrtc import target_for
from potrf.solve.operands import Operand, TooLarge

DEVICE_KEY = "CUDA"
MAX_SIDE_WITH_SLOW_TF32 = 256


# ---- torch's factor lies by columns, whether it is the lower or the upper one


def factor_by_columns(A: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    check_square(A.shape)
    factor = A.new_empty_strided(A.shape, strides_by_columns(A.shape))
    info = cholesky.run_kernels(A, "highest", False, upper, factor.mT if upper else factor)[1]
    if check_errors:
        raise_as_torch_does(info, "linalg.cholesky_ex")
    return factor, info


@functools.lru_cache(maxsize=256)
def strides_by_columns(shape: tuple[int, ...]) -> tuple[int, ...]:
    return Operand.result(shape, by_columns=True).strides


def factor_tangent(kept: Tensors, tangents: Tensors, upper: bool, _: bool) -> Tensor:
    return (
        cholesky.tangent([kept[0].mT], tangents).mT if upper else cholesky.tangent(kept, tangents)
    )


def factor_gradients(kept: Tensors, G: Tensor, wanted: Wanted, upper: bool, _: bool) -> Changes:
    L, G = (kept[0].mT, G.mT) if upper else (kept[0], G)
    return cholesky.gradients([L], G, wanted)


FACTOR_FORMULAS = Formulas(cholesky.FORMULAS.keep, factor_tangent, factor_gradients)


@functools.cache
def card_is_supported(device: int) -> bool:
    try:
        target_for(torch.cuda.get_device_capability(device))
    except BuildError as error:
        warnings.warn(f"potrf.patch() leaves cuda:{device} to torch, as {error}", stacklevel=1)
        return False
    return True


@functools.cache
def has_fast_tf32(device: int) -> bool:
    """Whether three TF32 products take less time than one in FP32, by the card's rated speeds."""
    major, minor = torch.cuda.get_device_capability(device)
    return major in (9, 10) or (major, minor) == (8, 0)


def is_covered(tensors: Tensors, multiplies: bool) -> bool:
    """The whole rule for which calls a patch takes, if their shapes are legal.

    `multiplies` is whether the call, or its backward pass, makes TF32 products.
    """
    device = tensors[0].get_device()
    for each in tensors:
        if each.dtype != torch.float32 or each.get_device() != device or each.is_neg():
            return False
        if each.dim() < 2 or not each.numel():
            return False
    if not card_is_supported(device):
        return False
    if multiplies and not has_fast_tf32(device):
        return min(side for each in tensors for side in each.shape[-2:]) <= MAX_SIDE_WITH_SLOW_TF32
    return True


class Replacement:
    """For an operator of aten's whose arguments are `count` tensors, and then these options."""

    def __init__(
        self,
        name: str,
        count: int,
        options: dict[str, bool],
        kernel: Callable[..., Results],
        record: Callable[..., Any],
    ) -> None:
        self.name, self.count, self.options = name, count, options
        self.kernel, self.record = kernel, record

    def install(self, library: torch.library.Library) -> None:
        keys = {DEVICE_KEY: False, f"Autograd{DEVICE_KEY}": True}
        torchs = {key: torch.library.get_kernel(f"aten::{self.name}", key) for key in keys}
        for key, records in keys.items():
            kernel = functools.partial(self.call, torchs[key].call_boxed, records)
            library.impl(self.name, untraced(kernel), key, with_keyset=True)

    def call(
        self, torchs: Callable[..., Any], records: bool, keys: object, *given: Any, **named: bool
    ) -> Any:
        tensors = given[: self.count]
        multiplies = records or self.kernel is not factor_by_columns
        if (
            Patch.in_force
            and (not records or are_plain(tensors))
            and is_covered(tensors, multiplies)
        ):
            # The dispatcher leaves out arguments that have their defaults.
            options = list((self.options | named).values())[len(given) - self.count :]
            try:
                results = self.kernel(*given, *options)
            except (ArgumentError, TooLarge):
                pass  # torch has its own words for the one, and may manage the other
            else:
                wanted = records and needs_gradient(tensors)
                return self.record(results, *given, *options) if wanted else results
        return torchs(keys, *given, **named)


REPLACEMENTS = (
    Replacement(
        "linalg_cholesky_ex",
        1,
        {"upper": False, "check_errors": False},
        factor_by_columns,
        recorder("potrf_linalg_cholesky_ex", 1, FACTOR_FORMULAS),
    ),
    *(
        Replacement(name, ours.count, options, ours.kernel, ours.record)
        for name, options, ours in (
            ("cholesky_solve", {"upper": False}, CHOLESKY_SOLVE),
            ("cholesky_inverse", {"upper": False}, CHOLESKY_INVERSE),
            (
                "linalg_solve_triangular",
                {"upper": False, "left": True, "unitriangular": False},
                SOLVE_TRIANGULAR,
            ),
        )
    ),
)


@functools.cache
def installed_library() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for replacement in REPLACEMENTS:
            replacement.install(library)
    return library


class Patch:
    """In force from its making until it is undone, or its `with` block ends."""

    in_force: set["Patch"] = set()  # noqa: RUF012
    installing = threading.Lock()

    def __init__(self) -> None:
        with Patch.installing:
            installed_library()
        Patch.in_force.add(self)

    def undo(self) -> None:
        """torch's kernels run again once every patch has been undone. Twice does no harm."""
        Patch.in_force.discard(self)

    def __enter__(self) -> Self:
        Patch.in_force.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()
