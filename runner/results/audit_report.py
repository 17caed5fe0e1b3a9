"""The errors of a run's audited steps, as a table and as the points of a chart."""

from runner.results.entry import Entry
from runner.results.report import Table
from runner.results.result import Check
from runner.results.text import number


def audit_table(check: Check) -> Table:
    rows = [
        [
            str(one.repeat + 1),
            str(one.step + 1),
            "NaN" if one.error is None else number(one.error),
            "none" if one.limit is None else number(one.limit),
        ]
        for one in check.steps
    ]
    return Table(["Repeat", "Step", "Error", "Limit"], rows)


def error_by_step(entry: Entry) -> list[tuple[float, float]]:
    """Steps count from 1. Each has its worst error in any repeat and round."""
    worst: dict[float, float] = {}
    for one in (step for run in entry.runs for step in run.check.steps):
        if one.error is not None:
            worst[one.step + 1] = max(one.error, worst.get(one.step + 1, 0))
    return sorted(worst.items())
