"""A case: the arguments from which one input is made."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from potrf.harness.errors import BadInput

FAMILIES = ("dense", "diagonal", "spectrum", "lowrank", "rowscale", "tridiagonal")
RANGES = {"batch": (1, 2**40), "n": (1, 2**24), "cond": (0, 300), "seed": (0, 2**63 - 1)}
KEYS = (*RANGES, "case")
SEED_STEP = 42


@dataclasses.dataclass(frozen=True)
class Case:
    batch: int
    n: int
    cond: int = 2
    seed: int = 0
    family: str = "dense"
    file: str = ""  # where the matrices of the family "file" are

    @property
    def shape(self) -> str:
        return f"{self.batch}x{self.n}"

    @property
    def label(self) -> str:
        """The shape, and the input's kind unless it is the ranked one."""
        if self.file:
            return f"{self.shape} {Path(self.file).name}"
        return self.shape if self.is_ranked_kind else f"{self.shape} {self.family} cond {self.cond}"

    @property
    def is_ranked_kind(self) -> bool:
        return self.family == "dense" and self.cond <= 2

    @property
    def nbytes(self) -> int:
        return 4 * self.batch * self.n**2

    @property
    def flops(self) -> float:
        return self.batch * self.n**3 / 3

    @property
    def inputs_per_sample(self) -> int:
        return max(1, min(50, (256 << 20) // self.nbytes))

    def sibling(self, index: int) -> "Case":
        """The case that makes input `index` of a timed sample."""
        return dataclasses.replace(self, seed=self.seed + SEED_STEP * index)


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def choose(word: str, what: str, allowed: Collection[str]) -> str:
    """The allowed word that `word` is, in any letter case."""
    if (plain := word.strip().lower()) in allowed:
        return plain
    near = difflib.get_close_matches(plain[:40], allowed, n=1)
    hint = f" (did you mean {near[0]}?)" if near else ""
    raise BadInput(f"unknown {what} {quote(word)}{hint}: allowed are {', '.join(allowed)}")


def read_number(key: str, text: str) -> int:
    least, most = RANGES[key]
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text.strip()) and least <= int(text) <= most:
        return int(text)
    kind = "a positive whole number" if least else "a whole number from 0"
    raise BadInput(f"{key} must be {kind} up to {most}, not {quote(text)}")


def make_case(fields: Mapping[str, str]) -> Case:
    """A case from the text of its fields, whose keys are among KEYS."""
    if missing := [key for key in RANGES if key not in fields]:
        raise BadInput(
            f"{', '.join(missing)} missing: a case has {', '.join(RANGES)}, and may have case"
        )
    batch, n, cond, seed = (read_number(key, fields[key]) for key in RANGES)
    return Case(batch, n, cond, seed, choose(fields.get("case", "dense"), "case", FAMILIES))


def read_shape(text: str) -> tuple[int, int]:
    """The batch and order in 64x256, 64X256 or 64×256."""
    parts = re.split("[xX×]", text)
    if len(parts) != 2:
        raise BadInput(f"{quote(text)} is not a shape: write BATCHxN, such as 64x256")
    try:
        return read_number("batch", parts[0]), read_number("n", parts[1])
    except BadInput as error:
        raise BadInput(f"in the shape {quote(text)}, {error}") from None
