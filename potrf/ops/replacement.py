"""Putting potrf's kernels behind one of torch's operators, in the dispatcher.

The kernel at the Autograd key takes plain eager calls, and gives them potrf's backward pass. That
at the device's key takes the rest, such as those of compiled code, of torch.func and of
checkpointed code, whose derivatives are then torch's formulas over potrf's solves.

The dispatcher's table cannot be changed safely while another thread calls through it. So the
kernels are installed once, and pass every call on to torch's own while no patch is in force. Each
trip from the dispatcher through Python costs microseconds, so a call with no derivative makes one.
So does one with a derivative, if torch's kernel is also to be found at the CPU's key.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from potrf.factor.control import TooLarge
from potrf.ops.arguments import ArgumentError, fill_out
from potrf.ops.cholesky_inverse import CHOLESKY_INVERSE
from potrf.ops.coverage import KERNEL_DTYPES, UNSUPPORTED, Reason, leave_to_torch, why_torch
from potrf.ops.derivatives import Results, Tensors
from potrf.ops.dispatch import (
    CPU_KEYS,
    SHARED_WITH_CPU,
    are_on_current_card,
    are_plain,
    below_autograd,
    call_below_autograd,
    has_tangent,
    is_capturing,
    needs_gradient,
    plain_keys,
    raise_as_torch_does,
    saved_tensors_are_hooked,
    untraced,
)
from potrf.ops.general import Declined
from potrf.ops.plan_cache import NotLoaded
from potrf.ops.verdicts import check_info
from potrf.runtime.background import are_built
from potrf.runtime.errors import BuildError

DEVICE_KEY = "CUDA"
BUILDING = "kernels were being built"
NO_ROOM = "no room for a workspace"
TRANSFORMED = "under a transform, a mode or a checkpoint"
REASON_TYPES = frozenset(get_args(Reason))


def autograd_key() -> str:
    return f"Autograd{DEVICE_KEY}"


def torchs(name: str, key: str) -> Callable[..., Any]:
    """The kernel that is now at this key of an operator of aten's."""
    call: Callable[..., Any] = torch.library.get_kernel(f"aten::{name}", key).call_boxed
    return call


def fill_outs(outs: Tensors, results: Results) -> Results:
    if isinstance(results, Tensor):
        return fill_out(outs[0], results, by_columns=True)
    return fill_out(outs[0], results[0], by_columns=True), fill_out(outs[1], results[1])


