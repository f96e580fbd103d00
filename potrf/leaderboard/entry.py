"""The leaderboard's entry point."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout, Precision, ranked
from potrf.factor.config import Config
from potrf.factor.panels import CUBLAS_GEMM
from potrf.factor.per_block import PER_BLOCK_KERNELS
from potrf.factor.plan import Plan, TiledPlan, make_plan
from potrf.factor.rules import choose_config, has_wgmma
from potrf.factor.small import FRAME_LANES, SmallConfig
from potrf.factor.tiled import Feature, resident_kernel, tile_kernel
from potrf.leaderboard.queues import callers_queue, check_not_capturing
from potrf.leaderboard.runner import Runner, make_runner
from potrf.leaderboard.seed import scrambling_seed
from potrf.runtime.allocator import allocator
from potrf.runtime.device import DEFAULT_QUEUE
from potrf.runtime.driver import gpu_at, why_no_gpu
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel

# The check allows a residual in proportion to n. From this order on, one FP16 product keeps it.
MIN_HIGH_ORDER = 512

NARROW_FRAMES = [SmallConfig(frame) for frame in FRAME_LANES if frame <= 32]

# Runners hold workspaces, never results. The newest is kept even if it alone is over the bytes.
MAX_RUNNERS = 16
MAX_RUNNER_BYTES = 2 << 30

Key = tuple[torch.Size, torch.dtype, int, int]  # an input's shape, dtype and card, and a queue
Route = tuple[Callable[[], torch.Tensor], Runner]  # the function makes an empty factor

# Those that no call is using, the least recent first. A call takes its runner out, and puts it back
# once it has enqueued every step. So no two threads share one, and none outlives an interrupt.
runners: dict[Key, Route] = {}


def entry_policy(n: int) -> AttemptPolicy:
    precision: Precision = "high" if n >= MIN_HIGH_ORDER else "highest"
    return AttemptPolicy(precision, Attempt.ABANDONED, True, scrambling_seed())


def entry_layout(config: Config, n: int) -> Layout:
    """Tells the kernel how rows are aligned, if it is one that gains from knowing."""
    if config not in NARROW_FRAMES:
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


def make_room(nbytes: int) -> None:
    """For one more runner. torch hands a dropped workspace only to later work on its own queue."""
    for count, (key, (_, runner)) in enumerate(reversed(runners.copy().items()), 2):
        nbytes += runner.nbytes
        if count > MAX_RUNNERS or nbytes > MAX_RUNNER_BYTES:
            runners.pop(key, None)


def make_route(data: torch.Tensor) -> Route:
    plan = entry_plan(data.get_device(), data.shape[0], data.shape[1])
    make_room(plan.layout.nbytes if isinstance(plan, TiledPlan) else 0)
    return allocator(data.device, data.shape, data.dtype), make_runner(plan)


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN. From
    n = 512 the last bits differ from process to process, unless POTRF_SEED is set.

    The work goes where the caller's does: to torch's current queue, which on the leaderboard is the
    default one. Each queue has workspaces of its own. A call inside a graph capture raises.
    """
    device = data.get_device()
    queue = callers_queue(device) if device >= 0 else DEFAULT_QUEUE
    if queue:  # the default one cannot be captured
        check_not_capturing(device)
    key = data.shape, data.dtype, device, queue
    route = runners.pop(key, None)
    if route is None or (route[1].gemm and not route[1].gemm.can_run()):
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
        route = make_route(data)
    source = data.data_ptr()
    if (source % 16 and data.shape[2] % 4 == 0) or not data.is_contiguous():
        data = data.clone(memory_format=torch.contiguous_format)
        source = data.data_ptr()
    new_factor, runner = route
    factor = new_factor()
    runner.run(source, factor.data_ptr(), queue)
    runners[key] = route
    # A negated view's memory does not hold its values. It is rare, and the GPU may be waiting, so
    # this is asked last.
    return custom_kernel(data.resolve_neg()) if data.is_neg() else factor


def entry_kernels(hopper: bool = True) -> list[Kernel]:
    """Every kernel that `custom_kernel` may launch, the slowest to build first."""
    tiled = [tile_kernel("High", Feature.RESIDUAL_GUARDS)]
    tiled += [tile_kernel("High", Feature.RESIDUAL_GUARDS | Feature.WIDE_TASKS)] * hopper
    wide_frames = (each for each in map(SmallConfig, FRAME_LANES) if each not in NARROW_FRAMES)
    small = [ranked(each.kernel()) for each in wide_frames]
    for layout in (Layout.ROWS_ALIGNED, Layout.ROWS_UNALIGNED):
        small += [layout.of(ranked(each.kernel())) for each in NARROW_FRAMES]
    return [*tiled, resident_kernel(True), *map(ranked, PER_BLOCK_KERNELS), *small]


def build_all() -> None:
    """Builds for the current GPU. The server runs the file as a script to give it time for that."""
    try:
        if not torch.cuda.is_available():
            raise BuildError(why_no_gpu())
        gpu = gpu_at(torch.cuda.current_device())
        with ThreadPoolExecutor() as pool:
            list(pool.map(gpu.load, entry_kernels(has_wgmma(gpu.card))))
    except BuildError as error:
        raise SystemExit(f"potrf: {error}") from None
