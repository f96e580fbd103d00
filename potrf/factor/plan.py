"""A plan: the steps that factor a batch of one shape. It holds no GPU memory."""

import dataclasses
import functools
import threading
from collections.abc import Iterator

import torch

from potrf.factor.attempts import Attempt, AttemptPolicy, Layout, Operands, guarding
from potrf.factor.config import Config
from potrf.factor.panels import GemmStep, PanelGemm, gemm_steps, panel_widths
from potrf.factor.sizes import TILE, ceil_div
from potrf.factor.tiled import (
    MAX_LATE_MIRRORS,
    MIN_SLABS,
    PAIRED_KERNEL,
    RESIDENT_KERNEL,
    RESIDENT_SHARED_BYTES,
    TILE_THREADS,
    WIDE_SLABS,
    AttemptRange,
    Panel,
    Schedule,
    TileConfig,
    TileParams,
    Words,
    first_fresh_column,
    for_panels,
    plain_kernel,
    polling,
    reset_launch,
    slabs_for,
    tile_kernel,
    tile_shared_bytes,
    wide_columns,
    wide_kernel,
)
from potrf.factor.workspace import Workspace, WorkspaceLayout
from potrf.runtime.allocator import allocator
from potrf.runtime.device import DEFAULT_QUEUE, Device, Launch
from potrf.runtime.kernel import Kernel

Step = Launch | GemmStep

REPORTED = int(Attempt.PLAIN)  # the attempt whose faults are `info`
MAX_ADDRESSES = 8


