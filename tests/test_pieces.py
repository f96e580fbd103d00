"""A batch whose workspace does not fit is factored in pieces."""

import pytest
import torch

import potrf
from potrf.factor import plan
from tests.backends import forget_plans


@pytest.fixture
def room(library, monkeypatch):
    """Refuses any workspace for more matrices than room["matrices"]."""
    state, make = {"matrices": 99, "refused": 0}, plan.TiledPlan.__init__

    def limited(self, *arguments):
        make(self, *arguments)
        new_buffer = self.new_buffer

        def new_if_there_is_room():
            if self.batch > state["matrices"]:
                state["refused"] += 1
                raise torch.OutOfMemoryError
            return new_buffer()

        self.new_buffer = new_if_there_is_room

    forget_plans()
    monkeypatch.setattr(plan.TiledPlan, "__init__", limited)
    yield state
    forget_plans()


@pytest.mark.parametrize(
    "call",
    [
        potrf.cholesky_ex,
        lambda a: potrf.cholesky_jittered(a, 3.0),
        lambda a: potrf.spd_solve_ex(a, a[..., :1]),
    ],
    ids=["factor", "jitter", "solve"],
)
def test_pieces_give_the_whole_batchs_bits(spd, room, call):
    a = spd(5, 370)
    a[3, 200, 200] = -1
    whole = call(a)
    room["matrices"] = 2
    for found, expected in zip(call(a), whole, strict=True):
        sound = whole.info == 0 if found.dim() > 1 else slice(None)
        assert torch.equal(found[sound], expected[sound])
    assert room["refused"] == (4 if hasattr(whole, "jitter") else 2)  # the retries ask again


def test_with_no_room_for_one_matrix_the_patch_leaves_the_call_to_torch(spd, room):
    a = spd(2, 370)
    expected, room["matrices"] = torch.linalg.cholesky(a), 0
    with pytest.raises(torch.OutOfMemoryError):
        potrf.cholesky(a)
    with potrf.patch():
        assert torch.equal(torch.linalg.cholesky(a), expected)
    assert room["refused"] > 2


@pytest.mark.gpu
@pytest.mark.parametrize("free", [1.8, 1.1])
def test_the_patch_needs_little_more_room_than_the_factor(free):
    a = torch.eye(1024, device="cuda").add(0.5).repeat(100, 1, 1)
    expected = potrf.cholesky(a)[0].clone()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + free * a.nbytes
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        with potrf.patch():
            factor = torch.linalg.cholesky(a)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (factor == expected).all()
