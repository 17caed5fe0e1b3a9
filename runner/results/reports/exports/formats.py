"""Writes a comparison in each format."""

from collections.abc import Callable
from pathlib import Path

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.pairing import Pairing
from runner.results.reports.comparison_report import comparison_report
from runner.results.reports.exports.diffusers_csv import to_diffusers_csv
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.exports.records import pairing_to_csv, pairing_to_json, to_csv, to_json
from runner.results.reports.pairing_report import pairing_report
from vidbench.errors import Refusal

FORMATS: dict[str, Callable[[Comparison], str]] = {
    "md": lambda comparison: to_markdown(comparison_report(comparison)),
    "csv": to_csv,
    "json": to_json,
    "diffusers-csv": to_diffusers_csv,
}
_PAIRING_FORMATS: dict[str, Callable[[Pairing], str]] = {
    "md": lambda pairing: to_markdown(pairing_report(pairing)),
    "csv": pairing_to_csv,
    "json": pairing_to_json,
}


def in_format(subject: Comparison | Pairing, format_name: str) -> str:
    if isinstance(subject, Comparison):
        return FORMATS[format_name](subject)
    if format_name not in _PAIRING_FORMATS:
        raise Refusal(f"{format_name} has no place for two labels. Export one label at a time.")
    return _PAIRING_FORMATS[format_name](subject)


def format_for(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else "md"


def export(comparison: Comparison | Pairing, format_name: str, path: Path) -> None:
    """Markdown gets its charts and frames as files beside it."""
    text = in_format(comparison, format_name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if format_name == "md" and path.is_file() and isinstance(comparison, Comparison):
            from runner.results.reports.exports.charts import (
                save_pictures,  # Late, because matplotlib is slow to import.
            )

            report = comparison_report(comparison, save_pictures(comparison, path))
            path.write_text(to_markdown(report), encoding="utf-8")
    except OSError as error:
        raise Refusal(f"{error.filename or path} cannot be written: {error.strerror}.") from None
