"""Compiling and caching. All of it runs with no GPU."""

import ctypes
import errno
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from potrf.cuda import SOURCES
from potrf.factor.schedule import RESET_KERNEL
from potrf.factor.small import SmallConfig
from potrf.runtime import cache, driver, nvrtc
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Struct
from tests.backends import ROOT
from tools import resources

KERNEL = SmallConfig(4).kernel()


@pytest.fixture(autouse=True)
def empty_cache(folder, monkeypatch):
    monkeypatch.setenv("POTRF_BUILD_DIR", ".")
    monkeypatch.setattr(cache, "unsaved_builds", {})


def build(kernel=KERNEL, target="sm_90a", sources=SOURCES):
    return nvrtc.build_cubin(kernel, target, sources)


def without_a_compiler(monkeypatch):
    def missing(_):
        raise nvrtc.pathfinder.DynamicLibNotFoundError

    monkeypatch.setattr(nvrtc.pathfinder, "load_nvidia_dynamic_lib", missing)
    nvrtc.find_nvrtc.cache_clear()


def test_a_kernel_is_built_with_no_program_on_the_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", "")
    cubin = build()
    assert cubin.image.startswith(b"\x7fELF") and b"small_kernel" in cubin.symbol
    assert [path.suffix for path in folder.iterdir()] == [cache.SUFFIX]


def test_a_built_kernel_loads_with_no_compiler_from_a_read_only_folder(monkeypatch, capfd):
    built = build()
    assert "compiling small_kernel<4, 4>" in capfd.readouterr().err
    without_a_compiler(monkeypatch)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert build() == built and not capfd.readouterr().err
    with pytest.raises(BuildError, match="NVRTC was not found: install a CUDA build of torch"):
        build(RESET_KERNEL)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:99] + b"damage" + b[105:],
        lambda b: bytes(len(b)),
    ],
    ids=["empty", "cut", "changed", "zeros"],
)
def test_a_damaged_file_is_rebuilt(folder, damage, monkeypatch):
    built = build()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    # NVRTC puts a new id in its private symbols from time to time, so two builds can differ.
    monkeypatch.setattr(nvrtc.find_nvrtc(), "compile", lambda *_: built)
    assert build() == built
    without_a_compiler(monkeypatch)
    assert build() == built


def test_only_a_change_that_reaches_a_kernel_rebuilds_it(folder):
    def count_after(**changes):
        build(**changes)
        return len(list(folder.iterdir()))

    def edited(name):
        return SOURCES | {name: SOURCES[name] + "\n"}

    assert count_after() == count_after(sources=edited("factor/per_block.cuh")) == 1
    assert count_after(sources=edited("arch/math.cuh")) == 2
    assert count_after(target="sm_80") == 3


def test_threads_share_one_build():
    builds, together = [], threading.Barrier(4)

    def slowly():
        builds.append(time.sleep(0.2))
        return b"product"

    def ask(_):
        together.wait()
        return cache.build_once("it", "recipe", slowly)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(ask, range(4))) == {b"product"} and len(builds) == 1


def test_a_full_disk_is_named_and_the_kernel_still_serves(folder, monkeypatch, capfd):
    def full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert build() == build() and not list(folder.iterdir())
    message = f"cannot write to {folder} (No space left on device): set POTRF_BUILD_DIR"
    assert capfd.readouterr().err.count(message) == 1


def test_a_folder_that_cannot_be_made_is_named(folder, monkeypatch, capfd):
    Path("file").touch()
    monkeypatch.setenv("POTRF_BUILD_DIR", "file/cache")
    assert build().image and f"{folder}/file/cache (Not a directory)" in capfd.readouterr().err


def test_another_users_folder_is_not_trusted(folder, monkeypatch):
    monkeypatch.delenv("POTRF_BUILD_DIR")
    monkeypatch.setattr(cache, "cache_folders", lambda: [folder])
    cache.build_once("it", "recipe", lambda: b"theirs")
    if os.getuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 12345)
    assert cache.build_once("it", "recipe", lambda: b"ours") == b"ours"


