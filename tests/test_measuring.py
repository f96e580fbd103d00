"""Result files, the plot, compare and profile."""

import dataclasses
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from potrf.harness.cases.case import Case
from potrf.harness.cli import timings
from potrf.harness.errors import Fault
from potrf.harness.results.records import Machine, Outcome, Rates, Run, floor_of
from potrf.harness.results.result_files import load_run, save_run
from potrf.harness.results.traces import Activity, check_default_stream
from tests.backends import ROOT

pytestmark = pytest.mark.slow


def saved(name, scale=1.0, card="Card", orders=(8, 16)):
    outcomes = [Outcome(Case(1, n), samples=[scale * n * 1e-6] * 3) for n in orders]
    save_run(
        Run("e.py", "ab", "", "quick", Machine(card, True, False, {}), None, [], outcomes),
        Path(name),
    )
    return name


def test_bench_saves_its_run_and_draws_it(potrf_command, write_entry):
    pytest.importorskip("matplotlib")
    entry = write_entry()
    result = potrf_command(
        "bench", "2x8", "--submission", entry, "--json", "r.json", "--plot", "r.png"
    )
    assert result.exit_code == 0 and Path("r.png").read_bytes().startswith(b"\x89PNG")
    run = load_run(Path("r.json"))
    assert run.entry_sha256 == hashlib.sha256(Path(entry).read_bytes()).hexdigest()
    assert len(run.benchmarks[0].samples) >= 3 and "torch" in run.machine.versions
    assert sorted(path.name for path in Path().iterdir()) == [entry, "r.json", "r.png"]


def test_a_version_1_file_still_opens():
    run = load_run(ROOT / "tests" / "result_v1.json")
    assert run.benchmarks[0].case == Case(64, 256, 2, 41256) and run.score().value > 0


def test_a_version_1_file_compares_with_a_warning_of_its_warm_loop(potrf_command):
    old = ROOT / "tests" / "result_v1.json"
    save_run(dataclasses.replace(load_run(old), loop="ranked"), Path("new.json"))
    result = potrf_command("compare", old, "new.json")
    assert result.exit_code == 0 and "the loops differ: warm before, ranked now" in result.stdout
    assert "Verdict on the mean: within noise" in result.stdout


@pytest.mark.parametrize(
    "name", ["loop", "x" * 300, "loop/r.json"], ids=["loop", "long", "in loop"]
)
@pytest.mark.parametrize("option", ["--json", "--plot"])
def test_an_output_that_cannot_be_named_is_refused(potrf_command, option, name):
    Path("loop").symlink_to("loop")
    result = potrf_command("bench", option, name)
    assert result.exit_code == 2 and "cannot be written" in result.output


def test_a_sample_is_the_leaderboards(potrf_command, write_entry):
    """Every output is checked between samples, and held until the next sample's calls end."""
    Path("reference.py").write_text(
        (ROOT / "reference.py").read_text()
        + "\ncheck = check_implementation\n"
        + "def check_implementation(*pair): print('?', end='', file=LOG); return check(*pair)\n"
        + "LOG = open('log', 'a', buffering=1); LOG.reconfigure(write_through=True)\n"
    )
    body = """
        out = right(data)
        kept[calls] = weakref.ref(out)
        print("!" if kept.get(calls - 50, int)() is not None else ".", end="", file=LOG, flush=True)
        return out
    """
    entry = write_entry(body, head="import weakref; from reference import LOG")
    assert potrf_command("bench", "2x8", "--submission", entry).exit_code == 0
    assert ("!" * 50 + "?" * 50) * 2 in Path("log").read_text()


def test_the_report_shows_torchs_best_the_host_and_what_is_left_to_gain(capsys):
    small = Outcome(Case(4096, 32), samples=[20e-6], torch_samples=[1e-4], queued_samples=[15e-6])
    large = Outcome(
        Case(2, 2048), samples=[500e-6], torch_samples=[4e-3], torch_looped_samples=[1e-3]
    )
    machine = Machine("Card", True, False, {})
    timings.show_run(Run("e.py", "", "", "quick", machine, Rates(3e12, 7e14), [], [small, large]))
    output = capsys.readouterr().out
    assert "6.32× torch's speed, and 3.16× its best" in output
    assert "floor: 2x2048 64.4, 4096x32 34.9" in output and "waits for it: 4096x32 25%\n" in output


@pytest.mark.no_gpu
def test_with_no_gpu_there_is_no_ratio_to_torch(potrf_command, write_entry):
    output = potrf_command("bench", "2x8", "--submission", write_entry()).stdout
    assert "Geometric mean: " in output and "×" not in output


