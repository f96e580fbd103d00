"""A matrix as rows of text, from a spreadsheet or from numpy's savetxt. numpy reads the numbers."""

import csv
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from potrf.harness.errors import BadInput
from potrf.harness.files import read_text

MAX_TABLE_BYTES = 1 << 30
MAX_QUOTED = 30  # characters of a cell
SPELLINGS = str.maketrans("dD\N{MINUS SIGN}", "ee-")
# A cell that is empty, or is meant as a number, however badly it is written.
NO_WORD = re.compile(r"|\W*(nan|inf|\d[\d\Wde]*)", re.IGNORECASE)
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")  # a thousand times more, or a decimal comma

Row = tuple[int, list[str]]  # a line's number, and its cells up to the last that is not empty


def rows_of(text: str) -> list[Row]:
    """Those that are not empty or comments. The last with a digit shows the separator."""
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), 1)
        if re.search(r'[^\s,;"]', line) and not line.lstrip().startswith("#")
    ]
    last = next((line.strip() for _, line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((each for each in "\t;," if each in last), None)
    rows = []
    for number, line in lines:
        cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        cells = [each.strip().strip('"') for each in cells]
        while not cells[-1]:
            cells.pop()
        rows.append((number, cells))
    return rows


def numbers_in(cells: Sequence[str], decimal_mark: str = ",") -> np.ndarray | None:
    line = "\t".join(each or "?" for each in cells).translate(SPELLINGS).replace(decimal_mark, ".")
    try:
        numbers = np.loadtxt([line], delimiter="\t", comments=None, ndmin=1)
    except ValueError:
        return None
    return numbers if len(numbers) == len(cells) else None


def is_title(cells: Sequence[str], width: int) -> bool:
    """It starts with a word. If it is as wide as the matrix, it ends with one too."""
    return not (
        NO_WORD.fullmatch(cells[0]) or (len(cells) == width and NO_WORD.fullmatch(cells[-1]))
    )


def refusal(number: int, cells: Sequence[str], cell: str, cause: str) -> BadInput:
    return BadInput(f"line {number}, column {cells.index(cell) + 1}: {cell[:MAX_QUOTED]!r} {cause}")


def decimal_mark_of(rows: Sequence[Row]) -> str:
    """A comma inside a cell is one, if the file shows that it cannot be grouping thousands."""
    commas = [(*row, cell) for row in rows for cell in row[1] if "," in cell]
    if not commas:
        return "."
    has_points = any("." in cell for _, cells in rows for cell in cells)
    if has_points or all(GROUPED.fullmatch(cell) for *_, cell in commas):
        raise refusal(*commas[0], "is ambiguous: save numbers with no separator of thousands")
    return ","


def read_table(path: Path, check_shape: Callable[[Sequence[int]], None]) -> np.ndarray:
    """The matrix in float64, from under any titles."""
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise BadInput(f"too large: the limit for text is {MAX_TABLE_BYTES >> 30} GiB")
    rows = rows_of(read_text(path, size))
    width = len(rows[-1][1]) if rows else 0
    rows = [*itertools.dropwhile(lambda row: is_title(row[1], width), rows)]
    if not rows:
        raise BadInput("it has no rows of numbers")
    n = max(len(cells) for _, cells in rows)
    check_shape((n, n))
    mark, matrix = decimal_mark_of(rows), []
    for number, cells in rows:
        matrix.append(numbers_in(cells, mark))
        if matrix[-1] is None:
            bad = next(each for each in cells if numbers_in([each], mark) is None)
            raise refusal(number, cells, bad, "is not a number: save the matrix alone, unlabelled")
        if len(cells) < n:
            raise BadInput(f"line {number} has {len(cells)} numbers, and another line has {n}")
    if len(rows) != n:
        raise BadInput(
            f"not square: it has {len(rows)} rows of {n} numbers, from line {rows[0][0]}"
        )
    return np.array(matrix)
