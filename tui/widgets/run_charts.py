"""What the live screen's charts show of a run."""

from runner import events
from runner.results.state import RunState
from tui.widgets.chart import Series, step_points


def step_series(state: RunState) -> list[Series]:
    points = step_points(state.timed_steps())
    recompiled = {
        event.repeat * state.settings["num_inference_steps"] + event.step + 1
        for event in state.compile_events
        if isinstance(event, events.Recompiled) and event.repeat is not None and event.step is not None
    }
    marks = [point for point in points if point[0] in recompiled]
    return [Series("this run", points, "primary"), Series("recompile", marks, "error", marker="R")]


def memory_series(state: RunState) -> list[Series]:
    """The fullest rank's peak in each phase, against seconds since the start."""
    fields = {"host_bytes": ("host", "primary")}
    if state.effective.get("device") != "cpu":
        fields = {"reserved_bytes": ("reserved", "accent"), "allocated_bytes": ("allocated", "primary")}
    return [Series(label, _fullest_rank(state, field), color) for field, (label, color) in fields.items()]


def _fullest_rank(state: RunState, field: str) -> list[tuple[float, float]]:
    latest: dict[int, int] = {}
    points = []
    for sample in state.memory_samples:
        if (size := getattr(sample.memory, field)) is not None:
            latest[sample.rank] = size
            points.append((sample.at - (state.started_at or sample.at), max(latest.values()) / 2**30))
    return points
