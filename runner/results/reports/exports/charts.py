"""The charts and the strip of frames that go beside an exported comparison."""

import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from runner.events import STEP_PARTS
from runner.results.analysis.comparison import Comparison, Row, common_device_memory
from runner.results.analysis.figures import SERVICE_FIGURES, error_by_step, seconds_by_phase
from runner.results.analysis.h264 import h264_psnr_db
from runner.results.analysis.scenes import scenes_of
from runner.results.reports.profile_report import step_parts
from runner.results.reports.report import PICTURE_MARK, Picture
from runner.results.store.summarize import TIMED_PHASES
from runner.results.text import shareable

QUALITY_CAPTION = "Speed against quality"
LOAD_CAPTION = "Waiting against throughput"

_WIDTH_INCHES = 8
# No eye tells frames apart above this, and identical ones have no finite PSNR.
_HIGHEST_DB = 60
_STRIP_FRAMES = 4
_LABEL_CHARACTERS = 40
_LEGEND_ROWS, _LEGEND_COLUMNS, _LEGEND_CHARACTERS = 12, 3, 96
_MEMORY_LABELS = {
    "peak_memory_bytes": "Peak memory",
    "peak_footprint_bytes": "Footprint",
    "peak_host_bytes": "Peak host memory",
}
# A dollar sign in a name is no formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def save_pictures(comparison: Comparison, report_path: Path, left_out: Collection[str] = ()) -> list[Picture]:
    """A chart for which no run has data is left out too."""
    charts: dict[str, tuple[str, Callable[[Comparison, Figure], bool]]] = {
        "speed-quality": (QUALITY_CAPTION, _speed_against_quality),
        "load": (LOAD_CAPTION, _waiting_against_throughput),
        "steps": ("Step times", _step_times),
        "errors": ("Error against stock in the audited steps", _step_errors),
        "phases": ("Phases", _phases),
        "parts": ("Where a step goes", _step_parts),
        "speed-memory": ("Speed against memory", _speed_against_memory),
        "frames": ("Frames", _frames),
    }
    pictures = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, (caption, draw) in charts.items():
            figure = Figure(figsize=(_WIDTH_INCHES, 3.2), layout="constrained")
            if name not in left_out and draw(comparison, figure):
                labels = dict.fromkeys(label for row in comparison.rows for label in row.run.labels)
                figure.suptitle(f"{caption} ({', '.join(labels)})" if labels else caption)
                path = report_path.with_name(f"{report_path.stem}-{name}.png")
                figure.savefig(path, dpi=110, metadata={"Software": PICTURE_MARK})
                pictures.append(Picture(caption, path.name))
    return pictures


def _label(row: Row) -> str:
    """Long names mostly differ at their end."""
    name = shareable(row.name)
    name = name if len(name) <= _LABEL_CHARACTERS else f"{name[:10]}…{name[11 - _LABEL_CHARACTERS :]}"
    return name + ("" if row.run.status == "ok" else f" ({row.run.status})")


def _color(comparison: Comparison, row: Row) -> str:
    """The same in every chart, though some leave runs out."""
    return f"C{comparison.names.index(row.name)}"


def _legend(axes: Axes, keys: Sequence[tuple[str, Any]]) -> None:
    """Each is a label, and what was drawn for it."""
    labels, handles = [label for label, _ in keys], [handle for _, handle in keys]
    if len(labels) <= _LEGEND_ROWS:
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return
    figure = axes.get_figure(root=True)
    assert figure is not None
    columns = min(_LEGEND_COLUMNS, _LEGEND_CHARACTERS // max(map(len, labels))) or 1
    figure.set_figheight(4.5 + 0.2 * len(labels) / columns)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


def _numbered_point(axes: Axes, comparison: Comparison, row: Row, x: float, y: float, **style: Any) -> tuple[str, Any]:
    """With its legend. There are only ten colours, so a number tells the points apart."""
    place = str(comparison.names.index(row.name) + 1)
    axes.annotate(place, (x, y), xytext=(4, 4), textcoords="offset points", fontsize=8)
    return f"{place}  {_label(row)}", axes.scatter(x, y, color=_color(comparison, row), zorder=3, **style)


def _step_times(comparison: Comparison, figure: Figure) -> bool:
    axes = figure.add_subplot(xlabel="Timed step, all repeats end to end", ylabel="ms")
    curves = [(row, list(enumerate(row.entry.timed_steps(), 1))) for row in comparison.rows if row.run.step_ms]
    return _by_step(axes, comparison, curves, marker=".")


def _waiting_against_throughput(comparison: Comparison, figure: Figure) -> bool:
    """A line joins the loads of one sweep."""
    axes, keys = figure.add_subplot(xlabel="Videos an hour", ylabel="Wait, s"), []
    figures = {one.key: one for one in SERVICE_FIGURES}
    sweeps: dict[object, list[list[float]]] = {}
    for row in [row for row in comparison.rows if row.run.service and row.run.service.completed]:
        point = [figures[key].value(row.entry) or 0 for key in ("videos_per_hour", "latency_p95_s", "latency_p50_s")]
        sweeps.setdefault(row.run.group or row.name, []).append(point)
        keys.append(_numbered_point(axes, comparison, row, point[0], point[1], s=40))
    lines = {}
    for hourly, p95, p50 in (zip(*points, strict=True) for points in sweeps.values()):
        lines["95th percentile"] = axes.plot(hourly, p95, color="0.4")[0]
        lines["median"] = axes.plot(hourly, p50, ".:", color="0.4")[0]
    if sweeps and (limit := comparison.limits.most_p95_s) is not None:
        lines["limit"] = axes.axhline(limit, color="C3", linestyle="--", linewidth=1)
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.1), ylim=(0, axes.get_ylim()[1] * 1.1))
    _legend(axes, [*keys, *lines.items()])
    return bool(sweeps)


