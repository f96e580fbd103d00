"""The bundle, and the installed package."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from potrf.harness.cases.seal import is_sealed
from potrf.runtime.errors import NO_GPU
from tests.backends import ROOT
from tools import bundle

pytestmark = pytest.mark.slow


def test_the_submission_is_what_the_bundler_writes():
    text = (ROOT / "submission.py").read_text()
    assert text == bundle.bundle(), "run `make submission`"
    assert is_sealed(text) and not is_sealed(text + "# edited\n")


def test_the_submission_holds_only_what_custom_kernel_reaches():
    text = (ROOT / "submission.py").read_text().lower()
    assert not [word for word in ("stream", "fp8", "e4m3", "triton", "emulated") if word in text]


@pytest.mark.no_gpu
def test_the_submission_says_that_it_needs_a_gpu():
    result = subprocess.run(
        [sys.executable, ROOT / "submission.py"], capture_output=True, text=True
    )
    assert result.returncode == 1 and result.stderr == f"potrf: {NO_GPU}\n"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_runs_from_an_empty_folder(tmp_path, origin):
    pytest.importorskip("pip")
    if origin == "git" and not shutil.which("git"):
        pytest.skip("needs git")
    project, site, empty = tmp_path / "project", tmp_path / "site", tmp_path / "empty"
    shutil.copytree(ROOT / "potrf", project / "potrf", ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        if path.name != ".git":
            shutil.copy(path, project)

    def pip(command, *arguments):
        offline = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")
        subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)

    if origin == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, project)
        (source,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(source).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"potrf"}
        assert {
            "potrf/py.typed",
            "potrf/cuda/factor/small.cuh",
            "potrf/problem/submission.py",
        } <= set(names)
    else:
        for step in ("init -q", "add .", "-c user.name=test -c user.email=test commit -qm all"):
            subprocess.run(["git", *step.split()], cwd=project, check=True)
        source = f"git+file://{project}"
    pip("install", "--target", site, source)
    shutil.rmtree(project)
    empty.mkdir()
    result = subprocess.run(
        [sys.executable, site / "bin" / "potrf", "eval" if origin == "wheel" else "bench", "2x200"],
        cwd=empty,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Shapes: 1 passed" in result.stdout
    assert origin == "git" or "Tests: 17 passed" in result.stdout
