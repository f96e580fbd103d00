"""The leaderboard's entry point."""

import threading

import torch

from potrf.cuda import CUDA_SOURCE
from potrf.factor.plan import Ladder, Plan
from potrf.factor.workspace import TILE
from potrf.leaderboard.replay import Runner, make_runner
from potrf.runtime.binding import Attempt, gpu_kernels
from potrf.runtime.build import NO_GPU, BuildError

# The check allows a residual in proportion to n. From this order on, one FP16 product keeps it.
MIN_HIGH_ORDER = 512

# Plans hold workspaces, never results. The newest is kept even if it alone is over the bytes.
MAX_PLANS = 16
MAX_PLAN_BYTES = 2 << 30

runners: dict[tuple[torch.Size, int], Runner] = {}
runners_lock = threading.Lock()


def entry_ladder(n: int) -> Ladder:
    return Ladder("high" if n >= MIN_HIGH_ORDER else "highest", Attempt.ABANDONED, True)


def check_entry_input(data: torch.Tensor) -> None:
    if data.dim() != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"custom_kernel takes batch x n x n matrices, not {tuple(data.shape)}")
    if data.dtype != torch.float32 or not data.is_cuda:
        raise ValueError(f"custom_kernel takes float32 on a GPU, not {data.dtype} on {data.device}")


def drop_oldest_runners(spare_bytes: int) -> None:
    while runners and (
        len(runners) >= MAX_PLANS
        or spare_bytes + sum(runner.plan.nbytes for runner in runners.values()) > MAX_PLAN_BYTES
    ):
        del runners[next(iter(runners))]


def add_runner(data: torch.Tensor) -> Runner:
    batch, n, _ = data.shape
    drop_oldest_runners(data.nbytes if n > TILE else 0)
    plan = Plan(gpu_kernels(CUDA_SOURCE, data.get_device()), batch, n, entry_ladder(n))
    runner = runners[data.shape, data.get_device()] = make_runner(plan)
    return runner


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN.
    """
    device = data.get_device()
    runner = runners.get((data.shape, device))
    if runner is None or data.dtype != torch.float32:
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
    if device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return custom_kernel(data)
    data = data.contiguous()
    factor = torch.empty_like(data)
    with runners_lock:
        (runner or add_runner(data))(data.data_ptr(), factor.data_ptr())
    return factor


def build_now(as_script: bool) -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if torch.cuda.is_available():
            gpu_kernels(CUDA_SOURCE, torch.cuda.current_device())
        elif as_script:
            raise BuildError(NO_GPU)
    except BuildError as error:
        raise (SystemExit if as_script else ImportError)(f"potrf: {error}") from None
