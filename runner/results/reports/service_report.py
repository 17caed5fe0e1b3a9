"""Load tests in words and one table."""

from collections.abc import Sequence

from runner.results.analysis.comparison import Row
from runner.results.analysis.entry import Entry
from runner.results.analysis.figures import FIGURES, known_figures
from runner.results.analysis.gate import on_waiting
from runner.results.reports.report import Section
from runner.results.store.result import Result
from runner.results.table import Table
from runner.results.text import number

_COLUMNS = ("failed_requests", "latency_p50_s", "latency_p95_s", "latency_p99_s", "videos_per_hour", "server_s")


def service_table(rows: Sequence[Row]) -> Table:
    wanted = tuple(figure for key in (*_COLUMNS, "cost_per_video") for figure in FIGURES if figure.key == key)
    figures = known_figures([row.entry for row in rows], wanted)
    cells = [[row.name, *(figure.text(row.entry) for figure in figures)] for row in rows if row.run.service]
    return Table(["Run", *(figure.heading for figure in figures)], cells)


def best_load(rows: Sequence[Row], most_p95_s: float | None) -> Row | None:
    """The one with the most videos an hour, of those that had no failure and are known to meet the limit."""
    sound = [
        row
        for row in rows
        if all(run.status == "ok" and run.service and not run.service.failed for run in row.entry.runs)
        if most_p95_s is None or on_waiting(row, most_p95_s).outcome == "passed"
    ]
    return max(sound, key=lambda row: _hourly(row.entry), default=None)


def load_answer(rows: Sequence[Row], most_p95_s: float | None) -> str:
    limit = "" if most_p95_s is None else f" and a 95th percentile within {most_p95_s:g} s"
    if (best := best_load(rows, most_p95_s)) is None:
        return f"No load is known to hold, with no failure{limit}."
    p95 = best.entry.mean(lambda run: run.service.latency_s.p95 if run.service else None)
    return (
        f"The most that holds, with no failure{limit}, is {best.name}: {number(_hourly(best.entry))} videos an hour, "
        f"and 95% of the requests wait at most {number(p95)} s."
    )


def service_sections(result: Result) -> list[Section]:
    if (service := result.service) is None:
        return []
    points = [f"{service.unfinished} requests were on their way, and count for nothing."] if service.unfinished else []
    stages = [[name, number(seconds)] for name, seconds in service.stages_s.items()]
    return [Section("", points=points), Section("The server's own stages", Table(["Stage", "Median"], stages))]


def _hourly(entry: Entry) -> float:
    return entry.mean(lambda run: run.service.videos_per_hour if run.service else None) or 0.0
