"""A program's first calls: building side by side, in the background, and ahead of time."""

import dataclasses
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import wait
from typing import get_args

import pytest
import torch
from torch.testing import assert_close

import potrf
from potrf.cuda import SOURCES
from potrf.factor.attempts import AttemptPolicy, Layout, Precision
from potrf.factor.gemms import choose_gemm
from potrf.factor.jitter import with_retries
from potrf.factor.plan import TiledPlan, make_plan
from potrf.factor.rules import choose_config
from potrf.factor.schedule import RESET_KERNEL
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import TileConfig
from potrf.harness.runs import build
from potrf.ops import plan_cache, replacement
from potrf.runtime import background, cache, nvrtc
from potrf.runtime.device import Launch
from potrf.runtime.emulated import EmulatedGpu
from tests import ranges
from tests.backends import ROOT, Emulator, library_on
from tests.operations import report_of
from tests.sanitized import LIBRARY_GROUPS

A = ranges.dense(3)


@pytest.fixture
def cold(monkeypatch):
    """The library on an emulator that has loaded nothing, with NVRTC's builds in the background."""
    monkeypatch.setattr(replacement, "are_built", background.are_built)
    monkeypatch.setattr(background, "builds", {})
    emulator = Emulator(sources=dict(SOURCES))
    emulator.gpu.target = "sm_80"
    monkeypatch.setattr(background, "is_built", lambda _: False)
    with library_on(emulator):
        yield emulator.gpu
    wait(background.builds.values())


def test_torch_runs_until_the_kernel_is_built(cold, capfd, monkeypatch):
    expected = torch.linalg.cholesky(A)
    monkeypatch.setattr(background, "cores", threading.Semaphore(0))  # or a build could be first
    with potrf.patch() as handle:
        assert torch.equal(torch.linalg.cholesky(A), expected) and not cold.loaded
        background.cores.release()
        wait(background.builds.values())
        assert not capfd.readouterr().err
        assert_close(torch.linalg.cholesky(A), expected)
    assert report_of(handle)["cholesky"] == (1, 1, "kernels were being built (1)")
    (kernel,) = cold.loaded
    assert cache.is_built(nvrtc.Recipe(kernel, "sm_80", SOURCES).text)


@pytest.mark.parametrize("way", ["asked", "deterministic"])
def test_a_call_may_wait_instead(cold, way):
    torch.use_deterministic_algorithms(way == "deterministic")
    try:
        with potrf.patch(wait=way == "asked") as handle:
            torch.linalg.cholesky(A)
    finally:
        torch.use_deterministic_algorithms(False)
    assert report_of(handle)["cholesky"] == (1, 0, "") and not background.builds


@pytest.mark.parametrize("columns", [1, 10, 20])
def test_a_backward_pass_never_has_to_build(cold, columns):
    a, b = ranges.dense(12).requires_grad_(), torch.ones(12, columns)
    for call in (
        lambda: torch.linalg.cholesky(a),
        lambda: torch.cholesky_solve(b, a),
        lambda: torch.linalg.solve_triangular(a, b.mT, upper=True, left=False),
        lambda: torch.cholesky_inverse(a),
        lambda: torch.linalg.solve(a, b),
        lambda: torch.logdet(a),
    ):
        cold.loaded.clear()
        plan_cache.plan_for.cache_clear()
        with potrf.patch(spd=True, wait=True):
            loss = call().sin().sum()
        loaded = cold.loaded.copy()
        torch.autograd.grad(torch.autograd.grad(loss, a, create_graph=True)[0].sin().sum(), a)
        assert cold.loaded == loaded


def test_a_failed_build_leaves_the_card_to_torch_with_its_cause(cold):
    cold.sources["core/scalars.cuh"] += "int x = nonsense;\n"
    with potrf.patch() as handle, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            assert_close(torch.linalg.cholesky(A) @ torch.linalg.cholesky(A).mT, A)
            wait(background.builds.values())
    assert ["nonsense" in str(each.message) for each in caught] == [True]
    assert "cannot run on this card" in report_of(handle)["cholesky"][2]


@pytest.mark.parametrize(
    ("call", "count"),
    [
        (lambda a: potrf.spd_solve(a, a[0]), 2),
        (lambda a: potrf.spd_solve(a.requires_grad_(), a[0]), 2),
        (potrf.spd_inverse, 3),
        (potrf.spd_logdet, 2),
        (potrf.cholesky_jittered, 2),
    ],
)
def test_a_direct_call_builds_its_kernels_side_by_side(cold, monkeypatch, call, count):
    together, load = threading.Barrier(count, timeout=20), cold.load

    def load_together(kernel):
        if kernel not in cold.loaded:
            together.wait()
        return load(kernel)

    monkeypatch.setattr(cold, "load", load_together)
    call(ranges.dense(70))
    assert len(cold.loaded) == count


