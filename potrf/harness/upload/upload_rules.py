"""The leaderboard's upload rules that can be checked from a file's text alone."""

import ast
import base64
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 1_000_000
DIRECTIVES = {"leaderboard": "cholesky", "gpu": "B200"}
BESIDE_AN_ENTRY = {"reference", "utils", "eval"}  # the organizers' own, as is task
WORD = "stream"
# The word in pieces, with what joins strings or pastes tokens between them.
PIECES = re.compile(r"""[\s"'+,#\\]*""".join(WORD), re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Violation:
    line: int | None
    message: str
    is_accepted: bool = False  # by the server, so that it is only a note


def note(line: int | None, message: str) -> Violation:
    return Violation(line, message, is_accepted=True)


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def check_size(raw: bytes) -> Iterator[Violation]:
    if not raw.strip():
        yield Violation(None, "the file is empty")
    if len(raw) > MAX_BYTES:
        yield Violation(None, f"the file is over {MAX_BYTES:,} bytes")


def check_encoding(raw: bytes) -> Iterator[Violation]:
    if raw.startswith(b"\xef\xbb\xbf"):
        yield note(1, "a byte-order mark hides the first comment: save the file without one")
    for number, line in enumerate(raw.split(b"\n"), 1):
        try:
            line.decode()
        except UnicodeDecodeError:
            yield Violation(number, "this line is not UTF-8")


def check_directives(text: str) -> Iterator[Violation]:
    lines, seen = text.split("\n"), set()
    head = len(list(itertools.takewhile(lambda line: line.startswith("#"), lines)))
    for number, line in enumerate(lines, 1):
        if not (found := re.match(r"#!POPCORN\b\s*(\S*)(.*)", line)):
            continue
        name, value = re.sub(r"^gpus$", "gpu", found[1].lower()), found[2].strip()
        if number > head:
            if name not in seen:
                yield note(number, "this directive is ignored: it follows a blank or code line")
            continue
        if name not in DIRECTIVES:
            yield Violation(
                number, f"unknown directive {name!r}: allowed are {', '.join(DIRECTIVES)}"
            )
        elif name in seen:
            yield Violation(number, f"the directive {name} is repeated")
        elif DIRECTIVES[name] not in (value.split() if name == "gpu" else [value]):
            state = repr(value) if value else "empty"
            yield Violation(
                number, f"the directive {name} is {state}: it must be {DIRECTIVES[name]}"
            )
        seen.add(name)
    for name in DIRECTIVES:
        if name not in seen:
            yield note(
                1,
                f"the opening comment lacks `#!POPCORN {name} {DIRECTIVES[name]}`, so the client "
                f"needs --{name}, which `potrf submit` gives it",
            )


def decoded_forms(node: ast.AST) -> Iterator[str]:
    """What a name or a literal may stand for: itself with escapes read, reversed, base64 or hex."""
    if isinstance(node, ast.Name | ast.Attribute):
        yield node.id if isinstance(node, ast.Name) else node.attr
    elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
        yield from (text, text[::-1])
        for decode in (base64.b64decode, bytes.fromhex):
            with contextlib.suppress(ValueError):
                yield decode(text).decode("latin-1")


def check_word(text: str, tree: ast.Module | None) -> Iterator[Violation]:
    found: dict[int, str] = {}
    for match in PIECES.finditer(text):
        if match[0].lower() == WORD:
            found[line_at(text, match.start())] = (
                f"the letters `{WORD}` are refused, comments included"
            )
        elif re.search(r"""["'#\\]""", match[0]):
            found.setdefault(line_at(text, match.start()), f"the word `{WORD}` is hidden in pieces")
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.expr) and any(WORD in form.lower() for form in decoded_forms(node)):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if not any(line in found for line in lines):
                found[node.lineno] = f"the word `{WORD}` is hidden by an escape or an encoding"
    yield from itertools.starmap(Violation, sorted(found.items()))


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that a module binds, outside its functions and classes."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
        return
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    for child in ast.iter_child_nodes(node):
        yield from bound_names(child)


def check_entry_point(tree: ast.Module) -> Iterator[Violation]:
    if "custom_kernel" not in bound_names(tree):
        yield Violation(None, "the file does not define custom_kernel")


def check_imports(tree: ast.Module, folder: Path) -> Iterator[Violation]:
    """Of the files beside an entry, the server has only the organizers' own."""
    local = {path.stem for path in folder.glob("*.py")}
    local |= {path.parent.name for path in folder.glob("*/__init__.py")}
    absent = (local | {"potrf", ""}) - {"task"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = ["." * node.level + (node.module or "")]
        else:
            continue
        for name in names:
            if (top := name.partition(".")[0]) in BESIDE_AN_ENTRY:
                yield note(node.lineno, f"on the server, {top} is the organizers' own {top}.py")
            elif top in absent:
                yield Violation(node.lineno, f"it imports {name}, which the server does not have")