class Replacement:
    """For the operator of aten's that has this name, and whose first `count` arguments are tensors.

    `ours` takes whether to record derivatives, and then the operator's arguments.
    """

    is_composite = False  # if so, torch's kernel at the Autograd key never reaches the device's
    multiplies = True  # in TF32, even with no derivative
    by_torch: Callable[..., Any] | None = None  # for a plain call, in place of torch's kernel

    def __init__(
        self, name: str, title: str, ours: Callable[..., Any], count: int, out_overload: str = ""
    ) -> None:
        self.name, self.title, self.ours = name, title, ours
        self.last, self.out_overload = count - 1, out_overload
        # For each patch in force, whether it waits for kernels. The dict is replaced, not changed.
        self.patches: dict[object, bool] = {}
        # All calls so far, by why they went to torch. Ours are under None.
        self.counts: dict[Reason | None, int] = collections.defaultdict(int)

    def install(self, library: torch.library.Library) -> Callable[..., Any]:
        """Returns the kernel at the Autograd key.

        Calls in other dtypes gain nothing, so they are passed on in as few steps as can be.
        """
        counts, last, plain = self.counts, self.last + 1, plain_keys(DEVICE_KEY)
        on_device, on_autograd = torchs(self.name, DEVICE_KEY), torchs(self.name, autograd_key())
        by_torch = self.by_torch or on_device
        may_bypass = DEVICE_KEY == "CUDA" and self.name in SHARED_WITH_CPU

        # A kernel's arguments are the dispatcher's keys, and then the operator's.
        @untraced
        def at_autograd(*given: Any, **named: Any) -> Any:
            first = given[1]
            records = (first.requires_grad or given[last].requires_grad) and is_grad_enabled()
            if first.dtype in KERNEL_DTYPES and self.patches:
                if given[0].raw_repr() != plain or forward_ad._current_level >= 0:
                    results = self.transformed(*given)
                else:
                    results = self.attempt(records, given[1:], named)
                    if results is None and not records:
                        with below_autograd():
                            return by_torch(*given, **named)
                return on_autograd(*given, **named) if results is None else results
            if given[0].raw_repr() == plain and forward_ad._current_level < 0:
                if not records:
                    counts[first.dtype] += 1
                    with below_autograd():
                        return by_torch(*given, **named)
                if may_bypass and are_on_current_card(first, given[last]):
                    counts[first.dtype] += 1
                    return on_autograd(CPU_KEYS, *given[1:], **named)
            if self.is_composite:
                counts[first.dtype] += 1
            return on_autograd(*given, **named)

        def hook(attempt: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
            @untraced
            def at_device(*given: Any, **named: Any) -> Any:
                if (dtype := given[1].dtype) not in KERNEL_DTYPES:
                    counts[dtype] += 1
                elif self.patches and (results := attempt(False, given[1:], named)) is not None:
                    return results
                return theirs(*given, **named)

            return at_device

        library.impl(self.name, at_autograd, autograd_key(), with_keyset=True)
        library.impl(self.name, hook(self.attempt, on_device), DEVICE_KEY, with_keyset=True)
        if self.out_overload:
            name = f"{self.name}.{self.out_overload}"
            kernel = hook(self.attempt_with_out, torchs(name, DEVICE_KEY))
            library.impl(name, kernel, DEVICE_KEY, with_keyset=True)
        return at_autograd

    def must_wait(self, tensor: Tensor) -> bool:
        """A graph would keep torch's kernels for ever, and some of them cannot be captured."""
        asked = any(self.patches.values())
        return asked or torch.are_deterministic_algorithms_enabled() or is_capturing(tensor)

    def run(self, records: bool, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Our results, or else a string that says why the call is for torch after all."""
        try:
            while True:
                try:
                    return self.ours(records, *given, **named)
                except NotLoaded as missing:
                    if not (self.must_wait(given[0]) or are_built(missing.gpu, missing.kernels)):
                        return BUILDING
                    missing.load()
        except Declined as refusal:
            return refusal.args[0]
        except (ArgumentError, TooLarge):
            return "a shape that potrf refuses"  # torch has its own words for it, or may manage
        except torch.OutOfMemoryError:
            return NO_ROOM
        except BuildError as error:
            leave_to_torch(given[0].get_device(), error)
            return UNSUPPORTED

    def attempt(self, records: bool, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Our results, or None if the call is for torch. It counts the call, unless that will come
        back at the device's key."""
        outcome: Any = why_torch(given[0], given[self.last], records or self.multiplies)
        if outcome is None:
            # Checkpointing pairs the tensors that two runs save, and only one may be patched.
            is_hooked = records and saved_tensors_are_hooked()
            outcome = TRANSFORMED if is_hooked else self.run(records, given, named)
        if type(outcome) not in REASON_TYPES:
            self.counts[None] += 1
            return outcome
        if self.is_composite or not records:
            self.counts[outcome] += 1
        return None

    def transformed(self, keys: Any, *given: Any) -> Any:
        """The same for a call that other keys have work on, and whose derivatives torch records."""
        if self.is_composite:
            self.counts[TRANSFORMED] += 1

    def check(self, A: Tensor, info: Tensor, caller: str) -> None:
        """Waits for the `info` of A's factors, whoever makes them, and raises as torch does."""
        is_ours = self.patches and why_torch(A, A) is None
        (check_info if is_ours else raise_as_torch_does)(info, caller)

    def attempt_with_out(self, _: bool, given: Sequence[Any], named: dict[str, Any]) -> Any:
        options = {name: each for name, each in named.items() if type(each) is bool}
        check_errors = options.pop("check_errors", False)  # the outputs are filled first
        outs = [each for each in named.values() if type(each) is not bool]
        for out, dtype in zip(outs, (given[0].dtype, torch.int32), strict=False):
            if out.dtype is not dtype or out.get_device() != given[0].get_device():
                self.counts["an out= of another dtype or device"] += 1
                return None
        if (results := self.attempt(False, given, options)) is None:
            return None
        try:
            filled = fill_outs(outs, results)
        except torch.OutOfMemoryError:
            self.counts[None] -= 1
            self.counts[NO_ROOM] += 1
            return None
        if check_errors:
            raise_as_torch_does(filled[1], "linalg.cholesky_ex")
        return filled


class CompositeReplacement(Replacement):
    """For an operator that torch makes of others, which record their own derivatives."""

    is_composite = True

    def __init__(self, name: str, ours: Callable[..., Any], count: int) -> None:
        super().__init__(f"linalg_{name}", name, ours, count)


class CheckedReplacement(CompositeReplacement):
    """For one that is torch's `unchecked` function and a look at its `info`. A quicker look makes
    up for some of the time that a call loses before it goes to torch."""

    def __init__(
        self,
        name: str,
        ours: Callable[..., Any],
        count: int,
        unchecked: Callable[..., Any],
        caller: str,
    ) -> None:
        def by_torch(_keys: object, *given: Tensor, **named: bool) -> Any:
            result, info = unchecked(*given, **named)
            self.check(given[0], info, caller)
            return result

        super().__init__(name, ours, count)
        self.by_torch = by_torch


class FactorReplacement(Replacement):
    """For `cholesky_ex`. A plain call of `cholesky` comes straight to it, and so gets a quicker
    look at `info` than torch's. That makes up for the trip through Python."""

    multiplies = False

    def install(self, library: torch.library.Library) -> Callable[..., Any]:
        unchecked, plain = super().install(library), plain_keys(DEVICE_KEY)
        on_autograd = torchs("linalg_cholesky", autograd_key())

        @untraced
        def checked(keys: Any, A: Tensor, **named: bool) -> Any:
            if keys.raw_repr() != plain:
                return on_autograd(keys, A, **named)
            L, info = unchecked(keys, A, **named)
            self.check(A, info, "linalg.cholesky")
            return L

        library.impl("linalg_cholesky", checked, autograd_key(), with_keyset=True)
        return unchecked


class InverseReplacement(Replacement):
    """torch's own forward derivative of this operator is wrong, so it must never be recorded."""

    def install(self, library: torch.library.Library) -> Callable[..., Any]:
        """torch's kernel calls the `out` overload from below autograd. So that is replaced above,
        or a call that goes to torch would come by twice."""
        name = f"{self.name}.out"
        on_autograd = torchs(name, autograd_key())

        @untraced
        def with_out(keys: Any, *given: Any, out: Tensor) -> Any:
            if self.patches:
                if not are_plain((given[0], out)) or needs_gradient((given[0], out)):
                    self.counts[TRANSFORMED] += 1
                elif (filled := self.attempt_with_out(False, given, {"out": out})) is not None:
                    return filled
            return on_autograd(keys, *given, out=out)

        library.impl(name, with_out, autograd_key(), with_keyset=True)
        return super().install(library)

    def transformed(self, keys: Any, *given: Any) -> Any:
        factor, upper = given[0], any(given[1:])
        if not has_tangent(factor) or why_torch(factor, factor):
            return None
        inverse = call_below_autograd(torch.ops.aten.cholesky_inverse.default, keys, factor, upper)
        return CHOLESKY_INVERSE.record(inverse, factor, upper)