class OneBlockPlan:
    """One launch of a kernel whose blocks share nothing, and so need no workspace."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.params, self.operands, self.n = launch.params, launch.params.operands, launch.params.n
        self.lock = threading.Lock()
        self.kernels = [launch.kernel]

    def enqueue(
        self, source: int, target: int, info: int = 0, queue: int = DEFAULT_QUEUE, n: int = 0
    ) -> None:
        """Factors the matrices at address `source` into `target`. If set, `info` takes faults.

        Their order may be any `n` whose `planned_order` is this plan's.
        """
        with self.lock:
            self.operands.input, self.operands.output = source, target
            self.params.info, self.params.n = info, n or self.n
            self.launch.start(queue)


class TiledPlan:
    """Launches of the tile kernel. Where there are panels, GEMMs come before each but the first."""

    def __init__(
        self,
        device: Device,
        batch: int,
        n: int,
        policy: AttemptPolicy,
        config: TileConfig,
        gemm: PanelGemm | None,
        operands: Layout,
    ) -> None:
        self.device, self.batch, self.n = device, batch, n
        self.policy, self.config, self.gemm, self.operands = policy, config, gemm, operands
        self.lock = threading.Lock()
        self.slabs = slabs_for(device.card)

        size = ceil_div(n, TILE) * TILE
        widths = panel_widths(size, config.panel) if gemm and 0 < config.panel < size else {}
        entries = max([0, *((size - corner) * width for corner, width in widths.items() if corner)])
        has_history = Layout.OUTPUT_HOLDS_HISTORY not in operands and not policy.is_plain
        self.layout = WorkspaceLayout(batch, n, config.polls_data, entries, has_history)
        self.workspaces: dict[int, Workspace] = {}  # by address, as torch reuses a few
        self.whole_steps = self._whole_steps()
        self.panel_steps = self._panel_steps(gemm, widths) if gemm and widths else []
        self.reset = reset_launch(device, self.layout.control_words)
        self.new_buffer = allocator(device.memory, (self.layout.nbytes,), torch.uint8)

    def launch(self, kernel: Kernel, first: int, last: int) -> Launch:
        """Attempts `first` to `last`, over whole matrices."""
        tiles, config, policy, card = self.layout.tiles, self.config, self.policy, self.device.card
        # Groups are of even size, since a small last one would leave the card to its chains.
        group = ceil_div(self.batch, max(1, round(self.batch * tiles / config.group_rows)))
        # About as many mirror tiles as the idle blocks can clear while the last tasks run.
        late = 0 if config.panel else card.multiprocessors * min(tiles, MAX_LATE_MIRRORS)
        fresh = first_fresh_column(card, self.batch, tiles)
        params = TileParams(
            panel=Panel(0, tiles),
            attempts=AttemptRange(policy.base, first, last, policy.seed, policy.margins(self.n)),
            schedule=Schedule(group, config.prefetch, wide_columns(tiles), fresh, late),
            batch=self.batch,
            n=self.n,
        )
        tasks = self.batch * tiles * (tiles + 1) // 2
        blocks = min(card.multiprocessors, tasks)
        if policy.guards_residual and first == Attempt.HIGH:
            kernel = guarding(kernel)
        kernel = self.operands.of(polling(kernel) if config.polls_data else kernel)
        return Launch(
            self.device, kernel, blocks, TILE_THREADS, tile_shared_bytes(self.slabs), params
        )

    def _base_attempt(self) -> Launch | None:
        """Its launch, if it has a kernel of its own."""
        base = self.policy.base
        if base == Attempt.PLAIN:
            return self.launch(plain_kernel(self.slabs), base, base)
        if self.config.wide:
            launch = self.launch(wide_kernel(base), base, base)
            return dataclasses.replace(launch, shared_bytes=tile_shared_bytes(WIDE_SLABS))
        if self.config.resident and base == Attempt.HIGH:
            launch = self.launch(RESIDENT_KERNEL, base, base)
            blocks = min(launch.blocks, self.batch)
            return dataclasses.replace(launch, blocks=blocks, shared_bytes=RESIDENT_SHARED_BYTES)
        if self.config.paired and base == Attempt.HIGH:
            launch = self.launch(PAIRED_KERNEL, base, base)
            shared_bytes = tile_shared_bytes(MIN_SLABS)
            return dataclasses.replace(launch, blocks=2 * launch.blocks, shared_bytes=shared_bytes)
        return None

    def _retries(self) -> list[Step]:
        """The later attempts are one launch, which ends at once if no matrix faulted."""
        first, last = self.policy.base + 1, self.policy.last
        kernel = tile_kernel(Attempt.HIGHEST, True, self.slabs)
        return [self.launch(kernel, first, last)] if first <= last else []

    def _whole_steps(self) -> list[Step]:
        if launch := self._base_attempt():
            return [launch, *self._retries()]
        base = self.policy.base
        return [self.launch(tile_kernel(base, True, self.slabs), base, self.policy.last)]

    def _panel_steps(self, gemm: PanelGemm, widths: dict[int, int]) -> list[Step]:
        base = self.policy.base
        kernel = tile_kernel(base, base != Attempt.HIGH, self.slabs)
        if gemm.copying_kernel:
            kernel = gemm.copying_kernel(self.slabs)
        launch = self.launch(for_panels(kernel), base, base)
        steps: list[Step] = []
        for corner, width in widths.items():
            steps += gemm_steps(gemm, self.layout, corner, width, self.config.panel)
            steps.append(launch.replace(panel=Panel(corner // TILE, (corner + width) // TILE)))
        return steps + self._retries()

    def steps(self) -> list[Step]:
        """What follows `reset`. The launches lack their operands and their workspace."""
        has_panels = self.gemm and self.panel_steps and self.gemm.can_run()
        return self.panel_steps if has_panels else self.whole_steps

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        launches = (step for step in (self.reset, *self.steps()) if isinstance(step, Launch))
        return [*{each.kernel: None for each in launches}]

    def reserve(self) -> "tuple[TiledPlan, torch.Tensor]":
        """This plan and a workspace or, if there is no room, those of a piece of the batch."""
        try:
            return self, self.new_buffer()
        except torch.OutOfMemoryError:
            if self.batch == 1:
                raise
        return self.half.reserve()

    @functools.cached_property
    def half(self) -> "TiledPlan":
        """The same config, and so the same bits, for half the batch."""
        settings = self.policy, self.config, self.gemm, self.operands
        return TiledPlan(self.device, ceil_div(self.batch, 2), self.n, *settings)

    def pieces(self, size: int, source: int, target: int, n: int) -> Iterator[tuple[int, int, int]]:
        """The index of each piece's first matrix, and the addresses of that and of its factor.

        Pieces are of one size, so the last may go over a few matrices again.
        """
        side = ceil_div(n, 4) * 4 if Layout.OUTPUT_HOLDS_HISTORY in self.operands else n
        for first in (*range(0, self.batch - size, size), self.batch - size):
            yield first, source + 4 * first * n**2, target + 4 * first * side**2

    def enqueue(
        self, source: int, target: int, info: int = 0, queue: int = DEFAULT_QUEUE, n: int = 0
    ) -> None:
        """As OneBlockPlan's, with a new workspace.

        `queue` must be torch's current one, where the GEMMs go and for which memory is handed out.
        """
        plan, buffer = self.reserve()
        if plan is self:
            return self.enqueue_in(buffer, source, target, info, queue, n)
        for first, matrix, factor in self.pieces(plan.batch, source, target, n or self.n):
            plan.enqueue_in(buffer, matrix, factor, info and info + 4 * first, queue, n)

    def enqueue_in(
        self,
        buffer: torch.Tensor,
        source: int,
        target: int,
        info: int = 0,
        queue: int = DEFAULT_QUEUE,
        n: int = 0,
    ) -> None:
        """The same with this workspace, which may hold anything."""
        start, operands = buffer.data_ptr(), Operands(source, target)
        with self.lock:
            if (workspace := self.workspaces.get(start)) is None:
                if len(self.workspaces) == MAX_ADDRESSES:
                    self.workspaces.clear()
                workspace = self.workspaces[start] = self.layout.at(start)
            workspace.control.faults[REPORTED] = info or start + self.layout.faults[REPORTED]
            self.reset.params.control.start = start
            self.reset.params.info = Words(info, self.batch if info else 0)
            self.reset.start(queue)
            for index, step in enumerate(self.steps()):
                if isinstance(step, Launch):
                    params = step.params
                    params.operands, params.workspace, params.n = operands, workspace, n or self.n
                    (step.start if index else step.start_early)(queue)
                else:
                    step(buffer)


Plan = OneBlockPlan | TiledPlan


def make_plan(
    device: Device,
    batch: int,
    n: int,
    policy: AttemptPolicy,
    config: Config,
    gemm: PanelGemm | None,
    operands: Layout = Layout.BY_ROWS,
) -> Plan:
    """`gemm` must read the history of the policy's precision. With none, there are no panels."""
    if not config.fits(device.card, n):
        raise ValueError(f"{config} does not fit order {n} on {device.card}")
    if isinstance(config, TileConfig):
        return TiledPlan(device, batch, n, policy, config, gemm, operands)
    launch = config.launch(device, batch, n, policy)
    launch.kernel = operands.of(launch.kernel)
    return OneBlockPlan(launch)
