"""Races on shared memory, looked for in the emulator; see potrf/emulator/races.h."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

import potrf
from potrf.factor.attempts import Attempt, AttemptPolicy
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.tiled import ResidentConfig, TileConfig, WideConfig
from potrf.runtime.emulated import EmulatorError
from tests.backends import Emulator, library_on
from tests.sanitized import (
    GROUPS,
    LIBRARY_GROUPS,
    PER_BLOCK_CONFIGS,
    lone_matrices,
    mixed_batch,
    run_solves,
    uneven_batch,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("addr2line"), reason="needs addr2line"),
]


def find_races(cases, fault="", last=Attempt.ABANDONED, has_wgmma=False):
    emulator = Emulator(watches_races=True, fault=fault, has_wgmma=has_wgmma)
    for n, config, precision in cases:
        emulator.factor(mixed_batch(n), AttemptPolicy(precision, last, True), config)
    return races_of(emulator)


def find_library_races(run, **settings):
    emulator = Emulator(watches_races=True, **settings)
    with library_on(emulator):
        run("cpu")
    return races_of(emulator)


def races_of(emulator):
    """For each side of some of the races, the functions that it lies in, innermost first."""

    def place(library, offset):
        with tempfile.NamedTemporaryFile() as copy:
            Path(copy.name).write_bytes(Path(library).read_bytes())
            command = ["addr2line", "-ifC", "-e", copy.name, hex(offset)]
            text = subprocess.check_output(command, text=True)
        return " < ".join(re.sub(r"[(<].*", "", name) for name in text.splitlines()[::2])

    races = sorted(emulator.gpu.races)[:20]
    return {(place(library, first), place(library, second)) for library, first, second in races}


@pytest.mark.parametrize("group", ["small", "per_block", "tiles", "wide", "resident", "cublas"])
def test_no_threads_race(group):
    races = find_races(GROUPS[group])
    assert not races, "\n\n".join("\n".join(race) for race in races)


@pytest.mark.parametrize("run", LIBRARY_GROUPS.values(), ids=LIBRARY_GROUPS)
def test_nor_do_they_in_the_librarys_own_kernels(run):
    assert not find_library_races(run)


@pytest.mark.parametrize("group", ["tiles", "wide", "resident"])
def test_nor_with_hoppers_products(group):
    assert not find_races(GROUPS[group], has_wgmma=True)


def test_nor_with_hoppers_products_in_the_solves():
    """At this order `spd_solve` takes the tile kernel, with packed L in the output."""
    assert not find_library_races(lambda device: run_solves(device, [263]), has_wgmma=True)


def test_nor_do_they_for_a_lone_matrix():
    emulator, policy = Emulator(watches_races=True), AttemptPolicy("high", guards_residual=True)
    attempts = [emulator.factor(data, policy, TileConfig())[1] for data in lone_matrices()]
    assert attempts == [[Attempt.HIGH], [Attempt.HIGHEST]] and not races_of(emulator)


@pytest.mark.parametrize("has_wgmma", [False, True])
def test_nor_do_they_in_the_guard_on_underflow_or_in_what_it_redoes(has_wgmma):
    emulator = Emulator(watches_races=True, has_wgmma=has_wgmma)
    cases = [] if has_wgmma else [*PER_BLOCK_CONFIGS.items(), (516, WideConfig())]
    for n, config in [*cases, (260, TileConfig())]:
        emulator.factor(uneven_batch(n), AttemptPolicy("highest"), config)
    assert not races_of(emulator)


def test_nor_do_they_in_the_condition_estimate():
    emulator = Emulator(watches_races=True)
    for n, config, _ in GROUPS["per_block"][:3] + GROUPS["tiles"][:2]:
        emulator.factor(mixed_batch(n), AttemptPolicy("highest"), config)
    assert not races_of(emulator)


@pytest.mark.parametrize(
    ("fault", "n", "config", "place"),
    [
        ("mbarrier_wait in make_warp_tile", 128, PerBlockConfig(), "PerBlockMatrix"),
        ("__syncwarp in from_patches", 65, PerBlockConfig(3), "from_patches"),
    ],
    ids=["some warps", "warp"],
)
def test_a_missing_barrier_is_found(fault, n, config, place):
    races = find_races([(n, config, "highest")], fault)
    assert any(place in side for race in races for side in race), races


def test_a_stage_that_hoppers_product_reads_too_soon_is_found():
    """The consumers may also get so far ahead that the producers miss a phase, and hang."""
    emulator = Emulator(watches_races=True, fault="mbarrier_wait in wait", has_wgmma=True)
    lower = torch.linalg.cholesky(mixed_batch(270)[0])
    with library_on(emulator), contextlib.suppress(EmulatorError):
        potrf.cholesky_inverse(lower)
    races = races_of(emulator)
    assert any("produce" in side for race in races for side in race), races


def test_a_home_that_is_given_away_too_soon_is_found():
    races = find_races([(400, ResidentConfig(), "high")], "__syncthreads in solve", Attempt.HIGH)
    assert any("PackedStep" in side for race in races for side in race), races
