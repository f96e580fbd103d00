"""The organizers' runner protocol, spoken when POPCORN_FD is set."""

import dataclasses
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from potrf.harness.cases.case import Case
from potrf.harness.cases.case_files import read_case_lines
from potrf.harness.cases.problem import problem_file
from potrf.harness.errors import BadInput
from potrf.harness.results.records import Outcome
from potrf.harness.results.stats import BENCHMARK, OFFICIAL, mean_of
from potrf.harness.runs.child import Child
from potrf.harness.runs.evaluate import check_case, recording, time_case, time_first_case
from potrf.harness.worker import tracing

MODES = ("test", "benchmark", "leaderboard", "profile")
PASSED, BAD_USAGE, WRONG_RESULT, BAD_CASES = 0, 2, 112, 113

Lines = Sequence[tuple[str, Case]]


def with_secret(case: Case, secret: int) -> Case:
    total = case.seed + secret
    return dataclasses.replace(case, seed=case.seed + total * (total + 1) // 2)


@dataclasses.dataclass
class Runner:
    child: Child
    output: TextIO

    def log(self, key: str, value: object) -> None:
        print(f"{key}: {' '.join(str(value).splitlines())}", file=self.output, flush=True)

    def passed(self, prefix: str, outcome: Outcome) -> bool:
        """Logs a failure. A case that could not run has failed: the protocol knows no third way."""
        if outcome.status != "pass":
            self.log(f"{prefix}.status", "fail")
            self.log(f"{prefix}.error", outcome.message)
        return outcome.status == "pass"

    def test(self, lines: Lines) -> bool:
        self.log("test-count", len(lines))
        good = 0
        for index, (spec, case) in enumerate(lines):
            self.log(f"test.{index}.spec", spec)
            if self.passed(f"test.{index}", outcome := check_case(self.child, case)):
                self.log(f"test.{index}.status", "pass")
                self.log(f"test.{index}.message", f"scaled residual {outcome.accuracy.residual}")
                good += 1
        return good == len(lines)

    def benchmark(self, lines: Lines, ranked: bool) -> bool:
        self.log("benchmark-count", len(lines))
        good = 0
        for index, (spec, case) in enumerate(lines):
            self.log(f"benchmark.{index}.spec", spec)
            measure = time_case if index else time_first_case
            outcome = measure(self.child, case, OFFICIAL if ranked else BENCHMARK, in_context=False)
            if self.passed(f"benchmark.{index}", outcome):
                for key, value in summarize(outcome.samples).items():
                    self.log(f"benchmark.{index}.{key}", value)
                good += 1
            elif ranked:
                break
        return good == len(lines)

    def profile(self, lines: Lines) -> bool:
        spec, case = lines[0]
        self.log("benchmark-count", 1)
        self.log("benchmark.0.spec", spec)
        with recording(outcome := Outcome(case)):
            self.child.call(tracing.call_once_in_range, case, warm=False)
        self.child.let_exit()
        return self.passed("benchmark.0", outcome)

    def run(self, mode: str, lines: Lines) -> bool:
        if mode == "test":
            passed = self.test(lines)
        elif mode == "profile":
            passed = self.profile(lines)
        else:
            passed = self.benchmark(lines, ranked=mode == "leaderboard")
        self.log("check", "pass" if passed else "fail")
        return passed


def summarize(samples: Sequence[float]) -> dict[str, float]:
    nanoseconds = [sample * 1e9 for sample in samples]
    mean, runs = mean_of(nanoseconds), len(samples)
    return {
        "runs": runs,
        "mean": mean.value,
        "std": mean.error * math.sqrt(runs),
        "err": mean.error,
        "best": min(nanoseconds),
        "worst": max(nanoseconds),
    }


def refuse(code: int, message: object) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return code


def serve(arguments: Sequence[str]) -> int:
    """Runs `MODE CASES_FILE`, and returns the exit code."""
    if len(arguments) != 2 or arguments[0] not in MODES:
        return refuse(BAD_USAGE, f"with POPCORN_FD set, the usage is: {'|'.join(MODES)} CASES_FILE")
    try:
        secret = int(text) if (text := os.environ.get("POPCORN_SEED")) else None
        output = os.fdopen(int(os.environ["POPCORN_FD"]), "w", encoding="utf-8", closefd=False)
    except (ValueError, OSError, OverflowError):
        return refuse(
            BAD_USAGE, "POPCORN_FD must be an open file descriptor, and POPCORN_SEED a number"
        )
    try:
        lines = read_case_lines(Path(arguments[1]))
    except BadInput as error:
        return refuse(BAD_CASES, error)
    if secret is not None:
        lines = [(spec, with_secret(case, secret)) for spec, case in lines]
    try:
        with Child(problem_file("submission.py")) as child:
            return PASSED if Runner(child, output).run(arguments[0], lines) else WRONG_RESULT
    except BadInput as error:
        return refuse(BAD_USAGE, error)
