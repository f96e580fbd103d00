"""What one call of an entry does on the GPU, by torch's profiler."""

import contextlib
import dataclasses
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from potrf.harness.cases.case import Case
from potrf.harness.errors import Fault
from potrf.harness.worker.checks import COPIES, Probe, as_tensor
from potrf.harness.worker.stage import Stage
from potrf.harness.worker.timing import flush_buffer

RANGE = "custom_kernel"
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")

Event = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Activity:
    name: str
    start: float  # microseconds, as is the next
    duration: float
    on_default_stream: bool
    cause: float  # the same for all that one launch, or one of torch's solvers, set going


@contextlib.contextmanager
def named_range(stage: Stage) -> Iterator[None]:
    nvtx = torch.cuda.nvtx.range(RANGE) if stage.has_gpu else contextlib.nullcontext()
    with nvtx, record_function(RANGE):
        yield


def call_in_range(stage: Stage, probe: Probe) -> torch.Tensor:
    kernel = stage.kernel
    with stage.watching(Stage.CALL), named_range(stage):
        output = kernel(probe.data)
        stage.synchronize()
    return as_tensor(output)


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
            flush_buffer().fill_(42)
            stage.synchronize()
        output = call_in_range(stage, probe)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return path.read_text("utf-8", "replace"), output


def events_of(trace: str, *categories: str) -> list[Event]:
    events = json.loads(trace, strict=False)["traceEvents"]
    chosen = [event for event in events if event.get("cat") in categories and "dur" in event]
    return sorted(chosen, key=lambda event: (event["ts"], -event["dur"]))


def encloses(event: Event, moment: float) -> bool:
    return bool(event["ts"] <= moment < event["ts"] + event["dur"])


def gpu_activities(trace: str) -> list[Activity] | None:
    """The call's work on the GPU, in order. None if the profiler could not see the GPU."""
    work = events_of(trace, *GPU_WORK)
    if not work or "FillFunctor" not in work[0]["name"]:
        return None
    host = events_of(trace, "cuda_runtime", "cuda_driver")
    launched: dict[int, float] = {event["args"].get("correlation"): event["ts"] for event in host}
    solvers = [event for event in events_of(trace, "cpu_op") if "linalg" in event["name"]]

    def cause(event: Event) -> float:
        moment: float = launched.get(event["args"].get("correlation"), float(event["ts"]))
        return float(next((each["ts"] for each in solvers if encloses(each, moment)), moment))

    default = work[0]["args"]["stream"]
    return [
        Activity(
            event["name"],
            event["ts"],
            event["dur"],
            event["args"]["stream"] == default,
            cause(event),
        )
        for event in work[1:]
    ]


def cpu_activities(trace: str) -> list[Activity]:
    """The outermost torch operators."""
    outer: list[Event] = []
    for event in events_of(trace, "cpu_op"):
        if not outer or not encloses(outer[-1], event["ts"]):
            outer.append(event)
    return [Activity(each["name"], each["ts"], each["dur"], True, each["ts"]) for each in outer]


def check_default_stream(activities: list[Activity]) -> None:
    """A graph, or one of torch's solvers, may fan out from the default stream. Nothing else may."""
    rooted = {activity.cause for activity in activities if activity.on_default_stream}
    for activity in activities:
        if activity.cause not in rooted:
            raise Fault(f"it works on another stream than the default one: {activity.name[:80]}")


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
