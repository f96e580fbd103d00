"""Races on shared memory, looked for in the host build; see race_detector.h."""

import re
import shutil
import subprocess

import pytest
import torch

from potrf import emulator
from potrf.factor.config import Config
from potrf.factor.panels import UPDATE_BACK_ENDS
from potrf.factor.plan import Ladder, Plan
from potrf.runtime.binding import Attempt, Kernels
from potrf.runtime.build import compile_library
from tests.backends import ROOT
from tests.sanitized import GROUPS, mixed_batch

FLAGS = (
    "-g -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 -fno-threadsafe-statics "
    "-nodefaultlibs -Wl,--no-as-needed -lstdc++ -lm -lc -lgcc_s"
)


def replace(source, old, new):
    assert old in source, old
    return source.replace(old, new)


def watched_source():
    source = replace(emulator.host_source(), "fibers.arrive(", "watched_arrive(")
    unordered = "fibers.arrive(block_state->warps[threadIdx.x / 32].barrier, 32, true);"
    source = replace(source, "__syncwarp();\n  return [offers]", f"{unordered} return [offers]")
    anchor = "inline std::unique_ptr<BlockState> block_state;\n"
    source = replace(source, anchor, anchor + (ROOT / "tests" / "race_detector.h").read_text())
    source = replace(source, "    block_state.reset(new BlockState);", "start_watched_block();")
    # An asynchronous copy writes at some time between its start and its landing.
    source, count = re.subn(
        r"(.*push_back\(\{to, from, (\d+)\}\);)", r"\1 __tsan_write_range(to, \2);", source
    )
    assert count == 2
    landing = "std::memcpy(copy.to, copy.from, copy.bytes)"
    return replace(source, landing, f"__tsan_write_range(copy.to, copy.bytes), {landing}")


def find_races(source, cases, capfd):
    """For each side of each race, the functions that it lies in, innermost first."""
    if not shutil.which("addr2line"):
        pytest.skip("needs addr2line")
    command = [shutil.which("g++"), *emulator.FLAGS.split(), *FLAGS.split()]
    path = compile_library(command, source, ".cpp")
    kernels = Kernels(path, torch.device("cpu"), emulator.HOST_CARD)
    back_ends = dict.fromkeys(UPDATE_BACK_ENDS, emulator.host_update)
    for n, config, precision in cases:
        data, ladder = mixed_batch(n), Ladder(precision, Attempt.ABANDONED, guards_residual=True)
        Plan(kernels, len(data), n, ladder, config, back_ends).enqueue(data, torch.empty_like(data))
    kernels.library.print_races()
    pairs = [line.split() for line in capfd.readouterr().out.splitlines()]
    offsets = sorted({offset for pair in pairs for offset in pair})
    if not offsets:
        return set()
    text = subprocess.check_output(["addr2line", "-aifC", "-e", path, *offsets], text=True)
    places = {
        offset: " < ".join(re.sub(r"[(<].*", "", name) for name in lines.splitlines()[::2])
        for offset, lines in zip(offsets, re.split(r"(?m)^0x\w+\n", text)[1:], strict=True)
    }
    return {tuple(sorted(places[offset] for offset in pair)) for pair in pairs}


@pytest.mark.parametrize("group", ["small", "solo", "tiles", "cublas"])
def test_no_threads_race(group, capfd):
    races = find_races(watched_source(), GROUPS[group], capfd)
    assert not races, "\n\n".join("\n".join(race) for race in races)


@pytest.mark.parametrize(
    ("barrier", "case", "place"),
    [
        (
            "      else if (!kIsHigh<Precision>)\n        __syncthreads();\n",
            (260, Config(polls_data=False), "highest"),
            "write_tile",
        ),
        (
            "      if (is_last) bar_sync<kColumnBarrier>(workers);\n",
            (128, Config(solo_warps=24), "highest"),
            "SoloMatrix",
        ),
        (
            "    slot.write_tile(block, lane);\n    __syncwarp();\n",
            (65, Config(solo_warps=3), "highest"),
            "from_patches",
        ),
    ],
    ids=["block", "some warps", "warp"],
)
def test_a_missing_barrier_is_found(barrier, case, place, capfd):
    without = re.sub(r"__sync\w+\(\)|bar_sync<.*\)", "", barrier)
    races = find_races(replace(watched_source(), barrier, without), [case], capfd)
    assert any(place in side for race in races for side in race), races
