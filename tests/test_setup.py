"""tools/interpreter, on machines that are made of stand-in programs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.backends import ROOT

# It answers the script's questions from the files beside it, and logs what it is asked to install.
PYTHON = """#!/bin/sh
home=$(dirname "$0")
case "$*" in
*is_available*) [ -e "$home/finds-gpu" ] || [ -s "$home/working-torch.pth" ] ;;
*find_spec*) [ -e "$home/complete" ] ;;
*"-m venv"*) for last; do :; done; mkdir -p "$last/bin"; cp "$0" "$last/bin/python" ;;
*getsitepackages* | *sys.path*) echo "$home" ;;
*"pip --version"*) ;;
*"pip install"*) echo "$*" >>"$LOG" ;;
esac
"""


@pytest.fixture
def choose(folder):
    """Runs the script where the driver runs this CUDA, and where Pythons have these traits."""

    def program(path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
        Path(path).chmod(0o755)

    def run(cuda, own=(), venv=None):
        program("tools/interpreter", (ROOT / "tools/interpreter").read_text())
        for path, traits in (("bin/python3", own), (".venv/bin/python", venv)):
            if traits is not None:
                program(path, PYTHON)
                for trait in traits:
                    Path(path).with_name(trait).touch()
        for name in ("dirname", "sed", "mkdir", "cp"):
            Path("bin", name).symlink_to(shutil.which(name))
        if cuda:
            program("bin/nvidia-smi", f"#!/bin/sh\necho '| Driver  CUDA Version: {cuda} |'\n")
        Path("log").touch()
        env = {"PATH": os.path.abspath("bin"), "LOG": os.path.abspath("log")}
        result = subprocess.run(["tools/interpreter"], env=env, capture_output=True, text=True)
        return result, Path("log").read_text()

    return run


@pytest.mark.parametrize("venv", [None, ["complete"]], ids=["none", "one that finds no GPU"])
def test_a_torch_that_finds_the_gpu_is_kept(choose, folder, venv):
    result, installed = choose("12.8", ["finds-gpu"], venv)
    assert result.stdout == ".venv-gpu/bin/python\n"
    assert ".[dev]" in installed and "torch" not in installed and "nvrtc" not in installed
    assert Path(".venv-gpu/bin/working-torch.pth").read_text() == f"{folder}/bin\n"


def test_a_complete_python_that_finds_the_gpu_comes_before_one_that_does_not(choose, folder):
    result, installed = choose("12.8", ["finds-gpu", "complete"], ["complete"])
    assert (result.stdout, installed) == (f"{folder}/bin/python3\n", "")


def test_no_torch_is_installed_that_the_driver_cannot_run(choose):
    result, installed = choose("12.4")
    assert result.returncode == 2 and not installed
    assert "runs CUDA 12" in result.stderr and "Install a CUDA 12 build" in result.stderr


@pytest.mark.parametrize("cuda", ["13.0", None])
def test_otherwise_the_tested_torch_is_installed(choose, cuda):
    result, installed = choose(cuda)
    assert result.stdout == ".venv/bin/python\n" and "torch==" in installed
