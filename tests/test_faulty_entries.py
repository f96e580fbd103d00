"""No faulty entry gets past test, bench or eval, and each failure names its cause."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.backends import ROOT

pytestmark = pytest.mark.slow

CASES = """
tests: [{batch: 2, n: 8, cond: 2, seed: 1}]
benchmarks: [{batch: 2, n: 16, cond: 2, seed: 1}]
"""
FAULTS = {
    "changed its input": "factor = right(data); data.mul_(2); return factor",
    "input's buffer": "return data",
    "same buffer twice": "return kept.setdefault(0, data.clone()).copy_(right(data))",
    "remembers results by address": """
        return kept.setdefault(data.data_ptr(), (data, right(data)))[1].clone()
    """,
    "the output is a list": "return right(data).tolist()",
    "the output is a NoneType": "pass",
    "dtype is torch.float64": "return right(data).double()",
    "not finite": "return right(data) * torch.nan",
    "right on the first call, but": "return right(data) * min(calls, 2)",
    "raised ZeroDivisionError at entry.py, line 8": "1 / 0",
    "raised SystemExit": "raise SystemExit(0)",
    "raised SyntaxError": "return (",
    "killed by signal 6": "os.abort()",
    "exited with code 0": "os._exit(0)",
}


@pytest.fixture(autouse=True)
def cases(folder):
    Path("shapes.yaml").write_text(CASES)


def test_a_right_entry_passes_and_is_timed(potrf_command, write_entry):
    result = potrf_command("eval", "--submission", write_entry())
    assert result.exit_code == 0
    assert "Tests: 1 passed" in result.stdout and "Geometric mean: " in result.stdout


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_fails_with_its_cause(potrf_command, write_entry, cause):
    result = potrf_command("test", "--submission", write_entry(FAULTS[cause]))
    assert result.exit_code == 1 and cause in result.stdout


@pytest.mark.parametrize("command", ["bench", "eval"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (FAULTS["remembers results by address"], "by address"),
        ("return right(data) * (1 + (calls == 120))", "but not on a timed one"),
    ],
)
def test_timing_checks_too(potrf_command, write_entry, command, body, cause):
    result = potrf_command(command, "--submission", write_entry(body))
    assert result.exit_code == 1 and cause in result.stdout and "No score" in result.stdout


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("time.sleep(1000)", "timed out"),
        ("os.abort()", "signal 6"),
        pytest.param("data[torch.tensor([9], device='cuda')].sum()", "CUDA", marks=pytest.mark.gpu),
    ],
)
def test_the_other_cases_still_run(potrf_command, write_entry, fault, cause):
    entry = write_entry(f"if data.shape[1] == 5: {fault}\nreturn right(data)")
    result = potrf_command("test", "1x4", "1x5", "1x6", "--submission", entry, "--timeout", 5)
    assert (
        result.exit_code == 1 and "2 passed, 1 failed" in result.stdout and cause in result.stdout
    )


@pytest.mark.gpu
@pytest.mark.parametrize("command", ["test", "bench"])
def test_work_on_another_stream_fails_even_if_it_is_joined(potrf_command, write_entry, command):
    body = """
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            factor = right(data)
        torch.cuda.current_stream().wait_stream(other)
        return factor
    """
    result = potrf_command(
        command, "--submission", write_entry(body, head="other = torch.cuda.Stream()")
    )
    assert result.exit_code == 1 and "another stream" in result.stdout


def test_a_far_factor_is_flagged_and_fails_only_on_request(potrf_command, write_entry):
    entry = write_entry("return right(data) * 1.0022")
    flagged = potrf_command("test", "1x2048", "--submission", entry)
    assert flagged.exit_code == 0 and "flagged" in flagged.stdout
    failed = potrf_command("test", "1x2048", "--submission", entry, "--max-distance", "2e-3")
    assert failed.exit_code == 1 and "is not the factor" in failed.stdout


def test_a_shape_that_is_too_large_is_skipped(potrf_command, write_entry):
    result = potrf_command("bench", "2x8", "100x100000", "--submission", write_entry())
    assert result.exit_code == 0 and "too large" in result.stdout
    assert "partial: 1 of 2" in result.stdout


def test_a_failure_names_its_row_and_the_seed_that_the_entry_had(potrf_command, write_entry):
    body = """
        open("seed", "w").write(os.environ["POTRF_SEED"])
        factor = right(data)
        factor[1, 6] *= 1.5
        return factor
    """
    output = potrf_command("test", "--submission", write_entry(body)).stdout
    assert "worst in row 7 of matrix 1" in output
    assert f"POTRF_SEED={Path('seed').read_text()})" in output


@pytest.mark.parametrize("body", ["return right(data)", "return torch.linalg.cholesky(data)"])
def test_a_case_that_torch_fails_is_not_blamed_on_the_entry(potrf_command, write_entry, body):
    result = potrf_command(
        "test", "1x8", "--case", "diagonal", "--cond", 300, "--submission", write_entry(body)
    )
    assert result.exit_code == 2 and "not to blame" in result.stdout and "FAIL" not in result.stdout


@pytest.mark.no_gpu
@pytest.mark.parametrize("kind", ["ours, edited", "assert data.is_cuda", "import"])
def test_an_entry_that_needs_a_gpu_is_skipped_with_advice(potrf_command, write_entry, kind):
    if kind == "ours, edited":
        Path("entry.py").write_text((ROOT / "submission.py").read_text() + "# edited\n")
    else:
        write_entry(kind) if "assert" in kind else write_entry(head="torch.zeros(1, device='cuda')")
    result = potrf_command("test", "--submission", "entry.py")
    assert result.exit_code == 2 and "needs a GPU" in result.stdout and "0 failed" in result.stdout


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_unwinds_the_entry_and_leaves_no_process_behind(write_entry, number):
    body = """
        helper = __import__("subprocess").Popen("trap '' TERM; exec sleep 1000", shell=True)
        open("draft", "w").write(f"{os.getpid()} {helper.pid}")
        try:
            os.rename("draft", "pids")
            time.sleep(1000)
        finally:
            open("unwound", "w").close()
            time.sleep(1000)
    """
    process = subprocess.Popen(
        [sys.executable, ROOT / "eval.py", "test", "--submission", write_entry(body)],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(Path("pids").exists)
    os.kill(process.pid, number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not any(map(is_running, Path("pids").read_text().split())))
    assert Path("unwound").exists()


def test_a_build_that_timed_out_does_not_block_the_next(potrf_command, write_entry, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(Path.cwd()))
    source = "#include <pybind11/pybind11.h>\nint one() { return 1; }"
    build = (
        "from torch.utils.cpp_extension import load_inline\n"
        f"one = load_inline('one', {source!r}, functions='one', no_implicit_headers=True,\n"
        "    with_pytorch_error_handling=False).one"
    )
    entry = write_entry("return one() * right(data)", head=build)
    Path("ninja").write_text('#!/bin/sh\n[ "$1" = --version ] || { : > "$0.ran"; sleep 1000; }\n')
    Path("ninja").chmod(0o755)
    with monkeypatch.context() as slow:
        slow.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
        assert "timed out" in potrf_command("test", entry, "2x7", "--timeout", 8).stdout
    assert Path("ninja.ran").exists() and potrf_command("test", entry, "2x7").exit_code == 0
