import os
import shutil
import subprocess
import sys

import pytest

from tests.backends import ROOT
from tests.sanitized import GROUPS, LIBRARY_GROUPS

OURS = ("5potrf", "panel_update")  # the namespace, as a mangled name has it, and Triton's kernel


def sanitize(tool, group):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", "--print-limit=20"]
    if tool != "initcheck":  # which must see what torch writes
        command += [f"--kernel-name=kns={name}" for name in OURS]
    return subprocess.run(
        [*command, sys.executable, "-m", "tests.sanitized", group],
        cwd=ROOT,
        # With torch's cache on, an overrun would stay inside its pool.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture(scope="session")
def racecheck_misreads_partial_barriers(tmp_path_factory):
    if shutil.which("nvcc") is None:
        pytest.skip("needs nvcc, to try this racecheck on partial_barrier.cu")
    program = tmp_path_factory.mktemp("control") / "partial_barrier"
    source = ROOT / "tests" / "partial_barrier.cu"
    subprocess.run(["nvcc", "-arch=native", source, "-o", program], check=True)
    report = subprocess.check_output(["compute-sanitizer", "--tool=racecheck", program], text=True)
    return "Race reported" in report


@pytest.mark.gpu
@pytest.mark.parametrize("group", [*GROUPS, *LIBRARY_GROUPS])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_the_sanitizer_is_clean(tool, group, request):
    if shutil.which("compute-sanitizer") is None:
        pytest.skip("needs compute-sanitizer")
    if (tool, group) == ("initcheck", "cublas"):
        pytest.skip("initcheck does not see cuBLAS's writes; the Triton group makes the same reads")
    if (
        tool == "racecheck"
        and group != "small"
        and request.getfixturevalue("racecheck_misreads_partial_barriers")
    ):
        pytest.skip("this racecheck misreads partial_barrier.cu: put version 2026.4 on PATH")
    result = sanitize(tool, group)
    assert result.returncode == 0 and "all ran" in result.stdout, result.stdout
    assert "Warning" not in result.stdout, result.stdout
