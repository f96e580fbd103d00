"""A patch: which of torch's operators it replaces, and its report."""

import functools
import threading
import warnings
from collections import Counter
from typing import Self

import torch

from potrf.ops import aten, general, replacement
from potrf.ops.coverage import Reason
from potrf.ops.dispatch import TORCH_INV_EX, TORCH_SOLVE_EX
from potrf.ops.replacement import (
    CheckedReplacement,
    CompositeReplacement,
    FactorReplacement,
    InverseReplacement,
    Replacement,
)

CHOLESKY_FAMILY = (
    FactorReplacement("linalg_cholesky_ex", "cholesky", aten.linalg_cholesky_ex, 1, "L"),
    Replacement("cholesky_solve", "cholesky_solve", aten.cholesky_solve, 2),
    InverseReplacement("cholesky_inverse", "cholesky_inverse", aten.cholesky_inverse, 1),
    Replacement(
        "linalg_solve_triangular", "solve_triangular", aten.linalg_solve_triangular, 2, "out"
    ),
)
# torch's aliases of these call them, and so does its logdet.
LU_FAMILY = (
    CheckedReplacement("solve", general.linalg_solve, 2, TORCH_SOLVE_EX, "torch.linalg.solve"),
    CheckedReplacement("inv", general.linalg_inv, 1, TORCH_INV_EX, "linalg.inv"),
    CompositeReplacement("slogdet", general.linalg_slogdet, 1),
)

changing = threading.RLock()


@functools.cache
def installed(one: Replacement) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    if replacement.DEVICE_KEY == "CUDA" and not torch.backends.cuda.is_built():
        return library  # this build of torch has no kernels to replace
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        one.install(library)
    return library


class Patch:
    """In force from its making until it is undone, or its `with` block ends."""

    def __init__(self, spd: bool = False, wait: bool = False) -> None:
        replacements = (*CHOLESKY_FAMILY, *LU_FAMILY * bool(spd))
        self._waits = bool(wait)
        # Each one's counts while this patch was in force, less their totals at its latest start.
        self._counts = {each: Counter[Reason | None]() for each in replacements}
        self.__enter__()

    def undo(self) -> None:
        """torch's kernels run again once every patch has been undone. Twice does no harm."""
        with changing:
            for each, counts in self._counts.items():
                if self in each.patches:
                    each.patches = {
                        key: waits for key, waits in each.patches.items() if key is not self
                    }
                    counts.update(each.counts.copy())

    def report(self) -> str:
        """A table of the calls on GPU tensors while this patch was in force, in any thread.

        For each function it has how many ran on potrf, how many went to torch, and why.
        """
        lines = [f"{'function':16} {'potrf':>9} {'torch':>9}  why torch"]
        for each, counts in self._counts.items():
            with changing:
                theirs = counts + Counter(each.counts.copy() if self in each.patches else {})
            ours = theirs.pop(None, 0)
            reasons = "; ".join(f"{why} ({count:,})" for why, count in theirs.most_common())
            lines.append(f"{each.title:16} {ours:9,} {theirs.total():9,}  {reasons}".rstrip())
        return "\n".join(lines)

    def __enter__(self) -> Self:
        with changing:
            for each, counts in self._counts.items():
                installed(each)
                if self not in each.patches:
                    counts.subtract(each.counts.copy())
                    each.patches = each.patches | {self: self._waits}
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()
