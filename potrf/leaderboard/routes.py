"""What the submission keeps between calls: plans and workspaces, and never results.

The leaderboard's check between samples leaves the host's caches cold. Each of torch's functions
then takes microseconds, while the GPU waits for the sample's first launch. So a call first tries
the latest route, which takes one question about the input and one about the queue.
"""

import contextlib

import torch

from potrf.leaderboard.queues import queue_question
from potrf.leaderboard.runner import Runner
from potrf.runtime.allocator import allocator, form_test

# The newest route is kept even if it alone is over the bytes.
MAX_ROUTES = 16
MAX_ROUTE_BYTES = 2 << 30


def alignment_of(data: torch.Tensor) -> int:
    """In bytes. A plan may rely on it."""
    return 1 if data.shape[2] % 4 else 16


class Route:
    """For aligned inputs of this one's type, dtype, card, shape and strides, on one queue."""

    def __init__(self, data: torch.Tensor, queue: int, runner: Runner) -> None:
        self.fits, self.alignment = form_test(data), alignment_of(data)
        self.ask, self.answer = queue_question(data.get_device())
        self.new_factor = allocator(data.device, data.shape, data.dtype)
        self.queue, self.runner, self.gemm = queue, runner, runner.gemm

    def serves_at_once(self, data: torch.Tensor) -> bool:
        """Any other queue than the default one might be in a capture."""
        self.ask()
        if self.answer[0] or self.queue or not self.fits(data):
            return False
        return not data.data_ptr() % self.alignment and (not self.gemm or self.gemm.can_run())


# Those that no call is using, the least recent first. A call takes its route out, and puts it back
# once it has enqueued every step. So no two threads share one, and none outlives an interrupt.
routes: list[Route] = []


def take(route: Route) -> bool:
    """False if another thread has been quicker."""
    with contextlib.suppress(ValueError):
        routes.remove(route)
        return True
    return False


def take_route(data: torch.Tensor, queue: int) -> Route | None:
    for route in routes[::-1]:
        if route.queue == queue and route.fits(data) and take(route):
            return route if not route.gemm or route.gemm.can_run() else None
    return None


def make_room(nbytes: int) -> None:
    """For one more route. torch hands a dropped workspace only to later work on its own queue."""
    for count, route in enumerate(routes[::-1], 2):
        nbytes += route.runner.nbytes
        if count > MAX_ROUTES or nbytes > MAX_ROUTE_BYTES:
            take(route)
