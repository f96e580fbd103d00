"""Making and undoing patches: nested, from threads, and with no GPU."""

import functools
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import potrf
from tools.operations import OPERATIONS, TORCH

close = functools.partial(assert_close, rtol=1e-3, atol=1e-3)


def test_patches_nest_and_can_be_undone_in_any_order(is_ours):
    first = potrf.patch()
    with potrf.patch() as second:
        with potrf.patch():
            assert is_ours()
        first.undo()
        first.undo()
        assert is_ours()
    assert not is_ours()
    with pytest.raises(KeyError), second:
        assert is_ours()
        raise KeyError
    assert not is_ours()


def test_patching_says_nothing(is_ours):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with potrf.patch(spd=True):
            assert is_ours()


def test_a_backward_pass_may_outlive_its_patch(spd):
    a = spd(5).requires_grad_()
    with potrf.patch():
        loss = torch.linalg.cholesky(a).sum()
    close(torch.autograd.grad(loss, a), torch.autograd.grad(torch.linalg.cholesky(a).sum(), a))


def test_threads_may_patch_and_undo_while_others_call(spd, is_ours):
    operation, a = OPERATIONS["spd_solve"], spd(2, 6)
    expected, together = operation(TORCH, a, a), threading.Barrier(4)

    def work(_):
        together.wait()
        for _ in range(20):
            with potrf.patch():
                close(operation(TORCH, a, a), expected)
            close(operation(TORCH, a, a), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        assert not is_ours()
        with potrf.patch():
            assert pool.submit(is_ours).result()


def test_a_program_with_no_gpu_runs_under_a_patch():
    """In a process of its own, since the kernels are installed once, and here not for the CPU."""
    program = (
        "import potrf, torch; potrf.patch(); print(torch.linalg.cholesky(torch.full((1, 1), 4.)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "tensor([[2.]])\n"