def test_a_killed_builds_leftovers_are_cleared_and_a_live_ones_are_not(folder):
    script = (
        "from potrf.runtime.cache import scratch_folder\n"
        "with scratch_folder() as scratch: (scratch / 'half').touch(); print(scratch); input()"
    )
    Path("building-plans").mkdir()
    with subprocess.Popen(
        [sys.executable, "-u", "-c", script],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as other:
        scratch = Path(other.stdout.readline().strip())
        cache.build_once("one", "one", bytes)
        assert (scratch / "half").exists()
        other.kill()
    cache.build_once("two", "two", bytes)
    assert not scratch.exists() and Path("building-plans").exists()


def test_a_compilers_error_names_the_real_file_and_line():
    lines = (ROOT / "potrf/cuda/core/scalars.cuh").read_text().count("\n")
    broken = SOURCES | {"core/scalars.cuh": SOURCES["core/scalars.cuh"] + "int x = nonsense;\n"}
    with pytest.raises(BuildError, match=rf"potrf/cuda/core/scalars.cuh\({lines + 1}\).*nonsense"):
        build(sources=broken)


def test_python_cannot_disagree_with_a_kernel_on_a_size_or_an_offset():
    class SmallParams(Struct):
        _fields_ = (
            *KERNEL.params._fields_[:-2],
            ("last_attempt", ctypes.c_int),
            ("n", ctypes.c_int),
        )

    with pytest.raises(BuildError, match=r"Python assumes OFFSET_OF\(SmallParams, n\)"):
        build(KERNEL._replace(params=SmallParams))
    with pytest.raises(BuildError, match="Python assumes kHigh == 1"):
        build(KERNEL._replace(assumes=("kHigh == 1",)))


def test_the_target_follows_the_card(monkeypatch):
    monkeypatch.delenv("POTRF_PORTABLE", raising=False)
    assert [nvrtc.target_for(each) for each in ((8, 6), (9, 0), (10, 0))] == [
        "sm_86",
        "sm_90a",
        "sm_100a",
    ]
    monkeypatch.setenv("POTRF_PORTABLE", "1")
    assert nvrtc.target_for((9, 0)) == "sm_90"
    with pytest.raises(BuildError, match=r"7\.5: potrf needs 8\.0"):
        nvrtc.target_for((7, 5))


@pytest.mark.parametrize(
    ("target", "nearest"),
    [("sm_90a", "sm_90a"), ("sm_103", "sm_100"), ("sm_120", "compute_100"), ("sm_88", "sm_86")],
)
def test_a_card_that_the_compiler_does_not_know_gets_the_newest_target_that_it_runs(
    monkeypatch, target, nearest
):
    monkeypatch.setattr(nvrtc.Nvrtc, "architectures", lambda _: [75, 80, 86, 89, 90, 100])
    assert nvrtc.find_nvrtc().nearest_target(target) == nearest


def test_a_later_generation_gets_ptx():
    newest = max(nvrtc.find_nvrtc().architectures())
    assert f".target sm_{newest}".encode() in build(target="sm_990").image


@pytest.mark.parametrize(
    ("driver_version", "torchs", "cause"),
    [
        (12080, "13.0", "runs CUDA 12.8, but torch .* needs CUDA 13.0: install a CUDA 12 build"),
        (13000, None, "runs CUDA 13.0, but torch .* has no CUDA"),
        (12040, "12.8", "no GPU was found"),
        (0, "13.0", "no GPU was found"),
    ],
)
def test_a_driver_and_a_torch_that_disagree_are_named(monkeypatch, driver_version, torchs, cause):
    monkeypatch.setattr(driver, "driver_cuda_version", lambda: driver_version)
    monkeypatch.setattr(torch.version, "cuda", torchs)
    assert re.search(cause, driver.why_no_gpu())


def test_an_array_in_local_memory_counts_as_spilled(monkeypatch):
    source = """namespace potrf {
    struct ResetParams { float* x; };
    __global__ void reset_kernel(ResetParams p) {
      float run[64] = {};
      for (int i = 0; i < p.x[0]; ++i) run[int(p.x[i])] += i;
      p.x[0] = run[threadIdx.x];
    }}"""
    monkeypatch.setattr(resources, "translation_unit", lambda *_: source + "using namespace potrf;")
    assert resources.usage(nvrtc.find_nvrtc(), "sm_90", RESET_KERNEL)[1] == 256


@pytest.mark.parametrize(
    ("target", "spilled", "over"),
    [("sm_80", 152, 0), ("sm_90", 152, 1), ("sm_100a", 152, 1)]
    + [("sm_90a", spilled, over) for spilled, over in ((48, 0), (96, 1), (100, 4))],
)
def test_spills_past_the_budget_fail(monkeypatch, target, spilled, over):
    """Only sm_90a has the three wide kernels, whose budget is larger."""
    monkeypatch.setattr(resources, "usage", lambda *_: (168, spilled))
    result = CliRunner().invoke(resources.main, [target, "--only", "small_kernel<48.*ranked|Wide"])
    assert result.exit_code == bool(over) and result.output.count(f"spills {spilled} bytes") == over