@pytest.mark.parametrize("order", [1, -1])
def test_compare_takes_a_saved_run_against_an_entry(potrf_command, write_entry, order):
    result = potrf_command("compare", *[saved("old.json", 1e3), write_entry()][::order])
    assert result.exit_code == 0 and "1x16" in result.stdout
    assert f"Verdict on the mean: {'faster' if order == 1 else 'slower'}" in result.stdout


def test_init_writes_an_entry_that_passes_and_never_overwrites(potrf_command):
    assert potrf_command("init", "mine.py").exit_code == 0
    assert potrf_command("test", "2x8", "--submission", "mine.py").exit_code == 0
    result = potrf_command("preflight", "mine.py")
    assert result.exit_code == 0 and "note" not in result.stdout
    Path("mine.py").write_text("edited")
    assert (
        potrf_command("init", "mine.py").exit_code == 2 and Path("mine.py").read_text() == "edited"
    )


def test_compare_finds_our_submission_from_any_folder(potrf_command, write_entry):
    result = potrf_command("compare", "submission.py", write_entry(), "2x8")
    assert str(ROOT / "submission.py") in result.output


def test_an_output_never_replaces_an_input(potrf_command, write_entry):
    result = potrf_command("bench", "--submission", write_entry(), "--json", "entry.py")
    assert result.exit_code == 2 and "custom_kernel" in Path("entry.py").read_text()


@pytest.mark.parametrize(
    ("case", "limit"),
    [(Case(4096, 32), "memory"), (Case(1, 2048), "pivots"), (Case(1, 32768), "math")],
)
def test_the_floor_names_its_limit(case, limit):
    assert floor_of(case, Rates(3e12, 7e14))[1] == limit


@pytest.mark.parametrize(
    ("scale", "verdict"), [(1.005, "within noise"), (1.05, "slower"), (0.9, "faster")]
)
def test_compare_reads_result_files(potrf_command, scale, verdict):
    result = potrf_command("compare", saved("old.json"), saved("new.json", scale))
    assert result.exit_code == 0 and f"Verdict on the mean: {verdict}" in result.stdout
    assert f"{scale:.3f} ±" in result.stdout and "Warning" not in result.stdout


def test_compare_warns_of_other_cards_and_cases(potrf_command):
    output = potrf_command("compare", saved("a.json"), saved("b.json", 1, "Other", (8, 32))).stdout
    assert "the cards differ" in output and "previous run timed 1x16" in output


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"version": 2}, "upgrade"),
        ({"format": "x"}, "not a result"),
        ({"benchmarks": [1]}, "`case`"),
    ],
)
def test_a_bad_result_file_is_named(potrf_command, change, part):
    Path("bad.json").write_text(json.dumps(json.loads(Path(saved("a.json")).read_text()) | change))
    result = potrf_command("compare", "a.json", "bad.json")
    assert result.exit_code == 2 and "bad.json" in result.output and part in result.output


def test_compare_times_entries_in_turns(potrf_command, write_entry):
    slow = write_entry("time.sleep(0.004); return right(data)", "slow.py")
    result = potrf_command("compare", write_entry(), slow, "2x8")
    assert result.exit_code == 0 and "Verdict on the mean: slower" in result.stdout


def test_compare_fails_on_a_wrong_entry(potrf_command, write_entry):
    result = potrf_command(
        "compare", write_entry(), write_entry("return data + 1", "bad.py"), "2x8"
    )
    assert result.exit_code == 1 and "FAIL current 2x8" in result.stdout


def test_profile_lists_the_work_and_writes_a_trace(potrf_command, write_entry):
    result = potrf_command("profile", "2x8", "--submission", write_entry(), "--trace", "t.json")
    assert result.exit_code == 0 and "gap before" in result.stdout
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert any(event.get("name") == "custom_kernel" for event in events)


def test_profile_once_makes_a_warm_call_and_no_report(write_entry):
    entry = write_entry("print('call', calls); return right(data)")
    command = [sys.executable, ROOT / "eval.py", "profile", "2x8", "--submission", entry, "--once"]
    assert subprocess.check_output(command, text=True) == "call 1\ncall 2\n"


def test_only_work_that_starts_on_the_default_stream_may_leave_it():
    rooted = [Activity("a", 0, 1, True, 1), Activity("b", 1, 1, False, 1)]
    check_default_stream(rooted)
    with pytest.raises(Fault, match=r"another stream.*stray"):
        check_default_stream([*rooted, Activity("stray", 2, 1, False, 2)])


@pytest.mark.no_gpu
def test_with_no_gpu_our_entry_runs_in_the_emulator(potrf_command):
    result = potrf_command("bench", "2x200", "1x32768")
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("emulator", "skipped 1x32768", "No score"))
    assert potrf_command("bench", "1x32768").exit_code == 2