def _step_errors(comparison: Comparison, figure: Figure) -> bool:
    """As points, because nothing is known of the steps between them."""
    axes = figure.add_subplot(xlabel="Step", ylabel="Relative error")
    curves = [(row, points) for row in comparison.rows if (points := error_by_step(row.entry))]
    return _by_step(axes, comparison, curves, marker="o", linestyle="none", clip_on=False)


def _by_step(axes: Axes, comparison: Comparison, curves: list[tuple[Row, list[Any]]], **style: Any) -> bool:
    keys = []
    for row, points in curves:
        steps, values = [step for step, _ in points], [value for _, value in points]
        keys.append((_label(row), axes.plot(steps, values, color=_color(comparison, row), **style)[0]))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(axes, keys)
    return bool(keys)


def _phases(comparison: Comparison, figure: Figure) -> bool:
    rows = [row for row in comparison.rows if (row.run.denoise_s or row.run.total_s) and not row.run.service]
    of_rows = [seconds_by_phase(row.entry) for row in rows]
    phases = [*TIMED_PHASES, *(["unsplit"] if any(one["unsplit"] for one in of_rows) else [])]
    seconds = {phase: [one[phase] for one in of_rows] for phase in phases}
    return _stacked_bars(figure, rows, seconds, "s")


def _step_parts(comparison: Comparison, figure: Figure) -> bool:
    rows = [row for row in comparison.rows if step_parts(row.run)]
    return _stacked_bars(
        figure, rows, {name: [step_parts(row.run).get(name, 0) for row in rows] for name in STEP_PARTS}, "ms"
    )


def _stacked_bars(figure: Figure, rows: list[Row], parts: dict[str, list[float]], unit: str) -> bool:
    if not rows:
        return False
    figure.set_figheight(max(1.2 + 0.35 * len(rows), 0.7 + 0.2 * len(parts)))
    axes, left, bars = figure.add_subplot(xlabel=unit), np.zeros(len(rows)), []
    for values in parts.values():
        bars.append(axes.barh(range(len(rows)), values, left=left, tick_label=list(map(_label, rows))))
        left = left + values
    axes.invert_yaxis()
    _legend(axes, list(zip(parts, bars, strict=True)))
    return True


def _speed_against_memory(comparison: Comparison, figure: Figure) -> bool:
    ranked = [(row, row.speedup.ratio) for row in comparison.rows if row.speedup and row.speedup.ratio]
    if not ranked:
        return False
    ranked = [(row, 1.0) for row in comparison.baselines] + ranked
    field = common_device_memory([row for row, _ in ranked]) or "peak_host_bytes"
    if not all(getattr(row.run, field) for row, _ in ranked):
        return False
    axes = figure.add_subplot(xlabel=f"{_MEMORY_LABELS[field]}, GiB", ylabel="Speed-up")
    points = []
    for row, ratio in ranked:
        gib, marker = getattr(row.run, field) / 2**30, "*" if row in comparison.frontier else "."
        points.append(_numbered_point(axes, comparison, row, gib, ratio, s=90, marker=marker))
    axes.set(xlim=(0, axes.get_xlim()[1] * 1.1), ylim=(0, axes.get_ylim()[1] * 1.1))
    _legend(axes, points)
    return True


def _speed_against_quality(comparison: Comparison, figure: Figure) -> bool:
    """The line joins the runs that no other beats in both."""
    axes = figure.add_subplot(xlabel="Speed-up", ylabel=f"PSNR of the worst video, dB, up to {_HIGHEST_DB}")
    keys: dict[str, Any] = {}
    for baseline in comparison.baselines:
        points = [
            (row, row.speedup.ratio, min(worst, _HIGHEST_DB))
            for row in comparison.held_against(baseline)
            if row.speedup and row.speedup.ratio and not row.speedup.had_neighbour
            if (worst := row.fidelity.worst()) is not None
        ]
        if not points:
            continue
        points.insert(0, (baseline, 1.0, _HIGHEST_DB))
        keys.update(_numbered_point(axes, comparison, row, ratio, db, s=40) for row, ratio, db in points)
        keys["frontier"] = axes.plot(*zip(*unbeaten([one[1:] for one in points]), strict=True), color="0.6")[0]
        if (sticks := baseline.yardsticks) and sticks.other_seed.psnr_db is not None:
            keys["limit of rounding"] = axes.axhline(sticks.least_psnr_db, color="0.3", linestyle="--", linewidth=1)
            keys["another seed"] = axes.axhline(sticks.other_seed.psnr_db, color="0.3", linestyle=":", linewidth=1)
        if (saved_db := h264_psnr_db(baseline.run)) is not None:
            keys["saving as H.264"] = axes.axhline(min(saved_db, _HIGHEST_DB), color="0.3", linestyle="-.", linewidth=1)
    axes.set_ylim(top=_HIGHEST_DB + 3)
    _legend(axes, list(keys.items()))
    return bool(keys)


def unbeaten(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """From left to right, those that have no other point above and to the right."""
    return sorted(
        {one for one in points if not any(other != one and min(np.subtract(other, one)) >= 0 for other in points)}
    )


def _frames(comparison: Comparison, figure: Figure) -> bool:
    """Each run's worst scene, which for paired runs is the same one."""
    shown: dict[str, tuple[Row, np.ndarray]] = {}
    for scene in scenes_of(comparison):
        if any(take.row.name not in shown for take in scene.takes):
            for take, frames in zip(scene.takes, scene.frames() or [], strict=False):
                shown.setdefault(take.row.name, (take.row, frames))
    if not (videos := [shown[name] for name in comparison.names if name in shown]):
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
