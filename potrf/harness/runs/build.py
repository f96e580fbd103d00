"""Building ahead of time every kernel that the library can use on a card."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from potrf.cuda import SOURCES
from potrf.factor.attempts import Layout
from potrf.factor.float64 import FRAMES, LARGE_SIDE, SIDE, for_dtype, potrf_block
from potrf.factor.fp8_gemm import FP8_CAPABILITY, FP8_KERNEL
from potrf.factor.jitter import MARK_KERNEL, jitter_kernel
from potrf.factor.per_block import PER_BLOCK_KERNELS
from potrf.factor.small import SmallConfig
from potrf.factor.tiled import (
    PLAIN_KERNEL,
    Feature,
    ResidentConfig,
    WideConfig,
    resident_kernel,
    tile_kernel,
)
from potrf.harness.errors import BadInput
from potrf.ops.coverage import FAST_FP64
from potrf.ops.solve_plans import kernels_of_derivatives
from potrf.runtime.background import build_apart, kill_compilers
from potrf.runtime.device import Card
from potrf.runtime.kernel import Kernel
from potrf.runtime.nvrtc import Recipe, target_for
from potrf.solve.asymmetry import asymmetry_block
from potrf.solve.gaussian import density_block, small_gaussian_block
from potrf.solve.info import INFO_KERNEL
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


def tile_kernels(card: Card) -> Iterator[Kernel]:
    for width in (Feature.NONE, *[Feature.WIDE_TASKS] * WideConfig().fits(card, 0)):
        yield from (tile_kernel("Highest", width), tile_kernel("High", width))
    yield tile_kernel("Highest", Feature.PACKED_L_IN_OUTPUT)
    yield from [FP8_KERNEL] * (card.capability >= FP8_CAPABILITY)
    yield from [resident_kernel(False)] * ResidentConfig().fits(card, 0)
    yield from (PLAIN_KERNEL, MARK_KERNEL)


def kernels_in(dtype: torch.dtype) -> Iterator[Kernel]:
    """All but the tile kernels."""
    small = [SmallConfig(frame).kernel() for frame in FRAMES[dtype]]
    one_block = [*PER_BLOCK_KERNELS, *small] if dtype is torch.float32 else small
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
    kernels = [*tile_kernels(card), *kernels_in(torch.float32), INFO_KERNEL]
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
