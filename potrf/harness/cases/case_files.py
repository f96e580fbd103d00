"""Case files: our YAML, the organizers' task.yml, and their text of one case a line."""

import contextlib
import difflib
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from potrf.harness.cases.case import KEYS, Case, choose, make_case, quote
from potrf.harness.errors import BadInput
from potrf.harness.files import read_text

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
LISTS = ("tests", "benchmarks")
YAML_CASE = "{batch: 16, n: 32, cond: 2, seed: 1}"
LINE_CASE = "batch: 16; n: 32; cond: 2; seed: 1"


@contextlib.contextmanager
def place(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}, line {line}: {error}") from None


def add_field(fields: dict[str, str], key: str, value: str) -> None:
    key = choose(key, "key", KEYS)
    if key in fields:
        raise BadInput(f"{key} is given twice")
    fields[key] = value
    make_case({"batch": "1", "n": "1", "cond": "0", "seed": "0", key: value})  # blames this line


# ---- One case a line


def meaningful_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.partition("#")[0].strip():
            yield number, line


def unquote(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())


def parse_lines(path: Path, text: str) -> list[tuple[str, Case]]:
    cases = []
    for number, line in meaningful_lines(text):
        with place(path, number):
            fields: dict[str, str] = {}
            for part in filter(str.strip, line.split(";")):
                key, colon, value = part.partition(":")
                if not colon:
                    raise BadInput(f"{quote(part.strip())} has no colon: write {LINE_CASE}")
                add_field(fields, unquote(key), unquote(value))
            cases.append((line, make_case(fields)))
    if not cases:
        raise BadInput(f"{path}: no cases: write one a line, such as {LINE_CASE}")
    return cases


def is_one_a_line(text: str) -> bool:
    if re.search(r"""^[ \t]*["']?(tests|benchmarks)["']?[ \t]*:""", text, re.I | re.M):
        return False
    first = next(meaningful_lines(text), (0, ";"))[1]
    return ";" in first or first.partition(":")[0].strip().lower() in KEYS


# ---- YAML. It is read as nodes, which keep their lines and leave every scalar as text.


def compose(path: Path, text: str) -> yaml.Node | None:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                with place(path, line_of(event)):
                    raise BadInput(f"nested too deeply: the limit is {MAX_DEPTH} levels")
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
        return root
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
    except yaml.reader.ReaderError as error:
        line, cause = text.count("\n", 0, error.position) + 1, error.reason
    raise BadInput(f"{path}, line {line}: broken YAML: {cause}. A case looks like: - {YAML_CASE}")


def line_of(node: yaml.Node | yaml.Event) -> int:
    return node.start_mark.line + 1 if node.start_mark else 1


def node_fields(path: Path, node: yaml.Node, depth: int = 0) -> dict[str, str]:
    """A case's fields, over those that it merges in with `<<: *anchor`."""
    with place(path, line_of(node)):
        if not isinstance(node, yaml.MappingNode):
            raise BadInput(f"a case must be a mapping, such as {YAML_CASE}")
        if depth > MAX_DEPTH:
            raise BadInput(f"merged too deeply: the limit is {MAX_DEPTH} levels")
    fields: dict[str, str] = {}
    merged = None
    for key, value in node.value:
        if key.value == "<<" and merged is None:
            merged = node_fields(path, value, depth + 1)
            continue
        with place(path, line_of(key)):
            if not isinstance(key, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
                raise BadInput(f"a case holds single values, such as {YAML_CASE}")
            add_field(fields, key.value, value.value)
    return (merged or {}) | fields


def node_cases(path: Path, name: str, node: yaml.Node) -> list[Case]:
    if isinstance(node, yaml.ScalarNode) and node.value.lower() in ("", "~", "null"):
        return []
    if not isinstance(node, yaml.SequenceNode):
        with place(path, line_of(node)):
            raise BadInput(f"{name} must be a list of cases, each such as: - {YAML_CASE}")
    cases = []
    for item in node.value:
        fields = node_fields(path, item)
        with place(path, line_of(item)):
            cases.append(make_case(fields))
    return cases


def parse_yaml(path: Path, text: str) -> dict[str, list[Case]]:
    root = compose(path, text)
    if not isinstance(root, yaml.MappingNode):
        with place(path, line_of(root) if root else 1):
            raise BadInput(
                f"no cases: write `tests:` and `benchmarks:` lists, or lines of {LINE_CASE}"
            )
    named = [(str(k.value).lower(), k, v) for k, v in root.value if isinstance(k, yaml.ScalarNode)]
    absent = set(LISTS) - {name for name, _, _ in named}
    lists: dict[str, list[Case]] = {}
    for name, key, value in named:
        with place(path, line_of(key)):
            if name in lists:
                raise BadInput(f"{name} is given twice")
            if difflib.get_close_matches(name[:40], absent, cutoff=0.75):
                choose(name, "key", LISTS)  # task.yml has other keys, but none so like ours
        if name in LISTS:
            lists[name] = node_cases(path, name, value)
    return lists


def read_cases(path: Path, *needed: str) -> dict[str, list[Case]]:
    """The file's `tests` and `benchmarks`. A file of one case a line serves as both."""
    text = read_text(path, MAX_BYTES).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a page
    if is_one_a_line(text):
        cases = [case for _, case in parse_lines(path, text)]
        return {name: list(cases) for name in LISTS}
    lists = {name: list[Case]() for name in LISTS} | parse_yaml(path, text)
    for name in needed:
        if not lists[name]:
            raise BadInput(f"{path}: no cases under `{name}:`: list them there as: - {YAML_CASE}")
    return lists


def read_case_lines(path: Path) -> list[tuple[str, Case]]:
    """The runner's file: each line as written, with its case."""
    return parse_lines(path, read_text(path, MAX_BYTES))
