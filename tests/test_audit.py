"""The audit and the training validation."""

import shlex

import pytest
import torch

from potrf.harness.cases.case import FAMILIES, Case
from potrf.harness.cases.case_files import read_cases
from potrf.harness.results.training import Training
from potrf.harness.runs import validation
from potrf.harness.runs.audit import CONDS, audit_cases, with_neighbours
from potrf.harness.worker.training import hadamard_transform
from tests.backends import ROOT

pytestmark = pytest.mark.slow

ADDS_A_PERCENT = "return right(data + 0.01 * torch.diag_embed(data.diagonal(dim1=1, dim2=2)))"
ONE_FP16_PRODUCT = """
    factor = data.clone()
    for k in range(0, data.shape[1], 64):
        left = factor[:, k:, :k].half().float()
        panel = data[:, k:, k : k + 64] - left @ left[:, :64].mT
        top = factor[:, k : k + 64, k : k + 64] = right(panel[:, :64])
        below = torch.linalg.solve_triangular(top.mT, panel[:, 64:], upper=True, left=False)
        factor[:, k + 64 :, k : k + 64] = below
    return factor.tril()
"""


def test_the_audit_covers_every_family_at_and_beside_the_ranked_shapes():
    ranked = read_cases(ROOT / "shapes.yaml")["benchmarks"][:-1]
    cases = audit_cases(with_neighbours(ranked, has_gpu=True), None, None, None)
    covered = {(case.shape, case.family) for case in cases}
    assert covered >= {(case.shape, family) for case in ranked for family in [*FAMILIES, *CONDS]}
    assert {("17x512", "rbf"), ("16x513", "rbf")} <= covered and len(set(cases)) == len(cases) > 600


def test_ours_passes_the_audit(potrf_command):
    result = potrf_command("audit", "2x40", "1x130")
    assert result.exit_code == 0 and " 0 failed" in result.stdout


def test_the_audit_finds_what_the_ranked_input_hides_and_can_reproduce_it(
    potrf_command, write_entry
):
    entry = write_entry(ONE_FP16_PRODUCT, "my entry.py")
    result = potrf_command("audit", "1x512", "--submission", entry)
    assert result.exit_code == 1 and "FAIL 1x512:" not in result.stdout
    command = next(line for line in result.stdout.splitlines() if line.startswith("  potrf audit"))
    again = potrf_command(*shlex.split(command)[1:])
    assert again.exit_code == 1 and "0 passed, 1 failed" in again.stdout


def test_the_audit_finds_a_factor_of_another_matrix(potrf_command, write_entry):
    arguments = ("--case", "dense", "--cond", 2, "--submission", write_entry(ADDS_A_PERCENT))
    result = potrf_command("audit", "1x256", "1x2048", *arguments)
    assert result.exit_code == 1
    assert "has scaled residual" in result.stdout and "is not the factor" in result.stdout


def test_the_hadamard_transform_is_sylvesters():
    two = torch.tensor([[1.0, 1], [1, -1]])
    expected = torch.kron(two, torch.kron(two, two)) / 8**0.5
    torch.testing.assert_close(hadamard_transform(torch.eye(8)), expected)


@pytest.fixture
def small_validation(monkeypatch):
    monkeypatch.setattr(validation, "CASES", [Case(8, 32, seed=1), Case(1, 512, seed=2)])


@pytest.mark.no_gpu
def test_ours_trains_as_well_as_torch(potrf_command, small_validation):
    result = potrf_command("validate")
    assert result.exit_code == 0 and "2 passed" in result.stdout and "!" not in result.stdout


def test_a_damped_factor_fails_the_validation(potrf_command, write_entry, small_validation):
    result = potrf_command("validate", "--submission", write_entry(ADDS_A_PERCENT))
    assert result.exit_code == 1 and "step 1's residual" in result.stdout


@pytest.mark.parametrize(
    ("regret", "seconds", "cause"), [(0.051, None, "gives up 5.1%"), (0.049, (2, 1), "2.00 times")]
)
def test_the_validations_other_conditions(regret, seconds, cause):
    (found,) = Training([1e-6] * 12, regret, seconds).shortfalls()
    assert cause in found
