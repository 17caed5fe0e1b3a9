"""Runs side by side as rich renderables. A letter stands for each, in every panel."""

from collections.abc import Sequence
from string import ascii_uppercase

from rich.console import Group, RenderableType
from rich.text import Text

from runner.events import STEP_PARTS
from runner.results.analysis.comparison import Comparison
from runner.results.analysis.figures import seconds_by_phase
from runner.results.analysis.kernel_classes import CLASSES, ms_a_step
from runner.results.analysis.recommendation import recommendations
from runner.results.reports.answer import measuring_section, ranking_table, scale_lines, shipping_section
from runner.results.reports.comparison_report import figure_table, headline_table, legend, overrides, verdicts
from runner.results.reports.diagnosis_report import diagnosis_sections
from runner.results.reports.doubts import doubts
from runner.results.reports.profile_report import changed_parts, profile_sections, step_parts
from runner.results.reports.run_report import kernel_table
from runner.results.reports.terminal import draw_section, draw_table, plain
from runner.results.table import Table
from runner.results.text import number

_PHASES = {"encode": ("▒", "magenta"), "denoise": ("█", "cyan"), "decode": ("░", "green"), "unsplit": ("▓", "blue")}
_KERNEL_CLASSES = dict(zip(CLASSES, [("█", "cyan"), ("▒", "magenta"), ("▓", "red"), ("░", "green")], strict=True))
_LEAST_NEEDED_FIRST = ("Hardware", "Server's own, s", "p99, s", "GiB", "Steps", "Gives up", "Video, s")
_PART_COLORS = ("cyan", "yellow", "magenta", "green", "blue", "red", "dim")
_STEP_PARTS = dict(zip(STEP_PARTS, zip("█▚▒░▞▓·", _PART_COLORS, strict=True), strict=True))


def letter(place: int) -> str:
    return ascii_uppercase[place] if place < len(ascii_uppercase) else "+"


def captions(comparison: Comparison) -> list[str]:
    return [f"{letter(place)} {name}" for place, name in enumerate(comparison.names)]


def answer(comparison: Comparison, width: int) -> RenderableType:
    """All runs in one table. Where the panel is narrow, the columns that matter least make room."""
    found, letters = recommendations(comparison), dict(zip(comparison.names, captions(comparison), strict=True))
    lines = verdicts(comparison, found)
    parts: list[RenderableType] = [
        plain(line, "bold red" if "FAILED" in line else "" if place else "bold") for place, line in enumerate(lines)
    ]
    for one in found:
        table = ranking_table(comparison, one)
        table = Table(table.header, [[letters[name], *cells] for name, *cells in table.rows])
        for heading in _LEAST_NEEDED_FIRST:
            if sum(max(map(len, column)) + 2 for column in zip(table.header, *table.rows, strict=True)) > width:
                table = table.columns([at for at, name in enumerate(table.header) if name != heading])
        parts += [draw_table(table), *(plain(line, "dim") for line in scale_lines(comparison, one))]
    parts += [plain(f"! {doubt}", "yellow") for doubt in doubts(comparison)]
    sections = [section for one in found for section in (shipping_section(one), measuring_section(comparison, one))]
    return Group(*parts, *(draw_section(section) for section in sections if not section.is_empty))


def figures(comparison: Comparison, places: Sequence[int]) -> RenderableType:
    """`places` are the runs that there is room for."""
    headline = headline_table(comparison).transposed()
    details = figure_table(comparison, [figure for figure in comparison.figures if not figure.headline])
    stars = [" ★" if row in comparison.frontier else "" for row in comparison.rows]
    header = ["", *map(str.__add__, captions(comparison), stars)]
    notes = [plain(note, "dim") for note in (*overrides(comparison), *legend(comparison))]
    return Group(_columns(header, [*headline.rows, *details.rows], places), *notes)


def differences(comparison: Comparison, places: Sequence[int]) -> RenderableType:
    rows = comparison.differences().rows
    if not rows:
        return Text("The settings and the environment are the same.", "dim")
    return _columns(["", *captions(comparison)], rows, places)


def phase_bars(comparison: Comparison, width: int) -> RenderableType:
    of_entries = map(seconds_by_phase, comparison.entries)
    return _stacked_bars(comparison, [[one[phase] for phase in _PHASES] for one in of_entries], _PHASES, "s", width)


def kernels(comparison: Comparison, width: int) -> RenderableType:
    times = [[ms_a_step(row.run, name) for name in CLASSES] for row in comparison.rows]
    parts = [_stacked_bars(comparison, times, _KERNEL_CLASSES, "ms a step", width)]
    if any(step_parts(row.run) for row in comparison.rows):
        times = [[step_parts(row.run).get(name) for name in STEP_PARTS] for row in comparison.rows]
        parts = [_stacked_bars(comparison, times, _STEP_PARTS, "ms a step", width)]
    parts += [draw_section(one) for one in changed_parts(comparison) if len(comparison.rows) > 1 and not one.is_empty]
    for caption, row in zip(captions(comparison), comparison.rows, strict=True):
        if row.run.profile:
            parts += [draw_section(one) for one in profile_sections(row.run, f"{caption}: ") if not one.is_empty]
            parts += [Text(), plain(caption, "bold"), draw_table(kernel_table(row.run, max(width - 28, 10)))]
    return Group(*parts)


def diagnoses(comparison: Comparison) -> RenderableType:
    return Group(
        *(
            draw_section(section)
            for caption, row in zip(captions(comparison), comparison.rows, strict=True)
            for section in diagnosis_sections(row.run, f"{caption}: ")
        )
    )


def _columns(header: list[str], rows: list[list[str]], places: Sequence[int]) -> RenderableType:
    return draw_table(Table(header, rows).columns([0, *(place + 1 for place in places)]))


def _stacked_bars(
    comparison: Comparison, values: list[list[float | None]], parts: dict[str, tuple[str, str]], unit: str, width: int
) -> RenderableType:
    longest = max(sum(filter(None, row)) for row in values) or 1
    lines = []
    for caption, row in zip(captions(comparison), values, strict=True):
        known = [(name, value) for name, value in zip(parts, row, strict=True) if value]
        bar = [(parts[name][0] * int(value / longest * width), parts[name][1]) for name, value in known]
        key = [Text.assemble((parts[name][0], parts[name][1]), f" {name} {number(value)}") for name, value in known]
        total = f": {number(sum(value for _, value in known))} {unit}" if known else ": not measured"
        lines += [plain(caption + total, "bold"), *([Text.assemble(*bar), Text("  ").join(key)] if known else [])]
    return Group(*lines)
