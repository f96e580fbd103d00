import json

import pytest
import torch

import reference
from potrf.harness.cases.case import FAMILIES
from potrf.harness.cases.case_files import read_cases
from tests.backends import ROOT

SAMPLES = json.loads((ROOT / "tests" / "cpu_samples.json").read_text())["samples"]
N = 64
ALLOWANCE = N * 2.0**-23  # for the identity, whose norm is 1


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda s: "{case}-{n}-{cond}".format(**s["spec"]))
def test_the_generator_matches_the_organizers(sample, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    row = reference.generate_input(**sample["spec"])[-1, -1]
    torch.testing.assert_close(row, torch.tensor(sample["last_row"]), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [1, 33])
def test_inputs_are_symmetric_contiguous_and_repeatable(family, n):
    data = reference.generate_input(3, n, 2, 5, family)
    assert data.shape == (3, n, n) and data.is_contiguous() and torch.equal(data, data.mT)
    assert torch.equal(data, reference.generate_input(3, n, 2, 5, family.upper()))


def test_the_harness_knows_the_same_families_and_cases():
    assert tuple(reference.FAMILIES) == FAMILIES
    assert [len(each) for each in read_cases(ROOT / "shapes.yaml").values()] == [17, 15]


def check_identity(row, column, value):
    data = torch.eye(N).repeat(2, 1, 1)
    factor = data.clone()
    factor[1, row, column] = value
    return reference.check_implementation(data, factor)


@pytest.mark.parametrize(
    ("row", "column", "limit", "cause"), [(0, 5, 8, "not lower triangular"), (5, 0, 20, "residual")]
)
def test_both_sides_of_each_limit(row, column, limit, cause):
    assert check_identity(row, column, 0.99 * limit * ALLOWANCE)[0]
    passed, message = check_identity(row, column, 1.01 * limit * ALLOWANCE)
    assert not passed and cause in message and "matrix 1" in message


@pytest.mark.parametrize(
    ("value", "cause"),
    [(-1, "not positive"), (0, "not positive"), (torch.nan, "finite"), (torch.inf, "finite")],
)
def test_a_bad_diagonal_fails(value, cause):
    passed, message = check_identity(3, 3, value)
    assert not passed and cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (torch.Tensor.tolist, "not a tensor"),
        (torch.Tensor.double, "dtype"),
        (lambda a: a[0], "shape"),
        (lambda a: a.to("meta"), "device"),
    ],
)
def test_a_wrong_kind_of_output_fails(change, cause):
    passed, message = reference.check_implementation(torch.eye(2)[None], change(torch.eye(2)[None]))
    assert not passed and cause in message


def test_each_matrix_is_held_to_its_own_norm():
    data = torch.eye(N) * torch.tensor([1e6, 1e-6])[:, None, None]
    factor = data.sqrt()
    assert reference.check_implementation(data, factor)[0]
    factor[1] *= 1.01
    assert not reference.check_implementation(data, factor)[0]
