"""Putting potrf's kernels behind torch's own operators, in the dispatcher.

An operator's kernel at the Autograd key takes plain eager calls, and gives them potrf's backward
pass. That at the device's key takes the rest, such as those of compiled code, of torch.func and of
checkpointed code, whose derivatives are then torch's formulas over potrf's solves.

The dispatcher's table cannot be changed safely while another thread calls through it. So the
kernels are installed once, and pass every call on to torch's own while no patch is in force.
"""

import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from potrf.ops import cholesky
from potrf.ops.arguments import ArgumentError, check_square, fill_out
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.cholesky_solve import CHOLESKY_SOLVE
from potrf.ops.derivatives import Changes, Formulas, Results, Tensors, Wanted, recorder
from potrf.ops.dispatch import (
    are_plain,
    call_below_autograd,
    has_tangent,
    needs_gradient,
    raise_as_torch_does,
    saved_tensors_are_hooked,
    untraced,
)
from potrf.ops.solve_triangular import SOLVE_TRIANGULAR
from potrf.runtime.allocator import allocator
from potrf.runtime.errors import BuildError
from potrf.runtime.nvrtc import target_for
from potrf.solve.operands import Operand, Sizes, TooLarge

DEVICE_KEY = "CUDA"
MAX_SIDE_WITH_SLOW_TF32 = 256


# ---- torch's factor lies by columns, whether it is the lower or the upper one


