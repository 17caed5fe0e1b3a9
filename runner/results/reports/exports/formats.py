"""Writes a comparison in each format. What draws pictures is imported late, because matplotlib is slow to load."""

from collections.abc import Callable, Iterable

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.pairing import Pairing
from runner.results.reports.comparison_report import comparison_report, summary_report
from runner.results.reports.exports.diffusers_csv import to_diffusers_csv
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.exports.records import pairing_to_csv, pairing_to_json, to_csv, to_json
from runner.results.reports.pairing_report import pairing_report
from vidbench.errors import Refusal

FORMATS: dict[str, Callable[[Comparison], str]] = {
    "md": lambda comparison: to_markdown(comparison_report(comparison)),
    "summary": lambda comparison: to_markdown(summary_report(comparison)),
    "csv": to_csv,
    "json": to_json,
    "diffusers-csv": to_diffusers_csv,
    "html": lambda comparison: "".join(in_pieces(comparison, "html")),
}
_PAIRING_FORMATS: dict[str, Callable[[Pairing], str]] = {
    "md": lambda pairing: to_markdown(pairing_report(pairing)),
    "summary": lambda pairing: to_markdown(pairing_report(pairing)),
    "csv": pairing_to_csv,
    "json": pairing_to_json,
}


def in_pieces(subject: Comparison | Pairing, format_name: str) -> Iterable[str]:
    if format_name == "html":
        from runner.results.reports.exports.page import page_pieces, report_page

        return page_pieces(subject) if isinstance(subject, Comparison) else report_page(pairing_report(subject))
    if isinstance(subject, Comparison):
        return [FORMATS[format_name](subject)]
    if format_name not in _PAIRING_FORMATS:
        raise Refusal(f"{format_name} has no place for two labels. Export one label at a time.")
    return [_PAIRING_FORMATS[format_name](subject)]