def run_python(script, **variables):
    env = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_exit_is_clean_in_the_middle_of_a_build(folder):
    result = run_python(
        """
import time
from potrf.cuda import SOURCES
from potrf.factor.tiled import resident_kernel
from potrf.runtime import background
background.start_build(resident_kernel(True), "sm_90a", SOURCES)
while not background.compilers:
    time.sleep(0.3)
print(*(each.pid for each in background.compilers), time.time())
""",
        POTRF_BUILD_DIR=".",
    )
    pid, end = result.stdout.split()
    assert (result.returncode, result.stderr) == (0, "") and time.time() - float(end) < 3
    with pytest.raises((FileNotFoundError, ProcessLookupError)), open(f"/proc/{pid}/cmdline") as f:
        if not f.read():  # it has ended, and awaits its new parent
            raise ProcessLookupError
    assert not list(folder.iterdir())


@pytest.mark.slow
def test_no_call_imports_torchs_compiler(folder):
    result = run_python("""
import sys, torch, potrf
from tests.backends import Emulator, library_on
with library_on(Emulator()), potrf.patch(spd=True, wait=True) as handle:
    a = torch.eye(3, requires_grad=True)
    (torch.cholesky_solve(a, torch.linalg.cholesky(a)).sum() + a.logdet()).backward()
    with torch.inference_mode():
        torch.linalg.cholesky(torch.eye(3))
print("torch._dynamo" in sys.modules, handle.report().splitlines()[1].split())
""")
    assert result.stdout == "False ['cholesky', '2', '0']\n", result.stderr


# ---- potrf build


@pytest.mark.parametrize(
    ("target", "multiprocessors", "l2_mib"), [("sm_90", 132, 50), ("8.6", 82, 6), ("100", 148, 126)]
)
def test_it_has_every_kernel_that_the_rules_choose(target, multiprocessors, l2_mib):
    listed = set(build.library_kernels(build.card_of(target)))
    sizes = {"multiprocessors": multiprocessors, "l2_bytes": l2_mib << 20}
    device = EmulatedGpu(card=dataclasses.replace(build.card_of(target), **sizes))
    orders = 3, 30, 64, 100, 128, 200, 256, 360, 512, 700, 1500, 3000, 6000, 12000, 20000, 40000
    for n, batch in ((n, batch) for n in orders for batch in (1, 9, 70, 140, 260, 5000)):
        for precision, layout in ((p, each) for p in get_args(Precision) for each in build.LAYOUTS):
            gemm = dataclasses.replace(choose_gemm(device.card, precision), can_run=lambda: True)
            config = choose_config(device.card, batch, n, precision)
            plan = make_plan(device, batch, n, AttemptPolicy(precision), config, gemm, layout)
            kernels = [*plan.kernels]
            if isinstance(plan, TiledPlan):
                kernels += [each.kernel for each in plan.whole_steps if isinstance(each, Launch)]
            if precision == "highest" and layout in build.INPUT_LAYOUTS:
                kernels += with_retries(plan).kernels
                if isinstance(plan, TiledPlan):
                    lean = layout | Layout.OUTPUT_BY_COLUMNS | Layout.OUTPUT_HOLDS_PACKED_L
                    kernels += TiledPlan(
                        device, batch, n, plan.policy, TileConfig(), None, lean
                    ).kernels
            assert listed.issuperset(kernels), (batch, n, precision, layout)


@pytest.mark.slow
def test_and_every_kernel_that_the_solves_launch(library, launches):
    for run in LIBRARY_GROUPS.values():
        run(library.device)
    assert {each.kernel for each in launches} <= set(build.library_kernels(library.gpu.card))


def test_it_builds_for_a_target_with_no_gpu(potrf_command, folder, monkeypatch):
    kernels = [RESET_KERNEL, SmallConfig(4).kernel()]
    monkeypatch.setenv("POTRF_BUILD_DIR", "image/cache")
    monkeypatch.setattr(build, "library_kernels", lambda _: kernels)
    result = potrf_command("build", "sm_89")
    assert result.exit_code == 0 and "2/2" in result.output
    assert f"2 kernels for sm_89 are in {folder}/image/cache" in result.output
    monkeypatch.setattr(nvrtc, "find_nvrtc", None)
    assert all(nvrtc.build_cubin(each, "sm_89", SOURCES).image for each in kernels)
    assert potrf_command("build", "8.9").exit_code == 0


@pytest.mark.parametrize("target", ["sm_75", "h100", "", "[bold]"])
def test_a_target_that_it_does_not_know_is_named(potrf_command, target):
    result = potrf_command("build", target)
    assert result.exit_code == 2 and f"{target!r} is not a target" in result.output


@pytest.mark.no_gpu
def test_with_no_gpu_it_asks_for_a_target(potrf_command):
    result = potrf_command("build")
    assert result.exit_code == 2 and "name a target" in result.output