def factor_by_columns(A: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    check_square(A.shape)
    factor = allocator_by_columns(A.device, A.shape)()
    info = cholesky.run_kernels(A, "highest", False, upper, factor.mT if upper else factor)[1]
    if check_errors:
        raise_as_torch_does(info, "linalg.cholesky_ex")
    return factor, info


@functools.lru_cache(maxsize=256)
def allocator_by_columns(device: torch.device, shape: Sizes) -> Callable[[], Tensor]:
    return allocator(device, shape, torch.float32, Operand.result(shape, by_columns=True).strides)


def factor_tangent(kept: Tensors, tangents: Tensors, upper: bool, _: bool) -> Tensor:
    return (
        cholesky.tangent([kept[0].mT], tangents).mT if upper else cholesky.tangent(kept, tangents)
    )


def factor_gradients(kept: Tensors, G: Tensor, wanted: Wanted, upper: bool, _: bool) -> Changes:
    L, G = (kept[0].mT, G.mT) if upper else (kept[0], G)
    return cholesky.gradients([L], G, wanted)


FACTOR_FORMULAS = Formulas(cholesky.FORMULAS.keep, factor_tangent, factor_gradients)


cards_left_to_torch: set[int] = set()


def leave_to_torch(device: int, cause: object) -> None:
    """From now on, with one warning."""
    if device not in cards_left_to_torch:
        cards_left_to_torch.add(device)
        warnings.warn(f"potrf.patch() leaves cuda:{device} to torch, as {cause}", stacklevel=1)


@functools.cache
def check_card(device: int) -> None:
    if torch.version.hip:
        leave_to_torch(device, "this is a ROCm build of torch, and potrf needs an NVIDIA GPU")
        return
    try:
        target_for(torch.cuda.get_device_capability(device))
    except BuildError as error:
        leave_to_torch(device, error)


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
        if each.dtype != torch.float32 or each.get_device() != device:
            return False
        if each.dim() < 2 or not each.numel():
            return False
    check_card(device)
    if device in cards_left_to_torch:
        return False
    if multiplies and not has_fast_tf32(device):
        return min(side for each in tensors for side in each.shape[-2:]) <= MAX_SIDE_WITH_SLOW_TF32
    return True


def fill_outs(outs: Tensors, results: Results) -> Results | None:
    """None if there is no room to resize them."""
    try:
        if isinstance(results, Tensor):
            return fill_out(outs[0], results, by_columns=True)
        return fill_out(outs[0], results[0], by_columns=True), fill_out(outs[1], results[1])
    except torch.OutOfMemoryError:
        return None


@dataclasses.dataclass
class Replacement:
    """For an operator of aten's whose arguments are `count` tensors, and then these options."""

    name: str
    out_overload: str  # empty if that calls the operator itself
    options: dict[str, bool]
    count: int
    kernel: Callable[..., Results]
    record: Callable[..., Any]

    def install(self, library: torch.library.Library) -> None:
        kernels: list[tuple[str, str, Callable[..., Any]]] = [
            (self.name, DEVICE_KEY, functools.partial(self.call, False)),
            (self.name, f"Autograd{DEVICE_KEY}", functools.partial(self.call, True)),
        ]
        if self.out_overload:
            kernels.append((f"{self.name}.{self.out_overload}", DEVICE_KEY, self.call_with_out))
        torchs = [torch.library.get_kernel(f"aten::{name}", key) for name, key, _ in kernels]
        for (name, key, ours), theirs in zip(kernels, torchs, strict=True):
            kernel = untraced(functools.partial(ours, theirs.call_boxed))
            library.impl(name, kernel, key, with_keyset=True)

    def attempt(self, records: bool, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Our results, or None if the call is for torch."""
        tensors = given[: self.count]
        if not Patch.in_force:
            return None
        # Checkpointing pairs the tensors that two runs save, and only one of them may be patched.
        if records and (not are_plain(tensors) or saved_tensors_are_hooked()):
            return None
        if not is_covered(tensors, multiplies=records or self.kernel is not factor_by_columns):
            return None
        # The dispatcher leaves out arguments that have their defaults.
        options = [named.get(*each) for each in self.options.items()][len(given) - self.count :]
        try:
            # torch's kernel for a triangular solve is handed negated views as they are.
            values = tensors if records else [each.resolve_neg() for each in tensors]
            results = self.kernel(*values, *given[self.count :], *options)
        except (ArgumentError, TooLarge, torch.OutOfMemoryError):
            return None  # torch has its own words for the first, and may manage the others
        except BuildError as error:
            leave_to_torch(tensors[0].get_device(), error)
            return None
        wanted = records and needs_gradient(tensors)
        return self.record(results, *given, *options) if wanted else results

    def call(
        self, records: bool, torchs: Callable[..., Any], keys: object, *given: Any, **named: Any
    ) -> Any:
        results = self.attempt(records, given, named)
        return torchs(keys, *given, **named) if results is None else results

    def call_with_out(
        self, torchs: Callable[..., Any], keys: object, *given: Any, **named: Any
    ) -> Any:
        outs = [each for name, each in named.items() if name not in self.options]
        kinds = zip(outs, (torch.float32, torch.int32), strict=False)
        suit = all((out.dtype, out.device) == (dtype, given[0].device) for out, dtype in kinds)
        results = self.attempt(False, given, named | {"check_errors": False}) if suit else None
        filled = None if results is None else fill_outs(outs, results)
        if filled is None:
            results = None  # which frees their room
            return torchs(keys, *given, **named)
        if named.get("check_errors"):
            raise_as_torch_does(filled[1], "linalg.cholesky_ex")
        return filled


class InverseReplacement(Replacement):
    """torch's own forward derivative of this operator is wrong, so it must never be recorded."""

    def call(
        self, records: bool, torchs: Callable[..., Any], keys: object, *given: Any, **named: Any
    ) -> Any:
        factor = given[0]
        is_dual = records and Patch.in_force and not are_plain([factor]) and has_tangent(factor)
        if not (is_dual and is_covered([factor], multiplies=False)):
            return super().call(records, torchs, keys, *given, **named)
        upper = given[1] if len(given) > 1 else named.get("upper", False)
        inverse = call_below_autograd(torch.ops.aten.cholesky_inverse.default, keys, factor, upper)
        return self.record(inverse, factor, upper)


REPLACEMENTS = (
    Replacement(
        "linalg_cholesky_ex",
        "L",
        {"upper": False, "check_errors": False},
        1,
        factor_by_columns,
        recorder("potrf_linalg_cholesky_ex", 1, FACTOR_FORMULAS),
    ),
    *(
        kind(name, out, {"upper": False, **options}, ours.count, ours.kernel, ours.record)
        for kind, name, out, options, ours in (
            (Replacement, "cholesky_solve", "", {}, CHOLESKY_SOLVE),
            (InverseReplacement, "cholesky_inverse", "out", {}, CHOLESKY_INVERSE),
            (
                Replacement,
                "linalg_solve_triangular",
                "out",
                {"left": True, "unitriangular": False},
                SOLVE_TRIANGULAR,
            ),
        )
    ),
)


@functools.cache
def installed_library() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    if DEVICE_KEY == "CUDA" and not torch.backends.cuda.is_built():
        return library  # this build of torch has no kernels to replace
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
