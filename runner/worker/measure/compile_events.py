"""Reports compiles, recompiles and graph breaks as they happen. The only user of torch's private trace log."""

import logging
import re
from pathlib import Path
from typing import Any

from torch._dynamo.utils import counters
from torch._logging._internal import trace_log

from runner import events
from runner.worker.measure.timeline import Timeline

_MAX_REASON_CHARACTERS = 500


def watch_compiler(timeline: Timeline) -> None:
    trace_log.addHandler(_TraceHandler(timeline))


def compile_cache_outcome() -> str | None:
    """`warm` if every graph came from Inductor's cache, else `cold`. None if nothing was compiled."""
    inductor = counters["inductor"]
    if inductor["fxgraph_cache_miss"] or inductor["fxgraph_cache_bypass"]:
        return "cold"
    return "warm" if inductor["fxgraph_cache_hit"] else None


class _TraceHandler(logging.Handler):
    """Reasons are logged before the metrics that name their function, so they wait for those."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self._timeline = timeline
        self._recompile_reason: str | None = None
        self._break_reasons: list[str] = []
        self._function = "kernels"
        self._functions_by_frame: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        metadata: dict[str, Any] = getattr(record, "metadata", {})
        artifact = metadata.get("artifact", {}).get("name")
        if artifact == "recompile_reasons":
            self._recompile_reason = _shorten(getattr(record, "payload", ""))
        elif artifact == "dynamo_graph_break_reason":
            self._break_reasons.append(_break_reason(getattr(record, "payload", "")))
        elif metrics := metadata.get("compilation_metrics"):
            self._function = self._function_of(metrics)
            self._report_reasons(metrics)
            self._report_time(metrics, graphs=int(bool(metrics.get("graph_op_count")) and not metrics.get("fail_type")))
        elif metrics := metadata.get("compilation_metrics_runtime"):
            self._report_time(metrics, graphs=0)

    def _function_of(self, metrics: dict[str, Any]) -> str:
        """At the recompile limit the metrics name no function, but it has been compiled under this frame id before."""
        frame = str(metrics.get("compile_id")).partition("/")[0]
        if metrics.get("co_filename"):
            place = f"{Path(metrics['co_filename']).name}:{metrics['co_firstlineno']}"
            self._functions_by_frame[frame] = f"{metrics['co_name']} ({place})"
        return self._functions_by_frame.get(frame, "a function")

    def _report_reasons(self, metrics: dict[str, Any]) -> None:
        if self._recompile_reason is not None:
            reason = _shorten(metrics.get("recompile_reason") or self._recompile_reason)
            self._timeline.send(events.Recompiled(**self._place(), reason=reason))
        for reason in dict.fromkeys(self._break_reasons):
            self._timeline.send(events.GraphBroke(**self._place(), reason=reason))
        # A graph break is a failure too, but the code on either side of it is still compiled.
        failure = metrics.get("fail_reason")
        if failure and not self._break_reasons:
            self._timeline.send(events.FellBack(**self._place(), reason=_shorten(failure.partition("\n")[0])))
        self._recompile_reason, self._break_reasons = None, []

    def _report_time(self, metrics: dict[str, Any], graphs: int) -> None:
        if microseconds := metrics.get("duration_us"):
            self._timeline.send(events.Compiled(**self._place(), seconds=microseconds / 1e6, graphs=graphs))

    def _place(self) -> dict[str, Any]:
        now = self._timeline
        return {
            "rank": now.rank,
            "phase": now.phase,
            "repeat": now.repeat,
            "step": now.step,
            "function": self._function,
        }


def _break_reason(payload: str) -> str:
    """Keeps the place and the explanation from a report that goes on with hints and two tracebacks."""
    place = re.search(r"in user code at (\S+)", payload)
    cause = re.search(r"Explanation: (.+)", payload) or re.search(r"Graph Break Reason: (.+)", payload)
    return _shorten((cause[1] if cause else payload) + (f" At {Path(place[1]).name}." if place else ""))


def _shorten(text: str) -> str:
    return " ".join(text.partition("User stack trace:")[0].split())[:_MAX_REASON_CHARACTERS]
