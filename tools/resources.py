"""Compiles the kernels for each TARGET, and prints their registers and spills. Needs no GPU.

Exits 1 on a compiler's warning, or on spills past the budget. The compiler's reports are kept in
the build cache.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import click
import torch

from potrf.cuda import SOURCES
from potrf.factor.float64 import FRAMES, LARGE_SIDE, SIDE, for_dtype, potrf_block
from potrf.factor.jitter import jitter_kernel
from potrf.factor.per_block import PER_BLOCK_KERNEL, PER_BLOCK_KERNELS
from potrf.factor.small import SmallConfig
from potrf.harness.cli.terminal import say, show_table
from potrf.harness.runs.build import card_of, tile_kernels
from potrf.leaderboard.entry import entry_kernels
from potrf.ops.solve_plans import kernels_of_derivatives
from potrf.runtime.cache import build_once
from potrf.runtime.compiler import Nvrtc
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel, translation_unit
from potrf.runtime.nvrtc import find_nvrtc, options_for
from potrf.solve.asymmetry import asymmetry_block
from potrf.solve.gaussian import density_block, small_gaussian_block
from potrf.solve.info import INFO_KERNEL
from potrf.solve.pivots import pivots_block
from potrf.solve.posv import MAX_TINY_ORDER, posv_block
from potrf.solve.sizes import STEPS
from potrf.solve.update import update_block
from tools import reporting_errors

TARGETS = ("sm_80", "sm_90", "sm_90a", "sm_100a")
UNUSED_VARIABLE = 177  # a header's constants serve more than one kernel

# Bytes of registers that a thread may spill, on the targets that are held to a budget. Wide
# tasks hold two tiles in their registers, and get more.
BUDGETED_TARGETS = ("sm_90", "sm_90a", "sm_100a")
SPILL_BYTES = 48
WIDE_SPILL_BYTES = 96


def kernels_in(dtype: torch.dtype) -> list[Kernel]:
    """Those of the library that each scalar has."""
    frames, both = FRAMES[dtype], (False, True)
    small = [for_dtype(SmallConfig(frame).kernel(), dtype) for frame in frames]
    orders = MAX_TINY_ORDER - 2, *frames
    return [
        *(each for steps in STEPS for each in kernels_of_derivatives(None, dtype, steps).kernels),
        *small,
        *map(jitter_kernel, small),
        *(posv_block(dtype, n, 0, corrects)[0] for n in orders for corrects in both),
        *(small_gaussian_block(dtype, n, 0, each)[0] for n in frames for each in both),
        *(block(dtype, each)[0] for block in (density_block, update_block) for each in both),
        asymmetry_block(dtype)[0],
        pivots_block(dtype)[0],
    ]


def library_kernels() -> list[Kernel]:
    """Those that the submission lacks, but for the tile kernel."""
    return [
        *kernels_in(torch.float32),
        *kernels_in(torch.float64),
        *(potrf_block(side)[0] for side in (SIDE, LARGE_SIDE)),
        jitter_kernel(PER_BLOCK_KERNEL),
        *PER_BLOCK_KERNELS,
        INFO_KERNEL,
    ]


def kernels_for(target: str) -> list[Kernel]:
    hopper = target == "sm_90a"
    tiled = [each for each in tile_kernels(card_of(target)) if hopper or "Wide" not in each.name]
    return [*dict.fromkeys((*entry_kernels(hopper), *tiled, *library_kernels()))]


def title(kernel: Kernel) -> str:
    """Its name, and the macros that tell it from the kernel's other specializations."""
    macros = (
        each.removeprefix("POTRF_").removesuffix(" true").removeprefix("REAL ").lower()
        for each in kernel.defines
    )
    return " ".join([kernel.name, *macros])


def spill_budget(kernel: Kernel) -> int:
    return WIDE_SPILL_BYTES if "Wide" in kernel.name else SPILL_BYTES


def usage(nvrtc: Nvrtc, target: str, kernel: Kernel) -> tuple[int, int]:
    """A thread's registers, and the bytes that it spills. An array in local memory counts."""
    options = [*options_for(target), "-Xptxas=-v", f"-diag-suppress={UNUSED_VARIABLE}"]
    source = translation_unit(kernel, SOURCES)
    recipe = "\0".join(["log", nvrtc.title, *options, kernel.name, source])
    log = build_once(
        f"{title(kernel)} for {target}",
        recipe,
        lambda: nvrtc.compile(source, kernel.name, options).log.encode(),
    ).decode()
    found = re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores.*?(\d+) reg", log, re.S)
    if found is None or "warning" in log:
        raise BuildError(f"{nvrtc.title} objects to {kernel.name} for {target}:\n{log}")
    return int(found[3]), max(int(found[1]), int(found[2]))


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--nvrtc", "path", type=click.Path(exists=True), help="Use this libnvrtc.so.")
@click.option(
    "--only", default="", metavar="REGEX", help="The kernels whose names, or rows, match."
)
@click.option("--submission", is_flag=True, help="Only the submission's kernels.")
@reporting_errors()
def main(targets: tuple[str, ...], path: str | None, only: str, submission: bool) -> None:
    nvrtc = Nvrtc(path) if path else find_nvrtc()
    if not os.path.samefile(nvrtc.path, find_nvrtc().path):
        raise BuildError(f"torch has loaded {find_nvrtc().path}: --nvrtc needs torch for the CPU")
    builds = [
        (target, kernel)
        for target in targets or TARGETS
        for kernel in (
            entry_kernels(hopper=target == "sm_90a") if submission else kernels_for(target)
        )
        if re.search(only, kernel.name) or re.search(only, title(kernel))
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        usages = list(pool.map(lambda build: usage(nvrtc, *build), builds))
    rows, over = [], []
    for (target, kernel), (registers, spilled) in zip(builds, usages, strict=True):
        budget = spill_budget(kernel) if target in BUDGETED_TARGETS else None
        rows.append([target, title(kernel), *map(str, (registers, spilled, budget))])
        if budget is not None and spilled > budget:
            over.append(f"{title(kernel)} spills {spilled} bytes on {target}, over {budget}")
    show_table(("target", "kernel", "registers", "bytes spilled", "budget"), rows, left=(0, 1))
    say(f"Compiler: {nvrtc.title}")
    if over:
        raise BuildError("\n".join(over))


if __name__ == "__main__":
    main()
