"""Shares a trace's time out among the parts that are marked in it."""

import gzip
import re
from bisect import bisect
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import msgspec

MARK, OUTSIDE = "vidbench part: ", "other"
_ON_THE_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "xpu_runtime")


class _Arguments(msgspec.Struct):
    correlation: int | None = None


class _Event(msgspec.Struct):
    """Times are in microseconds."""

    name: str = ""
    cat: str = ""
    ts: float = 0.0
    dur: float = 0.0
    args: _Arguments = msgspec.field(default_factory=_Arguments)


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]


def ms_by_part(path: Path, on_device: bool) -> dict[str, float]:
    events = sorted(msgspec.json.decode(gzip.decompress(path.read_bytes()), type=_Trace).trace_events, key=_start)
    marks = [one for one in events if one.cat == "user_annotation" and one.name.startswith(MARK)]
    totals: dict[str, float] = defaultdict(float)
    (_share_device_time if on_device else _share_host_time)(events, marks, totals)
    return {name: microseconds / 1000 for name, microseconds in totals.items()}


def _start(event: _Event) -> float:
    return event.ts


def _part_at(time: float, marks: list[_Event]) -> str:
    before = bisect(marks, time, key=_start)
    return marks[before - 1].name.removeprefix(MARK) if before else OUTSIDE


def _share_device_time(events: list[_Event], marks: list[_Event], totals: dict[str, float]) -> None:
    """A kernel belongs to the part that launched it. Communication counts only while nothing else runs."""
    launches = {one.args.correlation: one.ts for one in events if one.cat in _LAUNCHES}
    kernels = [one for one in events if one.cat in _ON_THE_DEVICE]
    if not kernels:
        return
    computing = busy = kernels[0].ts
    busy_for = 0.0
    for kernel in kernels:
        end = kernel.ts + kernel.dur
        busy_for, busy = busy_for + max(end - max(kernel.ts, busy), 0), max(busy, end)
        if not re.search("nccl", kernel.name, re.IGNORECASE):
            part = _part_at(launches.get(kernel.args.correlation, 0), marks)
            totals[part], computing = totals[part] + max(end - max(kernel.ts, computing), 0), max(computing, end)
    totals["communication"] = max(busy_for - sum(totals.values()), 0)
    totals["idle"] = busy - kernels[0].ts - busy_for


def _share_host_time(events: list[_Event], marks: list[_Event], totals: dict[str, float]) -> None:
    work = [one for one in events if one.cat == "cpu_op"]
    if not work:
        return
    for start, end in pairwise([work[0].ts, *map(_start, marks), max(one.ts + one.dur for one in work)]):
        totals[_part_at(start, marks)] += end - start
    waited_until = 0.0
    # The dispatcher may record one wait inside another.
    for wait in [one for one in work if one.name.endswith("::wait_tensor")]:
        if wait.ts >= waited_until:
            totals[_part_at(wait.ts, marks)] -= wait.dur
            totals["communication"], waited_until = totals["communication"] + wait.dur, wait.ts + wait.dur
