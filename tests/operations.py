"""What the tests of the solves share."""

import pytest
import torch

from tools.operations import OPERATIONS

each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def random(like, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(like)


def upper_junk(like, first_diagonal=1):
    return torch.full_like(like, torch.nan).triu(first_diagonal)


def report_of(handle):
    """For each function, how many calls were ours, how many were torch's, and why."""
    rows = ([*line.split(maxsplit=3), ""] for line in handle.report().splitlines()[1:])
    return {row[0]: (int(row[1]), int(row[2]), row[3]) for row in rows}
