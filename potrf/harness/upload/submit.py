"""Uploading through the organizers' client, and reading the server's verdict."""

import dataclasses
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from potrf.harness.errors import BadInput
from potrf.harness.runs.processes import describe_exit
from potrf.harness.upload.upload_rules import DIRECTIVES

LOGIN = "log in once with `popcorn register discord` or `popcorn register github`"
NO_CLIENT = (
    "the organizers' client `popcorn` is not on PATH: install it as the README of "
    f"gpu-mode/popcorn-cli says, then {LOGIN}"
)
ASKS_FOR_LOGIN = re.compile(r"regist|log ?in|authenticat|authoriz|cli.id|\b401\b|\.popcorn", re.I)
# A profile's answer is free text, and older clients exit 0 whatever it says.
PROFILE_FAILED = re.compile(r"❌|Traceback|\w*Error:|\b(fail(ed|ure)?|crash(ed)?)\b", re.I)
PROFILE_MADE = re.compile(r"✅|=== Profiler|\.zip\b|\.ncu-rep\b|\b(saved|download|success)", re.I)


@dataclasses.dataclass(frozen=True)
class Verdict:
    passed: bool
    lines: list[str]


def find_client() -> str:
    if client := shutil.which("popcorn"):
        return client
    raise BadInput(NO_CLIENT)


def split_answer(stdout: str) -> tuple[list[str], dict[str, Any] | None]:
    """The lines before the client's JSON object, and that object."""
    for brace in re.finditer(r"^\{", stdout, re.MULTILINE):
        try:
            answer, _ = json.JSONDecoder().raw_decode(stdout, brace.start())
        except ValueError:
            continue
        return stdout[: brace.start()].splitlines(), answer
    return stdout.splitlines(), None


def describe_run(run: Any) -> str:
    fields = dict(run) if isinstance(run, dict) else {"unreadable": run}
    status = "passed" if fields.pop("passed", None) is True else "FAILED"
    name = fields.pop("mode", "run")
    return " ".join(
        [f"{name}: {status}", *(f"{k}={v}" for k, v in fields.items() if v is not None)]
    )


def read_verdict(mode: str, code: int, stdout: str, stderr: str) -> Verdict:
    """The client exits 0 on a failed run too, so success takes every run's own word."""
    if code:
        hint = [f"If you have not yet: {LOGIN}."] if ASKS_FOR_LOGIN.search(stdout + stderr) else []
        return Verdict(False, [*stdout.splitlines(), f"The client {describe_exit(code)}.", *hint])
    lines, answer = split_answer(stdout)
    if answer is None or "runs" not in answer:
        if mode == "profile" and (sign := PROFILE_FAILED.search(stdout + stderr)):
            return Verdict(False, [*stdout.splitlines(), f"The profile run failed: {sign[0]!r}."])
        if mode == "profile" and PROFILE_MADE.search(stdout + stderr):
            return Verdict(True, stdout.splitlines())
        return Verdict(False, [*stdout.splitlines(), "The client's answer holds no verdict."])
    runs = answer["runs"] if isinstance(answer["runs"], list) else []
    lines += [f"Submission {answer.get('submission_id')}", *map(describe_run, runs)]
    if not runs:
        return Verdict(False, [*lines, "The server reported no runs."])
    if answer.get("done") is False:
        return Verdict(False, [*lines, "The server has not finished."])
    if not all(isinstance(run, dict) and run.get("passed") is True for run in runs):
        return Verdict(False, lines)
    if mode == "leaderboard" and not any(
        r.get("mode") == mode and r.get("secret") is True for r in runs
    ):
        return Verdict(
            False, [*lines, "The server reported no secret ranked run, so it has no rank."]
        )
    return Verdict(True, lines)


def upload(client: str, path: Path, mode: str, on_progress: Callable[[str], None]) -> Verdict:
    target = ("--leaderboard", DIRECTIVES["leaderboard"], "--gpu", DIRECTIVES["gpu"])
    name = str(path.resolve() if str(path).startswith("-") else path)
    progress = []
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout:
        try:
            process = subprocess.Popen(
                [client, "submit", "--no-tui", *target, "--mode", mode, name],
                stdout=stdout,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise BadInput(f"{client}: cannot be run: {error.strerror}") from None
        try:
            for line in process.stderr or ():
                progress.append(line)
                on_progress(line.rstrip())
            process.wait()
        finally:
            process.kill()
        stdout.seek(0)
        return read_verdict(mode, process.returncode, stdout.read(), "".join(progress))
