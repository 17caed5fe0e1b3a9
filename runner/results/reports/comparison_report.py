"""A comparison in words and tables: the answer first, and the details folded away."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.figures import Figure
from runner.results.analysis.gate import describe, rule
from runner.results.analysis.recommendation import Recommendation, recommendations
from runner.results.analysis.uncertainty import CONFIDENCE
from runner.results.reports.answer import (
    answer_lines,
    measuring_section,
    ranked_rows,
    ranking_table,
    scale_lines,
    shipping_section,
)
from runner.results.reports.audit_report import audit_table
from runner.results.reports.commands import files_needed, flags_with_values, reproducing_commands
from runner.results.reports.diagnosis_report import diagnosis_sections
from runner.results.reports.doubts import doubts
from runner.results.reports.exports.markdown import to_markdown
from runner.results.reports.profile_report import changed_parts, profile_sections
from runner.results.reports.quality_report import looks_section, quality_section
from runner.results.reports.report import Picture, Report, Section
from runner.results.reports.service_report import service_table
from runner.results.table import Table
from vidbench.errors import counted

_RUNS_BESIDE_THE_BASELINE = 4
_FRONTIER_MARK = "★"
_SUMMARY_WORDS, _WORDS_A_RUN, _COMMAND_WORDS = 350, 30, 40
DOUBTS = "Read with care"


def comparison_report(comparison: Comparison, pictures: Sequence[Picture] = ()) -> Report:
    if all(row.run.diagnosis for row in comparison.rows):
        return _diagnoses_report(comparison)
    found = recommendations(comparison)
    sections = [section for one in found for section in _answer_sections(comparison, one)]
    sections.append(Section(DOUBTS, points=doubts(comparison)))
    folded = [replace(section, is_folded=True) for section in _details(comparison, pictures)]
    return Report("vidbench comparison", verdicts(comparison, found), sections + folded)


def summary_report(comparison: Comparison) -> Report:
    """For a pull request's comment. What does not fit is cut from the end, and counted."""
    report = comparison_report(comparison)
    whole = [one for one in report.sections if not one.is_folded and one.title != DOUBTS]
    short = [
        replace(one, commands=[]) if len(" ".join(one.commands).split()) > _COMMAND_WORDS else one for one in whole
    ]
    room, lines = _SUMMARY_WORDS + _WORDS_A_RUN * max(len(comparison.rows) - 5, 0), doubts(comparison)

    def with_doubts(count: int) -> Report:
        left_out = len(lines) - count + (short != whole)
        more = [f"The whole report has {counted(left_out, 'more point')}."] if left_out else []
        return Report(report.title, report.lead, [*short, Section(DOUBTS, points=lines[:count] + more)])

    reports = map(with_doubts, range(len(lines), -1, -1))
    return next((one for one in reports if len(to_markdown(one).split()) <= room), with_doubts(0))


def _answer_sections(comparison: Comparison, found: Recommendation) -> list[Section]:
    run = found.baseline.run
    labels = dict.fromkeys(label for row in ranked_rows(comparison, found) for label in row.run.labels)
    context = f"Baseline {found.baseline.name}: {', '.join([run.workload, f'on {run.hardware}', *labels])}."
    points = [*scale_lines(comparison, found), context, *overrides(comparison)]
    return [
        Section("", ranking_table(comparison, found), points),
        Section("Under load", None if comparison.is_of_load_tests else service_table(ranked_rows(comparison, found))),
        shipping_section(found),
        measuring_section(comparison, found),
    ]


def _details(comparison: Comparison, pictures: Sequence[Picture]) -> list[Section]:
    rows, parts = comparison.rows, _parts(len(comparison.rows))
    figures = figure_table(comparison, [figure for figure in comparison.figures if not figure.headline])
    checks = [(row.name, row.run.check) for row in rows if row.run.check.verdict in ("passed", "lossy")]
    reasons = [f"{name}, {check.verdict}: {check.reason}" for name, check in checks if check.reason]
    files = files_needed(comparison)
    return [
        Section("Outputs against the limit", points=[one.message for one in rule(comparison) if one.is_of_the_output]),
        Section("Figures", headline_table(comparison), points=[*legend(comparison), *reasons]),
        quality_section(comparison),
        looks_section(comparison),
        *_numbered("What differs", [comparison.differences(part) for part in parts]),
        *(section for row in rows for section in diagnosis_sections(row.run, f"{row.name}: ")),
        *changed_parts(comparison),
        *(section for row in rows for section in profile_sections(row.run, f"{row.name}: ")),
        *_numbered("More figures", [figures.columns([0, *(1 + at for at in part)]) for part in parts]),
        *(
            Section(f"{row.name}: error in each audited step", audit_table(row.run.check))
            for row in rows
            if row.run.check.verdict in ("lossy", "failed")
        ),
        Section("Charts", pictures=list(pictures)),
        _versions(comparison),
        Section(
            "Reproduce",
            points=[f"On another machine, bring {', '.join(files)}, and give their paths there."] if files else [],
            commands=reproducing_commands(comparison),
        ),
    ]


