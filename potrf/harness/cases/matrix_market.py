"""Matrix Market files. numpy reads the numbers, and refuses anything that is not one."""

import dataclasses
import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from potrf.harness.errors import BadInput

BANNER = "%%MatrixMarket matrix FORMAT FIELD SYMMETRY"
# The words that may stand for each of the banner's last three.
CHOICES = {
    "format": ("coordinate", "array"),
    "field": ("real", "double", "integer", "pattern"),
    "symmetry": ("general", "symmetric", "hermitian"),
}
FORTRAN_EXPONENTS = str.maketrans("dD", "ee")
MAX_QUOTED = 60  # characters of a line


@dataclasses.dataclass
class Lines:
    """The lines of a file that are not blank or comments, and which of them was read last."""

    numbered: Iterator[tuple[int, str]]
    number: int = 1
    text: str = ""

    def __iter__(self) -> Iterator[str]:
        for number, line in self.numbered:
            if text := line.partition("%")[0].strip():
                self.number, self.text = number, text
                yield text.translate(FORTRAN_EXPONENTS)

    def refusal(self, cause: str) -> BadInput:
        advice = "; write numbers with a decimal point, and no commas" * ("," in self.text)
        return BadInput(f"line {self.number}, {self.text[:MAX_QUOTED]!r}, {cause}{advice}")

    def read(self, count: int, kinds: Sequence[tuple[str, type]]) -> np.ndarray:
        """Up to `count` lines, each with a number of each of these names and types."""
        try:
            return np.loadtxt(iter(self), list(kinds), ndmin=1, max_rows=count)
        except ValueError:
            raise self.refusal(f"must be just: {' '.join(name for name, _ in kinds)}") from None


def read_banner(line: str) -> list[str]:
    words = line.lower().split()
    if len(words) != 5 or words[:2] != BANNER.lower().split()[:2]:
        raise BadInput(f"not in Matrix Market format: its first line must be {BANNER}")
    for word, (name, choices) in zip(words[2:], CHOICES.items(), strict=True):
        if word not in choices:
            raise BadInput(f"its {name} is {word!r}, and must be one of {', '.join(choices)}")
    return words[2:]


def read_entries(lines: Lines, count: int, kinds: Sequence[tuple[str, type]]) -> np.ndarray:
    entries = lines.read(count, kinds)
    if len(entries) < count:
        raise BadInput(f"cut short: it has {len(entries):,} of its {count:,} entries")
    if any(lines):
        raise lines.refusal(f"is past the {count:,} entries that the file's sizes call for")
    return entries


def from_array(lines: Lines, n: int, is_triangle: bool) -> np.ndarray:
    """Values go down the columns."""
    is_listed = np.tri(n, dtype=bool) if is_triangle else np.ones((n, n), bool)
    matrix = np.zeros((n, n))
    matrix.T[is_listed.T] = read_entries(lines, int(is_listed.sum()), [("value", float)])["value"]
    return matrix


def from_coordinates(lines: Lines, n: int, count: int, has_values: bool) -> np.ndarray:
    """The values of an entry that is listed again add up, as they do in assembly."""
    kinds = [("row", int), ("column", int), *[("value", float)] * has_values]
    entries = read_entries(lines, count, kinds)
    places = np.stack([entries["row"], entries["column"]])
    if (is_outside := ((places < 1) | (places > n)).any(0)).any():
        row, column = places[:, is_outside.argmax()]
        raise BadInput(f"entry ({row}, {column}) is outside rows and columns 1 to {n}")
    matrix = np.zeros((n, n))
    np.add.at(matrix, tuple(places - 1), entries["value"] if has_values else 1)
    return matrix


def parse(file: Iterable[str], check_shape: Callable[[Sequence[int]], None]) -> np.ndarray:
    numbered = enumerate(file, 1)
    form, field, symmetry = read_banner(next((line for _, line in numbered if line.strip()), ""))
    lines, names = Lines(numbered), ["rows", "columns", *["entries"] * (form == "coordinate")]
    found = lines.read(1, [(name, int) for name in names]).tolist()
    if not found or min(found[0]) < 0:
        raise BadInput(f"its banner must be followed by a line of: {' '.join(names)}")
    n, columns, *count = found[0]
    check_shape((n, columns))
    if form == "array":
        return from_array(lines, n, symmetry != "general")
    matrix = from_coordinates(lines, n, count[0], field != "pattern")
    # A symmetric file may list an entry in either triangle, or in both.
    return matrix if symmetry == "general" else np.where(matrix == 0, matrix.T, matrix)


def read_matrix_market(path: Path, check_shape: Callable[[Sequence[int]], None]) -> np.ndarray:
    """The matrix in float64, or one triangle of it. `check_shape` may refuse it beforehand."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        return parse(file, check_shape)
