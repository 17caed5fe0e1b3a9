"""Two labels' runs side by side, a preset to a row."""

from datetime import datetime

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.gate import worst
from runner.results.analysis.pairing import Pairing
from runner.results.analysis.speedup import speedup
from runner.results.reports.commands import reproducing_commands
from runner.results.reports.doubts import doubts
from runner.results.reports.report import Report, Section
from runner.results.table import Table
from runner.results.text import UNKNOWN, gib, number


def pairing_report(pairing: Pairing) -> Report:
    before, after = pairing.labels
    comparisons = [pair.comparison for pair in pairing.pairs if pair.comparison]
    header = ["Preset", "Gate", "Total, s", "Speed-up", "In denoising", "Peak, GiB", "Check", "Ran", "Labels"]
    rows = [
        [pair.name, worst(pair.rulings) if pair.rulings else "", *_figures(pair.comparison)] for pair in pairing.pairs
    ]
    differences = dict.fromkeys(tuple(row) for one in comparisons for row in one.differences().rows)
    sections = [
        Section("", Table(header, rows).without_empty_columns()),
        Section("Within the limits", points=[one.message for one in pairing.rulings if one.outcome == "passed"]),
        Section("What differs", Table(["", before, after], list(map(list, differences)))),
        Section("Read with care", points=list(dict.fromkeys(remark for one in comparisons for remark in doubts(one)))),
        Section(
            "Reproduce", commands=list(dict.fromkeys(line for one in comparisons for line in reproducing_commands(one)))
        ),
    ]
    return Report(f"vidbench: {before} → {after}", pairing.verdicts, sections)


def _figures(comparison: Comparison | None) -> list[str]:
    if comparison is None:
        return [UNKNOWN] * 6 + [""]
    entries = comparison.entries
    gains = [speedup(entries[0], entries[1], basis) for basis in (None, "denoise")]
    return [
        " → ".join(number(entry.mean(lambda run: run.total_s)) for entry in entries),
        *(
            ", ".join(filter(None, [gain.text.removesuffix(" in denoising" if index else ""), gain.reading]))
            for index, gain in enumerate(gains)
        ),
        " → ".join(gib(entry.device_peak_bytes) for entry in entries),
        " → ".join(dict.fromkeys(entry.lead.check_text for entry in entries)),
        " → ".join(f"{datetime.fromtimestamp(entry.lead.created_at):%m-%d %H:%M}" for entry in entries),
        ", ".join(dict.fromkeys(label for entry in entries for label in entry.lead.labels)),
    ]
