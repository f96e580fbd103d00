"""Building, bundling, routing and installing."""

import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget

from potrf.factor import overrides as route_table
from potrf.factor.rules import choose_config
from potrf.factor.triton_gemm import panel_update_kernel, triton_settings
from potrf.harness.cases.seal import is_sealed
from potrf.runtime import build
from potrf.runtime.binding import Card
from tests.backends import ROOT
from tools import bundle, tune


def test_the_submission_is_what_the_bundler_writes():
    text = (ROOT / "submission.py").read_text()
    assert text == bundle.bundle(), "run `make submission`"
    assert is_sealed(text) and not is_sealed(text + "# edited\n")


def test_the_route_table_is_as_the_tuner_writes_it():
    assert tune.table_text(route_table.ROUTE_TABLE) == Path(route_table.__file__).read_text()


@pytest.mark.parametrize("name", ["unknown", *route_table.ROUTE_TABLE])
def test_large_orders_take_panels_and_highest_never_takes_cublas(name):
    card = Card(name, (9, 0), 132, 50 << 20, 228 << 10)
    assert (
        choose_config(card, 1, 40000, "high").panel
        and not choose_config(card, 9, 700, "high").panel
    )
    routes = [
        choose_config(card, batch, n, "highest") for batch in (1, 9) for n in range(200, 50000, 700)
    ]
    assert {config.update for config in routes if config.panel} == {"triton"}


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("capability", "shared_kib"), [(86, 100), (90, 228), (100, 228)])
def test_the_triton_kernel_compiles_and_fits(capability, shared_kib, split):
    constants, options = triton_settings(split, capability // 10, shared_kib << 10)
    names = panel_update_kernel.arg_names
    types = {name: "constexpr" if name in constants else "i32" for name in names}
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, name in enumerate(names) if name not in constants
    }
    signature = types | {"history": "*fp16", "update": "*fp32"}
    source = triton.compiler.ASTSource(panel_update_kernel, signature, constants, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert kernel.asm["cubin"] and kernel.metadata.shared < shared_kib << 10
    assert (kernel.metadata.tmem_size or 0) <= 512


def test_a_killed_or_concurrent_build_blocks_nobody(folder, monkeypatch):
    monkeypatch.setenv("POTRF_BUILD_DIR", "cache")
    compiler = folder / "compiler"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exit\necho half > "$3"\n'
        '[ -e killed ] || { touch killed; kill -9 $PPID; exit; }\nsleep 0.3; echo whole > "$3"'
    )
    compiler.chmod(0o755)
    script = f"from potrf.runtime.build import *; compile_library([{str(compiler)!r}], '', '.c')"
    killed = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert killed.returncode == -9
    with ThreadPoolExecutor() as pool:
        (library,) = set(
            pool.map(lambda _: build.compile_library([str(compiler)], "", ".c"), range(3))
        )
    assert library.read_text() == "whole\n"


def test_an_old_card_or_a_missing_nvcc_gets_one_clear_message(monkeypatch):
    with pytest.raises(build.BuildError, match=r"7\.5: potrf needs 8\.0"):
        build.nvcc_command((7, 5))
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(build.BuildError, match="install the CUDA toolkit"):
        build.find_nvcc()


@pytest.mark.no_gpu
def test_the_submission_says_that_it_needs_a_gpu():
    result = subprocess.run(
        [sys.executable, ROOT / "submission.py"], capture_output=True, text=True
    )
    assert result.returncode == 1 and result.stderr == f"potrf: {build.NO_GPU}\n"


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
        [sys.executable, site / "bin" / "potrf", "eval", "2x200"],
        cwd=empty,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tests: 17 passed" in result.stdout and "Shapes: 1 passed" in result.stdout
