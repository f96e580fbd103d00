import textwrap
from pathlib import Path

import hypothesis
import pytest
import torch
from click.testing import CliRunner

import potrf.ops.enqueue
from potrf import linalg
from potrf.factor.attempts import AttemptPolicy, Layout
from potrf.harness.cli import program
from potrf.ops.cholesky import run_kernels
from tests.backends import Emulator, Gpu

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    has_gpu = torch.cuda.is_available()
    if item.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("no_gpu") and has_gpu:
        pytest.skip("tests a machine with no GPU")


def pytest_runtest_teardown():
    torch.cuda.empty_cache()  # entries run in processes of their own, which need the room


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """The kernels: in the emulator, and again on the GPU if there is one."""
    return Emulator() if request.param == "emulator" else Gpu()


@pytest.fixture
def spd(backend, monkeypatch):
    """Makes well-conditioned matrices of shape (*, n, n) on the back end's device, where the
    library then runs."""

    def make(*shape):
        x = torch.randn(*shape, shape[-1] + 3, generator=torch.Generator().manual_seed(0))
        a = x @ x.mT / x.shape[-1] + 0.1 * torch.eye(shape[-1])
        return (0.5 * (a + a.mT)).to(backend.device)

    def plan(_, batch, n, precision, layout):
        return backend.plan(batch, n, AttemptPolicy(precision), layout=Layout(layout))

    with torch.library._scoped_library("potrf", "IMPL") as library:
        if backend.device.type == "cpu":
            for name in ("cholesky_ex", "cholesky_waiting"):
                library.impl(name, run_kernels, "CPU")
            monkeypatch.setattr(linalg, "kernels_cover", lambda A: A.dtype == torch.float32)
            monkeypatch.setattr(potrf.ops.enqueue, "current_queue", lambda _: 0)
            monkeypatch.setattr(potrf.ops.enqueue, "library_plan", plan)
        yield make


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def potrf_command(folder):
    def run(*arguments):
        return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def write_entry(folder):
    """Writes an entry whose custom_kernel has this body. `calls` counts its calls, from 1."""

    def write(body="return right(data)", name="entry.py", head=""):
        Path(name).write_text(
            "import os, time, torch\n"
            "right = lambda data: torch.linalg.cholesky_ex(data).L\n"
            "calls, kept = 0, {}\n"
            f"{head}\n"
            "def custom_kernel(data):\n"
            "    global calls\n"
            "    calls += 1\n" + textwrap.indent(textwrap.dedent(body), "    ")
        )
        return name

    return write
