import os
import subprocess
import sys
from pathlib import Path

import pytest

from potrf.harness.cases.case import Case
from potrf.harness.cli import protocol
from tests.backends import ROOT

pytestmark = pytest.mark.slow

LINES = ["batch: 2; n: 8; cond: 2; seed: 5", "batch: 1; n: 16; cond: 4; seed: 6; case: lowrank"]
WRONG_AT_8 = "return right(data) * (1 + (data.shape[1] == 8))"


@pytest.fixture
def serve(write_entry, monkeypatch):
    def run(mode, body="return right(data)", lines=LINES):
        write_entry(body, "submission.py")
        Path("cases.txt").write_text("\n".join(lines))
        with open("log", "w") as log:
            monkeypatch.setenv("POPCORN_FD", str(log.fileno()))
            code = protocol.serve([mode, "cases.txt"])
        return code, dict(line.split(": ", 1) for line in Path("log").read_text().splitlines())

    return run


def test_eval_py_speaks_it_when_popcorn_fd_is_set(write_entry):
    write_entry("print('check: fail'); return right(data)", "submission.py")
    Path("cases.txt").write_text("\n".join(LINES))
    result = subprocess.run(
        [sys.executable, ROOT / "eval.py", "test", "cases.txt"],
        env=os.environ | {"POPCORN_FD": "1", "POPCORN_SEED": str(2**62)},
        capture_output=True,
        text=True,
    )
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and len(lines) == 8 and lines[-1] == "check: pass"
    assert lines[:3] == ["test-count: 2", f"test.0.spec: {LINES[0]}", "test.0.status: pass"]


@pytest.mark.parametrize("mode", ["benchmark", "leaderboard"])
def test_times_are_in_nanoseconds(serve, mode):
    code, log = serve(mode, lines=LINES[:1])
    assert code == 0 and log["benchmark-count"] == "1" and log["check"] == "pass"
    runs, mean, std, err, best, worst = (
        float(log[f"benchmark.0.{key}"]) for key in ("runs", "mean", "std", "err", "best", "worst")
    )
    assert 1e3 < best <= mean <= worst < 1e9 and err == pytest.approx(std / runs**0.5)


@pytest.mark.parametrize(
    ("mode", "key", "goes_on"),
    [("test", "test", True), ("benchmark", "benchmark", True), ("leaderboard", "benchmark", False)],
)
def test_a_wrong_result_exits_112(serve, mode, key, goes_on):
    code, log = serve(mode, WRONG_AT_8)
    assert (code, log["check"], log[f"{key}.0.status"]) == (112, "fail", "fail")
    assert "residual" in log[f"{key}.0.error"] and (f"{key}.1.spec" in log) == goes_on


def test_profile_calls_once(serve):
    code, log = serve("profile", "assert calls == 1; return right(data)")
    assert code == 0
    assert log == {"benchmark-count": "1", "benchmark.0.spec": LINES[0], "check": "pass"}


def test_a_secret_seed_changes_the_input(serve, monkeypatch):
    assert protocol.with_secret(Case(1, 1, seed=5), 7).seed == 5 + 12 * 13 // 2
    monkeypatch.setenv("POPCORN_SEED", "7")
    body = (
        "assert data.equal(__import__('reference').generate_input(2, 8, 2, 83)); return right(data)"
    )
    assert serve("profile", body)[0] == 0


def test_bad_cases_and_bad_usage(serve):
    assert serve("test", lines=["batch 2"]) == (113, {})
    assert serve("race") == (2, {})
