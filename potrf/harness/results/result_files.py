"""A run as a JSON file. docs/files.md describes the format."""

import codecs
import dataclasses
import json
from pathlib import Path
from typing import Any, TypeVar, get_args

from potrf.harness.cases.case import Case
from potrf.harness.errors import BadInput
from potrf.harness.files import read_bytes, read_text, replacing
from potrf.harness.results.records import Accuracy, Machine, Outcome, Rates, Run, Status

FORMAT = "potrf-bench"
VERSION = 1
MAX_BYTES = 64 << 20

T = TypeVar("T")


def save_run(run: Run, path: Path) -> None:
    document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(run)}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", "utf-8")


def field(record: Any, name: str, kind: type[T]) -> T:
    if not isinstance(record, dict) or type(record.get(name)) is not kind:
        raise ValueError(f"`{name}` is missing, or is not of type {kind.__name__}")
    value: T = record[name]
    return value


def number(value: Any, name: str, least: float) -> float:
    if type(value) not in (int, float) or not least <= value < 1e100:
        raise ValueError(f"`{name}` holds {str(value)[:40]}, which is not a number from {least:g}")
    return float(value)


def parse_outcome(record: Any) -> Outcome:
    case, accuracy = field(record, "case", dict), field(record, "accuracy", dict)
    batch, n, cond, seed = (field(case, key, int) for key in ("batch", "n", "cond", "seed"))
    if record.get("status") not in get_args(Status):
        raise ValueError(f"`status` must be one of {', '.join(get_args(Status))}")
    residual, distance = (
        None if accuracy.get(key) is None else number(accuracy[key], key, 0)
        for key in ("residual", "distance")
    )
    record = {"torch_looped_samples": [], "queued_samples": [], **record}
    samples = (
        [number(sample, key, 1e-12) for sample in field(record, key, list)]
        for key in ("samples", "torch_samples", "torch_looped_samples", "queued_samples")
    )
    case = {"file": "", **case}
    return Outcome(
        Case(batch, n, cond, seed, field(case, "family", str), field(case, "file", str)),
        record["status"],
        field(record, "message", str),
        Accuracy(residual, distance),
        *samples,
    )


def parse_run(document: Any) -> Run:
    machine = field(document, "machine", dict)
    rates = None
    if document.get("rates") is not None:
        given = field(document, "rates", dict)
        rates = Rates(*(number(given.get(key), key, 1) for key in ("bytes", "flops")))
    return Run(
        field(document, "entry", str),
        field(document, "entry_sha256", str),
        field(document, "created", str),
        field(document, "stopping_rule", str),
        Machine(
            field(machine, "card", str),
            field(machine, "has_gpu", bool),
            field(machine, "host_build", bool),
            field(machine, "versions", dict),
        ),
        rates,
        [parse_outcome(record) for record in field(document, "tests", list)],
        [parse_outcome(record) for record in field(document, "benchmarks", list)],
        field({"loop": "warm", **document}, "loop", str),
    )


def is_result_file(path: Path) -> bool:
    start = read_bytes(path, 64).removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith(b"{") or path.suffix.lower() == ".json"


def load_run(path: Path) -> Run:
    try:
        document = json.loads(read_text(path, MAX_BYTES))
        if field(document, "format", str) != FORMAT:
            raise ValueError(f"`format` is not {FORMAT}")
        if (version := field(document, "version", int)) != VERSION:
            raise BadInput(
                f"{path}: format version {version}, and this potrf reads {VERSION}: upgrade it"
            )
        return parse_run(document)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not a result file of `potrf bench --json`: {error}") from None
