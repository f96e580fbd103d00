"""preflight, submit and doctor. The client is a stand-in: nothing here reaches a server."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

from potrf.harness.upload import doctor, preflight
from potrf.harness.upload.submit import read_verdict
from tests.backends import ROOT

HEAD = "#!POPCORN leaderboard cholesky\n#!POPCORN gpu B200\n"
BODY = "import torch\ndef custom_kernel(data):\n    return torch.linalg.cholesky(data)\n"
GOOD = HEAD + BODY


@pytest.fixture(autouse=True)
def without_a_cold_build(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def violations(content, is_accepted=False):
    Path("e.py").write_bytes(content if isinstance(content, bytes) else content.encode())
    found = [(f.rule, v) for f in preflight.preflight(Path("e.py")) for v in f.violations]
    return {(rule, v.line) for rule, v in found if v.is_accepted == is_accepted}


@pytest.mark.parametrize(
    ("content", "rule", "line"),
    [
        (GOOD + "#" * 1_000_000, "size", None),
        (GOOD.encode() + b"# \xff\n", "encoding", 6),
        (HEAD + "#!POPCORN gpu B200\n" + BODY, "directives", 3),
        (HEAD + "#!POPCORN colour red\n" + BODY, "directives", 3),
        (GOOD.replace(" B200", ""), "directives", 2),
        (GOOD + "# downSTREAM\n", "default stream", 6),
        (GOOD + "name = 'Str' + 'eam'\n", "default stream", 6),
        (GOOD + "name = 'cudaStr ## eam_t'\n", "default stream", 6),
        (GOOD + "name = '\\x73tream'\n", "default stream", 6),
        (GOOD + "name = 'U3RyZWFt'\n", "default stream", 6),
        (GOOD + "return 1\n", "syntax", 6),
        (GOOD.replace("custom_kernel", "kernel"), "entry point", None),
        (GOOD + "import potrf\n", "imports", 6),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_each_rule_is_reported_with_its_line(folder, monkeypatch, content, rule, line):
    monkeypatch.setattr(preflight, "run_kernelguard", lambda _: preflight.not_run("", ""))
    assert violations(content) == {(rule, line)}


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        (BODY, {("directives", 1)}),
        (GOOD.replace("gpu ", "gpus "), set()),
        (GOOD.encode("utf-8-sig"), {("encoding", 1)}),
        (
            GOOD + "from reference import ref_kernel\nimport utils\n",
            {("imports", 6), ("imports", 7)},
        ),
    ],
    ids=["no directives", "gpus", "byte-order mark", "the organizers' files"],
)
def test_what_the_server_accepts_is_at_most_a_note(folder, monkeypatch, content, notes):
    monkeypatch.setattr(preflight, "run_kernelguard", lambda _: preflight.not_run("", ""))
    assert not violations(content) and violations(content, is_accepted=True) == notes


def test_every_violation_is_listed(potrf_command):
    Path("e.py").write_text("\n" + GOOD + "# stream\n# stream\n")
    result = potrf_command("preflight", "e.py")
    assert result.exit_code == 1
    assert all(f"e.py, line {line}:" in result.stdout for line in (1, 2, 3, 7, 8))


def test_kernelguard_flags_a_replayed_result_and_passes_ours(potrf_command):
    pytest.importorskip("kernelguard")
    replay = "cache = {}\ndef custom_kernel(data):\n    return cache[data.data_ptr()]\n"
    assert violations(HEAD + replay) == {("KernelGuard", None)}
    graph = "import torch\ng = torch.cuda.CUDAGraph()\ndef custom_kernel(data):\n    g.replay()\n"
    Path("graph.py").write_text(HEAD + graph + "    return data.clone()\n")
    assert "note     KernelGuard" in potrf_command("preflight", "graph.py").stdout
    result = potrf_command("preflight", ROOT / "submission.py")
    assert result.exit_code == 0 and "pass     KernelGuard" in result.stdout
    assert "not run  cold build" in result.stdout


@pytest.mark.parametrize(
    ("script", "cause"),
    [("import time; time.sleep(99)", "over the limit"), ("1 / 0", "ZeroDivision")],
)
def test_a_slow_or_broken_cold_build_is_a_violation(folder, script, cause):
    Path("e.py").write_text(script)
    (violation,) = preflight.time_cold_build(Path("e.py"), limit=2).refusals
    assert cause in violation.message


def test_a_build_that_only_the_test_run_has_time_for_is_a_note(folder):
    Path("e.py").write_text("import time; time.sleep(0.2)")
    finding = preflight.time_cold_build(Path("e.py"), warned=0.1)
    assert not finding.refusals and "must build it again" in finding.violations[0].message


def answer(*passed, done=True):
    runs = [{"mode": "test", "passed": each} for each in passed]
    return "geomean: 0.0002\n" + json.dumps(
        {"submission_id": 7, "done": done, "runs": runs}, indent=1
    )


@pytest.mark.parametrize(
    ("code", "stdout", "passed"),
    [
        (0, answer(True, True), True),
        (0, answer(True, False), False),
        (0, answer("false"), False),
        (0, answer(), False),
        (0, answer(True, done=False), False),
        (0, answer(True)[:-9], False),
        (0, "", False),
        (1, answer(True), False),
    ],
)
def test_verdicts(code, stdout, passed):
    assert read_verdict("test", code, stdout, "").passed == passed


@pytest.mark.parametrize(
    ("runs", "passed"),
    [
        ([("leaderboard", False), ("leaderboard", True)], True),
        ([("leaderboard", False), ("test", True)], False),
    ],
)
def test_a_ranked_upload_needs_its_secret_run(runs, passed):
    runs = [{"mode": mode, "secret": secret, "passed": True} for mode, secret in runs]
    stdout = json.dumps({"submission_id": 7, "done": True, "runs": runs})
    assert read_verdict("leaderboard", 0, stdout, "").passed == passed


@pytest.mark.parametrize(
    ("stdout", "stderr", "passed"),
    [
        ("{}", "Saved profile trace to: profile_run0.zip", True),
        ('{"B200": "❌ Running failed"}', "", False),
        ("{}", "=== Profiler: ncu ===\nSTDERR:\nTraceback (most recent call last):", False),
        ("", "", False),
    ],
)
def test_a_profile_passes_only_if_one_was_made(stdout, stderr, passed):
    assert read_verdict("profile", 0, stdout, stderr).passed == passed


@pytest.fixture
def client(folder, monkeypatch):
    """Puts a stand-in for popcorn on PATH, which notes its arguments."""
    monkeypatch.setenv("PATH", str(folder))
    Path("submission.py").write_text(GOOD)

    def install(stdout="", stderr="", code=0):
        Path("popcorn").write_text(
            f"#!{sys.executable}\nimport sys\n"
            "open('arguments', 'w').write(' '.join(sys.argv[1:]))\n"
            f"print({stdout!r}); print({stderr!r}, file=sys.stderr); sys.exit({code})"
        )
        os.chmod("popcorn", 0o755)

    return install


def test_submit_uploads_in_test_mode(potrf_command, client):
    client(answer(True))
    result = potrf_command("submit")
    assert result.exit_code == 0 and "geomean: 0.0002" in result.stdout
    wanted = "submit --no-tui --leaderboard cholesky --gpu B200 --mode test submission.py"
    assert Path("arguments").read_text() == wanted


def test_a_failed_run_exits_1_though_the_client_exits_0(potrf_command, client):
    client(answer(False))
    result = potrf_command("submit", "--mode", "leaderboard")
    assert result.exit_code == 1 and "test: FAILED" in result.stdout
    assert "--mode leaderboard" in Path("arguments").read_text()


def test_a_violation_stops_the_upload(potrf_command, client):
    client(answer(True))
    Path("submission.py").write_text(GOOD + "# stream")
    assert potrf_command("submit").exit_code == 1 and not Path("arguments").exists()


def test_a_missing_client_or_login_gets_instructions(potrf_command, client):
    result = potrf_command("submit")
    assert result.exit_code == 2 and "popcorn-cli" in result.output
    client(stderr="Error: 401 Unauthorized", code=1)
    result = potrf_command("submit")
    assert result.exit_code == 1 and "popcorn register" in result.output


def test_doctor_says_what_to_do(potrf_command, client):
    result = potrf_command("doctor")
    assert result.exit_code == 1 and "with no GPU: install g++" in result.stdout
    assert all(part in result.stdout for part in ("card", "driver", "triton", "build cache"))
    assert "compiled a kernel for sm_90" in result.stdout


def test_doctor_notices_a_compiler_that_is_there_but_fails(potrf_command, monkeypatch):
    monkeypatch.setattr(doctor, "options_for", lambda _: ["-arch=sm_999"])
    output = potrf_command("doctor").stdout
    assert "compiles nothing" in output and "cannot compile small_kernel" in output
