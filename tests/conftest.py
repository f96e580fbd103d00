import os
import textwrap
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
import torch
from click.testing import CliRunner

from potrf.harness.cli import program
from potrf.leaderboard import entry
from potrf.leaderboard.routes import routes
from potrf.ops import replacement
from potrf.runtime.driver import why_no_gpu
from potrf.solve.info import INFO_KERNEL
from tests.backends import Emulator, Gpu, forget_plans, library_on

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Some tests need all of a GPU's memory."""
    return 0 if torch.cuda.is_available() else len(os.sched_getaffinity(0))


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # the other workers have the other cores
        torch.set_num_threads(1)
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_report_header():
    return f"GPU: {torch.cuda.get_device_name()}" if torch.cuda.is_available() else why_no_gpu()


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


@pytest.fixture(autouse=True)
def waiting_patches():
    """A patched call is ours whatever the cache holds. test_background.py does without this."""
    with mock.patch.object(replacement, "are_built", lambda *_: True):
        yield


@pytest.fixture
def library(backend):
    """The back end, on whose device the library now runs."""
    with library_on(backend):
        yield backend


@pytest.fixture
def launches(library, monkeypatch):
    """The launches that the library makes from now on, but for its looks at `info`."""
    made, bind = [], library.gpu.bind

    def spy(launch, **options):
        start = bind(launch, **options)
        if launch.kernel == INFO_KERNEL:
            return start
        return lambda *where: made.append(launch) or start(*where)

    forget_plans()
    monkeypatch.setattr(library.gpu, "bind", spy)
    yield made
    forget_plans()


@pytest.fixture
def spd(library):
    """Makes well-conditioned matrices of shape (*, n, n) where the library runs."""

    def make(*shape):
        x = torch.randn(*shape, shape[-1] + 3, generator=torch.Generator().manual_seed(0))
        a = x @ x.mT / x.shape[-1] + 0.1 * torch.eye(shape[-1])
        return (0.5 * (a + a.mT)).to(library.device)

    return make


@pytest.fixture
def is_ours(spd, launches):
    """Whether torch's factorization now runs on our kernels."""

    def ask():
        launches.clear()
        torch.linalg.cholesky(spd(3))
        return bool(launches)

    return ask


@pytest.fixture
def force(monkeypatch):
    """Gives custom_kernel a config that it may take only on another card, or at a larger order."""

    def use(config, n=0):
        if not config.fits(Gpu().gpu.card, n):
            pytest.skip("this card has too little shared memory")
        monkeypatch.setattr(entry, "choose_config", lambda *_: config)

    routes.clear()
    yield use
    routes.clear()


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
