"""The leaderboard's entry point."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout, Precision
from potrf.factor.config import Config
from potrf.factor.panels import CUBLAS_GEMM
from potrf.factor.plan import Plan, TiledPlan, make_plan
from potrf.factor.rules import choose_config, has_wgmma
from potrf.factor.small import FRAME_LANES, SmallConfig
from potrf.factor.solo import SOLO_KERNELS
from potrf.factor.tiled import (
    MAX_SLABS,
    PAIRED_KERNEL,
    RESET_KERNEL,
    RESIDENT_KERNEL,
    TileConfig,
    for_panels,
    guarding,
    polling,
    slabs_for,
    tile_kernel,
    wide_kernel,
)
from potrf.leaderboard.replay import Runner, make_runner
from potrf.leaderboard.seed import scrambling_seed
from potrf.runtime.allocator import allocator
from potrf.runtime.driver import gpu_at
from potrf.runtime.errors import NO_GPU, BuildError
from potrf.runtime.kernel import Kernel

# The check allows a residual in proportion to n. From this order on, one FP16 product keeps it.
MIN_HIGH_ORDER = 512

NARROW_FRAMES = [SmallConfig(frame) for frame in FRAME_LANES if frame <= 32]

# Runners hold workspaces, never results. The newest is kept even if it alone is over the bytes.
MAX_RUNNERS = 16
MAX_RUNNER_BYTES = 2 << 30

Route = tuple[Callable[[], torch.Tensor], Runner]  # the function makes an empty factor

runners: dict[tuple[torch.Size, int, torch.dtype], Route] = {}
runners_lock = threading.Lock()


def entry_policy(n: int) -> AttemptPolicy:
    precision: Precision = "high" if n >= MIN_HIGH_ORDER else "highest"
    return AttemptPolicy(precision, Attempt.ABANDONED, True, scrambling_seed())


def entry_layout(config: Config, n: int) -> Layout:
    """Tells the kernel how rows are aligned, if it is one that gains from knowing."""
    if not (isinstance(config, TileConfig) or config in NARROW_FRAMES):
        return Layout.BY_ROWS
    return Layout.ROWS_UNALIGNED if n % 4 else Layout.ROWS_ALIGNED


def entry_plan(device: int, batch: int, n: int) -> Plan:
    gpu, policy = gpu_at(device), entry_policy(n)
    config = choose_config(gpu.card, batch, n, policy.precision)
    gemm = CUBLAS_GEMM if policy.base == Attempt.HIGH else None
    return make_plan(gpu, batch, n, policy, config, gemm, entry_layout(config, n))


def check_entry_input(data: torch.Tensor) -> None:
    if data.dim() != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"custom_kernel takes batch x n x n matrices, not {tuple(data.shape)}")
    if data.dtype != torch.float32 or not data.is_cuda:
        raise ValueError(f"custom_kernel takes float32 on a GPU, not {data.dtype} on {data.device}")


def add_runner(data: torch.Tensor) -> Route:
    plan = entry_plan(data.get_device(), data.shape[0], data.shape[1])
    needed = plan.layout.nbytes if isinstance(plan, TiledPlan) else 0
    while runners and (
        len(runners) >= MAX_RUNNERS
        or needed + sum(runner.nbytes for _, runner in runners.values()) > MAX_RUNNER_BYTES
    ):
        del runners[next(iter(runners))]
    route = allocator(data.device, data.shape, data.dtype), make_runner(plan)
    runners[data.shape, data.get_device(), data.dtype] = route
    return route


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN. From
    n = 512 the last bits differ from process to process, unless POTRF_SEED is set.

    All work goes to CUDA's default queue, as the leaderboard's rules demand, and they leave no way
    to see which queue is current. So a call made while torch is on another queue, or during a graph
    capture, SILENTLY gives a wrong or stale factor. Programs should call `potrf.cholesky`.
    """
    route = runners.get((data.shape, data.get_device(), data.dtype))
    if route is None:
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
    if not data.is_contiguous() or (data.data_ptr() % 16 and data.shape[2] % 4 == 0):
        data = data.clone(memory_format=torch.contiguous_format)
    with runners_lock:
        new_factor, runner = route or add_runner(data)
        factor = new_factor()
        runner.run(data.data_ptr(), factor.data_ptr())
    return factor


def entry_kernels(slabs: int = MAX_SLABS, hopper: bool = True) -> list[Kernel]:
    """Every kernel that `custom_kernel` may launch, the likeliest first."""
    whole = [
        guarding(tile_kernel(Attempt.HIGH, True, slabs)),
        tile_kernel(Attempt.HIGHEST, True, slabs),
    ]
    whole += [guarding(PAIRED_KERNEL)] * hopper
    large = [for_panels(tile_kernel(Attempt.HIGH, False, slabs))]
    large += [wide_kernel(Attempt.HIGH)] * hopper
    told = [*map(polling, (*whole, *map(guarding, large))), *whole]
    told += [each.kernel() for each in NARROW_FRAMES]
    small = [each.kernel() for each in map(SmallConfig, FRAME_LANES) if each not in NARROW_FRAMES]
    aligned = map(Layout.ROWS_ALIGNED.of, (*told, guarding(RESIDENT_KERNEL)))
    return [*aligned, *SOLO_KERNELS, *small, RESET_KERNEL, *map(Layout.ROWS_UNALIGNED.of, told)]


def build_all() -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if not torch.cuda.is_available():
            raise BuildError(NO_GPU)
        gpu = gpu_at(torch.cuda.current_device())
        with ThreadPoolExecutor() as pool:
            list(pool.map(gpu.load, entry_kernels(slabs_for(gpu.card), has_wgmma(gpu.card))))
    except BuildError as error:
        raise SystemExit(f"potrf: {error}") from None
