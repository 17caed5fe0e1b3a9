"""A comparison for programs: one record for each entry, as JSON or CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from runner.events import FORMAT
from runner.results.comparison import Comparison, Row
from runner.results.comparison_report import verdicts
from runner.results.speedup import Speedup
from runner.results.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_json(comparison: Comparison) -> str:
    rows = [
        _record(comparison, row) | {"runs": row.entry.runs, "frames_identical": _frames_identical(row)}
        for row in comparison.rows
    ]
    whole = {
        "format": FORMAT,
        "verdicts": verdicts(comparison),
        "rows": rows,
        "differences": {name: values for name, *values in comparison.differences().rows},
    }
    return msgspec.json.encode(whole).decode() + "\n"


def to_csv(comparison: Comparison) -> str:
    records = [_record(comparison, row) for row in comparison.rows]
    return write_csv(list(records[0]), (record.values() for record in records))


def write_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(_cell, row) for row in rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(_FORMULA_STARTS) + printable(value)


def _record(comparison: Comparison, row: Row) -> dict[str, Any]:
    run, gain = row.run, row.speedup or Speedup()
    low, high = gain.interval or (None, None)
    return {
        "name": row.name,
        "ids": [one.id for one in row.entry.runs],
        "baseline": row.speedup is None,
        "status": run.status,
        "check": run.check.verdict,
        "labels": run.labels,
        "label": run.label,
        "speedup": gain.ratio,
        "speedup_low": low,
        "speedup_high": high,
        "speedup_basis": gain.basis,
        "projected_speedup_low": (gain.projected or (None, None))[0],
        "projected_speedup_high": (gain.projected or (None, None))[1],
        "verdict": gain.reading,
        "note": gain.note,
        "on_frontier": row in comparison.frontier,
        **{figure.key: figure.value(row.entry) for figure in comparison.all_figures},
        "workload": run.workload,
        "hardware": run.hardware,
        "prompt": run.settings["prompt"],
        "warnings": list(dict.fromkeys(warning for one in row.entry.runs for warning in one.warnings)),
        "command": run.command,
    }


def _frames_identical(row: Row) -> bool | None:
    """JSON has no infinity, which is the PSNR of identical frames."""
    return None if row.fidelity.psnr_db is None else row.fidelity.psnr_db == float("inf")
