import os
import shutil
import subprocess
import sys

import pytest

from tests.backends import ROOT

OURS = ("small_kernel", "solo_kernel", "tile_kernel", "replay_kernel", "panel_update")


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_the_sanitizer_is_clean(tool):
    if shutil.which("compute-sanitizer") is None:
        pytest.skip("needs compute-sanitizer")
    # initcheck must see what cuBLAS and torch write; the others need not judge their kernels.
    only = [] if tool == "initcheck" else [f"--kernel-name=kns={name}" for name in OURS]
    sanitizer = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=9",
        "--print-limit=20",
        *only,
    ]
    result = subprocess.run(
        [*sanitizer, sys.executable, "-m", "tests.sanitized"],
        cwd=ROOT,
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # or overruns stay in its pool
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "all ran" in result.stdout, result.stdout + result.stderr
    assert "Warning" not in result.stdout, result.stdout
