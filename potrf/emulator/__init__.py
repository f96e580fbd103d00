"""The real kernels on a CPU: the same sources, with this folder's headers in place of the GPU's."""

import functools
import shutil
from pathlib import Path

import torch

from potrf.cuda import join_sources
from potrf.factor.config import Config
from potrf.factor.panels import FP8_SCALE, UPDATE_BACK_ENDS
from potrf.factor.plan import Ladder, Plan
from potrf.leaderboard.entry import entry_ladder
from potrf.runtime.binding import Card, Kernels
from potrf.runtime.build import BuildError, compile_library

FOLDER = Path(__file__).parent
HOST_CARD = Card("host build", (9, 0), 8, 4 << 20, 228 << 10)
FLAGS = "-std=c++17 -O2 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-gnu-unique"


def host_source() -> str:
    headers = {path.name: path.read_text("utf-8") for path in FOLDER.glob("*.h")}
    stand_ins = {
        "arch/ptx.cuh": '#include "ptx.h"\n',
        "launch.cuh": '#include "launch.h"\n',
        "graph.cuh": "",
    }
    return join_sources(headers | stand_ins)


def build_for_host(source: str) -> Kernels:
    compiler = shutil.which("g++")
    if compiler is None:
        raise BuildError("g++ was not found: install it to run the kernels on a CPU")
    path = compile_library([compiler, *FLAGS.split()], source, ".cpp")
    return Kernels(path, torch.device("cpu"), HOST_CARD)


@functools.cache
def host_kernels() -> Kernels:
    return build_for_host(host_source())


def host_update(rows: torch.Tensor, depth: int, update: torch.Tensor) -> None:
    """Stands in for both GPU back ends, with the same operands and exact sums."""
    values = rows.double() / (1 if rows.dtype == torch.float16 else FP8_SCALE)
    if rows.shape[2] > depth:
        values = values.unflatten(2, (-1, 2, 32)).sum(3).flatten(2)
    update.copy_(values @ values[:, : update.shape[2]].mT)


def host_plan(batch: int, n: int, ladder: Ladder, config: Config | None = None) -> Plan:
    back_ends = dict.fromkeys(UPDATE_BACK_ENDS, host_update)
    return Plan(host_kernels(), batch, n, ladder, config, back_ends)


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The submission's custom_kernel, for CPU tensors."""
    batch, n, _ = data.shape
    data = data.contiguous()
    factor = torch.empty_like(data)
    host_plan(batch, n, entry_ladder(n)).enqueue(data, factor)
    return factor
