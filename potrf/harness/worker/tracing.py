"""What one call of an entry does on the GPU, by torch's profiler."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from potrf.harness.cases.case import Case
from potrf.harness.results.traces import check_default_stream, gpu_activities
from potrf.harness.worker.checks import COPIES, Probe
from potrf.harness.worker.clock import flush_l2
from potrf.harness.worker.stage import Stage, as_tensor

RANGE = "custom_kernel"


@contextlib.contextmanager
def named_range(stage: Stage) -> Iterator[None]:
    nvtx = torch.cuda.nvtx.range(RANGE) if stage.has_gpu else contextlib.nullcontext()
    with nvtx, record_function(RANGE):
        yield


def call_in_range(stage: Stage, probe: Probe) -> torch.Tensor:
    kernel = stage.kernel
    with stage.watching(Stage.CALL), named_range(stage):
        stage.returned = [kernel(probe.data)]
        stage.synchronize()
    return as_tensor(stage.returned[0])


def warm_probe(stage: Stage, case: Case) -> Probe:
    stage.admit(case, COPIES, calls=2)
    probe = Probe(stage, stage.make_input(case))
    probe.verify(probe.call())
    return probe


def call_once_in_range(stage: Stage, case: Case, warm: bool) -> None:
    """For an outside profiler, which finds the call by its NVTX range."""
    stage.admit(case, COPIES, calls=2)
    probe = warm_probe(stage, case) if warm else Probe(stage, stage.make_input(case))
    probe.verify(call_in_range(stage, probe))


def record(stage: Stage, probe: Probe) -> tuple[str, torch.Tensor]:
    """A Chrome trace of one call, and its output. The first GPU work in it is the L2 flush."""
    kinds = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * stage.has_gpu]
    stage.synchronize()
    with warnings.catch_warnings(action="ignore"), profile(activities=kinds) as profiler:
        if stage.has_gpu:
            flush_l2()
            stage.synchronize()
        output = call_in_range(stage, probe)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return path.read_text("utf-8", "replace"), output


def check_streams(stage: Stage, case: Case) -> bool:
    """Whether the check could run. The profiler slows later launches: call this last."""
    stage.admit(case, COPIES, calls=2)
    probe = Probe(stage, stage.make_input(case))
    probe.call()
    activities = gpu_activities(record(stage, probe)[0])
    check_default_stream(activities or [])
    return activities is not None


def trace_case(stage: Stage, case: Case) -> str:
    """The trace of one warm call, which is checked. The profiler's own first run is left out."""
    probe = warm_probe(stage, case)
    record(stage, probe)
    trace, output = record(stage, probe)
    probe.verify(output)
    return trace
