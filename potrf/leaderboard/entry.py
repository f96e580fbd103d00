"""The leaderboard's entry point."""

from concurrent.futures import ThreadPoolExecutor

import torch

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout, Precision, ranked
from potrf.factor.config import Config
from potrf.factor.panels import CUBLAS_GEMM
from potrf.factor.per_block import PER_BLOCK_KERNELS
from potrf.factor.plan import Plan, TiledPlan, make_plan
from potrf.factor.rules import choose_config, has_wgmma
from potrf.factor.sizes import TILE
from potrf.factor.small import FRAME_LANES, SmallConfig
from potrf.factor.tiled import Feature, resident_kernel, tile_kernel
from potrf.leaderboard.queues import callers_queue, check_not_capturing
from potrf.leaderboard.routes import Route, alignment_of, make_room, routes, take_route
from potrf.leaderboard.runner import make_runner
from potrf.leaderboard.seed import scrambling_seed
from potrf.runtime.driver import gpu_at, why_no_gpu
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel

# The check allows a residual in proportion to n. From the fourth column of tiles on, one FP16
# product keeps it on dense matrices. With three, the guards have many of those redone.
MIN_HIGH_ORDER = 3 * TILE + 1

NARROW_FRAMES = [SmallConfig(frame) for frame in FRAME_LANES if frame <= 32]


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


def find_route(data: torch.Tensor) -> Route:
    """The caller now has it to itself."""
    device = data.get_device()
    if queue := callers_queue(device):  # the default one cannot be captured
        check_not_capturing(device)
    if route := take_route(data, queue):
        return route
    plan = entry_plan(device, data.shape[0], data.shape[1])
    make_room(plan.layout.nbytes if isinstance(plan, TiledPlan) else 0)
    return Route(data, queue, make_runner(plan))


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower Cholesky factors of `data`, a batch x n x n float32 tensor on a GPU.

    Only the lower triangles are read. A matrix that breaks down at FP32 accuracy is factored with
    its diagonal times 1 + 4 n eps; if that breaks down too, it comes back as NaN. From
    n = 385 the last bits differ from process to process, unless POTRF_SEED is set.

    The work goes where the caller's does: to torch's current queue, which on the leaderboard is the
    default one. Each queue has workspaces of its own. A call inside a graph capture raises.
    """
    try:
        route = routes.pop()
    except IndexError:
        route = None
    if route is None or not route.serves_at_once(data):
        routes.extend([route] if route else [])
        route = None  # so that find_route can free it
        check_entry_input(data)
        if data.numel() == 0:
            return torch.empty_like(data)
        # A negated view's memory does not hold its values.
        if data.data_ptr() % alignment_of(data) or not data.is_contiguous() or data.is_neg():
            data = data.clone(memory_format=torch.contiguous_format)
        route = find_route(data)
    factor = route.new_factor()
    route.runner.run(data.data_ptr(), factor.data_ptr(), route.queue)
    routes.append(route)
    return factor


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
