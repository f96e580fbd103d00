"""Everything that can be learned about an upload before it is made."""

import ast
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from potrf.harness.cases.problem import packaged_file
from potrf.harness.files import read_bytes
from potrf.harness.runs.processes import ProcessGroup, describe_exit
from potrf.harness.upload import upload_rules
from potrf.harness.upload.upload_rules import Violation

BUILD_LIMIT = 120.0  # after which the server stops the script, and goes on to the test run
TEST_LIMIT = 240.0
KERNELGUARD_VERSION = "0.3.1"
BUILD_CACHES = ("POTRF_BUILD_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME")


@dataclasses.dataclass(frozen=True)
class Finding:
    rule: str
    violations: tuple[Violation, ...] = ()
    ran: bool = True
    note: str = ""

    @property
    def refusals(self) -> list[Violation]:
        return [each for each in self.violations if not each.is_accepted]


def checked(rule: str, violations: Iterable[Violation], note: str = "") -> Finding:
    return Finding(rule, tuple(violations), note=note)


def not_run(rule: str, why: str) -> Finding:
    return Finding(rule, ran=False, note=why)


def parse(text: str) -> tuple[ast.Module | None, list[Violation]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "submission.py", "exec")  # finds more than parsing does
            return ast.parse(text), []
    except SyntaxError as error:
        return None, [Violation(error.lineno, f"not Python: {error.msg}")]
    except (ValueError, RecursionError, MemoryError) as error:
        return None, [Violation(None, f"not Python that can be compiled: {error}")]


def run_kernelguard(text: str) -> Finding:
    rule = "KernelGuard"
    try:
        version = importlib.metadata.version("kernelguard")
    except importlib.metadata.PackageNotFoundError:
        return not_run(rule, f"it is not installed: pip install kernelguard=={KERNELGUARD_VERSION}")
    command = [sys.executable, "-P", "-m", "kernelguard", "--api-mode"]
    try:
        answer = subprocess.run(
            command, input=text.encode(), capture_output=True, timeout=BUILD_LIMIT
        )
        report = json.loads(answer.stdout)
        hits, is_filtered = report["matched_patterns"], report["should_filter"]
    except (subprocess.TimeoutExpired, ValueError, KeyError):
        return not_run(rule, "it gave no verdict")
    note = (
        ""
        if version == KERNELGUARD_VERSION
        else f"by {version}; the server has {KERNELGUARD_VERSION}"
    )
    causes = [f"{hit['pattern']} ({hit['severity']}): {hit['evidence']}" for hit in hits]
    causes = causes or ["it is filtered"] * is_filtered
    return checked(rule, (Violation(None, cause, not is_filtered) for cause in causes), note)


def time_cold_build(path: Path, warned: float = BUILD_LIMIT, limit: float = TEST_LIMIT) -> Finding:
    """Runs the file as the server does first: as a script, beside the problem, with no caches."""
    rule = "cold build"
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as log:
        folder = Path(name)
        shutil.copyfile(path, folder / "submission.py")
        for each in ("task.py", "reference.py"):
            shutil.copyfile(packaged_file(each), folder / each)
        env = os.environ | {cache: str(folder / ".caches" / cache) for cache in BUILD_CACHES}
        env["PATH"] = f"{env.get('PATH', '')}:{Path(sys.executable).parent}"
        start, command = time.monotonic(), [sys.executable, "submission.py"]
        group = ProcessGroup(command, cwd=folder, env=env, stdout=log, stderr=log)
        try:
            with contextlib.closing(group):
                code = group.process.wait(limit)
        except subprocess.TimeoutExpired:
            return checked(rule, [Violation(None, f"it takes over the limit of {limit:g} s")])
        seconds = time.monotonic() - start
        log.seek(0)
        tail = "\n".join(log.read().decode(errors="replace").splitlines()[-8:])
    if code and re.search(rf"Error: .*'({'|'.join(upload_rules.BESIDE_AN_ENTRY)})'", tail):
        return not_run(rule, "it needs one of the organizers' own files")
    if code:
        return checked(rule, [Violation(None, f"the script {describe_exit(code)}:\n{tail}")])
    late = upload_rules.note(
        None,
        f"the server stops the script after {warned:g} s, so the test run must build it again. "
        "A stopped load_inline leaves a lock, on which that run waits for ever",
    )
    return checked(rule, [late] * (seconds > warned), f"{seconds:.0f} s")


def preflight(path: Path) -> Iterator[Finding]:
    raw = read_bytes(path, 4 * upload_rules.MAX_BYTES)
    text = raw.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    tree, syntax_errors = parse(text)
    yield checked("size", upload_rules.check_size(raw))
    yield checked("encoding", upload_rules.check_encoding(raw))
    yield checked("directives", upload_rules.check_directives(text))
    yield checked("default stream", upload_rules.check_word(text, tree))
    yield checked("syntax", syntax_errors)
    if tree:
        yield checked("entry point", upload_rules.check_entry_point(tree))
        yield checked("imports", upload_rules.check_imports(tree, path.parent))
    else:
        yield from (not_run(rule, "the file is not Python") for rule in ("entry point", "imports"))
    yield run_kernelguard(text)
    if tree and torch.cuda.is_available():
        yield time_cold_build(path)
    else:
        yield not_run(
            "cold build", "there is no GPU to build for" if tree else "the file is not Python"
        )
