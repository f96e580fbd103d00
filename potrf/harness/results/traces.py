"""Reading a Chrome trace of one call."""

import dataclasses
import json
from typing import Any

from potrf.harness.errors import Fault

GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")

Event = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Activity:
    name: str
    start: float  # microseconds, as is the next
    duration: float
    on_default_stream: bool
    cause: float  # the same for all that one launch, or one of torch's solvers, set going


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
