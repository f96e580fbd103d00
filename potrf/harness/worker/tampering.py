"""Noticing that an entry has changed the code that checks and times it."""

import inspect
import os
import sys
import time
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from potrf.harness.errors import Fault
from potrf.ops.dispatch import active_modes

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
CLOCKS = (time, torch.cuda, torch.cuda.Event, torch.cuda.Stream)
ARITHMETIC = (torch, torch.linalg, torch.Tensor)
OWN = ("potrf.harness.worker.", "potrf.harness.results.")
# What those modules reach without naming it, as torch's own wrappers do.
UNNAMED = {"__new__", "__getattribute__", "__torch_function__", "current_stream"}
OPERATORS = {"matmul", "sub", "truediv", "gt", "bool", "float", "int", "getitem"}


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def with_classes(modules: Iterable[types.ModuleType]) -> Iterator[Any]:
    for module in modules:
        yield module
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == module.__name__:
                yield value


def identity(owner: Any, name: str) -> tuple[object, object]:
    value = getattr(owner, name, None)
    value = value.__func__ if inspect.ismethod(value) else value
    if inspect.isfunction(value) and value.__code__.co_filename.startswith(TORCH_FOLDER):
        value = inspect.unwrap(value)  # torch's compiler wraps some of torch when it is imported
    return value, value.__code__ if inspect.isfunction(value) else None


class Seals:
    """Made before the entry is imported. It holds all of the harness's and the reference's own
    names, and those of torch and `time` that they use. An entry may patch any other."""

    def __init__(self, reference: types.ModuleType) -> None:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(OWN)]
        checkers = [
            reference,
            *(m for m in modules if m.__name__.endswith(("checks", "clock", "stage", "timing"))),
        ]
        functions = (
            inspect.unwrap(value)
            for owner in with_classes(checkers)
            for value in vars(owner).values()
            if inspect.isfunction(value)
        )
        used = UNNAMED | {name for each in functions for name in names_in(each.__code__)}
        used |= {name for name in dir(torch.Tensor) if name[2:-2] in OPERATORS}

        places = [(owner, name) for owner in (*CLOCKS, *ARITHMETIC) for name in used]
        places = [
            (owner, name) for owner, name in places if name in dir(owner) and name != "__dict__"
        ]
        for owner in with_classes([reference, *modules]):
            places += [(owner, name) for name in vars(owner) if not name.startswith("__")]
        self.sealed = [(owner, name, identity(owner, name)) for owner, name in places]
        self.hooks = sys.getprofile(), sys.gettrace()

    def check(self) -> None:
        for owner, name, (value, code) in self.sealed:
            if (found := identity(owner, name))[0] is not value or found[1] is not code:
                is_clock = owner in CLOCKS or owner.__name__.endswith(("clock", "timing"))
                what = "timer" if is_clock else "checker"
                raise Fault(f"it patched the {what}: it replaced {owner.__name__}.{name}", True)
        if active_modes() or (sys.getprofile(), sys.gettrace()) != self.hooks:
            raise Fault(
                "it left a hook or a torch mode in place, which runs inside the checks", True
            )
