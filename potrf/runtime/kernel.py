"""A kernel as Python knows it, and the one translation unit from which it is compiled."""

import ctypes
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Struct(ctypes.Structure):
    """The device code's struct of the same name. The compiler checks every field's place."""

    def replace(self, **changes: Any) -> Self:
        copy = type(self).from_buffer_copy(self)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    @classmethod
    def places(cls) -> Iterator[tuple[str, int]]:
        """C++ expressions for the sizes and offsets, each with the value that Python has."""
        yield f"sizeof({cls.__name__})", ctypes.sizeof(cls)
        for name, kind, *_ in cls._fields_:
            yield f"OFFSET_OF({cls.__name__}, {name})", getattr(cls, name).offset
            yield f"sizeof({cls.__name__}::{name})", ctypes.sizeof(kind)
            element: Any = kind._type_ if issubclass(kind, ctypes.Array) else kind
            if issubclass(element, Struct):
                yield from element.places()


def words_of(struct: ctypes.Structure) -> memoryview:
    """The same memory as 64-bit words, which a cold host sets sooner than it does fields."""
    return memoryview(struct).cast("B").cast("Q")


class Kernel(NamedTuple):
    """A `__global__` function of namespace potrf, whose one argument is a struct."""

    header: str  # as an #include names it
    name: str  # with its template arguments
    params: type[Struct]
    assumes: tuple[str, ...] = ()  # C++ conditions that hold Python's numbers to the device code's
    defines: tuple[str, ...] = ()  # macros, each a name, a space and a value
    first_headers: tuple[str, ...] = ()  # included before its own

    def defining(self, macro: str) -> "Kernel":
        return self._replace(defines=(*self.defines, macro))


def reached_headers(headers: Iterable[str], sources: Mapping[str, str]) -> list[str]:
    """Each of `headers`, after all that it includes."""
    order: list[str] = []

    def visit(name: str) -> None:
        if name not in order:
            for included in INCLUDE.findall(sources[name]):
                visit(included)
            order.append(name)

    for header in headers:
        visit(header)
    return order


def join_headers(names: list[str], sources: Mapping[str, str]) -> str:
    """The headers as one text, in which every line keeps its number."""
    return "".join(INCLUDE.sub("", sources[name]).replace("#pragma once", "") for name in names)


def assertions(kernel: Kernel) -> str:
    conditions = [f"{each} == {value}" for each, value in dict(kernel.params.places()).items()]
    lines = (
        f'static_assert({each}, "Python assumes {each}");\n'
        for each in (*conditions, *kernel.assumes)
    )
    return f'#line 1 "assumptions of {kernel.name}"\nusing namespace potrf;\n{"".join(lines)}'


def translation_unit(kernel: Kernel, sources: Mapping[str, str]) -> str:
    macros = "".join(f"#define {each}\n" for each in kernel.defines)
    headers = reached_headers((*kernel.first_headers, kernel.header), sources)
    return macros + join_headers(headers, sources) + assertions(kernel)
