"""The tools that measure the solves, at sizes that the emulator can run."""

import pytest
import torch

import potrf
from tools import programs, solves
from tools.operations import OPERATIONS


@pytest.mark.parametrize("program", programs.PROGRAMS, ids=lambda each: each.__name__)
def test_each_program_runs_on_our_kernels_to_the_same_result(library, launches, program):
    if program is programs.gpytorch_process:
        pytest.importorskip("gpytorch")
    with library.device:
        step = program(2, 20)
    assert programs.distance_under_patch(step) < 1e-4 and len(launches) >= 3


@pytest.mark.parametrize("name", OPERATIONS)
def test_all_of_torchs_ways_do_the_same_work_as_ours(spd, name):
    operands = solves.operands_for(OPERATIONS[name], spd(3, 9), None)
    ours = OPERATIONS[name](potrf, *operands)
    ways = list(solves.torchs_ways(OPERATIONS[name], *operands))
    assert len(ways) == (4 if name.startswith("cholesky") else 2)
    for way in ways:
        torch.testing.assert_close(way().reshape(-1, 9, 9)[-1], ours[-1], rtol=1e-3, atol=1e-3)
