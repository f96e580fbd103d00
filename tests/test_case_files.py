import time
from pathlib import Path

import pytest

from potrf.harness.cases.case import Case, read_shape
from potrf.harness.cases.case_files import MAX_BYTES, read_cases

WANTED = [Case(16, 32, 2, 7), Case(4, 256, 4, 8, "lowrank")]
YAML = """tests:
  - {batch: 16, n: 32, cond: 2, seed: 7}
  - {batch: 4, n: 256, cond: 4, seed: 8, case: lowrank}
"""
LINES = "batch: 16; n: 32; cond: 2; seed: 7\nbatch: 4; n: 256; cond: 4; seed: 8; case: lowrank\n"
TASK = f"""name: cholesky
files:
  - {{"name": "submission.py", "source": "@SUBMISSION@"}}
description: |
  Factor it; be quick: really.
test_timeout: 240
{YAML}benchmarks:
  - {{"batch": 1, "n": 8, "cond": 2, "seed": 1}}
"""
HABITS = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "comments and blanks": lambda text: ("# mine\n\n" + text.replace("\n", " # note\n\n")).encode(),
    "quoted numbers": lambda text: text.replace("16", '"16"').replace("256", "'256'").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "capitals": lambda text: text.upper().encode(),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize(
    "text",
    [YAML, TASK, LINES, LINES.replace("\n", ";\n")],
    ids=["yaml", "task", "lines", "semicolon"],
)
def test_every_form_gives_the_clean_result(tmp_path, text, habit):
    (tmp_path / "cases").write_bytes(HABITS[habit](text))
    assert read_cases(tmp_path / "cases", "tests")["tests"] == WANTED


@pytest.mark.parametrize("text", ["64x256", "64X256", "64×256"])
def test_typed_shapes(text):
    assert read_shape(text) == (64, 256)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (YAML.replace("seed: 8", "sede: 8"), ["line 3", "'sede'", "batch, n, cond, seed, case"]),
        (YAML.replace("lowrank", "lowrnk"), ["line 3", "did you mean lowrank", "tridiagonal"]),
        (YAML.replace("tests", "test"), ["line 1", "tests, benchmarks"]),
        (YAML.replace("n: 32", "n: 0"), ["line 2", "n must be a positive whole number"]),
        (YAML.replace("n: 32", "n: 32, n: 33"), ["line 2", "twice"]),
        (YAML.replace(", seed: 7", ""), ["line 2", "seed missing"]),
        (YAML.replace("7}", "7"), ["line 3", "broken YAML"]),
        (YAML.replace("tests", "benchmarks"), ["no cases under `tests:`"]),
        (LINES.replace("batch: 4", "batch: -4"), ["line 2", "positive"]),
        (LINES.replace("n: 32", "n: 3.5"), ["line 1", "whole number"]),
        (LINES.replace("lowrank", "[bold]\x1b[2J[/x]"), ["[bold]\\x1b[2J[/x]"]),
        ("", ["no cases"]),
        ("tests: " + "[" * 100_000, ["nested too deeply", "16"]),
        ("tests: [&a {<<: *a}]", ["too deeply"]),
        ("#" * (MAX_BYTES + 1), ["too large", "262,144"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_bad_file_is_refused_quickly_with_its_place(potrf_command, text, parts):
    Path("mine.yaml").write_text(text)
    start = time.monotonic()
    result = potrf_command("test", "--shapes", "mine.yaml")
    assert result.exit_code == 2 and time.monotonic() - start < 10
    assert all(part in result.output for part in ["mine.yaml", *parts]), result.output


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("bench 64", "BATCHxN"),
        ("bench 0x8", "positive"),
        ("bench 2x8 --case dens", "did you mean dense"),
        ("bench --shapes absent.yaml", "absent.yaml"),
        ("bench --submission absent.py", "absent.py"),
        ("bench --json absent/run.json", "does not exist"),
        ("bench --plot run.gif", ".png"),
        ("bench --timeout nan", "positive"),
        ("profile", "one SHAPE"),
        ("preflight absent.py", "absent.py"),
    ],
)
def test_bad_usage_exits_2(potrf_command, arguments, part):
    result = potrf_command(*arguments.split())
    assert result.exit_code == 2 and part in result.output
