"""Building ahead of time every kernel that the library can use on a card."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from potrf.cuda import SOURCES
from potrf.factor.attempts import AttemptPolicy, Layout, Precision
from potrf.factor.float64 import FRAMES, LARGE_SIDE, SIDE, for_dtype, potrf_block
from potrf.factor.gemms import choose_gemm
from potrf.factor.jitter import TiledRetries, jitter_kernel
from potrf.factor.plan import TiledPlan
from potrf.factor.rules import has_wgmma, shipped_overrides
from potrf.factor.sizes import TILE
from potrf.factor.small import SmallConfig
from potrf.factor.solo import SOLO_KERNELS
from potrf.factor.tiled import TileConfig
from potrf.factor.tuning import saved_overrides
from potrf.harness.errors import BadInput
from potrf.ops.arguments import PRECISIONS
from potrf.ops.coverage import FAST_FP64
from potrf.ops.factor_plans import lean_form, plain_plan
from potrf.ops.solve_plans import kernels_of_derivatives
from potrf.runtime.background import build_apart, kill_compilers
from potrf.runtime.device import Card, Launch
from potrf.runtime.emulated import EmulatedGpu
from potrf.runtime.kernel import Kernel
from potrf.runtime.nvrtc import Recipe, target_for
from potrf.solve.asymmetry import asymmetry_block
from potrf.solve.gaussian import density_block, small_gaussian_block
from potrf.solve.pivots import pivots_block
from potrf.solve.posv import POSV_ORDERS, posv_block
from potrf.solve.sizes import STEPS
from potrf.solve.update import update_block

INPUT_LAYOUTS = Layout.BY_ROWS, Layout.INPUT_BY_COLUMNS
LAYOUTS = *INPUT_LAYOUTS, *(each | Layout.OUTPUT_BY_COLUMNS for each in INPUT_LAYOUTS)
# A multiprocessor's shared memory in KiB, by compute capability.
SHARED_KIB = {80: 164, 86: 100, 87: 164, 89: 100, 90: 228, 100: 228, 103: 228, 110: 228}
SHARED_KIB |= {120: 100, 121: 100}


def card_of(target: str) -> Card:
    """One that takes the same kernels as any card of this target: sm_90, sm_90a, 90 or 9.0."""
    found = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])a?", target.strip().lower())
    if found is None or (number := int(found[1] + found[2])) not in SHARED_KIB:
        known = ", ".join(f"sm_{each}" for each in SHARED_KIB)
        raise BadInput(f"{target!r} is not a target that potrf knows: give one of {known}")
    return Card(divmod(number, 10), 1, 1, SHARED_KIB[number] << 10)


def tile_configs(card: Card, precision: Precision) -> list[TileConfig]:
    """One of each kind that the rules or the overrides may choose."""
    highest, hopper = precision == "highest", has_wgmma(card)
    configs = [
        TileConfig(polls, paired=paired) for polls in (True, False) for paired in {False, hopper}
    ]
    configs += [TileConfig(polls_data=False, resident=True), *[TileConfig(wide=True)] * hopper]
    configs += [TileConfig(not highest, panel=TILE)] * (not (highest and hopper))
    for override in saved_overrides(card) or shipped_overrides(card):
        if override.highest == highest and isinstance(override.config, TileConfig):
            configs.append(override.config)
    return [each for each in configs if each.fits(card, 2 * TILE)]


def tile_kernels(card: Card) -> Iterator[Kernel]:
    device = EmulatedGpu(card=card)  # which only plans
    for layout in INPUT_LAYOUTS:
        yield from plain_plan(device, 1, TILE, "highest", layout).kernels
    for precision, layout in itertools.product(PRECISIONS, LAYOUTS):
        for config in tile_configs(card, precision):
            problem = device, 1, 8 * (config.panel or TILE), AttemptPolicy(precision), config
            plan = TiledPlan(*problem, choose_gemm(card, precision), layout)
            steps = *plan.whole_steps, *plan.panel_steps
            yield from (each.kernel for each in steps if isinstance(each, Launch))
            if precision == "highest" and layout in INPUT_LAYOUTS:
                yield from TiledRetries(TiledPlan(*problem, None, layout)).kernels
                for polls in (True, False):
                    yield from lean_form(plan, polls).kernels


def kernels_in(dtype: torch.dtype) -> Iterator[Kernel]:
    """All but the tile kernels."""
    small = [SmallConfig(frame).kernel() for frame in FRAMES[dtype]]
    one_block = [*SOLO_KERNELS, *small] if dtype is torch.float32 else small
    for kernel in (for_dtype(each, dtype) for each in one_block):
        yield from (layout.of(kernel) for layout in LAYOUTS)
        yield from (jitter_kernel(layout.of(kernel)) for layout in INPUT_LAYOUTS)
    for steps in STEPS:
        yield from kernels_of_derivatives(None, dtype, steps).kernels
    for settings in itertools.product(POSV_ORDERS[dtype], INPUT_LAYOUTS, (False, True)):
        yield posv_block(dtype, *settings)[0]
    for settings in itertools.product(FRAMES[dtype], INPUT_LAYOUTS, (False, True)):
        yield small_gaussian_block(dtype, *settings)[0]
    for setting in (False, True):
        yield from (density_block(dtype, setting)[0], update_block(dtype, setting)[0])
    yield from (asymmetry_block(dtype)[0], pivots_block(dtype)[0])


def library_kernels(card: Card) -> list[Kernel]:
    """The slowest to build come first."""
    kernels = [*tile_kernels(card), *kernels_in(torch.float32)]
    if card.capability in FAST_FP64:
        kernels += [potrf_block(side)[0] for side in (LARGE_SIDE, SIDE)]
        kernels += kernels_in(torch.float64)
    return list(dict.fromkeys(kernels))


def build_library(card: Card, show_progress: Callable[[int, int], None]) -> int:
    """Builds on every core those that are not built, and returns how many there are in all."""
    target = target_for(card.capability)
    recipes = [Recipe(each, target, SOURCES) for each in library_kernels(card)]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        show_progress(0, len(recipes))
        for count, future in enumerate(
            as_completed(pool.submit(build_apart, r) for r in recipes), 1
        ):
            future.result()
            show_progress(count, len(recipes))
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        kill_compilers()
        raise
    finally:
        pool.shutdown()
    return len(recipes)
