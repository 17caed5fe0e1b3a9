"""The charts and the strip of frames that go beside an exported comparison."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from runner.events import FRAMES_FILE
from runner.results.analysis.comparison import Comparison, Row
from runner.results.analysis.fidelity import load_array
from runner.results.analysis.figures import error_by_step
from runner.results.reports.report import Picture
from runner.results.store.summarize import TIMED_PHASES
from runner.results.text import printable

_WIDTH_INCHES = 8
_STRIP_FRAMES = 4
_LABEL_CHARACTERS = 40
# A dollar sign in a name is no formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def save_pictures(comparison: Comparison, report_path: Path) -> list[Picture]:
    """A chart for which no run has data is left out."""
    charts: dict[str, tuple[str, Callable[[Comparison, Figure], bool]]] = {
        "steps": ("Step times", _step_times),
        "errors": ("Error against stock in the audited steps", _step_errors),
        "phases": ("Phases", _phases),
        "speed-memory": ("Speed against memory", _speed_against_memory),
        "frames": ("Frames", _frames),
    }
    pictures = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, (caption, draw) in charts.items():
            figure = Figure(figsize=(_WIDTH_INCHES, 3.2), layout="constrained")
            if draw(comparison, figure):
                labels = dict.fromkeys(label for row in comparison.rows for label in row.run.labels)
                figure.suptitle(f"{caption} ({', '.join(labels)})" if labels else caption)
                path = report_path.with_name(f"{report_path.stem}-{name}.png")
                figure.savefig(path, dpi=110)
                pictures.append(Picture(caption, path.name))
    return pictures


def _label(row: Row) -> str:
    return printable(row.name)[:_LABEL_CHARACTERS] + ("" if row.run.status == "ok" else f" ({row.run.status})")


def _legend(axes: Axes, handles: list[Any], labels: list[str]) -> None:
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _step_times(comparison: Comparison, figure: Figure) -> bool:
    rows = [row for row in comparison.rows if row.run.step_ms]
    axes, lines = figure.add_subplot(xlabel="Timed step, all repeats end to end", ylabel="ms"), []
    for row in rows:
        steps = [ms for run in row.entry.runs for repeat in run.step_ms for ms in repeat]
        lines += axes.plot(range(1, len(steps) + 1), steps, marker=".")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes, lines, list(map(_label, rows)))
    return bool(rows)


def _step_errors(comparison: Comparison, figure: Figure) -> bool:
    """As points, because nothing is known of the steps between them."""
    axes, lines, labels = figure.add_subplot(xlabel="Step", ylabel="Relative error"), [], []
    for place, row in enumerate(comparison.rows):
        if points := error_by_step(row.entry):
            lines += axes.plot(*zip(*points, strict=True), "o", color=f"C{place}", clip_on=False)
            labels.append(_label(row))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes, lines, labels)
    return bool(lines)


def _phases(comparison: Comparison, figure: Figure) -> bool:
    rows = [row for row in comparison.rows if row.run.total_s]
    if not rows:
        return False
    figure.set_figheight(1.2 + 0.35 * len(rows))
    axes, left, bars = figure.add_subplot(xlabel="s"), np.zeros(len(rows)), []
    for phase in TIMED_PHASES:
        seconds = [row.entry.mean(lambda run: getattr(run, f"{phase}_s")) or 0 for row in rows]  # noqa: B023
        bars.append(axes.barh(range(len(rows)), seconds, left=left, tick_label=list(map(_label, rows))))
        left = left + seconds
    axes.invert_yaxis()
    _legend(axes, bars, list(TIMED_PHASES))
    return True


def _speed_against_memory(comparison: Comparison, figure: Figure) -> bool:
    ranked = [(row, row.speedup.ratio) for row in comparison.rows if row.speedup and row.speedup.ratio]
    if not ranked:
        return False
    ranked.insert(0, (comparison.rows[0], 1.0))
    field = "peak_memory_bytes" if all(row.run.peak_memory_bytes for row, _ in ranked) else "peak_host_bytes"
    axes = figure.add_subplot(xlabel=f"Peak {'host ' * ('host' in field)}memory, GiB", ylabel="Speed-up")
    points = [
        axes.scatter(getattr(row.run, field) / 2**30, ratio, s=90, marker="*" if row in comparison.frontier else ".")
        for row, ratio in ranked
    ]
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.1), ylim=(0, axes.get_ylim()[1] * 1.1))
    _legend(axes, points, [_label(row) for row, _ in ranked])
    return True


def _frames(comparison: Comparison, figure: Figure) -> bool:
    videos = [(row, frames) for row in comparison.rows if (frames := load_array(row.run, FRAMES_FILE)) is not None]
    if not videos:
        return False
    strips = [
        np.hstack(list(frames[np.linspace(0, len(frames) - 1, _STRIP_FRAMES).astype(int)])) for _, frames in videos
    ]
    figure.set_figheight(0.4 + sum(0.3 + _WIDTH_INCHES * strip.shape[0] / strip.shape[1] for strip in strips))
    for axes, (row, _), strip in zip(figure.subplots(len(videos), squeeze=False)[:, 0], videos, strips, strict=True):
        axes.imshow(strip)
        axes.set_title(_label(row), loc="left")
        axes.set_axis_off()
    return True