def _versions(comparison: Comparison) -> Section:
    names: dict[str, list[str]] = {}
    for row in [row for row in comparison.rows if row.run.versions]:
        names.setdefault(row.run.versions, []).append(row.name)
    return Section(
        "Versions", points=[(f"{', '.join(who)}: " if len(names) > 1 else "") + text for text, who in names.items()]
    )


def _parts(runs: int) -> list[list[int]]:
    """A table with a column for each run is unreadable once there are many. Each part repeats the baseline."""
    others, size = range(1, runs), _RUNS_BESIDE_THE_BASELINE
    if len(others) <= size + 1:
        return [[0, *others]]
    return [[0, *others[start : start + size]] for start in range(0, len(others), size)]


def _numbered(title: str, tables: list[Table]) -> list[Section]:
    if len(tables) == 1:
        return [Section(title, tables[0])]
    return [Section(f"{title}, {index} of {len(tables)}", table) for index, table in enumerate(tables, 1)]


def _diagnoses_report(comparison: Comparison) -> Report:
    rows = comparison.rows
    lead = [f"{row.name}: {', '.join([row.run.workload, *row.run.labels])}, on {row.run.hardware}." for row in rows]
    sections = [
        *(section for row in rows for section in diagnosis_sections(row.run, f"{row.name}: " if len(rows) > 1 else "")),
        Section("What differs", comparison.differences()),
        _versions(comparison),
        Section("Reproduce", commands=reproducing_commands(comparison)),
    ]
    return Report("vidbench attention diagnosis", lead, sections)


def verdicts(comparison: Comparison, found: list[Recommendation], whole: bool = False) -> list[str]:
    """The answer, the gate and every failed check. A gate against regressions is its user's first question."""
    limits, gate = comparison.limits, describe(rule(comparison))
    failed = [f"{row.name} FAILED its output check." for row in comparison.rows if row.run.check.verdict == "failed"]
    answers = [line for one in found for line in answer_lines(comparison, one)]
    if limits.slower_percent is not None or limits.memory_percent is not None:
        return gate + failed + answers
    if limits.bound_quality and not whole:  # The table has each run's figure.
        missing = [row.name for row in comparison.rows if any(row.name in one.missing for one in found)]
        left = [one.message for one in rule(comparison) if not one.is_of_the_output]
        gate = [f"{line} Beyond the limit: {', '.join(missing)}." if missing else line for line in gate[:1]] + left
    return failed + answers + gate


def overrides(comparison: Comparison) -> list[str]:
    """A run has its preset's name whatever flags it was given, so those are spelt out."""
    flags = {row.name: flags_with_values(shlex.split(row.run.overrides)) for row in comparison.rows}
    first, *others = flags.values()
    shared = [flag for flag in first if others and all(flag in theirs for theirs in others)]
    own = {name: [flag for flag in theirs if flag not in shared] for name, theirs in flags.items()}
    return [f"{who} ran with {shlex.join(chain(*some))}" for who, some in [("All", shared), *own.items()] if some]


def headline_table(comparison: Comparison) -> Table:
    figures = [figure for figure in comparison.figures if figure.headline]
    header = ["Run", "Speed-up", "Verdict", "Check", *(figure.heading for figure in figures), "Hardware", "Labels"]
    rows = [
        [
            f"{row.name} {_FRONTIER_MARK}" if row in comparison.frontier else row.name,
            row.speedup.text if row.speedup else "baseline",
            row.speedup.verdict if row.speedup else "",
            row.run.check_text,
            *(figure.text(row.entry) for figure in figures),
            row.run.hardware,
            ", ".join(row.run.labels if row.run.status == "ok" else [row.run.status, *row.run.labels]),
        ]
        for row in comparison.rows
    ]
    return Table(header, rows).without_empty_columns()


def figure_table(comparison: Comparison, figures: list[Figure]) -> Table:
    return Table(["", *comparison.names], [[one.heading, *map(one.text, comparison.entries)] for one in figures])


def legend(comparison: Comparison) -> Iterator[str]:
    if comparison.frontier:
        yield f"{_FRONTIER_MARK} No other run is known to be as good in speed, memory and fidelity at once."
    if any(row.speedup and row.speedup.interval for row in comparison.rows):
        counts = sorted({len(entry.runs) for entry in comparison.entries})
        if counts[0] > 1:
            yield f"Intervals are at {CONFIDENCE:.0%}, from {' or '.join(map(str, counts))} processes a side."
        else:
            yield f"Intervals are at {CONFIDENCE:.0%}, with an assumed noise between processes. --rounds measures it."
