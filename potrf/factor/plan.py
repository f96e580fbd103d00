"""A plan: the steps that factor a batch of one shape, and the workspace that they share."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import torch

from potrf.factor.config import Config, Precision
from potrf.factor.panels import UPDATE_BACK_ENDS, UpdateBackEnd
from potrf.factor.rules import choose_config
from potrf.factor.solo import step_count
from potrf.factor.workspace import TILE, Workspace
from potrf.runtime.binding import Attempt, Job, Kernels

MAX_SMALL_ORDER = 64
MAX_LAST_PANEL = 6144

Step = Job | Callable[[], None]


@dataclasses.dataclass(frozen=True)
class Ladder:
    """Where on the precision ladder a matrix starts, and how far it may climb."""

    precision: Precision
    last_attempt: Attempt = Attempt.HIGHEST
    guards_residual: bool = False


def panel_widths(size: int, panel: int) -> dict[int, int]:
    """Each panel's width, by its first column.

    A short panel only waits for its pivots, so the last one is wide enough to have products to
    do meanwhile. Its update is held to a seventh of the matrix.
    """
    last = max(panel, min(MAX_LAST_PANEL, size * 3 // 8))
    corners = range(0, size - last + panel, panel)
    return dict.fromkeys(corners, panel) | {corners[-1]: size - corners[-1]}


class Plan:
    """Launches of our kernels. On a config with panels, GEMMs come before each but the first."""

    def __init__(
        self,
        kernels: Kernels,
        batch: int,
        n: int,
        ladder: Ladder,
        config: Config | None = None,
        back_ends: Mapping[str, UpdateBackEnd] = UPDATE_BACK_ENDS,
    ) -> None:
        self.kernels = kernels
        self.workspace: Workspace | None = None
        self.nbytes = 0
        bottom = Attempt.HIGHEST if ladder.precision == "highest" else Attempt.HIGH
        job = Job(
            batch=batch,
            n=n,
            base_attempt=bottom,
            first_attempt=bottom,
            last_attempt=ladder.last_attempt,
            guards_residual=ladder.guards_residual,
        )
        self.steps: list[Step] = [job]
        if n > MAX_SMALL_ORDER:
            config = config or choose_config(kernels.card, batch, n, ladder.precision)
            if config.solo_warps:
                self.steps = [job.replace(solo_warps=min(config.solo_warps, step_count(n) + 1))]
            else:
                self.steps = self._tile_steps(job, config, ladder, back_ends)

    def _tile_steps(
        self, job: Job, config: Config, ladder: Ladder, back_ends: Mapping[str, UpdateBackEnd]
    ) -> list[Step]:
        kernels, batch, bottom = self.kernels, job.batch, job.base_attempt
        self.workspace = workspace = Workspace(batch, job.n, config.polls_data, kernels.device)
        self.nbytes = workspace.nbytes
        whole = job.replace(
            end_column=workspace.tiles,
            group=min(max(1, config.group_rows // workspace.tiles), batch),
            polls_data=config.polls_data,
            prefetch=config.prefetch,
            blocks=min(kernels.card.multiprocessors, workspace.tasks),
            control_words=workspace.control.numel(),
            control=workspace.control.data_ptr(),
            history=workspace.history.data_ptr(),
            mail=workspace.mail.data_ptr(),
        )
        first = whole.replace(last_attempt=bottom)
        if config.paired and bottom == Attempt.HIGH:
            first = first.replace(paired=True, blocks=min(2 * whole.blocks, workspace.tasks))
        if 0 < config.panel < workspace.tiles * TILE:
            coarse = ladder.precision == "medium" and kernels.card.capability >= (8, 9)
            back_end = back_ends["cublas" if coarse else config.update]
            steps = self._panel_steps(first, workspace, config.panel, back_end, coarse)
        elif first.paired:
            steps = [first]
        else:
            return [whole]
        # The higher attempts are one launch over whole matrices, which ends at once if none faulted.
        if ladder.last_attempt > bottom:
            steps.append(whole.replace(first_attempt=bottom + 1))
        return steps

    def _panel_steps(
        self, whole: Job, workspace: Workspace, panel: int, back_end: UpdateBackEnd, coarse: bool
    ) -> list[Step]:
        size = workspace.tiles * TILE
        parts = 1 if whole.base_attempt == Attempt.HIGH else 2
        history = workspace.coarse() if coarse else workspace.halves(parts)
        widths = panel_widths(size, panel)
        entries = max((size - corner) * width for corner, width in widths.items() if corner)
        updates = torch.empty(whole.batch * entries, dtype=torch.float32, device=history.device)
        self.nbytes += updates.nbytes

        steps: list[Step] = []
        for corner, width in widths.items():
            if corner:
                update = updates[: whole.batch * (size - corner) * width].view(
                    -1, size - corner, width
                )
                # A wide panel takes several GEMMs, which leave out most of its upper triangle.
                for left in range(0, width, panel):
                    rows = history[:, corner + left - TILE :, : corner * parts]
                    target = update[:, left:, left : left + panel]
                    steps.append(functools.partial(back_end, rows, corner, target))
            steps.append(
                whole.replace(
                    first_column=corner // TILE,
                    end_column=(corner + width) // TILE,
                    update=updates.data_ptr() if corner else None,
                    fp8_history=history.data_ptr() if coarse else None,
                )
            )
        return steps

    def enqueue(
        self, source: torch.Tensor, target: torch.Tensor, info: int = 0, queue: int = 0
    ) -> None:
        """Starts every step. The control words must be zero, as a new plan's are."""
        for step in self.steps:
            if isinstance(step, Job):
                self.kernels.launch(step, source.data_ptr(), target.data_ptr(), info, queue)
            else:
                step()
