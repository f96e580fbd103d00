"""The solves touch nothing outside their tensors. Here that would end the emulator's process."""

import ctypes
import mmap

import pytest
import torch

import potrf
from potrf.runtime import allocator
from potrf.solve import plan as solve_plan
from tests.backends import Emulator, library_on
from tests.operations import each_operation, random
from tools.operations import TORCH

MARGIN = 1 << 20


def fenced(tensor, at_end):
    """A copy of a dense tensor, with memory that cannot be touched right after it, or before."""
    room = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * MARGIN), dtype=torch.uint8)
    for start in (0, MARGIN + room):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + start), MARGIN, 0) == 0
        )
    inside = memory[MARGIN + (room - tensor.nbytes) * at_end :][: tensor.nbytes]
    return inside.view(tensor.dtype).as_strided(tensor.shape, tensor.stride()).copy_(tensor)


@each_operation
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("n", [1, 7, 13, 20, 50, 131, 144])
def test_no_access_passes_a_tensors_ends(operation, n, at_end, monkeypatch):
    made = []

    def empty(shape, strides, dtype):
        made.append(shape)
        return fenced(torch.empty_strided(shape, strides, dtype=dtype), at_end)

    for module in (allocator, solve_plan):
        monkeypatch.setattr(module, "empty_on", lambda _: empty)
    a = Emulator().input(3 if n < 100 else 1, n, cond=1)
    for columns in (3, n) if "solve" in operation.name else (n,):
        first, b = operation.operands(a, random(a, len(a), n, columns))
        expected = operation(TORCH, first, b)
        for lay in (lambda x: x.contiguous(), lambda x: x.mT.contiguous().mT):
            with library_on(Emulator()):
                ours = operation(potrf, fenced(lay(first), at_end), fenced(lay(b), at_end))
            assert ours.shape in made
            made.clear()
            assert (ours - expected).norm() < 1e-4 * expected.norm()
